/*
 * A controller's lifetime: its states, the orderly disconnect, the teardown and the back-off.
 *
 * Every way out of a connection leads through reset():
 *   1. The admin queue stops, and each I/O thread stops its own. Nothing more is transmitted.
 *   2. Only now does the time start for which a lost command may linger in the target, since any
 *      command would have restarted the target's timer. Each thread hands its orders back.
 *   3. An empty round lets relayed orders reach home.
 *   4. The I/O queues close, then the admin queue.
 */
#include <assert.h>
#include <errno.h>
#include <netdb.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"
#include "nvme/private.h"

#define STEP_LIMIT (10 * SEC)
#define FIRST_DELAY (50 * MSEC)
#define FLAP_GAP (200 * MSEC) /* between connections, if each fails as soon as it is up */
#define DRAIN_POLL MSEC
#define SHUTDOWN_POLL (20 * MSEC)
#define SHUTDOWN_LIMIT (2 * SEC)

#define BIT(state) (1U << CONTROLLER_##state)

static const struct {
	const char *name;
	unsigned may_enter;
} states[] = {
	[CONTROLLER_OFFLINE] = {"offline", BIT(CONNECTING) | BIT(RESETTING)},
	[CONTROLLER_CONNECTING] = {"connecting", BIT(LIVE) | BIT(RESETTING)},
	[CONTROLLER_LIVE] = {"live", BIT(DRAINING) | BIT(RESETTING)},
	[CONTROLLER_DRAINING] = {"draining", BIT(RESETTING)},
	[CONTROLLER_RESETTING] = {"resetting", BIT(WAITING) | BIT(OFFLINE)},
	[CONTROLLER_WAITING] = {"reconnecting", BIT(CONNECTING) | BIT(RESETTING)},
};

const char *controller_state_name(enum controller_state state)
{
	return states[state].name;
}

static uint64_t now(const struct controller *controller)
{
	return controller->pool->control->now;
}

static struct controller *of_iter(struct thread_iter *iter)
{
	return container_of(iter, struct controller, iter);
}

static void enter(struct controller *controller, enum controller_state state)
{
	assert(states[controller->state].may_enter & 1U << state);
	log_debug("%s: %s -> %s", controller->label, states[controller->state].name,
		  states[state].name);
	timer_cancel(&controller->timer);
	controller->pending_step = NULL;
	controller->state = state;
	controller->state_since = now(controller);
}

static bool is_connected(const struct controller *controller)
{
	return (BIT(CONNECTING) | BIT(LIVE) | BIT(DRAINING)) & 1U << controller->state;
}

bool controller_is_sound(const struct controller *controller)
{
	return is_connected(controller) && !controller->failure[0];
}

void controller_fail(struct controller *controller, const char *format, ...)
{
	va_list arguments;

	if (!controller_is_sound(controller))
		return;
	va_start(arguments, format);
	vsnprintf(controller->failure, sizeof(controller->failure), format, arguments);
	va_end(arguments);
	loop_defer(controller->pool->control, &controller->proceed);
}

static uint64_t step_limit(const struct controller *controller)
{
	return min_u64(STEP_LIMIT, (uint64_t)controller->path.io_timeout * SEC);
}

void controller_expect(struct controller *controller, const char *step)
{
	if (controller->state != CONTROLLER_CONNECTING)
		return;
	controller->step = step;
	timer_set(controller->pool->control, &controller->timer,
		  now(controller) + step_limit(controller));
}

void controller_later(struct controller *controller, uint64_t delay, controller_step *step)
{
	controller->pending_step = step;
	timer_set(controller->pool->control, &controller->timer, now(controller) + delay);
}

static void timer_expired(struct timer *timer)
{
	struct controller *controller = container_of(timer, struct controller, timer);
	controller_step *step = controller->pending_step;

	controller->pending_step = NULL;
	if (controller->state == CONTROLLER_WAITING)
		controller_connect(controller);
	else if (step && controller_is_sound(controller))
		step(controller);
	else
		controller_fail(controller,
				"no answer to %s; check the address, the network and the target",
				controller->step);
}

static void destroy(struct controller *controller)
{
	task_cancel(&controller->proceed);
	controller->events->freed(controller);
	thread_iter_destroy(&controller->iter);
	free(controller->qpairs);
	explicit_bzero(controller, sizeof(*controller));
	free(controller);
}

