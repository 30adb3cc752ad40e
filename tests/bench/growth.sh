# shellcheck shell=bash disable=SC2034,SC2154
# What the events of a daemon's life cost with 100 and with 1,000 targets, and what a crash under one
# target's many writes costs another. Over loopback TCP to the bundled target.

GROWTH_NAMESPACES=40 # of each target
GROWTH_TARGETS=${BENCH_TARGETS:-100} # and ten times as many

ask_daemon() {
	"$build/nvmfctl" --socket ours.control "$@"
}

# write_ours ENTRIES
write_ours() {
	cat >ours.conf <<-END
		mountpoint = "$work/ours";
		control_socket = "$work/ours.control";
		targets = ( $1 );
		$settings
	END
}

start_keeping() {
	rm -f notify
	launch keeper "$build/tests/tools/keeper" "$work/notify"
	await "the keeper" test -S notify
	: >ours.log
}

# replace_kept SIGNAL
replace_kept() {
	kill "-$1" "$PID"
	wait "$PID" 2>/dev/null || [[ $1 == KILL ]] || die "the daemon failed to hand over"
	started=("${started[@]:1}")
	: >keeper.log
	launch_kept
}

configure_targets() {
	local index entries=''
	for ((index = 1; index <= $1; index++)); do
		entries+="{ name = \"t$index\"; nqn = \"$NQN-$index\"; },"
	done
	write_ours "$entries"
	echo "defaults = { transport = \"tcp\"; traddr = \"127.0.0.1\"; trsvcid = $PORT; };" >>ours.conf
}

# await_connected COUNT TOTAL: until the daemon tells its service manager so.
await_connected() {
	await "$1 of $2 connected targets" grep -q "^STATUS=$1 of $2 targets connected" keeper.log
}

