# shellcheck shell=bash disable=SC2154
# ublk on a current kernel, which can resize a device and reads partition tables itself, and whose
# recovery has been rewritten since 6.12.

# shellcheck source=tests/lab/cases/ublk-restart.sh
. "$TOP/tests/lab/cases/ublk-restart.sh"

for name in $(compgen -A function test_); do
	[[ $name =~ verified_io|during_recovery|stop_releases|stop_writes|the_sweep ]] || unset -f "$name"
done

test_auto_is_ublk_and_grows_online() {
	local before
	rdma_link 0 192.0.2.1
	export_file "$NQN" 1 32M
	target_port 1 rdma 192.0.2.1 4420 "$NQN"
	service_config "$(target_entry disk "$NQN" rdma 192.0.2.1 4420 'block_device = "auto";')"
	systemctl start nvmf-fused
	await_device
	udevadm settle
	echo , | sfdisk -q --lock "$DEVICE"
	wait_for test -b "$DEVICE-part1"
	udevadm settle
	mount_ext4 "$DEVICE-part1"
	before=$(stat --file-system --format %b fs)

	systemctl restart nvmf-fused
	truncate -s 64M disk-ns1
	echo 1 >"$nvmet/subsystems/$NQN/namespaces/1/revalidate_size"
	wait_for prints $((64 * MIB)) blockdev --getsize64 "$DEVICE"
	echo ,+ | sfdisk -q --no-reread --no-tell-kernel -N 1 "$DEVICE"
	partx --update "/dev/$NODE"
	resize2fs "/dev/${NODE}p1"
	(($(stat --file-system --format %b fs) > before))
	dd if=/dev/urandom of=fs/file bs=1M count=1 conv=fsync status=none
	umount fs
	e2fsck -fn "$DEVICE-part1"
}
