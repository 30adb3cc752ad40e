/* Messages about the configuration: they name the place, and never repeat a secret. */
#pragma once

#include <errno.h>

#include "config/config.h"

struct place {
	const char *file; /* NULL on the command line */
	unsigned line;    /* 0 for the file as a whole */
};

/* Returns -EINVAL. */
#define report_error(error, place, ...) (report_format(error, place, __VA_ARGS__), -EINVAL)
#define report_no_memory(error) (report_format(error, NULL, "out of memory"), -ENOMEM)

/* place may be NULL. */
void report_format(struct config_error *error, const struct place *place, const char *format, ...)
	PRINTF_LIKE(3, 4);
void report_warning(const struct place *place, const char *format, ...) PRINTF_LIKE(2, 3);

bool report_has_secret_prefix(const char *text);
/* text itself, or a stand-in where it may be a secret that was put in the wrong place. */
const char *report_shown(const char *text);
