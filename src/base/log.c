#include "base/log.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "base/clock.h"
#include "base/log_writer.h"
#include "base/text.h"

#define LINE_SIZE 2048
#define LIMIT_WINDOW (5 * SEC)
#define LIMIT_LINES 5

static atomic_int threshold = LOG_INFO;

void log_set_level(int level)
{
	threshold = level;
}

void log_line(int level, const char *format, ...)
{
	char raw[LINE_SIZE], safe[LINE_SIZE], line[LINE_SIZE + 16];
	va_list arguments;

	if (level > threshold)
		return;
	va_start(arguments, format);
	vsnprintf(raw, sizeof(raw), format, arguments);
	va_end(arguments);
	text_escape(safe, sizeof(safe), raw, sizeof(raw));
	text_format(line, sizeof(line), "%s%s\n", log_prefix(level), safe);
	log_writer_put(line, strlen(line));
}

void log_limited(struct log_limit *limit, const char *format, ...)
{
	uint64_t now = clock_now();
	char line[LINE_SIZE];
	va_list arguments;

	if (now >= limit->window_end) {
		limit->window_end = now + LIMIT_WINDOW;
		limit->shown = 0;
	}
	if (limit->shown == LIMIT_LINES) {
		limit->dropped++;
		return;
	}
	limit->shown++;
	va_start(arguments, format);
	vsnprintf(line, sizeof(line), format, arguments);
	va_end(arguments);
	if (limit->dropped)
		log_error("%s (and %u more errors not shown)", line, limit->dropped);
	else
		log_error("%s", line);
	limit->dropped = 0;
}
