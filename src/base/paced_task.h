/*
 * A task whose cost follows all that exists, but which each small change asks for. After a run it
 * rests for several times as long as the run took, so it takes a bounded share of its loop.
 */
#pragma once

#include "base/loop.h"

struct paced_task {
	struct loop *loop;
	void (*run)(struct paced_task *task); /* must not free the task */
	struct task now;
	struct timer later;
	uint64_t rested_at;
};

void paced_task_init(struct paced_task *task, struct loop *loop, void (*run)(struct paced_task *));
/* Runs it at the end of this pass, or once it has rested. */
void paced_task_request(struct paced_task *task);
void paced_task_cancel(struct paced_task *task);
bool paced_task_is_pending(const struct paced_task *task);
