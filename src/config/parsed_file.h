/* A configuration file and those of its .d directory, parsed but not yet interpreted. */
#pragma once

#include <libconfig.h>

#include "config/error.h"

#define MAX_TOTAL_BYTES (8 * MIB) /* of all files together */
#define MAX_DROP_INS 2048         /* in the .d directory */

/* Every value in the tree is a string, a list or a group. */
struct parsed_file {
	struct parsed_file *next;
	config_t tree;
	bool others_can_read;
	char file[];
};

/* Parses file and its drop-ins into a list, in order. On failure there is nothing to free. */
int parsed_files_read(struct parsed_file **first, const char *file, struct config_error *error);
void parsed_files_free(struct parsed_file *first);
