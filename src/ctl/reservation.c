/* Reservations (NVMe Base 2.0, sections 7.2 to 7.5). */
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "ctl/ctl.h"
#include "ctl/table.h"
#include "wire/nvme.h"

/* In CDW10. */
#define IGNORE_KEY (1U << 3)
#define TYPE_SHIFT 8
#define PERSIST_OFF (2U << 30)
#define PERSIST_ON (3U << 30)

#define REPORT_ROOM (16 * KIB)

static const char *const types[] = {
	"none",
	"write-exclusive",
	"exclusive-access",
	"write-exclusive-registrants",
	"exclusive-access-registrants",
	"write-exclusive-all",
	"exclusive-access-all",
};

/* Each form names the flags that it needs, and those that it also allows. The first to fit wins. */
static const struct form {
	const char *action;
	unsigned needed, allowed;
	uint32_t code;
} forms[] = {
#define F(name) FLAG_BIT(FLAG_##name)
	{"report", 0, 0, 0},
	{"register", F(NEW_KEY), F(PERSIST), NVME_RESERVATION_RREGA_REGISTER_KEY},
	{"register", F(NEW_KEY) | F(KEY), F(PERSIST), NVME_RESERVATION_RREGA_REPLACE_KEY},
	{"register", F(NEW_KEY) | F(IGNORE_KEY), F(PERSIST),
	 NVME_RESERVATION_RREGA_REPLACE_KEY | IGNORE_KEY},
	{"register", F(UNREGISTER) | F(KEY), F(PERSIST), NVME_RESERVATION_RREGA_UNREGISTER_KEY},
	{"register", F(UNREGISTER) | F(IGNORE_KEY), F(PERSIST),
	 NVME_RESERVATION_RREGA_UNREGISTER_KEY | IGNORE_KEY},
	{"acquire", F(KEY) | F(TYPE), 0, NVME_RESERVATION_RACQA_ACQUIRE},
	{"acquire", F(KEY) | F(TYPE) | F(PREEMPT_KEY), 0, NVME_RESERVATION_RACQA_PREEMPT},
	{"acquire", F(KEY) | F(TYPE) | F(PREEMPT_KEY) | F(ABORT), 0,
	 NVME_RESERVATION_RACQA_PREEMPT_AND_ABORT},
	{"release", F(KEY) | F(TYPE), 0, NVME_RESERVATION_RRELA_RELEASE},
	{"release", F(KEY) | F(CLEAR), 0, NVME_RESERVATION_RRELA_CLEAR},
#undef F
};

/* Returns NULL after saying which forms there are. */
static const struct form *find_form(const struct invocation *call)
{
	unsigned given = 0;
	char wanted[512] = "";

	for (unsigned id = 0; id < FLAG_COUNT; id++)
		given |= call->flags[id] ? FLAG_BIT(id) & ~COMMON_FLAGS : 0;
	for (const struct form *form = forms; form < forms + ARRAY_SIZE(forms); form++) {
		const char *joint = *wanted ? ", or " : "";

		if (strcmp(form->action, call->operands[0]) != 0)
			continue;
		if ((given & ~form->allowed) == form->needed)
			return form;
		if (!form->needed)
			text_copy(wanted, sizeof(wanted), "no flags");
		for (unsigned id = 0; id < FLAG_COUNT; id++) {
			size_t used = strlen(wanted);

			if (!(form->needed & FLAG_BIT(id)))
				continue;
			text_format(wanted + used, sizeof(wanted) - used, "%s%s", joint,
				    flags[id].name);
			joint = " ";
		}
	}
	if (*wanted)
		misused(call, "%s takes %s", call->operands[0], wanted);
	else
		misused(call, "the action is register, acquire, release or report");
	return NULL;
}

static uint32_t parse_type(const char *text)
{
	for (uint32_t type = 1; type < ARRAY_SIZE(types); type++)
		if (key_words_match(types[type], text, strlen(text)) ||
		    (*text == (char)('0' + type) && !text[1]))
			return type;
	return 0;
}

