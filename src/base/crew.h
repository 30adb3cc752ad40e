/* The control loop and the I/O threads' loops, and a way to have every I/O thread do something. */
#pragma once

#include "base/loop.h"

struct crew {
	struct loop *control;
	struct loop **loops;
	unsigned count;
	unsigned spares; /* so many, at the end, have no processor to themselves */
};

/*
 * Runs each on every I/O thread, then done on the control loop. Whatever a thread posted before
 * its turn has been queued by then, so a round is also a barrier.
 */
struct round {
	const struct crew *crew;
	struct visit *visits;
	void (*each)(struct round *round, unsigned thread);
	void (*done)(struct round *round);
	atomic_uint left;
	struct mail finish;
	bool running;
};

int round_init(struct round *round, const struct crew *crew);
void round_destroy(struct round *round);
/* Either callback may be NULL. done may start the round again, or destroy it. */
void round_start(struct round *round, void (*each)(struct round *, unsigned),
		 void (*done)(struct round *));

/* Zeroed memory for a struct that keeps parts on cache lines of their own. */
void *calloc_lines(size_t count, size_t size);
