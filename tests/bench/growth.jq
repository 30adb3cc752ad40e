# From the steps of growth.sh (read with --slurp) to lines of NAME|VALUE|UNIT.

def median: sort | .[length / 2 | floor];
def in_order: reduce .[] as $item ([]; if index([$item]) then . else . + [$item] end);

(map(.step) | in_order[]) as $step | map(select(.step == $step))
| (["time", 1000, "ms"], ["CPU", 1000, "ms"], ["memory", 1024, "MiB"]) as [$what, $divisor, $unit]
| select(.[0][$what])
| (map(.size) | [min, max]) as [$few, $many]
| (group_by(.size) | map(map(.[$what]) | median)) as [$small, $large]
| "\($step): \($what), \($few) targets|\($small)/\($divisor)|\($unit)",
	"\($step): \($what), \($many) targets|\($large)/\($divisor)|\($unit)",
	"\($step): \($what), growth|\($large)/\($small)|times"