static uint64_t back_off(const struct controller *controller)
{
	if (!controller->attempts)
		return controller->live_at ? controller->live_at + FLAP_GAP : 0;
	return now(controller) +
	       min_u64(FIRST_DELAY << min_u64(controller->attempts - 1, 24),
		       max_u64(FLAP_GAP, (uint64_t)controller->wanted.reconnect_delay * SEC));
}

/* By mail, so that any other mail about the old connection has been read first. */
static void reset_finished(struct mail *mail)
{
	struct controller *controller = container_of(mail, struct controller, last_mail);

	controller->disconnecting = false;
	if (controller->next == NEXT_FREE) {
		destroy(controller);
		return;
	}
	enter(controller,
	      controller->next == NEXT_OFFLINE ? CONTROLLER_OFFLINE : CONTROLLER_WAITING);
	if (controller->state == CONTROLLER_WAITING)
		timer_set(controller->pool->control, &controller->timer, back_off(controller));
	controller->events->state_changed(controller);
}

static void close_admin(struct controller *controller)
{
	if (!qpair_close(&controller->admin))
		loop_post(controller->pool->control, &controller->last_mail);
}

void controller_queue_closed(struct controller *controller)
{
	if (--controller->closing == 0)
		close_admin(controller);
}

static void qpair_closed(struct qpair *qpair)
{
	struct controller *controller = container_of(qpair->shared, struct controller, shared);

	if (qpair == &controller->admin)
		close_admin(controller);
	else
		controller_queue_closed(controller);
}

static void close_queues(struct thread_iter *iter)
{
	struct controller *controller = of_iter(iter);

	for (unsigned i = 0; i < controller->opened; i++)
		controller->closing += qpair_close(&controller->qpairs[i]);
	controller->awaits_probe = controller->probe;
	controller->closing += controller->awaits_probe;
	controller->opened = 0;
	controller->handed_over = false;
	if (!controller->closing)
		close_admin(controller);
}

static void released(struct thread_iter *iter)
{
	for_each_thread(iter, NULL, close_queues);
}

static void release_on_thread(struct thread_iter *iter, unsigned thread)
{
	qpair_release(&of_iter(iter)->qpairs[thread]);
}

static void stopped(struct thread_iter *iter)
{
	of_iter(iter)->events->lost(of_iter(iter), clock_now() + of_iter(iter)->fence_time);
	for_each_thread(iter, release_on_thread, released);
}

static void withdraw_on_thread(struct thread_iter *iter, unsigned thread)
{
	of_iter(iter)->events->qpair_changed(of_iter(iter), thread, NULL);
}

static void stop_on_thread(struct thread_iter *iter, unsigned thread)
{
	withdraw_on_thread(iter, thread);
	qpair_stop(&of_iter(iter)->qpairs[thread]);
}

static void stop_here(struct qpair *qpair)
{
	if (qpair->queue) {
		qpair_stop(qpair);
		qpair_release(qpair);
	}
}

static void record_failure(struct controller *controller)
{
	bool was_live = controller->state != CONTROLLER_CONNECTING;

	if (was_live)
		log_error("%s: connection lost: %s", controller->label, controller->failure);
	else if (!controller->attempts || strcmp(controller->failure, controller->last_error) != 0)
		log_error("%s: cannot connect: %s", controller->label, controller->failure);
	controller->attempts += !was_live;
	text_copy(controller->last_error, sizeof(controller->last_error), controller->failure);
	controller->failure[0] = '\0';
}

static void reset(struct controller *controller)
{
	if (controller->failure[0])
		record_failure(controller);
	enter(controller, CONTROLLER_RESETTING);
	timer_cancel(&controller->keep_alive_timer);
	stop_here(&controller->admin);
	scan_disable(controller);
	probe_abort(controller);
	if (controller->handed_over) {
		for_each_thread(&controller->iter, stop_on_thread, stopped);
	} else {
		for (unsigned i = 0; i < controller->opened; i++)
			stop_here(&controller->qpairs[i]);
		close_queues(&controller->iter);
	}
	auth_abandon(controller);
	controller->events->state_changed(controller);
}

static void poll_shutdown(struct controller *controller);

static void got_shutdown_status(struct controller *controller, const struct ctrl_cmd *cmd)
{
	if (cmd->status || NVME_CSTS_SHST(ctrl_cmd_result(cmd)) == NVME_CSTS_SHST_CMPLT ||
	    now(controller) >= controller->deadline)
		controller_later(controller, 0, reset);
	else
		controller_later(controller, SHUTDOWN_POLL, poll_shutdown);
}

