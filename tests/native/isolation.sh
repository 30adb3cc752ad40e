# shellcheck shell=bash
# One target's trouble stays its own.

# shellcheck source=tests/lib/observe.sh
. "$TOP/tests/lib/observe.sh"

# A sound target, and one that takes writes and answers none.
start_pair() {
	local sound
	truncate -s 1M sound
	start_target --nqn "$NQN-sound" --file sound
	sound=$(target_entry sound "$NQN-sound" tcp 127.0.0.1 "$TARGET_PORT")
	start_target --ram 64M
	write_config "$sound" "$(bundled_entry stuck "keep_alive_tmo = 1; reconnect_delay = 1; $1")"
	start_daemon
	ask rule hold op=write
}

# flood BLOCK-SIZE DEPTH: so many writes at once. Sets FLOOD.
flood() {
	fio --name flood --filename "$MNT/stuck/ns1" --ioengine libaio --direct 1 --rw write \
		--bs "$1" --iodepth "$2" --number_ios "$2" --output flood.out 2>flood.errors &
	FLOOD=$!
}

test_a_dead_target_leaves_the_other_alone() {
	need_root # for a max_background that holds the flood
	start_pair "queue_size = 16;"
	flood 4k 200
	ask wait held 15
	ask port 1 down
	wait_for daemon_logged "stuck" "connection lost"
	assert_round_trip "$MNT/sound/ns1" sound
	assert_prints ns1 ls "$MNT/stuck"
	assert_prints $((64 << 20)) stat --cached=never -c %s "$MNT/stuck/ns1"
	wait_for holds_requests stuck 200
	ask unrule
	ask port 1 up
	wait "$FLOOD"
}

test_at_the_cap_reading_pauses_while_commands_complete() {
	start_pair "max_waiting = 4194304;"
	ask unrule
	ask set io-delay=20000
	flood 1m 24
	wait "$FLOOD"
	assert_prints 24 ask get writes
	(($(ask get max-outstanding) <= 4 + THREADS)) || fail "reading did not pause"
}

test_at_the_cap_without_progress_the_newest_requests_fail() {
	start_pair "max_waiting = 4194304;"
	flood 1m 12
	wait_for daemon_logged "stuck/ns1" "too much is waiting for this target"
	assert_round_trip "$MNT/sound/ns1" sound
	ask unrule
	ask release
	not wait "$FLOOD"
	assert_matches "$(<flood.errors)" "Input/output error"
}
