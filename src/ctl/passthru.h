/* The flags of `get-log` and `admin-passthru`. */
#pragma once

#include "ctl/ctl.h"

enum {
	LOG_ID,
	LOG_LENGTH,
	LOG_NSID,
	LOG_AEN,
	LOG_OFFSET,
	LOG_LSP,
	LOG_LSI,
	LOG_RAE,
	LOG_UUID_INDEX,
	LOG_CSI,
	LOG_OT,
	LOG_PART_LENGTH,
	LOG_FLAG_COUNT
};

enum {
	ADMIN_OPCODE,
	ADMIN_NSID,
	ADMIN_CDW2, /* the dwords are in order */
	ADMIN_CDW3,
	ADMIN_CDW10,
	ADMIN_CDW11,
	ADMIN_CDW12,
	ADMIN_CDW13,
	ADMIN_CDW14,
	ADMIN_CDW15,
	ADMIN_LENGTH,
	ADMIN_READ,
	ADMIN_WRITE,
	ADMIN_FILE,
	ADMIN_PREFILL,
	ADMIN_TIMEOUT,
	ADMIN_SHOW,
	ADMIN_DRY_RUN,
	ADMIN_LATENCY,
	ADMIN_FLAGS,
	ADMIN_RESERVED,
	ADMIN_METADATA_LENGTH,
	ADMIN_METADATA,
	ADMIN_FLAG_COUNT
};

extern const struct flag get_log_flags[LOG_FLAG_COUNT], admin_flags[ADMIN_FLAG_COUNT];

int run_get_log(const struct command_line *cmdline);
int run_admin_passthru(const struct command_line *cmdline);
