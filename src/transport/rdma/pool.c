#include "transport/rdma/pool.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

void *pinnable_alloc(size_t size)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED)
		return NULL;
	madvise(memory, size, MADV_DONTFORK);
	madvise(memory, size, MADV_DONTDUMP);
	return memory;
}

/* Small slots for depth, and the rest of the memory for length. */
static void divide(struct pool *pool, const struct pool_shape *shape, unsigned counts[POOL_SIZES])
{
	static const struct {
		uint32_t size;
		unsigned share;
	} smaller[POOL_SIZES - 1] = {{4 * KIB, 4}, {32 * KIB, 8}, {128 * KIB, 4}};
	uint32_t largest = shape->max_transfer;
	size_t left = shape->memory;

	while (largest > POOL_LARGEST_AT_LEAST && largest > shape->memory / 4)
		largest /= 2;
	for (unsigned i = 0; i < POOL_SIZES - 1; i++) {
		pool->sizes[i] = smaller[i].size;
		counts[i] = 0;
		if (smaller[i].size < largest)
			counts[i] =
				min_u64(shape->depth, left / smaller[i].share / smaller[i].size);
		left -= (size_t)counts[i] * smaller[i].size;
	}
	pool->sizes[POOL_SIZES - 1] = largest;
	counts[POOL_SIZES - 1] = max_u64(1, min_u64(shape->depth, left / largest));
}

static int slot_register(struct pool *pool, struct slot *slot, struct ibv_pd *pd)
{
	unsigned access = IBV_ACCESS_LOCAL_WRITE |
			  (pool->windows ? IBV_ACCESS_MW_BIND
					 : IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);

	slot->mr = ibv_reg_mr(pd, slot->data, pool->sizes[slot->size_index], access);
	if (!slot->mr)
		return -errno;
	if (pool->windows) {
		slot->window = ibv_alloc_mw(pd, IBV_MW_TYPE_2);
		if (!slot->window)
			return -errno;
	}
	slot->key = slot->window ? slot->window->rkey : slot->mr->rkey;
	pool_put(pool, slot);
	return 0;
}

int pool_create(struct pool *pool, struct ibv_pd *pd, const struct pool_shape *shape)
{
	unsigned counts[POOL_SIZES], total = 0;

	*pool = (struct pool){.windows = shape->windows};
	divide(pool, shape, counts);
	for (unsigned i = 0; i < POOL_SIZES; i++) {
		total += counts[i];
		pool->memory_size += (size_t)counts[i] * pool->sizes[i];
	}
	pool->slots = calloc(total, sizeof(*pool->slots));
	pool->memory = pinnable_alloc(pool->memory_size);
	if (!pool->slots || !pool->memory)
		return -ENOMEM;

	uint8_t *data = pool->memory;

	for (unsigned i = 0; i < POOL_SIZES; i++) {
		for (unsigned n = 0; n < counts[i]; n++, data += pool->sizes[i]) {
			struct slot *slot = &pool->slots[pool->slot_count++];

			slot->data = data;
			slot->size_index = i;

			int error = slot_register(pool, slot, pd);

			if (error)
				return error;
		}
	}
	return 0;
}

void pool_free_windows(struct pool *pool)
{
	for (unsigned i = 0; i < pool->slot_count; i++)
		if (pool->slots[i].window)
			ibv_dealloc_mw(pool->slots[i].window);
}

void pool_destroy(struct pool *pool)
{
	for (unsigned i = 0; i < pool->slot_count; i++)
		if (pool->slots[i].mr)
			ibv_dereg_mr(pool->slots[i].mr);
	if (pool->memory)
		munmap(pool->memory, pool->memory_size);
	free(pool->slots);
}

struct slot *pool_get(struct pool *pool, uint32_t length)
{
	for (unsigned i = 0; i < POOL_SIZES; i++) {
		struct slot *slot = pool->free[i];

		if (slot && pool->sizes[i] >= length) {
			pool->free[i] = slot->next;
			return slot;
		}
	}
	return NULL;
}

void pool_put(struct pool *pool, struct slot *slot)
{
	slot->next = pool->free[slot->size_index];
	pool->free[slot->size_index] = slot;
}
