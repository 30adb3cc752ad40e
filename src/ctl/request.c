/* One question to the daemon, and its answer. */
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/text.h"
#include "config/report.h"
#include "ctl/ctl.h"

#define PROMPT_LIMIT (15 * SEC) /* for what the daemon answers from memory */
#define SLOW_LIMIT (75 * SEC)   /* longer than the daemon's own limit on anything else */
#define RETRY_PAUSE_US 50000

json_t *request_new(const char *command)
{
	json_t *request = json_object_new_object();

	put_text(request, "command", command);
	return request;
}

int request_subject(const struct invocation *call, json_t *request, const char *word,
		    unsigned kinds)
{
	const char *slash = strchr(word, '/');
	uint64_t nsid = 0;

	if (!(kinds & (slash ? SUBJECT_NAMESPACE : SUBJECT_TARGET)) || slash == word ||
	    (slash && (strncmp(slash, "/ns", 3) != 0 || !parse_number(slash + 3, &nsid) || !nsid ||
		       nsid >= UINT32_MAX))) {
		json_object_put(request);
		return misused(call, "\"%s\" is not %s", report_shown(word),
			       kinds == SUBJECT_TARGET      ? "a target's name"
			       : kinds == SUBJECT_NAMESPACE ? "of the form NAME/nsN"
							    : "of the form NAME or NAME/nsN");
	}
	put_format(request, "name", "%.*s", (int)strcspn(word, "/"), report_shown(word));
	if (slash)
		put_number(request, "nsid", nsid);
	return 0;
}

/* A user's own daemon if there is one, else the system's. */
static const char *socket_path(const struct invocation *call)
{
	static char own[CONFIG_SOCKET_SIZE];

	if (call->flags[FLAG_SOCKET])
		return call->flags[FLAG_SOCKET];
	config_default_control_socket(own);
	return access(own, F_OK) < 0 && access(CONFIG_SYSTEM_SOCKET, F_OK) == 0
		       ? CONFIG_SYSTEM_SOCKET
		       : own;
}

static int receive(int fd, struct json_tokener *tokener, uint64_t deadline, json_t **answer)
{
	char data[16 * KIB];

	while (!*answer) {
		struct pollfd wanted = {.fd = fd, .events = POLLIN};

		if (clock_now() >= deadline)
			return -ETIMEDOUT;
		if (poll(&wanted, 1, 1000) <= 0)
			continue;

		ssize_t got = recv(fd, data, sizeof(data), 0);

		if (got <= 0)
			return -ECONNRESET;
		*answer = json_tokener_parse_ex(tokener, data, (int)got);
		if (!*answer && json_tokener_get_error(tokener) != json_tokener_continue)
			return -EPROTO;
	}
	return 0;
}

static int exchange(const char *path, json_t *request, uint64_t deadline, json_t **answer)
{
	struct sockaddr_un address = {.sun_family = AF_UNIX};
	const char *text = json_object_to_json_string_ext(request, JSON_C_TO_STRING_PLAIN);

	*answer = NULL;
	if (!*path || strlen(path) >= sizeof(address.sun_path))
		return *path ? -ENAMETOOLONG : -EINVAL;
	if (put_failed() || !text)
		return -ENOMEM;
	text_copy(address.sun_path, sizeof(address.sun_path), path);

	int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	if (fd < 0)
		return -errno;

	int error = connect(fd, (struct sockaddr *)&address, sizeof(address)) < 0 ? -errno : 0;

	if (!error) {
		struct iovec parts[] = {{(void *)text, strlen(text)}, {"\n", 1}};
		struct json_tokener *tokener = json_tokener_new();

		/* If this fails the daemon has turned us away, and its answer says why. */
		sendmsg(fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_NOSIGNAL);
		error = tokener ? receive(fd, tokener, deadline, answer) : -ENOMEM;
		if (tokener)
			json_tokener_free(tokener);
	}
	close(fd);
	return error;
}

static json_t *conclude(const char *path, int error, json_t *answer)
{
	if (error == -ENOENT || error == -ECONNREFUSED)
		complain("no daemon is listening on %s; is nvmf-fused running?", path);
	else if (error == -EACCES)
		complain("cannot open %s: only root and the daemon's user may control it", path);
	else if (error == -ECONNRESET)
		complain("the daemon at %s hung up without an answer", path);
	else if (error == -ETIMEDOUT)
		complain("the daemon at %s does not answer", path);
	else if (error)
		complain("cannot ask the daemon at %s: %s", path, strerror(-error));
	else if (get_member(answer, "error"))
		complain("%s", get_text(answer, "error"));
	else
		return answer;
	json_object_put(answer);
	return NULL;
}

json_t *request_send(const struct invocation *call, json_t *request)
{
	const char *path = socket_path(call), *command = get_text(request, "command");
	bool prompt = !strcmp(command, "status") || !strcmp(command, "list");
	json_t *answer;
	int error = exchange(path, request, clock_now() + (prompt ? PROMPT_LIMIT : SLOW_LIMIT),
			     &answer);

	json_object_put(request);
	return conclude(path, error, answer);
}

json_t *request_send_until(const struct invocation *call, json_t *request, uint64_t deadline)
{
	for (;;) {
		const char *path = socket_path(call);
		uint64_t now = clock_now(), end = max_u64(deadline, now);
		json_t *answer;

		put_number(request, "timeout_ms", (end - now) / MSEC);

		int error =
			exchange(path, request, end == NEVER ? NEVER : end + PROMPT_LIMIT, &answer);
		bool away = error == -ENOENT || error == -ECONNREFUSED || error == -ECONNRESET ||
			    error == -EAGAIN || get_flag(answer, "stopping");

		if (!away || clock_now() >= deadline) {
			json_object_put(request);
			return conclude(path, error, answer);
		}
		json_object_put(answer);
		usleep(RETRY_PAUSE_US);
	}
}

size_t answer_data(const json_t *answer, void *data, size_t room)
{
	const char *hex = get_text(answer, "data");
	size_t length = min_u64(strlen(hex) / 2, room);

	memset(data, 0, room);
	for (size_t i = 0; i < length; i++)
		((uint8_t *)data)[i] =
			(uint8_t)strtoul((char[]){hex[2 * i], hex[2 * i + 1], '\0'}, NULL, 16);
	return length;
}
