#include "transport/tcp/dial.h"

#include <errno.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/offload.h"
#include "base/text.h"

/* Holds copies of the names, since it may outlive the dial and its path. */
struct lookup {
	struct offload job;
	struct dial *dial; /* NULL once nobody waits */
	char remote[CONFIG_ADDRESS_SIZE], local[CONFIG_ADDRESS_SIZE], port[8];
	int family;
	struct routes routes;
	char reason[DIAL_REASON_SIZE];
};

void socket_abort(int fd)
{
	/* close alone would leave the connection running while a forked child shares it. */
	const struct sockaddr nowhere = {.sa_family = AF_UNSPEC};

	(void)connect(fd, &nowhere, sizeof(nowhere));
	close(fd);
}

static bool find_addresses(struct lookup *lookup, const char *key, const char *name,
			   const char *port, int flags, struct addrinfo **list)
{
	const struct addrinfo hints = {
		.ai_family = lookup->family,
		.ai_socktype = SOCK_STREAM,
		.ai_flags = flags | AI_NUMERICSERV,
	};
	int error = getaddrinfo(name, port, &hints, list);

	if (error)
		text_format(lookup->reason, sizeof(lookup->reason),
			    "cannot resolve %s: %s; check its spelling%s", key,
			    error == EAI_SYSTEM ? strerror(errno) : gai_strerror(error),
			    lookup->family == AF_UNSPEC ? "" : " and adrfam");
	return !error;
}

static void pair_addresses(struct routes *routes, const struct addrinfo *remote,
			   const struct addrinfo *locals)
{
	for (; remote && routes->count < DIAL_MAX_ROUTES; remote = remote->ai_next) {
		const struct addrinfo *local = locals;

		while (local && local->ai_family != remote->ai_family)
			local = local->ai_next;
		if ((locals && !local) || remote->ai_addrlen > sizeof(union socket_address))
			continue;

		struct route *route = &routes->list[routes->count++];

		memcpy(&route->remote, remote->ai_addr, remote->ai_addrlen);
		if (local)
			memcpy(&route->local, local->ai_addr, local->ai_addrlen);
	}
}

/* Returns whether both names were found. Leaves a reason unless there is a route. */
static bool resolve(struct lookup *lookup, int flags)
{
	struct addrinfo *remotes, *locals = NULL;

	if (!find_addresses(lookup, "traddr", lookup->remote, lookup->port, flags, &remotes))
		return false;

	bool found = !lookup->local[0] ||
		     find_addresses(lookup, "host_traddr", lookup->local, NULL, flags, &locals);

	if (found) {
		pair_addresses(&lookup->routes, remotes, locals);
		if (!lookup->routes.count)
			text_copy(lookup->reason, sizeof(lookup->reason),
				  "traddr and host_traddr are not of the same address family");
		if (locals)
			freeaddrinfo(locals);
	}
	freeaddrinfo(remotes);
	return found;
}

static const char *connect_advice(int error)
{
	switch (error) {
	case ETIMEDOUT:
		return "; check the address, the network and any firewall";
	case EHOSTUNREACH:
	case ENETUNREACH:
		return "; check the address, the link and the routing table";
	case EACCES:
	case EPERM:
		return "; check this host's firewall and security policy";
	case EINVAL:
		return "; a link-local address needs %interface or host_iface, and host_traddr "
		       "must be able to reach the target";
	default:
		return "";
	}
}

static void explain_connect(char reason[DIAL_REASON_SIZE], int error)
{
	if (error == ECONNREFUSED)
		text_copy(reason, DIAL_REASON_SIZE,
			  "connection refused: nothing listens there; check traddr and trsvcid, "
			  "and that the target is running and has a TCP port");
	else
		text_format(reason, DIAL_REASON_SIZE, "%s%s", strerror(error),
			    connect_advice(error));
}

static int set_option(int fd, int level, int name, int value)
{
	return setsockopt(fd, level, name, &value, sizeof(value));
}

static socklen_t address_size(const union socket_address *address)
{
	return address->any.sa_family == AF_INET ? sizeof(address->ipv4) : sizeof(address->ipv6);
}

/* Returns NULL, or the step that failed with errno set. */
static const char *prepare_socket(int fd, const struct path_config *path, const struct route *route)
{
	/* Set before connecting, so that even a crash discards writes that are still in the socket.
	 */
	const struct linger reset = {.l_onoff = 1, .l_linger = 0};
	bool ipv4 = route->remote.any.sa_family == AF_INET;

	if (setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset)) < 0 ||
	    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1) < 0)
		return "set the socket's options";
	if (path->tos >= 0 && (set_option(fd, IPPROTO_IP, IP_TOS, path->tos) < 0 ||
			       (!ipv4 && set_option(fd, IPPROTO_IPV6, IPV6_TCLASS, path->tos) < 0)))
		return "set tos";
	if (path->host_iface[0] && setsockopt(fd, SOL_SOCKET, SO_BINDTODEVICE, path->host_iface,
					      (socklen_t)strlen(path->host_iface)) < 0)
		return "use host_iface, which must be an interface of this host";
	if (route->local.any.sa_family != AF_UNSPEC &&
	    bind(fd, &route->local.any, address_size(&route->local)) < 0)
		return "use host_traddr, which must be an address of this host";
	return NULL;
}

