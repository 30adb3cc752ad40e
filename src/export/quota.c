#include "export/quota.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#define RESERVED_FRACTION 16

struct quota_user {
	struct search_node node;
	uint32_t uid;
	uint64_t held;
	struct quota_user *next_free;
};

static int compare_uid(const void *uid, const struct search_node *node)
{
	return compare_u64(*(const uint32_t *)uid,
			   container_of(node, struct quota_user, node)->uid);
}

static struct quota_user *find(const struct quota *quota, uint32_t uid)
{
	struct search_node *node = search_find(&quota->by_uid, &uid, compare_uid);

	return node ? container_of(node, struct quota_user, node) : NULL;
}

int quota_init(struct quota *quota, uint64_t size, unsigned most_users)
{
	*quota = (struct quota){.size = size,
				.most_users = most_users,
				.users = calloc(most_users, sizeof(*quota->users))};
	return quota->users ? 0 : -ENOMEM;
}

void quota_destroy(struct quota *quota)
{
	free(quota->users);
}

uint64_t quota_held(const struct quota *quota, uint32_t uid)
{
	const struct quota_user *user = find(quota, uid);

	return user ? user->held : 0;
}

bool quota_allows(const struct quota *quota, uint32_t uid, uint64_t amount)
{
	uint64_t used = quota->used + amount, held = quota_held(quota, uid) + amount;

	if (uid == 0 || uid == geteuid())
		return used <= quota->size;
	return held + used <= quota->size - quota->size / RESERVED_FRACTION;
}

void quota_add(struct quota *quota, uint32_t uid, uint64_t amount)
{
	struct quota_user *user = find(quota, uid);

	if (!amount)
		return;
	if (!user) {
		assert(quota->first_free || quota->user_limit < quota->most_users);
		user = quota->first_free ? quota->first_free : &quota->users[quota->user_limit++];
		quota->first_free = user->next_free;
		user->uid = uid;
		search_insert(&quota->by_uid, &user->node, &uid, compare_uid);
	}
	user->held += amount;
	quota->used += amount;
}

void quota_remove(struct quota *quota, uint32_t uid, uint64_t amount)
{
	struct quota_user *user = find(quota, uid);

	if (!amount)
		return;
	assert(user && user->held >= amount);
	quota->used -= amount;
	user->held -= amount;
	if (user->held)
		return;
	search_remove(&quota->by_uid, &user->node);
	user->next_free = quota->first_free;
	quota->first_free = user;
}
