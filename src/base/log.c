#include "base/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"

#define LINE_SIZE 2048
#define LIMIT_WINDOW (5 * SEC)
#define LIMIT_LINES 5

static int threshold = LOG_INFO;

void log_set_level(int level)
{
	threshold = level;
}

/* JOURNAL_STREAM is inherited, so it counts only if it describes our own stderr. */
static bool stderr_is_journal(void)
{
	const char *stream = getenv("JOURNAL_STREAM");
	struct stat status;
	char ours[48];

	if (!stream || fstat(STDERR_FILENO, &status) < 0)
		return false;
	text_format(ours, sizeof(ours), "%ju:%ju", (uintmax_t)status.st_dev,
		    (uintmax_t)status.st_ino);
	return strcmp(stream, ours) == 0;
}

void log_line(int level, const char *format, ...)
{
	char raw[LINE_SIZE], safe[LINE_SIZE];
	va_list arguments;

	if (level > threshold)
		return;
	va_start(arguments, format);
	vsnprintf(raw, sizeof(raw), format, arguments);
	va_end(arguments);
	text_escape(safe, sizeof(safe), raw, sizeof(raw));
	if (stderr_is_journal())
		fprintf(stderr, "<%d>%s\n", level, safe);
	else
		fprintf(stderr, "%s%s\n", level == LOG_WARNING ? "warning: " : "", safe);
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
