/* The service manager: status, the watchdog and the descriptor store. All harmless without one. */
#pragma once

#include "daemon/daemon.h"

/* The descriptors that the last daemon stored, or -1. */
void systemd_inherit(int *fd, int *record_fd);
/* Replaces whatever is in the store. Returns whether there is a manager to keep them. */
bool systemd_store(const struct fs *fs);
void systemd_clear_store(void);
/*
 * Tells whoever set RUNTIME_DIRECTORY (the units, scripts/bench) where the socket and the mount
 * are, whatever becomes of the configuration.
 */
void systemd_leave_links(const struct config *config);

/* Sends STATUS= if it has changed. */
void systemd_status(struct daemon *daemon, const char *status);
/* Feeds the watchdog for as long as every thread's loop turns. */
int systemd_start_watchdog(struct daemon *daemon);
