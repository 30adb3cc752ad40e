# shellcheck shell=bash disable=SC2154
# TLS ends at stunnel on port 4421, which passes the stream to the Linux target on port 4420.
# Target NAME connects as $HOST-NAME. The NQNs have no colon: stunnel would end an identity there.

HOST=nqn.2026-01.test.host
ENTRIES=()

# knows NAME KEY IDENTITY-VERSION: stunnel's side.
knows() {
	tls-psk "$2" "$HOST-$1" "$NQN" "$3" | paste -sd: >>secrets
}

# offers NAME PORT SETTINGS: our side.
offers() {
	ENTRIES+=("$(target_entry "$1" "$NQN" tcp 192.0.2.1 "$2" "hostnqn = \"$HOST-$1\"; $3")")
}

start_stunnel() {
	cat >stunnel.conf <<-END
		foreground = yes
		pid =
		syslog = no
		debug = warning
		[nvme]
		accept = 192.0.2.1:4421
		connect = 192.0.2.1:4420
		sslVersionMin = TLSv1.3
		PSKsecrets = $SCRATCH/secrets
	END
	stunnel stunnel.conf 2>stunnel.log &
	wait_for listening 4421
}

listening() {
	[[ -n $(ss -Hltn "sport = $1") ]]
}

# assert_refused NAME REASON
assert_refused() {
	wait_for daemon_logged "$1: " "cannot connect" "$2"
	not test -e "$MNT/$1/ns1"
}

test_through_stunnel() {
	local NQN=nqn.2026-01.test.disk key other name
	umask 077
	link_for tcp 0 192.0.2.1
	truncate -s 4M store
	target_subsystem "$NQN"
	target_namespace "$NQN" 1 "$SCRATCH/store"
	target_port 1 tcp 192.0.2.1 4420 "$NQN"
	key=$(nvme gen-tls-key) other=$(nvme gen-tls-key)

	knows zero "$key" 0
	offers zero 4421 "tls_key = \"$key\"; tls_identity = 0;"
	knows one "$key" 1
	offers one 4421 "tls_key = \"$key\"; tls_identity = 1; hdr_digest = true; data_digest = true;"
	knows auto-zero "$key" 0
	offers auto-zero 4421 "tls_key = \"$key\";"
	knows auto-one "$key" 1
	offers auto-one 4421 "tls_key = \"$key\";"
	knows wrong-key "$key" 0
	offers wrong-key 4421 "tls_key = \"$other\"; tls_identity = 0;"
	knows wrong-version "$key" 0
	offers wrong-version 4421 "tls_key = \"$key\"; tls_identity = 1;"
	offers plain-port 4420 "tls_key = \"$key\";"
	offers plain-host 4421 ""
	start_stunnel
	write_config "${ENTRIES[@]}"
	launch_daemon

	assert_refused wrong-key "check that the target has the same tls_key"
	assert_refused wrong-version "check that the target has the same tls_key"
	assert_refused plain-port "offers no TLS"
	assert_refused plain-host "whether it requires TLS"
	for name in zero one auto-zero auto-one; do
		wait_for test -e "$MNT/$name/ns1"
		assert_round_trip "$MNT/$name/ns1" store
	done
	io-model --seed "$SEED" --block 4096 --operations 30 --may-refuse-zeroing "$MNT/one/ns1"
	assert_same "$MNT/zero/ns1" store
}
