# shellcheck shell=bash
# The installed unit, under systemd as PID 1.

configure_rdma_target() {
	rdma_link 0 192.0.2.1
	export_file "$NQN" 1 8M
	service_config "$(target_entry disk "$NQN" rdma 192.0.2.1 4420)"
}

unit_property() {
	systemctl show --value --property "$1" nvmf-fused
}

test_files_work_as_soon_as_start_returns() {
	configure_rdma_target
	target_port 1 rdma 192.0.2.1 4420 "$NQN"
	head -c 1M /dev/urandom | dd of=disk-ns1 conv=notrunc status=none

	systemctl start nvmf-fused
	dd if="$MNT/disk/ns1" of=copy bs=1M
	cmp copy disk-ns1
	assert_round_trip "$MNT/disk/ns1" disk-ns1
	assert_matches "$(unit_property StatusText)" .

	systemctl stop nvmf-fused
	assert_prints success unit_property Result
	not is_mounted "$MNT"
	assert_fails . dd if=/dev/zero of="$MNT/disk/ns1" count=1
}

test_an_absent_target_does_not_hold_up_the_start() {
	configure_rdma_target
	systemctl start nvmf-fused
	is_mounted "$MNT"
	not test -e "$MNT/disk/ns1"
	target_port 1 rdma 192.0.2.1 4420 "$NQN"
	wait_for test -e "$MNT/disk/ns1"
	assert_round_trip "$MNT/disk/ns1" disk-ns1
}

test_a_bad_configuration_is_not_retried() {
	service_config
	echo 'thread = 2;' >>"$CONFIG"
	assert_fails . systemctl start nvmf-fused
	assert_prints 78 unit_property ExecMainStatus
	assert_prints failed unit_property ActiveState
}
