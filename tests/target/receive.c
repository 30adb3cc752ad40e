/*
 * Parses the host's PDUs, many per system call. Write data that meets no fault goes straight into
 * the namespace, in whole blocks, so that neither a reader nor a lost connection leaves half of
 * one.
 */
#include <errno.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/uio.h>

#include "command.h"

/* From this size on, saving a copy is worth more system calls. */
#define LARGE (32 * KIB)
/* How much is read where large data may follow a header. */
#define GLANCE (4 * KIB)

union header {
	struct pdu_header common;
	struct pdu_ic ic;
	struct pdu_command command;
	struct pdu_data data;
};

static bool fatal(struct connection *connection, enum pdu_fault fault, const char *what)
{
	connection_violation(connection, what);
	connection_terminate(connection, fault);
	return false;
}

static size_t buffered(const struct connection *connection)
{
	return connection->input_end - connection->input_start;
}

static bool take_icreq(struct connection *connection, const struct pdu_ic *request)
{
	struct summary summary = {
		.place.port = connection->port, .op = "icreq", .step = "icreq", .opcode = -1};
	struct pdu_ic response = {
		.header = {.type = PDU_ICRESP,
			   .hlen = sizeof(response),
			   .plen = htole32(sizeof(response))},
		.pda = target.settings.cpda,
		.digests = target.settings.digests
				   ? request->digests & (IC_HEADER_DIGEST | IC_DATA_DIGEST)
				   : 0,
		.limit = htole32(target.settings.maxh2cdata),
	};

	if (request->pfv || request->pda || le32toh(request->header.plen) != sizeof(*request))
		return fatal(connection, PDU_FAULT_UNSUPPORTED, "ICReq with bad PFV, HPDA or PLEN");

	const struct fault *fault = rules_meet(&summary);

	if (reply_instead(connection, fault))
		return true;
	connection->initialized = true;
	connection->header_digest = response.digests & IC_HEADER_DIGEST;
	connection->data_digest = response.digests & IC_DATA_DIGEST;
	connection->alignment = (response.pda + 1) * 4;
	connection->maxh2cdata = target.settings.maxh2cdata;
	counters_add(&summary.place, COUNT_HEADER_DIGESTS, connection->header_digest);
	counters_add(&summary.place, COUNT_DATA_DIGESTS, connection->data_digest);
	reply_patch(fault, (uint8_t *)&response, 0, sizeof(response));
	send_bytes(connection, &response, sizeof(response));
	return true;
}

static void expect_data(struct command *command, uint32_t length)
{
	command->connection->receiving = command;
	command->connection->data_start = command->received;
	command->connection->data_left = length;
}

static bool take_capsule(struct connection *connection, const struct sqe *sqe, uint32_t length)
{
	bool io = connection->qid && sqe->opcode != nvme_admin_fabrics;

	if (length > (io ? connection->controller->settings.in_capsule : PDU_ADMIN_CAPSULE_DATA))
		return fatal(connection, PDU_FAULT_LIMIT_EXCEEDED, "too much data in a capsule");
	if (length &&
	    (sqe->sgl.plain.type != SGL_IN_CAPSULE || le32toh(sqe->sgl.plain.length) != length))
		return fatal(connection, PDU_FAULT_HEADER_FIELD, "capsule data unlike its SGL");

	struct command *command = command_create(connection, sqe, length);

	if (command && length)
		expect_data(command, length);
	else if (command)
		command_continue(command);
	return command;
}

static bool take_h2c_data(struct connection *connection, const struct pdu_data *pdu,
			  uint32_t length)
{
	unsigned tag = le16toh(pdu->ttag);
	struct command *command = tag < MAX_TAGS ? connection->tagged[tag] : NULL;

	if (!command || command->sqe.cid != pdu->cid)
		return fatal(connection, PDU_FAULT_HEADER_FIELD, "H2CData that no R2T asked for");
	if (!length || le32toh(pdu->length) != length)
		return fatal(connection, PDU_FAULT_HEADER_FIELD, "H2CData with a wrong length");
	if (length > connection->maxh2cdata)
		return fatal(connection, PDU_FAULT_LIMIT_EXCEEDED, "H2CData above MAXH2CDATA");
	if (le32toh(pdu->offset) != command->received ||
	    length > command->requested - command->received)
		return fatal(connection, PDU_FAULT_OUT_OF_RANGE, "H2CData out of order or range");
	if (!(pdu->header.flags & PDU_FLAG_LAST) !=
	    (command->received + length < command->requested))
		return fatal(connection, PDU_FAULT_HEADER_FIELD, "H2CData with a wrong LAST flag");
	expect_data(command, length);
	return true;
}

static size_t header_length(const struct connection *connection, uint8_t type)
{
	if (!connection->initialized)
		return type == PDU_ICREQ ? sizeof(struct pdu_ic) : 0;
	if (type == PDU_COMMAND)
		return sizeof(struct pdu_command);
	return type == PDU_H2C_DATA ? sizeof(struct pdu_data) : 0;
}

