# From the report to aligned text.

# Three significant digits, or a whole number.
def short: if . == null then "-" elif type == "string" then . else
	(if . >= 100 then 1 elif . >= 10 then 10 elif . >= 1 then 100 else 1000 end) as $scale
	| . * $scale | round / $scale | tostring end;
def spaces($count): if $count > 0 then " " * $count else "" end;

# The first $left columns are aligned to the left.
def table($heads; $left):
	select(length > 0)
	| [$heads] + map(map(short))
	| (transpose | map(map(length) | max)) as $widths
	| (.[] | [to_entries[] | spaces($widths[.key] - (.value | length)) as $pad
		| if .key < $left then .value + $pad else $pad + .value end]
		| join("  ") | sub(" +$"; "")), "";

(.run | "\(.processors) x \(.processor), Linux \(.kernel), \(.fio)",
	"Medians of \(.rounds) rounds of \(.seconds) s; spread is (greatest - least) / median.",
	"CPU, system calls, context switches and instructions are the serving process's, per I/O.",
	"The target's CPU time per I/O is that of the bundled target, which has one thread.", ""),
(.sections[]
	| "## \(.title)", "",
	(.results | map([.work, .contender, .iops, "\(.spread_percent // 0 | round)%", .mib_per_second,
			.p50_us, .p99_9_us, .cpu_us_per_io, .target_cpu_us_per_io, .system_calls_per_io,
			.context_switches_per_io, .instructions_per_io, .memory_mib])
		| table(["work", "contender", "IOPS", "spread", "MiB/s", "p50 us", "p99.9 us", "CPU us",
			"target us", "calls", "switches", "instr.", "MiB"]; 2)),
	(.ratios | map([.work, "\(.contender) / \(.against)", .ratio])
		| table(["work", "IOPS of", "ratio"]; 2)),
	(.figures | map([.name, .unit, .value])
		| table(["figure", "unit", "value"]; 2))),
.notes[]
