# shellcheck shell=bash disable=SC2154
# A file system that writes far more than the guest's memory, over a store that takes none of it.

# shellcheck source=tests/soak/disks.sh
. "$TOP/tests/soak/disks.sh"

# has_written MIB
has_written() {
	local sectors
	read -r _ _ _ _ _ _ sectors _ </sys/block/vda/stat
	((sectors >> 11 >= $1)) && return
	load_alive_or_fail
	return 1
}

# big_file OPTION...
big_file() {
	fio --name=big --filename=ext4/big --size="${WRITE_MIB}M" --bs=1M --fallocate=none \
		--verify=crc32c --verify_fatal=1 --verify_state_save=0 "--randseed=$SEED" "$@"
}

# soak_memory rdma|tcp MIB loop|ublk
soak_memory() {
	local device=/dev/nvmf/disk-ns1
	WRITE_MIB=$2
	rdma_link 0 192.0.2.1
	target_subsystem "$NQN"
	target_namespace "$NQN" 1 /dev/vda
	target_port 1 "$1" 192.0.2.1 4420 "$NQN"
	write_config "$(target_entry disk "$NQN" "$1" 192.0.2.1 4420 "$TIMEOUTS block_device = \"$3\";")"
	echo "poll_us = 0;" >>"$CONFIG"
	load_modules ublk_drv
	start_daemon
	wait_for test -b "$device"
	mkfs.ext4 -q -E nodiscard "$device"
	mkdir ext4
	mount -o errors=remount-ro,noinit_itable "$device" ext4

	report "writing $2 MiB through $3 over $1, with $(awk '/^MemTotal/ {print $2, $3}' /proc/meminfo) of memory"
	big_file --rw=write --do_verify=0 --end_fsync=1 &
	LOAD_PID=$!
	wait_for --within $((60 + $2)) has_written $(($2 / 2))
	rm "$nvmet/ports/1/subsystems/$NQN"
	wait_for daemon_logged "connection lost"
	ln -s "$nvmet/subsystems/$NQN" "$nvmet/ports/1/subsystems/"
	report "halfway: the port was removed and restored"
	wait "$LOAD_PID"
	assert_io_flusher "$DAEMON_PID"
	umount ext4

	report "checking the target's own disk"
	blockdev --flushbufs /dev/vda
	e2fsck -fn /dev/vda
	mount -o ro /dev/vda ext4
	big_file --rw=read
	umount ext4
}