static void socket_ready(struct watch *watch, uint32_t events);

static bool start_connecting(struct dial *dial, char reason[DIAL_REASON_SIZE])
{
	const union socket_address *remote = &dial->route.remote;
	int fd = socket(remote->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	const char *step =
		fd < 0 ? "create a socket" : prepare_socket(fd, dial->path, &dial->route);

	if (step) {
		text_format(reason, DIAL_REASON_SIZE, "cannot %s: %s", step, strerror(errno));
	} else if (connect(fd, &remote->any, address_size(remote)) < 0 && errno != EINPROGRESS) {
		explain_connect(reason, errno);
	} else {
		int error = loop_watch(dial->loop, &dial->watch, fd, EPOLLOUT, socket_ready);

		if (!error)
			return true;
		dial->watch.fd = -1;
		text_format(reason, DIAL_REASON_SIZE, "cannot watch a socket: %s",
			    strerror(-error));
	}
	if (fd >= 0)
		close(fd);
	return false;
}

/* Tries the next address. If none is left, fails with `reason`. */
static void try_next(struct dial *dial, char reason[DIAL_REASON_SIZE])
{
	while (dial->tried < dial->routes.count) {
		dial->route = dial->routes.list[(dial->first + dial->tried++) % dial->routes.count];
		if (start_connecting(dial, reason))
			return;
	}
	dial->failed(dial, reason);
}

static void socket_ready(struct watch *watch, uint32_t events)
{
	struct dial *dial = container_of(watch, struct dial, watch);
	int fd = watch->fd, error;
	socklen_t size = sizeof(error);
	char reason[DIAL_REASON_SIZE];

	if (getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size) < 0)
		error = errno;
	loop_unwatch(dial->loop, watch);
	watch->fd = -1;
	if (!error) {
		dial->connected(dial, fd);
		return;
	}
	close(fd);
	explain_connect(reason, error);
	try_next(dial, reason);
}

static void finish_lookup(struct offload *job)
{
	struct lookup *lookup = container_of(job, struct lookup, job);
	struct dial *dial = lookup->dial;

	if (dial) {
		dial->lookup = NULL;
		dial->routes = lookup->routes;
		try_next(dial, lookup->reason);
	}
	free(lookup);
}

static void resolve_names(struct offload *job)
{
	resolve(container_of(job, struct lookup, job), 0);
}

void dial_init(struct dial *dial, struct loop *loop, const struct path_config *path,
	       void (*connected)(struct dial *, int), void (*failed)(struct dial *, const char *))
{
	*dial = (struct dial){
		.loop = loop,
		.path = path,
		.connected = connected,
		.failed = failed,
		.watch.fd = -1,
	};
}

void dial_start(struct dial *dial, unsigned first)
{
	const struct path_config *path = dial->path;
	struct lookup *lookup = calloc(1, sizeof(*lookup));

	if (!lookup) {
		dial->failed(dial, "out of memory");
		return;
	}
	dial->first = first;
	dial->tried = 0;
	dial->lookup = lookup;
	lookup->dial = dial;
	lookup->family = path->adrfam == ADRFAM_IPV4   ? AF_INET
			 : path->adrfam == ADRFAM_IPV6 ? AF_INET6
						       : AF_UNSPEC;
	text_copy(lookup->remote, sizeof(lookup->remote), path->traddr);
	text_copy(lookup->local, sizeof(lookup->local), path->host_traddr);
	text_copy(lookup->port, sizeof(lookup->port), path->trsvcid);

	if (!resolve(lookup, AI_NUMERICHOST)) {
		int error = offload_start(dial->loop, &lookup->job, resolve_names, finish_lookup);

		if (!error)
			return;
		text_format(lookup->reason, sizeof(lookup->reason),
			    "cannot start a thread to resolve the name: %s", strerror(-error));
	}
	finish_lookup(&lookup->job);
}

void dial_route(struct dial *dial, const struct route *route)
{
	char reason[DIAL_REASON_SIZE];

	dial->routes.list[0] = *route;
	dial->routes.count = 1;
	dial->tried = 0;
	try_next(dial, reason);
}

void dial_cancel(struct dial *dial)
{
	if (dial->lookup)
		dial->lookup->dial = NULL;
	dial->lookup = NULL;
	if (dial->watch.fd >= 0) {
		loop_unwatch(dial->loop, &dial->watch);
		socket_abort(dial->watch.fd);
	}
	dial->watch.fd = -1;
}