# Of all the daemon's threads. /proc/PID/stat counts in ticks, too coarse for 100 targets.
cpu_us() {
	cat "/proc/$PID"/task/*/schedstat 2>/dev/null | awk '{ sum += $1 } END { printf "%d", sum / 1000 }'
}

# step NAME COMMAND...: notes its time, the daemon's CPU time and its peak memory, for $size targets.
# After a restart, the CPU time is the successor's.
step() {
	local daemon=$PID cpu=0 start elapsed
	progress "$size targets, round $round of $rounds: $1"
	if [[ $1 != start ]]; then
		cpu=$(cpu_us)
		echo 5 >"/proc/$PID/clear_refs" # resets the peak
	fi
	: >keeper.log
	start=$(now_us)
	"${@:2}"
	elapsed=$(($(now_us) - start))
	((PID == daemon)) || cpu=0
	read_usage "$PID"
	echo "{\"step\": \"$1\", \"size\": $size, \"time\": $elapsed, \"CPU\": $(($(cpu_us) - cpu)),
		\"memory\": $PEAK_KIB}" >>steps
}

step_start() {
	launch_kept
	await_connected "$size" "$size"
}

step_outage() {
	ask_target port 1 down
	await_connected 0 "$size"
}

step_recovery() {
	ask_target port 1 up
	await_connected "$size" "$size"
}

step_restart() {
	replace_kept "$1"
	await_connected "$size" "$size"
}

step_reload() {
	ask_daemon reload
	await_connected "$1" "$1"
}

discarding() {
	"$@" >/dev/null
}

# longest_status COUNT: asks again and again during a reload to so many targets.
longest_status() {
	local start longest=0
	: >keeper.log
	kill -HUP "$PID"
	until ((longest)) && grep -q "^STATUS=$1 of $1 " keeper.log; do
		start=$(now_us)
		ask_daemon status >/dev/null || (($? == 1)) || die "status failed"
		start=$(($(now_us) - start))
		longest=$((start > longest ? start : longest))
	done
	echo "{\"step\": \"longest status during that reload\", \"size\": $size, \"time\": $longest}" >>steps
}

count_failures() {
	failures=$((failures + $(grep -c 'cannot connect\|connection lost' ours.log || :)))
}

grow_once() {
	local index disks=() options=()
	for ((index = 0; index < GROWTH_NAMESPACES; index++)); do disks+=(--ram 1M); done
	for ((index = 1; index <= size; index++)); do options+=(--nqn "$NQN-$index" "${disks[@]}"); done
	start_target --control target.control "${options[@]}"
	start_keeping
	configure_targets "$size"
	step start step_start
	step "ls by-id" discarding ls -f ours/by-id
	step status discarding ask_daemon status
	step metrics discarding ask_daemon metrics
	step "reload, unchanged" ask_daemon reload
	count_failures
	step outage step_outage
	step recovery step_recovery
	: >ours.log
	step restart step_restart USR2
	step crash step_restart KILL
	configure_targets $((size / 2))
	step "reload, removing half" step_reload $((size / 2))
	configure_targets "$size"
	step "reload, adding half" step_reload "$size"
	configure_targets $((size / 2))
	longest_status $((size / 2))
	count_failures
	stop_all
}

scale_growth() {
	local size round name value unit failures=0
	begin "$GROWTH_TARGETS and $((10 * GROWTH_TARGETS)) targets with $GROWTH_NAMESPACES namespaces each"
	ulimit -Sn hard
	: >steps
	for ((round = 1; round <= rounds; round++)); do
		for size in "$GROWTH_TARGETS" $((10 * GROWTH_TARGETS)); do grow_once; done
	done
	while IFS='|' read -r name value unit; do
		figure "$name" "$value" "$unit"
	done < <(jq -rs -f "$top/tests/bench/growth.jq" steps)
	figure "failed attempts and lost connections, outside the outage" $failures count
}

# crash_once OUTSTANDING FIO-OPTION...: kills the daemon under these writes, and appends the other target's
# longest read, in nanoseconds, to the file pauses. fio fails on any error. A read counts from the
# crash on: before that it may wait in FUSE's queue behind the writes.
crash_once() {
	local load crashed
	start_target --control target.control --nqn "$NQN" --ram 4G --nqn "$NQN-other" --ram 1M
	start_keeping
	write_ours "$(entry disk "$NQN" tcp 127.0.0.1 "$PORT" 'keep_alive_tmo = 3;'),
		$(entry other "$NQN-other" tcp 127.0.0.1 "$PORT")"
	launch_kept
	await_connected 2 2
	ask_target rule drop op=write
	rm -f enough
	fio --trigger-file=enough --allow_file_create=0 \
		--thread --ioengine=libaio --direct=1 --verify_state_save=0 \
		--name=reader --filename=ours/other/ns1 --rw=randread --time_based --runtime=1h --rate_iops=200 \
		--write_lat_log=reader --log_unix_epoch=1 \
		--name=writer --filename=ours/disk/ns1 --rw=write "${@:2}" >fio.log 2>&1 &
	load=$!
	started=("$PID" "$load" "${started[@]:1}")
	await "the writes" holds_writes "$1"
	kill -STOP "$PID"
	ask_target unrule
	crashed=$(($(now_us) / 1000))
	replace_kept KILL
	await_connected 2 2
	await "the end of the writes" has_no_writes
	: >enough
	wait "$load" || die "fio failed"
	started=("$PID" "${started[@]:2}")
	# Each line has the time of a read's end, in ms, and its latency.
	sed 's/.*/[&]/' reader_lat.1.log |
		jq -sc --argjson crashed $crashed '[map([.[1], (.[0] - $crashed) * 1e6] | min) | max]' >>pauses
	stop_all
}

held_writes() {
	{ ask_daemon status --json disk || :; } | jq '.targets[0].load.requests'
}

holds_writes() {
	(($(held_writes) >= $1))
}

has_no_writes() {
	(($(held_writes) == 0))
}

# crash_figures NAME OUTSTANDING FIO-OPTION...
crash_figures() {
	local round
	: >pauses
	for ((round = 1; round <= rounds; round++)); do
		progress "$1: round $round of $rounds"
		crash_once "${@:2}"
	done
	pause_figures "$1" '.[0]'
}

scale_crash() {
	begin "The longest read of one target while the daemon is killed under another's writes"
	crash_figures "16,000 writes of 4 KiB" 16000 --bs=4k --iodepth=16000 --number_ios=16000
	crash_figures "the same, all to one block" 16000 --bs=4k --iodepth=16000 --rw=write:-4k \
		--number_ios=16000
	# Each holds an eighth more than its data, so the default max_waiting has room for 911.
	crash_figures "1,200 writes of 1 MiB, beyond max_waiting" 911 --bs=1m --iodepth=1200 \
		--number_ios=1200
}
