/* The command line, and how results and errors are printed. */
#include <ctype.h>
#include <errno.h>
#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "config/report.h"
#include "ctl/ctl.h"

#define LONGEST_SECONDS 1e9

static bool errors_as_json;

static void print_json(json_t *object, int style)
{
	const char *text =
		json_object_to_json_string_ext(object, style | JSON_C_TO_STRING_NOSLASHESCAPE);

	puts(text ? text : "null");
}

PRINTF_LIKE(1, 0) static void print_error(const char *format, va_list arguments)
{
	char text[4096], shown[4 * sizeof(text)];

	vsnprintf(text, sizeof(text), format, arguments);
	text_escape(shown, sizeof(shown), text, sizeof(text));
	fprintf(stderr, "nvmfctl: %s\n", shown);
	if (errors_as_json) {
		json_t *object = json_object_new_object();

		put_text(object, "error", shown);
		print_json(object, JSON_C_TO_STRING_PLAIN);
		json_object_put(object);
	}
}

int complain(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	print_error(format, arguments);
	va_end(arguments);
	return EXIT_FAILURE;
}

int misused(const struct invocation *call, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	print_error(format, arguments);
	va_end(arguments);
	fprintf(stderr, "Try \"nvmfctl %s%s--help\".\n", call->command ? call->command->name : "",
		call->command ? " " : "");
	return EX_USAGE;
}

int present(const struct invocation *call, json_t *result, void (*show)(const json_t *))
{
	int status = EXIT_SUCCESS;

	if (!result)
		return EXIT_FAILURE;
	if (put_failed())
		status = complain("out of memory");
	else if (call->flags[FLAG_JSON])
		print_json(result, JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED);
	else if (show)
		show(result);
	json_object_put(result);
	return status;
}

bool parse_number(const char *text, uint64_t *number)
{
	bool hexadecimal = !strncasecmp(text, "0x", 2);
	char *end;

	errno = 0;
	*number = strtoull(text, &end, hexadecimal ? 16 : 10);
	return isdigit((unsigned char)*text) && !*end && !errno;
}

bool parse_seconds(const char *text, uint64_t *time)
{
	char *end;
	double seconds = strtod(text, &end);

	if (end == text || *end || text[strspn(text, "0123456789.")] || seconds > LONGEST_SECONDS)
		return false;
	*time = (uint64_t)(seconds * (double)SEC);
	return true;
}

static int take_flag(struct invocation *call, const struct argument *argument)
{
	const struct flag *flag = argument->flag;
	const char *word = argument->word;
	struct config_error error;

	if (!flag && call->command && call->command->takes_path_flags)
		return arguments_take_flag(&call->path, argument, &error) < 0
			       ? misused(call, "%s", error.text)
			       : 0;
	/* Show only the flag's name: its value could be a secret. */
	if (!flag)
		return misused(call, "unknown flag %.*s",
			       word[1] == '-' ? (int)strcspn(word, "=") : 2, word);
	if (call->flags[flag - flags] && flag->value)
		return misused(call, "%s is given twice", flag->name);
	if (argument->value && !flag->value)
		return misused(call, "%s takes no value", flag->name);
	if (!argument->value && flag->value)
		return misused(call, "%s needs a value", flag->name);
	call->flags[flag - flags] = flag->value ? argument->value : "";
	errors_as_json = call->flags[FLAG_JSON];
	return 0;
}

static int take_word(struct invocation *call, const char *word)
{
	if (!call->command && !strcmp(word, "help")) {
		call->flags[FLAG_HELP] = "";
	} else if (!call->command) {
		call->command = subcommand_find(word);
		if (!call->command)
			return misused(call, "unknown command \"%s\"", report_shown(word));
	} else if (call->operand_count < call->command->most && *word) {
		call->operands[call->operand_count++] = word;
	} else {
		return misused(call, "unexpected argument \"%s\"", report_shown(word));
	}
	return 0;
}

static int run(struct invocation *call, int argc, char **argv)
{
	struct flag_parser parser;
	struct argument argument;

	flag_parser_init(&parser, argc, argv, flags, FLAG_COUNT);
	while (flag_parser_next(&parser, &argument)) {
		int status = argument.is_operand ? take_word(call, argument.word)
						 : take_flag(call, &argument);

		if (status)
			return status;
	}
	if (call->flags[FLAG_HELP] || call->flags[FLAG_VERSION]) {
		if (call->flags[FLAG_HELP])
			print_help(call->command);
		else
			puts("nvmfctl " PACKAGE_VERSION);
		return EXIT_SUCCESS;
	}
	if (!call->command)
		return misused(call, "a command is missing");
	for (unsigned id = 0; id < FLAG_COUNT; id++)
		if (call->flags[id] && !((COMMON_FLAGS | call->command->flags) & FLAG_BIT(id)))
			return misused(call, "%s has no flag %s", call->command->name,
				       flags[id].name);
	if (call->operand_count < call->command->least)
		return misused(call, "%s needs %s", call->command->name, call->command->operands);
	return call->command->run(call);
}

int main(int argc, char **argv)
{
	struct invocation call = {0};

	/* Table cells are UTF-8 in any locale, and libsmartcols measures them by LC_CTYPE. */
	setlocale(LC_CTYPE, "C.UTF-8");

	int status = run(&call, argc, argv);

	arguments_free(&call.path);
	errors_as_json = false;
	if (fflush(stdout) != 0 || ferror(stdout))
		return complain("cannot write the output: %s", strerror(errno));
	return status;
}
