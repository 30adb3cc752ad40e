/*
 * Orders a volume's writes where order matters, without making plain writes share anything.
 *
 * Each thread lists the ranges that it is writing. Plain writes never wait for each other. A
 * claim (for a read-modify-write or a fence) is entered in every thread's list, and any entry
 * waits for the earlier ones that overlap it if either is a claim. Claims are posted under a
 * mutex, so all threads see them in one order and no cycle of waits can form.
 */
#pragma once

#include <pthread.h>

#include "base/counter.h"
#include "base/crew.h"

/* In blocks. Entries with the same owner never wait for each other. */
struct range {
	uint64_t start, end;
	uint64_t owner;
};

struct range_entry {
	struct list link;
	struct range range;
	uint64_t sequence;
	unsigned blockers;
	bool is_claim;
	struct task ready; /* runs once no blocker is left, unless the entry began with none */
};

struct range_lane {
	alignas(CACHE_LINE) struct list writes;
	struct list claims;
	struct list fences; /* claims of this thread's that only wait for their deadline */
	uint64_t sequence;
};

/* One range that covers every live fence, kept where the daemon's successor will find it. */
struct fence_span {
	uint64_t start, end;
	uint64_t until; /* CLOCK_MONOTONIC */
};

struct ranges {
	const struct crew *crew;
	struct range_lane *lanes;
	pthread_mutex_t lock;
	struct fence_span *span; /* under the lock; at first it points at own_span */
	struct fence_span own_span;
};

struct claim;

int ranges_init(struct ranges *ranges, const struct crew *crew);
void ranges_destroy(struct ranges *ranges);

/* The caller has set entry->range and ready. Returns whether it may write at once. */
bool ranges_enter(struct ranges *ranges, unsigned thread, struct range_entry *entry);
void ranges_leave(struct ranges *ranges, unsigned thread, struct range_entry *entry);

/* granted runs on this thread once nothing earlier overlaps on any. NULL if memory is short. */
struct claim *ranges_claim(struct ranges *ranges, unsigned thread, struct range range,
			   void (*granted)(void *context), void *context);
/* Granted or not. granted will not run any more, and the range stays held until that time. */
void ranges_release(struct claim *claim, uint64_t until);

void ranges_note_fence(struct ranges *ranges, struct range range, uint64_t until);
/* The rest are for the control loop. */
uint64_t ranges_fenced_until(struct ranges *ranges);
/* Keeps the span there from now on, or at home if NULL. */
void ranges_move_span(struct ranges *ranges, struct fence_span *span);
int ranges_restore_fence(struct ranges *ranges, const struct fence_span *span);

/* On that thread, for a volume that is going: drops its fences, and tells whether all is gone. */
bool ranges_clear(struct ranges *ranges, unsigned thread);
