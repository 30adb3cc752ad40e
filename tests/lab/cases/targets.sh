# shellcheck shell=bash disable=SC2154
# What the Linux target offers, and what the daemon makes of it.

test_several_targets_namespaces_and_devices() {
	local kind name index=0 nsid entries=()
	for kind in rxe rxe siw tcp; do
		index=$((index + 1))
		name=disk$index
		link_for $kind $index "10.0.$index.1"
		export_file "nqn.2026-01.test:$name" 1 2M
		export_file "nqn.2026-01.test:$name" 7 $((2 + index))M
		target_port $index "$TRANSPORT" "10.0.$index.1" 4420 "nqn.2026-01.test:$name"
		entries+=("$(target_entry $name "nqn.2026-01.test:$name" "$TRANSPORT" "10.0.$index.1" 4420)")
	done
	write_config "${entries[@]}"
	start_daemon
	for index in 1 2 3 4; do
		assert_prints $'ns1\nns7' ls "$MNT/disk$index"
		assert_prints $(((2 + index) << 20)) stat -c %s "$MNT/disk$index/ns7"
		for nsid in 1 7; do
			assert_round_trip "$MNT/disk$index/ns$nsid" "disk$index-ns$nsid"
		done
	done
}

# serve KIND [SETTINGS]: the subsystem $NQN, which must exist, over that kind of link.
serve() {
	link_for "$1" 0 192.0.2.1
	target_port 1 "$TRANSPORT" 192.0.2.1 4420 "$NQN"
	write_config "$(target_entry disk "$NQN" "$TRANSPORT" 192.0.2.1 4420 "${2:-}")"
	start_daemon
}

test_fewer_queues_than_threads() {
	export_file "$NQN" 1 8M
	echo 1 >"$nvmet/subsystems/$NQN/attr_qid_max"
	THREADS=3 serve "$1"
	io-model --seed "$SEED" --block 4096 --operations 100 --may-refuse-zeroing "$MNT/disk/ns1"
	assert_same "$MNT/disk/ns1" disk-ns1
}
variants test_fewer_queues_than_threads rxe tcp

test_links_carry_the_identifiers() {
	local uuid=0f1e2d3c-4b5a-4978-8695-a4b3c2d1e0f9 nguid=00112233445566778899aabbccddeeff
	local namespace=$nvmet/subsystems/$NQN/namespaces/2
	export_file "$NQN" 1 1M
	export_file "$NQN" 2 1M
	echo 0 >"$namespace/enable"
	echo $uuid >"$namespace/device_uuid"
	echo $nguid >"$namespace/device_nguid"
	echo 1 >"$namespace/enable"
	serve rxe
	assert_prints "$MNT/disk/ns2" realpath -e "$MNT/by-id/uuid.$uuid"
	assert_prints "$MNT/disk/ns2" realpath -e "$MNT/by-id/nguid.$nguid"
}

test_zoned_namespace_is_left_out() {
	export_file "$NQN" 1 1M
	ram_disk zoned $((64 << 20)) 4096 zoned=1 zone_size=16
	target_namespace "$NQN" 2 /dev/zoned
	serve rxe
	daemon_logged "is left out"
	assert_prints ns1 ls "$MNT/disk"
	assert_round_trip "$MNT/disk/ns1" disk-ns1
}

# More large transfers at once than fit in any pool of this size.
press_on_buffers() {
	fio --name=deep --filename="$MNT/disk/ns1" --thread --ioengine=libaio --direct=1 --rw=write \
		--bs=1m --iodepth=40 --verify=crc32c --verify_fatal=1 --output=fio.txt
}

test_a_queue_pins_at_most_16_mib() {
	local pinned
	export_file "$NQN" 1 40M
	THREADS=1 serve rxe
	press_on_buffers
	pinned=$(awk '$1 == "VmPin:" { print $2 }' "/proc/$DAEMON_PID/status")
	((pinned > 0 && pinned <= 17 * 1024)) || fail "$pinned KiB are pinned"
}

test_8_mib_of_locked_memory_suffice() {
	export_file "$NQN" 1 16M
	limit_locked_memory $((8 << 20))
	THREADS=3 serve "$1"
	press_on_buffers
	assert_round_trip "$MNT/disk/ns1" disk-ns1
}
variants test_8_mib_of_locked_memory_suffice rxe siw

# siw connects within rdma_connect, which takes minutes if the target is silent.
test_a_silent_iwarp_target_holds_up_nobody() {
	link_for siw 0 192.0.2.1
	export_file "$NQN" 1 8M
	target_port 1 rdma 192.0.2.1 4420 "$NQN"
	# The link is a dummy, which drops what is sent to its other addresses.
	write_config "$(target_entry silent "$NQN-2" rdma 192.0.2.99 4420 'io_timeout = 2;')" \
		"$(target_entry disk "$NQN" rdma 192.0.2.1 4420)"
	launch_daemon
	wait_for daemon_logged 192.0.2.99 "no answer to the connection request"
	wait_for test -e "$MNT/disk/ns1"
	assert_round_trip "$MNT/disk/ns1" disk-ns1
}
