/* Start, readiness and stop. */
#include "daemon/daemon.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/signalfd.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "base/offload.h"
#include "base/text.h"
#include "daemon/block/block_devices.h"
#include "daemon/control/control.h"
#include "daemon/discovery/discovery.h"
#include "daemon/process.h"
#include "daemon/reload.h"
#include "daemon/systemd.h"

#define READY_LIMIT (10 * SEC)
#define STOP_DRAIN (3 * SEC)
/* What a handover leaves undone is repeated for the successor if the kernel can; else it fails. */
#define HANDOVER_DRAIN (100 * MSEC)
#define HANDOVER_DRAIN_WITHOUT_RESEND (20 * SEC)
#define OFFLOAD_WAIT (200 * MSEC)
#define SIGNAL_HAND_OVER SIGUSR2

static struct daemon *of_fs(struct fs *fs)
{
	return container_of(fs, struct daemon, fs);
}

void daemon_review(struct daemon *daemon)
{
	loop_defer(&daemon->loop, &daemon->review);
}

/* Returns whether every target has a live path, and has tried each of the others. */
static bool summarize(const struct daemon *daemon, char *text, size_t size)
{
	unsigned total = 0, connected = 0, degraded = 0;
	const char *absent = NULL;
	bool trying = false;

	list_for_each(struct served, served, &daemon->served, link) {
		const struct target *target = served->target;
		unsigned live = target_count_paths(target, CONTROLLER_LIVE);

		total++;
		connected += live > 0;
		degraded += live && live < target->config.path_count;
		if (!live && !absent)
			absent = target->name;
		for_each_path(path, target)
			trying |= path->expected;
	}
	if (absent)
		text_format(text, size, "%u of %u targets connected; still trying %s%s", connected,
			    total, absent, total - connected > 1 ? " and others" : "");
	else if (degraded)
		text_format(text, size, "%u of %u targets connected, %u with a path down", total,
			    total, degraded);
	else if (total)
		text_format(text, size, "%u of %u targets connected", total, total);
	else
		text_format(text, size, "no targets %s",
			    daemon->config.discovery_count ? "discovered" : "configured");
	return !absent && !trying;
}

static void review_service(struct daemon *daemon)
{
	char status[sizeof(daemon->status)];

	discovery_review(daemon);
	served_collect(daemon);

	bool complete = summarize(daemon, status, sizeof(status)) && discovery_is_settled(daemon) &&
			block_devices_are_settled(daemon);

	systemd_status(daemon, status);
	if (daemon->phase != DAEMON_WAITING || (!complete && timer_is_set(&daemon->ready_timer)))
		return;
	daemon->phase = DAEMON_READY;
	timer_cancel(&daemon->ready_timer);
	log_info("ready: serving %s; %s", daemon->config.mountpoint, status);
	sd_notify(false, "READY=1");
}

static void reading_stopped(struct fs *fs)
{
	struct daemon *daemon = of_fs(fs);

	daemon->settling = false;
	if (daemon->handing_over)
		served_stop(daemon, fs->can_resend ? HANDOVER_DRAIN : HANDOVER_DRAIN_WITHOUT_RESEND,
			    false);
	else
		served_stop(daemon, STOP_DRAIN, true);
	daemon_review(daemon);
}

static void requests_settled(struct fs *fs)
{
	of_fs(fs)->phase = DAEMON_STOPPED;
	loop_stop(&of_fs(fs)->loop);
}

static void begin_stop(struct daemon *daemon)
{
	const char *what = daemon->handing_over ? "handing over to the next daemon" : "stopping";

	daemon->phase = DAEMON_DETACHING;
	log_info("%s", what);
	sd_notify(false, "STOPPING=1");
	systemd_status(daemon, what);
	reload_abandon(daemon);
	discovery_stop(daemon);
	block_devices_stop(daemon);
}

static void review(struct task *task)
{
	struct daemon *daemon = container_of(task, struct daemon, review);

	if (daemon->phase == DAEMON_STARTING)
		return;
	if (daemon->stop_wanted && !daemon_is_stopping(daemon))
		begin_stop(daemon);
	if (!daemon_is_stopping(daemon))
		review_service(daemon);
	control_review(daemon);
	if (daemon->phase == DAEMON_DETACHING && block_devices_are_settled(daemon)) {
		daemon->phase = DAEMON_STOPPING;
		daemon->settling = true;
		fs_stop_reading(&daemon->fs, daemon->handing_over, reading_stopped);
	}
	if (daemon->phase == DAEMON_STOPPING && !daemon->settling && list_empty(&daemon->served) &&
	    !daemon->discovery) {
		daemon->settling = true;
		fs_settle(&daemon->fs, requests_settled);
	}
}

static void ready_expired(struct timer *timer)
{
	daemon_review(container_of(timer, struct daemon, ready_timer));
}

static void want_stop(struct daemon *daemon, bool hand_over)
{
	if (!daemon->stop_wanted)
		daemon->handing_over = hand_over && daemon->stored;
	daemon->stop_wanted = true;
	daemon_review(daemon);
}

