# shellcheck shell=bash
# The control socket itself.

serve_nothing() {
	write_config
	start_daemon
}

# send: standard input to the daemon, as it is.
send() {
	socat -t 30 - "UNIX-CONNECT:$CONTROL" 2>/dev/null || :
}

test_directory_is_made_and_socket_removed() {
	CONTROL=$SCRATCH/a/b/control
	serve_nothing
	assert_prints 600 stat -c %a "$CONTROL"
	ctl status
	stop_daemon
	[[ ! -e $CONTROL ]]
	assert_fails 'no daemon is listening' ctl status
}

test_other_users_are_refused() {
	need_root
	serve_nothing
	chmod 755 "$SCRATCH"
	cp "$BUILD/nvmfctl" .
	assert_fails 'cannot open .*only root' as_nobody ./nvmfctl --socket control status
	chmod 666 "$CONTROL"
	assert_fails '^nvmfctl: only root' as_nobody ./nvmfctl --socket control status
}

test_only_a_stale_socket_is_replaced() {
	serve_nothing
	MNT=$SCRATCH/second CONFIG=$SCRATCH/second.conf write_config
	assert_fails 'another daemon is listening' nvmf-fused --config second.conf
	assert_equal "$(ctl status --json | jq .pid)" "$DAEMON_PID"
	kill_daemon
	[[ -S $CONTROL ]]
	start_daemon
	ctl status
	stop_daemon
	echo precious >"$CONTROL"
	assert_fails 'something else has that name' nvmf-fused --config "$CONFIG"
	assert_prints precious cat "$CONTROL"
}

test_bad_requests() {
	local request
	serve_nothing
	for request in '' nonsense '[1]' null '{"command":7}' '{"command":"status"'; do
		assert_matches "$(send <<<"$request")" 'not a JSON object with a command'
	done
	assert_matches "$(send <<<'{"command":"dance"}')" 'no command ."dance'
	assert_matches "$(send <<<'{"command":"id-ns","nsid":4294967297}')" 'out of range'
	assert_matches "$(send <<<'{"command":"accept","name":[]}')" 'no target'
	assert_matches "$(printf '%4096s' '' | send)" 'longer than 4096'
	assert_prints '' send < <(printf '{"comm')
	ctl status
}

test_waiting_clients_are_bounded_and_leave_room() {
	local index pids=()
	serve_nothing
	for ((index = 0; index < 193; index++)); do
		socat -t 600 - "UNIX-CONNECT:$CONTROL" >>answers \
			<<<'{"command":"wait","name":"x","timeout_ms":600000}' &
		pids+=($!)
	done
	wait_for grep -q 'requests are waiting already' answers
	ctl status
	stop_daemon
	wait "${pids[@]}"
	assert_equal "$(grep -o 'daemon is stopping' answers | wc -l)" 192
}
