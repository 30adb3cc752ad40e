# shellcheck shell=bash disable=SC2154
# Namespaces that change on the Linux target, under a verifying fio.

# shellcheck source=tests/lib/observe.sh
. "$TOP/tests/lib/observe.sh"

# recreate FILE [UUID]: namespace 1 anew. Without a UUID, the target invents one.
recreate() {
	local namespace=$nvmet/subsystems/$NQN/namespaces/1
	rmdir "$namespace"
	wait_for has_state disk absent
	mkdir "$namespace"
	echo -n "$SCRATCH/$1" >"$namespace/device_path"
	echo 1 >"$namespace/buffered_io"
	[[ -z ${2:-} ]] || echo "$2" >"$namespace/device_uuid"
	echo 1 >"$namespace/enable"
}

test_added_grown_removed_and_recreated() {
	local namespaces=$nvmet/subsystems/$NQN/namespaces old
	link_for "$1" 0 192.0.2.1
	export_file "$NQN" 1 128M
	target_port 1 "$TRANSPORT" 192.0.2.1 4420 "$NQN"
	write_config "$(target_entry disk "$NQN" "$TRANSPORT" 192.0.2.1 4420)"
	start_daemon
	load_on disk

	export_file "$NQN" 2 1M
	wait_for has_size "$MNT/disk/ns2" $((1 << 20))
	truncate -s 2M disk-ns2
	echo 1 >"$namespaces/2/revalidate_size"
	wait_for has_size "$MNT/disk/ns2" $((2 << 20))
	assert_prints "ok 4096" file-op "$MNT/disk/ns2" open rw write 1M 4K 7
	assert_prints "ok ok" file-op disk-ns2 open ro expect 1M 4K 7
	rmdir "$namespaces/2"
	wait_for prints ns1 ls "$MNT/disk"

	old=$(<"$namespaces/1/device_uuid")
	truncate -s 128M new
	recreate new
	wait_for has_state disk changed
	daemon_logged "it was uuid.$old" "is uuid.$(<"$namespaces/1/device_uuid")"
	assert_prints ENXIO file-op "$MNT/disk/ns1" open ro
	recreate disk-ns1 "$old"
	await_load disk
	stop_load
	assert_prints 0 stat -c %b new
}
variants test_added_grown_removed_and_recreated rxe tcp
