/* The bytes of one connection. Never blocks and never raises SIGPIPE. */
#pragma once

#include <sys/types.h>
#include <sys/uio.h>

#include "base/buffer.h"

struct stream {
	int fd; /* -1 if there is none */
};

/* Each returns a count above 0, -EAGAIN, -EPIPE at the end of the stream, or another error. */
ssize_t stream_send(struct stream *stream, struct iovec *pieces, unsigned count);
ssize_t stream_receive(struct stream *stream, struct iovec *pieces, unsigned count);
/* Resets the connection, if there is one. */
void stream_abort(struct stream *stream);
