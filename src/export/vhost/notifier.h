/*
 * Signals a client's eventfd without ever blocking.
 *
 * write(2) blocks on an eventfd whose counter is full, and the client shares the descriptor's
 * O_NONBLOCK flag and can clear it. The kernel never waits when it signals an eventfd for a
 * completed AIO request, so a notification is a request that completes at once.
 */
#pragma once

#include <linux/aio_abi.h>

#include "base/util.h"

/* Starts zeroed. One thread uses it. */
struct call_notifier {
	aio_context_t context;
	int always_ready;
	unsigned unreaped;
};

/* Does nothing if it is open already. */
int call_notifier_open(struct call_notifier *notifier);
void call_notifier_close(struct call_notifier *notifier);
int call_notifier_signal(struct call_notifier *notifier, int eventfd);

bool is_eventfd(int fd);
