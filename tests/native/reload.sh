# shellcheck shell=bash
# Reloads. A verifying fio runs on the target "busy", which no edit concerns.

# shellcheck source=tests/lib/observe.sh
. "$TOP/tests/lib/observe.sh"

OTHER=nqn.2026-01.test:other

# other NAME SETTINGS PORT...: an element of `targets`.
other() {
	local port paths=() IFS=,
	for port in "${@:3}"; do
		paths+=("{ transport = \"tcp\"; traddr = \"127.0.0.1\"; trsvcid = $port; }")
	done
	echo "{ name = \"$1\"; nqn = \"$OTHER\"; $2 paths = ( ${paths[*]} ); }"
}

# configure [ENTRY...]: these beside "busy".
configure() {
	write_config "$(bundled_entry busy)" "$@"
}

begin() {
	truncate -s 1M store
	start_target --listen 127.0.0.1:0 --listen 127.0.0.1:0 --nqn "$NQN" --ram 256M \
		--nqn "$OTHER" --file store --ram 2M
	ONE=${TARGET_PORTS[0]} TWO=${TARGET_PORTS[1]}
	configure "$(other other "" "$ONE")"
	start_daemon
}

assert_busy_is_untouched() {
	await_load busy
	stop_load
	assert_prints 1 ask get connects "nqn=$NQN"
}

test_adds_changes_and_removes_beside_io() {
	begin
	load_on busy

	configure "$(other other "" "$ONE" "$TWO")"
	ctl reload
	wait_for has_ports other "$ONE" "$TWO"
	assert_prints 2 ask get connects "nqn=$OTHER"

	configure "$(other other 'mode = "0440"; read_only = true; namespaces = [ 2 ];' "$TWO" "$ONE")"
	ctl reload
	has_ports other "$TWO" "$ONE"
	assert_prints ns2 ls "$MNT/other"
	assert_prints 440 stat --cached=never -c %a "$MNT/other/ns2"
	assert_prints EROFS file-op "$MNT/other/ns2" open rw
	assert_prints 2 ask get connects "nqn=$OTHER"

	configure "$(other other 'queue_size = 16;' "$TWO")"
	ctl reload
	wait_for prints 16 status_of '[.targets[0].paths[].in_force.queue_size] | join(" ")' other
	ask wait controllers 0 exactly "nqn=$OTHER" port=1
	wait_for test -e "$MNT/other/ns1"
	assert_round_trip "$MNT/other/ns1" store

	configure "$(other renamed "" "$ONE")"
	ctl reload
	wait_for serves busy renamed

	configure
	ctl reload
	wait_for serves busy
	ask wait controllers 0 exactly "nqn=$OTHER"

	configure "$(other other "" "$ONE")"
	ctl reload
	ctl wait other/ns1
	assert_same "$MNT/other/ns1" store
	assert_busy_is_untouched
}

test_a_path_is_replaced_under_io() {
	begin
	load_on busy
	write_config "$(target_entry busy "$NQN" tcp 127.0.0.1 "$TWO" 'ctrl_loss_tmo = 0;')"
	ctl reload
	wait_for has_ports busy "$TWO"
	ask wait writes 100 port=2
	stop_load
}

test_a_bad_file_changes_nothing() {
	begin
	load_on busy
	configure "$(other added 'colour = "red";' "$TWO")"
	assert_fails "nvmf-fused.conf:4: .*colour" ctl reload
	configure "$(other busy "" "$TWO")"
	assert_fails "nvmf-fused.conf:4: .*busy" ctl reload
	THREADS=$((THREADS + 1)) configure
	assert_fails "threads has changed, which takes a restart" ctl reload
	configure
	echo "@include \"$SCRATCH\"" >>"$CONFIG"
	assert_fails "nothing has changed" ctl reload
	rm "$CONFIG"
	assert_fails "No such file" ctl reload
	serves busy other
	assert_prints 1 ask get connects "nqn=$OTHER"
	assert_busy_is_untouched
}

test_a_removed_target_stays_while_it_is_open() {
	begin
	hold "$MNT/other/ns1"
	configure
	ctl reload
	assert_prints "true $HOLDER sleep" status_of \
		'.targets[0] | "\(.leaving) \(.namespaces[0].holders[] | "\(.pid) \(.name)")"' other
	assert_matches "$(ctl status)" "sleep.*$HOLDER|$HOLDER.*sleep"
	assert_round_trip "/proc/$HOLDER/fd/3" store

	configure "$(other other "" "$ONE")"
	ctl reload
	assert_prints false status_of '.targets[0].leaving' other
	assert_prints 1 ask get connects "nqn=$OTHER"

	configure
	ctl reload
	let_go
	wait_for serves busy
	ask wait shutdowns 1 exactly "nqn=$OTHER"
}

test_an_open_name_does_not_change_subsystems() {
	begin
	hold "$MNT/other/ns1"
	write_config "$(bundled_entry other)"
	ctl reload
	wait_for serves other
	assert_round_trip "$MNT/other/ns1" store
	let_go
	wait_for has_size "$MNT/other/ns1" $((256 << 20))
}

test_sighup_reloads() {
	begin
	echo "targets = (" >"$CONFIG"
	kill -HUP "$DAEMON_PID"
	wait_for daemon_logged "reload failed, and nothing has changed" "nvmf-fused.conf:"
	serves busy other
	configure
	kill -HUP "$DAEMON_PID"
	wait_for serves busy
}
