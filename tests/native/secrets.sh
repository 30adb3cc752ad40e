# shellcheck shell=bash
# Where secrets must not show, and protection that must not be skipped. The bundled target has
# neither authentication nor TLS.

HOST_KEY=DHHC-1:00:3UvYypPDfzl230UawQAhjJegaUzk3pumVtOEJEVuBXLPFvoq:
CONTROLLER_KEY=DHHC-1:00:g2KzYxTKpus1+uIOypQko56IlXsQsssTHFVJmrFPKzdzp9Ls:
TLS_KEY=NVMeTLSkey-1:01:dHRIKjdHPR5dvQ2A35/8cZPR41csMstKIBxOrNGMp8m6VyrF:

# assert_no_secret FILE...: not even the start of one.
assert_no_secret() {
	local key
	for key in "$HOST_KEY" "$CONTROLLER_KEY" "$TLS_KEY"; do
		key=${key#*:*:}
		assert_status 1 grep -aF "${key:0:8}" "$@"
	done
}

# entry NAME SETTINGS: as a host of its own.
entry() {
	bundled_entry "$1" "hostnqn = \"$NQN-$1\"; $2"
}

test_protection_is_never_skipped_and_no_secret_shows() {
	start_target --ram 1M
	write_config "$(entry one-way "dhchap_secret = \"$HOST_KEY\";")" \
		"$(entry mutual "dhchap_secret = \"$HOST_KEY\"; dhchap_ctrl_secret = \"$CONTROLLER_KEY\";")" \
		"$(entry encrypted "tls_key = \"$TLS_KEY\";")"
	echo 'log_level = "debug";' >>"$CONFIG"
	launch_daemon
	wait_for daemon_logged "mutual: " "asks for no authentication and did not prove itself"
	wait_for daemon_logged "encrypted: " "offers no TLS"
	wait_for test -e "$MNT/one-way/ns1"
	daemon_logged "one-way: " "lets this host in without it"
	not test -e "$MNT/mutual/ns1"
	not test -e "$MNT/encrypted/ns1"

	assert_status 1 ctl status >status.txt
	assert_status 1 ctl status --json >status.json
	assert_matches "$(<status.txt)" "did not prove itself"
	assert_matches "$(<status.json)" "offers no TLS"

	# A mistake right beside a secret, and one within it.
	sed -i "s|$TLS_KEY|${TLS_KEY%??}:|" "$CONFIG"
	assert_fails "does not give a valid key" ctl reload >reload.txt
	sed -i 's|tls_key = "|tls_key = |' "$CONFIG"
	assert_fails "$CONFIG:[0-9]" ctl reload >>reload.txt
	assert_no_secret "$DAEMON_LOG" "$NOTIFICATIONS" status.txt status.json reload.txt
}

test_a_secret_leaves_the_command_line() {
	start_target --ram 1M
	mkdir "$MNT"
	launch_daemon -t tcp -a 127.0.0.1 -s "$TARGET_PORT" -n "$NQN" --control-socket "$CONTROL" \
		--dhchap-secret "$HOST_KEY" "--dhchap-ctrl-secret=$CONTROLLER_KEY" --tls_key "$TLS_KEY" "$MNT"
	wait_for daemon_logged "offers no TLS"
	daemon_logged "other users can see a secret on a command line"
	grep -qaF "$NQN" "/proc/$DAEMON_PID/cmdline"
	assert_no_secret "/proc/$DAEMON_PID/cmdline" "$DAEMON_LOG"
}

# To look into a process that is not dumpable takes CAP_SYS_PTRACE. To look into any process takes
# all the capabilities that it has, so the daemon goes without that one too.
WITHOUT_PTRACE=(setpriv --bounding-set -sys_ptrace --inh-caps -sys_ptrace)

dumpable() {
	"${DAEMON_WRAPPER[@]}" readlink -v "/proc/$DAEMON_PID/exe"
}

test_a_daemon_with_a_secret_is_not_dumpable() {
	((EUID != 0)) || DAEMON_WRAPPER=("${WITHOUT_PTRACE[@]}")
	start_target --ram 1M
	write_config "$(entry disk "")"
	start_daemon
	dumpable
	write_config "$(entry disk "dhchap_secret = \"$HOST_KEY\";")"
	ctl reload
	assert_fails "Permission denied" dumpable
	stop_daemon
	start_daemon
	assert_fails "Permission denied" dumpable
}

test_a_readable_secret_draws_a_warning() {
	local file=$CONFIG setting="dhchap_secret = \"$HOST_KEY\";"
	case $1 in
	file) file=$SCRATCH/key setting='dhchap_secret_file = "key";' ;;
	credential) file=$SCRATCH/key setting='dhchap_secret_credential = "key";' ;;
	esac
	export CREDENTIALS_DIRECTORY=$SCRATCH
	echo "$HOST_KEY" >key
	write_config "$(target_entry disk "$NQN" tcp 127.0.0.1 4420 "$setting")"
	chmod 644 "$file"
	"$DAEMON" --config "$CONFIG" --check >open.log 2>&1
	assert_matches "$(<open.log)" "$file.* holds a secret and other users can read it"
	assert_no_secret open.log
	chmod 600 "$file"
	"$DAEMON" --config "$CONFIG" --check >closed.log 2>&1
	assert_status 1 grep "other users" closed.log
}
variants test_a_readable_secret_draws_a_warning inline file credential
