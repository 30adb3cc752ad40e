/*
 * Which bytes of a volume have been written since some moment, through any export. A truncation
 * mark needs that, so that zeroing its gap spares what others have written there.
 *
 * A write is noted before it is acknowledged and before it leaves its range (volume/ranges.h), so
 * whoever holds a claim sees every write to the claimed range. While a volume has no tracker, a
 * write only reads one flag.
 */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "base/list.h"
#include "base/util.h"

#define WRITTEN_EXTENTS 4094
/* Every write searches all sets of its volume, so more sets than this share the room of so many. */
#define WRITTEN_FULL_SETS 16

/* In bytes, without the end. */
struct byte_range {
	uint64_t start, end;
};

/*
 * May live in memory that outlasts the process: it is valid after every single store, which is why
 * the extents are not sorted. This layout is part of the restart record.
 */
struct written_set {
	_Atomic uint64_t from;        /* the owner has no more use for what lies before this */
	_Atomic uint64_t exact_until; /* a write at this offset found no room in the set */
	_Atomic uint64_t count;       /* no extent at or above this is in use */
	uint64_t reserved;
	struct written_extent {
		_Atomic uint64_t start, end; /* an end of 0: free */
	} extents[WRITTEN_EXTENTS];
};

struct write_tracker {
	struct list link;
	struct written_set *set;
};

/* A volume's trackers. Any thread may call the functions below. */
struct write_trackers {
	atomic_bool any;
	pthread_mutex_t lock; /* over the list and its sets */
	struct list list;
	unsigned count;
};

void written_init(struct write_trackers *trackers);
/* Adds later writes to the tracker's set, which keeps what it holds. */
void written_track(struct write_trackers *trackers, struct write_tracker *tracker);
void written_untrack(struct write_trackers *trackers, struct write_tracker *tracker);
void written_untrack_all(struct write_trackers *trackers);
void written_reset(struct write_trackers *trackers, struct written_set *set, uint64_t from);

void written_note(struct write_trackers *trackers, struct byte_range range);
/*
 * Narrows range to its first part that was not written, which is empty if there is none.
 * -EOVERFLOW if the set has missed a write that may lie in the range.
 */
int written_first_gap(struct write_trackers *trackers, const struct written_set *set,
		      struct byte_range *range);
