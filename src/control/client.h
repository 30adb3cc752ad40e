/*
 * One connection to the control socket.
 *
 * A handler either answers or calls client_wait. Targets, paths and volumes may be freed between
 * two passes of the loop, so whatever waits looks them up by name each time.
 */
#pragma once

#include "control/control.h"
#include "control/protocol.h"

struct client {
	struct control_env *env;
	json_t *request;
	const char *name; /* of a target, or empty */
	const char *path; /* what the user called a path, or empty */
	uint32_t nsid;    /* or 0 */

	/* For a handler that waits. */
	char obstacle[1024]; /* the error, should time run out */
	void *memory;        /* freed with the client */
	struct reload_waiter reload;
	struct client **referrer; /* set to NULL when the client is answered or goes */

	/* Private to control.c. */
	struct control *control;
	struct list link;
	struct watch watch;
	struct timer timer;
	void (*check)(struct client *client);
	bool waiting;
	uint64_t deadline;
	json_t *answer;
	const char *output;
	size_t done, length;
	char input[CONTROL_REQUEST_MAX + 1];
};

/* Takes over answer. Both leave the client valid until the end of this pass. */
void client_answer(struct client *client, json_t *answer);
void client_refuse(struct client *client, const char *format, ...) PRINTF_LIKE(2, 3);
/* Runs check, if there is one, now and then until the client is answered or limit has passed. */
void client_wait(struct client *client, uint64_t limit, void (*check)(struct client *));

static inline bool client_sees_stop(const struct client *client)
{
	return client->env->phase == SERVICE_PHASE_STOPPING;
}

/* lookup.c. Those that return NULL or 0 have refused the client. */
struct target *client_target(struct client *client);
struct volume *client_volume(struct client *client);
/* The path that the client named, or else all, in the configuration's order. Returns how many. */
unsigned client_paths(struct client *client, const struct target *target,
		      struct path *paths[CONFIG_MAX_PATHS]);
/* In the configuration's order, followed by those that are leaving. */
unsigned ordered_paths(const struct target *target, struct path *paths[CONFIG_MAX_PATHS]);

/* status.c */
void handle_status(struct client *client);
void handle_list(struct client *client);

/* actions.c */
void handle_reload(struct client *client);
void handle_wait(struct client *client);
void handle_reconnect(struct client *client);
void handle_disconnect(struct client *client);
void handle_rescan(struct client *client);
void handle_accept(struct client *client);

/* relay.c */
void handle_id_ctrl(struct client *client);
void handle_id_ns(struct client *client);
void handle_smart_log(struct client *client);
void handle_reservation(struct client *client);
