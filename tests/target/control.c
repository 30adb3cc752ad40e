/* Both ends of the control socket. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "target.h"

#define PATIENCE 30 /* seconds */
#define ERROR_PREFIX "error: "

struct client {
	struct list link;
	struct watch watch;
	FILE *out; /* owns the descriptor; writing blocks */
	size_t length;
	char line[16 * KIB];
};

static struct watch listener;
static struct list clients = {&clients, &clients};

static void set_timeouts(int fd)
{
	struct timeval timeout = {.tv_sec = PATIENCE};

	setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
	setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout));
}

/* Returns a socket on which bind or connect has succeeded. */
static int open_socket(const char *path, bool server)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};

	if (strlen(path) >= sizeof(address.sun_path))
		return -ENAMETOOLONG;
	text_copy(address.sun_path, sizeof(address.sun_path), path);

	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return -errno;
	set_timeouts(fd);
	if (server ? bind(fd, (struct sockaddr *)&address, sizeof(address))
		   : connect(fd, (struct sockaddr *)&address, sizeof(address))) {
		int error = -errno;

		close(fd);
		return error;
	}
	return fd;
}

static void answer(char *line, FILE *out)
{
	struct words words;
	char cause[4 * sizeof(words.error)];

	words_split(&words, line, " \t\r");
	request_run(&words, out);
	text_escape(cause, sizeof(cause), words.error, sizeof(words.error));
	fprintf(out, "%s%s\n", *cause ? ERROR_PREFIX : "ok", cause);
	fflush(out);
}

static void client_ready(struct watch *watch, uint32_t events)
{
	struct client *client = container_of(watch, struct client, watch);
	ssize_t length = read(watch->fd, client->line + client->length,
			      sizeof(client->line) - client->length);
	char *end;

	if (length <= 0) {
		loop_unwatch(&target.loop, watch);
		list_remove(&client->link);
		fclose(client->out);
		free(client);
		return;
	}
	client->length += length;
	while ((end = memchr(client->line, '\n', client->length))) {
		*end++ = 0;
		answer(client->line, client->out);
		client->length -= end - client->line;
		memmove(client->line, end, client->length);
	}
}

static void listener_ready(struct watch *watch, uint32_t events)
{
	int fd = accept4(watch->fd, NULL, NULL, SOCK_CLOEXEC);

	if (fd < 0)
		return;

	struct client *client = allocate(sizeof(*client));

	set_timeouts(fd);
	client->out = fdopen(fd, "w");
	if (client->out && !loop_watch(&target.loop, &client->watch, fd, EPOLLIN, client_ready)) {
		list_append(&clients, &client->link);
		return;
	}
	if (client->out)
		fclose(client->out);
	else
		close(fd);
	free(client);
}

int control_listen(const char *path)
{
	struct stat status;
	int fd = open_socket(path, false);

	/* Replaces only the socket of a target that was killed. */
	if (fd >= 0)
		close(fd);
	else if (fd == -ECONNREFUSED && !lstat(path, &status) && S_ISSOCK(status.st_mode))
		unlink(path);

	mode_t mask = umask(0077);

	fd = open_socket(path, true);
	umask(mask);
	if (fd < 0)
		return fd;
	if (listen(fd, SOMAXCONN) < 0)
		return -errno;
	return loop_watch(&target.loop, &listener, fd, EPOLLIN, listener_ready);
}

static void send_request(int fd, int count, char **words)
{
	char *line = NULL;
	size_t length = 0;
	FILE *out = open_memstream(&line, &length);

	if (!out)
		return;
	for (int i = 0; i < count; i++) {
		for (const unsigned char *byte = (unsigned char *)words[i]; *byte; byte++)
			fprintf(out, *byte <= ' ' ? "\\x%02x" : "%c", *byte);
		fputc(' ', out);
	}
	fputc('\n', out);
	if (!fclose(out))
		send(fd, line, length, MSG_NOSIGNAL);
	free(line);
}

/* Prints the answer, and leaves the cause of a failure in cause. */
static bool read_answer(FILE *in, char *cause, size_t size)
{
	char line[2 * KIB];

	text_copy(cause, size, "no answer");
	while (fgets(line, sizeof(line), in)) {
		if (!strcmp(line, "ok\n"))
			return true;
		if (!strncmp(line, ERROR_PREFIX, strlen(ERROR_PREFIX))) {
			line[strcspn(line, "\n")] = 0;
			text_copy(cause, size, line + strlen(ERROR_PREFIX));
			break;
		}
		fputs(line, stdout);
	}
	return false;
}

int control_ask(const char *path, int count, char **words)
{
	uint64_t deadline = clock_now() + PATIENCE * SEC;
	int fd = open_socket(path, false);
	FILE *in = fd < 0 ? NULL : fdopen(fd, "r");
	char cause[KIB];
	bool done;

	if (!in) {
		log_error("%s: %s", path, strerror(fd < 0 ? -fd : errno));
		return EXIT_FAILURE;
	}
	for (;;) {
		send_request(fd, count, words);
		done = read_answer(in, cause, sizeof(cause));
		if (done || strncmp(cause, NOT_YET, strlen(NOT_YET)) != 0 || clock_now() > deadline)
			break;
		usleep(2000);
	}
	fclose(in);
	if (!done)
		log_error("%s: %s", count ? words[0] : path, cause);
	return done ? EXIT_SUCCESS : EXIT_FAILURE;
}
