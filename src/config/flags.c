#include "config/flags.h"

#include <assert.h>
#include <string.h>

/* What getopt_long returns for options[i] is FIRST_LONG + i, which no letter can be. */
#define FIRST_LONG 256
#define OPERAND 1

/* Keys come first in options, then the program's flags. A switch may have a value attached. */
static void add_option(struct flag_parser *parser, unsigned index, const char *name, char letter,
		       bool is_switch)
{
	char *end = strchr(parser->letters, '\0');

	parser->options[index] =
		(struct option){name, is_switch ? optional_argument : required_argument, NULL,
				letter ? letter : FIRST_LONG + (int)index};
	if (letter) {
		*end++ = letter;
		memset(end, ':', 1 + is_switch);
	}
}

void flag_parser_init(struct flag_parser *parser, int argc, char **argv, const struct flag *flags,
		      unsigned flag_count)
{
	assert(flag_count <= MAX_PROGRAM_FLAGS);
	/* "-" keeps argv in order, whatever POSIXLY_CORRECT says; ":" turns the messages off. */
	*parser = (struct flag_parser){.argc = argc, .argv = argv, .flags = flags, .letters = "-:"};
	for (unsigned i = 0; i < KEY_COUNT; i++)
		add_option(parser, i, keys[i].name, keys[i].letter, keys[i].type == TYPE_BOOLEAN);
	for (unsigned i = 0; i < flag_count; i++)
		add_option(parser, KEY_COUNT + i, flags[i].name + 2, flags[i].letter,
			   !flags[i].value);
	optind = 0; /* makes getopt_long start afresh */
}

/* Fills in the flag or key that getopt_long found, unless it is spelt in a way that we reject. */
static void identify(const struct flag_parser *parser, int code, struct argument *argument)
{
	const struct option *option = parser->options;
	const char *word = argument->word;
	bool is_long = word[1] == '-';

	while (option->name && option->val != code)
		option++;
	/* No abbreviations: a new key could make one ambiguous, and break a script that uses it. */
	if (!option->name || (is_long && strcspn(word + 2, "=") != strlen(option->name)))
		return;

	size_t index = option - parser->options;

	if (index < KEY_COUNT && keys[index].type != TYPE_SECTION)
		argument->key = &keys[index];
	else if (index >= KEY_COUNT && (is_long || !word[2]))
		argument->flag = &parser->flags[index - KEY_COUNT];
}

bool flag_parser_next(struct flag_parser *parser, struct argument *argument)
{
	int index = optind ? optind : 1;

	if (index >= parser->argc)
		return false;

	char *word = parser->argv[index];

	*argument = (struct argument){.word = word, .is_operand = parser->flags_ended};
	if (parser->flags_ended) {
		optind++;
		return true;
	}

	/* A key's flag may have - or _ and any letter case, but getopt_long knows one spelling. */
	const struct key *key =
		strncmp(word, "--", 2) ? NULL : key_find(word + 2, strcspn(word + 2, "="));
	size_t length = key ? strlen(key->name) : 0;
	char spelling[FLAG_SIZE];

	if (key) {
		memcpy(spelling, word + 2, length);
		memcpy(word + 2, key->name, length);
	}

	int code = getopt_long(parser->argc, parser->argv, parser->letters, parser->options, NULL);

	/* ps, and so any script that looks for the daemon, sees argv. */
	if (key)
		memcpy(word + 2, spelling, length);
	if (code == -1) {
		parser->flags_ended = true;
		return flag_parser_next(parser, argument);
	}
	argument->is_operand = code == OPERAND && *word != '-';
	argument->value = optarg;
	identify(parser, code == ':' ? optopt : code, argument);
	if (argument->key && optarg == word + 2 && *optarg == '=')
		argument->value++; /* -t=tcp */
	else if (argument->key && optind == index + 2 && !strncmp(optarg, "--", 2))
		argument->value = NULL; /* --name --read-only: the value was forgotten */
	return true;
}
