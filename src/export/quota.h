/*
 * How users share something of a fixed size. A sixteenth of it is kept for root and the daemon's
 * user. Of the rest, another user may hold as much as remains free: half if alone, and never all.
 */
#pragma once

#include "base/search_tree.h"

struct quota {
	uint64_t size, used;
	struct search_tree by_uid;
	struct quota_user *users, *first_free; /* made in advance, so that adding cannot fail */
	unsigned user_limit, most_users;
};

/* most_users is how many can hold something at one time. */
int quota_init(struct quota *quota, uint64_t size, unsigned most_users);
void quota_destroy(struct quota *quota);
/* Whether the user may have that much more. */
bool quota_allows(const struct quota *quota, uint32_t uid, uint64_t amount);
uint64_t quota_held(const struct quota *quota, uint32_t uid);
/* Does not ask quota_allows: what the last daemon's users held is all taken over. */
void quota_add(struct quota *quota, uint32_t uid, uint64_t amount);
void quota_remove(struct quota *quota, uint32_t uid, uint64_t amount);
