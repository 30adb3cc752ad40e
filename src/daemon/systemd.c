#include "daemon/systemd.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"

/* These names are part of the handover format. */
#define NAME_FUSE "fuse"
#define NAME_RECORD "record"

void systemd_inherit(int *fd, int *record_fd)
{
	char **names = NULL;
	int count = sd_listen_fds_with_names(true, &names);

	*fd = *record_fd = -1;
	for (int i = 0; i < count; i++) {
		if (*fd < 0 && strcmp(names[i], NAME_FUSE) == 0)
			*fd = SD_LISTEN_FDS_START + i;
		else if (*record_fd < 0 && strcmp(names[i], NAME_RECORD) == 0)
			*record_fd = SD_LISTEN_FDS_START + i;
		else
			close(SD_LISTEN_FDS_START + i);
		free(names[i]);
	}
	free(names);
}

void systemd_clear_store(void)
{
	sd_notify(false, "FDSTOREREMOVE=1\nFDNAME=" NAME_FUSE);
	sd_notify(false, "FDSTOREREMOVE=1\nFDNAME=" NAME_RECORD);
}

bool systemd_store(const struct fs *fs)
{
	if (fs_continues(fs))
		return true;
	systemd_clear_store();
	/* Without FDPOLL=0, every request would wake the service manager too. */
	return sd_pid_notify_with_fds(0, false, "FDSTORE=1\nFDPOLL=0\nFDNAME=" NAME_RECORD,
				      &fs->record_fd, 1) > 0 &&
	       sd_pid_notify_with_fds(0, false, "FDSTORE=1\nFDPOLL=0\nFDNAME=" NAME_FUSE, &fs->fd,
				      1) > 0;
}

void systemd_status(struct daemon *daemon, const char *status)
{
	char safe[sizeof(daemon->status)];

	text_escape(safe, sizeof(safe), status, strlen(status));
	if (strcmp(safe, daemon->status) == 0)
		return;
	text_copy(daemon->status, sizeof(daemon->status), safe);
	sd_notifyf(false, "STATUS=%s", safe);
}

static void all_loops_turned(struct round *round)
{
	struct daemon *daemon = container_of(round, struct daemon, heartbeat);
	uint64_t interval;

	if (sd_watchdog_enabled(false, &interval) <= 0)
		return;
	sd_notify(false, "WATCHDOG=1");
	timer_set(&daemon->loop, &daemon->watchdog, daemon->loop.now + interval * USEC / 4);
}

static void watchdog_expired(struct timer *timer)
{
	struct daemon *daemon = container_of(timer, struct daemon, watchdog);

	if (daemon->phase != DAEMON_STOPPED)
		round_start(&daemon->heartbeat, NULL, all_loops_turned);
}

int systemd_start_watchdog(struct daemon *daemon)
{
	int error = round_init(&daemon->heartbeat, &daemon->workers.crew);

	timer_init(&daemon->watchdog, watchdog_expired);
	if (!error)
		all_loops_turned(&daemon->heartbeat);
	return error;
}

static void leave_link(const char *directory, const char *name, const char *target)
{
	char path[PATH_MAX];

	text_format(path, sizeof(path), "%s/%s", directory, name);
	unlink(path);
	if (symlink(target, path) < 0)
		log_warning("cannot link %s to %s: %s", path, target, strerror(errno));
}

void systemd_leave_links(const struct config *config)
{
	const char *directory = getenv("RUNTIME_DIRECTORY");

	if (!directory)
		return;
	leave_link(directory, "service-socket", config->control_socket);
	leave_link(directory, "service-mount", config->mountpoint);
}
