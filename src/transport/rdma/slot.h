/* Makes and frees registered memory. These calls can block, so no loop makes them. */
#pragma once

#include <infiniband/verbs.h>

#include "transport/rdma/pool.h"

/* Zeroed pages that no child process and no core dump gets. NULL if memory is short. */
void *pinnable_alloc(size_t size);

/* Carries out a change. On failure, `added` holds the slots that were made before it. */
int slots_change(struct pool_change *change, struct ibv_pd *pd, bool windows);
/* Frees a list of slots, and empties it. */
void slots_free(struct slot **list);
/* Before the queue pair is destroyed: Soft-RoCE refuses that while windows are bound. */
void slots_free_windows(struct pool *pool);
/* Frees every slot of the pool, also those in use. */
void slots_free_all(struct pool *pool);

/* Words for a failure to make a verbs object, with advice if locked memory may be the cause. */
void verbs_explain(char *text, size_t size, const char *what, const char *device, int error);

/* The work request that opens length bytes of the slot under a new key, now slot->key. */
static inline struct ibv_send_wr slot_bind_request(struct slot *slot, uint32_t length,
						   unsigned access)
{
	/* Verbs wants the window to hold its present key while the bind is posted. */
	slot->window->rkey = slot->key;
	slot->key = ibv_inc_rkey(slot->key);
	return (struct ibv_send_wr){
		.opcode = IBV_WR_BIND_MW,
		.bind_mw = {.mw = slot->window,
			    .rkey = slot->key,
			    .bind_info = {.mr = slot->mr,
					  .addr = (uintptr_t)slot->data,
					  .length = length,
					  .mw_access_flags = access}},
	};
}
