# shellcheck shell=bash
# Assertions, waiting and clean-up for cases. A case runs under `set -e`, which ignores
# `! COMMAND` and all but the last of `A && B`: use these instead.

backtrace() {
	local depth=$1 frame
	while frame=$(caller "$depth"); do
		[[ $frame == */run-case || $frame == */lib/assert.sh ]] || echo "  at ${frame##*/}:${frame%% *}"
		depth=$((depth + 1))
	done >&2
}

fail() {
	echo "$*" >&2
	backtrace 0
	exit 1
}

# skip REASON: for a missing prerequisite only.
skip() {
	echo "$*" >"$SCRATCH/skipped"
	exit 77
}

need_root() {
	((EUID == 0)) || skip "needs root"
}

# defer COMMAND...: runs after the case, however it ends, once its processes and mounts are gone.
# The last one deferred runs first. It runs in a new shell, so it sees functions but no variables.
defer() {
	echo "${*@Q}" >>"$SCRATCH/deferred"
}

run_deferred() {
	local commands index
	mapfile -t commands <"$SCRATCH/deferred"
	for ((index = ${#commands[@]} - 1; index >= 0; index--)); do
		eval "${commands[index]}"
	done
}

# wait_for [--within SECONDS] COMMAND...: until it succeeds.
wait_for() {
	local seconds=30 pause=0.02 end
	[[ -z ${LAB:-} ]] || seconds=90 pause=0.1
	if [[ $1 == --within ]]; then
		seconds=$2
		shift 2
	fi
	end=$((SECONDS + seconds))
	until "$@"; do
		((SECONDS <= end)) || fail "waited $seconds s in vain for: $*"
		sleep "$pause"
	done
}

# not COMMAND...: for wait_for, and as an assertion.
not() {
	if "$@"; then return 1; fi
}

# running PID: false for a zombie too.
running() {
	local stat
	{ read -r stat <"/proc/$1/stat"; } 2>/dev/null && [[ ${stat##*) } != Z* ]]
}

# prints EXPECTED COMMAND...: a condition for wait_for.
prints() {
	[[ $("${@:2}") == "$1" ]]
}

# assert_equal ACTUAL EXPECTED
assert_equal() {
	[[ $1 == "$2" ]] || fail "expected '$2', got '$1'"
}

# assert_matches TEXT REGULAR-EXPRESSION
assert_matches() {
	[[ $1 =~ $2 ]] || fail "expected a match for '$2', got '$1'"
}

# assert_prints EXPECTED COMMAND...: it succeeds too.
assert_prints() {
	local output
	output=$("${@:2}")
	[[ $output == "$1" ]] || fail "${*:2}: expected '$1', got '$output'"
}

# assert_fails REGULAR-EXPRESSION COMMAND...: it fails, and says that.
assert_fails() {
	local output
	if output=$("${@:2}" 2>&1); then
		fail "should have failed: ${*:2}"
	fi
	echo "$output"
	assert_matches "$output" "$1"
}

# assert_status STATUS COMMAND...
assert_status() {
	local status=0
	"${@:2}" || status=$?
	((status == $1)) || fail "${*:2}: expected status $1, got $status"
}

# assert_same FILE FILE [BYTES]: all of both, or their first BYTES. Reads in large pieces, where
# cmp alone would cost a round trip for every few kilobytes.
assert_same() {
	local limit=()
	[[ -z ${3:-} ]] || limit=(count="$3" iflag=count_bytes)
	dd if="$1" of="$SCRATCH/first" bs=1M status=none "${limit[@]}"
	dd if="$2" bs=1M status=none "${limit[@]}" | cmp "$SCRATCH/first" - || fail "$1 and $2 differ"
}

as_nobody() {
	setpriv --reuid 65534 --regid 65534 --clear-groups "$@"
}
