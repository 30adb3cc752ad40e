# shellcheck shell=bash
# The guest of this directory is what the other files here take it for.

test_the_kernel_is_current_and_has_ublk() {
	printf '%s\n' 6.16 "$(uname -r)" | sort -CV || fail "Linux $(uname -r) cannot resize a ublk device"
	load_modules ublk_drv
	test -c /dev/ublk-control
}
