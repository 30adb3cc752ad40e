/* The rules between keys, and the defaults that depend on other keys or on the machine. */
#include <arpa/inet.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "config/draft.h"
#include "config/identity.h"

#define refuse_key(draft, id, ...) \
	report_error((draft)->error, &(draft)->origins[id].place, __VA_ARGS__)

static bool given(const struct draft *draft, enum key_id id)
{
	return draft->origins[id].level != LEVEL_PRESET;
}

static bool own(const struct draft *draft, enum key_id id)
{
	return draft->origins[id].level == draft->level;
}

/* A key for the other transport is a mistake on the path itself, and is dropped if inherited. */
static int fit_transport(struct draft *draft)
{
	bool tcp = draft->path.transport == TRANSPORT_TCP;

	for (enum key_id id = 0; id < KEY_COUNT; id++) {
		const struct key *key = &keys[id];
		bool family = id == KEY_ADRFAM && tcp && draft->path.adrfam == ADRFAM_IB;
		struct path_config before;
		bool changed;

		if (!given(draft, id) || (key->fit != (tcp ? FIT_RDMA : FIT_TCP) && !family))
			continue;
		before = draft->path;
		if (draft_append(draft, key, key->preset, &draft->origins[id].place))
			return -ENOMEM;
		changed = key_differs(key, &before, &draft->path);
		explicit_bzero(&before, sizeof(before));
		/* "hdr_digest = false" asks for nothing that RDMA lacks. */
		if (own(draft, id) && changed)
			return refuse_key(draft, id,
					  "%s%s is for %s only, and this path's transport is %s",
					  key->name, family ? " \"ib\"" : "", tcp ? "rdma" : "tcp",
					  tcp ? "tcp" : "rdma");
	}
	return 0;
}

static int settle_protection(struct draft *draft)
{
	const struct origin *tls = &draft->origins[KEY_TLS], *key = &draft->origins[KEY_TLS_KEY];
	struct path_config *path = &draft->path;
	enum key_id cause = path->tls ? KEY_TLS : KEY_TLS_KEY;

	if (*path->tls_key && !path->tls) {
		if (tls->level == key->level)
			return refuse_key(draft, KEY_TLS,
					  "tls is false, but %s beside it asks for TLS",
					  key->key->name);
		if (tls->level > key->level)
			explicit_bzero(path->tls_key, sizeof(path->tls_key));
		else
			path->tls = true;
	}
	if (path->tls && path->transport != TRANSPORT_TCP)
		return refuse_key(draft, cause, "%s asks for TLS, which rdma to %s cannot give%s",
				  draft->origins[cause].key->name, path->traddr,
				  own(draft, cause)
					  ? ""
					  : "; set tls = false on that path to use it unencrypted");
	if (path->tls && !*path->tls_key)
		return refuse_key(draft, KEY_TLS,
				  "tls needs a key: tls_key, tls_key_file or tls_key_credential");
	if (*path->dhchap_ctrl_secret && !*path->dhchap_secret)
		return refuse_key(draft, KEY_DHCHAP_CTRL_SECRET,
				  "%s needs dhchap_secret too: a target "
				  "proves itself only to a host that does",
				  draft->origins[KEY_DHCHAP_CTRL_SECRET].key->name);
	return 0;
}

/* ADRFAM_ANY for a host name. A GID passes for IPv6. */
static enum adrfam literal_family(const char *address)
{
	struct in_addr four;

	if (strchr(address, ':'))
		return ADRFAM_IPV6;
	return inet_pton(AF_INET, address, &four) == 1 ? ADRFAM_IPV4 : ADRFAM_ANY;
}

