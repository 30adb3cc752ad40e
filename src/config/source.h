/* Reads a small text file whole, as UTF-8 without a byte-order mark. Never waits on a FIFO. */
#pragma once

#include "config/report.h"

struct source {
	char *text; /* ends with its only NUL */
	size_t length;
	bool exposed; /* other users can read the file */
};

/* Returns a negative errno, with the cause in words in *why. -EFBIG beyond limit bytes. */
int source_read(struct source *source, const char *file, size_t limit, const char **why);
/* Wipes the text, which may hold secrets. */
void source_free(struct source *source);

/* The length of the white space at text, counting the invisible kinds that pasting brings. */
size_t source_space(const char *text);
/* Drops such space from both ends, in place. */
char *source_trim(char *text);
