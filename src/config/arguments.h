/* The daemon's command line, and the flags for one target that nvmfctl shares. */
#pragma once

#include "config/flags.h"

enum arguments_result {
	ARGUMENTS_RUN,
	ARGUMENTS_EXIT,
	ARGUMENTS_USAGE
};

struct arguments {
	const char *file; /* NULL in the form without a file */
	bool check;
	char *values[KEY_COUNT]; /* copies of what the flags gave */
};

/*
 * Prints help, the version and usage errors itself, and overwrites secrets in argv. Only
 * ARGUMENTS_RUN leaves anything to free, though arguments_free is safe after all three.
 */
enum arguments_result arguments_parse(struct arguments *arguments, int argc, char **argv);
/* Like config_load, for either form. Reads the files afresh on each call. */
int arguments_load(const struct arguments *arguments, struct config *config,
		   struct config_error *error);
void arguments_free(struct arguments *arguments);

/*
 * For nvmfctl; arguments starts zeroed. Stores the flag of a target or path. Any other flag, like a
 * bad value, is a usage error.
 */
int arguments_take_flag(struct arguments *arguments, const struct argument *argument,
			struct config_error *error);
/* The target or discovery entry that the flags describe, to be given to target_config_free. */
int arguments_target(const struct arguments *arguments, bool discovery,
		     struct target_config *target, struct config_error *error);
