/* Connect and the properties, as strict as the Linux target and SPDK together. */
#include <string.h>

#include "command.h"

#define ADMIN_ENTRIES 32
#define CSTS_READY 1U
#define CSTS_FATAL 2U
#define CSTS_SHUT_DOWN (NVME_CSTS_SHST_CMPLT << 2)
#define IN_DATA(member) (1U << 16 | offsetof(struct nvmf_connect_data, member))
#define IN_COMMAND_QID 42
#define IN_COMMAND_SQSIZE 44
#define IN_COMMAND_KATO 48

static uint16_t bad_parameter(struct command *command, uint32_t where)
{
	command->result = where;
	return FAIL_SPECIFIC(NVME_SC_CONNECT_INVALID_PARAM);
}

static struct controller *find_controller(struct subsystem *subsystem, const struct port *port,
					  const struct nvmf_connect_data *data)
{
	struct controller *controller =
		controller_find(subsystem, port->node, le16toh(data->cntlid));

	if (controller && !strncmp(controller->hostnqn, data->hostnqn, sizeof(data->hostnqn)) &&
	    !memcmp(controller->hostid, data->hostid, sizeof(data->hostid)))
		return controller;
	return NULL;
}

static uint16_t check_io_queue(struct command *command, const struct controller *controller,
			       unsigned qid, unsigned entries)
{
	/* No controller has such a queue: the host only wants to know if this one exists. */
	if (qid == UINT16_MAX)
		return bad_parameter(command, IN_COMMAND_QID);
	if (!controller->queues[0] || controller->queues[0]->closing)
		return bad_parameter(command, IN_DATA(cntlid));
	if (controller->port != command->connection->port || !(controller->csts & CSTS_READY))
		return command_violation(command, bad_parameter(command, IN_DATA(cntlid)),
					 "the controller is on another port, or not ready");
	if (qid > controller->settings.queues || controller->subsystem == &target.discovery)
		return command_violation(command, bad_parameter(command, IN_COMMAND_QID),
					 "more queues than granted");
	if (entries < 2 || entries > controller->settings.queue_size)
		return command_violation(command, bad_parameter(command, IN_COMMAND_SQSIZE),
					 "SQSIZE out of range");
	return controller->queues[qid] ? FAIL(NVME_SC_CMD_SEQ_ERROR) : 0;
}

static uint16_t check_admin_queue(struct command *command, const struct nvmf_connect_data *data,
				  unsigned entries)
{
	const char *allowed = target.settings.allow_host;
	bool discovery = command->summary.place.subsystem == &target.discovery;
	uint64_t first_static = discovery ? 0 : target.settings.static_cntlid;
	uint16_t cntlid = le16toh(data->cntlid);

	if (first_static
		    ? cntlid != CONNECT_ANY_STATIC && cntlid - first_static >= STATIC_CONTROLLERS
		    : cntlid != CONNECT_ANY_CONTROLLER)
		return bad_parameter(command, IN_DATA(cntlid));
	if (discovery && command->sqe.cdw12 && !target.settings.persistent_discovery)
		return bad_parameter(command, IN_COMMAND_KATO);
	if (entries < 2 || entries > ADMIN_ENTRIES)
		return command_violation(command, bad_parameter(command, IN_COMMAND_SQSIZE),
					 "SQSIZE out of range");
	if (!data->hostnqn[0] ||
	    (*allowed && strncmp(allowed, data->hostnqn, NVME_NQN_LENGTH) != 0))
		return FAIL_SPECIFIC(NVME_SC_CONNECT_INVALID_HOST);
	return 0;
}

