/* Applies an edited configuration to the running daemon. */
#pragma once

#include "daemon/daemon.h"

struct reload_waiter {
	struct list link; /* list_remove withdraws it */
	/* error is NULL if the new configuration is in force. Otherwise nothing has changed. */
	void (*done)(struct reload_waiter *waiter, const char *error);
};

/* The files are read after this call, off the loop. waiter may be NULL, and may be told at once. */
void reload_start(struct daemon *daemon, struct reload_waiter *waiter);
/* Tells the waiters, and lets go of a reading that is under way. */
void reload_abandon(struct daemon *daemon);