static void send_shutdown_step(struct controller *controller, struct sqe sqe,
			       ctrl_cmd_done_fn *then)
{
	controller->step = "the shutdown";
	timer_set(controller->pool->control, &controller->timer,
		  controller->deadline + SHUTDOWN_POLL);
	ctrl_cmd_send(controller, &controller->setup,
		      &(struct ctrl_cmd_spec){
			      .what = "shutdown", .sqe = sqe, .may_fail = true, .then = then});
}

static void poll_shutdown(struct controller *controller)
{
	send_shutdown_step(controller,
			   sqe_property(nvme_fabrics_type_property_get, NVME_REG_CSTS, false, 0),
			   got_shutdown_status);
}

static void shutdown_requested(struct controller *controller, const struct ctrl_cmd *cmd)
{
	poll_shutdown(controller);
}

static void poll_drain(struct controller *controller)
{
	uint64_t load = 0;

	for (unsigned i = 0; controller->handed_over && i < controller->pool->count; i++)
		load += counter_get(&controller->qpairs[i].load);
	if (load && now(controller) < controller->deadline) {
		controller_later(controller, DRAIN_POLL, poll_drain);
	} else if (load) {
		controller_fail(controller,
				"%ju commands did not finish in time for the disconnect",
				(uintmax_t)load);
	} else {
		/* A controller that is shut down fails whatever else we were asking it. */
		controller->shutting_down = true;
		controller->deadline = now(controller) + SHUTDOWN_LIMIT;
		send_shutdown_step(controller,
				   sqe_property(nvme_fabrics_type_property_set, NVME_REG_CC, false,
						bringup_cc(controller) |
							NVME_CC_SHN_NORMAL << NVME_CC_SHN_SHIFT),
				   shutdown_requested);
	}
}

static void withdrawn(struct thread_iter *iter)
{
	loop_defer(iter->pool->control, &of_iter(iter)->proceed);
	controller_later(of_iter(iter), 0, poll_drain);
}

/* Acts on a failure or a wish to disconnect, outside any event and between rounds. */
static void proceed(struct task *task)
{
	struct controller *controller = container_of(task, struct controller, proceed);
	bool orderly =
		!controller->failure[0] && controller->drain &&
		(controller->state == CONTROLLER_LIVE || controller->state == CONTROLLER_DRAINING);

	if (controller->iter.running || controller->state == CONTROLLER_RESETTING ||
	    (!controller->failure[0] && !controller->disconnecting))
		return;
	if (!orderly) {
		reset(controller);
	} else if (controller->state == CONTROLLER_LIVE) {
		enter(controller, CONTROLLER_DRAINING);
		controller->deadline = now(controller) + controller->drain;
		for_each_thread(&controller->iter,
				controller->handed_over ? withdraw_on_thread : NULL, withdrawn);
		controller->events->state_changed(controller);
	}
}

static void take_reason(struct controller *controller, struct qpair *qpair)
{
	if (atomic_load(&qpair->has_reason) && !auth_handles_loss(controller, qpair->reason))
		controller_fail(controller, "%s", qpair->reason);
}

static void trouble_arrived(struct mail *mail)
{
	struct controller *controller = container_of(mail, struct controller, shared.trouble);

	/* A target may hang up as soon as it has shut down. */
	if (controller->shutting_down && controller_is_sound(controller)) {
		controller_later(controller, 0, reset);
		return;
	}
	take_reason(controller, &controller->admin);
	for (unsigned i = 0; i < controller->opened; i++)
		take_reason(controller, &controller->qpairs[i]);
}

static void go_live(struct thread_iter *iter)
{
	struct controller *controller = of_iter(iter);

	loop_defer(controller->pool->control, &controller->proceed);
	if (!controller_is_sound(controller))
		return;
	enter(controller, CONTROLLER_LIVE);
	controller->live_at = now(controller);
	controller->attempts = 0;
	controller->connections++;
	if (controller->discovery)
		log_debug("%s: connected", controller->label);
	else
		log_info("%s: connected, with %u I/O queue%s of %u entries", controller->label,
			 controller->queue_count, controller->queue_count == 1 ? "" : "s",
			 controller->qpairs[0].depth + 1);
	if (controller->scan.wanted)
		controller_rescan(controller);
	controller->events->state_changed(controller);
}

static void offer_on_thread(struct thread_iter *iter, unsigned thread)
{
	of_iter(iter)->events->qpair_changed(of_iter(iter), thread, &of_iter(iter)->qpairs[thread]);
}

