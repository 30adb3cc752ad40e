# shellcheck shell=bash
# A write that the target carries out after its connection has gone.

# shellcheck source=tests/lib/recovery.sh
. "$TOP/tests/lib/recovery.sh"

# The first write is lost on one path, and is sent again on the other.
lose_a_write() {
	start_paths 2 "fence = \"$1\";" "${@:2}"
	ask rule late op=write count=1 ${UNTIL:+"until=$UNTIL"}
	begin write 0 4096 1
	ask wait late 1
	ask port 1 down
}

test_without_a_fence_the_old_write_lands_last() {
	UNTIL=told lose_a_write off
	ends_with 4096
	does 4096 write 0 4096 2
	ask apply
	assert_layout 0 1 4096
}

test_with_a_fence_the_new_write_lands_last() {
	lose_a_write "$1"
	ends_with 4096
	[[ $1 != strict ]] || assert_prints 1 ask get late-applied
	does "$2" write 0 "$2" 2
	assert_prints 1 ask get late-applied
	assert_layout 0 2 "$2" 1 4096
}
variants test_with_a_fence_the_new_write_lands_last "range 4000" "strict 512"

# The quiesce time makes the fence outlast the case.
test_other_io_goes_on_beside_a_fence() {
	lose_a_write range --cqt 60000
	ends_with 4096
	begin write 512 512 2
	does "4096 10 ok ok" write 4096 4096 3 write 9000 10 4 expect 4096 4096 3 expect 0 4096 1
	running "$CALLER" || fail "a write passed the fence"
	stop_daemon
	ends_with EIO
}

kato_in_force() {
	ctl status --json | jq -e "[.. | .keep_alive_tmo? // empty] | any(. == $1)" >/dev/null
}

# The fence must last as long as the target's timer, which may be longer than was asked.
test_a_target_that_hides_its_timer_is_taken_at_its_granularity() {
	start_paths 1 '' --kato-step 10000
	ask rule fail op=get-features status=0x2 dnr=1
	ctl reconnect disk
	wait_for logged_times 2 "connected, with"
	kato_in_force 10
}
