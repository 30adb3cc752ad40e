/* What one thread has done on one volume or path. Readers add up the threads. */
#pragma once

#include <stdalign.h>

#include "base/counter.h"
#include "base/util.h"

enum io_kind {
	IO_READ,
	IO_WRITE,
	IO_ZERO,
	IO_DISCARD,
	IO_FLUSH,
	IO_COMMAND,
	IO_KINDS
};

/* Four buckets for each doubling, from a microsecond to about two minutes. */
#define LATENCY_BUCKETS 104

struct io_stats {
	alignas(CACHE_LINE) counter_t operations[IO_KINDS];
	counter_t bytes[IO_KINDS];
	counter_t errors;
	counter_t latency_total; /* nanoseconds */
	counter_t latency[LATENCY_BUCKETS];
};

void stats_record(struct io_stats *stats, enum io_kind kind, uint64_t bytes, uint64_t latency);
void stats_add(struct io_stats *total, const struct io_stats *part);
/* Latencies in this bucket are below so many microseconds. */
uint64_t stats_bucket_limit(unsigned bucket);
