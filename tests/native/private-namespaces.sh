# shellcheck shell=bash disable=SC2034
# Namespaces that have no identifier: NSID 1 on two controllers need not be one disk.

# shellcheck source=tests/lib/recovery.sh
. "$TOP/tests/lib/recovery.sh"
# shellcheck source=tests/lib/observe.sh
. "$TOP/tests/lib/observe.sh"

# serve_ports PORT...
serve_ports() {
	local port paths=''
	for port; do
		paths+="${paths:+,} { transport = \"tcp\"; traddr = \"127.0.0.1\"; trsvcid = $port; }"
	done
	write_config "{ name = \"disk\"; nqn = \"$NQN\"; iopolicy = \"round-robin\";
		reconnect_delay = 1; paths = ($paths); }"
}

# start_two_disks FIRST-IS-SHARED SECOND-IS-SHARED: two targets with one NQN. `ask` reaches the first.
start_two_disks() {
	truncate -s 32M first second
	start_target --ids 0 --shared "$2" --file second
	SECOND=$TARGET_PORT
	start_target --ids 0 --shared "$1" --file first
	FIRST=$TARGET_PORT DISK=$MNT/disk/ns1 BACKING=$SCRATCH/first
	serve_ports "$FIRST" "$SECOND"
}

has_disks() {
	prints "$*" status_of '[.targets[0].namespaces[0].paths[].disk] | join(" ")'
}

assert_only_the_first_is_written() {
	does "512 512 512 512" write 0 512 1 write 512 512 1 write 1024 512 1 write 1536 512 1
	assert_layout 0 1 2048
	assert_untouched second
}

test_one_path_serves_a_namespace_that_is_not_shared() {
	start_two_disks "$@"
	start_daemon
	wait_for test -e "$DISK"
	assert_only_the_first_is_written
	wait_for daemon_logged "127.0.0.1:$SECOND: this path is not used for ns1"
	has_disks same unverified
	ctl status >/dev/null
}
variants test_one_path_serves_a_namespace_that_is_not_shared "0 0" "1 0"

test_the_other_path_is_no_way_round_an_outage() {
	start_two_disks 0 0
	start_daemon
	wait_for has_disks same unverified
	ask port 1 down
	begin write 0 512 1
	wait_for holds_requests disk 1
	wait_for has_state disk waiting
	ask port 1 up
	ends_with 512
	assert_only_the_first_is_written
}

test_the_name_is_the_first_paths_disk_whichever_connects_first() {
	start_two_disks 0 0
	ask port 1 down
	start_daemon
	wait_for daemon_logged "disk/ns1 is left out" "has not connected yet"
	not test -e "$DISK"
	ask port 1 up
	wait_for test -e "$DISK"
	assert_only_the_first_is_written
}

test_a_later_path_serves_what_the_first_lacks() {
	start_two_disks 0 0
	ask ns remove 1
	ask port 1 down
	start_daemon
	ask port 1 up
	wait_for has_disks absent same
	BACKING=$SCRATCH/second
	does 512 write 0 512 1
	assert_layout 0 1 512
}

test_without_its_path_it_is_another_disk_until_accepted() {
	start_two_disks 0 0
	start_daemon
	wait_for has_disks same unverified
	serve_ports "$SECOND" "$FIRST"
	ctl reload
	ctl rescan disk
	assert_only_the_first_is_written
	serve_ports "$SECOND"
	ctl reload
	accept_change disk
	BACKING=$SCRATCH/second
	wait_for prints "ok 512" file-op "$DISK" open rw write 0 512 2
	assert_layout 0 2 512
}

# Either an identifier or NMIC shows that it is one disk.
test_both_paths_serve_what_is_known_to_be_one_disk() {
	start_paths 2 '' "$@"
	wait_for has_disks same same
}
variants test_both_paths_serve_what_is_known_to_be_one_disk "--ids 0" "--shared 0"
