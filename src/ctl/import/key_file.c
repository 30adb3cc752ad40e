#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/paths.h"
#include "config/text_file.h"
#include "ctl/import/private.h"

#define MAX_TRIES (CONFIG_MAX_TARGETS * CONFIG_MAX_PATHS)

static bool has_secret(const char *path, const char *secret)
{
	struct text_file file;
	const char *why;

	if (text_file_read(&file, path, 4096, &why))
		return false;

	bool same = !file.others_can_read && !strcmp(trim_spaces(file.text), secret);

	text_file_free(&file);
	return same;
}

static int create(const char *path, const char *secret)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);

	if (fd < 0)
		return -errno;

	int error = dprintf(fd, "%s\n", secret) < 0 || fsync(fd) < 0 ? -errno : 0;

	close(fd);
	if (error)
		unlink(path);
	return error;
}

int key_file_store(char path[PATH_MAX], const char *directory, const char *name, const char *secret)
{
	char absolute[PATH_MAX];
	int error = paths_make_directory(directory, 0700);

	if (error || !realpath(directory, absolute))
		return error ? error : -errno;
	for (unsigned number = 1; number < MAX_TRIES; number++) {
		if (snprintf(path, PATH_MAX, "%s/%s.%u", absolute, name, number) >= PATH_MAX)
			return -ENAMETOOLONG;
		error = has_secret(path, secret) ? 0 : create(path, secret);
		if (error != -EEXIST)
			break;
	}
	return error;
}
