# shellcheck shell=bash source=tests/data/transfers.sh
# The data suite on a ublk device, and file systems on it.
. "$TOP/tests/data/transfers.sh"

unset -f test_ext4_on_a_loop_device
variants test_fio_verifies "rxe threads=1 block=512 export=ublk" \
	"tcp threads=3 digests=on block=512 export=ublk"
variants test_random_io_matches_model "rxe threads=3 block=4096 export=ublk" \
	"tcp threads=1 block=4096 export=ublk"
variants test_sparse_image_replaces_old_data "rxe threads=2 block=512 export=ublk"
variants test_dd_beside_a_reader "tcp threads=2 block=4096 export=ublk"

# test_a_file_system_is_trimmed ext4|xfs WORD...
test_a_file_system_is_trimmed() {
	local before
	start_fixture "${@:2}" export=ublk block=4096 size=$((320 << 20))
	if [[ $1 == xfs ]]; then
		mkfs.xfs -q "$DISK"
	else
		mkfs.ext4 -q "$DISK" 32M
	fi
	mkdir tree fs
	head -c 200K /dev/urandom | split -b 7001 -a 3 - tree/small-
	mount "$DISK" fs
	cp -r tree fs/
	dd if=/dev/urandom of=fs/large bs=1M count=4 conv=fsync status=none
	rm fs/large
	before=$(stat -c %b "$BACKING")
	wait_for is_trimmed_below $((before - 4096))
	umount fs
	mount -o ro "$DISK" fs
	diff -r tree fs/tree
	umount fs
	if [[ $1 == xfs ]]; then xfs_repair -n -f "$BACKING"; else e2fsck -fn "$BACKING"; fi
}
variants test_a_file_system_is_trimmed "ext4 rxe" "xfs tcp"

is_trimmed_below() {
	sync -f fs
	fstrim fs || fail "fstrim failed"
	(($(stat -c %b "$BACKING") < $1))
}
