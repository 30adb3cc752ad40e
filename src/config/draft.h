/*
 * Settings on their way from a file or from flags to a struct config. They are applied from the
 * outside in, each level over a copy of the one around it, and checked against each other last.
 */
#pragma once

#include "config/keys.h"
#include "config/report.h"

enum level {
	LEVEL_PRESET,
	LEVEL_DEFAULTS,
	LEVEL_TARGET,
	LEVEL_PATH
};

struct origin {
	struct place place;
	enum level level;
	const struct key *key;
};

/* Large, and holds secrets: from draft_new or draft_copy, to draft_free. */
struct draft {
	struct config *config; /* takes the daemon's keys */
	struct config_error *error;
	struct nexus_config *host; /* shared by all copies; empty until a target needs it */
	enum level level;          /* of what is being set now */
	bool discovery;

	struct origin origins[KEY_COUNT]; /* by principal key */
	struct target_config target;      /* its counts refer to the arrays below */
	struct path_config path;
	uint32_t namespaces[CONFIG_MAX_NAMESPACES];
	struct namespace_config pins[CONFIG_MAX_NAMESPACES];
};

/* Clears config and host, and applies the table's defaults. NULL if memory is short. */
struct draft *draft_new(struct config *config, struct nexus_config *host,
			struct config_error *error);
struct draft *draft_copy(const struct draft *draft, enum level level);
void draft_free(struct draft *draft);

/* Sets any key but a section. A list is text with commas between its items. */
int draft_set(struct draft *draft, const struct key *key, const char *text,
	      const struct place *place);
/* Adds to the list that draft_set began. */
int draft_append(struct draft *draft, const struct key *key, const char *text,
		 const struct place *place);

/*
 * Adds the path that draft describes to target, which starts zeroed and is the caller's to free.
 * A draft at LEVEL_TARGET is its own path. place is where the entry starts.
 */
int draft_finish_path(struct draft *draft, struct target_config *target, const struct place *place);
/* Fills in the rest of target, once it has its paths. */
int draft_finish_target(struct draft *draft, struct target_config *target,
			const struct place *place);
int draft_finish_daemon(struct draft *draft);
