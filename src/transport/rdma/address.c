#include "transport/rdma/address.h"

#include <errno.h>
#include <ifaddrs.h>
#include <infiniband/ib.h>
#include <netdb.h>
#include <rdma/rdma_cma.h>
#include <string.h>

#include "base/text.h"

#define lookup_fail(lookup, ...) \
	(text_format((lookup)->error, sizeof((lookup)->error), __VA_ARGS__), -EADDRNOTAVAIL)

int address_port_space(const struct path_config *path)
{
	return path->port_space == PORT_SPACE_IB ? RDMA_PS_IB : RDMA_PS_TCP;
}

static int resolve(struct lookup *lookup, const char *name, const char *service, int family,
		   struct sockaddr_storage *address)
{
	/* Without a service, the name is one of our own. */
	struct rdma_addrinfo *list, hints = {
					    .ai_flags = RAI_NOROUTE | (service ? 0 : RAI_PASSIVE),
					    .ai_family = family,
					    .ai_qp_type = IBV_QPT_RC,
					    .ai_port_space = address_port_space(&lookup->path),
				    };

	if (family != AF_UNSPEC)
		hints.ai_flags |= RAI_FAMILY;
	if (family == AF_IB)
		hints.ai_flags |= RAI_NUMERICHOST;

	int error = rdma_getaddrinfo(name, service ? service : "0", &hints, &list);

	if (error)
		return lookup_fail(lookup, "cannot resolve \"%s\": %s; check %s and adrfam", name,
				   error == -1 ? strerror(errno) : gai_strerror(error),
				   service ? "traddr" : "host_traddr");

	struct rdma_addrinfo *choice = list;

	for (unsigned i = 0; service && i < lookup->attempt % 64; i++)
		choice = choice->ai_next ? choice->ai_next : list;
	if (service)
		memcpy(address, choice->ai_dst_addr, min_u64(choice->ai_dst_len, sizeof(*address)));
	else
		memcpy(address, choice->ai_src_addr, min_u64(choice->ai_src_len, sizeof(*address)));
	rdma_freeaddrinfo(list);
	return 0;
}

/* Binding is the one way to ask that works alike for InfiniBand, RoCE and iWARP. */
static bool belongs_to_device(struct sockaddr *address, const char *device)
{
	struct rdma_cm_id *id;

	if (rdma_create_id(NULL, &id, NULL, RDMA_PS_TCP) < 0)
		return false;

	bool belongs = rdma_bind_addr(id, address) == 0 && id->verbs &&
		       strcmp(ibv_get_device_name(id->verbs->device), device) == 0;

	rdma_destroy_id(id);
	return belongs;
}

static const uint8_t *ip_bytes(const void *address, size_t *length)
{
	if (((const struct sockaddr *)address)->sa_family == AF_INET) {
		*length = sizeof(struct in_addr);
		return (const uint8_t *)&((const struct sockaddr_in *)address)->sin_addr;
	}
	*length = sizeof(struct in6_addr);
	return ((const struct sockaddr_in6 *)address)->sin6_addr.s6_addr;
}

static int common_prefix(const void *a, const void *b)
{
	size_t length;
	const uint8_t *x = ip_bytes(a, &length), *y = ip_bytes(b, &length);
	int bits = 0;

	while ((size_t)bits < length * 8 && !((x[bits / 8] ^ y[bits / 8]) & 0x80 >> bits % 8))
		bits++;
	return bits;
}

/* Of the addresses on the chosen interface or device, the one nearest to the target's. */
static int choose_ip_source(struct lookup *lookup)
{
	const struct path_config *path = &lookup->path;
	struct route *route = &lookup->route;
	int family = route->target.ss_family, best = -1;
	struct ifaddrs *list;

	if (getifaddrs(&list) < 0)
		return lookup_fail(lookup, "cannot list this host's addresses: %s",
				   strerror(errno));
	for (struct ifaddrs *entry = list; entry; entry = entry->ifa_next) {
		if (!entry->ifa_addr || entry->ifa_addr->sa_family != family)
			continue;
		if (path->host_iface[0] && strcmp(entry->ifa_name, path->host_iface) != 0)
			continue;

		int score = common_prefix(entry->ifa_addr, &route->target);

		if (score <= best ||
		    (path->device[0] && !belongs_to_device(entry->ifa_addr, path->device)))
			continue;
		best = score;
		memcpy(&route->source, entry->ifa_addr,
		       family == AF_INET ? sizeof(struct sockaddr_in)
					 : sizeof(struct sockaddr_in6));
	}
	freeifaddrs(list);
	if (best >= 0)
		return 0;
	return lookup_fail(
		lookup, "no %s address belongs to %s \"%s\"; check `ip addr` and `rdma link`",
		family == AF_INET ? "IPv4" : "IPv6", path->device[0] ? "RDMA device" : "interface",
		path->device[0] ? path->device : path->host_iface);
}

static bool first_active_gid(struct ibv_context *context, union ibv_gid *gid)
{
	struct ibv_port_attr port;

	for (uint8_t number = 1; number && ibv_query_port(context, number, &port) == 0; number++)
		if (port.state == IBV_PORT_ACTIVE)
			return ibv_query_gid(context, number, 0, gid) == 0;
	return false;
}

static int choose_gid_source(struct lookup *lookup, struct ibv_context **devices)
{
	struct sockaddr_ib *source = (struct sockaddr_ib *)&lookup->route.source;
	union ibv_gid gid;

	if (!lookup->path.device[0])
		return lookup_fail(lookup, "host_iface cannot choose the source of a GID; "
					   "set device or host_traddr");
	for (; *devices; devices++) {
		if (strcmp(ibv_get_device_name((*devices)->device), lookup->path.device) != 0 ||
		    !first_active_gid(*devices, &gid))
			continue;
		*source = *(struct sockaddr_ib *)&lookup->route.target;
		memcpy(&source->sib_addr, &gid, sizeof(gid));
		source->sib_sid &= htobe64(RDMA_IB_IP_PS_MASK);
		source->sib_sid_mask = htobe64(RDMA_IB_IP_PS_MASK);
		return 0;
	}
	return lookup_fail(lookup,
			   "RDMA device \"%s\" is absent or has no active port; check `rdma link`",
			   lookup->path.device);
}

static int find_route(struct lookup *lookup, struct ibv_context **devices)
{
	static const int families[] = {
		[ADRFAM_ANY] = AF_UNSPEC,
		[ADRFAM_IPV4] = AF_INET,
		[ADRFAM_IPV6] = AF_INET6,
		[ADRFAM_IB] = AF_IB,
	};
	const struct path_config *path = &lookup->path;
	struct route *route = &lookup->route;
	int family = families[path->adrfam];

	if (path->host_traddr[0]) {
		int error = resolve(lookup, path->host_traddr, NULL, family, &route->source);

		if (error)
			return error;
		family = route->source.ss_family;
	}

	int error = resolve(lookup, path->traddr, path->trsvcid, family, &route->target);

	if (error || path->host_traddr[0] || (!path->host_iface[0] && !path->device[0]))
		return error;
	return family == AF_IB ? choose_gid_source(lookup, devices) : choose_ip_source(lookup);
}

void lookup_run(struct offload *job)
{
	struct lookup *lookup = container_of(job, struct lookup, job);
	struct ibv_context **devices = rdma_get_devices(NULL);

	if (devices && devices[0])
		find_route(lookup, devices);
	else
		text_copy(lookup->error, sizeof(lookup->error), NO_DEVICE_REASON);
	if (devices)
		rdma_free_devices(devices);
}
