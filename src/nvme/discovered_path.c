#include "nvme/discovered_path.h"

#include <arpa/inet.h>
#include <string.h>

#include "base/text.h"
#include "config/portal.h"
#include "wire/nvme.h"

/* ADRFAM_ANY for a host name. */
static enum adrfam family_of(const char *address, enum adrfam stated)
{
	struct in_addr four;

	if (stated != ADRFAM_ANY)
		return stated;
	if (strchr(address, ':'))
		return ADRFAM_IPV6;
	return inet_pton(AF_INET, address, &four) == 1 ? ADRFAM_IPV4 : ADRFAM_ANY;
}

static bool source_fits(const struct path_config *base, const struct discovery_entry *entry)
{
	enum adrfam source = family_of(base->host_traddr, family_of(base->traddr, base->adrfam));
	enum adrfam destination = family_of(entry->traddr, entry->adrfam);

	if (source == ADRFAM_IB || destination == ADRFAM_IB)
		return source == destination;
	return source == destination || source == ADRFAM_ANY || destination == ADRFAM_ANY;
}

static void use_subsystem_security(struct path_config *path, const struct subsystem_security *own)
{
	path->tls = own->tls;
	path->tls_compat = own->tls_compat;
	path->tls_identity = own->tls_identity;
	memcpy(path->tls_key, own->tls_key, sizeof(own->tls_key));
	memcpy(path->dhchap_secret, own->dhchap_secret, sizeof(own->dhchap_secret));
	memcpy(path->dhchap_ctrl_secret, own->dhchap_ctrl_secret, sizeof(own->dhchap_ctrl_secret));
}

const char *inherit_path(struct path_config *path, const struct path_config *base,
			 const struct discovery_entry *entry)
{
	*path = *base;
	if (base->subsystems.given && entry->kind == DISCOVERY_SUBSYSTEM)
		use_subsystem_security(path, &base->subsystems);
	explicit_bzero(&path->subsystems, sizeof(path->subsystems));
	path->cntlid = -1;
	path->has_listed_cntlid = entry->cntlid <= CNTLID_MAX;
	path->listed_cntlid = entry->cntlid;
	path->transport = entry->transport;
	path->adrfam = entry->adrfam;
	path->port_space = entry->port_space;
	text_copy(path->traddr, sizeof(path->traddr), entry->traddr);
	text_copy(path->trsvcid, sizeof(path->trsvcid), entry->trsvcid);
	if (entry->transport != base->transport) {
		path->host_traddr[0] = path->host_iface[0] = path->device[0] = '\0';
		path->hdr_digest = path->data_digest = false;
	} else if (!source_fits(base, entry)) {
		path->host_traddr[0] = '\0';
	}
	if (path->tls && entry->transport != TRANSPORT_TCP)
		return "the discovery entry asks for TLS, which rdma cannot give";
	if (entry->needs_tls && !path->tls)
		return "it needs TLS; give the discovery entry, or its subsystems group, a tls_key";
	return NULL;
}

bool same_destination(const struct path_config *a, const struct path_config *b)
{
	struct path_config ends[2] = {0};

	for (unsigned i = 0; i < ARRAY_SIZE(ends); i++) {
		const struct path_config *path = i ? b : a;

		ends[i].transport = path->transport;
		ends[i].adrfam = path->adrfam;
		ends[i].port_space = path->port_space;
		memcpy(ends[i].traddr, path->traddr, sizeof(path->traddr));
		memcpy(ends[i].trsvcid, path->trsvcid, sizeof(path->trsvcid));
	}
	return path_config_same_route(&ends[0], &ends[1]);
}

unsigned path_protection(const struct path_config *path)
{
	return 4U * path->tls + 2U * !!*path->dhchap_ctrl_secret + !!*path->dhchap_secret;
}

static void copy_security(struct path_config *path, const struct path_config *from)
{
	path->tls = from->tls;
	path->tls_compat = from->tls_compat;
	path->tls_identity = from->tls_identity;
	memcpy(path->tls_key, from->tls_key, sizeof(from->tls_key));
	memcpy(path->dhchap_secret, from->dhchap_secret, sizeof(from->dhchap_secret));
	memcpy(path->dhchap_ctrl_secret, from->dhchap_ctrl_secret,
	       sizeof(from->dhchap_ctrl_secret));
}

void add_discovered_paths(struct target_config *target, const struct target_config *found)
{
	const struct path_config *first = target->paths;
	unsigned own = target->path_count;

	for (unsigned i = 0; i < found->path_count && target->path_count < CONFIG_MAX_PATHS; i++) {
		struct path_config *path = &target->paths[target->path_count];
		bool wanted = !portal_is_excluded(target, &found->paths[i]);

		*path = found->paths[i];
		for (unsigned j = 0; j < own; j++)
			wanted &= !same_destination(&target->paths[j], path);
		if (path_protection(first) && path_protection(first) >= path_protection(path))
			copy_security(path, first);
		/* The fence needs keep-alive on every path. */
		if (!path->keep_alive_tmo)
			path->keep_alive_tmo = first->keep_alive_tmo;
		target->path_count += wanted && (!path->tls || path->transport == TRANSPORT_TCP);
	}
}
