/* The RDMA transport's operations, and the opening and closing of a queue. */
#include "transport/rdma/queue.h"

#include <errno.h>
#include <stdlib.h>

#define SGLS_KEYED (1U << 2)
/* A removed device never flushes its work requests. Destroying the queue pair ends its access
 * anyway. */
#define DRAIN_LIMIT SEC

void queue_free(struct rdma_queue *queue)
{
	verbs_destroy(queue);
	if (queue->id) {
		loop_unwatch(queue->base.params.control, &queue->cm_watch);
		rdma_destroy_id(queue->id);
	}
	if (queue->channel)
		rdma_destroy_event_channel(queue->channel);
	free(queue);
}

static void drain_expired(struct timer *timer)
{
	struct rdma_queue *queue = container_of(timer, struct rdma_queue, drain);
	struct queue_params params = queue->base.params;

	if (!data_drain(queue) && params.control->now < queue->drain_deadline) {
		timer_set(params.control, timer, params.control->now + MSEC);
		return;
	}
	if (queue->requesting)
		queue->abandoned = true;
	else
		queue_free(queue);
	params.events->closed(params.owner);
}

static int queue_open(const struct queue_params *params, struct queue **out)
{
	struct rdma_queue *queue = calloc(1, sizeof(*queue));

	if (!queue)
		return -ENOMEM;
	queue->base =
		(struct queue){.ops = &rdma_transport, .params = *params, .loop = params->control};
	data_init(queue);
	timer_init(&queue->drain, drain_expired);
	task_init(&queue->start, connect_start);
	loop_defer(params->control, &queue->start);
	*out = &queue->base;
	return 0;
}

static void queue_close(struct queue *base)
{
	struct rdma_queue *queue = rdma_queue_of(base);
	struct loop *control = base->params.control;

	task_cancel(&queue->start);
	if (queue->lookup)
		queue->lookup->waiter = NULL;
	if (queue->qp && !queue->requesting)
		rdma_disconnect(queue->id);
	queue->drain_deadline = control->now + DRAIN_LIMIT;
	timer_set(control, &queue->drain, control->now);
}

const struct transport_ops rdma_transport = {
	.name = "rdma",
	.pins_memory = true,
	.required_sgls = SGLS_KEYED,
	.open = queue_open,
	.detach = data_detach,
	.attach = data_attach,
	.submit = data_submit,
	.stop = data_stop,
	.close = queue_close,
};
