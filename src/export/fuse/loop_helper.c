/*
 * The helper process, which alone touches the mount and its loop devices. It keeps no state: each
 * action starts from what the kernel has, so it may be killed or repeated at any point.
 *
 *   nvmf-fused --block-helper ACTION MOUNTPOINT TARGET FILE INODE SIZE BLOCK-SIZE ro|rw
 *   nvmf-fused --block-helper sweep        detaches our devices whose file or mount is gone
 *   nvmf-fused --block-helper name loopN   for the udev rule
 *
 * The exit status is an errno.
 */
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <linux/fs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/child.h"
#include "base/text.h"
#include "export/fuse/fuse_export.h"
#include "export/fuse/loop_ioctl.h"

/* For this long the kernel may vouch for a file from its cache, though it or its daemon is gone. */
#define ATTRIBUTES_EXPIRE_US 1100000

struct helper_job {
	const char *mountpoint;
	char path[PATH_MAX + LINK_NAME_SIZE], name[LINK_NAME_SIZE];
	uint64_t ino, size;
	unsigned block_size;
	bool read_only;
};

struct survey {
	const struct helper_job *job; /* NULL: all of our devices, and none is looked for */
	dev_t mount;
	struct loop_device found;
	unsigned others; /* that seem to be alive */
};

static int examine(struct survey *survey, struct loop_device *device)
{
	int error = loop_device_open(device);

	if (error && error != -ESTALE)
		return error == -ENXIO ? 0 : error;

	bool on_our_mount = !error && survey->job && device->status.lo_device == survey->mount;

	if (on_our_mount && device->status.lo_inode == survey->job->ino && survey->found.fd < 0) {
		survey->found = *device;
	} else if (error || on_our_mount) {
		loop_device_let_go(device);
	} else {
		survey->others += !(device->status.lo_flags & LO_FLAGS_AUTOCLEAR);
		loop_device_close(device);
	}
	return 0;
}

static int survey_once(struct survey *survey)
{
	static const char prefix[] = "/sys/block/loop";
	glob_t attached;
	int error = glob("/sys/block/loop*/loop", GLOB_NOSORT, NULL, &attached);

	survey->others = 0;
	if (error)
		return error == GLOB_NOMATCH ? 0 : -ENOMEM;
	for (size_t i = 0; !error && i < attached.gl_pathc; i++) {
		struct loop_device device = {
			.number = strtoul(attached.gl_pathv[i] + strlen(prefix), NULL, 10)};

		if (loop_device_identify(&device) &&
		    (!survey->job || strcmp(device.name, survey->job->name) == 0))
			error = examine(survey, &device);
	}
	globfree(&attached);
	return error;
}

/* Finds the file's device, and lets go of stale ones of the same name. */
static int survey_for(struct survey *survey, const struct helper_job *job)
{
	struct stat root;

	*survey = (struct survey){.job = job, .found.fd = -1};
	if (job && stat(job->mountpoint, &root) == 0)
		survey->mount = root.st_dev;

	int error = survey_once(survey);

	if (error || !survey->others || survey->found.fd >= 0)
		return error;
	usleep(ATTRIBUTES_EXPIRE_US);
	return survey_once(survey);
}

/* Also refreshes the size that the loop driver will see. */
static int open_file(const struct helper_job *job, int flags)
{
	struct statx status;
	int fd = open(job->path, flags | O_NOFOLLOW | O_CLOEXEC);

	if (fd < 0)
		return -errno;
	if (statx(fd, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, STATX_INO | STATX_SIZE, &status) ||
	    status.stx_ino != job->ino) {
		close(fd);
		return -ESTALE;
	}
	return fd;
}

static int create(const struct helper_job *job, struct loop_device *device)
{
	/* Without a name it would only be in the way. */
	if (access(LINK_DIRECTORY, W_OK) < 0 && (errno != ENOENT || access("/dev", W_OK) < 0))
		return -errno;

	int file = open_file(job, O_DIRECT | (job->read_only ? O_RDONLY : O_RDWR));

	if (file < 0)
		return file;
	text_copy(device->name, sizeof(device->name), job->name);

	int error = loop_device_create(device, file, job->block_size, job->read_only);

	close(file);
	return error;
}

static bool has_size(const struct loop_device *device, uint64_t wanted)
{
	uint64_t size = 0;

	return ioctl(device->fd, BLKGETSIZE64, &size) == 0 && size == wanted;
}

static int resize(const struct helper_job *job, const struct loop_device *device)
{
	if (has_size(device, job->size))
		return 0;

	int file = open_file(job, O_PATH);

	if (file < 0)
		return file;
	close(file);
	if (ioctl(device->fd, LOOP_SET_CAPACITY) < 0)
		return -errno;
	return has_size(device, job->size) ? 0 : -EAGAIN;
}

