/* Reads the configuration again, off the loop, and puts it in force if it can be. */
#pragma once

#include "config/arguments.h"
#include "control/control.h"

struct reloader {
	struct loop *loop;
	const struct arguments *arguments;
	struct config *config;
	/* The new configuration is in place. The old one is freed when this returns. */
	void (*replaced)(struct reloader *reloader);

	struct reload *running;
	bool stopped;
};

/* The files are read after this call. waiter may be NULL, and may be told at once. */
void reload_start(struct reloader *reloader, struct reload_waiter *waiter);
/* Tells the waiters, lets go of a reading that is under way, and refuses further ones. */
void reload_stop(struct reloader *reloader);
