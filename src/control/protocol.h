/*
 * What the daemon and nvmfctl agree on. A client connects, sends one JSON object on one line, and
 * gets one back, after which the daemon closes the connection. A request has a "command"; a
 * response that refuses it has an "error". nvmfctl(8) describes the other members.
 */
#pragma once

#include "base/clock.h"

#define CONTROL_REQUEST_MAX 4096 /* bytes, with the newline */
/* The daemon answers a command that changes something within this time. */
#define CONTROL_ACTION_LIMIT (60 * SEC)
