# shellcheck shell=bash
# The choice among paths.

# shellcheck source=tests/lib/recovery.sh
. "$TOP/tests/lib/recovery.sh"
# shellcheck source=tests/lib/observe.sh
. "$TOP/tests/lib/observe.sh"

# spread COUNTS: whether eight reads reach the two ports in these numbers.
spread() {
	local reads=() round
	for round in {1..8}; do
		reads+=(read "${round}K" 512)
	done
	ask reset
	[[ $(file-op "$DISK" open ro "${reads[@]}") == "ok$(printf ' 512%.0s' {1..8})" ]] ||
		fail "a read failed"
	[[ "$(ask get reads port=1) $(ask get reads port=2)" == "$1" ]]
}

test_failover_prefers_the_first_path_and_returns_to_it() {
	start_paths 2 'iopolicy = "failover";'
	spread "8 0"
	ask port 1 down
	spread "0 8"
	ask port 1 up
	wait_for spread "8 0"
}

test_round_robin_takes_turns() {
	THREADS=1 start_paths 2 'iopolicy = "round-robin";'
	wait_for spread "4 4"
}

test_queue_depth_avoids_the_busy_path() {
	THREADS=1 start_paths 2 'iopolicy = "queue-depth";'
	wait_for spread "4 4"
	ask rule hold op=write port=1
	begin write 1M 512 1 write 2M 512 1
	ask wait held 1
	spread "0 8"
	ask unrule
	ask release
	ends_with "512 512"
}

test_every_ana_state_yields_to_an_optimized_path() {
	local state
	start_paths 2 'iopolicy = "failover";'
	for state in non-optimized inaccessible persistent-loss change; do
		ask ana 1 "$state"
		wait_for spread "0 8"
		ask ana 1 optimized
		wait_for spread "8 0"
	done
}

test_an_unannounced_change_leads_to_a_non_optimized_path() {
	start_paths 2 'iopolicy = "failover";'
	ask ana 2 non-optimized
	ask ana 1 inaccessible quiet
	assert_round_trip "$DISK" "$BACKING"
	wait_for spread "0 8"
}

test_io_waits_while_no_path_is_accessible() {
	start_paths 2
	# The start leaves a scan pending, which must not find the change before the write does.
	ask rule hold op=ana-log
	ask ana 1 inaccessible quiet
	ask ana 2 change quiet
	begin write 0 512 1
	ask wait errors 2
	ask unrule
	ask release
	wait_for prints "inaccessible change" status_of \
		'[.targets[0].namespaces[0].paths[].ana] | join(" ")' disk
	holds_requests disk 1
	ask ana 2 optimized
	ends_with 512
	assert_layout 0 1 512
}
