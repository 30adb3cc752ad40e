# shellcheck shell=bash disable=SC2034
# nvmfctl get-log and admin-passthru, and raw output.

# shellcheck source=tests/lib/observe.sh
. "$TOP/tests/lib/observe.sh"

# serve [SETTINGS]
serve() {
	start_target --ram 8M --model Anvil
	write_config "$(bundled_entry disk "${1:-}")"
	start_daemon
}

passthru() {
	ctl admin-passthru "$@"
}

assert_connection_stayed() {
	assert_prints "live 1" status_of '.targets[0].paths[0] | "\(.state) \(.connections)"'
}

# bytes_at FILE OFFSET COUNT: in hexadecimal.
bytes_at() {
	od -An -v -tx1 -j "$2" -N "$3" "$1" | tr -d ' \n'
}

test_identify_data_comes_raw() {
	serve
	ctl id-ctrl disk --raw-binary >controller
	ctl id-ns disk/ns1 -o binary >namespace
	ctl smart-log disk -b >health
	assert_prints $'4096\n4096\n512' stat -c %s controller namespace health
	assert_prints 416e76696c20 bytes_at controller 24 6
	assert_prints 0040000000000000 bytes_at namespace 0 8
}

test_a_log_is_read_in_parts() {
	serve
	ask rule patch op=get-log offset=8200 hex=01020304
	ctl get-log disk --log-id 1 --log-len 10000 --lpo 8 -b >log
	assert_prints 10000 stat -c %s log
	assert_prints 3 ask hits 1
	assert_prints 0001020304 bytes_at log 8191 5
	ask unrule

	ctl smart-log disk -b >health
	assert_prints "$(bytes_at health 0 8)" jq -r .data <(ctl get-log disk -i 2 -l 8 --json)
	assert_prints "$(bytes_at health 4 4)" jq -r .data <(ctl get-log disk -i 2 -l 4 -o 4 --json)
	assert_matches "$(ctl get-log disk -i 3 -l 20)" '^0000:( 00){16} "\.{16}".0010:( 00){4} +"\.{4}"$'
	fails_with target-error get-log disk -i 0xc0 -l 4
	assert_connection_stayed
}

test_commands_pass_through() {
	need_root
	serve "keep_alive_tmo = 7;"
	ctl id-ns disk/ns1 -b >namespace
	passthru disk/ns1 --opcode 6 --data-len 4096 -rb | cmp - namespace
	passthru disk -o 6 -n 1 -l 4096 --input-file written
	cmp written namespace
	assert_prints 7000 jq .result <(passthru disk -O 0x0a -4 0x0f --json)
	assert_matches "$(passthru disk -O 0xc0 --cdw15 0xabc --dry-run)" 'opcode +: 000000c0.*cdw15 +: 00000abc'
	assert_prints "" ask log op=0xc0

	head -c 32768 /dev/urandom >data
	assert_fails 'Invalid.*Opcode' passthru disk -O 0xc1 -l 32768 -w <data
	assert_fails 'has 0 bytes, not 512' passthru disk -O 0xc1 -l 512 </dev/null
	assert_connection_stayed
}

test_what_belongs_to_the_connection_is_refused() {
	local words
	need_root
	serve
	for words in 0 1 4 5 8 0x0c 0x18 0x7f '9 -4 7' '9 -4 0x0b' '9 -4 0x8000000f' '9 -4 0x81' \
		'2 -4 0x0c -l 4' '2 -4 0x03ff0004 -l 4096'; do
		# shellcheck disable=SC2086
		fails_with conflict admin-passthru disk -O $words
	done
	for words in '6 -l 512' '2 -4 2 -l 512' '0xc0 -l 4' '0xc3 -l 4'; do
		# shellcheck disable=SC2086
		fails_with invalid admin-passthru disk -O $words
	done
	assert_connection_stayed
}

test_a_slow_command_does_not_reset_the_connection() {
	need_root
	serve "io_timeout = 1;"
	ask rule hold op=get-features
	assert_fails 'may still take effect' passthru disk -O 0x0a -4 7 --timeout 1500
	assert_connection_stayed
}

test_a_command_that_may_change_the_target_is_followed_by_a_scan() {
	local scans
	need_root
	serve
	scans=$(ask log op=ns-list | wc -l)
	assert_status 1 passthru disk/ns1 -O 0x80
	wait_for prints_other_than "$scans" eval 'ask log op=ns-list | wc -l'
}

test_only_root_may_pass_commands_through() {
	local as_user=()
	start_target --ram 1M
	mkdir -p home/mnt
	MNT=$SCRATCH/home/mnt CONTROL=$SCRATCH/home/control
	write_config "$(bundled_entry disk)"
	cp "$DAEMON" "$BUILD/nvmfctl" home/
	DAEMON=$SCRATCH/home/nvmf-fused
	if ((EUID == 0)); then
		chown -R 65534:65534 home
		as_user=(setpriv --reuid 65534 --regid 65534 --clear-groups)
	fi
	DAEMON_WRAPPER=("${as_user[@]}")
	start_daemon
	"${as_user[@]}" home/nvmfctl --socket "$CONTROL" get-log disk -i 2 -l 4
	assert_fails 'only root' "${as_user[@]}" home/nvmfctl --socket "$CONTROL" admin-passthru disk -O 0x0a
}

test_mistakes_are_usage_errors() {
	local words
	for words in 'get-log a' 'get-log a -i 2' 'get-log a -i 2 -l 3' 'get-log a -i 256 -l 4' \
		'get-log a -i 010 -l 4' 'get-log a -i 2 -l 4 -x 512' 'get-log a -i 2 -l 4 -L 2' \
		'get-log a/ns1 -n 2 -i 2 -l 4' 'get-log a -i 2 -l 4 --traddr x' 'admin-passthru a' \
		'admin-passthru a -O 6 -l 32772' 'admin-passthru a -O 6 -l 4096 -w' 'admin-passthru a -O 6 -f 1' \
		'admin-passthru a -O 6 -m 8' 'admin-passthru a -O 6 --cdw10 0x100000000'; do
		# shellcheck disable=SC2086
		assert_status 64 ctl $words
	done
}
