# shellcheck shell=bash disable=SC2034,SC2154
# The contenders that libblkio reaches over vhost-user-blk.

declare -A socket_of=()
libblkio=

has_libblkio() {
	if [[ -z $libblkio ]]; then
		libblkio=yes
		"$build/tests/tools/blkio-load" 2>/dev/null || libblkio=no
		[[ $libblkio == yes ]] || note "There is no libblkio, so the sockets were left out."
	fi
	[[ $libblkio == yes ]]
}

# drive_socket NAME WORK SECONDS WRAPPER...
drive_socket() {
	local options
	read -r -a options <<<"${WORKS[$2]}"
	"${@:4}" "$build/tests/tools/blkio-load" "${options[@]}" "${fio_options[0]}" --runtime="$3" \
		--randseed=$RANDOM "${socket_of[$1]}" >fio.json 2>blkio.log || die "blkio-load failed"
}

# start_exports FILE-NAME SOCKET-NAME ADDRESS PORT: one daemon, and those of its two contenders
# that --with lets through.
start_exports() {
	local with_socket='' sockets=''
	if { listed "$with" socket && has_libblkio; }; then
		with_socket="vhost_user = true;" sockets="vhost_dir = \"$work/$2\";"
	fi
	start_daemon "$1" tcp "$3" "$4" "$with_socket" "$sockets"
	listed "$with" ours || unset 'contenders[-1]'
	[[ -n $with_socket ]] || return 0
	socket_of[$2]=$2/disk-ns1.sock
	await "the socket" test -S "${socket_of[$2]}"
	driven_contender "$2" drive_socket "$PID"
}

# start_own_contenders ADDRESS PORT
start_own_contenders() {
	start_exports ours socket "$@"
	compare socket ours "${STANDARD_WORKS[@]}"
	[[ -n $against ]] || return 0
	grep -qa vhost_user "$against/nvmf-fused" || local with=ours
	build=$against settings='' start_exports other other-socket "$@"
	compare ours other "${STANDARD_WORKS[@]}"
	compare socket other-socket "${STANDARD_WORKS[@]}"
}

# A new one for each run: version 7.2 can abort once a client has left.
drive_storage_daemon() {
	rm -f "${socket_of[$1]}"
	launch qsd qemu-storage-daemon --object iothread,id=thread \
		--blockdev driver=file,node-name=disk,filename=ours.disk,cache.direct=on,aio=native,locking=off \
		--export "type=vhost-user-blk,id=export,node-name=disk,writable=on,iothread=thread,addr.type=unix,addr.path=${socket_of[$1]}"
	await "qemu-storage-daemon's socket" test -S "${socket_of[$1]}"
	pid_of[$1]=$PID
	drive_socket "$@"
	kill -KILL "$PID"
	wait "$PID" 2>/dev/null || :
	started=("${started[@]:1}")
}

start_storage_daemon() {
	socket_of[qsd]=qsd.sock
	driven_contender qsd drive_storage_daemon
	note "The CPU time of qsd leaves out that of the daemon behind it."
}