/* This and take_data return whether there may be more to parse. */
static bool take_header(struct connection *connection)
{
	const uint8_t *input = connection->input + connection->input_start;
	union header header;
	const struct pdu_header *common = &header.common;

	if (buffered(connection) < sizeof(*common))
		return false;
	memcpy(&header, input, sizeof(*common));
	if (common->type == PDU_H2C_TERM) {
		connection_close(connection, false);
		return false;
	}
	if (!common->hlen || common->hlen != header_length(connection, common->type))
		return fatal(connection, PDU_FAULT_SEQUENCE, "unexpected PDU type or HLEN");

	uint32_t plen = le32toh(common->plen);
	uint32_t size = common->hlen + (connection->header_digest ? PDU_DIGEST_SIZE : 0);
	bool has_data = connection->initialized && plen > size;
	uint32_t trailer = has_data && connection->data_digest ? PDU_DIGEST_SIZE : 0;

	if (!(common->flags & PDU_FLAG_HEADER_DIGEST) == connection->header_digest ||
	    !(common->flags & PDU_FLAG_DATA_DIGEST) != !trailer)
		return fatal(connection, PDU_FAULT_HEADER_FIELD,
			     "digest flags unlike those agreed");
	if (has_data && (common->pdo < size || common->pdo % connection->alignment))
		return fatal(connection, PDU_FAULT_HEADER_FIELD, "misplaced data (PDO)");
	if (has_data)
		size = common->pdo;
	if (plen < size + trailer + has_data)
		return fatal(connection, PDU_FAULT_HEADER_FIELD, "PLEN too small");
	if (buffered(connection) < size)
		return false;
	memcpy(&header, input, common->hlen);
	if (connection->header_digest) {
		__le32 digest = htole32(digest_of(input, common->hlen));

		if (memcmp(&digest, input + common->hlen, sizeof(digest)) != 0)
			return fatal(connection, PDU_FAULT_HEADER_DIGEST, "wrong header digest");
	}
	connection->input_start += size;
	if (common->type == PDU_ICREQ)
		return take_icreq(connection, &header.ic);
	if (common->type == PDU_COMMAND)
		return take_capsule(connection, &header.command.sqe, plen - size - trailer);
	return take_h2c_data(connection, &header.data, plen - size - trailer);
}

/* How many of so many bytes may be stored now. */
static size_t storable(const struct connection *connection, size_t available)
{
	const struct command *command = connection->receiving;

	if (available >= connection->data_left)
		return connection->data_left;
	if (command->buffer)
		return available;
	return round_down(available, command->summary.place.disk->format.block_size);
}

static void stored(struct connection *connection, size_t length)
{
	connection->receiving->received += length;
	connection->data_left -= length;
}

static void store_buffered(struct connection *connection, size_t length)
{
	struct command *command = connection->receiving;

	memcpy(command_data(command) + command->received,
	       connection->input + connection->input_start, length);
	connection->input_start += length;
	stored(connection, length);
}

static bool take_data(struct connection *connection)
{
	struct command *command = connection->receiving;

	store_buffered(connection, storable(connection, buffered(connection)));
	if (connection->data_left)
		return false;
	if (connection->data_digest) {
		if (buffered(connection) < PDU_DIGEST_SIZE)
			return false;

		__le32 digest = htole32(digest_of(command->buffer + connection->data_start,
						  command->received - connection->data_start));

		if (memcmp(&digest, connection->input + connection->input_start, sizeof(digest)) !=
		    0)
			command->status = command_violation(command, NVME_SC_TRAN_TPORT_ERROR,
							    "wrong data digest");
		connection->input_start += PDU_DIGEST_SIZE;
	}
	connection->receiving = NULL;
	command_continue(command);
	return true;
}

/* Returns how many bytes the next read may put in place, having stored those that precede them. */
static size_t prepare_large(struct connection *connection)
{
	size_t have = buffered(connection);
	int queued;

	if (!connection->receiving || connection->data_left < LARGE ||
	    ioctl(connection->watch.fd, FIONREAD, &queued) < 0)
		return 0;

	size_t length = storable(connection, have + queued);

	if (length <= have)
		return 0;
	store_buffered(connection, have);
	return length - have;
}

/* Returns whether the socket may hold more. */
static bool read_socket(struct connection *connection)
{
	size_t in_place = prepare_large(connection), have = buffered(connection);
	struct command *command = connection->receiving;
	bool glance = in_place || (!command && connection->tagged_count);

	memmove(connection->input, connection->input + connection->input_start, have);
	connection->input_start = 0;
	connection->input_end = have;

	struct iovec vectors[] = {
		{in_place ? command_data(command) + command->received : NULL, in_place},
		{connection->input + have, glance ? GLANCE : INPUT_SIZE - have},
	};
	struct msghdr message = {.msg_iov = vectors + !in_place, .msg_iovlen = in_place ? 2 : 1};
	ssize_t length = recvmsg(connection->watch.fd, &message, 0);

	if (length <= 0) {
		if (!length || errno != EAGAIN)
			connection_close(connection, false);
		return false;
	}
	if (in_place)
		stored(connection, min_u64(length, in_place));
	connection->input_end += length - min_u64(length, in_place);
	return (size_t)length == in_place + vectors[1].iov_len;
}

void receive_some(struct connection *connection)
{
	bool more = true;

	/* Few rounds, so that answers and other connections get their turn. */
	for (int round = 0; more && round < 2 && !connection->closing; round++) {
		more = read_socket(connection);
		while (!connection->closing &&
		       (connection->receiving ? take_data(connection) : take_header(connection)))
			;
	}
}
