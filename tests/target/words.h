/*
 * The words of a request or an option. Each getter marks what it took and notes the first mistake,
 * so a caller takes all that it knows, then asks words_done before it changes anything.
 */
#pragma once

#include "base/util.h"

#define MAX_WORDS 32

struct words {
	unsigned count;
	const char *word[MAX_WORDS];
	bool taken[MAX_WORDS];
	char error[256];
};

/* Cuts text at each separator and decodes \xNN, in place. */
void words_split(struct words *words, char *text, const char *separators);
void words_fail(struct words *words, const char *format, ...) PRINTF_LIKE(2, 3);
/* Whether all went well and no word is left over. */
bool words_done(struct words *words);

bool words_left(const struct words *words);
/* The first word not yet taken; "" and a mistake if there is none. */
const char *words_next(struct words *words, const char *what);
uint64_t words_next_number(struct words *words, const char *what, uint64_t low, uint64_t high);
bool words_flag(struct words *words, const char *flag);
/* The value of KEY=VALUE, or NULL. */
const char *words_text(struct words *words, const char *key);
uint64_t words_number(struct words *words, const char *key, uint64_t low, uint64_t high,
		      uint64_t absent);
/* Returns low after a mistake. */
uint64_t words_parse_number(struct words *words, const char *what, const char *text, uint64_t low,
			    uint64_t high);
/* Returns the number of bytes. */
size_t words_hex(struct words *words, const char *key, uint8_t *out, size_t size);
