# shellcheck shell=bash
# nvmfctl attach and detach, with a ublk device.

# shellcheck source=tests/lib/attach.sh
. "$TOP/tests/lib/attach.sh"

test_a_ublk_device_comes_and_goes() {
	load_modules ublk_drv
	block_device_comes_and_goes ublk
}
