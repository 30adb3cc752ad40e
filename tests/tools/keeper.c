/*
 * keeper SOCKET             prints a service's notifications, and keeps the descriptors it stores
 * keeper SOCKET COMMAND...  becomes COMMAND, with the descriptors that the first form is keeping
 *
 * Stands in for systemd's descriptor store. It is in two parts so that the service stays a child
 * of the test, which decides when to start it again, and what happens in between.
 */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define MAX_STORED 8
#define NAME_SIZE 64
#define FIRST_DESCRIPTOR 3
#define REQUEST "KEEPER=pass"

struct message {
	char text[4096];
	int fds[MAX_STORED];
	unsigned count;
	struct sockaddr_un peer;
	socklen_t peer_size;
};

struct store {
	char names[MAX_STORED][NAME_SIZE];
	int fds[MAX_STORED];
	unsigned count;
};

union control {
	struct cmsghdr header;
	char room[CMSG_SPACE(MAX_STORED * sizeof(int))];
};

static void receive(int fd, struct message *message)
{
	union control control;
	struct iovec text = {message->text, sizeof(message->text) - 1};
	struct msghdr header = {.msg_name = &message->peer,
				.msg_namelen = sizeof(message->peer),
				.msg_iov = &text,
				.msg_iovlen = 1,
				.msg_control = &control,
				.msg_controllen = sizeof(control)};
	ssize_t length = recvmsg(fd, &header, MSG_CMSG_CLOEXEC);

	if (length < 0)
		err(1, "recvmsg");
	message->text[length] = '\0';
	message->peer_size = header.msg_namelen;
	message->count = 0;
	if (header.msg_controllen) {
		message->count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
		memcpy(message->fds, CMSG_DATA(&control.header), message->count * sizeof(int));
	}
}

static void answer(int fd, const struct store *store, struct message *request)
{
	char names[MAX_STORED * NAME_SIZE];
	union control control = {.header = {.cmsg_len = CMSG_LEN(store->count * sizeof(int)),
					    .cmsg_level = SOL_SOCKET,
					    .cmsg_type = SCM_RIGHTS}};
	struct iovec text = {names, 0};
	struct msghdr header = {.msg_name = &request->peer,
				.msg_namelen = request->peer_size,
				.msg_iov = &text,
				.msg_iovlen = 1,
				.msg_control = &control,
				.msg_controllen = CMSG_SPACE(store->count * sizeof(int))};

	for (unsigned i = 0; i < store->count; i++)
		text.iov_len += snprintf(names + text.iov_len, sizeof(names) - text.iov_len, "%s%s",
					 i ? ":" : "", store->names[i]);
	memcpy(CMSG_DATA(&control.header), store->fds, store->count * sizeof(int));
	/* Whoever asked may have been killed since. */
	if (sendmsg(fd, &header, 0) < 0)
		warn("sendmsg");
}

static void forget(struct store *store, const char *name)
{
	for (unsigned i = store->count; i-- > 0;) {
		if (strcmp(store->names[i], name) != 0)
			continue;
		close(store->fds[i]);
		store->fds[i] = store->fds[--store->count];
		memmove(store->names[i], store->names[store->count], NAME_SIZE);
	}
}

static void obey(struct store *store, const struct message *message)
{
	const char *field = strstr(message->text, "FDNAME=");
	char name[NAME_SIZE] = "stored";

	if (field)
		sscanf(field, "FDNAME=%63[^\n]", name);
	if (strstr(message->text, "FDSTOREREMOVE=1"))
		forget(store, name);
	for (unsigned i = 0; i < message->count; i++) {
		if (!strstr(message->text, "FDSTORE=1") || store->count == MAX_STORED) {
			close(message->fds[i]);
			continue;
		}
		memcpy(store->names[store->count], name, NAME_SIZE);
		store->fds[store->count++] = message->fds[i];
	}
	dprintf(STDOUT_FILENO, "%s\n", message->text);
}

static _Noreturn void keep(int fd, const struct sockaddr_un *address)
{
	struct store store = {0};
	struct message message;

	if (bind(fd, (const struct sockaddr *)address, sizeof(*address)) < 0)
		err(1, "%s", address->sun_path);
	for (;;) {
		receive(fd, &message);
		if (strcmp(message.text, REQUEST) == 0)
			answer(fd, &store, &message);
		else
			obey(&store, &message);
	}
}

static void set_number(const char *variable, unsigned value)
{
	char text[16];

	snprintf(text, sizeof(text), "%u", value);
	setenv(variable, text, 1);
}

/* The request queues behind all that the last service said, so the answer is up to date. */
static _Noreturn void become(int fd, const struct sockaddr_un *address, char **command)
{
	struct sockaddr any = {.sa_family = AF_UNIX};
	struct message message;

	if (bind(fd, &any, sizeof(any.sa_family)) < 0 ||
	    connect(fd, (const struct sockaddr *)address, sizeof(*address)) < 0 ||
	    send(fd, REQUEST, strlen(REQUEST), 0) < 0)
		err(1, "%s", address->sun_path);
	receive(fd, &message);
	/* Out of the way first, since one may have the number that another is to get. */
	for (unsigned i = 0; i < message.count; i++)
		message.fds[i] =
			fcntl(message.fds[i], F_DUPFD_CLOEXEC, FIRST_DESCRIPTOR + MAX_STORED);
	for (unsigned i = 0; i < message.count; i++)
		if (dup2(message.fds[i], FIRST_DESCRIPTOR + (int)i) < 0)
			err(1, "dup2");
	if (message.count) {
		set_number("LISTEN_PID", (unsigned)getpid());
		set_number("LISTEN_FDS", message.count);
		setenv("LISTEN_FDNAMES", message.text, 1);
	}
	setenv("NOTIFY_SOCKET", address->sun_path, 1);
	execvp(command[0], command);
	err(127, "%s", command[0]);
}

int main(int argc, char **argv)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};

	if (argc < 2 || strlen(argv[1]) >= sizeof(address.sun_path))
		errx(64, "usage: keeper SOCKET [COMMAND...] (a short path)");
	memcpy(address.sun_path, argv[1], strlen(argv[1]));

	int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);

	if (fd < 0)
		err(1, "socket");
	if (argc == 2)
		keep(fd, &address);
	become(fd, &address, argv + 2);
}
