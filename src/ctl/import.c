/* nvme-cli's discovery.conf and config.json, as entries for nvmf-fused.conf. */
#include <ctype.h>
#include <string.h>
#include <unistd.h>

#include "config/error.h"
#include "config/text_file.h"
#include "ctl/entries.h"

#define FILE_LIMIT ((size_t)16 * MIB)
#define SPACES " \t\r"

struct import {
	json_t *entries;
	struct config_location location;
	struct config_error error;
};

static const struct key *find_key(const char *name)
{
	static const struct choice aliases[] = {
		{"dhchap_key", KEY_DHCHAP_SECRET},
		{"dhchap_ctrl_key", KEY_DHCHAP_CTRL_SECRET},
		{"c", KEY_RECONNECT_DELAY},
	};
	const struct key *key = key_find(name, strlen(name));

	for (size_t i = 0; i < ARRAY_SIZE(aliases); i++)
		if (!strcmp(aliases[i].word, name))
			return &keys[aliases[i].value];
	for (size_t i = 0; i < KEY_COUNT && name[0] && !name[1]; i++)
		if (keys[i].letter == name[0])
			return &keys[i];
	/* nvme-cli's `device` names an existing controller, so it is not our key of that name. */
	return key && key->scope != SCOPE_DAEMON && key->type != TYPE_SECTION &&
			       key != &keys[KEY_DEVICE]
		       ? key
		       : NULL;
}

static bool is_in_list(const char *word, const char *const *words)
{
	while (*words && !key_words_match(*words, word, strlen(word)))
		words++;
	return *words;
}

/* Stores one nvme-cli option in path. The value is not copied, and must outlive path. */
static int set_option(struct import *import, struct arguments *path, const char *name,
		      const char *value)
{
	/*
	 * Skipped silently: our discovery connections always persist, and the other options do not
	 * affect a connection.
	 */
	static const char *const ignored[] = {"persistent", "p",           "discovery", "quiet",
					      "subsystems", "hostsymname", "ports",     NULL};
	static const char *const security_options[] = {"keyring", "concat", "tls_configured_key",
						       "tls_key_identity", NULL};
	const struct key *key = find_key(name);

	if (key && value && *value && strcmp(value, "none") != 0)
		path->values[key - keys] = (char *)value;
	else if (!key && is_in_list(name, security_options) &&
		 (!value || strcmp(value, "false") != 0))
		return config_fail(&import->error, &import->location,
				   "%s has no counterpart here, and is not safe to leave out",
				   name);
	else if (!key && !is_in_list(name, ignored))
		config_warn(&import->location, "%s has no counterpart here, and is left out",
			    config_redact(name));
	return 0;
}

static int add_path(struct import *import, const struct arguments *path, bool discovery)
{
	static const char *const unsupported[] = {"fc", "loop", "pcie", NULL};
	const char *transport = path->values[KEY_TRANSPORT];
	struct config_error cause;

	if (transport && is_in_list(transport, unsupported))
		config_warn(&import->location, "a path over %s is left out", transport);
	else if (entries_add_path(import->entries, path, discovery, &cause) < 0)
		return config_fail(&import->error, &import->location, "%s", cause.text);
	return 0;
}

static int import_line(struct import *import, char *line)
{
	struct arguments path = {0};
	char *rest, *word = strtok_r(line, SPACES, &rest);

	if (!word || *word == '#')
		return 0;
	while (word && *word != '#') {
		char letter[2] = {0}, *name = letter, *value;

		if (word[0] != '-' || !word[1])
			return config_fail(&import->error, &import->location,
					   "\"%s\" is not a flag", config_redact(word));
		if (word[1] == '-') {
			value = word + 2;
			name = strsep(&value, "=");
		} else {
			letter[0] = word[1];
			value = word[2] ? word + 2 + (word[2] == '=') : NULL;
		}

		const struct key *key = find_key(name);

		word = strtok_r(NULL, SPACES, &rest);
		if (!value && key && key->type == TYPE_BOOLEAN) {
			value = "true";
		} else if (!value && word && (*word != '-' || isdigit((unsigned char)word[1]))) {
			value = word;
			word = strtok_r(NULL, SPACES, &rest);
		}
		if (key && !value)
			return config_fail(&import->error, &import->location, "%s needs a value",
					   key->name);
		if (set_option(import, &path, name, value) < 0)
			return -EINVAL;
	}
	return add_path(import, &path, true);
}

