/*
 * O_EXCL finds file systems and device-mapper, but not a program such as QEMU that merely has the
 * device open, and Linux shows no count of openers. So this looks through /proc, as fuser does.
 */
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/text.h"
#include "export/ublk/control.h"
#include "export/ublk/disk.h"

/* By its number, since a container may have a node of its own. No file system is asked anything. */
static bool is_part_of(uint32_t id, int directory, const char *name)
{
	char link[64], target[PATH_MAX] = "", component[32];
	struct statx status;

	if (statx(directory, name, AT_STATX_DONT_SYNC, STATX_TYPE, &status) < 0 ||
	    !S_ISBLK(status.stx_mode))
		return false;
	text_format(link, sizeof(link), "/sys/dev/block/%u:%u", status.stx_rdev_major,
		    status.stx_rdev_minor);
	if (readlink(link, target, sizeof(target) - 2) < 0)
		return false;
	target[strlen(target)] = '/';
	text_format(component, sizeof(component), "/" UBLK_DISK "%u/", id);
	return strstr(target, component);
}

static bool process_has_open(uint32_t id, const char *descriptors)
{
	DIR *directory = opendir(descriptors);
	const struct dirent *entry;
	bool found = false;

	if (!directory)
		return false;
	while (!found && (entry = readdir(directory)))
		found = is_part_of(id, dirfd(directory), entry->d_name);
	closedir(directory);
	return found;
}

static bool is_other_process_with_it_open(uint32_t id, const char *descriptors)
{
	return strtol(descriptors + strlen("/proc/"), NULL, 10) != getpid() &&
	       process_has_open(id, descriptors);
}

static bool is_backing_file(uint32_t id, const char *attribute)
{
	char path[PATH_MAX] = "";
	FILE *file = fopen(attribute, "re");

	if (!file)
		return false;
	if (fgets(path, sizeof(path), file))
		path[strcspn(path, "\n")] = '\0';
	fclose(file);
	/* Looking up any other path could wait for its file system. */
	return strncmp(path, "/dev/", strlen("/dev/")) == 0 && is_part_of(id, AT_FDCWD, path);
}

static bool any_match(uint32_t id, const char *pattern, bool (*test)(uint32_t, const char *))
{
	glob_t paths = {0};
	bool found = false;

	glob(pattern, GLOB_NOSORT, NULL, &paths);
	for (size_t i = 0; !found && i < paths.gl_pathc; i++)
		found = test(id, paths.gl_pathv[i]);
	globfree(&paths);
	return found;
}

bool ublk_disk_is_open(uint32_t id)
{
	return any_match(id, "/sys/block/loop*/loop/backing_file", is_backing_file) ||
	       any_match(id, "/proc/[0-9]*/fd", is_other_process_with_it_open);
}
