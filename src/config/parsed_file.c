#include "config/parsed_file.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "config/syntax.h"

struct reader {
	struct parsed_file **last;
	size_t bytes_left;
	struct config_error *error;
};

static int parse(struct parsed_file *parsed, const struct text_file *content,
		 struct config_error *error)
{
	struct config_location location = {parsed->file, 0};
	struct text_file normalized;
	int result = syntax_normalize(&normalized, content, parsed->file, error);

	if (!result && !config_read_string(&parsed->tree, normalized.text)) {
		location.line = config_error_line(&parsed->tree);
		result = config_fail(error, &location, "%s", config_error_text(&parsed->tree));
	}
	text_file_free(&normalized);
	return result;
}

static int read_one(struct reader *reader, const char *file)
{
	struct config_location location = {file, 0};
	struct parsed_file *parsed;
	struct text_file content;
	const char *why;
	int result = text_file_read(&content, file, reader->bytes_left, &why);

	if (result == -EFBIG)
		return config_fail(reader->error, &location,
				   "too large: the limit for all configuration "
				   "files together is %u MiB",
				   MAX_TOTAL_BYTES / MIB);
	if (result) {
		config_error_format(reader->error, &location, "cannot read it: %s", why);
		return result;
	}
	reader->bytes_left -= min_u64(content.length, reader->bytes_left);
	parsed = calloc(1, sizeof(*parsed) + strlen(file) + 1);
	if (parsed) {
		memcpy(parsed->file, file, strlen(file) + 1);
		parsed->others_can_read = content.others_can_read;
		config_init(&parsed->tree);
		*reader->last = parsed;
		reader->last = &parsed->next;
		result = parse(parsed, &content, reader->error);
	} else {
		result = config_fail_no_memory(reader->error);
	}
	text_file_free(&content);
	return result;
}

/* Names that start with a dot are skipped: editors use them for locks and backups. */
static int is_drop_in(const struct dirent *entry)
{
	const char *suffix = strrchr(entry->d_name, '.');

	return entry->d_name[0] != '.' && suffix && !strcmp(suffix, ".conf");
}

/* Not alphasort, whose order depends on the locale. */
static int by_name(const struct dirent **a, const struct dirent **b)
{
	return strcmp((*a)->d_name, (*b)->d_name);
}

static int read_drop_ins(struct reader *reader, const char *file)
{
	char directory[PATH_MAX + 3], name[sizeof(directory) + NAME_MAX + 1];
	struct config_location location = {directory, 0};
	struct dirent **entries;
	int count, result = 0;

	text_format(directory, sizeof(directory), "%s.d", file);
	count = scandir(directory, &entries, is_drop_in, by_name);
	if (count < 0 && (errno == ENOENT || errno == ENOTDIR))
		return 0;
	if (count < 0)
		return config_fail(reader->error, &location, "cannot list it: %s", strerror(errno));
	if (count > MAX_DROP_INS)
		result = config_fail(reader->error, &location, "too many files: the limit is %d",
				     MAX_DROP_INS);
	for (int i = 0; i < count; i++) {
		text_format(name, sizeof(name), "%s/%s", directory, entries[i]->d_name);
		if (!result)
			result = read_one(reader, name);
		free(entries[i]);
	}
	free(entries);
	return result;
}

int parsed_files_read(struct parsed_file **first, const char *file, struct config_error *error)
{
	struct reader reader = {first, MAX_TOTAL_BYTES, error};
	int result;

	*first = NULL;
	result = read_one(&reader, file);
	if (!result)
		result = read_drop_ins(&reader, file);
	if (result) {
		parsed_files_free(*first);
		*first = NULL;
	}
	return result;
}

/* Erases every string, since any may be a secret. Recurses no deeper than SYNTAX_MAX_DEPTH. */
static void wipe(const config_setting_t *setting)
{
	if (config_setting_type(setting) == CONFIG_TYPE_STRING && setting->value.sval)
		explicit_bzero(setting->value.sval, strlen(setting->value.sval));
	for (int i = 0; i < config_setting_length(setting); i++)
		wipe(config_setting_get_elem(setting, i));
}

void parsed_files_free(struct parsed_file *first)
{
	while (first) {
		struct parsed_file *next = first->next;

		wipe(config_root_setting(&first->tree));
		config_destroy(&first->tree);
		free(first);
		first = next;
	}
}
