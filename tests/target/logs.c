/* Log pages. Each is written whole to a stream, and the host gets the part that it asked for. */
#include <stdlib.h>
#include <string.h>

#include "command.h"

#define RETAIN_EVENT (1U << 15)
#define ANA_GROUPS_ONLY (1U << 8)
#define ROOM_TEMPERATURE 295

static void write_smart(const struct command *command, FILE *out)
{
	const struct place *place = &command->summary.place;
	const uint64_t *counts = (place->disk ? place->disk->counters.by_port
					      : place->subsystem->counters.by_port)[0];
	struct nvme_smart_log log = {
		.temperature = {ROOM_TEMPERATURE & 0xff, ROOM_TEMPERATURE >> 8},
		.avail_spare = 100,
		.spare_thresh = 10,
	};
	const uint64_t unit = 512000;

	memcpy(log.data_units_read,
	       &(__le64){htole64((counts[COUNT_READ_BYTES] + unit - 1) / unit)}, sizeof(__le64));
	memcpy(log.data_units_written,
	       &(__le64){htole64((counts[COUNT_WRITE_BYTES] + unit - 1) / unit)}, sizeof(__le64));
	memcpy(log.host_reads, &(__le64){htole64(counts[COUNT_READS])}, sizeof(__le64));
	memcpy(log.host_writes, &(__le64){htole64(counts[COUNT_WRITES])}, sizeof(__le64));
	fwrite(&log, sizeof(log), 1, out);
}

static void write_ana(const struct controller *controller, bool groups_only, FILE *out)
{
	struct nvme_ana_log log = {.chgcnt = htole64(target.ana_generation),
				   .ngrps = htole16(ANA_GROUPS)};

	fwrite(&log, sizeof(log), 1, out);
	for (unsigned group = 1; group <= ANA_GROUPS; group++) {
		__le32 members[MAX_NSID];
		unsigned count = 0;

		for (uint32_t nsid = 1; nsid <= MAX_NSID && !groups_only; nsid++) {
			const struct disk *disk = disk_find(controller->subsystem, nsid);

			if (disk && disk->format.ana_group == group)
				members[count++] = htole32(nsid);
		}

		struct nvme_ana_group_desc descriptor = {
			.grpid = htole32(group),
			.nnsids = htole32(count),
			.chgcnt = log.chgcnt,
			.state = controller->port->ana[group],
		};

		fwrite(&descriptor, sizeof(descriptor), 1, out);
		if (count)
			fwrite(members, sizeof(members[0]), count, out);
	}
}

static void write_entry(const struct port *port, const struct subsystem *subsystem, FILE *out)
{
	struct nvmf_disc_log_entry entry = {
		.trtype = NVMF_TRTYPE_TCP,
		.adrfam = port->address.ss_family == AF_INET ? NVMF_ADDR_FAMILY_IP4
							     : NVMF_ADDR_FAMILY_IP6,
		.subtype = subsystem == &target.discovery ? NVME_NQN_CURR : NVME_NQN_NVME,
		.treq = NVMF_TREQ_DISABLE_SQFLOW,
		.portid = htole16(port->number),
		.cntlid = htole16(target.settings.static_cntlid && subsystem != &target.discovery
					  ? target.settings.static_cntlid
					  : CONNECT_ANY_CONTROLLER),
		.asqsz = htole16(32),
	};

	pad_field(entry.trsvcid, sizeof(entry.trsvcid), port->service);
	pad_field(entry.traddr, sizeof(entry.traddr), port->host);
	memcpy(entry.subnqn, subsystem->nqn, sizeof(entry.subnqn));
	fwrite(&entry, sizeof(entry), 1, out);
}

