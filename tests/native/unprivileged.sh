# shellcheck shell=bash disable=SC2034
# A user who is not root mounts through fusermount3.

test_a_plain_user_serves_a_namespace() {
	local as_user=()
	truncate -s 8M backing
	start_target --file backing
	mkdir -p home/mnt home/run
	MNT=$SCRATCH/home/mnt
	echo "mountpoint = \"$MNT\"; targets = ( $(bundled_entry disk) );" >"$CONFIG"
	if ((EUID == 0)); then
		# The build directory may be out of that user's reach.
		cp "$DAEMON" home/
		DAEMON=$SCRATCH/home/nvmf-fused
		chown -R 65534:65534 home
		as_user=(setpriv --reuid 65534 --regid 65534 --clear-groups)
	fi
	DAEMON_WRAPPER=("${as_user[@]}" env "XDG_RUNTIME_DIR=$SCRATCH/home/run")
	start_daemon

	head -c 300001 /dev/urandom >pattern
	"${as_user[@]}" dd of="$MNT/disk/ns1" bs=1M conv=fsync status=none <pattern
	cmp -n 300001 pattern backing
	"${as_user[@]}" dd if="$MNT/disk/ns1" bs=1M status=none | cmp - backing
	assert_matches "$(find home/run -type s)" .
}
