/*
 * The guard in front of libconfig. Version 1.5 wraps large numbers, reads 0640 as decimal, lets an
 * open comment swallow the rest of a file, exits on some @include lines, and has "syntax error" for
 * every mistake. So it is given only text that has been checked here and rewritten, line for line,
 * with no comments, every list in ( ), and every value a string.
 */
#pragma once

#include "config/source.h"

#define SYNTAX_MAX_DEPTH 16
#define SYNTAX_MAX_ITEMS 2048 /* of one list or group */
#define SYNTAX_MAX_VALUE 4095 /* bytes of one value */

/* On success clean is to be given to source_free. */
int syntax_clean(struct source *clean, const struct source *source, const char *file,
		 struct config_error *error);
