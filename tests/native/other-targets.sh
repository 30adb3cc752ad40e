# shellcheck shell=bash
# The bundled target plays SPDK, FreeBSD and older Linux targets. docs/compatibility.md says which
# does what.

# shellcheck source=tests/lib/observe.sh
. "$TOP/tests/lib/observe.sh"
# shellcheck source=tests/lib/recovery.sh
. "$TOP/tests/lib/recovery.sh"

DISK=$MNT/disk/ns1 KEEP_ALIVE_TMO=30

serve() {
	write_config "$(bundled_entry disk "reconnect_delay = 1; ${1:-}")"
	start_daemon
}

# received COUNT MATCH...: so many commands, since the last reset.
received() {
	local lines
	lines=$(ask log "${@:2}")
	(($(grep -c . <<<"$lines" || :) == $1))
}

start_namespaces() {
	local options=()
	while ((${#options[@]} < 2 * $1)); do
		options+=(--ram 1M)
	done
	start_target "${options[@]}" "${@:2}"
}

reads() {
	prints "ok 512" file-op "$MNT/disk/ns$1" open ro read 0 512
}

test_the_admin_queue_outlasts_the_shutdown() {
	start_target --ram 1M --shutdown-polls 3
	serve
	stop_daemon
	ask wait connections 0 exactly
	assert_prints 1 ask get shutdowns
	assert_prints 0 ask get violations
}

test_refused_zeroing_falls_back() {
	start_fixture bundled old=$((2 << 20))
	ask rule fail op=write-zeroes status=0x183 dnr=1
	ask rule fail op=dsm status=0x183 dnr=1
	truncate -s 1M sparse
	printf x >>sparse
	cp --sparse=always sparse "$DISK"
	assert_layout 0 0 $((1 << 20)) 0x78 $(((1 << 20) + 1)) 0xAA $((2 << 20))
	assert_prints 1 ask hits 1
	assert_prints 1 ask hits 2
}

# MDTS WZSL COMMANDS
test_write_zeroes_keeps_to_the_limit() {
	start_target --ram 8M --zeroes-mdts 1 --mdts "$1" --wzsl "$2"
	serve
	does ok zero 0 8M
	assert_prints "$3" ask get write-zeroes
	assert_prints 0 ask get errors
}
variants test_write_zeroes_keeps_to_the_limit "5 0 64" "9 0 4" "5 10 2" "0 0 1"

test_a_failed_identify_costs_one_namespace() {
	start_namespaces 3
	ask rule fail "op=$1" ns=2 status=6 dnr=1
	serve
	assert_prints $'ns1\nns3' ls "$MNT/disk"
	daemon_logged "failed for NSID 2" "Internal Error"
	ask unrule
	wait_for reads 2

	# A namespace that is in use waits, and is neither absent nor another disk.
	ask rule fail "op=$1" ns=1 status=6 dnr=1
	exec 3<>"$DISK"
	ctl rescan disk
	write_to 3 &
	wait_for holds_requests disk 1
	reads 3
	ask unrule
	wait $!
	exec 3>&-
	assert_prints 1 ask get connects
	not daemon_logged "no longer has"
	not daemon_logged "a different disk"
}
variants test_a_failed_identify_costs_one_namespace identify-ns ns-ids

test_a_passing_error_is_retried() {
	local step
	start_target --ram 1M
	for step in identify-controller set-queues set-events ns-list identify-ns ana-log; do
		ask rule fail "op=$step" status=6 count=2
	done
	serve
	reads 1
	assert_prints 1 ask get connects
	not daemon_logged "failed"
}

test_a_refused_queue_count_leaves_one_queue() {
	start_target --ram 1M
	ask rule fail op=set-queues status=2 dnr=1
	THREADS=2 serve
	reads 1
	assert_prints 1 ask get io-queues
}

test_changes_are_polled_for_without_events() {
	start_target --ram 1M
	if [[ $1 == none ]]; then
		ask set events=0
	else
		ask rule fail "op=$1" status=2 dnr=1
	fi
	serve
	ask ns add 2 ram=1M
	wait_for reads 2
	ask ns set 1 size=2M
	wait_for has_size "$DISK" $((2 << 20))
	assert_prints 1 ask get connects
}
variants test_changes_are_polled_for_without_events none set-events aen changed-log

test_a_removal_during_a_scan_is_not_another_disk() {
	start_target --ram 1M,ids=4 --inactive-status 2
	serve
	hold "$DISK"
	ask rule hold op=ns-ids count=1
	ask ns announce 1
	ask wait held 1
	ask ns remove 1
	ask release
	wait_for has_state disk absent
	not daemon_logged "a different disk"
}

# SPDK takes the NGUID from the bdev, even where the namespace is given a UUID.
test_the_identifier_that_differs_is_named() {
	start_target --ram 1M,ids=6
	serve
	ask rule patch op=ns-ids offset=4 hex=0102030405060708090a0b0c0d0e0f10
	ask ns announce 1
	wait_for daemon_logged "a different disk" "it was nguid." "is nguid.0102030405060708090a0b0c0d0e0f10"
}

test_a_controller_without_descriptors() {
	start_target --ram 1M,ids=2
	ask rule fail op=ns-ids status=2 dnr=1
	serve
	assert_matches "$(ls "$MNT/by-id")" '^nguid'
	reads 1
}

test_a_notice_holds_only_what_changed() {
	start_namespaces 40
	serve
	ask reset
	ask rule hold op=identify-ns ns=2 count=1
	ask ns announce 2
	ask wait held 1
	reads 1
	DISK=$MNT/disk/ns2 begin read 0 512
	wait_for holds_requests disk 1

	# Nor does a second notice wait for the scan of the first.
	ask ns announce 3
	wait_for received 2 op=changed-log
	reads 1
	assert_prints 0 ask get reads ns=2
	ask release
	ends_with 512
	reads 3
	received 2 op=identify-ns
}

test_nothing_is_sent_until_the_changes_are_known() {
	start_namespaces 2
	serve
	ask rule hold op=changed-log count=1
	ask ns announce 2
	ask wait held 1
	begin read 0 512
	wait_for holds_requests disk 1
	assert_prints 0 ask get reads
	ask release
	ends_with 512
}

# Each list hides the swap of namespace 1: it has overflowed, is empty, or was read twice.
test_a_doubtful_list_of_changes_means_all() {
	start_namespaces 2
	serve "data_digest = true;"
	ask ns set 1 identity=1 quiet
	case $1 in
	overflow) ask rule patch op=changed-log offset=0 hex=ffffffff ;;
	empty) ask rule patch op=changed-log offset=0 hex=00000000 ;;
	damaged)
		ask rule corrupt op=changed-log count=1
		ask rule patch op=changed-log offset=0 hex=02000000
		;;
	esac
	ask ns announce 2
	wait_for has_state disk changed
}
variants test_a_doubtful_list_of_changes_means_all overflow empty damaged

