#include "config/report.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "base/text.h"

/* The shortest key has 48 characters of base64; half of one is too much to show. */
#define SUSPECT_RUN 24

PRINTF_LIKE(3, 0)
static void compose(struct config_error *out, const struct place *place, const char *format,
		    va_list arguments)
{
	char cause[sizeof(out->text)], whole[sizeof(out->text)];

	vsnprintf(cause, sizeof(cause), format, arguments);
	if (!place || !place->file)
		text_copy(whole, sizeof(whole), cause);
	else if (place->line)
		text_format(whole, sizeof(whole), "%s:%u: %s", place->file, place->line, cause);
	else
		text_format(whole, sizeof(whole), "%s: %s", place->file, cause);
	text_escape(out->text, sizeof(out->text), whole, strlen(whole));
}

void report_format(struct config_error *error, const struct place *place, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	compose(error, place, format, arguments);
	va_end(arguments);
}

void report_warning(const struct place *place, const char *format, ...)
{
	struct config_error warning;
	va_list arguments;

	va_start(arguments, format);
	compose(&warning, place, format, arguments);
	va_end(arguments);
	log_warning("%s", warning.text);
}

bool report_has_secret_prefix(const char *text)
{
	return strcasestr(text, "DHHC-1:") || strcasestr(text, "NVMeTLSkey-1:");
}

/* A long run of base64's alphabet with several letters of each case, which paths seldom have. */
static bool has_base64(const char *text)
{
	unsigned run = 0, upper = 0, lower = 0;

	for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
		if (!isalnum(*at) && *at != '+' && *at != '/') {
			run = upper = lower = 0;
			continue;
		}
		upper += !!isupper(*at);
		lower += !!islower(*at);
		if (++run >= SUSPECT_RUN && upper >= 7 && lower >= 3)
			return true;
	}
	return false;
}

const char *report_shown(const char *text)
{
	if (report_has_secret_prefix(text) || has_base64(text))
		return "(not shown: it may be a secret)";
	return strlen(text) > 400 ? "(too long to show)" : text;
}
