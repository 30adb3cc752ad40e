# shellcheck shell=bash disable=SC2034
# Which I/O threads take requests, and with what priority.

# Takes the niceness at the start, poll_us, and the niceness that the I/O thread must end up with.
test_priority() {
	local at_start=${1%%/*} expected=${1##*/} poll_us=${1#*/}
	[[ $(nice -n -20 nice 2>&1) == -* ]] || skip "needs the right to raise priorities"
	start_target --ram 8M
	THREADS=1 write_config "$(bundled_entry disk)"
	echo "poll_us = ${poll_us%/*};" >>"$CONFIG"
	DAEMON_WRAPPER=(nice -n $((at_start - $(nice))))
	start_daemon
	assert_prints "$expected" niceness "$(io_thread 0)"
	assert_prints "$at_start" niceness "/proc/$DAEMON_PID"
}
variants test_priority 0/100/-10 0/0/0 5/100/5 -15/100/-15

bytes_read_by() {
	sed -n 's/^rchar: //p' "$(io_thread "$1")/io"
}

load_disk() {
	fio --name=load --filename="$MNT/disk/ns1" --ioengine=libaio --direct=1 --thread \
		--allow_file_create=0 --verify=crc32c --verify_fatal=1 --randseed="$SEED" "$@" >fio.out
}

spare_takes_large_writes() {
	load_disk --rw=write --bs=1m --iodepth=32
	(($(bytes_read_by 1) > 1 << 20))
}

test_the_spare_thread_takes_only_large_writes() {
	local cpus
	cpus=$(lscpu --online --parse=CPU | while read -r cpu; do
		if taskset -c "$cpu" true 2>/dev/null; then echo "$cpu"; fi
	done | sed -n 1,2p | paste -s -d ,)
	[[ $cpus == *,* ]] || skip "needs two processors"
	start_target --ram 64M
	THREADS=1 write_config "$(bundled_entry disk)"
	sed -i '/threads =/d' "$CONFIG"
	DAEMON_WRAPPER=(taskset -c "$cpus")
	start_daemon
	load_disk --rw=randwrite --bs=4k --iodepth=64
	(($(bytes_read_by 0) > 64 << 20)) || fail "the first thread did not read all the writes"
	(($(bytes_read_by 1) < 4096)) || fail "the spare thread took small requests"
	wait_for spare_takes_large_writes
}
