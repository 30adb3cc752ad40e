/* The file that carries the fences across a stop, a crash or a change of names. */
#pragma once

#include <limits.h>

#include "volume/fence_table.h"

struct fence_file {
	struct fence_table *table;
	int fd;
	char path[PATH_MAX]; /* empty if the table is in memory only */
};

/* Logs its own failure. If the file cannot be used, warns and keeps the table in memory. */
int fence_file_open(struct fence_file *file, const struct config *config);
/* Removes the file if no fence is left. Harmless after a failed open. */
void fence_file_close(struct fence_file *file);
