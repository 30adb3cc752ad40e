/* The PDUs that answer a command, honest or not. */
#include <string.h>

#include "command.h"

#define OVERRUN 512

static __le16 cid_of(const struct command *command)
{
	return command->sqe.cid ^ (command->fault->action == ACTION_UNKNOWN_CID ? 0xffff : 0);
}

static void send_pdu(struct command *command, struct pdu_header *header, uint32_t data_length)
{
	send_header(command->connection, header, data_length,
		    command->fault->action == ACTION_BAD_HEADER_DIGEST);
}

void reply_r2t(struct command *command)
{
	struct connection *connection = command->connection;
	uint32_t length = command->length - command->received;

	if (command->tag < 0) {
		/* There are as many tags as the largest queue has entries. */
		for (command->tag = 0; connection->tagged[command->tag];)
			command->tag++;
		connection->tagged[command->tag] = command;
		connection->tagged_count++;
	}
	if (target.settings.r2t_size)
		length = min_u64(length, target.settings.r2t_size);
	command->requested = command->received + length;
	if (command->fault->action == ACTION_OVERRUN)
		length = command->length + OVERRUN;

	struct pdu_data pdu = {
		.header = {.type = PDU_R2T, .hlen = sizeof(pdu)},
		.cid = cid_of(command),
		.ttag = htole16(command->tag),
		.offset = htole32(command->received),
		.length = htole32(length),
	};

	send_pdu(command, &pdu.header, 0);
}

static void send_piece(struct command *command, uint32_t offset, uint32_t length, uint8_t flags)
{
	struct connection *connection = command->connection;
	enum action action = command->fault->action;
	bool shifted = action == ACTION_OVERRUN && command->fault->value;
	struct pdu_data pdu = {
		.header = {.type = PDU_C2H_DATA, .flags = flags, .hlen = sizeof(pdu)},
		.cid = cid_of(command),
		.offset = htole32(offset + (shifted ? OVERRUN : 0)),
		.length = htole32(length),
	};

	send_pdu(command, &pdu.header, length);
	if (!command->buffer) {
		send_from_disk(connection, command->summary.place.disk, command->offset + offset,
			       length);
		return;
	}

	uint8_t *data = command->buffer + offset;
	__le32 digest = connection->data_digest ? htole32(digest_of(data, length)) : 0;

	if (action == ACTION_CORRUPT && !offset)
		data[length / 2] ^= 0xff;
	send_bytes(connection, data, length);
	if (connection->data_digest)
		send_bytes(connection, &digest, sizeof(digest));
}

/* Returns whether the last piece stands for the response. */
static bool send_data(struct command *command)
{
	const struct fault *fault = command->fault;
	uint32_t length = command->length;
	uint64_t piece = target.settings.c2h_size ? target.settings.c2h_size : UINT32_MAX;
	bool success = target.settings.success_flag && !command->connection->flow_control &&
		       !command->result && fault->action != ACTION_REPEAT;
	uint8_t last = PDU_FLAG_LAST | (success ? PDU_FLAG_SUCCESS : 0);

	if (fault->action == ACTION_SHORT)
		length = fault->value < length ? fault->value : length / 2;
	if (fault->action == ACTION_OVERRUN && !fault->value) {
		command->buffer = reallocate(command->buffer, length + OVERRUN);
		memset(command->buffer + length, 0xee, OVERRUN);
		length += OVERRUN;
	}
	reply_patch(fault, command->buffer, command->summary.io ? 0 : command->offset, length);
	for (uint64_t offset = 0; offset < length; offset += piece)
		send_piece(command, offset, min_u64(piece, length - offset),
			   offset + piece < length ? 0 : last);
	return success && length;
}

void reply_send(struct command *command, uint16_t status)
{
	struct connection *connection = command->connection;
	enum action action = command->fault->action;

	if (action == ACTION_RESULT)
		command->result = command->fault->value;
	if (action == ACTION_LOSE_REPLY)
		return;
	if (!status && command->length && command_returns_data(command) && send_data(command))
		return;
	for (int copies = action == ACTION_REPEAT ? 2 : 1; copies; copies--) {
		struct pdu_response pdu = {
			.header = {.type = PDU_RESPONSE, .hlen = sizeof(pdu)},
			.cqe = {.result = htole64(command->result),
				.sq_head = htole16(connection->flow_control ? connection->sq_head
									    : UINT16_MAX),
				.sq_id = htole16(connection->qid),
				.cid = cid_of(command),
				.status = htole16(status << 1)},
		};

		send_pdu(command, &pdu.header, 0);
	}
}

bool reply_instead(struct connection *connection, const struct fault *fault)
{
	switch (fault->action) {
	case ACTION_DROP:
		return true;
	case ACTION_DISCONNECT:
		connection_close(connection, true);
		return true;
	case ACTION_TERMINATE:
		connection_terminate(connection, PDU_FAULT_SEQUENCE);
		return true;
	case ACTION_RAW:
		send_bytes(connection, fault->bytes, fault->length);
		return true;
	default:
		return false;
	}
}

void reply_patch(const struct fault *fault, uint8_t *data, uint64_t offset, size_t length)
{
	if (fault->action != ACTION_PATCH)
		return;
	for (size_t i = 0; i < fault->length; i++)
		if (fault->value + i >= offset && fault->value + i - offset < length)
			data[fault->value + i - offset] = fault->bytes[i];
}
