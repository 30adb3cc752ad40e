# shellcheck shell=bash disable=SC2154
# The Linux target's discovery service, which lists only the port that it is asked on.

# shellcheck source=tests/lib/observe.sh
. "$TOP/tests/lib/observe.sh"

A=nqn.2026-01.test:a B=nqn.2026-01.test:b C=nqn.2026-01.test:c

# refer FROM-PORT TO-PORT
refer() {
	local referral=$nvmet/ports/$1/referrals/to$2 key
	mkdir "$referral"
	for key in addr_{trtype,adrfam,traddr,trsvcid}; do
		cat "$nvmet/ports/$2/$key" >"$referral/$key"
	done
	echo 1 >"$referral/enable"
}

# The entry names the port of this transport, which refers to that of the other, and back.
test_referrals_and_changes() {
	local first=1 second=2 source=
	[[ $1 == rdma ]] || first=2 second=1
	[[ $1 == tcp ]] || source='device = "rxe0";'
	rdma_link 0 192.0.2.1
	export_file "$A" 1 1M
	export_file "$B" 1 1M
	export_file "$C" 1 1M
	target_port 1 rdma 192.0.2.1 4421 "$A"
	target_port 2 tcp 192.0.2.1 4422 "$A"
	ln -s "$nvmet/subsystems/$B" "$nvmet/ports/$second/subsystems/"
	refer 1 2
	refer 2 1
	write_config
	echo "discovery = ( { transport = \"$1\"; traddr = \"192.0.2.1\"; trsvcid = 442$first;
		host_traddr = \"192.0.2.1\"; $source } );" >>"$CONFIG"
	start_daemon
	wait_for has_ports "$A" 4421 4422
	wait_for has_ports "$B" "442$second"
	assert_prints "442$first 442$second" status_of '[.discovery[].trsvcid] | join(" ")'
	assert_prints "$1" status_of '.targets[0].paths[] | select(.path | contains("from")).transport' "$A"
	assert_round_trip "$MNT/$A/ns1" a-ns1
	assert_round_trip "$MNT/$B/ns1" b-ns1

	ln -s "$nvmet/subsystems/$C" "$nvmet/ports/$first/subsystems/"
	wait_for has_ports "$C" "442$first"
	rm "$nvmet/ports/$second/subsystems/$B" "$nvmet/ports/$first/subsystems/$A"
	wait_for serves "$A" "$C"
	wait_for has_ports "$A" "442$second"
	assert_matches "$(nvmfctl discover -t "$1" -a 192.0.2.1 -s "442$first")" "$C"
}
variants test_referrals_and_changes rdma tcp
