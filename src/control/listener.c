#include "control/listener.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/log.h"
#include "base/paths.h"
#include "base/text.h"

#define LOCK_TRIES 100
#define LOCK_PAUSE_US 10000

static int new_socket(void)
{
	return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

/*
 * Keeps two daemons that start together from replacing each other's socket. Any user can lock a
 * directory, so after a second this goes on without the lock.
 */
static int lock_directory(const char *directory)
{
	int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);

	for (unsigned i = 0; fd >= 0 && i < LOCK_TRIES; i++) {
		if (flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)
			break;
		usleep(LOCK_PAUSE_US);
	}
	return fd;
}

static int remove_stale(const struct sockaddr_un *address)
{
	struct stat status;

	if (lstat(address->sun_path, &status) < 0)
		return errno == ENOENT ? 0 : -errno;
	if (!S_ISSOCK(status.st_mode))
		return -ENOTSOCK;

	int probe = new_socket();

	if (probe < 0)
		return -errno;

	int error = connect(probe, (const struct sockaddr *)address, sizeof(*address)) ? errno : 0;

	close(probe);
	if (error != ECONNREFUSED)
		return !error || error == EAGAIN ? -EADDRINUSE : -error;
	return unlink(address->sun_path) < 0 ? -errno : 0;
}

static int listen_at(const struct sockaddr_un *address, struct stat *created)
{
	int error = remove_stale(address);

	if (error)
		return error;

	int fd = new_socket();

	if (fd < 0)
		return -errno;
	/* bind gives the file the socket's mode, so others can never connect, even briefly. */
	if (fchmod(fd, 0600) == 0 &&
	    bind(fd, (const struct sockaddr *)address, sizeof(*address)) == 0 &&
	    listen(fd, SOMAXCONN) == 0 && lstat(address->sun_path, created) == 0)
		return fd;
	error = -errno;
	close(fd);
	return error;
}

int listener_open(const char *path, struct stat *created)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	char copy[sizeof(address.sun_path)];

	text_copy(address.sun_path, sizeof(address.sun_path), path);
	text_copy(copy, sizeof(copy), path);

	const char *directory = dirname(copy);
	int result = paths_make_directory(directory, 0755);

	if (!result) {
		int lock = lock_directory(directory);

		result = listen_at(&address, created);
		if (lock >= 0)
			close(lock);
	}
	if (result == -EADDRINUSE)
		log_error("another daemon is listening on %s; stop it, or set control_socket",
			  path);
	else if (result < 0)
		log_error("cannot make the control socket %s: %s", path,
			  result == -ENOTSOCK ? "something else has that name" : strerror(-result));
	return result;
}

void listener_close(int fd, const char *path, const struct stat *created)
{
	struct stat status;

	if (lstat(path, &status) == 0 && status.st_dev == created->st_dev &&
	    status.st_ino == created->st_ino)
		unlink(path);
	close(fd);
}
