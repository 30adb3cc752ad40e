/* The devices in use, and their asynchronous events. All on the control loop. */
#pragma once

#include "transport/rdma/queue.h"

struct device {
	struct list link;
	struct ibv_context *context; /* librdmacm's, kept open by the IDs of the queues */
	struct ibv_device_attr limits;
	struct loop *loop;
	struct watch watch;
	struct list queues;
};

/* Sets queue->device to the device that the queue's ID is bound to. */
int device_join(struct rdma_queue *queue);
void device_leave(struct rdma_queue *queue);
