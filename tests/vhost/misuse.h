/* The ways in which vhost-op breaks the protocol. */
#pragma once

#include "frontend.h"

/* On a started front end that has made no request. Returns false for an unknown name. */
bool misuse(struct frontend *frontend, const char *name);
