# shellcheck shell=bash source=tests/data/transfers.sh
. "$TOP/tests/data/transfers.sh"

variants 'test_*' \
	"bundled threads=1 digests=off block=512" \
	"bundled threads=1 digests=on block=4096" \
	"bundled threads=3 digests=off block=4096" \
	"bundled threads=3 digests=on block=512"
