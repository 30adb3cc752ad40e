# shellcheck shell=bash
# Each fault once, over RDMA and TCP, with one path and with two. scripts/soak repeats them.

# shellcheck source=tests/soak/faults.sh
. "$TOP/tests/soak/faults.sh"

test_verified_io_survives_each_fault() {
	local fault descriptors
	start_faults 4
	assert_io_flusher "$DAEMON_PID"
	measure_daemon
	descriptors=$DESCRIPTORS
	for fault in "${FAULTS[@]}"; do
		report "$fault"
		fault_round "$fault"
	done
	wait_for has_descriptors_at_most "$descriptors"
	finish_faults
}
