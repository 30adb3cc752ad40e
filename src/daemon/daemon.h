/* The daemon as a whole. All of this belongs to the control loop. */
#pragma once

#include "config/arguments.h"
#include "daemon/fence_file.h"
#include "daemon/workers.h"
#include "fuse/fs.h"

enum daemon_phase {
	DAEMON_STARTING, /* it cannot be stopped yet */
	DAEMON_WAITING,  /* serving, but not yet reported ready */
	DAEMON_READY,
	DAEMON_DETACHING, /* stopping; block devices still need their files */
	DAEMON_STOPPING,
	DAEMON_STOPPED,
};

struct daemon {
	struct loop loop;
	struct workers workers;
	struct fs fs;
	struct fence_file fences;
	const struct arguments *arguments;
	struct config config;
	enum daemon_phase phase;
	bool stop_wanted, handing_over, stored, settling;
	int exit_status;
	uint64_t started;

	struct list served; /* struct served, in served.h */
	struct control *control;
	struct discovery *discovery;
	struct block_devices *block_devices;
	struct reload *reload;

	struct watch signals;
	struct task review;
	struct timer ready_timer;
	struct timer watchdog;
	struct round heartbeat;
	char status[256];
};

/* Takes over the configuration, runs until stopped, and returns the exit status. */
int daemon_run(const struct arguments *arguments, struct config *config);
/* Something changed that readiness, the status line, a removal or the stop may be waiting for. */
void daemon_review(struct daemon *daemon);

static inline bool daemon_is_stopping(const struct daemon *daemon)
{
	return daemon->phase >= DAEMON_DETACHING;
}