static int check_families(struct draft *draft)
{
	const struct path_config *path = &draft->path;
	enum adrfam asked = path->adrfam == ADRFAM_IB ? ADRFAM_IPV6 : path->adrfam;
	enum adrfam remote = literal_family(path->traddr),
		    local = literal_family(path->host_traddr);

	if (asked && remote && asked != remote)
		return refuse_key(draft, KEY_ADRFAM, "adrfam does not fit the address %s",
				  path->traddr);
	if (local && remote && local != remote)
		return refuse_key(draft, KEY_HOST_TRADDR,
				  "host_traddr %s and traddr %s are of different "
				  "address families",
				  path->host_traddr, path->traddr);
	return 0;
}

static int append_path(struct draft *draft, struct target_config *target, const struct place *place)
{
	size_t size = target->path_count * sizeof(*target->paths);
	char label[PATH_LABEL_SIZE];
	struct path_config *paths;

	if (target->path_count == CONFIG_MAX_PATHS)
		return report_error(draft->error, place,
				    "too many paths: the limit for one target is %d",
				    CONFIG_MAX_PATHS);
	for (unsigned i = 0; i < target->path_count; i++) {
		if (path_config_same_route(&target->paths[i], &draft->path)) {
			path_config_label(&draft->path, label);
			return report_error(draft->error, place, "duplicate path: %s", label);
		}
	}
	/* Not realloc, which would leave secrets in freed memory. */
	paths = malloc(size + sizeof(*paths));
	if (!paths)
		return report_no_memory(draft->error);
	if (target->paths) {
		memcpy(paths, target->paths, size);
		explicit_bzero(target->paths, size);
		free(target->paths);
	}
	paths[target->path_count++] = draft->path;
	target->paths = paths;
	return 0;
}

int draft_finish_path(struct draft *draft, struct target_config *target, const struct place *place)
{
	struct path_config *path = &draft->path;
	int result;

	if (!given(draft, KEY_TRANSPORT))
		return report_error(draft->error, place,
				    "transport is missing: \"rdma\" or \"tcp\"");
	if (!given(draft, KEY_TRADDR))
		return report_error(draft->error, place, "traddr is missing: the target's address");
	if (!given(draft, KEY_TRSVCID) && draft->discovery && path->transport == TRANSPORT_TCP)
		text_copy(path->trsvcid, sizeof(path->trsvcid), "8009");
	if (!path->keep_alive_tmo && given(draft, KEY_FENCE) && draft->target.fence != FENCE_OFF)
		return refuse_key(draft, KEY_KEEP_ALIVE_TMO,
				  "keep_alive_tmo = 0 needs fence = \"off\": "
				  "the fence's deadline rests on the keep-alive timer");
	result = settle_protection(draft);
	if (!result)
		result = fit_transport(draft);
	if (!result)
		result = check_families(draft);
	return result ? result : append_path(draft, target, place);
}

static int check_pins(struct draft *draft)
{
	unsigned count = draft->target.namespace_count;

	for (unsigned i = 0; count && i < draft->target.pin_count; i++) {
		uint32_t nsid = draft->pins[i].nsid;
		bool served = false;

		if (!nsid && count > 1)
			return refuse_key(draft, KEY_UUID,
					  "one uuid cannot hold for %u namespaces; "
					  "write uuid = { ns%u = \"...\"; }",
					  count, draft->namespaces[0]);
		for (unsigned j = 0; j < count; j++)
			served |= draft->namespaces[j] == nsid;
		if (nsid && !served)
			return refuse_key(draft, KEY_UUID,
					  "uuid names ns%u, which namespaces leaves out", nsid);
	}
	return 0;
}

static int settle_identity(struct draft *draft)
{
	struct nexus_config *nexus = &draft->target.nexus;

	if (given(draft, KEY_HOSTNQN)) {
		if (!given(draft, KEY_HOSTID) && !identity_adopt(nexus, IDENTITY_DIRECTORY))
			identity_derive_hostid(nexus);
		return 0;
	}
	if (!*draft->host->hostnqn) {
		int result = config_host_identity(draft->host, draft->error);

		if (result)
			return result;
	}
	memcpy(nexus->hostnqn, draft->host->hostnqn, sizeof(nexus->hostnqn));
	if (!given(draft, KEY_HOSTID))
		memcpy(nexus->hostid, draft->host->hostid, sizeof(nexus->hostid));
	return 0;
}