/* A round of its own, so that no relay is used before its owner has its queue. */
static void attached(struct thread_iter *iter)
{
	for_each_thread(iter, offer_on_thread, go_live);
}

static void attach_on_thread(struct thread_iter *iter, unsigned thread)
{
	qpair_attach(&of_iter(iter)->qpairs[thread], iter->pool->loops[thread]);
}

void controller_hand_over(struct controller *controller)
{
	if (controller->discovery) {
		go_live(&controller->iter);
		return;
	}
	assert(controller->queue_count);

	int error = controller->events->established(controller);

	if (error) {
		controller_fail(controller, "cannot record the connection for the fence: %s",
				strerror(-error));
		return;
	}
	for (unsigned i = 0; i < controller->pool->count; i++) {
		if (i < controller->queue_count)
			qpair_detach(&controller->qpairs[i]);
		else
			qpair_init_relay(&controller->qpairs[i],
					 &controller->qpairs[i % controller->queue_count]);
	}
	controller->handed_over = true;
	for_each_thread(&controller->iter, attach_on_thread, attached);
}

void controller_connect(struct controller *controller)
{
	if (controller->next == NEXT_FREE)
		return;
	controller->next = NEXT_RECONNECT;
	if (controller->state != CONTROLLER_OFFLINE && controller->state != CONTROLLER_WAITING)
		return;
	controller->disconnecting = controller->shutting_down = false;
	enter(controller, CONTROLLER_CONNECTING);
	bringup_start(controller);
	controller->events->state_changed(controller);
}

void controller_disconnect(struct controller *controller, uint64_t drain, enum controller_next next)
{
	controller->drain = controller->disconnecting ? min_u64(controller->drain, drain) : drain;
	if (controller->state == CONTROLLER_DRAINING && !controller->shutting_down)
		controller->deadline = min_u64(controller->deadline, now(controller) + drain);
	controller->disconnecting = true;
	if (next > controller->next)
		controller->next = next;
	/* An attempt that was due must not start in between. */
	if (controller->state == CONTROLLER_WAITING)
		timer_cancel(&controller->timer);
	controller->live_at = 0;
	controller->attempts = 0;
	loop_defer(controller->pool->control, &controller->proceed);
}

int controller_submit_admin(struct controller *controller, struct nvme_request *req)
{
	if (controller->state != CONTROLLER_LIVE)
		return -ENOTCONN;
	if (req->command.length > controller->admin.max_transfer)
		return -EINVAL;
	qpair_submit(&controller->admin, req);
	return 0;
}

void controller_address(const struct controller *controller, char *text, size_t size)
{
	const struct sockaddr *peer = controller->admin.queue->peer;
	char label[PATH_LABEL_SIZE], host[NI_MAXHOST];

	path_config_label(&controller->path, label);
	/* This fails only for a GID, which the label has in full. */
	if (getnameinfo(peer, sizeof(struct sockaddr_in6), host, sizeof(host), NULL, 0,
			NI_NUMERICHOST) != 0)
		host[0] = '\0';
	text_format(text, size, "%s (%s)", label, host);
}

struct controller *controller_new(const struct thread_pool *pool, const char *name,
				  const struct nexus_config *nexus, const struct path_config *path,
				  const struct controller_events *events, void *owner)
{
	struct controller *controller = calloc_lines(1, sizeof(*controller));
	char label[PATH_LABEL_SIZE];

	if (!controller)
		return NULL;
	controller->qpairs = calloc_lines(max_u64(pool->count, 1), sizeof(struct qpair));
	if (!controller->qpairs || thread_iter_init(&controller->iter, pool) < 0) {
		free(controller->qpairs);
		free(controller);
		return NULL;
	}
	controller->pool = pool;
	controller->events = events;
	controller->owner = owner;
	controller->nexus = *nexus;
	controller->path = controller->wanted = *path;
	controller->state_since = now(controller);
	path_config_label(path, label);
	text_format(controller->label, sizeof(controller->label), "%s: %s", name, label);
	controller->shared.control = pool->control;
	controller->shared.connected = fabrics_connect;
	controller->shared.closed = qpair_closed;
	mail_init(&controller->shared.trouble, trouble_arrived);
	mail_init(&controller->last_mail, reset_finished);
	timer_init(&controller->timer, timer_expired);
	task_init(&controller->proceed, proceed);
	watch_init(controller);
	scan_init(controller);
	return controller;
}
