/* Not getopt_long: it prints what it cannot place, secrets too, and knows one spelling of a flag.
 */
#include "config/arguments.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "config/draft.h"

#define FLAG_SIZE 48

static const struct place command_line;

static const char *flag_of(const struct key *key, char flag[FLAG_SIZE])
{
	text_format(flag, FLAG_SIZE, "--%s", key->name);
	for (char *at = flag; (at = strchr(at, '_'));)
		*at = '-';
	return flag;
}

static void print_flags(const char *title, enum key_scope scope)
{
	printf("\n%s:\n", title);
	for (const struct key *key = keys; key < keys + KEY_COUNT; key++) {
		char flag[FLAG_SIZE], letter[] = {'-', key->letter, ',', '\0'};
		bool takes_value = key->type != TYPE_BOOLEAN;
		int width;

		if (key->scope != scope || key->type == TYPE_SECTION)
			continue;
		width = printf("  %3s %s%s", key->letter ? letter : "", flag_of(key, flag),
			       takes_value ? " X" : "");
		printf("%*s %s", width < 33 ? 33 - width : 0, "", key->help);
		if (key->preset && *key->preset && strcmp(key->preset, "false") != 0)
			printf(" (%s)", key->preset);
		putchar('\n');
	}
}

static void print_help(void)
{
	puts("Usage: nvmf-fused [--config FILE] [--check]\n"
	     "       nvmf-fused -t rdma|tcp -a ADDRESS [-s PORT] -n NQN [FLAG...] MOUNTPOINT\n"
	     "Serves NVMe over Fabrics namespaces as the files MOUNTPOINT/NAME/nsN.\n\n"
	     "      --config FILE               instead of " SYSCONFDIR "/nvmf-fused.conf\n"
	     "      --check                     check the configuration and exit\n"
	     "  -h, --help                      show this text\n"
	     "  -V, --version                   show the version\n\n"
	     "The other flags are for the form without a file. Each is a key described in\n"
	     "nvmf-fused.conf(5). Defaults are in parentheses; --FLAG=false turns a switch off.");
	print_flags("Path", SCOPE_PATH);
	print_flags("Target", SCOPE_TARGET);
	print_flags("Daemon", SCOPE_DAEMON);
	puts("\nExample:\n  nvmf-fused -t tcp -a 192.0.2.10 -n nqn.2026-01.com.example:scratch "
	     "/mnt/nvmf");
}

/* Sets *value if the word holds one too, as --name=VALUE and -nVALUE do. */
static const struct key *find_flag(char *word, char **value)
{
	const struct key *key;

	*value = NULL;
	if (word[0] != '-' || !word[1])
		return NULL;
	if (word[1] == '-') {
		size_t length = strcspn(word + 2, "=");

		key = key_find(word + 2, length);
		if (word[2 + length])
			*value = word + 3 + length;
		return key && key->type != TYPE_SECTION ? key : NULL;
	}
	if (word[2])
		*value = word + 2 + (word[2] == '=');
	for (key = keys; key < keys + KEY_COUNT; key++)
		if (key->letter == word[1])
			return key;
	return NULL;
}

static int refuse_unknown(const char *word, struct config_error *error)
{
	char name[FLAG_SIZE], flag[FLAG_SIZE];
	const struct key *nearest;

	if (word[0] != '-')
		return report_error(error, NULL, "unexpected argument \"%s\"", report_shown(word));
	text_format(name, sizeof(name), "%.*s", word[1] == '-' ? (int)strcspn(word, "=") : 2, word);
	nearest = word[1] == '-' ? key_nearest(name + 2) : NULL;
	if (nearest && nearest->type != TYPE_SECTION)
		return report_error(error, NULL, "unknown flag %s; did you mean %s?",
				    report_shown(name), flag_of(nearest, flag));
	return report_error(error, NULL, "unknown flag %s", report_shown(name));
}

