/*
 * Whether a thread that has run out of work goes on polling, or sleeps.
 *
 * It yields between polls, since what it waits for may need this very processor. But a thread that
 * has yielded to a busy program waits out that program's time slice, whereas a sleeper is woken at
 * once. So after a long yield, the thread backs off from spinning for a while.
 */
#pragma once

#include "base/clock.h"
#include "base/util.h"

#define SPIN_LONG_YIELD (2 * MSEC)
#define SPIN_BACKOFF_MIN (4 * MSEC)
#define SPIN_BACKOFF_MAX SEC

/* Starts zeroed, but for length. */
struct spin {
	uint64_t length; /* how long to poll after the last work has ended */

	bool waiting;        /* the last pass found nothing */
	uint64_t wait_began; /* while waiting */
	uint64_t backoff, backoff_until;
};

/* Records a pass of the loop that began at now. */
void spin_note_pass(struct spin *spin, uint64_t now, bool worked);
void spin_note_yield(struct spin *spin, uint64_t from, uint64_t to);
bool spin_is_over(const struct spin *spin, uint64_t now);
