# shellcheck shell=bash disable=SC2034,SC2154
# The modes that run on this machine: against nbdfuse and the ceiling, and on a user's own target.

nbdkit_listens() {
	PORT=$(ss -Hltnp | sed -n "/pid=$PID,/s/.* 127\.0\.0\.1:\([0-9]*\) .*/\1/p")
	[[ -n $PORT ]]
}

start_nbdfuse() {
	launch nbdkit nbdkit --foreground --ipaddr 127.0.0.1 --port 0 memory "$DATA_BYTES"
	await nbdkit nbdkit_listens
	mkdir nbdfuse
	launch nbdfuse nbdfuse nbdfuse/disk --tcp 127.0.0.1 "$PORT"
	await nbdfuse/disk test -e nbdfuse/disk
	contender nbdfuse nbdfuse/disk "$PID"
}

start_ceiling() {
	mkdir ceiling
	launch ceiling "$build/tests/bench/ram-fuse" ceiling "$DATA_BYTES"
	await ceiling/disk test -e ceiling/disk
	contender ceiling ceiling/disk "$PID"
	note "The ceiling's memory includes the $((DATA_BYTES >> 20)) MiB that it serves."
}

bench_native() {
	begin "Loopback TCP to a target in RAM"
	if listed "$with" ours || listed "$with" socket || listed "$with" qsd; then
		start_target --nqn "$NQN" --ram "$DATA_BYTES" --poll-us "$TARGET_POLL_US"
		target_pid=$PID
		start_own_contenders 127.0.0.1 "$PORT"
	fi
	if listed "$with" qsd && has_libblkio; then start_storage_daemon; fi
	if listed "$with" nbdfuse; then start_nbdfuse; fi
	if listed "$with" ceiling; then start_ceiling; fi
	compare ours nbdfuse "${STANDARD_WORKS[@]}"
	compare ours ceiling "${STANDARD_WORKS[@]}"
	compare socket qsd "${STANDARD_WORKS[@]}"
	prefill "${!pid_of[@]}"
	race_chosen "${STANDARD_WORKS[@]}"
}

# Sets FILE to the chosen namespace. The daemon's own link tells where it has mounted: among the
# system's mounts we could pick another daemon's, and write to the wrong disk.
has_namespace() {
	local mountpoint files
	mountpoint=$(readlink service-mount) || return
	files=("$mountpoint"/*/ns[0-9]*)
	[[ -z $namespace ]] || files=("$mountpoint/$namespace")
	FILE=${files[0]}
	[[ -f $FILE ]]
}

bench_config() {
	local size
	begin "Your own target"
	launch ours env RUNTIME_DIRECTORY="$work" "$build/nvmf-fused" --config "$config"
	await "${namespace:-a namespace}" has_namespace
	contender ours "$FILE" "$PID"
	size=$(stat -L -c %s ours.disk)
	if [[ -n $write ]]; then
		((size < 1 << 30)) || size=$((1 << 30))
		fio_options=(--size="$size")
		note "The first $((size >> 20)) MiB of $FILE were overwritten."
		prefill
		race_chosen "${STANDARD_WORKS[@]}"
	else
		fio_options=(--size="$size" --readonly)
		note "$FILE was only read. A target may be faster on blocks that were never written."
		race_chosen randread-32 randread-1 read-1m
	fi
}
