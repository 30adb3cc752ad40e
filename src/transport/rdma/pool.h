/*
 * A queue's data buffers, registered once. Each slot is a memory region of its own, because
 * Soft-RoCE enforces a region's bounds but not a window's. With windows, the regions allow no
 * remote access at all: a command's window grants it.
 */
#pragma once

#include <infiniband/verbs.h>

#include "base/util.h"

#define POOL_SIZES 4
/* The largest slot always holds a block of the largest size that we serve. */
#define POOL_LARGEST_AT_LEAST (64 * KIB)

struct slot {
	struct slot *next;
	uint8_t *data;
	struct ibv_mr *mr;
	struct ibv_mw *window;
	uint32_t key; /* the window's latest, else the region's */
	unsigned size_index;
};

struct pool {
	uint32_t sizes[POOL_SIZES];
	struct slot *free[POOL_SIZES];
	struct slot *slots;
	unsigned slot_count;
	void *memory;
	size_t memory_size;
	bool windows;
};

struct pool_shape {
	size_t memory;
	unsigned depth;
	uint32_t max_transfer;
	bool windows;
};

/* On failure the pool still needs pool_destroy. */
int pool_create(struct pool *pool, struct ibv_pd *pd, const struct pool_shape *shape);
/* Before the queue pair is destroyed: Soft-RoCE refuses that while windows are bound. */
void pool_free_windows(struct pool *pool);
void pool_destroy(struct pool *pool);

static inline uint32_t pool_max_transfer(const struct pool *pool)
{
	return pool->sizes[POOL_SIZES - 1];
}

/* The smallest free slot that fits, or NULL. */
struct slot *pool_get(struct pool *pool, uint32_t length);
void pool_put(struct pool *pool, struct slot *slot);

/* Zeroed pages that no child process and no core dump gets. NULL if memory is short. */
void *pinnable_alloc(size_t size);
