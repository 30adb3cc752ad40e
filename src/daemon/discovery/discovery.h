/* Follows the configuration's discovery entries, and turns what they list into targets. */
#pragma once

#include "daemon/daemon.h"
#include "nvme/discoverer.h"

/* origin is empty, or the name of the discovery entry that found the target. */
typedef void wanted_target_fn(void *context, const struct target_config *config,
			      const char *origin);

/* At the start and after each reload. Later changes call served_reconcile, from the loop. */
void discovery_configure(struct daemon *daemon);
/* Something that the last daemon had found. It counts until that entry's logs have been read. */
void discovery_seed(struct daemon *daemon, const char *origin, const struct discovery_entry *entry);
/* Every discovered target that no explicit one overrides, in a fixed order. */
void discovery_for_each(struct daemon *daemon, wanted_target_fn *visit, void *context);
/* Whether every entry's logs have been read. Calls daemon_review when that changes. */
bool discovery_is_settled(const struct daemon *daemon);
/* A path may have gone down, and with it the reason to keep one that is no longer listed. */
void discovery_review(struct daemon *daemon);
/* Ends every session. daemon->discovery becomes NULL when they are gone, with a daemon_review. */
void discovery_stop(struct daemon *daemon);

/* name is the discovery entry's. referred: a referral led here, not the configuration. */
typedef void discovery_session_fn(void *context, const char *name, bool referred,
				  struct discoverer *discoverer);
/* Every session, in a fixed order. */
void discovery_for_each_session(const struct daemon *daemon, discovery_session_fn *visit,
				void *context);