static uint16_t connect_queue(struct command *command)
{
	struct connection *connection = command->connection;
	const struct nvmf_connect_data *data = (const void *)command->buffer;
	struct subsystem *subsystem = command->summary.place.subsystem;
	uint32_t cdw10 = le32toh(command->sqe.cdw10), cdw11 = le32toh(command->sqe.cdw11);
	unsigned qid = cdw10 >> 16, entries = (cdw11 & 0xffff) + 1;
	uint16_t status = command_expect(command, sizeof(*data));

	if (status)
		return status;
	/* The Linux target has room for one Connect on a connection, even if that fails. */
	if (connection->saw_connect)
		return command_violation(command, FAIL(NVME_SC_CMD_SEQ_ERROR), "a second Connect");
	connection->saw_connect = true;
	if (cdw10 & 0xffff)
		return command_violation(command, FAIL_SPECIFIC(NVME_SC_CONNECT_FORMAT), "RECFMT");
	if (!subsystem || subsystem->hidden & 1U << connection->port->number)
		return bad_parameter(command, IN_DATA(subsysnqn));

	struct controller *controller =
		qid ? find_controller(subsystem, connection->port, data) : NULL;

	if (qid && !controller)
		return bad_parameter(command, IN_DATA(cntlid));
	status = qid ? check_io_queue(command, controller, qid, entries)
		     : check_admin_queue(command, data, entries);
	if (status)
		return status;
	if (!qid)
		controller = controller_create(subsystem, connection->port, data,
					       le32toh(command->sqe.cdw12));
	controller->queues[qid] = connection;
	controller->references++;
	connection->controller = controller;
	connection->qid = qid;
	connection->entries = entries;
	connection->flow_control = !(cdw11 >> 16 & CONNECT_NO_FLOW_CONTROL);
	counters_add(&command->summary.place, qid ? COUNT_IO_QUEUES : COUNT_CONTROLLERS, 1);
	command->result = controller->cntlid | auth_connected(connection);
	return 0;
}

static uint16_t get_property(struct command *command, uint32_t offset, bool wide)
{
	struct controller *controller = command->controller;

	if (offset == NVME_REG_CSTS && controller->shutdown_polls && !--controller->shutdown_polls)
		controller->csts |= CSTS_SHUT_DOWN;
	if (offset == NVME_REG_CAP && wide)
		/* The NVM command set, and 7.5 s to become ready. */
		command->result =
			UINT64_C(1) << 37 | 15 << 24 | (controller->settings.queue_size - 1);
	else if (offset == NVME_REG_VS && !wide)
		command->result = TARGET_VERSION;
	else if (offset == NVME_REG_CC && !wide)
		command->result = controller->cc;
	else if (offset == NVME_REG_CSTS && !wide)
		command->result = controller->csts;
	else
		return FAIL(NVME_SC_INVALID_FIELD);
	return 0;
}

/* As on the Linux target, neither disabling nor shutting down stops a command on its way. */
static void set_configuration(struct command *command, uint32_t cc)
{
	struct controller *controller = command->controller;

	if (!NVME_CC_EN(cc)) {
		controller->csts = 0;
	} else if (!NVME_CC_EN(controller->cc)) {
		bool sizes = controller->subsystem == &target.discovery ||
			     (NVME_CC_IOSQES(cc) == 6 && NVME_CC_IOCQES(cc) == 4);
		bool good = sizes && !NVME_CC_MPS(cc) && !NVME_CC_AMS(cc) && !NVME_CC_CSS(cc);

		if (!good)
			command_violation(command, 0, "bad CC");
		controller->csts = good ? CSTS_READY : CSTS_FATAL;
	}
	if (NVME_CC_SHN(cc) && !NVME_CC_SHN(controller->cc)) {
		controller->shutdown_polls = controller->settings.shutdown_polls;
		if (!controller->shutdown_polls)
			controller->csts |= CSTS_SHUT_DOWN;
		for (unsigned qid = 1; controller->shutdown_polls && qid <= MAX_QUEUES; qid++)
			if (controller->queues[qid])
				connection_close(controller->queues[qid], false);
		counters_add(&command->summary.place, COUNT_SHUTDOWNS, 1);
	}
	controller->cc = cc;
}

uint16_t fabrics_run(struct command *command)
{
	uint8_t type = le32toh(command->sqe.nsid);
	uint32_t offset = le32toh(command->sqe.cdw11);
	bool wide = le32toh(command->sqe.cdw10) & 7;

	if (type == nvme_fabrics_type_connect)
		return connect_queue(command);
	if (command->controller && !strcmp(command->summary.op, "auth"))
		return auth_run(command);
	if (!command->controller || command->connection->qid)
		return command_violation(command, FAIL(NVME_SC_CMD_SEQ_ERROR),
					 "not an admin queue");
	if (type == nvme_fabrics_type_property_get)
		return get_property(command, offset, wide);
	if (type != nvme_fabrics_type_property_set)
		return FAIL(NVME_SC_INVALID_OPCODE);
	if (offset != NVME_REG_CC || wide)
		return FAIL(NVME_SC_INVALID_FIELD);
	set_configuration(command, le32toh(command->sqe.cdw12));
	return 0;
}
