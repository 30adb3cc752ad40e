#include "daemon/reload.h"

#include <stdlib.h>

#include "base/offload.h"
#include "base/text.h"
#include "daemon/discovery/discovery.h"
#include "daemon/process.h"
#include "daemon/served.h"

struct reload {
	struct offload job;
	struct daemon *daemon; /* NULL once abandoned */
	const struct arguments *arguments;
	struct list waiters;
	bool again; /* asked for during the reading, which may have missed the edit */
	int result;
	struct config config;
	struct config_error error;
};

static void finish(struct daemon *daemon, const char *error)
{
	struct reload *reload = daemon->reload;

	daemon->reload = NULL;
	if (error)
		log_error("reload failed, and nothing has changed: %s", error);
	else
		log_info("reloaded");
	while (!list_empty(&reload->waiters)) {
		struct reload_waiter *waiter =
			list_take(&reload->waiters, struct reload_waiter, link);

		waiter->done(waiter, error);
	}
}

static void read_files(struct offload *job)
{
	struct reload *reload = container_of(job, struct reload, job);

	reload->result = arguments_load(reload->arguments, &reload->config, &reload->error);
}

static const char *apply(struct daemon *daemon, struct reload *reload)
{
	const char *key = config_needs_restart(&daemon->config, &reload->config);
	struct config old = daemon->config;

	if (key) {
		text_format(reload->error.text, sizeof(reload->error.text),
			    "%s has changed, which takes a restart", key);
		return reload->error.text;
	}
	daemon->config = reload->config;
	reload->config = old;
	process_guard_secrets(&daemon->config);
	log_set_level(daemon->config.log_level);
	discovery_configure(daemon);
	served_reconcile(daemon);
	return NULL;
}

static void files_read(struct offload *job);

static void read_again(struct reload *reload)
{
	reload->again = false;
	if (offload_start(&reload->daemon->loop, &reload->job, read_files, files_read) < 0) {
		finish(reload->daemon, "cannot start a thread to read the configuration");
		free(reload);
	}
}

static void files_read(struct offload *job)
{
	struct reload *reload = container_of(job, struct reload, job);
	struct daemon *daemon = reload->daemon;
	bool again = daemon && reload->again;

	if (daemon && !again)
		finish(daemon, reload->result ? reload->error.text : apply(daemon, reload));
	if (!reload->result)
		config_free(&reload->config);
	if (again)
		read_again(reload);
	else
		free(reload);
}

void reload_start(struct daemon *daemon, struct reload_waiter *waiter)
{
	struct reload *reload = daemon->reload;
	bool reading = reload;

	if (!reading && !daemon_is_stopping(daemon))
		reload = calloc(1, sizeof(*reload));
	if (!reload) {
		if (waiter)
			waiter->done(waiter, daemon_is_stopping(daemon) ? "the daemon is stopping"
									: "no memory");
		return;
	}
	if (!reading) {
		daemon->reload = reload;
		reload->daemon = daemon;
		reload->arguments = daemon->arguments;
		list_init(&reload->waiters);
	}
	if (waiter)
		list_append(&reload->waiters, &waiter->link);
	reload->again = reading;
	if (!reading)
		read_again(reload);
}

void reload_abandon(struct daemon *daemon)
{
	if (!daemon->reload)
		return;
	daemon->reload->daemon = NULL;
	finish(daemon, "the daemon is stopping");
}
