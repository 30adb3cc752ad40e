#include "transport/tcp/stream.h"

#include <errno.h>
#include <sys/socket.h>

#include "transport/tcp/dial.h"
#include "transport/tcp/tls.h"

ssize_t stream_send(struct stream *stream, struct iovec *pieces, unsigned count)
{
	if (stream->tls)
		return tls_send(stream->tls, pieces, count);

	const struct msghdr message = {.msg_iov = pieces, .msg_iovlen = count};
	ssize_t sent = sendmsg(stream->fd, &message, MSG_NOSIGNAL);

	return sent < 0 ? -errno : sent;
}

ssize_t stream_receive(struct stream *stream, struct iovec *pieces, unsigned count)
{
	if (stream->tls)
		return tls_receive(stream->tls, pieces, count);

	struct msghdr message = {.msg_iov = pieces, .msg_iovlen = count};
	ssize_t got = count == 1 ? recv(stream->fd, pieces->iov_base, pieces->iov_len, 0)
				 : recvmsg(stream->fd, &message, 0);

	return got < 0 ? -errno : got ? got : -EPIPE;
}

int stream_flush(struct stream *stream)
{
	return stream->tls ? tls_flush(stream->tls) : 0;
}

bool stream_has_input(const struct stream *stream)
{
	return stream->tls && tls_has_input(stream->tls);
}

void stream_abort(struct stream *stream)
{
	if (stream->fd >= 0)
		socket_abort(stream->fd);
	stream->fd = -1;
}

void stream_destroy(struct stream *stream)
{
	stream_abort(stream);
	if (stream->tls)
		tls_destroy(stream->tls);
	stream->tls = NULL;
}
