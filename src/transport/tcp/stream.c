#include "transport/tcp/stream.h"

#include <errno.h>
#include <sys/socket.h>

#include "transport/tcp/dial.h"

ssize_t stream_send(struct stream *stream, struct iovec *pieces, unsigned count)
{
	const struct msghdr message = {.msg_iov = pieces, .msg_iovlen = count};
	ssize_t sent = sendmsg(stream->fd, &message, MSG_NOSIGNAL);

	return sent < 0 ? -errno : sent;
}

ssize_t stream_receive(struct stream *stream, struct iovec *pieces, unsigned count)
{
	struct msghdr message = {.msg_iov = pieces, .msg_iovlen = count};
	ssize_t got = count == 1 ? recv(stream->fd, pieces->iov_base, pieces->iov_len, 0)
				 : recvmsg(stream->fd, &message, 0);

	return got < 0 ? -errno : got ? got : -EPIPE;
}

void stream_abort(struct stream *stream)
{
	if (stream->fd >= 0)
		socket_abort(stream->fd);
	stream->fd = -1;
}
