#include "config/attachment_store.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/paths.h"
#include "base/text.h"
#include "config/text_file.h"

#define FORMAT_VERSION 1
#define SUFFIX ".json"
#define FILE_LIMIT MIB
#define DIRECTORY_SIZE (PATH_MAX + 32)
#define FILE_NAME_SIZE (CONFIG_NAME_SIZE + 16)

/* The index of the first attachment whose name is not below this one. */
static unsigned position_of(const struct config *config, const char *name)
{
	unsigned low = 0, high = config->attachment_count;

	while (low < high) {
		unsigned middle = (low + high) / 2;

		if (strcmp(config->attachments[middle]->config.name, name) < 0)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

struct attachment *attachments_find(const struct config *config, const char *name)
{
	unsigned at = position_of(config, name);

	return at < config->attachment_count && !strcmp(config->attachments[at]->config.name, name)
		       ? config->attachments[at]
		       : NULL;
}

int attachments_put(struct config *config, struct attachment *attachment)
{
	unsigned at = position_of(config, attachment->config.name);

	if (attachments_find(config, attachment->config.name)) {
		attachment_free(config->attachments[at]);
		config->attachments[at] = attachment;
		return 0;
	}

	struct attachment **list = reallocarray(config->attachments, config->attachment_count + 1,
						sizeof(struct attachment *));

	if (!list) {
		attachment_free(attachment);
		return -ENOMEM;
	}
	memmove(list + at + 1, list + at,
		(config->attachment_count++ - at) * sizeof(struct attachment *));
	list[at] = attachment;
	config->attachments = list;
	return 0;
}

void attachments_remove(struct config *config, const char *name)
{
	struct attachment *attachment = attachments_find(config, name);
	unsigned at = position_of(config, name);

	if (!attachment)
		return;
	memmove(config->attachments + at, config->attachments + at + 1,
		(--config->attachment_count - at) * sizeof(struct attachment *));
	attachment_free(attachment);
}

/* kind is what the message calls other. */
static int check_against(const struct target_config *target, const struct target_config *other,
			 const char *kind, struct config_error *error)
{
	bool same_host = !strcmp(target->nexus.hostnqn, other->nexus.hostnqn);
	const char *shared = NULL;

	if (!strcmp(target->name, other->name))
		shared = "that name";
	else if (same_host && !strcmp(target->nexus.nqn, other->nexus.nqn))
		shared = "the same nqn and hostnqn, and a subsystem can have only one name";
	else if (!same_host &&
		 !memcmp(target->nexus.hostid, other->nexus.hostid, sizeof(target->nexus.hostid)))
		shared = "the same hostid under another hostnqn";
	if (!shared)
		return 0;
	config_error_format(error, NULL, "the %s %s has %s", kind, other->name, shared);
	return -EEXIST;
}

int attachments_check_pair(const struct target_config *target, const struct target_config *other,
			   struct config_error *error)
{
	return strcmp(target->name, other->name) != 0
		       ? check_against(target, other, "attached target", error)
		       : 0;
}

int attachments_check(const struct config *config, const struct target_config *target,
		      struct config_error *error)
{
	int result = 0;

	for (unsigned i = 0; !result && i < config->target_count; i++)
		result = check_against(target, &config->targets[i], "configured target", error);
	for (unsigned i = 0; !result && i < config->discovery_count; i++)
		result = check_against(target, &config->discovery[i], "discovery entry", error);
	for (unsigned i = 0; !result && i < config->attachment_count; i++)
		result = attachments_check_pair(target, &config->attachments[i]->config, error);
	return result;
}

/* Returns false if the configuration has no such directory. */
static bool directory_for(const struct config *config, bool persistent, char path[DIRECTORY_SIZE])
{
	const char *runtime = getenv("RUNTIME_DIRECTORY");

	if (persistent)
		text_format(path, DIRECTORY_SIZE, "%s/attached", config->state_dir);
	else if (runtime &&
		 *config->control_socket) /* it stays the same when control_socket is changed */
		text_format(path, DIRECTORY_SIZE, "%s/control.attached", runtime);
	else
		text_format(path, DIRECTORY_SIZE, "%s.attached", config->control_socket);
	return persistent ? *config->state_dir : *config->control_socket;
}

/* -EACCES unless only we can change it: its files choose targets and hold secrets. */
static int open_directory(const char *path)
{
	struct stat status;
	int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);

	if (fd < 0)
		return -errno;
	if (fstat(fd, &status) == 0 && status.st_uid == geteuid() && !(status.st_mode & 022))
		return fd;
	close(fd);
	return -EACCES;
}

/* Empty if it is unknown. */
static void read_boot_id(char id[UUID_TEXT_SIZE])
{
	FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");

	if (!file || !fgets(id, UUID_TEXT_SIZE, file))
		*id = '\0';
	if (file)
		fclose(file);
}

static int parse_file(json_t **content, const struct config_location *location,
		      struct config_error *error)
{
	struct text_file file;
	const char *why;

	if (text_file_read(&file, location->file, FILE_LIMIT, &why))
		return config_fail(error, location, "cannot read it: %s", why);
	*content = json_tokener_parse(file.text);
	text_file_free(&file);
	if (!get_member(*content, "version") || !get_member(*content, "target"))
		return config_fail(error, location,
				   "not the JSON of an attached target; mend or remove it");
	if (get_number(*content, "version") != FORMAT_VERSION)
		return config_fail(error, location,
				   "its version is not %d: a later nvmf-fused may have written it",
				   FORMAT_VERSION);
	return 0;
}

static int add_record(struct config *config, json_t *content, const char *name, bool persistent,
		      const struct config_location *location, struct config_error *error)
{
	json_t *record = json_object_get(get_member(content, "target"));
	struct attachment *attachment;
	struct config_error clash;

	json_object_object_del(content, "target");

	int result = attachment_build(&attachment, config, record, location->file, error);

	if (result)
		return result;
	attachment->persistent = persistent;
	if (strcmp(attachment->config.name, name) != 0)
		result = config_fail(error, location, "its target has another name than the file");
	else if (attachment->config.pin_count && !attachment->config.pins[0].nsid)
		result = config_fail(error, location, "uuid must name its namespace: ns1=UUID");
	else if (attachments_check(config, &attachment->config, &clash))
		result = config_fail(error, location,
				     "%s is attached, but %s; detach it, or change that entry",
				     name, clash.text);
	if (result) {
		attachment_free(attachment);
		return result;
	}
	return attachments_put(config, attachment) ? config_fail_no_memory(error) : 0;
}

static int load_file(struct config *config, const char *directory, const char *file_name,
		     bool persistent, struct config_error *error)
{
	char path[DIRECTORY_SIZE + NAME_MAX + 1], name[NAME_MAX + 1], boot_id[UUID_TEXT_SIZE];
	struct config_location location = {path, 0};
	const char *suffix = strrchr(file_name, '.');
	json_t *content = NULL;

	if (!suffix || strcmp(suffix, SUFFIX) != 0)
		return 0;
	text_format(name, sizeof(name), "%.*s", (int)(suffix - file_name), file_name);
	text_format(path, sizeof(path), "%s/%s", directory, file_name);
	/* A crash can leave both files of a target that has just been made persistent. */
	if (attachments_find(config, name))
		return 0;
	read_boot_id(boot_id);

	int result = parse_file(&content, &location, error);

	if (!result && (persistent || !strcmp(get_text(content, "boot_id"), boot_id)))
		result = add_record(config, content, name, persistent, &location, error);
	json_wipe_and_put(content);
	return result;
}

static int load_directory(struct config *config, bool persistent, struct config_error *error)
{
	char path[DIRECTORY_SIZE];
	struct config_location location = {path, 0};
	int fd = directory_for(config, persistent, path) ? open_directory(path) : -ENOENT;

	if (fd == -ENOENT)
		return 0;
	if (fd == -EACCES || fd == -ENOTDIR || fd == -ELOOP) {
		config_warn(&location, "not a directory that only this user can change, so any "
				       "attached targets in it are left out");
		return 0;
	}

	DIR *directory = fd < 0 ? NULL : fdopendir(fd);
	const struct dirent *entry;
	int result = 0;

	if (!directory) {
		result = config_fail(error, &location, "cannot list it: %s",
				     strerror(fd < 0 ? -fd : errno));
		if (fd >= 0)
			close(fd);
		return result;
	}
	while (!result && (entry = readdir(directory)))
		result = load_file(config, path, entry->d_name, persistent, error);
	closedir(directory);
	return result;
}

int attachments_load(struct config *config, struct config_error *error)
{
	int result = load_directory(config, true, error);

	return result ? result : load_directory(config, false, error);
}

static int write_content(int fd, const struct attachment *attachment)
{
	const int style =
		JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE;
	json_t *content = json_object_new_object();
	char boot_id[UUID_TEXT_SIZE], *text = NULL;
	size_t length = 0;

	read_boot_id(boot_id);
	put_number(content, "version", FORMAT_VERSION);
	put_text(content, "boot_id", attachment->persistent ? NULL : boot_id);
	if (!put_failed() &&
	    json_object_object_add(content, "target", json_object_get(attachment->record)) == 0)
		text = (char *)json_object_to_json_string_length(content, style, &length);

	int error = text ? 0 : -ENOMEM;

	if (text && (dprintf(fd, "%s\n", text) < 0 || fsync(fd) < 0))
		error = -errno;
	if (text)
		explicit_bzero(text, length);
	json_object_put(content);
	return error;
}

static int replace_file(int directory, const char *file, const struct attachment *attachment)
{
	char draft[FILE_NAME_SIZE];

	text_format(draft, sizeof(draft), "%s.new", file);

	int fd = openat(directory, draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

	if (fd < 0)
		return -errno;

	int error = write_content(fd, attachment);

	close(fd);
	if (!error && renameat(directory, draft, directory, file) < 0)
		error = -errno;
	if (error)
		unlinkat(directory, draft, 0);
	return error;
}

/* A new directory outlasts a loss of power only once its parent, perhaps new too, is synced. */
static int make_directory(const char *path)
{
	char parent[DIRECTORY_SIZE + 8];
	int error = paths_make_directory(path, 0700);

	for (unsigned up = 0; !error && up < 2; up++) {
		text_format(parent, sizeof(parent), "%s/%s", path, up ? "../.." : "..");

		int fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

		if (fd >= 0) {
			fsync(fd);
			close(fd);
		}
	}
	return error ? error : open_directory(path);
}

/* Writes the attachment's file in one of the two directories, or removes it if that is NULL. */
static int update_file(const struct config *config, bool persistent, const char *name,
		       const struct attachment *attachment, struct config_error *error)
{
	char path[DIRECTORY_SIZE], file[FILE_NAME_SIZE];

	if (!directory_for(config, persistent, path))
		return attachment ? config_fail(error, NULL, "--persist needs state_dir") : 0;

	int directory = open_directory(path), result = 0;

	/* Nothing was loaded from a directory that cannot be opened. */
	if (directory < 0 && !attachment && directory != -EMFILE && directory != -ENFILE)
		return 0;
	if (directory == -ENOENT)
		directory = make_directory(path);
	text_format(file, sizeof(file), "%s" SUFFIX, name);
	if (directory < 0)
		result = directory;
	else if (attachment)
		result = replace_file(directory, file, attachment);
	else if (faccessat(directory, file, F_OK, 0) == 0 && unlinkat(directory, file, 0) < 0)
		result = -errno;
	if (!result && fsync(directory) < 0 && errno != EINVAL && errno != EROFS)
		result = -errno;
	if (directory >= 0)
		close(directory);
	if (!result)
		return 0;
	config_error_format(error, NULL, "cannot %s %s/%s: %s", attachment ? "write" : "remove",
			    path, file, strerror(-result));
	return -EIO;
}

int attachment_store(const struct config *config, const char *name,
		     const struct attachment *attachment, struct config_error *error)
{
	/* In this order, a crash in between leaves the old attachment or the new one. */
	bool first = attachment && attachment->persistent;
	int result = update_file(config, first, name, attachment, error);

	return result ? result : update_file(config, !first, name, NULL, error);
}