static int import_lines(struct import *import, char *text)
{
	int result = 0;

	while (text && !result) {
		import->location.line++;
		result = import_line(import, strsep(&text, "\n"));
	}
	return result;
}

static int set_members(struct import *import, struct arguments *path, json_t *object,
		       const char *children)
{
	json_t *list = children ? get_member(object, children) : NULL;

	if (!json_object_is_type(object, json_type_object) ||
	    (list && !json_object_is_type(list, json_type_array)))
		return config_fail(&import->error, &import->location,
				   "this is not a list of hosts, with subsystems, with ports");
	json_object_object_foreach(object, name, value)
		if (set_option(import, path, name, json_object_get_string(value)) < 0)
			return -EINVAL;
	return 0;
}

static int import_subsystem(struct import *import, struct arguments subsystem, json_t *object)
{
	if (set_members(import, &subsystem, object, "ports") < 0)
		return -EINVAL;
	for_each_element(port, object, "ports") {
		struct arguments path = subsystem;
		bool discovery = get_flag(port, "discovery") ||
				 !strcmp(get_text(object, "nqn"), CONFIG_DISCOVERY_NQN);

		if (set_members(import, &path, port, NULL) < 0 ||
		    add_path(import, &path, discovery) < 0)
			return -EINVAL;
	}
	return 0;
}

static int import_hosts(struct import *import, json_t *hosts)
{
	if (!json_object_is_type(hosts, json_type_array))
		return config_fail(&import->error, &import->location, "there is no list of hosts");
	for (size_t i = 0; i < get_length(hosts); i++) {
		json_t *object = get_element(hosts, i);
		struct arguments host = {0};

		if (set_members(import, &host, object, "subsystems") < 0)
			return -EINVAL;
		for_each_element(subsystem, object, "subsystems")
			if (import_subsystem(import, host, subsystem) < 0)
				return -EINVAL;
	}
	return 0;
}

static int import_json(struct import *import, const char *text)
{
	enum json_tokener_error error;
	json_t *root = json_tokener_parse_verbose(text, &error);

	if (!root)
		return config_fail(&import->error, &import->location, "this is not JSON: %s",
				   json_tokener_error_desc(error));

	json_t *hosts = get_member(root, "hosts");
	int result = import_hosts(import, hosts ? hosts : root);

	json_object_put(root);
	return result;
}

static int import_file(struct import *import, const char *file)
{
	struct text_file content;
	const char *why;

	import->location = (struct config_location){.file = file};
	if (text_file_read(&content, file, FILE_LIMIT, &why))
		return config_fail(&import->error, NULL, "cannot read %s: %s", config_redact(file),
				   why);

	char *text = content.text + (strncmp(content.text, "\xef\xbb\xbf", 3) ? 0 : 3);
	char first = text[strspn(text, SPACES "\n")];
	int result = first == '[' || first == '{' ? import_json(import, text)
						  : import_lines(import, text);

	text_file_free(&content);
	return result;
}

int run_import(const struct command_line *cmdline)
{
	static const char *const default_files[] = {"/etc/nvme/discovery.conf",
						    "/etc/nvme/config.json"};
	struct import import = {.entries = entries_new()};
	unsigned files = cmdline->operand_count;
	int result = 0;

	for (unsigned i = 0; i < cmdline->operand_count && !result; i++)
		result = import_file(&import, cmdline->operands[i]);
	for (size_t i = 0; i < ARRAY_SIZE(default_files) && !cmdline->operand_count && !result;
	     i++) {
		if (access(default_files[i], F_OK) == 0 || errno != ENOENT) {
			files++;
			result = import_file(&import, default_files[i]);
		}
	}
	if (!files)
		result = config_fail(&import.error, NULL, "there is neither %s nor %s",
				     default_files[0], default_files[1]);
	if (!result)
		return print_result(cmdline, import.entries, entries_print);
	json_object_put(import.entries);
	return print_error(CODE_INVALID, "%s", import.error.text);
}
