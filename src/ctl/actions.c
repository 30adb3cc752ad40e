/* Commands that print nothing unless they fail. */
#include <string.h>

#include "ctl/ctl.h"

#define DEFAULT_WAIT (60 * SEC)

int run_action(const struct invocation *call)
{
	json_t *request = request_new(call->command->name);

	if (call->operand_count &&
	    request_subject(call, request, call->operands[0], SUBJECT_TARGET))
		return EX_USAGE;
	put_text(request, "path", call->operands[1]);
	put_flag(request, "force", call->flags[FLAG_FORCE]);
	return present(call, request_send(call, request), NULL);
}

int run_accept(const struct invocation *call)
{
	json_t *request = request_new("accept");

	if (request_subject(call, request, call->operands[0], SUBJECT_NAMESPACE))
		return EX_USAGE;
	return present(call, request_send(call, request), NULL);
}

int run_wait(const struct invocation *call)
{
	const char *timeout = call->flags[FLAG_TIMEOUT];
	bool for_ever = timeout && !strcmp(timeout, "-1");
	uint64_t limit = DEFAULT_WAIT;

	if (timeout && !for_ever && !parse_seconds(timeout, &limit))
		return misused(call, "--timeout takes a number of seconds, or -1");

	json_t *request = request_new("wait");

	if (request_subject(call, request, call->operands[0], SUBJECT_TARGET | SUBJECT_NAMESPACE))
		return EX_USAGE;
	return present(call,
		       request_send_until(call, request, for_ever ? NEVER : clock_now() + limit),
		       NULL);
}
