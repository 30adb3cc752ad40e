/* The flags of `nvme connect` and `nvme discover`, from 1.16 to 3.0, that are not our keys. */
#pragma once

#include "config/keys.h"

#define NVME_CLI_FLAG_COUNT 32

enum nvme_cli_effect {
	NVME_CLI_ALIAS,   /* another name for one of our keys */
	NVME_CLI_IGNORED, /* the connection works without it */
	NVME_CLI_REFUSED, /* without it, a command would not do what was asked */
	NVME_CLI_UNSAFE   /* without it, a connection could lose its protection */
};

struct nvme_cli_flag {
	const char *name; /* without dashes */
	const char *hint; /* what holds here instead */
	enum nvme_cli_effect effect;
	enum key_id key; /* of an alias */
	int has_arg;     /* as in struct option */
	char letter;
};

extern const struct nvme_cli_flag nvme_cli_flags[NVME_CLI_FLAG_COUNT];

/* Ignores letter case, and treats - as _. NULL if there is no such flag. */
const struct nvme_cli_flag *nvme_cli_flag_find(const char *name);
/* Whether a value of --device is nvme-cli's kind, a kernel controller, and not an RDMA device. */
bool nvme_cli_is_controller(const char *device);
