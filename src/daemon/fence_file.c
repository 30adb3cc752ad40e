#include "daemon/fence_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"
#include "base/text.h"

static int load(struct fence_file *file)
{
	struct stat status;

	/* A POSIX lock, since a helper process would inherit any other kind. */
	if (fstat(file->fd, &status) < 0 || lockf(file->fd, F_TLOCK, 0) < 0)
		return -errno;
	/*
	 * Another user who could write the file could end fences, or truncate it and cause SIGBUS.
	 */
	if (!S_ISREG(status.st_mode) || status.st_uid != geteuid())
		return -EPERM;

	int error = fence_table_open(&file->table, file->fd);

	if (error != -EPROTO)
		return error;
	log_warning("%s is damaged or of an unknown version, so any fences in it are lost",
		    file->path);
	return ftruncate(file->fd, 0) < 0 ? -errno : fence_table_open(&file->table, file->fd);
}

static int adopt_fd(struct fence_file *file, int fd)
{
	file->fd = fd;

	int error = fd < 0 ? -errno : load(file);

	if (error && fd >= 0)
		close(fd);
	return error;
}

int fence_file_open(struct fence_file *file, const struct config *config)
{
	const char *directory = getenv("RUNTIME_DIRECTORY");

	/* The service's directory stays the same when control_socket is changed. */
	if (directory)
		text_format(file->path, sizeof(file->path), "%s/control.fences", directory);
	else
		text_format(file->path, sizeof(file->path), "%s.fences",
			    *config->control_socket ? config->control_socket : config->mountpoint);

	int error =
		adopt_fd(file, open(file->path, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));

	if (!error)
		return 0;
	log_warning("cannot use %s: %s; fences will not outlive this daemon", file->path,
		    error == -EAGAIN ? "another daemon has it" : strerror(-error));
	file->path[0] = '\0';
	error = adopt_fd(file, memfd_create("nvmf-fused-fences", MFD_CLOEXEC));
	if (error)
		log_error("cannot make the table of fences: %s", strerror(-error));
	return error;
}

void fence_file_close(struct fence_file *file)
{
	if (!file->table)
		return;
	if (!fence_table_close(file->table) && file->path[0])
		unlink(file->path);
	close(file->fd);
}
