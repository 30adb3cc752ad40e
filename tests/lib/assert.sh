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

# fail REASON: the mark fails the case even from a subshell whose status nobody looks at.
fail() {
	echo "$*" | tee -a "$SCRATCH/.failed" >&2
	backtrace 0
	exit 1
}

# Bash calls this in a subshell, also where the command's failure was expected.
command_not_found_handle() {
	fail "$1: command not found"
}

# on_error STATUS COMMAND: the ERR trap. Bash drops the status of a substitution in an argument, so
# one that ends with worse than a "no" (or SIGPIPE) fails the case from here.
on_error() {
	echo "status $1 from: $2" >&2
	if ((BASH_SUBSHELL && $1 > 1 && $1 != 141)) && [[ -p /dev/fd/1 ]]; then
		fail "a substitution or pipe ended with status $1: $2"
	fi
	backtrace 0
}

# check_it_ran STATUS COMMAND...: it was neither impossible to run nor killed by a signal.
check_it_ran() {
	(($1 < 126 || $1 > 128 + 64)) || fail "${*:2}: could not run, or was killed (status $1)"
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

# not [--status N] COMMAND...: for wait_for, and as an assertion. Only status 1, or N, is a "no".
# Any other, such as grep's 2 for a missing file, fails the case.
not() {
	local no=1 status=0
	if [[ ${1:-} == --status ]]; then
		no=$2
		shift 2
	fi
	"$@" || status=$?
	((status == 0 || status == no)) || fail "not $*: status $status is an error, and no answer"
	((status != 0))
}

# running PID: false for a zombie too.
running() {
	local stat
	[[ $1 =~ ^[1-9][0-9]*$ ]] || fail "running: '$1' is no process ID"
	{ read -r stat <"/proc/$1/stat"; } 2>/dev/null && [[ ${stat##*) } != Z* ]]
}

# suspended PID: a thread that ends meanwhile has nothing to read, and counts as stopped.
suspended() {
	local thread stat
	running "$1" || fail "process $1 has ended"
	for thread in "/proc/$1"/task/*; do
		{ read -r stat <"$thread/stat"; } 2>/dev/null || continue
		[[ ${stat##*) } == [TZX]* ]] || return 1
	done
}

# suspend_process PID: returns once all of its threads have stopped, which kill does not wait for.
suspend_process() {
	kill -STOP "$1"
	wait_for suspended "$1"
}

# prints EXPECTED COMMAND...: a condition for wait_for. Silence counts only if it succeeds.
prints() {
	local output status=0
	output=$("${@:2}") || status=$?
	check_it_ran "$status" "${@:2}"
	[[ $output == "$1" && ($output != '' || $status == 0) ]]
}

# prints_other_than UNWANTED COMMAND...: unlike `not prints`, false if the command fails.
prints_other_than() {
	local output
	output=$("${@:2}") && [[ $output != "$1" ]]
}

# prints_at_most LIMIT COMMAND...: for a count that must come back down. The earlier count may have
# included something short-lived, such as the socket of a notification, so it need not recur.
prints_at_most() {
	local output
	output=$("${@:2}") || return
	[[ $1 =~ ^[0-9]+$ && $output =~ ^[0-9]+$ ]] || fail "${*:2}: '$output' and '$1' are not numbers"
	((output <= $1))
}

# assert_equal ACTUAL EXPECTED
assert_equal() {
	[[ $1 == "$2" ]] || fail "expected '$2', got '$1'"
}

# assert_matches TEXT REGULAR-EXPRESSION
assert_matches() {
	[[ -n $2 && $1 =~ $2 ]] || fail "expected a match for '$2', got '$1'"
}

# assert_prints EXPECTED COMMAND...: it succeeds too.
assert_prints() {
	local output
	output=$("${@:2}")
	[[ $output == "$1" ]] || fail "${*:2}: expected '$1', got '$output'"
}

# assert_fails REGULAR-EXPRESSION COMMAND...: it fails, and says that.
assert_fails() {
	local output status=0
	output=$("${@:2}" 2>&1) || status=$?
	((status != 0)) || fail "should have failed: ${*:2}"
	echo "$output"
	check_it_ran "$status" "${@:2}"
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
	local limit=() size
	[[ -z ${3:-} ]] || limit=(count="$3" iflag=count_bytes)
	dd if="$1" of="$SCRATCH/first" bs=1M status=none "${limit[@]}"
	size=$(stat -c %s "$SCRATCH/first")
	((size > 0 && size >= ${3:-0})) || fail "$1 has only $size bytes to compare"
	dd if="$2" bs=1M status=none "${limit[@]}" | cmp "$SCRATCH/first" - || fail "$1 and $2 differ"
}

as_nobody() {
	setpriv --reuid 65534 --regid 65534 --clear-groups "$@"
}
