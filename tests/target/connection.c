/* The life of a connection. Its task sends what the pass has queued, and does all teardown. */
#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

#include "command.h"

static void discard_input(struct connection *connection)
{
	ssize_t length = recv(connection->watch.fd, NULL, MIB, MSG_TRUNC);

	if (!length || (length < 0 && errno != EAGAIN))
		connection_close(connection, false);
}

static void socket_ready(struct watch *watch, uint32_t events)
{
	struct connection *connection = container_of(watch, struct connection, watch);

	/* What a host sent before it reset the connection stays unread, as if lost on the way. */
	if (events & (EPOLLERR | EPOLLHUP))
		connection_close(connection, true);
	if (events & EPOLLOUT)
		loop_defer(&target.loop, &connection->task);
	if (events & EPOLLIN && connection->awaits_close)
		discard_input(connection);
	else if (events & EPOLLIN && !connection->closing)
		receive_some(connection);
}

static void watch_for(struct connection *connection, uint32_t events)
{
	struct watch *watch = &connection->watch;
	int error = 0;

	if (events == connection->events)
		return;
	if (!events)
		loop_unwatch(&target.loop, watch);
	else if (connection->events)
		error = loop_rewatch(&target.loop, watch, events);
	else
		error = loop_watch(&target.loop, watch, watch->fd, events, socket_ready);
	connection->events = events;
	if (error)
		connection_close(connection, true);
}

static void leave_controller(struct connection *connection)
{
	struct controller *controller = connection->controller;

	while (!list_empty(&connection->commands))
		command_free(list_take(&connection->commands, struct command, link));
	if (!controller)
		return;
	if (!connection->qid && controller->shutdown_polls)
		connection_violation(connection, "the admin queue closed during the shutdown");
	counters_add(&(struct place){connection->port, controller->subsystem, NULL},
		     connection->qid ? COUNT_IO_QUEUES : COUNT_CONTROLLERS, -1);
	controller->queues[connection->qid] = NULL;
	connection->controller = NULL;
	if (!connection->qid)
		controller_disconnect(controller);
	controller_put(controller);
}

static void destroy(struct connection *connection)
{
	if (connection->reset)
		setsockopt(connection->watch.fd, SOL_SOCKET, SO_LINGER,
			   &(struct linger){.l_onoff = 1}, sizeof(struct linger));
	watch_for(connection, 0);
	close(connection->watch.fd);
	counters_add(&(struct place){.port = connection->port}, COUNT_CONNECTIONS, -1);
	list_remove(&connection->link);
	task_cancel(&connection->task);
	send_destroy(connection);
	free(connection);
}

static void run(struct task *task)
{
	struct connection *connection = container_of(task, struct connection, task);
	bool silent = connection->port->state == PORT_SILENT;
	int error = silent || connection->reset ? 0 : send_flush(connection);

	if (error && error != -EAGAIN) {
		connection->closing = true;
		connection->awaits_close = false;
	}
	if (connection->closing)
		leave_controller(connection);
	/* On a silent port even the end of a connection goes unseen. */
	if (connection->closing && !connection->awaits_close && !silent)
		destroy(connection);
	else
		watch_for(connection, silent ? 0 : EPOLLIN | (error ? EPOLLOUT : 0));
}

void connection_create(struct port *port, int fd)
{
	struct connection *connection = allocate(sizeof(*connection));

	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
	connection->port = port;
	connection->watch.fd = fd;
	connection->flow_control = true;
	connection->entries = 2;
	list_init(&connection->commands);
	list_append(&port->connections, &connection->link);
	task_init(&connection->task, run);
	counters_add(&(struct place){.port = port}, COUNT_ACCEPTED, 1);
	counters_add(&(struct place){.port = port}, COUNT_CONNECTIONS, 1);
	connection_update(connection);
}

void connection_update(struct connection *connection)
{
	if (connection->port->state == PORT_SILENT && connection->events) {
		loop_unwatch(&target.loop, &connection->watch);
		connection->events = 0;
	}
	loop_defer(&target.loop, &connection->task);
}

void connection_close(struct connection *connection, bool reset)
{
	connection->closing = true;
	connection->awaits_close = false;
	connection->reset |= reset;
	loop_defer(&target.loop, &connection->task);
}

void connection_violation(struct connection *connection, const char *what)
{
	struct controller *controller = connection->controller;

	log_warning("port %u, queue %u: violation: %s", connection->port->number, connection->qid,
		    what);
	counters_add(
		&(struct place){connection->port, controller ? controller->subsystem : NULL, NULL},
		COUNT_VIOLATIONS, 1);
}

void connection_terminate(struct connection *connection, enum pdu_fault fault)
{
	struct pdu_term term = {
		.header = {.type = PDU_C2H_TERM,
			   .hlen = sizeof(term),
			   .plen = htole32(sizeof(term))},
		.fes = htole16(fault),
	};

	send_bytes(connection, &term, sizeof(term));
	connection_close(connection, false);
	/* Linux may act on the end of the stream before it has read the request. */
	connection->awaits_close = true;
}