static int settle_names(struct draft *draft, const struct path_config *path,
			const struct place *place)
{
	struct target_config *target = &draft->target;
	char label[PATH_LABEL_SIZE];

	if (!draft->discovery && !given(draft, KEY_NQN))
		return report_error(draft->error, place, "nqn is missing: the subsystem's name");
	if (!draft->discovery && !strcmp(target->nexus.nqn, CONFIG_DISCOVERY_NQN))
		return refuse_key(draft, KEY_NQN,
				  "this nqn is the discovery service's, which has no "
				  "namespaces; use a discovery entry, or nvmfctl discover");
	if (!given(draft, KEY_NQN))
		text_copy(target->nexus.nqn, sizeof(target->nexus.nqn), CONFIG_DISCOVERY_NQN);
	if (given(draft, KEY_NAME))
		return 0;
	text_format(label, sizeof(label), "discovery-%s-%s-%s",
		    path->transport == TRANSPORT_TCP ? "tcp" : "rdma", path->traddr, path->trsvcid);
	config_name_from_nqn(target->name, draft->discovery ? label : target->nexus.nqn);
	return 0;
}

int draft_finish_target(struct draft *draft, struct target_config *target,
			const struct place *place)
{
	struct target_config whole, copy;
	int result;

	if (!target->path_count)
		return report_error(draft->error, place, "paths is empty");
	result = settle_names(draft, &target->paths[0], place);
	if (!result)
		result = check_pins(draft);
	if (!result)
		result = settle_identity(draft);
	if (result)
		return result;

	whole = draft->target;
	for (unsigned i = 0; i < target->path_count && whole.fence != FENCE_OFF; i++) {
		if (target->paths[i].keep_alive_tmo)
			continue;
		whole.fence = FENCE_OFF;
		report_warning(
			place,
			"%s: keep_alive_tmo = 0 turns the fence off, so a write from a failed "
			"connection can land late; set fence = \"off\" to accept that",
			whole.name);
	}
	whole.paths = target->paths;
	whole.path_count = target->path_count;
	whole.namespaces = draft->namespaces;
	whole.pins = draft->pins;
	if (target_config_copy(&copy, &whole))
		return report_no_memory(draft->error);
	target_config_free(target);
	*target = copy;
	return 0;
}

static void default_threads(struct config *config)
{
	cpu_set_t set;
	/* The main thread's set: a reload must count the same from any thread. */
	long cpus = sched_getaffinity(getpid(), sizeof(set), &set) ? sysconf(_SC_NPROCESSORS_ONLN)
								   : CPU_COUNT(&set);

	config->threads = cpus < 2 ? 1 : (int)min_u64(cpus / 2, 4);
	/* Large writes saturate a lone thread while the other processor has time left. */
	config->spare_thread = cpus > 1 && config->threads == 1;
	config->threads += config->spare_thread;
}

int draft_finish_daemon(struct draft *draft)
{
	struct config *config = draft->config;
	size_t length = strlen(config->mountpoint);

	if (!given(draft, KEY_THREADS) && config->cpu_count)
		config->threads = (int)config->cpu_count;
	else if (!given(draft, KEY_THREADS))
		default_threads(config);
	if (!strncmp(config->control_socket, config->mountpoint, length) &&
	    (config->control_socket[length] == '/' || !config->control_socket[length]))
		return refuse_key(
			draft,
			given(draft, KEY_CONTROL_SOCKET) ? KEY_CONTROL_SOCKET : KEY_MOUNTPOINT,
			"control_socket %s lies under the mountpoint, which would hide it",
			config->control_socket);
	return 0;
}
