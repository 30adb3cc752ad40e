/* The mount point: making it, and clearing what a dead daemon left there. */
#include <dirent.h>
#include <errno.h>
#include <libgen.h>
#include <mntent.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/statfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/paths.h"
#include "base/text.h"
#include "fuse/private.h"

/* Resolves only the parent, since looking at a dead mount fails and at an unread one hangs. */
static bool is_mounted(const char *mountpoint)
{
	char copy[PATH_MAX], parent[PATH_MAX], path[2 * PATH_MAX];
	FILE *mounts = NULL;
	bool found = false;

	text_copy(copy, sizeof(copy), mountpoint);
	if (realpath(dirname(copy), parent))
		mounts = setmntent("/proc/self/mounts", "re");
	if (!mounts)
		return false;
	text_copy(copy, sizeof(copy), mountpoint);
	text_format(path, sizeof(path), "%s/%s", parent[1] ? parent : "", basename(copy));
	for (struct mntent *entry; (entry = getmntent(mounts));)
		if (strcmp(entry->mnt_dir, path) == 0)
			found = strcmp(entry->mnt_type, "fuse.nvmf-fused") == 0;
	endmntent(mounts);
	return found;
}

void mount_remove(const char *mountpoint)
{
	char *const command[] = {"fusermount3", "-u", "-z", "-q", "--", (char *)mountpoint, NULL};
	pid_t child;

	if (!is_mounted(mountpoint) || umount2(mountpoint, MNT_FORCE | MNT_DETACH) == 0)
		return;
	if (posix_spawnp(&child, command[0], NULL, NULL, command, environ) == 0)
		waitpid(child, NULL, 0);
}

static bool has_entries(const char *path)
{
	DIR *directory = opendir(path);
	unsigned count = 0;

	while (directory && count <= 2 && readdir(directory))
		count++;
	if (directory)
		closedir(directory);
	return count > 2;
}

int mount_prepare(struct fs *fs, const char *mountpoint)
{
	struct statfs status;

	if (is_mounted(mountpoint)) {
		if (statfs(mountpoint, &status) == 0 || errno == EACCES) {
			log_error("another nvmf-fused is serving %s; stop it, or set mountpoint",
				  mountpoint);
			return -EBUSY;
		}
		log_info("clearing the stale mount at %s", mountpoint);
		mount_remove(mountpoint);
	}
	fs->made_mountpoint = access(mountpoint, F_OK) < 0;

	int error = paths_make_directory(mountpoint, 0755);

	if (error)
		log_error("cannot make the mount point %s: %s", mountpoint, strerror(-error));
	else if (has_entries(mountpoint))
		log_warning("%s is not empty: whenever the daemon is stopped, programs may write "
			    "to what "
			    "is there instead of to a disk",
			    mountpoint);
	return error;
}
