/* The I/O threads. */
#pragma once

#include "base/thread_pool.h"
#include "config/config.h"

struct workers {
	struct thread_pool pool;
	struct worker *threads;
	unsigned running;
};

/* Logs its own failure, and workers_stop must still be called. */
int workers_start(struct workers *workers, struct loop *control, const struct config *config);
void workers_stop(struct workers *workers);
/* After workers_stop. */
void workers_free(struct workers *workers);
