/* Sends a controller's own commands, and ends the connection if one that matters fails. */
#include <assert.h>
#include <string.h>

#include "nvme/status.h"
#include "nvme/steps.h"

#define MAX_TRIES 5

struct sqe sqe_fabrics(uint8_t type)
{
	return (struct sqe){.opcode = nvme_admin_fabrics, .nsid = htole32(type)};
}

struct sqe sqe_property(uint8_t type, uint32_t offset, bool wide, uint32_t value)
{
	struct sqe sqe = sqe_fabrics(type);

	sqe.cdw10 = htole32(wide);
	sqe.cdw11 = htole32(offset);
	sqe.cdw12 = htole32(value);
	return sqe;
}

static void errand_done(struct order *order, const struct outcome *outcome)
{
	struct errand *errand = container_of(order, struct errand, order);
	struct controller *controller = errand->controller;
	bool sound = controller_is_sound(controller) &&
		     (!controller->shutting_down || errand == &controller->setup);
	char words[STATUS_TEXT_SIZE];

	if (sound && outcome->fate == FATE_DAMAGED && ++errand->tries < MAX_TRIES) {
		qpair_submit(errand->qpair, order);
		return;
	}
	errand->busy = false;
	errand->status = status_is_success(outcome->status) ? 0 : outcome->status;

	/* A copy, because the next step will usually send this same errand again. */
	struct errand finished = *errand;
	const struct command *command = &finished.order.command;

	if (sound && outcome->fate != FATE_ANSWERED)
		controller_fail(controller, "the data of %s arrives damaged", errand->what);
	else if (sound && errand->status && !errand->may_fail)
		controller_fail(controller, "%s failed: %s", errand->what,
				status_text(words, errand->status,
					    command->sqe.opcode == nvme_admin_fabrics));
	else if (sound)
		finished.then(controller, &finished);
	if (command->data)
		buffer_put(&controller->crew->control->buffers, command->data, command->length);
}

void errand_send(struct controller *controller, struct errand *errand,
		 const struct errand_plan *plan)
{
	assert(!errand->busy);
	*errand = (struct errand){
		.order = {.command.sqe = plan->sqe, .done = errand_done, .untimed = plan->untimed},
		.controller = controller,
		.qpair = plan->qpair ? plan->qpair : &controller->admin,
		.what = plan->what,
		.then = plan->then,
		.may_fail = plan->may_fail,
	};

	struct command *command = &errand->order.command;

	if (plan->length > errand->qpair->max_transfer) {
		controller_fail(controller, "%s is longer than the device can transfer",
				plan->what);
		return;
	}
	if (plan->length) {
		command->data = buffer_get(&controller->crew->control->buffers, plan->length);
		if (!command->data) {
			controller_fail(controller, "no memory for %s", plan->what);
			return;
		}
		command->length = plan->length;
		command->direction = plan->send ? DATA_TO_TARGET : DATA_FROM_TARGET;
		if (plan->send)
			memcpy(command->data, plan->send, plan->length);
	}
	if (errand == &controller->setup || errand == &controller->scan.errand)
		controller_expect(controller, plan->what);
	errand->busy = true;
	qpair_submit(errand->qpair, &errand->order);
}
