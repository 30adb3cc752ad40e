/* Makes a connected queue part of the controller: Connect, then authentication. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/offload.h"
#include "base/text.h"
#include "nvme/auth/dhchap.h"
#include "nvme/private.h"
#include "nvme/status.h"

struct authentication {
	struct offload job;
	struct controller *controller; /* NULL once abandoned */
	struct qpair *qpair;
	struct dhchap *exchange;
	struct dhchap_step step;
	const char *lost; /* why the connection ended meanwhile */
	bool computing;
	bool unasked; /* the target did not require it; dhchap_ctrl_secret did */
};

static void authentication_free(struct authentication *authentication)
{
	dhchap_free(authentication->exchange);
	free(authentication);
}

void auth_abandon(struct controller *controller)
{
	struct authentication *authentication = controller->authentication;

	controller->authentication = NULL;
	if (authentication && authentication->computing)
		authentication->controller = NULL;
	else if (authentication)
		authentication_free(authentication);
}

/* A target that did not require authentication has no keys for this host, whichever error it gave.
 */
static void authentication_failed(struct controller *controller, const char *why)
{
	if (controller->authentication->unasked)
		controller_fail(controller,
				"the target asks for no authentication and did not prove itself; "
				"give it both keys for host %s, or unset dhchap_ctrl_secret",
				controller->config.nexus.hostnqn);
	else
		controller_fail(controller, "%s", why);
}

/* When Linux refuses a key, it often hangs up before its Failure1 has left. */
static void explain_loss(struct controller *controller)
{
	const struct authentication *authentication = controller->authentication;
	char why[sizeof(controller->failure)];

	text_format(why, sizeof(why),
		    "authentication broke off: %s; check that dhchap_secret is its key for this "
		    "hostnqn",
		    authentication->lost);
	authentication_failed(controller,
			      authentication->step.why ? authentication->step.why : why);
}

bool auth_handles_loss(struct controller *controller, const char *reason)
{
	struct authentication *authentication = controller->authentication;

	if (!authentication)
		return false;
	authentication->lost = reason;
	if (!authentication->computing)
		explain_loss(controller);
	return true;
}

static void compute(struct offload *job)
{
	struct authentication *authentication = container_of(job, struct authentication, job);

	authentication->step = dhchap_step(authentication->exchange);
}

static void computed(struct offload *job);

static void next_step(struct controller *controller)
{
	struct authentication *authentication = controller->authentication;
	int error =
		offload_start(controller->pool->control, &authentication->job, compute, computed);

	authentication->computing = !error;
	if (error)
		controller_fail(controller, "cannot authenticate: %s", strerror(-error));
}

static void exchanged(struct controller *controller, const struct ctrl_cmd *cmd)
{
	const struct dhchap_step *step = &controller->authentication->step;
	char words[STATUS_TEXT_SIZE], why[sizeof(controller->failure)];

	if (step->why) {
		authentication_failed(controller, step->why);
		return;
	}
	if (cmd->status) {
		text_format(why, sizeof(why),
			    "authentication failed: the target answered %s with %s; check that it "
			    "has keys for host %s",
			    cmd->what, status_text(words, cmd->status, true),
			    controller->config.nexus.hostnqn);
		authentication_failed(controller, why);
		return;
	}
	if (step->action == DHCHAP_RECEIVE)
		memcpy(step->message, ctrl_cmd_data(cmd), step->length);
	next_step(controller);
}

static void exchange_message(struct controller *controller, const struct dhchap_step *step)
{
	bool send = step->action == DHCHAP_SEND;
	struct ctrl_cmd_spec spec = {
		.what = send ? "Authentication Send" : "Authentication Receive",
		.sqe = sqe_fabrics(send ? nvme_fabrics_type_auth_send
					: nvme_fabrics_type_auth_receive),
		.qpair = controller->authentication->qpair,
		.length = step->length,
		.send = send ? step->message : NULL,
		.may_fail = true,
		.then = exchanged,
	};

	spec.sqe.cdw10 = htole32(DHCHAP_CDW10);
	spec.sqe.cdw11 = htole32(step->length);
	ctrl_cmd_send(controller, &controller->setup, &spec);
}

static void computed(struct offload *job)
{
	struct authentication *authentication = container_of(job, struct authentication, job);
	struct controller *controller = authentication->controller;

	authentication->computing = false;
	if (!controller) {
		authentication_free(authentication);
	} else if (!controller_is_healthy(controller)) {
		return;
	} else if (authentication->lost) {
		explain_loss(controller);
	} else if (authentication->step.action == DHCHAP_FAILED) {
		authentication_failed(controller, authentication->step.why);
	} else if (authentication->step.action == DHCHAP_DONE) {
		controller->params.authenticated = true;
		auth_abandon(controller);
		controller->queue_ready(controller);
	} else {
		exchange_message(controller, &authentication->step);
	}
}

