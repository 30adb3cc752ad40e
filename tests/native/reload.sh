# shellcheck shell=bash
# Reloads. A verifying fio runs on the target "busy", which no edit concerns.

# shellcheck source=tests/lib/observe.sh
. "$TOP/tests/lib/observe.sh"

OTHER=nqn.2026-01.test:other

# other NAME SETTINGS PORT...: an element of `targets`.
other() {
	local port paths=() IFS=,
	for port in "${@:3}"; do
		paths+=("{ transport = \"tcp\"; traddr = \"127.0.0.1\"; trsvcid = $port; }")
	done
	echo "{ name = \"$1\"; nqn = \"$OTHER\"; $2 paths = ( ${paths[*]} ); }"
}

# configure [ENTRY...]: these beside "busy".
configure() {
	write_config "$(bundled_entry busy)" "$@"
}

begin() {
	truncate -s 1M store
	start_target --listen 127.0.0.1:0 --listen 127.0.0.1:0 --nqn "$NQN" --ram 256M \
		--nqn "$OTHER" --file store --ram 2M
	ONE=${TARGET_PORTS[0]} TWO=${TARGET_PORTS[1]}
	configure "$(other other "" "$ONE")"
	start_daemon
}

assert_busy_is_untouched() {
	await_load busy
	stop_load
	assert_prints 1 ask get connects "nqn=$NQN"
}

test_adds_changes_and_removes_beside_io() {
	begin
	load_on busy

	configure "$(other other "" "$ONE" "$TWO")"
	ctl reload
	wait_for has_ports other "$ONE" "$TWO"
	assert_prints 2 ask get connects "nqn=$OTHER"

	configure "$(other other 'mode = "0440"; read_only = true; namespaces = [ 2 ];' "$TWO" "$ONE")"
	ctl reload
	has_ports other "$TWO" "$ONE"
	assert_prints ns2 ls "$MNT/other"
	assert_prints 440 stat --cached=never -c %a "$MNT/other/ns2"
	assert_prints EROFS file-op "$MNT/other/ns2" open rw
	assert_prints 2 ask get connects "nqn=$OTHER"

	configure "$(other other 'queue_size = 16;' "$TWO")"
	ctl reload
	wait_for prints 16 status_of '[.targets[0].paths[].in_force.queue_size] | join(" ")' other
	ask wait controllers 0 exactly "nqn=$OTHER" port=1
	wait_for test -e "$MNT/other/ns1"
	assert_round_trip "$MNT/other/ns1" store

	configure "$(other renamed "" "$ONE")"
	ctl reload
	wait_for serves busy renamed

	configure
	ctl reload
	wait_for serves busy
	ask wait controllers 0 exactly "nqn=$OTHER"

	configure "$(other other "" "$ONE")"
	ctl reload
	ctl wait other/ns1
	assert_same "$MNT/other/ns1" store
	assert_busy_is_untouched
}

test_a_path_is_replaced_under_io() {
	begin
	load_on busy
	write_config "$(target_entry busy "$NQN" tcp 127.0.0.1 "$TWO" 'ctrl_loss_tmo = 0;')"
	ctl reload
	wait_for has_ports busy "$TWO"
	ask wait writes 100 port=2
	stop_load
}

test_a_bad_file_changes_nothing() {
	begin
	load_on busy
	configure "$(other added 'colour = "red";' "$TWO")"
	assert_fails "nvmf-fused.conf:4: .*colour" ctl reload
	configure "$(other busy "" "$TWO")"
	assert_fails "nvmf-fused.conf:4: .*busy" ctl reload
	THREADS=$((THREADS + 1)) configure
	assert_fails "threads has changed, which takes a restart" ctl reload
	configure
	echo "@include \"$SCRATCH\"" >>"$CONFIG"
	assert_fails "nothing has changed" ctl reload
	rm "$CONFIG"
	assert_fails "No such file" ctl reload
	serves busy other
	assert_prints 1 ask get connects "nqn=$OTHER"
	assert_busy_is_untouched
}

test_a_removed_target_stays_while_it_is_open() {
	begin
	hold "$MNT/other/ns1"
	configure
	ctl reload
	assert_prints "true $HOLDER sleep" status_of \
		'.targets[0] | "\(.leaving) \(.namespaces[0].holders[] | "\(.pid) \(.name)")"' other
	assert_matches "$(ctl status)" "sleep.*$HOLDER|$HOLDER.*sleep"
	assert_round_trip "/proc/$HOLDER/fd/3" store

	configure "$(other other "" "$ONE")"
	ctl reload
	assert_prints false status_of '.targets[0].leaving' other
	assert_prints 1 ask get connects "nqn=$OTHER"

	configure
	ctl reload
	let_go
	wait_for serves busy
	ask wait shutdowns 1 exactly "nqn=$OTHER"
}

test_an_open_name_does_not_change_subsystems() {
	begin
	hold "$MNT/other/ns1"
	write_config "$(bundled_entry other)"
	ctl reload
	wait_for serves other
	assert_round_trip "$MNT/other/ns1" store
	let_go
	wait_for has_size "$MNT/other/ns1" $((256 << 20))
}

