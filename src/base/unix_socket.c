#include "base/unix_socket.h"

#include <errno.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/text.h"

static int new_socket(void)
{
	return socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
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

int unix_socket_listen(const char *path, struct stat *created)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};

	text_copy(address.sun_path, sizeof(address.sun_path), path);

	int error = remove_stale(&address);

	if (error)
		return error;

	int fd = new_socket();

	if (fd < 0)
		return -errno;
	/* bind gives the file the socket's mode, so others can never connect, even briefly. */
	if (fchmod(fd, 0600) == 0 &&
	    bind(fd, (const struct sockaddr *)&address, sizeof(address)) == 0 &&
	    listen(fd, SOMAXCONN) == 0 && lstat(path, created) == 0)
		return fd;
	error = -errno;
	close(fd);
	return error;
}

void unix_socket_close(int fd, const char *path, const struct stat *created)
{
	struct stat status;

	if (lstat(path, &status) == 0 && status.st_dev == created->st_dev &&
	    status.st_ino == created->st_ino)
		unlink(path);
	close(fd);
}