static json_t *decode_report(const json_t *answer)
{
	uint8_t data[REPORT_ROOM];
	struct nvme_resv_status header;
	struct nvme_registered_ctrl_ext entry;
	size_t length = answer_data(answer, data, sizeof(data)), at = sizeof(header);
	json_t *report = json_object_new_object();

	memcpy(&header, data, sizeof(header));

	unsigned count = header.regctl[0] | (unsigned)header.regctl[1] << 8;

	put_number(report, "generation", le32toh(header.gen));
	put_text(report, "type",
		 header.rtype < ARRAY_SIZE(types) ? types[header.rtype] : "unknown");
	put_flag(report, "persistent", header.ptpls & 1);
	put_number(report, "registrant_count", count);

	json_t *array = put_array(report, "registrants");

	for (; count && at + sizeof(entry) <= length; count--, at += sizeof(entry)) {
		json_t *registrant = put_object(array, NULL);
		char hostid[UUID_TEXT_SIZE];

		memcpy(&entry, data + at, sizeof(entry));
		text_uuid(hostid, entry.hostid);
		put_text(registrant, "hostid", hostid);
		put_number(registrant, "cntlid", le16toh(entry.cntlid));
		/* Text, since many readers of JSON round a number of 64 bits. */
		put_format(registrant, "key", "0x%jx", (uintmax_t)le64toh(entry.rkey));
		put_flag(registrant, "holder", entry.rcsts & 1);
	}
	return report;
}

static void show_report(const json_t *report)
{
	struct table table;

	printf("reservation: %s\ngeneration:  %ju\npersistent:  %s\nregistrants: %ju\n",
	       get_text(report, "type"), (uintmax_t)get_number(report, "generation"),
	       get_flag(report, "persistent") ? "yes" : "no",
	       (uintmax_t)get_number(report, "registrant_count"));
	table_start(&table, "  ", "HOST ID,>CONTROLLER,KEY,HOLDER");
	for_each_element(registrant, report, "registrants") {
		table_add(&table, "%s", get_text(registrant, "hostid"));
		table_add(&table, "%ju", (uintmax_t)get_number(registrant, "cntlid"));
		table_add(&table, "%s", get_text(registrant, "key"));
		table_add(&table, "%s", get_flag(registrant, "holder") ? "yes" : "no");
	}
	table_print(&table);
}

int run_reservation(const struct invocation *call)
{
	const char *type = call->flags[FLAG_TYPE], *persist = call->flags[FLAG_PERSIST];
	const char *key = call->flags[FLAG_KEY], *other = call->flags[FLAG_NEW_KEY];
	const struct form *form = find_form(call);
	uint64_t values[2] = {0};

	if (!form)
		return EX_USAGE;
	other = other ? other : call->flags[FLAG_PREEMPT_KEY];
	if ((key && !parse_number(key, &values[0])) || (other && !parse_number(other, &values[1])))
		return misused(call, "a key is a number of 64 bits, decimal or after 0x");
	if (type && !parse_type(type))
		return misused(call, "there is no such type of reservation");
	if (persist && strcmp(persist, "yes") != 0 && strcmp(persist, "no") != 0)
		return misused(call, "--persist takes yes or no");

	json_t *request = request_new("reservation");
	uint32_t control = form->code | (type ? parse_type(type) << TYPE_SHIFT : 0);

	if (persist)
		control |= *persist == 'y' ? PERSIST_ON : PERSIST_OFF;
	if (request_subject(call, request, call->operands[1], SUBJECT_NAMESPACE))
		return EX_USAGE;
	put_text(request, "action", form->action);
	put_number(request, "cdw10", control);
	put_number(request, "key", values[0]);
	put_number(request, "other_key", values[1]);

	json_t *answer = request_send(call, request);

	if (!answer || form->needed)
		return present(call, answer, NULL);

	json_t *report = decode_report(answer);

	json_object_put(answer);
	return present(call, report, show_report);
}
