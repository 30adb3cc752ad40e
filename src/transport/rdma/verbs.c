/* Creates and destroys a queue's verbs objects, each as large as all sides allow. */
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "transport/rdma/device.h"

/* For each entry: a send, a bind or later an invalidation, and one that nobody waits for. */
#define SENDS_PER_ENTRY 3
#define COMPLETIONS_PER_ENTRY (SENDS_PER_ENTRY + 1)

#define SOFT_ROCE_VENDOR 0xffffff
/* Soft-RoCE (Linux 6.12) passes on the kernel's own value for IBV_WC_WITH_INV. */
#define SOFT_ROCE_WITH_INV 0x4

static int fail(struct rdma_queue *queue, const char *what, int error)
{
	const char *device = ibv_get_device_name(queue->id->verbs->device);
	struct rlimit limit;

	if ((error == -ENOMEM || error == -EPERM || error == -EAGAIN) &&
	    getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY)
		connect_fail(
			queue,
			"cannot %s on %s: the locked-memory limit of %ju KiB is too low; raise "
			"it with `ulimit -l` or LimitMEMLOCK= (8 MiB works, 32 MiB a target is "
			"best)",
			what, device, (uintmax_t)limit.rlim_cur / KIB);
	else
		connect_fail(queue, "cannot %s on %s: %s", what, device, strerror(-error));
	return error ? error : -EIO;
}

static int create_queue_pair(struct rdma_queue *queue)
{
	struct ibv_context *context = queue->id->verbs;
	unsigned entries = queue->base.entries;
	int vector = (int)(queue->base.params.thread % max_u64(1, context->num_comp_vectors));

	queue->completions = ibv_create_comp_channel(context);
	if (!queue->completions || fcntl(queue->completions->fd, F_SETFL, O_NONBLOCK) < 0)
		return fail(queue, "create a completion channel", -errno);
	queue->cq = ibv_create_cq(context, (int)(entries * COMPLETIONS_PER_ENTRY), NULL,
				  queue->completions, vector);
	if (!queue->cq)
		return fail(queue, "create a completion queue", -errno);

	struct ibv_qp_init_attr wanted = {
		.send_cq = queue->cq,
		.recv_cq = queue->cq,
		.qp_type = IBV_QPT_RC,
		.cap = {.max_send_wr = entries * SENDS_PER_ENTRY,
			.max_recv_wr = entries,
			.max_send_sge = min_u64(2, queue->device->limits.max_sge),
			.max_recv_sge = 1,
			.max_inline_data = sizeof(struct sqe)},
	};
	struct ibv_qp_init_attr agreed = wanted;

	/* Verbs has no way to ask for the inline limit but to try. */
	if (rdma_create_qp(queue->id, queue->pd, &agreed) < 0) {
		agreed = wanted;
		agreed.cap.max_inline_data = 0;
		if (rdma_create_qp(queue->id, queue->pd, &agreed) < 0)
			return fail(queue, "create a queue pair", -errno);
	}
	queue->qp = queue->id->qp;
	queue->send_inline = agreed.cap.max_inline_data >= sizeof(struct sqe);
	queue->capsule_data = agreed.cap.max_send_sge >= 2 ? queue->base.params.capsule_data : 0;
	return 0;
}

static int create_rings(struct rdma_queue *queue)
{
	unsigned entries = queue->base.entries;

	queue->rings_size = entries * (sizeof(struct sqe) + sizeof(struct cqe));
	queue->rings = pinnable_alloc(queue->rings_size);
	queue->requests = calloc(entries, sizeof(*queue->requests));
	queue->receives = calloc(entries, sizeof(*queue->receives));
	if (!queue->rings || !queue->requests || !queue->receives)
		return fail(queue, "allocate a queue", -ENOBUFS);
	queue->capsules = queue->rings;
	queue->responses = (struct cqe *)(queue->capsules + entries);
	queue->rings_mr =
		ibv_reg_mr(queue->pd, queue->rings, queue->rings_size, IBV_ACCESS_LOCAL_WRITE);
	return queue->rings_mr ? 0 : fail(queue, "register memory", -errno);
}

static int create_pool(struct rdma_queue *queue, const struct ibv_port_attr *port)
{
	const struct queue_params *params = &queue->base.params;
	const struct ibv_device_attr *limits = &queue->device->limits;
	unsigned type_2 = IBV_DEVICE_MEM_WINDOW_TYPE_2A | IBV_DEVICE_MEM_WINDOW_TYPE_2B;
	struct pool_shape shape = {
		.memory = params->memory,
		.depth = queue->base.entries - 1,
		.max_transfer = params->max_transfer,
		.windows = params->path->memory_windows && limits->max_mw > 0 &&
			   (limits->device_cap_flags & type_2),
	};

	/* Some iWARP drivers leave max_msg_sz at 0. */
	while (shape.max_transfer > limits->max_mr_size ||
	       (port->max_msg_sz && shape.max_transfer > port->max_msg_sz))
		shape.max_transfer /= 2;
	if (shape.max_transfer < min_u64(params->max_transfer, POOL_LARGEST_AT_LEAST))
		return fail(queue, "register memory", -EOPNOTSUPP);

	int error = pool_create(&queue->pool, queue->pd, &shape);

	if (error)
		return fail(queue, "register memory", error);
	queue->base.max_transfer = pool_max_transfer(&queue->pool);
	queue->base.peer = (const struct sockaddr *)&queue->route.target;
	queue->base.protection = shape.windows ? "memory windows" : "per-target pool";
	queue->invalidated_flags = IBV_WC_WITH_INV;
	if (limits->vendor_id == SOFT_ROCE_VENDOR)
		queue->invalidated_flags |= SOFT_ROCE_WITH_INV;
	return 0;
}

int verbs_create(struct rdma_queue *queue)
{
	struct ibv_port_attr port;
	int error = device_join(queue);

	if (!error)
		error = -ibv_query_port(queue->id->verbs, queue->id->port_num, &port);
	if (error)
		return fail(queue, "query the limits", error);

	const struct ibv_device_attr *limits = &queue->device->limits;

	queue->base.entries = min_u64(queue->base.params.entries,
				      min_u64(limits->max_qp_wr / SENDS_PER_ENTRY,
					      limits->max_cqe / COMPLETIONS_PER_ENTRY));
	if (queue->base.entries < 2)
		return fail(queue, "create a queue pair", -EOPNOTSUPP);
	queue->pd = ibv_alloc_pd(queue->id->verbs);
	if (!queue->pd)
		return fail(queue, "create a protection domain", -errno);
	error = create_queue_pair(queue);
	if (!error)
		error = create_rings(queue);
	return error ? error : create_pool(queue, &port);
}

void verbs_destroy(struct rdma_queue *queue)
{
	pool_free_windows(&queue->pool);
	if (queue->qp)
		rdma_destroy_qp(queue->id);
	pool_destroy(&queue->pool);
	if (queue->rings_mr)
		ibv_dereg_mr(queue->rings_mr);
	if (queue->rings)
		munmap(queue->rings, queue->rings_size);
	if (queue->cq)
		ibv_destroy_cq(queue->cq);
	if (queue->completions)
		ibv_destroy_comp_channel(queue->completions);
	if (queue->pd)
		ibv_dealloc_pd(queue->pd);
	free(queue->requests);
	free(queue->receives);
	device_leave(queue);
}
