# shellcheck shell=bash
# The handover rests on how FUSE repeats requests, which changes from kernel to kernel.

# shellcheck source=tests/soak/restarts.sh
. "$TOP/tests/soak/restarts.sh"

test_files_and_file_systems_survive_a_restart_and_a_crash() {
	run_restarts 1 1
}
