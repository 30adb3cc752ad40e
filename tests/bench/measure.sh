# shellcheck shell=bash disable=SC2034,SC2153,SC2154
# Runs fio on contenders. Every result is a line of JSON in $work/records, which report.jq reads.

declare -A WORKS=(
	[randread-32]="--rw=randread --bs=4k --iodepth=32"
	[randwrite-32]="--rw=randwrite --bs=4k --iodepth=32"
	[randread-1]="--rw=randread --bs=4k --iodepth=1"
	[read-1m]="--rw=read --bs=1m --iodepth=4"
	[write-1m]="--rw=write --bs=1m --iodepth=4"
)
STANDARD_WORKS=(randread-32 randwrite-32 randread-1 read-1m write-1m)
IDLE_SECONDS=5
STOLEN_PERCENT_NOTED=3

declare -A pid_of=() options_of=()
contenders=() fio_jobs=()
section=
fio_options=(--size="$DATA_BYTES")

# listed LIST WORD: whether the comma-separated LIST is empty or holds WORD.
listed() {
	[[ -z $1 || ,$1, == *",$2,"* ]]
}

# begin TITLE: a new table, with new contenders.
begin() {
	section=$1 contenders=()
}

# contender NAME FILE [PID [FIO-OPTIONS]]: PID is the process that serves FILE.
contender() {
	contenders+=("$1")
	pid_of[$1]=${3:-} options_of[$1]=${4:-}
	ln -sfn "$2" "$1.disk" # fio would split a name at each colon
}

# record KIND MEMBERS: section, work and contender names are ours, and need no quoting.
record() {
	echo "{\"kind\": \"$1\", \"section\": \"$section\", $2}" >>records
}

# goal CONTENDER AGAINST WORK[=RATIO]...: asks for these ratios of IOPS.
goal() {
	local item
	for item in "${@:3}"; do
		[[ $item == *=* ]] || item+="=null"
		record goal "\"contender\": \"$1\", \"against\": \"$2\", \"work\": \"${item%=*}\",
			\"goal\": ${item#*=}"
	done
}

# figure NAME VALUE UNIT [LIMIT]: VALUE may be a quotient, as in 3/1024.
figure() {
	local value=${2%/*} divisor=1
	[[ $2 != */* ]] || divisor=${2#*/}
	record figure "\"name\": \"$1\", \"value\": $value, \"divisor\": $divisor, \"unit\": \"$3\",
		\"limit\": ${4:-null}"
}

note() {
	jq -n --arg text "$*" '{kind: "note", text: $text}' >>records
}

# note_stolen_time BEFORE AFTER: two readings of the first line of /proc/stat.
note_stolen_time() {
	local before after field total=0 stolen
	read -r -a before <<<"$1"
	read -r -a after <<<"$2"
	# The fields after the eighth count guests' time a second time.
	for field in {1..8}; do
		total=$((total + after[field] - before[field]))
	done
	stolen=$((100 * (after[8] - before[8]) / (total ? total : 1)))
	((stolen < STOLEN_PERCENT_NOTED)) ||
		note "The hypervisor took $stolen% of the processors' time, which distorts the ratios."
}

# add_job CONTENDER OPTIONS [OPTION...]: to the next run_fio, after the jobs that it has.
add_job() {
	local options
	read -r -a options <<<"$2 ${options_of[$1]}"
	fio_jobs+=(--name="$1" --stonewall --filename="$1.disk" "${options[@]}" "${@:3}")
}

# run_fio [WRAPPER...]: leaves its report in fio.json.
run_fio() {
	"$@" fio --eta=never --output-format=json --output=fio.json --allow_file_create=0 --thread \
		--ioengine=libaio --direct=1 --norandommap --randrepeat=0 --group_reporting \
		--disk_util=0 --lat_percentiles=1 --percentile_list=50:99.9 "${fio_options[@]}" \
		"${fio_jobs[@]}" >fio.log 2>&1 || die "fio failed: $(head -n 5 fio.json)"
	sed -i -n '/^{/,$p' fio.json # messages come first
	fio_jobs=()
}