/* Tries the value on a draft of its own. A secret's file is left for loading. */
static int check_value(const struct key *key, const char *text, struct config_error *error)
{
	struct nexus_config host;
	struct config config;
	struct draft *draft;
	int result;

	if ((key->type == TYPE_SECRET_FILE || key->type == TYPE_SECRET_CREDENTIAL) && *text &&
	    !report_has_secret_prefix(text))
		return 0;
	draft = draft_new(&config, &host, error);
	result = draft ? draft_set(draft, key, text, &command_line) : report_no_memory(error);
	draft_free(draft);
	return result;
}

static int keep(struct arguments *arguments, const struct key *key, const char *text,
		struct config_error *error)
{
	char **kept = &arguments->values[key - keys];

	if (*kept)
		return report_error(error, NULL, "%s is given twice", key->name);
	*kept = strdup(text);
	return *kept ? 0 : report_no_memory(error);
}

static int take(struct arguments *arguments, int argc, char **argv, int *index, bool daemon,
		struct config_error *error)
{
	char *word = argv[(*index)++], *value, flag[FLAG_SIZE];
	const struct key *key = find_flag(word, &value);
	int result;

	if (!key || (key->scope == SCOPE_DAEMON && !daemon))
		return key ? report_error(error, NULL, "%s is a flag of the daemon only",
					  flag_of(key, flag))
			   : refuse_unknown(word, error);
	if (!value && key->type == TYPE_BOOLEAN)
		return keep(arguments, key, "true", error);
	if (!value && (*index == argc || !strncmp(argv[*index], "--", 2)))
		return report_error(error, NULL, "%s needs a value", flag_of(key, flag));
	if (!value)
		value = argv[(*index)++];
	result = keep(arguments, key, value, error);
	if (key->type == TYPE_SECRET && strcasecmp(value, "none") != 0) {
		memset(value, 'x', strlen(value));
		report_warning(NULL,
			       "other users can see a secret on a command line until it is "
			       "overwritten; use %s-file",
			       flag_of(key, flag));
	}
	return result;
}

int arguments_take_flag(struct arguments *arguments, int argc, char **argv, int *index,
			struct config_error *error)
{
	char *value;
	const struct key *key = find_flag(argv[*index], &value);
	int result = take(arguments, argc, argv, index, false, error);

	return result ? result : check_value(key, arguments->values[key - keys], error);
}

static int check_form(struct arguments *arguments, struct config_error *error)
{
	static const enum key_id required[] = {KEY_TRANSPORT, KEY_TRADDR, KEY_NQN};
	const struct key *some = NULL;
	char flag[FLAG_SIZE];

	for (enum key_id id = 0; id < KEY_COUNT; id++) {
		if (!arguments->values[id])
			continue;
		some = &keys[id];
		if (check_value(some, arguments->values[id], error))
			return -EINVAL;
	}
	if (!some) {
		if (!arguments->file)
			arguments->file = SYSCONFDIR "/nvmf-fused.conf";
		return 0;
	}
	if (arguments->file)
		return report_error(
			error, NULL, "--config cannot be combined with %s; set it in the file",
			some == &keys[KEY_MOUNTPOINT] ? "a mountpoint" : flag_of(some, flag));
	if (some == &keys[KEY_MOUNTPOINT])
		return report_error(error, NULL,
				    "a mountpoint needs -t, -a and -n; a configuration file "
				    "needs --config before it");
	for (size_t i = 0; i < ARRAY_SIZE(required); i++) {
		const struct key *key = &keys[required[i]];

		if (!arguments->values[required[i]])
			return report_error(error, NULL, "-%c (%s) is missing: %s", key->letter,
					    flag_of(key, flag), key->help);
	}
	if (!arguments->values[KEY_MOUNTPOINT])
		return report_error(error, NULL, "the mountpoint is missing");
	return 0;
}

static int take_file(struct arguments *arguments, int argc, char **argv, int *index,
		     struct config_error *error)
{
	const char *equals = strchr(argv[(*index)++], '=');

