# shellcheck shell=bash disable=SC2034,SC2153,SC2154
# The mode that compares with SPDK's initiator, on one NVMe/TCP target.

# drive_spdk NAME WORK SECONDS WRAPPER...: it polls, on the first processor.
drive_spdk() {
	local pattern size depth iops side=read
	[[ ${WORKS[$2]} =~ --rw=([a-z]+)\ --bs=([0-9]+[km])\ --iodepth=([0-9]+) ]]
	pattern=${BASH_REMATCH[1]} depth=${BASH_REMATCH[3]}
	size=$(numfmt --from=iec "${BASH_REMATCH[2]^^}")
	"${@:4}" "$spdk_perf" --no-huge -s 512 -c 1 -w "$pattern" -o "$size" -q "$depth" -t "$3" \
		-r "trtype:TCP adrfam:IPv4 traddr:${address%:*} trsvcid:${address#*:} subnqn:$NQN ns:1" \
		>spdk.log 2>&1 || die "spdk_nvme_perf failed"
	iops=$(awk '$1 == "Total" { print $3 }' spdk.log)
	[[ $iops =~ ^[0-9.]+$ ]] || die "spdk_nvme_perf printed no total"
	[[ $pattern != *write ]] || side='write'
	jq -n --arg side $side --argjson iops "$iops" --argjson size "$size" --argjson seconds "$3" \
		'{jobs: [{write: {total_ios: 0}} +
			{($side): {iops: $iops, total_ios: ($iops * $seconds), bw_bytes: ($iops * $size)}}]}' \
		>fio.json
}

# Sets NQN. The name comes from the target, and goes into a configuration and a transport ID.
find_subsystem() {
	"$build/nvmfctl" discover -t tcp -a "${address%:*}" -s "${address#*:}" --emit-config \
		>discovered 2>discover.log || die "cannot list the subsystems of $address"
	NQN=$(grep -oP -m 1 '\bnqn = "\K[A-Za-z0-9.:_-]+(?=")' discovered) ||
		die "$address lists no subsystem with a plain name"
}

bench_spdk() {
	local works=("${STANDARD_WORKS[@]}")
	if [[ -n $address ]]; then
		begin "NVMe/TCP to $address"
		find_subsystem
	else
		begin "Loopback TCP to a target in RAM"
		start_target --nqn "$NQN" --ram "$DATA_BYTES" --poll-us "$TARGET_POLL_US"
		address=127.0.0.1:$PORT target_pid=$PID write=1
	fi
	start_own_contenders "${address%:*}" "${address#*:}"
	if listed "$with" spdk; then driven_contender spdk drive_spdk; fi
	compare socket spdk "${works[@]}"
	compare ours spdk "${works[@]}"
	# spdk_nvme_perf always uses the whole namespace.
	fio_options=(--size="$(stat -L -c %s ours.disk)")
	if [[ -n $write ]]; then prefill ours; else works=(randread-32 randread-1 read-1m); fi
	race_chosen "${works[@]}"
}
