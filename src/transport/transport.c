#include "transport/transport.h"

/* Alone in its object file, so that a simulation can link a transport of its own. */
const struct transport_ops *transport_for(const struct path_config *path)
{
	return path->transport == TRANSPORT_RDMA ? &rdma_transport : &tcp_transport;
}