	if (arguments->file)
		return report_error(error, NULL, "--config is given twice");
	if (equals)
		arguments->file = equals + 1;
	else if (*index < argc)
		arguments->file = argv[(*index)++];
	if (!arguments->file || !*arguments->file)
		return report_error(error, NULL, "--config needs a file");
	return 0;
}

enum arguments_result arguments_parse(struct arguments *arguments, int argc, char **argv)
{
	struct config_error error;
	bool flags_ended = false;
	int result = 0;

	*arguments = (struct arguments){0};
	for (int index = 1; !result && index < argc;) {
		const char *word = argv[index];
		bool help = !strcmp(word, "--help") || !strcmp(word, "-h");

		if (flags_ended || word[0] != '-') {
			result =
				arguments->values[KEY_MOUNTPOINT]
					? report_error(
						  &error, NULL,
						  "unexpected argument \"%s\" after the mountpoint",
						  report_shown(word))
					: keep(arguments, &keys[KEY_MOUNTPOINT], word, &error);
			index++;
		} else if (help || !strcmp(word, "--version") || !strcmp(word, "-V")) {
			if (help)
				print_help();
			else
				puts("nvmf-fused " PACKAGE_VERSION);
			arguments_free(arguments);
			return ARGUMENTS_EXIT;
		} else if (!strcmp(word, "--")) {
			flags_ended = true;
			index++;
		} else if (!strcmp(word, "--check")) {
			arguments->check = true;
			index++;
		} else if (!strcmp(word, "--config") || !strncmp(word, "--config=", 9)) {
			result = take_file(arguments, argc, argv, &index, &error);
		} else {
			result = take(arguments, argc, argv, &index, true, &error);
		}
	}
	if (!result && !check_form(arguments, &error))
		return ARGUMENTS_RUN;
	fprintf(stderr, "nvmf-fused: %s\nTry \"nvmf-fused --help\".\n", error.text);
	arguments_free(arguments);
	return ARGUMENTS_USAGE;
}

static int build(const struct arguments *arguments, bool discovery, struct config *config,
		 struct target_config *target, struct config_error *error)
{
	struct nexus_config host;
	struct draft *draft = draft_new(config, &host, error);
	int result = 0;

	memset(target, 0, sizeof(*target));
	if (!draft)
		return report_no_memory(error);
	draft->level = LEVEL_TARGET;
	draft->discovery = discovery;
	for (enum key_id id = 0; !result && id < KEY_COUNT; id++)
		if (arguments->values[id])
			result = draft_set(draft, &keys[id], arguments->values[id], &command_line);
	if (!result)
		result = draft_finish_daemon(draft);
	if (!result)
		result = draft_finish_path(draft, target, &command_line);
	if (!result)
		result = draft_finish_target(draft, target, &command_line);
	if (result)
		target_config_free(target);
	draft_free(draft);
	return result;
}

int arguments_target(const struct arguments *arguments, bool discovery,
		     struct target_config *target, struct config_error *error)
{
	struct config unused;

	return build(arguments, discovery, &unused, target, error);
}

int arguments_load(const struct arguments *arguments, struct config *config,
		   struct config_error *error)
{
	struct target_config target;
	int result;

	if (arguments->file)
		return config_load(config, arguments->file, error);
	result = build(arguments, false, config, &target, error);
	if (result)
		return result;
	config->targets = malloc(sizeof(target));
	if (!config->targets) {
		target_config_free(&target);
		return report_no_memory(error);
	}
	config->targets[config->target_count++] = target;
	return 0;
}

void arguments_free(struct arguments *arguments)
{
	for (enum key_id id = 0; id < KEY_COUNT; id++) {
		if (arguments->values[id])
			explicit_bzero(arguments->values[id], strlen(arguments->values[id]));
		free(arguments->values[id]);
		arguments->values[id] = NULL;
	}
}
