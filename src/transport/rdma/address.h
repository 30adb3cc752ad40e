/* Turns a path's names into the two addresses that the connection manager wants. */
#pragma once

#include <sys/socket.h>

#include "config/config.h"

struct route {
	struct sockaddr_storage target;
	struct sockaddr_storage source; /* AF_UNSPEC: let the kernel choose */
};

#define LOOKUP_ROUTES 16

struct lookup {
	const struct path_config *path;
	struct route routes[LOOKUP_ROUTES]; /* one for each address of the target's name */
	unsigned count;
	char error[512]; /* why count is 0 */
};

/* Fills in what follows `path`. It can block. */
void address_lookup(struct lookup *lookup);
int address_port_space(const struct path_config *path);

#define NO_DEVICE_REASON                                                                  \
	"this host has no RDMA device; check `rdma link`, that the modules rdma_ucm and " \
	"ib_uverbs are loaded and ibverbs-providers is installed, or use transport \"tcp\""
