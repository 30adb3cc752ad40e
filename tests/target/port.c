/* Listeners. */
#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "connection.h"

static void listener_ready(struct watch *watch, uint32_t events)
{
	int fd;

	while ((fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0)
		connection_create(container_of(watch, struct port, listener), fd);
}

/* Leaves the socket bound but not listening. */
static int bind_socket(struct port *port)
{
	struct sockaddr *address = (struct sockaddr *)&port->address;
	int fd = socket(address->sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return -errno;
	if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) < 0 ||
	    bind(fd, address, port->address_size) < 0 ||
	    getsockname(fd, address, &port->address_size) < 0) {
		int error = -errno;

		close(fd);
		return error;
	}
	port->listener.fd = fd;
	return 0;
}

static int parse_address(struct port *port, const char *text)
{
	struct addrinfo hints = {.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV,
				 .ai_socktype = SOCK_STREAM};
	struct addrinfo *found;
	struct words words = {0};
	const char *colon = strrchr(text, ':'), *service = colon ? colon + 1 : text;
	char host[NI_MAXHOST] = "127.0.0.1";

	if (colon && colon > text) {
		int brackets = text[0] == '[' && colon[-1] == ']';

		text_format(host, sizeof(host), "%.*s", (int)(colon - text) - 2 * brackets,
			    text + brackets);
	}
	words_parse_number(&words, "port", service, 0, UINT16_MAX);
	if (!words_done(&words) || getaddrinfo(host, service, &hints, &found))
		return -EINVAL;
	memcpy(&port->address, found->ai_addr, found->ai_addrlen);
	port->address_size = found->ai_addrlen;
	freeaddrinfo(found);
	return 0;
}

int port_add(const char *text)
{
	if (target.port_count == MAX_PORTS)
		return -EMFILE;

	struct port *port = &target.ports[target.port_count];

	port->number = ++target.port_count;
	port->listener.fd = -1;
	list_init(&port->connections);
	memset(port->ana, NVME_ANA_STATE_OPTIMIZED, sizeof(port->ana));

	int error = parse_address(port, text);

	if (!error)
		error = port_set_state(port, PORT_UP);
	if (!error && getnameinfo((struct sockaddr *)&port->address, port->address_size, port->host,
				  sizeof(port->host), port->service, sizeof(port->service),
				  NI_NUMERICHOST | NI_NUMERICSERV))
		error = -EINVAL;
	return error;
}

void port_reset(struct port *port)
{
	list_for_each(struct connection, connection, &port->connections, link)
		connection_close(connection, true);
}

int port_set_state(struct port *port, enum port_state state)
{
	int error = 0;

	if (state == port->state)
		return 0;
	if (port->state == PORT_DOWN) {
		error = port->listener.fd < 0 ? bind_socket(port) : 0;
		if (error || listen(port->listener.fd, SOMAXCONN) < 0)
			return error ? error : -errno;
	}
	if (port->state == PORT_UP)
		loop_unwatch(&target.loop, &port->listener);
	port->state = state;
	if (state == PORT_UP)
		error = loop_watch(&target.loop, &port->listener, port->listener.fd, EPOLLIN,
				   listener_ready);
	if (state == PORT_DOWN) {
		port_reset(port);
		close(port->listener.fd);
		port->listener.fd = -1;
		/* Keeps the kernel from giving the number to a test that runs beside this one. */
		error = bind_socket(port);
	}
	list_for_each(struct connection, connection, &port->connections, link)
		connection_update(connection);
	return error;
}
