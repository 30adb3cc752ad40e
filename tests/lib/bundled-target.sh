# shellcheck shell=bash disable=SC2034
# The bundled NVMe/TCP target; tests/target/README.md has its options and control commands.

TARGET_PIDS=()
TARGET_COUNT=0

target_listening() {
	local _ address
	TARGET_PORTS=()
	while read -r _ address; do
		TARGET_PORTS+=("${address##*:}")
	done <"$1"
	((${#TARGET_PORTS[@]} < $2)) || return 0
	running "$TARGET_PID" || fail "the target has ended"
	return 1
}

# start_target ARGUMENT...: as in `start_target --ram 64M`. Unless told otherwise it listens on a
# free loopback port and serves $NQN. TARGET_PID, TARGET_PORT, TARGET_PORTS and TARGET_CONTROL
# describe the one started last.
start_target() {
	local name=$SCRATCH/target$((++TARGET_COUNT)) listeners=0 word
	[[ " $* " == *" --nqn "* ]] || set -- --nqn "$NQN" "$@"
	[[ " $* " == *" --listen "* ]] || set -- --listen 127.0.0.1:0 "$@"
	for word; do
		[[ $word != --listen ]] || listeners=$((listeners + 1))
	done
	TARGET_CONTROL=$name.control
	: >"$name.ports"
	"${TEST_TARGET:-$BUILD/nvmf-test-target}" --control "$TARGET_CONTROL" "$@" \
		>>"$name.ports" 2>"$name.log" &
	TARGET_PID=$!
	TARGET_PIDS[TARGET_PID]=$TARGET_PID
	wait_for target_listening "$name.ports" "$listeners"
	TARGET_PORT=${TARGET_PORTS[0]}
}

# stop_target [PID [SIGNAL]]: a target that has died by itself fails the case.
stop_target() {
	local pid=${1:-$TARGET_PID} signal=${2:-TERM} status=0
	running "$pid" || fail "the target ended before it was told to"
	kill "-$signal" "$pid"
	wait "$pid" || status=$?
	unset "TARGET_PIDS[pid]"
	[[ $signal != TERM ]] || ((status == 0)) || fail "the target ended with status $status"
}

stop_targets() {
	local pid
	for pid in "${TARGET_PIDS[@]}"; do
		stop_target "$pid"
	done
}

# bundled_entry NAME [SETTINGS]: an element of `targets` for the target started last.
bundled_entry() {
	target_entry "$1" "$NQN" tcp 127.0.0.1 "$TARGET_PORT" "${2:-}"
}

# ask WORD...: a request to the target started last.
ask() {
	"${TEST_TARGET:-$BUILD/nvmf-test-target}" --ask "$TARGET_CONTROL" "$@"
}
