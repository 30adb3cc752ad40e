/*
 * getopt_long over a program's own flags and the configuration keys, which are flags too. Flags and
 * operands come back in the order given. Nothing is printed, since any word may be a secret.
 */
#pragma once

#include <getopt.h>

#include "config/keys.h"

#define MAX_PROGRAM_FLAGS 32
#define FLAG_SIZE 48 /* holds the longest flag */

/* A flag that is not a configuration key. */
struct flag {
	const char *name;  /* with its two dashes */
	const char *value; /* what --help calls it; NULL for a switch */
	const char *help;
	char letter;
};

/* An operand, a flag, a key, or (if it is none of them) an unknown flag. */
struct argument {
	const char *word;
	bool is_operand;
	const struct flag *flag;
	const struct key *key;
	char *value; /* points into argv; NULL if none was given */
};

/* getopt_long's state is global, so only one parser can be in use at a time. */
struct flag_parser {
	int argc;
	char **argv;
	const struct flag *flags;
	bool flags_ended; /* "--" has been read */
	struct option options[KEY_COUNT + MAX_PROGRAM_FLAGS + 1];
	char letters[3 * (KEY_COUNT + MAX_PROGRAM_FLAGS + 1)];
};

void flag_parser_init(struct flag_parser *parser, int argc, char **argv, const struct flag *flags,
		      unsigned flag_count);
/* Returns false after the last argument. The words of argv must be writable. */
bool flag_parser_next(struct flag_parser *parser, struct argument *argument);
