# shellcheck shell=bash
# For cases that change something under a running daemon and watch what follows. They source it.

# shellcheck source=tests/soak/load.sh
. "$TOP/tests/soak/load.sh"

# status_of FILTER [NAME]: from `nvmfctl status --json`, degraded or not.
status_of() {
	{ ctl status --json "${@:2}" || (($? == 1)); } | jq -r "$1"
}

# has_ports NAME PORT...: the target has exactly these paths, in this order. One that is not live
# shows as "down".
has_ports() {
	prints "${*:2}" status_of "[.targets[] | select(.name == \"$1\") | .paths | sort_by(.number)[] |
		if .state == \"live\" then .trsvcid else \"down\" end] | join(\" \")"
}

# has_state NAME STATE: of that target's first namespace.
has_state() {
	prints "$2" status_of '.targets[0].namespaces[0].state' "$1"
}

# accept_change NAME: of that target's first namespace. A change shows while its path is still
# connecting, and can be accepted only once that is live.
accept_change() {
	wait_for has_state "$1" changed
	wait_for prints true status_of 'any(.targets[0].paths[]; .state == "live")' "$1"
	ctl accept "$1/ns1"
}

# serves NAME...: the mount has exactly these targets, in the order of the C locale.
serves() {
	prints "$(printf '%s\n' "$@")" env LC_ALL=C ls -I by-id "$MNT"
}

# writes_wait_for_the_fence COUNT: exactly so many, on all namespaces.
writes_wait_for_the_fence() {
	prints "$1" status_of '[.targets[].namespaces[].fence_waiting_writes] | add'
}

# holds_requests NAME COUNT: so many requests for that target have reached the daemon, and wait.
holds_requests() {
	prints "$2" status_of '.targets[0].load.requests' "$1"
}

# has_size FILE BYTES
has_size() {
	prints "$2" stat --cached=never -c %s "$1" 2>/dev/null
}

# hold FILE: a process named sleep, $HOLDER, keeps it open until let_go.
hold() {
	sleep 600 3<>"$1" &
	HOLDER=$!
	wait_for prints sleep cat "/proc/$HOLDER/comm"
}

let_go() {
	kill "$HOLDER"
	wait "$HOLDER" || (($? == 143))
}

modified_at() {
	stat --cached=never -c %y "$MNT/$1/ns1"
}

# is_written_since NAME TIME
is_written_since() {
	load_alive_or_fail
	prints_other_than "$2" modified_at "$1"
}

# await_load NAME: until the load has been seen to write a few more times.
await_load() {
	local _
	for _ in 1 2 3 4 5; do
		wait_for is_written_since "$1" "$(modified_at "$1")"
	done
}

# load_on NAME: starts the verifying fio on its ns1, at a pace that keeps it in its first pass.
load_on() {
	load_job load "$MNT/${1//:/\\:}/ns1" rate_iops=1000 # a bare colon would part two names
	start_load
	await_load "$1"
}

# assert_untouched FILE: it holds only zeros.
assert_untouched() {
	test -s "$1"
	cmp -n "$(stat -c %s "$1")" "$1" /dev/zero
}
