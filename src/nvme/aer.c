/* Asynchronous events. One Asynchronous Event Request is outstanding at a time. */
#include "base/log.h"
#include "nvme/private.h"

#define NOTICE_TYPE(result) ((result)&7)
#define NOTICE_INFO(result) ((result) >> 8 & 0xff)

static void aer_done(struct controller *controller, const struct ctrl_cmd *cmd)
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
		log_debug("%s: ignoring event 0x%x", controller->config.label, result);
	}
	aer_submit(controller);
}

void aer_submit(struct controller *controller)
{
	/* An error fails the connection: without events we could miss a replaced namespace. */
	ctrl_cmd_send(controller, &controller->notice,
		      &(struct ctrl_cmd_spec){.what = "Asynchronous Event Request",
					      .sqe.opcode = nvme_admin_async_event,
					      .untimed = true,
					      .then = aer_done});
}
