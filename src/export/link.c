#include "export/link.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"

#define LOCK_PATH "/run/nvmf-fused-links.lock"
#define PATH_SIZE (LINK_NAME_SIZE + 32)
#define TARGET_SIZE 32

/* Orders the changes of all helper processes. Nothing that can hang is done under it. */
static int lock_links(void)
{
	int fd = open(LOCK_PATH, O_RDONLY | O_CREAT | O_CLOEXEC, 0600);

	if (fd >= 0)
		flock(fd, LOCK_EX);
	return fd;
}

static void unlock_links(int lock)
{
	if (lock >= 0)
		close(lock);
}

bool link_follow(const char *name, const char *kind, unsigned *number)
{
	char path[PATH_SIZE], prefix[TARGET_SIZE], target[TARGET_SIZE] = "";

	text_format(path, sizeof(path), LINK_DIRECTORY "/%s", name);
	text_format(prefix, sizeof(prefix), "../%s", kind);
	if (readlink(path, target, sizeof(target) - 1) < 0 ||
	    strncmp(target, prefix, strlen(prefix)) != 0)
		return false;
	*number = strtoul(target + strlen(prefix), NULL, 10);
	return true;
}

int link_set(const char *name, const char *kind, unsigned number)
{
	static const char temporary[] = LINK_DIRECTORY "/.new";
	char path[PATH_SIZE], target[TARGET_SIZE];
	int lock = lock_links(), error = 0;

	text_format(path, sizeof(path), LINK_DIRECTORY "/%s", name);
	text_format(target, sizeof(target), "../%s%u", kind, number);
	unlink(temporary);
	if ((mkdir(LINK_DIRECTORY, 0755) < 0 && errno != EEXIST) ||
	    symlink(target, temporary) < 0 || rename(temporary, path) < 0)
		error = -errno;
	unlock_links(lock);
	return error;
}

static void remove_locked(const char *name)
{
	char path[PATH_SIZE];

	text_format(path, sizeof(path), LINK_DIRECTORY "/%s", name);
	unlink(path);
	rmdir(LINK_DIRECTORY);
}

void link_remove(const char *name, const char *kind, unsigned number)
{
	int lock = lock_links();
	unsigned present;

	if (link_follow(name, kind, &present) && present == number)
		remove_locked(name);
	unlock_links(lock);
}

void link_remove_stray(const char *name, const char *kind,
		       bool (*has_name)(unsigned number, const char *name))
{
	int lock = lock_links();
	unsigned number;

	if (link_follow(name, kind, &number) && !has_name(number, name))
		remove_locked(name);
	unlock_links(lock);
}

int link_open(const char *name, const char *kind, int flags)
{
	char path[PATH_SIZE];
	unsigned number;

	if (!link_follow(name, kind, &number))
		return -ENOENT;
	text_format(path, sizeof(path), "/dev/%s%u", kind, number);

	int fd = open(path, flags | O_CLOEXEC);

	return fd < 0 ? -errno : fd;
}

void link_for_each(void (*visit)(const char *name))
{
	glob_t found;

	if (glob(LINK_DIRECTORY "/*-ns*", GLOB_PERIOD, NULL, &found) != 0)
		return;
	for (size_t i = 0; i < found.gl_pathc; i++)
		if (strncmp(strrchr(found.gl_pathv[i], '-'), "-ns", 3) == 0)
			visit(strrchr(found.gl_pathv[i], '/') + 1);
	globfree(&found);
}

void link_announce(const char *kind, unsigned number)
{
	char pattern[PATH_SIZE];
	glob_t found;

	text_format(pattern, sizeof(pattern), "/sys/block/%s%u/{,%s*p*/}uevent", kind, number,
		    kind);
	if (glob(pattern, GLOB_BRACE, NULL, &found) != 0)
		return;
	for (size_t i = 0; i < found.gl_pathc; i++) {
		FILE *file = fopen(found.gl_pathv[i], "we");

		if (file) {
			fputs("change", file);
			fclose(file);
		}
	}
	globfree(&found);
}
