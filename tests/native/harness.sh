# shellcheck shell=bash
# The harness itself: what must not pass, and what must not be left behind.

# verdict_on: runs the test file on standard input.
verdict_on() {
	cat >sample.sh
	CI='' "$TOP/tests/run" --build "$BUILD" sample.sh
}

test_a_failing_command_fails_the_case() {
	assert_fails $'FAIL: .* bad .*PASS: .* good .*\n1 passed, 1 failed, 0 skipped$' verdict_on <<-'END'
		test_bad() { false | cat; true; }
		test_good() { true; }
	END
}

test_a_sanitizer_report_fails_the_case() {
	local report='==1==ERROR: Address'
	verdict_on <<<"test_it() { echo '${report}Sanitizer: x' >any.log; }" >verdict && fail "it passed"
	grep -q '^FAIL: .*a sanitizer reported' verdict
}

test_a_daemon_that_ends_badly_fails_the_case() {
	assert_fails "ended with status 3" verdict_on <<-'END'
		test_it() {
			DAEMON=bash start_daemon -c 'trap "exit 3" TERM; echo READY=1 >>notify.log; sleep 600 & wait'
		}
	END
}

test_a_skip_fails_only_in_ci() {
	verdict_on <<<'test_a() { skip why; }; test_b() { true; }' | grep -x '1 passed, 0 failed, 1 skipped'
	assert_status 1 env CI=true "$TOP/tests/run" --build "$BUILD" sample.sh
}

test_a_hung_case_is_cleaned_up() {
	local pid directory
	need_root
	OUTER=$SCRATCH assert_fails "still running after 5 s" verdict_on <<-'END'
		test_it() {
			defer touch "$OUTER/deferred-ran"
			mount -t tmpfs tmpfs --mkdir "$SCRATCH/mount"
			setsid sleep 600 &
			echo "$! $SCRATCH" >"$OUTER/left"
			sleep 600
		}
		deadline test_it 5
	END
	read -r pid directory <left
	wait_for not running "$pid"
	not is_mounted "$directory/mount"
	not test -e "$directory"
	test -e deferred-ran
}
