# shellcheck shell=bash disable=SC2034
# Rounds of faults against the Linux target, for tests/lab/cases/faults.sh and scripts/soak.
#
# Two wires each carry an RDMA port and a TCP port. Every fault hits wire 1, so it is an outage for
# the targets that have no other path, and at the same time a failover for those that have.

# shellcheck source=tests/soak/disks.sh
. "$TOP/tests/soak/disks.sh"

FAULTS=(port drop ana device cut address)
# Those that the daemon learns of at once are quick, and so come more often.
SOAK_FAULTS=(port drop ana device port cut ana address port ana)
SINGLES=(rdma tcp)
PAIRS=(rdma-rdma tcp-tcp rdma-tcp)
# The targets that also have a ublk device, whose job takes the second half of the disk.
WITH_DEVICE=()
SOCKETS=() # those of PAIRS that libblkio uses, where fio uses the others
NEAR=192.0.2 FAR=198.51.100
declare -A LIVE=() LOSSES=()
LOG_FRAGMENT=

path_to() {
	echo "{ transport = \"$1\"; traddr = \"$2.2\"; }"
}

# fault_target NAME POLICY [SETTINGS]: its name is its transports, on wire 1 and on wire 2.
fault_target() {
	local paths settings=${3:-} half=$((FAULT_DISK_MIB / 2))M
	# In bursts: a guest that is never idle takes seconds over each command.
	local job=(thinktime=100ms thinktime_blocks=8 verify_backlog=8)
	if [[ " ${WITH_DEVICE[*]} " == *" $1 "* ]]; then
		settings='block_device = "ublk";'
		job+=("size=$half")
		load_job "$1-ublk" "/dev/nvmf/$1-ns1" "offset=$half" "${job[@]}"
	fi
	[[ $1 == "${SOCKETS[*]}" ]] || load_job "$1" "$MNT/$1/ns1" "${job[@]}"
	export_disk "$1" $((FAULT_DISK_MIB << 20))
	paths=$(path_to "${1%-*}" $NEAR)
	[[ $1 != *-* ]] || paths+=,$(path_to "${1#*-}" $FAR)
	ENTRIES+=("{ name = \"$1\"; nqn = \"${NQN%:*}:$1\"; iopolicy = \"$2\"; $settings
		paths = ($paths); }")
	LIVE[$1]=0 LOSSES[$1]=0
}

# offer PORT NAME...
offer() {
	local names=("${@:2}")
	ln -sf "${names[@]/#/$nvmet/subsystems/${NQN%:*}:}" "$nvmet/ports/$1/subsystems/"
}

# Past the wire's own route. Without this, TCP would reach the target through lo.
wall_off() {
	ip route add unreachable "$1.2" table 100 metric 100
}

