/*
 * The connection manager's side of a queue. Each queue has an event channel of its own, which is
 * destroyed with its ID, so no event can outlive the ID.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "transport/rdma/device.h"
#include "wire/rdma.h"

#define RESOLVE_TIMEOUT_MS 3000
#define MOST_RETRIES 7
#define NOTHING_LISTENS                                                                        \
	"nothing listens there for RDMA; check traddr, trsvcid and that the target's port is " \
	"enabled"

/* Reasons of the InfiniBand connection manager (IBTA volume 1, 12.6.7.2). */
enum {
	REJECT_NO_RESOURCES = 3,
	REJECT_NO_SERVICE = 8,
	REJECT_STALE = 10
};

static bool wanted(const struct rdma_queue *queue)
{
	return !queue->reported && !atomic_load(&queue->stopped);
}

void connect_fail(struct rdma_queue *queue, const char *format, ...)
{
	char reason[512];
	va_list arguments;

	if (!wanted(queue))
		return;
	queue->reported = true;
	va_start(arguments, format);
	vsnprintf(reason, sizeof(reason), format, arguments);
	va_end(arguments);
	queue->base.params.events->failed(&queue->base, reason);
}

static const char *reject_words(const struct rdma_cm_event *event)
{
	static const char *const words[] = {
		[1] = "the private data has the wrong length",
		[2] = "it does not know the record format",
		[3] = "the queue ID is invalid",
		[4] = "the send queue size is invalid; lower queue_size",
		[5] = "the receive queue size is invalid; lower queue_size",
		[6] = "it has no resources left; lower queue_size or nr_io_queues",
		[7] = "the inbound RDMA READ depth is invalid",
		[8] = "the outbound RDMA READ depth is invalid",
		[9] = "the controller ID is invalid",
	};
	const struct rdma_conn_param *answer = &event->param.conn;
	struct cm_reject reject = {0};

	if (answer->private_data && answer->private_data_len >= sizeof(reject))
		memcpy(&reject, answer->private_data, sizeof(reject));

	unsigned status = le16toh(reject.status);

	if (status && status < ARRAY_SIZE(words))
		return words[status];
	if (event->status == REJECT_NO_RESOURCES)
		return "its device has no resources left";
	if (event->status == REJECT_STALE)
		return "it still remembers an earlier connection";
	return "it gave no reason; see its log";
}

static void rejected(struct rdma_queue *queue, const struct rdma_cm_event *event)
{
	/* iWARP has no such reasons: it passes on the error of its TCP connection. */
	if (event->status == REJECT_NO_SERVICE ||
	    (event->status == -ECONNREFUSED && !event->param.conn.private_data_len))
		connect_fail(queue, NOTHING_LISTENS);
	else
		connect_fail(queue, "the target rejected the connection (reason %d): %s",
			     event->status, reject_words(event));
}

static void address_resolved(struct rdma_queue *queue)
{
	const struct path_config *path = queue->base.params.path;
	const char *device = ibv_get_device_name(queue->id->verbs->device);
	uint8_t tos = (uint8_t)path->tos;

	if (path->device[0] && strcmp(device, path->device) != 0)
		connect_fail(queue,
			     "the route leads through RDMA device %s, not %s; check device "
			     "and host_traddr",
			     device, path->device);
	else if (path->tos >= 0 && rdma_set_option(queue->id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS,
						   &tos, sizeof(tos)) < 0)
		connect_fail(queue, "cannot set tos: %s", strerror(errno));
	else if (rdma_resolve_route(queue->id, RESOLVE_TIMEOUT_MS) < 0)
		connect_fail(queue, "cannot resolve the RDMA route: %s", strerror(errno));
}

/* Off the loop, because siw makes its TCP connection within the call, for minutes if need be. */
static void send_request(struct offload *job)
{
	struct rdma_queue *queue = container_of(job, struct rdma_queue, request);
	const struct queue_params *params = &queue->base.params;
	struct cm_request request = {
		.qid = htole16(params->qid),
		.hrqsize = htole16(queue->base.entries),
		.hsqsize = htole16(queue->base.entries - 1),
		.cntlid = htole16(params->qid ? params->cntlid : 0),
	};
	/* Only the target issues RDMA READs, as many at once as we can answer. */
	struct rdma_conn_param offer = {
		.private_data = &request,
		.private_data_len = sizeof(request),
		.responder_resources = min_u64(queue->device->limits.max_qp_rd_atom, UINT8_MAX - 1),
		.flow_control = 1,
		.retry_count = MOST_RETRIES,
		.rnr_retry_count = MOST_RETRIES,
	};

	queue->request_error = rdma_connect(queue->id, &offer) < 0 ? errno : 0;
}

static void cm_ready(struct watch *watch, uint32_t events);

static int watch_channel(struct rdma_queue *queue)
{
	return loop_watch(queue->base.params.control, &queue->cm_watch, queue->channel->fd, EPOLLIN,
			  cm_ready);
}

static void request_sent(struct offload *job)
{
	struct rdma_queue *queue = container_of(job, struct rdma_queue, request);
	int error = queue->request_error;

	queue->requesting = false;
	if (queue->abandoned) {
		queue_free(queue);
		return;
	}
	if (!error && wanted(queue))
		error = -watch_channel(queue);
	if (error == ECONNREFUSED)
		connect_fail(queue, NOTHING_LISTENS);
	else if (error)
		connect_fail(queue, "the connection request failed: %s", strerror(error));
}

