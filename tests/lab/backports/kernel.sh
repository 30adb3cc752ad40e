# shellcheck shell=bash
# The guest of this directory is what the other files here take it for.

test_the_kernel_is_current_and_has_ublk() {
	printf '%s\n' 6.16 "$(uname -r)" | sort -CV || fail "Linux $(uname -r) cannot resize a ublk device"
	load_modules ublk_drv
	test -c /dev/ublk-control
}

test_a_fuse_request_timeout_is_noticed() {
	local sysctls=/proc/sys/fs/fuse default most seconds
	defer sh -c "echo 0 >$sysctls/default_request_timeout; echo 0 >$sysctls/max_request_timeout"
	write_config
	start_daemon
	stop_daemon
	not daemon_logged "will abort the whole mount"
	assert_matches "$(nvmfctl doctor)" "ok +fuse time-out"
	while read -r default most seconds; do
		echo "$default" >$sysctls/default_request_timeout
		echo "$most" >$sysctls/max_request_timeout
		assert_matches "$(nvmfctl doctor)" "warning +fuse time-out: [^:]* $seconds s"
	done <<-END
		60 0 60
		0 90 90
		5 90 15
		120 30 30
	END
	start_daemon
	daemon_logged "will abort the whole mount if a request waits for 30 s"
}
