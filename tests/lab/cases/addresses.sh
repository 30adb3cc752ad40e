# shellcheck shell=bash
# The ways to name a target, and the end that we connect from.

# listen_on ADDRESS
listen_on() {
	export_file "$NQN" 1 8M
	target_port 1 "$TRANSPORT" "$1" 4420 "$NQN"
}

# connect_to ADDRESS [SETTINGS]
connect_to() {
	write_config "$(target_entry disk "$NQN" "$TRANSPORT" "$1" 4420 "${2:-}")"
	start_daemon
	assert_round_trip "$MNT/disk/ns1" disk-ns1
}

test_ipv6() {
	link_for "$1" 0 2001:db8::1
	listen_on 2001:db8::1
	connect_to 2001:db8::1
}
variants test_ipv6 rxe siw tcp

test_ipv6_with_a_scope() {
	link_for "$1" 0 fe80::1
	listen_on fe80::1%lab0
	connect_to fe80::1%lab0
}
variants test_ipv6_with_a_scope tcp

test_host_name() {
	link_for "$1" 0 192.0.2.1
	listen_on 192.0.2.1
	echo "192.0.2.1 storage.test" >>/etc/hosts
	connect_to storage.test
}
variants test_host_name rxe tcp

# "DEVICE ADDRESS" for the daemon's end of its RDMA connections, each pair once. They have no PID:
# the kernel names the thread that made them, which has ended.
rdma_sources() {
	rdma -j resource show cm_id | jq -r '[.[] | select(."dst-addr" // "" | endswith(":4420")) |
		"\(.ifname) \(."src-addr" | sub(":[0-9]+$"; ""))"] | unique[]'
}

# Routing alone picks h0, at the far end of the wire from the target. Each key must pick t0.
test_rdma_source() {
	local setting
	wire 0 192.0.2
	TRANSPORT=rdma
	listen_on 192.0.2.2
	connect_to 192.0.2.2
	assert_prints "rxe_h0 192.0.2.1" rdma_sources
	for setting in 'host_traddr = "192.0.2.2";' 'host_iface = "t0";' 'device = "rxe_t0";'; do
		stop_daemon
		connect_to 192.0.2.2 "$setting"
		assert_prints "rxe_t0 192.0.2.2" rdma_sources
	done
}

tcp_sources() {
	ss -Htn state established dport = 4420 | awk '{ sub(/:[0-9]+$/, "", $3); print $3 }' | sort -u
}

test_tcp_source() {
	TRANSPORT=tcp
	listen_on 127.0.0.1
	connect_to 127.0.0.1 'host_traddr = "127.0.0.7";'
	assert_prints 127.0.0.7 tcp_sources
	stop_daemon
	connect_to 127.0.0.1 'host_iface = "lo";'
	assert_prints 127.0.0.1%lo tcp_sources
}

test_type_of_service() {
	local marked
	wire 0 192.0.2
	TRANSPORT=$1
	listen_on 192.0.2.2
	tc qdisc add dev h0 clsact
	tc filter add dev h0 egress protocol ip u32 match ip tos 0x68 0xfc action pass
	connect_to 192.0.2.2 'tos = 104;'
	marked=$(tc -s filter show dev h0 egress | awk '$1 == "Sent" { print $2 }')
	((marked >= 300000)) || fail "only $marked bytes carried the type of service"
}
variants test_type_of_service rdma tcp

# The Linux target listens only on IP addresses in the TCP port space. So these two show that the
# other forms go out and are turned down cleanly, not that they connect.
test_ib_port_space_is_not_the_tcp_one() {
	link_for rxe 0 192.0.2.1
	listen_on 192.0.2.1
	write_config "$(target_entry disk "$NQN" rdma 192.0.2.1 4420 'port_space = "ib";')"
	launch_daemon
	wait_for daemon_logged 192.0.2.1 "nothing listens"
	stop_daemon
	connect_to 192.0.2.1 'port_space = "tcp";'
}

test_gid_is_tried() {
	local gid
	link_for rxe 0 192.0.2.1
	listen_on 192.0.2.1
	gid=$(ip -j -6 address show dev lab0 scope link | jq -r '.[0].addr_info[0].local')
	write_config "$(target_entry gid "$NQN-gid" rdma "$gid" 4420 'adrfam = "ib"; port_space = "ib";')" \
		"$(target_entry disk "$NQN" rdma 192.0.2.1 4420)"
	launch_daemon
	wait_for daemon_logged "$gid"
	wait_for test -e "$MNT/disk/ns1"
	assert_round_trip "$MNT/disk/ns1" disk-ns1
	not test -e "$MNT/gid/ns1"
}
