/* The controller's side of DH-HMAC-CHAP, with SHA-256 and the null group. */
#include <string.h>

#include "nvme/auth/crypto.h"

#include "command.h"

#define HASH_SIZE 32

enum {
	ASK_ADMIN = 1,
	ASK_IO = 2,
	ASK_DISCOVERY = 4,
	ASK_LATE = 8,
};

static bool has_keys(const struct controller *controller)
{
	return target.settings.dhchap_key[0] && (controller->subsystem != &target.discovery ||
						 (target.settings.ask_auth & ASK_DISCOVERY));
}

uint32_t auth_connected(struct connection *connection)
{
	uint64_t asked = target.settings.ask_auth;

	connection->auth.required = has_keys(connection->controller) &&
				    (asked & (connection->qid ? ASK_IO : ASK_ADMIN));
	return connection->auth.required && !(asked & ASK_LATE) ? CONNECT_NEEDS_AUTH : 0;
}

void auth_expire(bool io_only)
{
	for (unsigned i = 0; i < target.port_count; i++)
		list_for_each(struct connection, connection, &target.ports[i].connections, link)
			connection->auth.required |=
				connection->controller && (connection->qid || !io_only);
}

/* Returns whether there is such a key. */
static bool respond(const struct connection *connection, bool as_host, const uint8_t *challenge,
		    uint32_t sequence, uint8_t *response)
{
	const char *host = connection->controller->hostnqn;
	const char *nqn = connection->controller->subsystem->nqn;
	const char *key = as_host ? target.settings.dhchap_key : target.settings.dhchap_ctrl_key;
	const struct auth_session session = {.hash = AUTH_SHA256,
					     .transaction = connection->auth.transaction};
	struct secret secret;
	const struct auth_prover prover = {as_host ? "HostHost" : "Controller", &secret,
					   as_host ? host : nqn, as_host ? nqn : host};
	const char *why;

	return !secret_parse_dhchap(&secret, key, &why) &&
	       !auth_respond(&session, &prover, challenge, sequence, response);
}

/* Starts the message that the next Authentication Receive gets. */
static void *prepare(struct connection *connection, enum auth_type type, enum auth_id id,
		     size_t length)
{
	struct authentication *auth = &connection->auth;
	const struct auth_header header = {
		.type = type, .id = id, .transaction = htole16(auth->transaction)};

	memset(auth->message, 0, sizeof(auth->message));
	auth->length = length;
	return memcpy(auth->message, &header, sizeof(header));
}

static void succeed(struct command *command)
{
	command->connection->auth.required = false;
	counters_add(&command->summary.place, COUNT_AUTHENTICATIONS, 1);
}

static void take_negotiate(struct connection *connection, const struct auth_header *header)
{
	struct authentication *auth = &connection->auth;

	auth->transaction = le16toh(header->transaction);

	struct auth_challenge *challenge = prepare(connection, AUTH_TYPE_DHCHAP, AUTH_CHALLENGE,
						   sizeof(*challenge) + HASH_SIZE);

	challenge->hash = AUTH_SHA256;
	challenge->hash_length = HASH_SIZE;
	challenge->sequence = htole32(1);
	memset(challenge + 1, connection->qid + 1, HASH_SIZE);
	respond(connection, true, (const uint8_t *)(challenge + 1), 1, auth->expected);
}

static void take_reply(struct command *command)
{
	struct connection *connection = command->connection;
	const struct auth_reply *reply = (const void *)command->buffer;
	const uint8_t *response = (const uint8_t *)(reply + 1);
	bool mutual = reply->challenge_valid;
	struct auth_success1 *success = prepare(connection, AUTH_TYPE_DHCHAP, AUTH_SUCCESS1,
						sizeof(*success) + (mutual ? HASH_SIZE : 0));

	success->hash_length = HASH_SIZE;
	success->response_valid = mutual;
	if (memcmp(response, connection->auth.expected, HASH_SIZE) != 0 ||
	    (mutual && !respond(connection, false, response + HASH_SIZE, le32toh(reply->sequence),
				(uint8_t *)(success + 1)))) {
		struct auth_failure *failure =
			prepare(connection, AUTH_TYPE_COMMON, AUTH_FAILURE1, sizeof(*failure));

		failure->reason = AUTH_REASON_FAILURE;
		failure->explanation = AUTH_FAILED;
	} else if (mutual) {
		connection->auth.awaits_success2 = true;
	} else {
		succeed(command);
	}
}

static uint16_t run_send(struct command *command)
{
	const struct auth_header *header = (const void *)command->buffer;

	if (command->length < sizeof(*header))
		return command_violation(command, FAIL(NVME_SC_INVALID_FIELD), "no header");
	if (header->id == AUTH_NEGOTIATE)
		take_negotiate(command->connection, header);
	else if (header->id == AUTH_REPLY &&
		 command->length == sizeof(struct auth_reply) + 2 * HASH_SIZE)
		take_reply(command);
	else if (header->id == AUTH_SUCCESS2 && command->connection->auth.awaits_success2)
		succeed(command);
	else if (header->id != AUTH_FAILURE2)
		return command_violation(command, FAIL(NVME_SC_INVALID_FIELD), "a bad message");
	return 0;
}

static uint16_t run_receive(struct command *command)
{
	struct authentication *auth = &command->connection->auth;

	if (!auth->length || command->length < auth->length)
		return command_violation(command, FAIL(NVME_SC_INVALID_FIELD), "no such message");
	memcpy(command->buffer, auth->message, auth->length);
	if (!target.settings.pad_auth)
		command->length = auth->length;
	auth->length = 0;
	return 0;
}

uint16_t auth_run(struct command *command)
{
	if (!has_keys(command->controller) ||
	    (command->connection->qid && !(target.settings.ask_auth & ASK_IO)))
		return FAIL(NVME_SC_INVALID_OPCODE);
	return command_returns_data(command) ? run_receive(command) : run_send(command);
}
