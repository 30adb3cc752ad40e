/*
 * One controller, over all its connections: it connects, watches, tears down and connects again
 * until told otherwise. Everything here happens on the control loop unless it says so.
 */
#pragma once

#include "base/thread_pool.h"
#include "nvme/parse/identify.h"
#include "nvme/qpair.h"

enum controller_state {
	CONTROLLER_OFFLINE, /* not trying */
	CONTROLLER_CONNECTING,
	CONTROLLER_LIVE,
	CONTROLLER_DRAINING,  /* an orderly disconnect */
	CONTROLLER_RESETTING, /* the one teardown, whatever the cause */
	CONTROLLER_WAITING,   /* for the next attempt */
};

/* What follows a disconnect. A later one in this list overrides an earlier. */
enum controller_next {
	NEXT_RECONNECT,
	NEXT_OFFLINE,
	NEXT_FREE
};

struct found_namespace {
	struct namespace_info info;
	enum nvme_ana_state ana;
};

/* What a target says of a controller ID. */
enum probe_result {
	PROBE_FAILED,
	PROBE_PRESENT,
	PROBE_ABSENT
};

struct controller;

/* No handler may free the controller; any may ask for a scan or a disconnect. */
struct controller_events {
	void (*state_changed)(struct controller *controller);
	/* The controller is about to be freed. */
	void (*freed)(struct controller *controller);

	/* The rest concern I/O controllers, apart from changed. */
	bool (*wants_namespace)(struct controller *controller, uint32_t nsid);
	/* The target announced that its namespaces, or its discovery log, changed. */
	void (*changed)(struct controller *controller);
	void (*scan_started)(struct controller *controller);
	/* Active namespaces, by ascending NSID. announced: the target had told of a change. */
	void (*scanned)(struct controller *controller, const struct found_namespace *found,
			unsigned count, bool announced);
	/* Its queues are about to carry I/O. An error ends the connection; otherwise lost follows.
	 */
	int (*established)(struct controller *controller);
	/* Its queues have stopped. The target may carry out what they had sent until safe_at. */
	void (*lost)(struct controller *controller, uint64_t safe_at);
	/* May never come if the connection is torn down meanwhile. */
	void (*probed)(struct controller *controller, uint16_t cntlid, enum probe_result result);
	/* On that I/O thread: its qpair, or NULL when it must submit no more. */
	void (*qpair_changed)(struct controller *controller, unsigned thread, struct qpair *qpair);
};

/* A command of the controller's own. One of each kind is under way at a time. */
struct ctrl_cmd {
	struct nvme_request req;
	struct controller *controller;
	struct qpair *qpair;
	const char *what;
	void (*then)(struct controller *controller, const struct ctrl_cmd *finished);
	bool busy, may_fail;
	unsigned tries;
	uint16_t status;
};

struct scan {
	struct ctrl_cmd cmd;
	struct timer timer;
	struct found_namespace *found;
	unsigned count, next, pages;
	uint32_t last_listed;
	uint64_t not_before, changing_since;
	bool enabled, running, wanted;
	bool notice_pending; /* a change was announced that no scan has begun to look at */
	bool announced;
};

struct controller {
	/* For the owner to set, and for anyone to read. */
	const struct thread_pool *pool;
	const struct controller_events *events;
	void *owner;
	char label[CONFIG_NAME_SIZE + PATH_LABEL_SIZE]; /* starts each of its log lines */
	struct nexus_config nexus;
	struct path_config wanted; /* takes effect at the next attempt */
	size_t memory;             /* how much the next connection may pin */
	bool discovery;

	enum controller_state state;
	uint64_t state_since;
	unsigned attempts;    /* failed since it was last live */
	uint64_t connections; /* how often it has gone live */
	char last_error[768];

	/* Agreed for this connection, and unchanged while I/O threads have its qpairs. */
	struct path_config path;
	struct controller_info info;
	uint64_t cap;
	uint16_t cntlid;
	uint32_t kato_ms;
	uint64_t fence_time;     /* how long a lost command may linger in the target */
	uint64_t max_zeroes;     /* bytes; 0: no limit */
	uint32_t max_deallocate; /* blocks; likewise */
	unsigned queue_count;    /* I/O queues */
	bool authenticated;
	struct qpair admin;
	struct qpair *qpairs; /* one for each I/O thread */

	/* Private to this folder. */
	struct ctrl_shared shared;
	struct thread_iter iter;
	struct timer timer; /* the deadline of the present state or step */
	struct timer keep_alive_timer;
	struct task proceed;
	void (*pending_step)(struct controller *controller);
	const char *step;
	enum controller_next next;
	char failure[768];
	struct mail last_mail;
	bool handed_over, disconnecting, shutting_down;
	unsigned opened, closing;
	uint64_t drain, deadline, live_at;
	uint64_t keep_alive_sent;
	struct ctrl_cmd setup, keep_alive, notice;
	struct scan scan;
	struct probe *probe;
	bool awaits_probe; /* closing counts it */
	struct authentication *authentication;
	void (*queue_ready)(struct controller *controller);
};

/* It starts offline. */
struct controller *controller_new(const struct thread_pool *pool, const char *name,
				  const struct nexus_config *nexus, const struct path_config *path,
				  const struct controller_events *events, void *owner);
/* Unless it is connected or connecting, tries now. */
void controller_connect(struct controller *controller);
/* Lets commands finish for at most drain, and shuts the controller down; 0 cuts it off. */
void controller_disconnect(struct controller *controller, uint64_t drain,
			   enum controller_next next);
/* Asks for a scan that starts after this call. */
void controller_rescan(struct controller *controller);
/* Sends an admin command for someone else. -ENOTCONN unless live; -EINVAL if too long. */
int controller_submit_admin(struct controller *controller, struct nvme_request *req);
/* Asks the target of a live controller whether it has another of ours. One at a time: -EBUSY. */
int controller_probe(struct controller *controller, uint16_t cntlid);
bool controller_is_probing(const struct controller *controller);
/* The path of a connected controller, and the address that a host name in it stood for. */
void controller_address(const struct controller *controller, char *text, size_t size);
/* Gives up the connection. The first reason counts. */
void controller_fail(struct controller *controller, const char *format, ...) PRINTF_LIKE(2, 3);

const char *controller_state_name(enum controller_state state);
