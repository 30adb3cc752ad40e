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

declare -A pid_of=() options_of=()
contenders=()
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

# run_fio CONTENDER OPTIONS [WRAPPER...]: leaves its report in fio.json.
run_fio() {
	local options
	read -r -a options <<<"$2 ${options_of[$1]}"
	"${@:3}" fio --name=bench --filename="$1.disk" --allow_file_create=0 --thread \
		--ioengine=libaio --direct=1 --norandommap --randrepeat=0 --group_reporting \
		--lat_percentiles=1 --percentile_list=50:99.9 --eta=never --output-format=json \
		--output=fio.json "${fio_options[@]}" "${options[@]}" >fio.log 2>&1 ||
		die "fio failed on $1 with $2"
}

# prefill [CONTENDER...]: so that reads find data, and writes find memory.
prefill() {
	local name
	(($#)) || set -- "${contenders[@]}"
	for name; do
		progress "writing data: $name"
		run_fio "$name" "--rw=write --bs=1m --iodepth=4"
	done
}

take_sample() {
	local job=$1 name=$2 pid=${pid_of[$2]} usage=null cpu switches
	if [[ -n $pid ]]; then
		read_usage "$pid"
		cpu=$CPU_US switches=$SWITCHES
	fi
	run_fio "$name" "${WORKS[$job]} --time_based --runtime=$seconds"
	if [[ -n $pid ]]; then
		read_usage "$pid"
		usage="{\"cpu_us\": $((CPU_US - cpu)), \"switches\": $((SWITCHES - switches)),
			\"rss_kib\": $RSS_KIB}"
	fi
	record sample "\"work\": \"$job\", \"contender\": \"$name\", \"usage\": $usage,
		\"fio\": $(<fio.json)"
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
	run_fio "$name" "${WORKS[$job]} --time_based --runtime=1" \
		perf stat -x, -o perf.csv -e "$events" -p "${pid_of[$name]}" --
	while IFS=, read -r count _ event _; do
		[[ ! $count =~ ^[0-9]+$ ]] || counts+="\"${event%%:*}\": $count, "
	done <perf.csv
	record counts "\"work\": \"$job\", \"contender\": \"$name\", $counts \"fio\": $(<fio.json)"
}

# race WORK...: the contenders take turns, and a different one starts each round.
race() {
	local round job turn name count=${#contenders[@]}
	for ((round = 0; round < rounds; round++)); do
		for job; do
			for ((turn = 0; turn < count; turn++)); do
				name=${contenders[(round + turn) % count]}
				progress "round $((round + 1)) of $rounds: $job, $name"
				take_sample "$job" "$name"
			done
		done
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
