/* Keeps a connection alive, notices when it is not, and listens for the target's events. */
#include "base/log.h"
#include "nvme/private.h"
#include "nvme/status.h"

#define NOTICE_TYPE(result) ((result)&7)
#define NOTICE_INFO(result) ((result) >> 8 & 0xff)
#define SHORTEST_KATO (200 * MSEC)

/* The target's timer needs the granted time; the operator was promised the one asked for. */
static uint64_t patience(const struct controller *controller)
{
	return max_u64(SHORTEST_KATO, min_u64(controller->kato_ms * MSEC,
					      (uint64_t)controller->path.keep_alive_tmo * SEC));
}

static uint64_t last_heard(const struct controller *controller)
{
	uint64_t last = counter_get(&controller->admin.last_heard);

	for (unsigned i = 0; i < controller->opened; i++)
		last = max_u64(last, counter_get(&controller->qpairs[i].last_heard));
	return last;
}

void watch_keep_alive(struct controller *controller)
{
	struct loop *loop = controller->pool->control;
	uint64_t interval = patience(controller) / 2;

	/* On a grid, so that many idle controllers cost one wake-up between them. */
	if (controller->kato_ms)
		timer_set(loop, &controller->keep_alive_timer, round_up(loop->now + 1, interval));
}

static void keep_alive_answered(struct controller *controller, const struct ctrl_cmd *cmd)
{
	char words[STATUS_TEXT_SIZE];

	/* Without a timer it is only a probe, and any answer shows life. */
	if (cmd->status && controller->kato_ms) {
		controller_fail(controller, "Keep Alive failed: %s",
				status_text(words, cmd->status, false));
		return;
	}
	counter_set(&controller->shared.alive_at, controller->keep_alive_sent);
	watch_keep_alive(controller);
}

static void keep_alive_expired(struct timer *timer)
{
	struct controller *controller = container_of(timer, struct controller, keep_alive_timer);
	struct loop *loop = controller->pool->control;

	if (!controller_is_sound(controller))
		return;
	/* Sent even under load: SPDK's timer counts no other command. */
	if (!controller->keep_alive.busy) {
		controller->keep_alive_sent = clock_now();
		ctrl_cmd_send(controller, &controller->keep_alive,
			      &(struct ctrl_cmd_spec){.what = "Keep Alive",
						      .sqe.opcode = nvme_admin_keep_alive,
						      .may_fail = true,
						      .then = keep_alive_answered});
	}
	if (!controller->kato_ms)
		return;

	/* The second term is for when it was we who stood still. */
	uint64_t deadline = max_u64(last_heard(controller) + patience(controller),
				    controller->keep_alive_sent + patience(controller) / 2);

	if (loop->now < deadline)
		timer_set(loop, timer, deadline);
	else
		controller_fail(controller, "the target has been silent for keep_alive_tmo, %d s",
				controller->path.keep_alive_tmo);
}

static void probe_arrived(struct mail *mail)
{
	keep_alive_expired(&container_of(mail, struct controller, shared.probe)->keep_alive_timer);
}

static void noticed(struct controller *controller, const struct ctrl_cmd *cmd)
{
	uint32_t result = (uint32_t)ctrl_cmd_result(cmd);
	unsigned what = NOTICE_TYPE(result) == NVME_AER_NOTICE ? NOTICE_INFO(result) : UINT_MAX;

	if (what == NVME_AER_NOTICE_NS_CHANGED || what == NVME_AER_NOTICE_DISC_CHANGED) {
		controller->scan.notice_pending = true;
		controller->events->changed(controller);
		controller_rescan(controller);
	} else if (what == NVME_AER_NOTICE_ANA) {
		controller_rescan(controller);
	} else {
		log_debug("%s: ignoring event 0x%x", controller->label, result);
	}
	watch_events(controller);
}

void watch_events(struct controller *controller)
{
	/* A failure ends the connection: deaf to events, we could miss a change of disk. */
	ctrl_cmd_send(controller, &controller->notice,
		      &(struct ctrl_cmd_spec){.what = "Asynchronous Event Request",
					      .sqe.opcode = nvme_admin_async_event,
					      .untimed = true,
					      .then = noticed});
}

void watch_init(struct controller *controller)
{
	timer_init(&controller->keep_alive_timer, keep_alive_expired);
	mail_init(&controller->shared.probe, probe_arrived);
}
