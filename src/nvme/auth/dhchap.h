/*
 * The host's side of DH-HMAC-CHAP (NVMe Base 2.0, section 8.13.5), with no I/O of its own.
 * One exchange authenticates one queue. It owns copies of all that it needs, so any thread may
 * run a step.
 */
#pragma once

#include "config/config.h"

#define DHCHAP_MESSAGE_MAX 4096
/* CDW10 of Authentication Send and Receive: SECP, SPSP1 and SPSP0. */
#define DHCHAP_CDW10 0xe9010100U

struct dhchap;

enum dhchap_action {
	DHCHAP_SEND,    /* Authentication Send of message, then step again */
	DHCHAP_RECEIVE, /* Authentication Receive of length bytes into message, then step again */
	DHCHAP_DONE,
	DHCHAP_FAILED,
};

struct dhchap_step {
	enum dhchap_action action;
	void *message; /* the exchange's own buffer */
	uint32_t length;
	const char *why; /* DHCHAP_FAILED: the cause and what to check; valid until dhchap_free */
};

/* Mutual if the path has a controller secret. -EINVAL if a secret does not parse. */
int dhchap_new(struct dhchap **exchange, const struct nexus_config *nexus,
	       const struct path_config *path);
/* What to do next. May compute for a long time, so it is called away from any loop. */
struct dhchap_step dhchap_step(struct dhchap *exchange);
/* Wipes every secret. */
void dhchap_free(struct dhchap *exchange);
