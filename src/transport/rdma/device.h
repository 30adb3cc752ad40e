/* The asynchronous events of the devices in use. All on the control loop. */
#pragma once

#include "transport/rdma/queue.h"

/* From now on, events that concern this connected queue fail it. */
int device_join(struct rdma_queue *queue);
void device_leave(struct rdma_queue *queue);