test_identify_commands_overlap() {
	start_namespaces 40
	ask rule hold op=identify-ns count=16
	write_config "$(bundled_entry disk)"
	launch_daemon
	ask wait held 16
	ask release
	wait_for reads 40
	assert_prints 0 ask get violations
}

test_a_move_to_another_ana_group_is_noticed() {
	start_paths 2
	ask ns set 1 ana-group=2 quiet
	ask ana 1 non-optimized group=2
	wait_for prints non-optimized status_of '.targets[0].namespaces[0].paths[0].ana'
}

test_static_controllers() {
	start_target --ram 1M --static-cntlid 40
	serve
	assert_prints 41 status_of '.targets[0].paths[0].in_force.cntlid'
	not daemon_logged "cannot connect"
	ctl reconnect disk
	assert_prints 41 status_of '.targets[0].paths[0].in_force.cntlid'
	stop_daemon

	serve "cntlid = 45;"
	assert_prints 45 status_of '.targets[0].paths[0].in_force.cntlid'
	write_config "$(bundled_entry disk "cntlid = 7;")"
	ctl reload
	wait_for daemon_logged "no controller with the ID 0x7"
}

test_dsync_is_durable_although_fua_is_ignored() {
	start_paths 1 "" --lose-cache 1 --fua 0
	assert_prints "ok 4096 10 3145728 ok" file-op "$DISK" open rw,dsync \
		write 0 4096 1 write 5000 10 2 write 1M 3M 3 fsync
	assert_prints "ok 4096 10 2097152" file-op "$DISK" open rw,dsync \
		write 0 4096 4 write 5000 10 5 write 1M 2M 6
	does 512 write 8M 512 7
	ask power-cut
	assert_layout 0 4 4096 0 5000 5 5010 0 $((1 << 20)) 6 $((3 << 20)) 3 $((4 << 20)) 0 $((9 << 20))
}

test_a_write_is_repeated_if_the_cache_is_lost_before_its_flush() {
	start_paths 1 "" --lose-cache 1 --fua 0
	ask rule hold op=flush count=1
	file-op "$DISK" open rw,dsync write 0 4096 1 >results &
	CALLER=$!
	ask wait held 1
	ask power-cut
	ends_with 4096
	ask power-cut
	assert_layout 0 1 4096
}

# FLUSHES FUA-KEY TARGET-OPTION...
test_who_is_trusted_with_fua() {
	start_paths 1 "fua = \"$2\";" "${@:3}"
	assert_prints "ok 4096" file-op "$DISK" open rw,dsync write 0 4096 1
	assert_prints "$1" ask get flushes
}
variants test_who_is_trusted_with_fua "1 auto" "0 trust" "0 auto --write-cache 0" \
	"0 auto --model Linux --tbkas 1" "1 flush --model Linux --tbkas 1"

test_reservations_that_the_namespace_lacks() {
	start_target --ram 1M
	ask rule patch op=identify-ns offset=31 hex=00
	serve
	assert_fails "reservations on this namespace" ctl reservation report disk/ns1
	received 0 op=reservation
}
