/*
 * Asks a target whether it still has a controller of ours, without touching that controller: a
 * Connect for an I/O queue that cannot exist. The Linux target looks the controller up first, and
 * its refusal names the parameter at fault, CNTLID or QID.
 *
 * The probe has a connection of its own, for one question: over TCP the Linux target takes a single
 * Connect on each. The answer counts only if the live controller then answers a Keep Alive, which
 * shows that the address had not moved to another kernel.
 */
#include <errno.h>
#include <stdlib.h>

#include "nvme/private.h"
#include "nvme/status.h"

#define PROBE_QID 0xffff
#define PROBE_LIMIT (2 * SEC)
#define PROBE_TRANSFER (4 * KIB)

struct probe {
	struct qpair qpair;
	struct ctrl_shared shared;
	struct controller *controller;
	struct nvme_request req;
	struct nvmf_connect_data data;
	struct timer timer;
	struct mail last_mail;
	uint16_t cntlid;
	enum probe_result result;
	bool stopped;
};

static void end_soon(struct probe *probe)
{
	if (!probe->stopped)
		timer_set(probe->shared.control, &probe->timer, 0);
}

static enum probe_result result_of(const struct nvme_request *req, const struct completion *cpl)
{
	uint32_t where = (uint32_t)le64toh(req->command.cqe.result);

	if (cpl->disposition != DISPOSITION_COMPLETED ||
	    status_code(cpl->status) != CONNECT_STATUS(NVME_SC_CONNECT_INVALID_PARAM))
		return PROBE_FAILED;
	if (where == CONNECT_INVALID_IN_DATA(cntlid))
		return PROBE_ABSENT;
	return where == CONNECT_INVALID_QID ? PROBE_PRESENT : PROBE_FAILED;
}

static void answered(struct nvme_request *req, const struct completion *cpl)
{
	struct probe *probe = container_of(req, struct probe, req);

	probe->result = result_of(req, cpl);
	end_soon(probe);
}

static void connected(struct qpair *qpair)
{
	struct probe *probe = container_of(qpair, struct probe, qpair);

	probe->req = (struct nvme_request){
		.command = {.sqe = connect_command(probe->controller, qpair, probe->cntlid,
						   &probe->data),
			    .direction = DATA_TO_TARGET,
			    .length = sizeof(probe->data),
			    .data = &probe->data},
		.done = answered,
	};
	qpair_submit(qpair, &probe->req);
}

static void qpair_error_arrived(struct mail *mail)
{
	end_soon(container_of(mail, struct probe, shared.error));
}

static void finish(struct probe *probe, enum probe_result result)
{
	struct controller *controller = probe->controller;

	controller->probe = NULL;
	if (controller->awaits_probe) {
		controller->awaits_probe = false;
		controller_queue_closed(controller);
	} else {
		controller->events->probed(controller, probe->cntlid, result);
	}
	free(probe);
}

static void confirmed(struct nvme_request *req, const struct completion *cpl)
{
	struct probe *probe = container_of(req, struct probe, req);
	bool alive = cpl->disposition == DISPOSITION_COMPLETED && status_is_success(cpl->status);

	finish(probe, alive ? probe->result : PROBE_FAILED);
}

static void confirm(struct mail *mail)
{
	struct probe *probe = container_of(mail, struct probe, last_mail);

	probe->req = (struct nvme_request){.command.sqe.opcode = nvme_admin_keep_alive,
					   .done = confirmed};
	if (probe->result == PROBE_FAILED ||
	    controller_submit_admin(probe->controller, &probe->req) < 0)
		finish(probe, PROBE_FAILED);
}

/* Posted as mail, so that a pending error mail is handled before the probe is freed. */
static void closed(struct qpair *qpair)
{
	struct probe *probe = container_of(qpair, struct probe, qpair);

	loop_post(probe->shared.control, &probe->last_mail);
}

static void stop(struct timer *timer)
{
	struct probe *probe = container_of(timer, struct probe, timer);

	if (probe->stopped)
		return;
	probe->stopped = true;
	timer_cancel(timer);
	qpair_stop(&probe->qpair);
	qpair_release(&probe->qpair);
	qpair_close(&probe->qpair);
}

void probe_abort(struct controller *controller)
{
	if (controller->probe)
		stop(&controller->probe->timer);
}

bool controller_is_probing(const struct controller *controller)
{
	return controller->probe;
}

int controller_probe(struct controller *controller, uint16_t cntlid)
{
	struct loop *loop = controller->pool->control;

	if (controller->status.state != CONTROLLER_LIVE)
		return -ENOTCONN;
	if (controller->probe)
		return -EBUSY;

	struct probe *probe = calloc_lines(1, sizeof(*probe));
	struct queue_params params = {
		.path = &controller->params.path,
		.nexus = &controller->config.nexus,
		.admin = controller->admin.queue,
		.qid = PROBE_QID,
		.cntlid = controller->params.cntlid,
		.entries = 2,
		.max_transfer = PROBE_TRANSFER,
		.memory = PROBE_TRANSFER,
	};

	if (!probe)
		return -ENOMEM;
	probe->controller = controller;
	probe->cntlid = cntlid;
	probe->shared =
		(struct ctrl_shared){.control = loop, .connected = connected, .closed = closed};
	counter_set(&probe->shared.timeout, PROBE_LIMIT);
	mail_init(&probe->shared.error, qpair_error_arrived);
	mail_init(&probe->last_mail, confirm);
	timer_init(&probe->timer, stop);

	int error = qpair_open(&probe->qpair, &probe->shared, &params);

	if (error) {
		free(probe);
		return error;
	}
	controller->probe = probe;
	timer_set(loop, &probe->timer, loop->now + PROBE_LIMIT);
	return 0;
}