static void signal_ready(struct watch *watch, uint32_t events)
{
	struct daemon *daemon = container_of(watch, struct daemon, signals);
	struct signalfd_siginfo signal;

	if (read(watch->fd, &signal, sizeof(signal)) != sizeof(signal))
		return;
	if (signal.ssi_signo == SIGHUP)
		reload_start(daemon, NULL);
	else
		want_stop(daemon, signal.ssi_signo == SIGNAL_HAND_OVER);
}

/* Before any thread starts, so that all inherit the mask. */
static int watch_signals(struct daemon *daemon)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGTERM);
	sigaddset(&set, SIGINT);
	sigaddset(&set, SIGHUP);
	sigaddset(&set, SIGNAL_HAND_OVER);
	sigprocmask(SIG_BLOCK, &set, NULL);

	int fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);

	return fd < 0 ? -errno
		      : loop_watch(&daemon->loop, &daemon->signals, fd, EPOLLIN, signal_ready);
}

static void files_changed(struct fs *fs)
{
	daemon_review(of_fs(fs));
}

static void may_open(struct fs *fs, struct open_question *question)
{
	block_devices_may_open(of_fs(fs), question);
}

static void mount_lost(struct fs *fs)
{
	struct daemon *daemon = of_fs(fs);

	if (daemon->stop_wanted)
		return;
	log_error("%s was unmounted by someone else", daemon->config.mountpoint);
	daemon->exit_status = EXIT_FAILURE;
	want_stop(daemon, false);
}

static void serving(struct fs *fs)
{
	struct daemon *daemon = of_fs(fs);

	daemon->phase = DAEMON_WAITING;
	timer_set(&daemon->loop, &daemon->ready_timer, daemon->started + READY_LIMIT);
	daemon_review(daemon);
}

static int start(struct daemon *daemon)
{
	static const struct fs_events events = {
		.files_changed = files_changed, .may_open = may_open, .lost = mount_lost};
	int fd, record_fd;

	systemd_inherit(&fd, &record_fd);

	int error = workers_start(&daemon->workers, &daemon->loop, &daemon->config);

	if (!error)
		error = control_start(daemon);
	if (!error)
		error = fence_file_open(&daemon->fences, &daemon->config);
	if (!error)
		error = systemd_start_watchdog(daemon);
	if (!error)
		error = block_devices_start(daemon);
	if (!error)
		error = fs_open(&daemon->fs, &daemon->workers.crew, &events,
				daemon->config.mountpoint, fd, record_fd);
	if (error)
		return error;
	daemon->stored = systemd_store(&daemon->fs);
	systemd_leave_links(&daemon->config);
	if (daemon->fs.inheritance == INHERIT_ORDERLY)
		log_info("taking over the open files of the last daemon");
	else if (daemon->fs.inheritance == INHERIT_CRASH)
		log_warning("taking over the open files of a daemon that crashed; writes that it "
			    "may have "
			    "sent wait until they can no longer land");
	discovery_configure(daemon);
	served_restore(daemon);
	fs_serve(&daemon->fs, serving);
	return 0;
}

static void nudge(struct timer *timer)
{
}

/* Returns false if a side thread is stuck, in a name lookup say, and still needs the loop. */
static bool run_out(struct daemon *daemon)
{
	uint64_t deadline = clock_now() + OFFLOAD_WAIT;
	struct timer timer;

	timer_init(&timer, nudge);
	timer_set(&daemon->loop, &timer, deadline);
	while (daemon->heartbeat.running || (offload_pending() && daemon->loop.now < deadline))
		loop_turn(&daemon->loop, true);
	timer_cancel(&timer);
	return !offload_pending();
}

int daemon_run(const struct arguments *arguments, struct config *config)
{
	/* Static, so that whatever a handover leaves unfreed on purpose stays reachable. */
	static struct daemon instance;
	struct daemon *daemon = &instance;

	*daemon = (struct daemon){
		.arguments = arguments, .config = *config, .started = clock_now(), .fs.fd = -1};
	list_init(&daemon->served);
	task_init(&daemon->review, review);
	timer_init(&daemon->ready_timer, ready_expired);
	log_set_level(config->log_level);
	process_prepare();
	process_guard_secrets(config);

	int error = loop_init(&daemon->loop);

	if (!error)
		error = watch_signals(daemon);
	if (error) {
		log_error("cannot start: %s", strerror(-error));
		return EXIT_FAILURE;
	}
	if (start(daemon) == 0)
		loop_run(&daemon->loop);
	else
		daemon->exit_status = EXIT_FAILURE;
	daemon->phase = DAEMON_STOPPED;
	control_stop(daemon);

	bool idle = run_out(daemon);

	workers_stop(&daemon->workers);
	fs_close(&daemon->fs);
	fence_file_close(&daemon->fences);
	if (daemon->stored && !daemon->handing_over)
		systemd_clear_store();
	/* Libraries' exit handlers must not run under a thread that is using them. */
	if (!idle)
		_exit(daemon->exit_status);
	block_devices_free(daemon);
	round_destroy(&daemon->heartbeat);
	workers_free(&daemon->workers);
	loop_destroy(&daemon->loop);
	config_free(&daemon->config);
	return daemon->exit_status;
}