static void authenticate(struct controller *controller, struct qpair *qpair, bool asked)
{
	struct authentication *authentication = calloc(1, sizeof(*authentication));
	int error = authentication ? dhchap_new(&authentication->exchange,
						&controller->config.nexus, &controller->params.path)
				   : -ENOMEM;

	if (error) {
		free(authentication);
		controller_fail(controller, "cannot authenticate: %s", strerror(-error));
		return;
	}
	authentication->controller = controller;
	authentication->qpair = qpair;
	authentication->unasked = !asked;
	controller->authentication = authentication;
	next_step(controller);
}

static void refused(struct controller *controller, const struct ctrl_cmd *cmd)
{
	uint32_t where = (uint32_t)ctrl_cmd_result(cmd);
	bool invalid = status_code(cmd->status) == CONNECT_STATUS(NVME_SC_CONNECT_INVALID_PARAM);
	char words[STATUS_TEXT_SIZE];

	if (status_code(cmd->status) == CONNECT_STATUS(NVME_SC_CONNECT_INVALID_HOST))
		controller_fail(controller,
				"the target does not allow host %s to use %s; add that host on the "
				"target, or set hostnqn",
				controller->config.nexus.hostnqn, controller->config.nexus.nqn);
	else if (invalid && where == CONNECT_INVALID_IN_DATA(subsysnqn))
		controller_fail(controller,
				"the target has no subsystem %s on this port; check nqn against "
				"`nvmfctl discover`",
				controller->config.nexus.nqn);
	else
		controller_fail(controller,
				"the target refused Connect on queue %u: %s, detail 0x%x",
				cmd->qpair->queue->params.qid,
				status_text(words, cmd->status, true), where);
}

static void connected(struct controller *controller, const struct ctrl_cmd *cmd)
{
	const struct path_config *path = &controller->params.path;
	uint32_t result = (uint32_t)ctrl_cmd_result(cmd);
	bool admin = cmd->qpair == &controller->admin;

	if (cmd->status) {
		refused(controller, cmd);
		return;
	}
	if (admin)
		controller->params.cntlid = (uint16_t)result;
	if (result & CONNECT_NEEDS_SECURE_CHANNEL) {
		controller_fail(controller,
				"the target demands secure channel concatenation, which "
				"is not supported; give both ends a tls_key instead");
	} else if ((result & CONNECT_NEEDS_AUTH) && !path->dhchap_secret[0]) {
		controller_fail(controller, "the target demands authentication; set dhchap_secret");
	} else if ((result & CONNECT_NEEDS_AUTH) || path->dhchap_ctrl_secret[0]) {
		/* With a controller secret, the target must authenticate itself even if it does not
		 * require that of the host. */
		authenticate(controller, cmd->qpair, result & CONNECT_NEEDS_AUTH);
	} else {
		if (admin && path->dhchap_secret[0] && !controller->status.connections)
			log_warning("%s: dhchap_secret is set, but the target lets this host in "
				    "without it",
				    controller->config.label);
		controller->queue_ready(controller);
	}
}

struct sqe connect_command(const struct controller *controller, const struct qpair *qpair,
			   uint16_t cntlid, struct nvmf_connect_data *data)
{
	struct sqe sqe = sqe_fabrics(nvme_fabrics_type_connect);
	uint16_t qid = qpair->queue->params.qid;

	*data = (struct nvmf_connect_data){.cntlid = htole16(cntlid)};
	memcpy(data->hostid, controller->config.nexus.hostid, sizeof(data->hostid));
	text_copy(data->subsysnqn, sizeof(data->subsysnqn), controller->config.nexus.nqn);
	text_copy(data->hostnqn, sizeof(data->hostnqn), controller->config.nexus.hostnqn);
	sqe.cdw10 = htole32((uint32_t)qid << 16);
	/* SQ flow control is off: we never have more commands outstanding than the queue holds. */
	sqe.cdw11 = htole32(qpair->depth | CONNECT_NO_FLOW_CONTROL << 16);
	sqe.cdw12 = htole32(qid ? 0 : controller->params.kato_ms);
	return sqe;
}

void fabrics_connect(struct qpair *qpair)
{
	struct controller *controller = container_of(qpair->shared, struct controller, shared);
	uint16_t cntlid =
		qpair == &controller->admin ? CONNECT_ANY_CONTROLLER : controller->params.cntlid;
	struct nvmf_connect_data data;
	struct ctrl_cmd_spec spec = {
		.what = "Connect",
		.sqe = connect_command(controller, qpair, cntlid, &data),
		.qpair = qpair,
		.length = sizeof(data),
		.send = &data,
		.may_fail = true,
		.then = connected,
	};

	if (controller_is_healthy(controller))
		ctrl_cmd_send(controller, &controller->setup, &spec);
}
