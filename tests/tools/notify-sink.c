/*
 * notify-sink SOCKET
 *
 * Stands where systemd listens for a service's notifications, and prints each one. It returns once
 * the socket is bound; a child, in the same session, goes on listening until it is killed.
 */
#include <err.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};

	if (argc != 2 || strlen(argv[1]) >= sizeof(address.sun_path))
		errx(64, "usage: notify-sink SOCKET (a short path)");
	memcpy(address.sun_path, argv[1], strlen(argv[1]));

	/* The daemon may run as another user. */
	umask(0);
	int fd = socket(AF_UNIX, SOCK_DGRAM, 0);
	if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
		err(1, "%s", argv[1]);

	pid_t child = fork();
	if (child < 0)
		err(1, "fork");
	if (child > 0)
		return 0;

	for (;;) {
		char message[4096];
		ssize_t length = recv(fd, message, sizeof(message), 0);

		if (length < 0)
			err(1, "recv");
		dprintf(STDOUT_FILENO, "%.*s\n", (int)length, message);
	}
}
