#include "control/admin_rules.h"

#include "nvme/commands.h"
#include "nvme/parse/identify.h"

/* Newer than libnvme 1.3. */
#define ADMIN_CROSS_CONTROLLER_RESET 0x38
#define ADMIN_MIGRATION_SEND 0x41

static const char *feature_conflict(uint8_t feature)
{
	switch (feature) {
	case NVME_FEAT_FID_NUM_QUEUES:
		return "the number of queues is the daemon's; set nr_io_queues";
	case NVME_FEAT_FID_KATO:
		return "the fence rests on the keep-alive timer; set keep_alive_tmo";
	case NVME_FEAT_FID_ASYNC_EVENT:
		return "the daemon relies on the events that it has enabled";
	case NVME_FEAT_FID_HOST_BEHAVIOR:
	case NVME_FEAT_FID_IOCS_PROFILE:
		return "the daemon relies on this feature's present value";
	case NVME_FEAT_FID_HOST_ID:
		return "the host identifier is the connection's; set hostid";
	default:
		return NULL;
	}
}

const char *admin_command_conflict(const struct sqe *sqe)
{
	switch (sqe->opcode) {
	case nvme_admin_delete_sq:
	case nvme_admin_create_sq:
	case nvme_admin_delete_cq:
	case nvme_admin_create_cq:
	case nvme_admin_dbbuf:
		return "the queues are the daemon's";
	case nvme_admin_abort_cmd:
		return "it could abort one of the daemon's commands";
	case nvme_admin_async_event:
		return "it would take an event from the daemon";
	case nvme_admin_keep_alive:
		return "keep-alives are the daemon's";
	case nvme_admin_fabrics:
		return "fabrics commands set up the connection";
	case nvme_admin_virtual_mgmt:
	case ADMIN_CROSS_CONTROLLER_RESET:
	case ADMIN_MIGRATION_SEND:
		return "it could stop one of the daemon's controllers";
	case nvme_admin_set_features:
		return feature_conflict((uint8_t)le32toh(sqe->cdw10));
	default:
		if (admin_reads_event_log(sqe) && !(le32toh(sqe->cdw10) & GET_LOG_RAE))
			return "without RAE (bit 15 of cdw10) it would take an event from the "
			       "daemon";
		return NULL;
	}
}

const char *admin_length_mistake(const struct sqe *sqe, uint64_t length)
{
	unsigned direction = sqe->opcode & OPCODE_DIRECTION;
	uint64_t dwords = (le32toh(sqe->cdw11) << 16 | le32toh(sqe->cdw10) >> 16) + UINT64_C(1);

	if (length && !direction)
		return "this opcode moves no data";
	if (length && direction == OPCODE_DIRECTION)
		return "fabrics cannot move data in both directions";
	if (sqe->opcode == nvme_admin_identify && length != IDENTIFY_SIZE)
		return "Identify returns 4096 bytes";
	if (sqe->opcode == nvme_admin_get_log_page && length != 4 * dwords)
		return "it differs from the number of dwords in cdw10 and cdw11";
	return NULL;
}

static bool reads_log(const struct sqe *sqe, uint8_t log)
{
	return sqe->opcode == nvme_admin_get_log_page && (uint8_t)le32toh(sqe->cdw10) == log;
}

bool admin_reads_event_log(const struct sqe *sqe)
{
	return reads_log(sqe, NVME_LOG_LID_CHANGED_NS) || reads_log(sqe, NVME_LOG_LID_ANA);
}

bool admin_needs_rescan(const struct sqe *sqe)
{
	/* The Linux target empties this list whatever RAE says. */
	if (reads_log(sqe, NVME_LOG_LID_CHANGED_NS))
		return true;
	return sqe->opcode != nvme_admin_identify && sqe->opcode != nvme_admin_get_log_page &&
	       sqe->opcode != nvme_admin_get_features;
}
