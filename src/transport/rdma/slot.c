#include "transport/rdma/slot.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "base/text.h"

void *pinnable_alloc(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		return NULL;
	madvise(memory, size, MADV_DONTFORK);
	madvise(memory, size, MADV_DONTDUMP);
	return memory;
}

static void slot_free(struct slot *slot)
{
	if (slot->window)
		ibv_dealloc_mw(slot->window);
	if (slot->mr)
		ibv_dereg_mr(slot->mr);
	if (slot->data)
		munmap(slot->data, slot->size);
	free(slot);
}

static int slot_register(struct slot *slot, struct ibv_pd *pd, bool windows)
{
	/*
	 * Data is read only after a completion, which relaxed ordering does not overtake.
	 * libibverbs drops the flag where the kernel lacks it.
	 */
	unsigned access =
		IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_RELAXED_ORDERING |
		(windows ? IBV_ACCESS_MW_BIND : IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);

	slot->data = pinnable_alloc(slot->size);
	if (!slot->data)
		return -ENOBUFS;
	errno = 0;
	slot->mr = ibv_reg_mr(pd, slot->data, slot->size, access);
	if (slot->mr && windows)
		slot->window = ibv_alloc_mw(pd, IBV_MW_TYPE_2);
	if (!slot->mr || (windows && !slot->window))
		return errno ? -errno : -EIO;
	slot->key = windows ? slot->window->rkey : slot->mr->rkey;
	return 0;
}

int slots_change(struct pool_change *change, struct ibv_pd *pd, bool windows)
{
	slots_free(&change->retired);
	for (unsigned i = 0; i < change->count; i++) {
		struct slot *slot = calloc(1, sizeof(*slot));

		if (!slot)
			return -ENOBUFS;
		slot->size = change->size;

		int error = slot_register(slot, pd, windows);

		if (error) {
			slot_free(slot);
			return error;
		}
		slot->next = change->added;
		change->added = slot;
	}
	return 0;
}

void slots_free(struct slot **list)
{
	while (*list) {
		struct slot *slot = *list;

		*list = slot->next;
		slot_free(slot);
	}
}

void slots_free_windows(struct pool *pool)
{
	list_for_each(struct slot, slot, &pool->slots, link) {
		if (slot->window)
			ibv_dealloc_mw(slot->window);
		slot->window = NULL;
	}
}

void slots_free_all(struct pool *pool)
{
	list_for_each(struct slot, slot, &pool->slots, link)
		slot_free(slot);
	list_init(&pool->slots);
}

void verbs_explain(char *text, size_t size, const char *what, const char *device, int error)
{
	struct rlimit limit;

	if ((error == -ENOMEM || error == -EPERM || error == -EAGAIN) &&
	    getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
		text_format(text, size,
			    "cannot %s on %s: %s; the locked-memory limit of %ju KiB may be too "
			    "low: raise it with `ulimit -l` or LimitMEMLOCK= (8 MiB works, "
			    "unlimited is best)",
			    what, device, strerror(-error), (uintmax_t)limit.rlim_cur / KIB);
	else
		text_format(text, size, "cannot %s on %s: %s", what, device, strerror(-error));
}
