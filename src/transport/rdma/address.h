/* Turns a path's names into the two addresses that the connection manager wants. */
#pragma once

#include <sys/socket.h>

#include "base/offload.h"
#include "config/config.h"

struct route {
	struct sockaddr_storage target;
	struct sockaddr_storage source; /* AF_UNSPEC: let the kernel choose */
};

/* An offloaded job. */
struct lookup {
	struct offload job;
	struct path_config path;
	unsigned attempt;
	void *waiter; /* NULL once the queue has closed */
	struct route route;
	char error[512]; /* empty on success */
};

void lookup_run(struct offload *job);
int address_port_space(const struct path_config *path);

#define NO_DEVICE_REASON                                                                  \
	"this host has no RDMA device; check `rdma link`, that the modules rdma_ucm and " \
	"ib_uverbs are loaded and ibverbs-providers is installed, or use transport \"tcp\""
