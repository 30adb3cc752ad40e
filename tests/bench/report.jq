# From the records of a run (read with --slurp) to the report that --json prints.

def median: map(numbers) | sort | if length == 0 then null
	else (.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2 end;
def over($divisor): if . == null or $divisor == 0 then null else . / $divisor end;
def in_order: reduce .[] as $item ([]; if index([$item]) then . else . + [$item] end);
def kind($kind): map(select(.kind == $kind));

# Each work only reads or only writes.
def side: .fio.jobs[0] | if .write.total_ios > 0 then .write else .read end;
def per_io(count): side.total_ios as $ios | count | over($ios);
def latency($percentile): map(side.lat_ns.percentile[$percentile]) | median | over(1000);

def result:
	(kind("counts")) as $counts | kind("sample") | map(side.iops) as $iops | {
		work: .[0].work,
		contender: .[0].contender,
		iops: ($iops | median),
		iops_by_round: $iops,
		spread_percent: (100 * (($iops | max) - ($iops | min)) | over($iops | median)),
		mib_per_second: (map(side.bw_bytes) | median | over(1048576)),
		p50_us: latency("50.000000"),
		p99_9_us: latency("99.900000"),
		cpu_us_per_io: (map(per_io(.usage.cpu_us)) | median),
		target_cpu_us_per_io: (map(per_io(.target_us)) | median),
		context_switches_per_io: (map(per_io(.usage.switches)) | median),
		system_calls_per_io: ($counts | map(per_io(.raw_syscalls)) | median),
		instructions_per_io: ($counts | map(per_io(.instructions)) | median),
		memory_mib: (map(.usage.rss_kib) | max | over(1024))
	};

def section:
	[(kind("sample") | map({work, contender}) | in_order[]) as $row
		| map(select({work, contender} == $row)) | result] as $results
	| {
		title: .[0].section,
		results: $results,
		ratios: [kind("ratio")[] as $wanted
			| ($results | map(select(.work == $wanted.work))) as $rows
			| ($rows[] | select(.contender == $wanted.contender).iops) as $ours
			| ($rows[] | select(.contender == $wanted.against).iops) as $theirs
			| $wanted | {work, contender, against, ratio: ($ours | over($theirs))}],
		figures: kind("figure") | map({name, value: (.value / .divisor), unit})
	};

{
	run: (kind("run")[0] | del(.kind)),
	sections: [(map(.section // empty) | in_order[]) as $title
		| map(select(.section == $title)) | section],
	notes: kind("note") | map(.text)
}
