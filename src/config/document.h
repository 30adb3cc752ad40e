/* A configuration file and those of its .d directory, parsed but not yet interpreted. */
#pragma once

#include <libconfig.h>

#include "config/report.h"

#define DOCUMENT_MAX_BYTES (8 * MIB) /* of all files together */
#define DOCUMENT_MAX_FILES 2048      /* in the .d directory */

/* Every value in the tree is a string, a list or a group. */
struct document {
	struct document *next;
	config_t tree;
	bool exposed; /* other users can read the file */
	char file[];
};

/* On failure there is nothing to free. */
int document_read_all(struct document **first, const char *file, struct config_error *error);
void document_free_all(struct document *first);
