#include "config/document.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "config/syntax.h"

struct reader {
	struct document **last;
	size_t budget;
	struct config_error *error;
};

static int parse(struct document *document, const struct source *source, struct config_error *error)
{
	struct place place = {document->file, 0};
	struct source clean;
	int result = syntax_clean(&clean, source, document->file, error);

	if (!result && !config_read_string(&document->tree, clean.text)) {
		place.line = config_error_line(&document->tree);
		result = report_error(error, &place, "%s", config_error_text(&document->tree));
	}
	source_free(&clean);
	return result;
}

static int read_one(struct reader *reader, const char *file)
{
	struct place place = {file, 0};
	struct document *document;
	struct source source;
	const char *why;
	int result = source_read(&source, file, reader->budget, &why);

	if (result == -EFBIG)
		return report_error(reader->error, &place,
				    "too large: the limit for all configuration "
				    "files together is %u MiB",
				    DOCUMENT_MAX_BYTES / MIB);
	if (result) {
		report_format(reader->error, &place, "cannot read it: %s", why);
		return result;
	}
	reader->budget -= min_u64(source.length, reader->budget);
	document = calloc(1, sizeof(*document) + strlen(file) + 1);
	if (document) {
		memcpy(document->file, file, strlen(file) + 1);
		document->exposed = source.exposed;
		config_init(&document->tree);
		*reader->last = document;
		reader->last = &document->next;
		result = parse(document, &source, reader->error);
	} else {
		result = report_no_memory(reader->error);
	}
	source_free(&source);
	return result;
}

/* Hidden files are editors' locks and backups. */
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
	struct place place = {directory, 0};
	struct dirent **entries;
	int count, result = 0;

	text_format(directory, sizeof(directory), "%s.d", file);
	count = scandir(directory, &entries, is_drop_in, by_name);
	if (count < 0 && (errno == ENOENT || errno == ENOTDIR))
		return 0;
	if (count < 0)
		return report_error(reader->error, &place, "cannot list it: %s", strerror(errno));
	if (count > DOCUMENT_MAX_FILES)
		result = report_error(reader->error, &place, "too many files: the limit is %d",
				      DOCUMENT_MAX_FILES);
	for (int i = 0; i < count; i++) {
		text_format(name, sizeof(name), "%s/%s", directory, entries[i]->d_name);
		if (!result)
			result = read_one(reader, name);
		free(entries[i]);
	}
	free(entries);
	return result;
}

int document_read_all(struct document **first, const char *file, struct config_error *error)
{
	struct reader reader = {first, DOCUMENT_MAX_BYTES, error};
	int result;

	*first = NULL;
	result = read_one(&reader, file);
	if (!result)
		result = read_drop_ins(&reader, file);
	if (result) {
		document_free_all(*first);
		*first = NULL;
	}
	return result;
}

/* Recurses no deeper than SYNTAX_MAX_DEPTH. */
static void wipe(const config_setting_t *setting)
{
	if (config_setting_type(setting) == CONFIG_TYPE_STRING && setting->value.sval)
		explicit_bzero(setting->value.sval, strlen(setting->value.sval));
	for (int i = 0; i < config_setting_length(setting); i++)
		wipe(config_setting_get_elem(setting, i));
}

void document_free_all(struct document *first)
{
	while (first) {
		struct document *next = first->next;

		wipe(config_root_setting(&first->tree));
		config_destroy(&first->tree);
		free(first);
		first = next;
	}
}
