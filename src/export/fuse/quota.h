/*
 * How users share a table of fixed size. A sixteenth of it is kept for root and the daemon's user.
 * Of the rest, another user may hold as much as remains free: half if alone, and never all.
 */
#pragma once

#include "base/search_tree.h"

struct quota {
	unsigned size, used;
	struct search_tree by_uid;
	struct quota_user *users, *first_free; /* size of them, so that adding cannot fail */
	unsigned user_limit;
};

int quota_init(struct quota *quota, unsigned size);
void quota_destroy(struct quota *quota);
bool quota_allows(const struct quota *quota, uint32_t uid);
unsigned quota_held(const struct quota *quota, uint32_t uid);
/* Needs a free entry, but not the user's share: the last daemon's entries are all taken over. */
void quota_add(struct quota *quota, uint32_t uid);
void quota_remove(struct quota *quota, uint32_t uid);