static void write_discovery(const struct controller *controller, FILE *out)
{
	struct nvmf_discovery_log log = {.genctr = htole64(target.discovery_generation)};
	uint64_t count = 1 + target.extra_count;

	list_for_each(struct subsystem, subsystem, &target.subsystems, link)
		for (unsigned number = 1; number <= target.port_count; number++)
			count += !(subsystem->hidden & 1U << number);
	log.numrec = htole64(count);
	fwrite(&log, sizeof(log), 1, out);
	write_entry(controller->port, &target.discovery, out);
	list_for_each(struct subsystem, subsystem, &target.subsystems, link)
		for (unsigned number = 1; number <= target.port_count; number++)
			if (!(subsystem->hidden & 1U << number))
				write_entry(&target.ports[number - 1], subsystem, out);
	if (target.extra_count)
		fwrite(target.extra_entries, sizeof(*target.extra_entries), target.extra_count,
		       out);
}

/* As FreeBSD does, a service without events builds its log once for each controller. */
static uint16_t write_cached_discovery(struct controller *controller, FILE *out)
{
	if (!controller->cached_log) {
		FILE *cache = open_memstream(&controller->cached_log, &controller->cached_log_size);

		if (!cache)
			return NVME_SC_INTERNAL;
		write_discovery(controller, cache);
		if (fclose(cache))
			return NVME_SC_INTERNAL;
	}
	fwrite(controller->cached_log, 1, controller->cached_log_size, out);
	return 0;
}

static void unmute(struct command *command, enum event kind)
{
	if (!(le32toh(command->sqe.cdw10) & RETAIN_EVENT))
		command->controller->event_muted[kind] = false;
}

static uint16_t write_log(struct command *command, FILE *out)
{
	struct controller *controller = command->controller;
	uint32_t cdw10 = le32toh(command->sqe.cdw10);
	uint8_t log = cdw10;

	if ((log == NVME_LOG_LID_DISCOVER) != (controller->subsystem == &target.discovery))
		return FAIL(NVME_SC_INVALID_FIELD);
	switch (log) {
	case NVME_LOG_LID_ERROR:
	case NVME_LOG_LID_FW_SLOT:
		return 0; /* all zeros */
	case NVME_LOG_LID_SMART:
		write_smart(command, out);
		return 0;
	case NVME_LOG_LID_CHANGED_NS:
		if (command->length != sizeof(controller->changed))
			return command_violation(command, FAIL(NVME_SC_INTERNAL), "not 4096 bytes");
		fwrite(controller->changed, sizeof(__le32), controller->changed_count, out);
		controller->changed_count = 0;
		unmute(command, EVENT_NAMESPACES);
		return 0;
	case NVME_LOG_LID_ANA:
		if (!controller->settings.ana)
			return FAIL(NVME_SC_INVALID_FIELD);
		write_ana(controller, cdw10 & ANA_GROUPS_ONLY, out);
		unmute(command, EVENT_ANA);
		return 0;
	case NVME_LOG_LID_DISCOVER:
		if (!controller->settings.events)
			return write_cached_discovery(controller, out);
		target.discovery_generation += command->fault->action == ACTION_ENDLESS;
		write_discovery(controller, out);
		unmute(command, EVENT_DISCOVERY);
		return 0;
	default:
		return FAIL(NVME_SC_INVALID_FIELD);
	}
}

uint16_t logs_run(struct command *command)
{
	const struct sqe *sqe = &command->sqe;
	uint64_t dwords = (le32toh(sqe->cdw11) << 16 | le32toh(sqe->cdw10) >> 16) + UINT64_C(1);
	uint16_t status = command_expect(command, 4 * dwords);
	char *log = NULL;
	size_t size = 0;

	command->offset = (uint64_t)le32toh(sqe->cdw13) << 32 | le32toh(sqe->cdw12);
	if (status)
		return status;
	if (command->offset % 4)
		return command_violation(command, FAIL(NVME_SC_INVALID_FIELD), "unaligned offset");

	FILE *out = open_memstream(&log, &size);

	if (!out)
		return NVME_SC_INTERNAL;
	status = write_log(command, out);
	if (fclose(out))
		status = NVME_SC_INTERNAL;
	else if (command->offset < size)
		memcpy(command->buffer, log + command->offset,
		       min_u64(size - command->offset, command->length));
	free(log);
	return status;
}
