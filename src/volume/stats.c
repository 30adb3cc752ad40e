#include "volume/stats.h"

#include "base/clock.h"

static unsigned bucket_of(uint64_t microseconds)
{
	if (microseconds < 4)
		return (unsigned)microseconds;

	unsigned shift = 61 - (unsigned)__builtin_clzll(microseconds);

	return min_u64(4 * shift + (microseconds >> shift), LATENCY_BUCKETS - 1);
}

uint64_t stats_bucket_limit(unsigned bucket)
{
	return bucket < 4 ? bucket + 1 : (uint64_t)(bucket % 4 + 5) << (bucket / 4 - 1);
}

void stats_record(struct io_stats *stats, enum io_kind kind, uint64_t bytes, uint64_t latency)
{
	counter_add(&stats->operations[kind], 1);
	counter_add(&stats->bytes[kind], (int64_t)bytes);
	counter_add(&stats->latency_total, (int64_t)latency);
	counter_add(&stats->latency[bucket_of(latency / USEC)], 1);
}

static void add_all(counter_t *total, const counter_t *part, unsigned count)
{
	for (unsigned i = 0; i < count; i++)
		counter_add(&total[i], (int64_t)counter_get(&part[i]));
}

void stats_add(struct io_stats *total, const struct io_stats *part)
{
	add_all(total->operations, part->operations, IO_KINDS);
	add_all(total->bytes, part->bytes, IO_KINDS);
	add_all(&total->errors, &part->errors, 1);
	add_all(&total->latency_total, &part->latency_total, 1);
	add_all(total->latency, part->latency, LATENCY_BUCKETS);
}
