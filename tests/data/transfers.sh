# shellcheck shell=bash
# Data through every transport. Each case takes the words of start_fixture.

# The lab is emulated, and does the same with less data.
SCALE=8
[[ -z ${LAB:-} ]] || SCALE=1

# fio_job NAME ENGINE DEPTH SIZES OFFSET-MIB LENGTH-MIB
fio_job() {
	printf '[%s]\nioengine=%s\niodepth=%s\nbsrange=%s\noffset=%sM\nsize=%sM\nstonewall\n' "$@"
}

test_fio_verifies() {
	local engine depth offset=0 large=$((8 * SCALE))
	start_fixture "$@" size=$((3 * (SCALE + large) << 20))
	{
		printf '%s\n' '[global]' "filename=$DISK" thread rw=randwrite direct=1 verify=crc32c \
			verify_fatal=1 allow_file_create=0 fallocate=none "randseed=$SEED"
		for engine in psync libaio io_uring; do
			depth=32
			[[ $engine != psync ]] || depth=1
			fio_job "$engine-small" $engine $depth 512-16k $offset "$SCALE"
			fio_job "$engine-large" $engine $depth 16k-1m $((offset + SCALE)) $((large / 2))
			fio_job "$engine-4m" $engine $depth 4m-4m $((offset + SCALE + large / 2)) $((large / 2))
			offset=$((offset + SCALE + large))
		done
	} >verify.fio
	fio --output-format=json --output=fio.json verify.fio
	assert_prints 9 jq '[.jobs[] | select(.error == 0 and .write.io_bytes > 0 and
		.read.io_bytes == .write.io_bytes)] | length' fio.json
	assert_stored "$DISK"
}

test_random_io_matches_model() {
	local options=()
	start_fixture "$@"
	[[ $ZEROES == yes ]] || options=(--may-refuse-zeroing)
	[[ ! -b $DISK ]] || options=(--zero-whole-blocks)
	io-model --seed "$SEED" --block "$BLOCK" --operations $((SCALE * SCALE * 30 + 100)) \
		"${options[@]}" "$DISK"
	assert_stored "$DISK" $((4 << 20))
}

# Holes at the start, in the middle and at the end, with edges that are not those of blocks.
make_sparse_image() {
	truncate -s 6M image
	head -c 300001 /dev/urandom >piece
	dd if=piece of=image bs=1M seek=1000003 oflag=seek_bytes conv=notrunc status=none
	dd if=piece of=image bs=1M seek=4 conv=notrunc status=none
}

test_sparse_image_replaces_old_data() {
	local image=$((6 << 20)) old=$((7 << 20))
	start_fixture "$@" old=$old
	make_sparse_image

	cp image "$DISK"
	assert_stored image $image
	assert_layout $image 0xAA $old

	assert_prints "ok $image" file-op "$DISK" open rw write 0 $image 0xAA
	qemu-img convert -f raw -O raw image "$DISK"
	assert_stored image $image
	assert_layout $image 0xAA $old
	[[ -b $DISK ]] || assert_prints "$DISK_SIZE" stat -c %s "$DISK"
}

# dd opens with O_TRUNC. Were the size to drop to 0 even briefly, the reader would see end of file.
test_dd_beside_a_reader() {
	local reader round
	start_fixture "$@" old=$((4 << 20))
	# A job that verifies ends after one pass, so a second one keeps reading to the end.
	fio --filename="$DISK" --thread --readonly --ioengine=libaio --direct=1 --rw=randread --bs=4k \
		--iodepth=8 --offset=2M --size=2M --rate_iops=$((100 * SCALE)) \
		--trigger-file=enough --output-format=json --output=fio.json \
		--name=reader --time_based --runtime=1h \
		--name=verifier --verify=pattern --verify_pattern=0xAA --verify_fatal=1 &
	reader=$!
	# fio also opens the file while it prepares, which is before it has a ring.
	wait_for grep -qF "[aio]" "/proc/$reader/maps"
	wait_for has_open "$reader" "$DISK"
	head -c 256K /dev/urandom >pattern
	for ((round = 0; round < 5 * SCALE; round++)); do
		dd if=pattern of="$DISK" bs=64K status=none
	done
	running "$reader" || fail "the reader has ended"
	: >enough
	wait "$reader"
	assert_prints true jq 'all(.jobs[]; .error == 0 and .read.short_ios == 0) and
		.jobs[0].read.total_ios > 0' fio.json
	assert_stored pattern 262144
	assert_layout 262144 0xAA $((4 << 20))
}

has_open() {
	local descriptor
	for descriptor in /proc/"$1"/fd/*; do
		[[ ! $descriptor -ef $2 ]] || return 0
	done
	return 1
}

test_ext4_on_a_loop_device() {
	local device
	need_root
	start_fixture "$@" size=$((16 * SCALE << 20)) old=$((2 << 20))
	device=$(losetup --find --show --direct-io=on --sector-size "$BLOCK" "$DISK")
	mkfs.ext4 -q "$device"
	mkdir tree ext4
	head -c $((2 * SCALE))M /dev/urandom >tree/large
	head -c $((200 * SCALE))K /dev/urandom | split -b 7001 -a 3 - tree/small-
	mount "$device" ext4
	cp -r tree ext4/
	umount ext4
	mount "$device" ext4
	diff -r tree ext4/tree
	umount ext4
	e2fsck -fn "$device"
	losetup --detach "$device"
	refresh_backing
	e2fsck -fn "$BACKING"
}
