/* The control socket, which nvmfctl talks to. */
#pragma once

#include "daemon/daemon.h"

/* Logs its own failure. Does nothing if the configuration names no socket. */
int control_start(struct daemon *daemon);
/* Something changed that a client may be waiting for. */
void control_review(struct daemon *daemon);
/* Once no target is left; also safe after a failed start, or none. */
void control_stop(struct daemon *daemon);