static void route_resolved(struct rdma_queue *queue)
{
	struct loop *control = queue->base.params.control;

	if (verbs_create(queue) < 0)
		return;
	loop_unwatch(control, &queue->cm_watch);

	int error = offload_start(control, &queue->request, send_request, request_sent);

	queue->requesting = !error;
	if (error)
		connect_fail(queue, "cannot start the connection request: %s", strerror(-error));
}

static void established(struct rdma_queue *queue, const struct rdma_conn_param *answer)
{
	struct cm_accept accept = {0};

	if (answer->private_data && answer->private_data_len >= sizeof(accept))
		memcpy(&accept, answer->private_data, sizeof(accept));
	if (le16toh(accept.crqsize) >= 2)
		queue->base.entries = min_u64(queue->base.entries, le16toh(accept.crqsize));
	/* The target sends nothing before Connect, so this is early enough. */
	data_post_receives(queue);
	data_attach(&queue->base, queue->base.params.control);
	queue->base.params.events->connected(&queue->base);
}

static void unresolved(struct rdma_queue *queue, int error)
{
	if (error == ENODEV)
		connect_fail(queue, "no RDMA device leads to that address; check traddr, "
				    "host_traddr and `rdma link`");
	else
		connect_fail(queue,
			     "the address cannot be reached over RDMA: %s; check traddr, "
			     "host_traddr, `ip route` and `rdma link`",
			     strerror(error));
}

static void handle(struct rdma_queue *queue, const struct rdma_cm_event *event)
{
	switch (event->event) {
	case RDMA_CM_EVENT_ADDR_RESOLVED:
		address_resolved(queue);
		break;
	case RDMA_CM_EVENT_ROUTE_RESOLVED:
		route_resolved(queue);
		break;
	case RDMA_CM_EVENT_ESTABLISHED:
		established(queue, &event->param.conn);
		break;
	case RDMA_CM_EVENT_REJECTED:
		rejected(queue, event);
		break;
	case RDMA_CM_EVENT_ADDR_ERROR:
	case RDMA_CM_EVENT_ROUTE_ERROR:
		unresolved(queue, -event->status);
		break;
	case RDMA_CM_EVENT_UNREACHABLE:
		connect_fail(queue, "the target does not answer; check traddr and the network");
		break;
	case RDMA_CM_EVENT_DISCONNECTED:
	case RDMA_CM_EVENT_TIMEWAIT_EXIT:
		connect_fail(queue, "the target closed the connection");
		break;
	case RDMA_CM_EVENT_ADDR_CHANGE:
		connect_fail(queue, "the local address moved to another device");
		break;
	case RDMA_CM_EVENT_DEVICE_REMOVAL:
		connect_fail(queue, "the RDMA device was removed");
		break;
	default:
		connect_fail(queue, "the connection failed: %s, status %d",
			     rdma_event_str(event->event), event->status);
	}
}

static void cm_ready(struct watch *watch, uint32_t events)
{
	struct rdma_queue *queue = container_of(watch, struct rdma_queue, cm_watch);
	struct rdma_cm_event *event;

	if (rdma_get_cm_event(queue->channel, &event) < 0) {
		if (errno != EAGAIN)
			connect_fail(queue, "the connection manager failed: %s", strerror(errno));
		return;
	}
	if (wanted(queue))
		handle(queue, event);
	rdma_ack_cm_event(event);
}

static int create_id(struct rdma_queue *queue)
{
	const struct queue_params *params = &queue->base.params;

	queue->channel = rdma_create_event_channel();
	if (!queue->channel || fcntl(queue->channel->fd, F_SETFL, O_NONBLOCK) < 0 ||
	    rdma_create_id(queue->channel, &queue->id, NULL, address_port_space(params->path)) < 0)
		return -errno;
	return watch_channel(queue);
}

static void resolve_address(struct rdma_queue *queue)
{
	struct route *route = &queue->route;
	struct sockaddr *source =
		route->source.ss_family ? (struct sockaddr *)&route->source : NULL;
	int error = create_id(queue);

	if (error == -ENODEV || error == -ENOENT)
		connect_fail(queue, NO_DEVICE_REASON);
	else if (error)
		connect_fail(queue, "cannot use the RDMA connection manager: %s", strerror(-error));
	else if (rdma_resolve_addr(queue->id, source, (struct sockaddr *)&route->target,
				   RESOLVE_TIMEOUT_MS) < 0)
		unresolved(queue, errno);
}

static void lookup_done(struct offload *job)
{
	struct lookup *lookup = container_of(job, struct lookup, job);
	struct rdma_queue *queue = lookup->waiter;

	if (queue) {
		queue->lookup = NULL;
		queue->route = lookup->route;
		if (lookup->error[0])
			connect_fail(queue, "%s", lookup->error);
		else if (wanted(queue))
			resolve_address(queue);
	}
	explicit_bzero(&lookup->path, sizeof(lookup->path));
	free(lookup);
}

void connect_start(struct task *start)
{
	struct rdma_queue *queue = container_of(start, struct rdma_queue, start);
	const struct queue_params *params = &queue->base.params;

	if (params->admin) {
		queue->route = rdma_queue_of(params->admin)->route;
		resolve_address(queue);
		return;
	}

	struct lookup *lookup = malloc(sizeof(*lookup));
	int error = -ENOMEM;

	if (lookup) {
		*lookup = (struct lookup){
			.path = *params->path, .attempt = params->attempt, .waiter = queue};
		error = offload_start(params->control, &lookup->job, lookup_run, lookup_done);
	}
	if (error) {
		free(lookup);
		connect_fail(queue, "cannot start to resolve the address: %s", strerror(-error));
		return;
	}
	queue->lookup = lookup;
}
