/*
 * Rewrites a file so that libconfig 1.5 reads it correctly: line for line, with no comments, every
 * list in ( ) and every value a string. Given the original, libconfig would
 *
 * - misread values: 4294967297 as 1, 0640 as decimal, and ["1" "2"] as ["12"];
 * - reject forms that the manual allows: keywords without quotes, a comma after the last item, a
 *   list of numbers and ranges, a comment on a last line without a newline;
 * - ignore everything after an unclosed comment, and exit the process on some @include lines;
 * - say only "syntax error" for a mistake, so mistakes are diagnosed here.
 */
#pragma once

#include "config/text_file.h"

#define SYNTAX_MAX_DEPTH 16
#define SYNTAX_MAX_ITEMS 2048 /* of one list or group */
#define SYNTAX_MAX_VALUE 4095 /* bytes of one value */

/* On success the caller frees normalized with text_file_free. */
int syntax_normalize(struct text_file *normalized, const struct text_file *content,
		     const char *file, struct config_error *error);
