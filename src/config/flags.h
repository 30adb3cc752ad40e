/*
 * getopt_long over a program's own flags, the configuration keys, which are flags too, and the rest
 * of nvme-cli's. Flags and operands come back in the order given. Nothing is printed, since any
 * word may be a secret.
 */
#pragma once

#include <getopt.h>

#include "config/nvme_cli.h"

#define MAX_PROGRAM_FLAGS 32
#define MAX_OPTIONS (MAX_PROGRAM_FLAGS + KEY_COUNT + NVME_CLI_FLAG_COUNT)
#define FLAG_SIZE 48 /* holds the longest flag */

/* A flag that is not a configuration key. */
struct flag {
	const char *name;  /* with its two dashes */
	const char *value; /* what --help calls it; NULL for a switch */
	const char *help;
	char letter;
};

/* An operand, a flag, a key, a flag that only nvme-cli has, or else an unknown flag. */
struct argument {
	const char *word;
	char name[FLAG_SIZE]; /* the flag as it was spelt, without its value */
	bool is_operand;
	const struct flag *flag;
	const struct key *key;
	const struct nvme_cli_flag *foreign;
	char *value; /* points into argv; NULL if none was given */
};

struct flag_meaning {
	const struct flag *flag;
	const struct key *key;
	const struct nvme_cli_flag *foreign;
	char letter;
};

/* getopt_long's state is global, so only one parser can be in use at a time. */
struct flag_parser {
	int argc;
	char **argv;
	const struct flag *flags;
	unsigned flag_count;
	bool flags_ended; /* "--" has been read */
	bool in_bundle;   /* letters of a word such as -gG are left */
	unsigned option_count;
	struct option options[MAX_OPTIONS + 1];
	struct flag_meaning meanings[MAX_OPTIONS];
	char letters[2 * MAX_OPTIONS + 3];
};

/* Of two flags with one name or letter, the program's wins. */
void flag_parser_init(struct flag_parser *parser, int argc, char **argv, const struct flag *flags,
		      unsigned flag_count);
/* From here on, reads a command's flags, and then the program's, in place of the keys. */
void flag_parser_use_flags(struct flag_parser *parser, const struct flag *flags, unsigned count);
/* After that, for a command that takes the keys too. */
void flag_parser_add_keys(struct flag_parser *parser);
/* Returns false after the last argument. The words of argv must be writable. */
bool flag_parser_next(struct flag_parser *parser, struct argument *argument);
