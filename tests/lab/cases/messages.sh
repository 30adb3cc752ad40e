# shellcheck shell=bash disable=SC2154
# Each common mistake has its own message, which names the address.

PHRASES=("has no subsystem" "does not allow host" "nothing listens" "no RDMA device"
	"locked-memory limit")

listen() {
	link_for "$1" 0 192.0.2.1
	export_file "$NQN" 1 8M
	target_port 1 "$TRANSPORT" 192.0.2.1 4420 "$NQN"
}

# expect_message PHRASE NQN ADDRESS PORT: that one, and none of the others.
expect_message() {
	local phrase
	write_config "$(target_entry disk "$2" "$TRANSPORT" "$3" "$4")"
	launch_daemon
	wait_for daemon_logged "$3" "$1"
	for phrase in "${PHRASES[@]}"; do
		[[ $phrase == "$1" ]] || not daemon_logged "$phrase"
	done
	not test -e "$MNT/disk/ns1"
}

test_wrong_nqn() {
	listen "$1"
	expect_message "has no subsystem" "$NQN-typo" 192.0.2.1 4420
}
variants test_wrong_nqn rxe tcp

test_host_not_allowed() {
	listen "$1"
	echo 0 >"$nvmet/subsystems/$NQN/attr_allow_any_host"
	expect_message "does not allow host" "$NQN" 192.0.2.1 4420
}
variants test_host_not_allowed rxe tcp

test_closed_port_then_the_target_appears() {
	listen "$1"
	expect_message "nothing listens" "$NQN" 192.0.2.1 4421
	target_port 2 "$TRANSPORT" 192.0.2.1 4421 "$NQN"
	wait_for test -e "$MNT/disk/ns1"
	assert_round_trip "$MNT/disk/ns1" disk-ns1
}
variants test_closed_port_then_the_target_appears rxe siw tcp

test_no_rdma_device_at_all() {
	dummy_link 0 192.0.2.1
	TRANSPORT=rdma expect_message "no RDMA device" "$NQN" 192.0.2.1 4420
}

test_no_rdma_device_on_the_route() {
	listen rxe
	dummy_link 1 198.51.100.1
	expect_message "no RDMA device" "$NQN" 198.51.100.1 4420
}

test_too_little_locked_memory() {
	listen "$1"
	limit_locked_memory 16384
	expect_message "locked-memory limit" "$NQN" 192.0.2.1 4420
}
variants test_too_little_locked_memory rxe siw
