# shellcheck shell=bash disable=SC2154
# The documents keep up with the code.

test_troubleshooting_quotes_real_messages() {
	local phrase count=0
	# shellcheck disable=SC2016
	while read -r phrase; do
		grep -qaF -- "$phrase" "$DAEMON" || fail "the daemon never says: $phrase"
		count=$((count + 1))
	done < <(sed -n 's/^| `\([^`]*\)` |.*/\1/p' "$TOP/docs/troubleshooting.md")
	((count > 20)) || fail "found only $count messages"
}

test_includes_point_down_the_layers() {
	local layers=(base wire config transport nvme volume fuse daemon ctl) low high
	for low in "${!layers[@]}"; do
		for ((high = low + 1; high < ${#layers[@]}; high++)); do
			not grep -rn "^#include \"${layers[high]}/" "$TOP/src/${layers[low]}"
		done
	done
	assert_prints "$TOP/src/fuse/private.h" grep -rl '<fuse_lowlevel.h>' "$TOP/src"
}
