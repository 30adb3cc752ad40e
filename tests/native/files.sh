# shellcheck shell=bash source=tests/data/files.sh
. "$TOP/tests/data/files.sh"

variants 'test_*' "bundled block=512" "bundled block=4096"
