# shellcheck shell=bash
# Namespaces that the Linux target cannot be made to offer.

serve() {
	write_config "$(bundled_entry disk "${1:-}")"
	start_daemon
	DISK=$MNT/disk/ns1
}

test_unusable_namespace_is_left_out() {
	start_target --ram 1M --ram "1M,$1" --ram 1M
	serve
	daemon_logged "is left out"
	assert_prints $'ns1\nns3' ls "$MNT/disk"
}
variants test_unusable_namespace_is_left_out metadata=8 zoned=1

test_write_protected_namespace() {
	start_target --ram 1M,read-only=1
	serve
	assert_matches "$(file-op "$DISK" open rw open ro read 0 512)" '^(EROFS|EACCES) ok 512$'
}

test_a_link_for_each_identifier() {
	local kind value
	start_target --ram 1M --ram 1M
	serve
	for kind in uuid nguid eui; do
		value=$(ask ns show 2 | sed -n "s/^$kind //p")
		assert_prints "$MNT/disk/ns2" realpath -e "$MNT/by-id/$kind.$value"
	done
}

test_a_target_that_cannot_zero_refuses_holes() {
	start_target --write-zeroes 0 --dsm 0 --ram 4M
	serve
	assert_prints "ok 1048576 EOPNOTSUPP ok" file-op "$DISK" open rw \
		write 0 1M 1 punch 100 500K expect 0 1M 1
	assert_prints "ok 10 ok" file-op "$DISK" open rw,trunc write 900K 10 2 expect 0 900K 0
}

# Write Zeroes counts blocks in 16 bits.
test_zeroing_more_than_one_command_can() {
	start_target --dsm 0 --ram 128M
	serve
	assert_prints "ok 104857600 ok ok ok ok" file-op "$DISK" open rw \
		write 0 100M 1 punch 1M 98M expect 0 1M 1 expect 1M 98M 0 expect 99M 1M 1
}

test_targets_with_narrow_limits() {
	start_target "$@" --ram 8M
	serve 'hdr_digest = true; data_digest = true;'
	io-model --seed "$SEED" --size $((1 << 20)) --operations 300 "$DISK"
	ask wait data-digests 2
	assert_prints 0 ask get violations
}
variants test_targets_with_narrow_limits "--mdts 1" "--mdts 0" "--queues 1 --queue-size 4" \
	"--in-capsule 0 --maxh2cdata 4K --r2t-size 12K" "--c2h-size 1K --success-flag 0" \
	"--send-size 777 --cpda 7" "--noiob 16"

test_a_name_with_colons_has_a_spelling_for_fio() {
	local alias=${NQN//:/+} file
	start_target --ram 1M
	write_config "$(bundled_entry "$NQN")"
	start_daemon
	file=$(ctl list "$alias" | grep -o "$MNT/[^ ]*")
	assert_equal "$file" "$MNT/$alias/ns1"
	assert_equal "$(ctl list --json | jq -r '.namespaces[] | .file, .file_alias')" "$MNT/$NQN/ns1"$'\n'"$file"
	fio --name=alias --filename="$file" --allow_file_create=0 --rw=write --bs=4k --size=4k --buffer_pattern=0x5a
	assert_prints Z head -c 1 "$MNT/$NQN/ns1"
	assert_prints "by-id"$'\n'"$NQN" ls "$MNT"

	# A target of that very name comes first.
	write_config "$(bundled_entry "$NQN")" "$(bundled_entry "$alias" 'hostnqn = "nqn.2026-01.test:other";')"
	ctl reload
	ctl wait "$alias"
	wait_for not test -L "$MNT/$alias"
	assert_equal "$(ctl list "$NQN" --json | jq .namespaces[0].file_alias)" null
}