# prefill [CONTENDER...]: so that reads find data, and writes find memory.
prefill() {
	local name
	(($#)) || set -- "${contenders[@]}"
	for name; do
		add_job "$name" "--rw=write --bs=1m --iodepth=4"
	done
	progress "writing data"
	run_fio
}

# add_sample INDEX WORK CONTENDER: a job that notes the server's usage as it starts and ends.
add_sample() {
	local pid=${pid_of[$3]} hooks=()
	# Each of several jobs runs the hooks. fio appends a redirection, which the colon takes.
	[[ -z $pid ]] || hooks=(--exec_prerun="$(usage_command "$pid") >usage.$1.before.\$\$ && :"
		--exec_postrun="$(usage_command "$pid") >usage.$1.after.\$\$ && :")
	add_job "$3" "${WORKS[$2]} --time_based --runtime=$seconds" "${hooks[@]}"
}

# describe_sample INDEX WORK CONTENDER: prints its record, but for fio's figures.
describe_sample() {
	local before=("usage.$1.before".*) after=("usage.$1.after".*) usage=null cpu switches
	if [[ -n ${pid_of[$3]} ]]; then
		parse_usage "${before[0]}"
		cpu=$CPU_US switches=$SWITCHES
		parse_usage "${after[-1]}"
		usage="{\"cpu_us\": $((CPU_US - cpu)), \"switches\": $((SWITCHES - switches)),
			\"rss_kib\": $RSS_KIB}"
	fi
	echo "{\"kind\": \"sample\", \"section\": \"$section\", \"work\": \"$2\",
		\"contender\": \"$3\", \"usage\": $usage}"
}

# run_round NUMBER WORK...: the contenders take turns, and a different one starts each round. All
# in one fio, which needs seconds to start in the guest.
run_round() {
	local job turn name index count=${#contenders[@]} works=() names=()
	for job in "${@:2}"; do
		for ((turn = 0; turn < count; turn++)); do
			name=${contenders[($1 - 1 + turn) % count]}
			add_sample ${#names[@]} "$job" "$name"
			works+=("$job") names+=("$name")
		done
	done
	run_fio
	for index in "${!names[@]}"; do
		describe_sample "$index" "${works[index]}" "${names[index]}"
	done >samples
	jq -c --slurpfile samples samples '.jobs | to_entries[] | $samples[.key] + {fio: {jobs: [.value]}}' \
		fio.json >>records
	rm -f usage.*
}

# Sets events to those that perf can count here.
probe_counters() {
	local event
	[[ ! -v events ]] || return 0
	events=
	for event in raw_syscalls:sys_enter=System\ calls instructions=Instructions; do
		if perf stat -x, -o perf.csv -e "${event%=*}" true 2>/dev/null &&
			grep -q '^[0-9]' perf.csv; then
			events+=${events:+,}${event%=*}
		else
			note "${event#*=} were not counted: perf has no ${event%=*} counter here."
		fi
	done
}

# A pass of its own, since tracing slows each system call.
take_counts() {
	local job=$1 name=$2 count event counts=''
	[[ -n ${pid_of[$name]} && -n $events ]] || return 0
	add_job "$name" "${WORKS[$job]} --time_based --runtime=1"
	run_fio perf stat -x, -o perf.csv -e "$events" -p "${pid_of[$name]}" --
	while IFS=, read -r count _ event _; do
		[[ ! $count =~ ^[0-9]+$ ]] || counts+="\"${event%%:*}\": $count, "
	done <perf.csv
	record counts "\"work\": \"$job\", \"contender\": \"$name\", $counts \"fio\": $(<fio.json)"
}

# race WORK...
race() {
	local round job name
	for ((round = 1; round <= rounds; round++)); do
		progress "$section: round $round of $rounds"
		run_round $round "$@"
	done
	[[ -n $counting ]] || return 0
	probe_counters
	for job; do
		for name in "${contenders[@]}"; do
			progress "counting: $job, $name"
			take_counts "$job" "$name"
		done
	done
}

# race_chosen WORK...: those that --only lets through.
race_chosen() {
	local job chosen=()
	for job; do
		if listed "$only" "$job"; then chosen+=("$job"); fi
	done
	race "${chosen[@]}"
}

# measure_idle CONTENDER [MEMORY-LIMIT-MIB]
measure_idle() {
	local cpu start
	progress "idle: $1"
	read_usage "${pid_of[$1]}"
	cpu=$CPU_US start=$(now_us)
	sleep $IDLE_SECONDS
	read_usage "${pid_of[$1]}"
	figure "$1: idle CPU" "$((100 * (CPU_US - cpu)))/$(($(now_us) - start))" "% of a core" 1
	figure "$1: idle memory" "$RSS_KIB/1024" MiB "${2:-}"
}
