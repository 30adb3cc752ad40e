/* Input: a byte of flags, the target's second message in 80 bytes, then its first. */
#include "nvme/auth/dhchap.h"
#include "fuzz.h"

#define KEY "DHHC-1:01:K5uW9KbLhwtF20qfu4BvbVIB+bsIuHF5ykR+P93nO6M4scP9:"
#define SECOND_SIZE 80
#define TRANSACTION_OFFSET 4
#define LONGEST_EXCHANGE 5

enum {
	MUTUAL = 1,
	/* The transaction is random, so without help no message would get past that check. */
	KEEP_FIRST_TRANSACTION = 2,
	KEEP_SECOND_TRANSACTION = 4,
};

static void deliver(const struct dhchap_step *step, const uint8_t *message, size_t length,
		    const uint8_t *transaction)
{
	memcpy(step->message, message, min_u64(length, step->length));
	if (transaction)
		memcpy((uint8_t *)step->message + TRANSACTION_OFFSET, transaction, 2);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct nexus_config nexus = {.nqn = "nqn.2026-01.com.example:disk",
						  .hostnqn = "nqn.2026-01.com.example:host"};
	static const struct path_config one_way = {.dhchap_secret = KEY};
	static const struct path_config mutual = {.dhchap_secret = KEY, .dhchap_ctrl_secret = KEY};
	struct dhchap *exchange;
	uint8_t transaction[2];
	unsigned steps = 0;

	if (size < 1 + SECOND_SIZE)
		return 0;
	REQUIRE(dhchap_new(&exchange, &nexus, data[0] & MUTUAL ? &mutual : &one_way) == 0);

	struct dhchap_step step = dhchap_step(exchange);

	REQUIRE(step.action == DHCHAP_SEND);
	memcpy(transaction, (uint8_t *)step.message + TRANSACTION_OFFSET, sizeof(transaction));
	while (step.action == DHCHAP_SEND || step.action == DHCHAP_RECEIVE) {
		REQUIRE(++steps <= LONGEST_EXCHANGE);
		REQUIRE(step.length >= 8 && step.length <= DHCHAP_MESSAGE_MAX &&
			step.length % 4 == 0);
		if (step.action == DHCHAP_RECEIVE && steps == 2)
			deliver(&step, data + 1 + SECOND_SIZE, size - 1 - SECOND_SIZE,
				data[0] & KEEP_FIRST_TRANSACTION ? NULL : transaction);
		else if (step.action == DHCHAP_RECEIVE)
			deliver(&step, data + 1, SECOND_SIZE,
				data[0] & KEEP_SECOND_TRANSACTION ? NULL : transaction);
		step = dhchap_step(exchange);
	}
	/* A target without the key can never prove itself. */
	if (step.action == DHCHAP_DONE)
		REQUIRE(!(data[0] & MUTUAL) && steps == 4);
	else
		REQUIRE(step.why && strstr(step.why, "authentication failed") == step.why);
	REQUIRE(dhchap_step(exchange).action == step.action);
	dhchap_free(exchange);
	return 0;
}
