#include "words.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The byte that two hexadecimal digits stand for, or -1. */
static int hex_byte(const char *text)
{
	if (!isxdigit((unsigned char)text[0]) || !isxdigit((unsigned char)text[1]))
		return -1;
	return (int)strtol((char[]){text[0], text[1], 0}, NULL, 16);
}

static void unescape(char *text)
{
	char *out = text;

	while (*text) {
		int byte = text[0] == '\\' && text[1] == 'x' ? hex_byte(text + 2) : -1;

		*out++ = byte > 0 ? (char)byte : *text;
		text += byte > 0 ? 4 : 1;
	}
	*out = 0;
}

void words_split(struct words *words, char *text, const char *separators)
{
	char *word;

	*words = (struct words){0};
	while ((word = strsep(&text, separators))) {
		if (!*word)
			continue;
		if (words->count == MAX_WORDS) {
			words_fail(words, "more than %d words", MAX_WORDS);
			return;
		}
		unescape(word);
		words->word[words->count++] = word;
	}
}

void words_fail(struct words *words, const char *format, ...)
{
	va_list arguments;

	if (words->error[0])
		return;
	va_start(arguments, format);
	vsnprintf(words->error, sizeof(words->error), format, arguments);
	va_end(arguments);
}

static unsigned first_left(const struct words *words)
{
	unsigned index = 0;

	while (index < words->count && words->taken[index])
		index++;
	return index;
}

bool words_left(const struct words *words)
{
	return first_left(words) < words->count;
}

bool words_done(struct words *words)
{
	if (words_left(words))
		words_fail(words, "unexpected \"%s\"", words->word[first_left(words)]);
	return !words->error[0];
}

const char *words_next(struct words *words, const char *what)
{
	unsigned index = first_left(words);

	if (index == words->count) {
		words_fail(words, "%s is missing", what);
		return "";
	}
	words->taken[index] = true;
	return words->word[index];
}

uint64_t words_next_number(struct words *words, const char *what, uint64_t low, uint64_t high)
{
	return words_parse_number(words, what, words_next(words, what), low, high);
}

/* Takes the word that starts with prefix and then the given character. */
static const char *take(struct words *words, const char *prefix, char then)
{
	size_t length = strlen(prefix);

	for (unsigned i = 0; i < words->count; i++) {
		if (!words->taken[i] && !strncmp(words->word[i], prefix, length) &&
		    words->word[i][length] == then) {
			words->taken[i] = true;
			return words->word[i] + length + 1;
		}
	}
	return NULL;
}

bool words_flag(struct words *words, const char *flag)
{
	return take(words, flag, 0);
}

const char *words_text(struct words *words, const char *key)
{
	return take(words, key, '=');
}

uint64_t words_number(struct words *words, const char *key, uint64_t low, uint64_t high,
		      uint64_t absent)
{
	const char *text = words_text(words, key);

	return text ? words_parse_number(words, key, text, low, high) : absent;
}

uint64_t words_parse_number(struct words *words, const char *what, const char *text, uint64_t low,
			    uint64_t high)
{
	static const char units[] = "KMGT";
	char *end;

	errno = 0;

	uint64_t value = strtoull(text, &end, strncmp(text, "0x", 2) ? 10 : 16);
	const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
	unsigned shift = unit ? 10 * (unit - units + 1) : 0;

	if (!isdigit((unsigned char)*text) || errno || end[unit ? 1 : 0] || value > high >> shift ||
	    value << shift < low) {
		words_fail(words, "%s: \"%s\" is not a number from %" PRIu64 " to %" PRIu64, what,
			   text, low, high);
		return low;
	}
	return value << shift;
}

size_t words_hex(struct words *words, const char *key, uint8_t *out, size_t size)
{
	const char *text = words_text(words, key);
	size_t length = 0;

	for (; text && length < size && hex_byte(text) >= 0; text += 2)
		out[length++] = hex_byte(text);
	if (!length || *text)
		words_fail(words, "%s= takes 1 to %zu bytes in hexadecimal", key, size);
	return length;
}
