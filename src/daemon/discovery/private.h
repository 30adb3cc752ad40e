/* What discovery.c, which keeps the sessions, shares with catalog.c, which makes the targets. */
#pragma once

#include "daemon/discovery/discovery.h"

struct session {
	struct list link;
	struct discovery *discovery;
	struct discoverer *discoverer;
	/* The session of the configured path that led here, maybe this one. NULL once dismissed. */
	struct session *root;
	/* In the daemon's configuration: the discovery entry, and that path of it. */
	const struct target_config *config;
	const struct path_config *base;
	bool fresh; /* its log or its settings are new, so what is left out is worth a log line */
};

/* In order of preference. */
enum standing {
	STANDING_LISTED,
	STANDING_SEEDED,  /* the last daemon's, and some log that might list it is still unread */
	STANDING_UNLISTED /* it stays only while it is connected */
};

/* A path of a found target, kept so that it can outlast the log that listed it. */
struct known_path {
	struct discovery_entry entry;
	const struct session *root;
	enum standing standing;
	bool seed; /* no log has listed it yet, so root is a guess */
};

struct found_target {
	struct target_config config;
	char origin[CONFIG_NAME_SIZE];
	uint32_t unlisted; /* a bit for each such path */
};

struct catalog {
	struct found_target *targets;
	unsigned target_count;
	struct known_path *known;
	size_t known_count;
};

struct discovery {
	const struct config *config;
	struct target_table *targets;
	struct list sessions; /* by discovery entry: its own paths, then referrals, nearest first */
	unsigned dismissed;   /* sessions that are off that list but not yet freed */
	struct catalog catalog;
	struct task refresh;
	bool seeded;
};

/* Makes the targets anew from the sessions' logs and the known paths. */
void catalog_rebuild(struct discovery *discovery);
int catalog_seed(struct catalog *catalog, const struct session *root,
		 const struct discovery_entry *entry);
/* Whether it has an unlisted path that is no longer to be kept. */
bool catalog_is_stale(const struct discovery *discovery);
void catalog_free(struct catalog *catalog);
