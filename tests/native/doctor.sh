# shellcheck shell=bash disable=SC2016
# nvmfctl doctor, as far as it needs no RDMA device. tests/lab/cases/cards.sh has the rest.

test_a_missing_fuse_device_is_a_problem() {
	need_root
	assert_status 1 unshare --mount sh -c 'mount -t tmpfs none /dev && exec nvmfctl doctor --json' >json
	assert_prints "false problem" jq -r '"\(.ok) \(.checks[] | select(.check == "fuse") | .result)"' json
	assert_prints true jq 'all(.checks[]; (.result == "ok") == (.advice == null))' json
}

test_a_low_limit_on_files_is_a_warning() {
	prlimit --nofile=256 nvmfctl doctor >text || (($? == 1))
	assert_matches "$(<text)" "ok +fuse: .*warning +open files: up to 256.*ulimit -Hn"
}
