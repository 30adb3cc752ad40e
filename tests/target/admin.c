/* Admin commands, apart from Identify and the logs. */
#include "command.h"

static uint16_t get_features(struct command *command, uint8_t feature)
{
	const struct controller *controller = command->controller;

	switch (feature) {
	case NVME_FEAT_FID_NUM_QUEUES:
		command->result = (controller->settings.queues - 1) * 0x10001;
		return 0;
	case NVME_FEAT_FID_KATO:
		command->result = controller->kato;
		return 0;
	case NVME_FEAT_FID_ASYNC_EVENT:
		command->result = controller->event_mask;
		return 0;
	case NVME_FEAT_FID_VOLATILE_WC:
		command->result = controller->settings.write_cache;
		return 0;
	default:
		return FAIL(NVME_SC_INVALID_FIELD);
	}
}

static uint16_t set_features(struct command *command, uint8_t feature)
{
	struct controller *controller = command->controller;
	uint32_t value = le32toh(command->sqe.cdw11);

	switch (feature) {
	case NVME_FEAT_FID_NUM_QUEUES:
		for (unsigned qid = 1; qid <= MAX_QUEUES; qid++)
			if (controller->queues[qid])
				return command_violation(command, FAIL(NVME_SC_CMD_SEQ_ERROR),
							 "an I/O queue exists already");
		break;
	case NVME_FEAT_FID_KATO:
		controller_set_kato(controller, value);
		break;
	case NVME_FEAT_FID_ASYNC_EVENT:
		/* The low byte enables SMART warnings, which OAES does not list. */
		if (value & ~(controller_events(controller) | 0xff))
			return command_violation(command, FAIL(NVME_SC_INVALID_FIELD),
						 "an event that OAES does not offer");
		controller->event_mask = value;
		break;
	case NVME_FEAT_FID_HOST_BEHAVIOR:
		return command_expect(command, sizeof(struct nvme_feat_host_behavior));
	default:
		return FAIL(NVME_SC_INVALID_FIELD);
	}
	return get_features(command, feature);
}

static uint16_t request_event(struct command *command)
{
	struct controller *controller = command->controller;
	unsigned count = 0;

	list_for_each(struct command, other, &controller->event_requests, waiting)
		count++;
	if (count == MAX_EVENT_REQUESTS)
		return command_violation(command, FAIL_SPECIFIC(NVME_SC_ASYNC_LIMIT), "above AERL");
	command_wait(command, &controller->event_requests, COUNT_AENS);
	controller_send_events(controller);
	return STATUS_PENDING;
}

uint16_t admin_run(struct command *command)
{
	uint8_t feature = le32toh(command->sqe.cdw10);

	switch (command->sqe.opcode) {
	case nvme_admin_identify:
		return identify_run(command);
	case nvme_admin_get_log_page:
		return logs_run(command);
	case nvme_admin_get_features:
		return get_features(command, feature);
	case nvme_admin_set_features:
		return set_features(command, feature);
	case nvme_admin_async_event:
		return request_event(command);
	case nvme_admin_keep_alive:
		controller_restart_timer(command->controller);
		return command_expect(command, 0);
	case nvme_admin_abort_cmd:
		command->result = 1; /* not aborted */
		return 0;
	default:
		return FAIL(NVME_SC_INVALID_OPCODE);
	}
}
