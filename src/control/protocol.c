#include "control/protocol.h"

#include <string.h>

static const char *const names[CODE_COUNT] = {
	[CODE_USAGE] = "usage",
	[CODE_INVALID] = "invalid",
	[CODE_UNSUPPORTED] = "unsupported",
	[CODE_NO_DAEMON] = "no-daemon",
	[CODE_STOPPING] = "stopping",
	[CODE_DENIED] = "denied",
	[CODE_NOT_FOUND] = "not-found",
	[CODE_CONFLICT] = "conflict",
	[CODE_IN_USE] = "in-use",
	[CODE_UNREACHABLE] = "unreachable",
	[CODE_TARGET_ERROR] = "target-error",
	[CODE_TIMEOUT] = "timeout",
	[CODE_BUSY] = "busy",
	[CODE_SYSTEM] = "system",
};

const char *error_code_name(enum error_code code)
{
	return names[code];
}

enum error_code error_code_find(const char *name)
{
	for (enum error_code code = 0; code < CODE_COUNT; code++)
		if (!strcmp(names[code], name))
			return code;
	return CODE_SYSTEM;
}