static bool has_wrong_mode(const struct helper_job *job, const struct loop_device *device)
{
	return !!(device->status.lo_flags & LO_FLAGS_READ_ONLY) != job->read_only;
}

/* -EBUSY: it is there, but in use, and so cannot change between read-only and writable. */
static int attach(const struct helper_job *job)
{
	struct survey survey;
	struct loop_device *device = &survey.found;
	int error = survey_for(&survey, job);

	if (!error && device->fd >= 0 && has_wrong_mode(job, device) &&
	    loop_device_check_unclaimed(device) == 0 && loop_device_let_go(device) < 0)
		error = survey_for(&survey, job);
	if (!error && device->fd < 0) {
		loop_device_drop_stray_name(job->name);
		error = survey.others ? -EEXIST : create(job, device);
		if (error == -EBUSY)
			error = -EAGAIN;
	}
	if (!error)
		error = loop_device_publish(device);
	if (!error)
		error = resize(job, device);
	return !error && has_wrong_mode(job, device) ? -EBUSY : error;
}

static int check_unclaimed(const struct helper_job *job)
{
	struct survey survey;
	int error = survey_for(&survey, job);

	return error || survey.found.fd < 0 ? error : loop_device_check_unclaimed(&survey.found);
}

static int let_go(const struct helper_job *job, bool even_if_claimed)
{
	struct survey survey;
	struct loop_device *device = &survey.found;
	int error = survey_for(&survey, job);

	loop_device_drop_stray_name(job->name);
	if (error || device->fd < 0)
		return error;
	/* While it is on its way out, a claim of ours could only disturb. */
	if (!(device->status.lo_flags & LO_FLAGS_AUTOCLEAR))
		error = loop_device_check_unclaimed(device);
	if (error && !even_if_claimed)
		return error;
	/* The last chance for a file system on it to write out what it has cached. */
	if (error)
		ioctl(device->fd, BLKFLSBUF);
	return loop_device_let_go(device);
}

static int detach(const struct helper_job *job)
{
	return let_go(job, false);
}

static int abandon(const struct helper_job *job)
{
	return let_go(job, true);
}

/* The daemon never asks the kernel to keep pages across an open. */
static int drop_pages(const struct helper_job *job)
{
	int fd = open_file(job, O_RDONLY);

	if (fd < 0)
		return fd;
	close(fd);
	return 0;
}

static int sweep(void)
{
	struct survey survey;
	glob_t names;

	if (glob(LINK_DIRECTORY "/*-ns*", GLOB_PERIOD, NULL, &names) == 0) {
		/* Partitions' names belong to udev. */
		for (size_t i = 0; i < names.gl_pathc; i++)
			if (strncmp(strrchr(names.gl_pathv[i], '-'), "-ns", 3) == 0)
				loop_device_drop_stray_name(strrchr(names.gl_pathv[i], '/') + 1);
		globfree(&names);
	}
	return survey_for(&survey, NULL);
}

static int print_name(const char *kernel_name)
{
	struct loop_device device = {
		.number = strtoul(kernel_name + strcspn(kernel_name, "0123456789"), NULL, 10)};

	if (!loop_device_identify(&device))
		return -ENXIO;
	return puts(device.name) < 0 || fflush(stdout) ? -EIO : 0;
}

int fuse_export_helper(int count, char **words)
{
	static const struct {
		const char *name;
		int (*run)(const struct helper_job *job);
	} actions[] = {{"attach", attach},
		       {"detach", detach},
		       {"abandon", abandon},
		       {"check", check_unclaimed},
		       {"drop-pages", drop_pages}};

	if (count == 1 && strcmp(words[0], "sweep") == 0)
		return sweep();
	if (count == 2 && strcmp(words[0], "name") == 0)
		return print_name(words[1]);
	if (count != 8)
		return -EINVAL;

	struct helper_job job = {.mountpoint = words[1],
				 .ino = strtoull(words[4], NULL, 10),
				 .size = strtoull(words[5], NULL, 10),
				 .block_size = strtoul(words[6], NULL, 10),
				 .read_only = strcmp(words[7], "ro") == 0};

	text_format(job.path, sizeof(job.path), "%s/%s/%s", words[1], words[2], words[3]);
	text_format(job.name, sizeof(job.name), "%s-%s", words[2], words[3]);
	for (size_t i = 0; i < ARRAY_SIZE(actions); i++)
		if (strcmp(words[0], actions[i].name) == 0)
			return actions[i].run(&job);
	return -EINVAL;
}
