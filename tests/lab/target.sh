# shellcheck shell=bash
# Shell functions that set up the kernel NVMe target inside the lab's guest.
# Source this file there. Every address stays inside the guest.

nvmet=/sys/kernel/config/nvmet

# load_modules NAME...: under emulation, even a modprobe with nothing to do is slow.
load_modules() {
	local name
	for name; do
		[[ -d /sys/module/${name//-/_} ]] || modprobe "$name"
	done
}

# dummy_link N ADDRESS: the interface labN, with no RDMA device. ADDRESS is IPv4 or IPv6.
dummy_link() {
	ip link add "lab$1" mtu 9000 type dummy
	if [[ $2 == *:* ]]; then
		ip addr add "$2/64" dev "lab$1" nodad
	else
		ip addr add "$2/24" dev "lab$1"
	fi
	ip link set "lab$1" up
}

# rdma_link N ADDRESS: the Soft-RoCE device rxeN on labN.
# Soft-RoCE derives its GID from the MAC address, so `lo` will not do.
rdma_link() {
	load_modules rdma_rxe rdma_ucm ib_uverbs
	dummy_link "$1" "$2"
	rdma link add "rxe$1" type rxe netdev "lab$1"
}

# siw_link N ADDRESS: the iWARP device siwN on labN.
# It listens on real TCP ports, so an NVMe/TCP port beside it needs another number.
siw_link() {
	load_modules siw rdma_ucm ib_uverbs
	dummy_link "$1" "$2"
	rdma link add "siw$1" type siw netdev "lab$1"
}

# target_subsystem NQN
target_subsystem() {
	load_modules nvmet-rdma nvmet-tcp
	mkdir "$nvmet/subsystems/$1"
	echo 1 >"$nvmet/subsystems/$1/attr_allow_any_host"
}

# target_namespace NQN NSID PATH: PATH is a block device, or a file on tmpfs such as /dev/shm.
# A file on the guest's overlay gives a namespace with no usable block size.
target_namespace() {
	local ns=$nvmet/subsystems/$1/namespaces/$2
	mkdir "$ns"
	echo -n "$3" >"$ns/device_path"
	[[ -b $3 ]] || echo 1 >"$ns/buffered_io"
	echo 1 >"$ns/enable"
}

# target_port ID rdma|tcp ADDRESS SERVICE NQN
target_port() {
	local port=$nvmet/ports/$1
	mkdir "$port"
	echo "$2" >"$port/addr_trtype"
	if [[ $3 == *:* ]]; then echo ipv6; else echo ipv4; fi >"$port/addr_adrfam"
	echo "$3" >"$port/addr_traddr"
	echo "$4" >"$port/addr_trsvcid"
	ln -s "$nvmet/subsystems/$5" "$port/subsystems/"
}

# wire N PREFIX: a path whose packets really cross a link, so that netem sees them.
# The host's end is hN at PREFIX.1, the target's tN at PREFIX.2, each with Soft-RoCE.
wire() {
	local end
	load_modules rdma_rxe rdma_ucm ib_uverbs
	# Both addresses are local, so the local table must not be asked first.
	if [[ -n $(ip rule list pref 0) ]]; then
		ip rule add pref 10 iif lo lookup 100
		ip rule add pref 20 lookup local
		ip rule del pref 0
	fi
	ip link add "h$1" mtu 9000 type veth peer name "t$1" mtu 9000
	ip addr add "$2.1/24" dev "h$1"
	ip addr add "$2.2/24" dev "t$1"
	for end in "h$1" "t$1"; do
		echo 1 >"/proc/sys/net/ipv4/conf/$end/accept_local"
		# One receiving processor, or netem reorders packets and RoCE resets.
		echo 1 >"/sys/class/net/$end/queues/rx-0/rps_cpus"
		ip link set "$end" up
		rdma link add "rxe_$end" type rxe netdev "$end"
	done
	ip route add "$2.2" dev "h$1" src "$2.1" table 100
	ip route add "$2.1" dev "t$1" src "$2.2" table 100
}

# impair N [NETEM WORDS]: `impair 1 loss 100%`, `impair 1 delay 20ms`; no words restores.
impair() {
	local end
	for end in "h$1" "t$1"; do
		tc qdisc replace dev "$end" root netem limit 100000 "${@:2}"
	done
}

# lab_reset: removes all that the above have made, and the kernel initiator's controllers.
lab_reset() {
	local entry
	for entry in /sys/class/nvme/*/delete_controller; do
		[[ ! -e $entry ]] || echo 1 >"$entry"
	done
	for entry in "$nvmet"/ports/*/subsystems/* "$nvmet"/subsystems/*/allowed_hosts/*; do
		[[ ! -L $entry ]] || rm "$entry"
	done
	for entry in "$nvmet"/ports/*/referrals/* "$nvmet"/ports/*/ana_groups/* "$nvmet"/ports/* \
		"$nvmet"/subsystems/*/namespaces/* "$nvmet"/subsystems/* "$nvmet"/hosts/*; do
		[[ ! -d $entry || $entry == */ana_groups/1 ]] || rmdir "$entry"
	done
	for entry in /sys/class/infiniband/*; do
		[[ ! -e $entry ]] || rdma link delete "${entry##*/}"
	done
	for entry in /sys/class/net/{lab,h}[0-9]*; do
		[[ ! -e $entry ]] || ip link delete "${entry##*/}"
	done
}
