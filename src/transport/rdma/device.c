#include "transport/rdma/device.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

#include "base/log.h"

struct device {
	struct list link;
	struct ibv_context *context; /* librdmacm's, kept open by the IDs of the queues */
	struct loop *loop;
	struct watch watch;
	struct list queues;
};

static struct list devices = {&devices, &devices};

/* Without this, libibverbs refuses to free the objects of a device that was removed. */
__attribute__((constructor)) static void allow_destroy_after_removal(void)
{
	setenv("RDMAV_ALLOW_DISASSOC_DESTROY", "1", 0);
}

static bool concerns(const struct ibv_async_event *event, const struct rdma_queue *queue)
{
	switch (event->event_type) {
	case IBV_EVENT_QP_FATAL:
	case IBV_EVENT_QP_REQ_ERR:
	case IBV_EVENT_QP_ACCESS_ERR:
	case IBV_EVENT_PATH_MIG_ERR:
		return event->element.qp == queue->qp;
	case IBV_EVENT_CQ_ERR:
		return event->element.cq == queue->cq;
	case IBV_EVENT_PORT_ERR:
		return event->element.port_num == queue->id->port_num;
	case IBV_EVENT_DEVICE_FATAL:
		return true;
	default:
		return false; /* needs no action, or is about objects that we never create */
	}
}

/* Returns 0 if there was an event, and -EAGAIN if there was none. */
static int take_event(struct device *device)
{
	const char *name = ibv_get_device_name(device->context->device);
	struct ibv_async_event event;

	if (ibv_get_async_event(device->context, &event) != 0)
		return errno ? -errno : -EIO;
	log_debug("RDMA device %s: %s", name, ibv_event_type_str(event.event_type));
	list_for_each(struct rdma_queue, queue, &device->queues, device_link)
		if (concerns(&event, queue))
			queue_fail(queue, "RDMA device %s reports: %s", name,
				   ibv_event_type_str(event.event_type));
	ibv_ack_async_event(&event);
	return 0;
}

static void event_ready(struct watch *watch, uint32_t events)
{
	struct device *device = container_of(watch, struct device, watch);
	int error = take_event(device);

	if (!error || (error == -EAGAIN && !(events & (EPOLLERR | EPOLLHUP))))
		return;
	loop_unwatch(device->loop, watch);
	list_for_each(struct rdma_queue, queue, &device->queues, device_link)
		queue_fail(queue, "RDMA device %s was removed", queue->device_name);
}

static int device_new(struct device **out, struct ibv_context *context, struct loop *loop)
{
	struct device *device = calloc(1, sizeof(*device));

	if (!device)
		return -ENOMEM;

	int error = fcntl(context->async_fd, F_SETFL, O_NONBLOCK) < 0 ? -errno : 0;

	if (!error)
		error = loop_watch(loop, &device->watch, context->async_fd, EPOLLIN, event_ready);
	if (error) {
		free(device);
		return error;
	}
	device->context = context;
	device->loop = loop;
	list_init(&device->queues);
	list_append(&devices, &device->link);
	*out = device;
	return 0;
}

int device_join(struct rdma_queue *queue)
{
	list_for_each(struct device, device, &devices, link)
		if (device->context == queue->id->verbs)
			queue->device = device;
	if (!queue->device) {
		int error =
			device_new(&queue->device, queue->id->verbs, queue->base.params.control);

		if (error)
			return error;
	}
	/*
	 * librdmacm keeps a device open, so its events pile up while no queue watches. A port error
	 * among them is older than this connection, which has just been made through that port.
	 */
	while (take_event(queue->device) == 0)
		;
	list_append(&queue->device->queues, &queue->device_link);
	return 0;
}

void device_leave(struct rdma_queue *queue)
{
	struct device *device = queue->device;

	if (!device)
		return;
	list_remove(&queue->device_link);
	queue->device = NULL;
	if (!list_empty(&device->queues))
		return;
	loop_unwatch(device->loop, &device->watch);
	list_remove(&device->link);
	free(device);
}
