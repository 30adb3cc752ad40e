/*
 * One RDMA queue pair, shared by the files of this folder.
 *
 * The device only ever touches memory of the queue's own, in a protection domain of the queue's
 * own. So a target reaches nobody else's data, and the owner's buffers are free as soon as the
 * queue stops, however long the device takes to flush.
 */
#pragma once

#include <infiniband/verbs.h>
#include <rdma/rdma_cma.h>

#include "transport/rdma/address.h"
#include "transport/rdma/pool.h"
#include "transport/transport.h"

/* A command in flight. Requests are indexed by the slot of their command ID. */
struct rdma_request {
	struct command *command;
	struct slot *slot;
	struct list link;                   /* on unconfirmed */
	uint64_t chain, unsignalled_before; /* the queue's counts when it was submitted */
	bool sent, answered, window_bound;
	struct ibv_send_wr send, window; /* `window` is the bind, and later the local invalidate */
	struct ibv_sge sges[2];
};

struct receive {
	struct ibv_recv_wr request;
	struct ibv_sge sge;
};

struct rdma_queue {
	struct queue base;

	/* Used on the control loop. */
	struct lookup *lookup;
	struct route route;
	struct rdma_event_channel *channel;
	struct watch cm_watch;
	struct rdma_cm_id *id;
	struct device *device;
	struct list device_link;
	struct task start;
	struct timer drain;
	uint64_t drain_deadline;
	struct offload request;
	int request_error;
	bool requesting; /* a side thread has the ID */
	bool abandoned;  /* closed meanwhile, so its owner is gone */
	bool reported;
	atomic_bool stopped; /* set by the owning loop */

	/* Fixed once connected. */
	struct ibv_pd *pd;
	struct ibv_comp_channel *completions;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
	struct ibv_mr *rings_mr;
	void *rings; /* capsules, then responses */
	size_t rings_size;
	struct sqe *capsules;
	struct cqe *responses;
	struct rdma_request *requests;
	struct receive *receives;
	uint32_t capsule_data;
	unsigned invalidated_flags;
	bool send_inline;

	/* Used on the loop that owns the queue. */
	struct pool pool;
	struct watch cq_watch;
	struct poller poller;
	struct task flush;
	struct list unconfirmed; /* requests whose send has not completed, in order */
	struct ibv_send_wr *first_send, *last_send, *last_capsule;
	struct ibv_recv_wr *reposts;
	uint64_t chains; /* posted so far */
	uint64_t unsignalled,
		unsignalled_done; /* unsignalled work requests: posted, and known to be done */
	unsigned active;          /* requests in use */
	unsigned posted;          /* receives and signalled sends that have yet to complete */
	uint64_t last_active;
	bool armed, broken;
};

static inline struct rdma_queue *rdma_queue_of(struct queue *queue)
{
	return container_of(queue, struct rdma_queue, base);
}

/* queue.c, on the control loop. */
void queue_free(struct rdma_queue *queue);

/* connect.c, on the control loop. */
void connect_start(struct task *start);
void connect_fail(struct rdma_queue *queue, const char *format, ...) PRINTF_LIKE(2, 3);

/* verbs.c, on the control loop. Creation reports its own failure. */
int verbs_create(struct rdma_queue *queue);
void verbs_destroy(struct rdma_queue *queue);

/* data.c, on the owning loop. */
void data_init(struct rdma_queue *queue);
void data_post_receives(struct rdma_queue *queue);
void data_attach(struct queue *base, struct loop *loop);
void data_detach(struct queue *base);
int data_submit(struct queue *base, struct command *command);
void data_stop(struct queue *base);
/* After stop, on the control loop: discards completions. Returns whether all have come. */
bool data_drain(struct rdma_queue *queue);
