# shellcheck shell=bash disable=SC2034
# For cases in which the mount outlives a daemon. tests/tools/keeper.c stands in for systemd.

start_keeper() {
	keeper "$SCRATCH/notify" >>"$NOTIFICATIONS" &
	KEEPER_PID=$!
	wait_for test -S "$SCRATCH/notify"
	DAEMON_WRAPPER=(keeper "$SCRATCH/notify")
}

# end_daemon restart|crash
end_daemon() {
	if [[ $1 == crash ]]; then
		kill_daemon
	else
		kill -USR2 "$DAEMON_PID"
		reap_daemon 0
	fi
}

# replace_daemon restart|crash
replace_daemon() {
	if [[ -n $SUPERVISED ]]; then
		replace_supervised "$1"
	else
		end_daemon "$1"
		start_daemon
	fi
}