# start_faults DISK-MIB
start_faults() {
	local name
	FAULT_DISK_MIB=$1 ENTRIES=() RANDOM=$SEED
	wire 1 $NEAR
	wire 2 $FAR
	wall_off $NEAR
	fault_target rdma failover
	fault_target tcp failover
	fault_target rdma-rdma queue-depth
	fault_target tcp-tcp round-robin
	fault_target rdma-tcp failover
	target_port 1 rdma $NEAR.2 4420 "$(nqn_of rdma)"
	target_port 2 tcp $NEAR.2 4420 "$(nqn_of tcp)"
	target_port 3 rdma $FAR.2 4420 "$(nqn_of rdma-rdma)"
	target_port 4 tcp $FAR.2 4420 "$(nqn_of tcp-tcp)"
	offer 1 rdma-rdma rdma-tcp
	offer 2 tcp-tcp
	offer 4 rdma-tcp
	if ((${#SOCKETS[@]})); then
		PAIRS+=("${SOCKETS[@]}")
		fault_target "${SOCKETS[0]}" round-robin "vhost_user = true;"
		offer 2 "${SOCKETS[@]}"
		offer 3 "${SOCKETS[@]}"
	fi
	write_config "${ENTRIES[@]}"
	echo "poll_us = 0; defaults = { $TIMEOUTS reconnect_delay = 1; queue_size = 16; };" >>"$CONFIG"
	start_daemon
	exec {LOG_READER}<"$DAEMON_LOG"
	wait_for all_paths_live
	for name in "${WITH_DEVICE[@]}"; do
		wait_for test -b "/dev/nvmf/$name-ns1"
		DEVICE_BESIDE[$name]=$(basename "$(readlink "/dev/nvmf/$name-ns1")")
		# Merged requests would not count one for one with the target's.
		echo 2 >"/sys/block/${DEVICE_BESIDE[$name]}/queue/nomerges"
	done
	start_load
	if ((${#SOCKETS[@]})); then
		blkio-load --rw=verify --bs=64k --iodepth=4 --numjobs=2 --thinktime=100000 \
			--randseed="$SEED" --until=verified "vhost/${SOCKETS[0]}-ns1.sock" &
		VERIFIER=$!
	fi
	await_progress "${SINGLES[@]}" "${PAIRS[@]}"
}

# Brings LIVE and LOSSES up to date, without starting a process.
follow_log() {
	local line
	daemon_alive_or_fail
	while IFS= read -r -u "$LOG_READER" line; do
		line=$LOG_FRAGMENT$line LOG_FRAGMENT=
		[[ $line =~ ([a-z-]+):\ (rdma|tcp)[^a-z].*:\ (connected,|connection\ lost) ]] || continue
		local name=${BASH_REMATCH[1]}
		if [[ ${BASH_REMATCH[3]} == connected, ]]; then
			LIVE[$name]=$((${LIVE[$name]} + 1))
		else
			LIVE[$name]=$((${LIVE[$name]} - 1)) LOSSES[$name]=$((${LOSSES[$name]} + 1))
		fi
	done
	LOG_FRAGMENT+=$line # a line that is still being written
}

all_paths_live() {
	local name
	follow_log
	for name in "${SINGLES[@]}"; do ((${LIVE[$name]} == 1)) || return 1; done
	for name in "${PAIRS[@]}"; do ((${LIVE[$name]} == 2)) || return 1; done
}

# have_lost NAME...: a connection each, in this round.
have_lost() {
	local name
	follow_log
	for name; do ((${LOSSES[$name]})) || return 1; done
}

# ride_out [NAME...]: these (or all) notice the fault, and those with a second path go on meanwhile.
ride_out() {
	(($#)) || set -- "${SINGLES[@]}" "${PAIRS[@]}"
	wait_for have_lost "$@"
	await_progress "${PAIRS[@]}"
}

fault_port() {
	rm "$nvmet"/ports/[12]/subsystems/*
	ride_out
	offer 1 rdma rdma-rdma rdma-tcp
	offer 2 tcp tcp-tcp "${SOCKETS[@]}"
}

fault_drop() {
	impair 1 loss 100%
	ride_out
	impair 1
}

# set_ana STATE PORT...
set_ana() {
	local port
	for port in "${@:2}"; do
		echo "$1" >"$nvmet/ports/$port/ana_groups/1/ana_state"
	done
}

fault_ana() {
	set_ana inaccessible 1 2
	await_progress "${PAIRS[@]}"
	set_ana inaccessible 3 4
	set_ana optimized 1 2
	await_progress "${SINGLES[@]}" "${PAIRS[@]}"
	set_ana optimized 3 4
}

# Soft-RoCE puts a queue pair in error when it has no route for a packet. If that is the one that
# carries all connection requests, the device is of no more use to anyone.
restore_route() {
	ip route replace $NEAR.2 dev h1 src $NEAR.1 table 100
	[[ $(rdma resource show qp link rxe_h1/1 type GSI) == *"state ERR"* ]] || return 0
	report "Soft-RoCE needs a new device"
	remove_device
	add_device
}

# It returns only once the daemon has let go of the device.
remove_device() {
	rdma link delete rxe_h1 &
	wait_for --within 40 not running $!
	wait $!
}

add_device() {
	rdma link add rxe_h1 type rxe netdev h1
}

fault_cut() {
	ip link set h1 down
	ride_out
	ip link set h1 up
	restore_route
}

fault_device() {
	remove_device
	ride_out rdma rdma-rdma rdma-tcp
	add_device
}

fault_address() {
	ip address delete $NEAR.1/24 dev h1
	ride_out
	ip address add $NEAR.1/24 dev h1
	restore_route
}

# fault_round FAULT
fault_round() {
	local name
	follow_log
	for name in "${!LOSSES[@]}"; do LOSSES[$name]=0; done
	pause_randomly 100
	"fault_$1"
	wait_for --within 40 all_paths_live
	await_progress "${SINGLES[@]}" "${PAIRS[@]}"
}

finish_faults() {
	local name
	stop_load
	: >verified
	((${#SOCKETS[@]} == 0)) || wait "$VERIFIER"
	for name in "${SINGLES[@]}" "${PAIRS[@]}"; do
		assert_disk_matches "$name"
	done
}

# Sets DESCRIPTORS, and MEMORY_KIB, which leaves out the pages of programs.
measure_daemon() {
	local key value open=(/proc/"$DAEMON_PID"/fd/*)
	DESCRIPTORS=${#open[@]} MEMORY_KIB=0
	while read -r key value _; do
		[[ $key != RssAnon: && $key != RssShmem: ]] || MEMORY_KIB=$((MEMORY_KIB + value))
	done <<<"$(<"/proc/$DAEMON_PID/status")" # in one piece: read would seek in a changing file
}

# A condition, since the last connection may still be closing.
has_descriptors_at_most() {
	measure_daemon
	((DESCRIPTORS <= $1))
}

# soak_faults ROUNDS: memory counts from the end of the first third, when the caches have filled.
soak_faults() {
	local round fault descriptors memory=0 slack=2048
	# io_timeout also cuts short an attempt to connect whose first packets were dropped.
	TIMEOUTS="keep_alive_tmo = 1; io_timeout = 2;"
	WITH_DEVICE=(rdma tcp rdma-tcp)
	load_modules ublk_drv
	SOCKETS=(tcp-rdma)
	start_faults 4
	measure_daemon
	descriptors=$DESCRIPTORS
	for ((round = 1; round <= $1; round++)); do
		fault=${SOAK_FAULTS[(round - 1) % ${#SOAK_FAULTS[@]}]}
		fault_round "$fault"
		wait_for has_descriptors_at_most "$descriptors"
		report "round $round of $1 ($fault): $DESCRIPTORS descriptors, $MEMORY_KIB KiB"
		((round > ($1 + 2) / 3 || MEMORY_KIB < memory)) || memory=$MEMORY_KIB
	done
	((MEMORY_KIB <= memory + slack)) || fail "memory has grown from $memory to $MEMORY_KIB KiB"
	finish_faults
}