test_sighup_reloads() {
	begin
	echo "targets = (" >"$CONFIG"
	kill -HUP "$DAEMON_PID"
	wait_for daemon_logged "reload failed, and nothing has changed" "nvmf-fused.conf:"
	serves busy other
	configure
	kill -HUP "$DAEMON_PID"
	wait_for serves busy
}

# begin_with SETTINGS: only the target "other", on both ports.
begin_with() {
	truncate -s 1M store
	start_target --listen 127.0.0.1:0 --listen 127.0.0.1:0 --nqn "$OTHER" --file store
	FILE=$MNT/other/ns1
	write_config "$(other other "$1" "${TARGET_PORTS[@]}")"
	start_daemon
}

reload_with() {
	write_config "$(other other "$1" "${TARGET_PORTS[@]}")"
	ctl reload
}

take_both_ports_down() {
	ask port 1 down
	ask port 2 down
	wait_for has_state other waiting
}

test_io_timeout_changes_for_a_command_that_is_out() {
	begin_with "io_timeout = 3600;"
	ask rule drop op=read count=1
	file-op "$FILE" open ro read 0 512 >results &
	ask wait reads 1
	reload_with "io_timeout = 1;"
	wait_for daemon_logged "had no answer within io_timeout, 1 s"
	wait $!
	assert_prints "ok 512" cat results
}

test_io_timeout_can_grow() {
	begin_with "io_timeout = 1;"
	reload_with "io_timeout = 3600;"
	assert_prints 3600 status_of '.targets[0].paths[0].in_force.io_timeout'
	ask rule delay op=read us=1500000
	assert_prints "ok 512" file-op "$FILE" open ro read 0 512
	assert_prints 1 ask get reads
}

test_the_time_to_wait_changes_during_an_outage() {
	begin_with "ctrl_loss_tmo = -1;"
	take_both_ports_down
	file-op "$FILE" open ro read 0 512 >results &
	wait_for holds_requests other 1
	reload_with "$1 = 0;"
	wait_for not running $!
	assert_prints "ok EIO" cat results
}
variants test_the_time_to_wait_changes_during_an_outage ctrl_loss_tmo fast_io_fail_tmo

# Uncut, the pause doubles from 50 ms, and 14 attempts take minutes.
test_reconnect_delay_changes_during_an_outage() {
	begin_with "reconnect_delay = 86400;"
	take_both_ports_down
	while ! prints true status_of '.targets[0].paths[0].failed_attempts >= 14'; do
		assert_fails "refused" ctl reconnect other
	done
	ask port 1 up
	reload_with "reconnect_delay = 1;"
	wait_for has_state other live
}

test_reconnect_delay_changes_for_a_target_without_events() {
	start_target --ram 1M
	ask rule fail op=set-events status=2
	write_config "$(bundled_entry disk "reconnect_delay = 86400;")"
	start_daemon
	ask ns add 2 ram=1M
	write_config "$(bundled_entry disk "reconnect_delay = 1;")"
	ctl reload
	wait_for test -e "$MNT/disk/ns2"
}

# Prints how many Deallocate and Read commands it takes.
cost_of_a_hole() {
	ask reset
	assert_prints "ok ok" file-op "$FILE" open rw punch 0 64K
	echo "$(ask get dsm) $(ask get reads)"
}

test_the_other_keys_change_without_a_connection() {
	begin_with ""
	assert_prints "ok ENODEV" file-op "$FILE" open ro map-expect 0 512 0
	reload_with 'iopolicy = "round-robin"; cache = "page"; max_waiting = "2M";'
	assert_prints "ok ok" file-op "$FILE" open ro map-expect 0 512 0
	assert_prints "ok 512 512" file-op "$FILE" open rw write 0 512 1 write 0 512 1
	assert_prints 1 ask get writes port=1
	assert_prints 1 ask get writes port=2
	assert_prints 2097152 status_of '.targets[0].load.max_bytes'

	reload_with 'hole_punch = "write-zeroes";'
	wait_for prints "0 0" cost_of_a_hole
	reload_with 'deallocate_zeroes = true;'
	wait_for prints "1 0" cost_of_a_hole
	reload_with 'uuid = "11111111-2222-3333-4444-555555555555";'
	assert_prints "" ls "$MNT/other"
	reload_with ""
	ctl wait other/ns1

	if ((EUID == 0)); then
		reload_with 'owner = 1234; group = 5678;'
		assert_prints "1234 5678" stat --cached=never -c '%u %g' "$FILE"
	fi
	assert_prints 1 status_of '[.targets[0].paths[].connections] | max'

	echo 'log_level = "debug";' >>"$CONFIG"
	ctl reload
	ctl reconnect other
	daemon_logged "live -> draining"
}

test_the_fence_changes() {
	begin_with "fence = \"$1\"; keep_alive_tmo = 600;"
	reload_with "fence = \"$2\"; keep_alive_tmo = 600;"
	ask rule disconnect op=write count=1
	assert_prints "ok 512" file-op "$FILE" open rw write 0 512 1
	assert_prints "$3" status_of '.targets[0].namespaces[0].fence_seconds_left > 0'
}
variants test_the_fence_changes "off range true" "strict off false"
