/* Queues PDUs and sends many per system call. Read data goes out straight from the namespace. */
#include <errno.h>
#include <isa-l/crc.h>
#include <stdlib.h>
#include <string.h>

#include "connection.h"

#define VECTORS 256

uint32_t digest_of(const void *data, size_t length)
{
	return ~crc32_iscsi((unsigned char *)data, (int)length, UINT32_MAX);
}

static struct segment store(struct batch *batch, const void *data, size_t length)
{
	if (length > batch->size - batch->used) {
		batch->size = 2 * (batch->used + length);
		batch->bytes = reallocate(batch->bytes, batch->size);
	}
	memcpy(batch->bytes + batch->used, data, length);
	batch->used += length;
	return (struct segment){.offset = batch->used - length, .length = length};
}

static void append(struct connection *connection, struct segment segment)
{
	struct batch *batch = &connection->filling;

	loop_defer(&target.loop, &connection->task);
	if (batch->count && !segment.disk && !batch->segments[batch->count - 1].disk) {
		batch->segments[batch->count - 1].length += segment.length;
		return;
	}
	if (batch->count == batch->capacity) {
		batch->capacity = 2 * batch->capacity + 16;
		batch->segments = reallocate(batch->segments, batch->capacity * sizeof(segment));
	}
	batch->segments[batch->count++] = segment;
}

void send_bytes(struct connection *connection, const void *data, size_t length)
{
	if (length)
		append(connection, store(&connection->filling, data, length));
}

void send_from_disk(struct connection *connection, struct disk *disk, uint64_t offset,
		    size_t length)
{
	append(connection, (struct segment){disk, offset, length});
}

void send_header(struct connection *connection, struct pdu_header *header, uint32_t data_length,
		 bool bad_digest)
{
	uint32_t length = header->hlen;

	if (connection->header_digest) {
		header->flags |= PDU_FLAG_HEADER_DIGEST;
		length += PDU_DIGEST_SIZE;
	}
	if (data_length) {
		header->pdo = length;
		length += data_length;
	}
	if (data_length && connection->data_digest) {
		header->flags |= PDU_FLAG_DATA_DIGEST;
		length += PDU_DIGEST_SIZE;
	}
	header->plen = htole32(length);
	send_bytes(connection, header, header->hlen);
	if (connection->header_digest) {
		__le32 digest = htole32(digest_of(header, header->hlen) ^ bad_digest);

		send_bytes(connection, &digest, sizeof(digest));
	}
}

/*
 * A write may land before the rest of a half-sent block goes out, so that rest is copied. It takes
 * the place of the segment before, which exists because a header precedes all data.
 */
static void keep_block_whole(struct batch *batch)
{
	struct segment *segment = &batch->segments[batch->first];
	uint64_t end = round_up(segment->offset, segment->disk->format.block_size);
	size_t length = min_u64(end - segment->offset, segment->length);

	if (!length)
		return;
	batch->segments[--batch->first] =
		store(batch, segment->disk->memory + segment->offset, length);
	segment->offset += length;
	segment->length -= length;
}

static void advance(struct batch *batch, size_t sent)
{
	while (batch->first < batch->count && sent >= batch->segments[batch->first].length)
		sent -= batch->segments[batch->first++].length;
	if (!sent)
		return;

	struct segment *segment = &batch->segments[batch->first];

	segment->offset += sent;
	segment->length -= sent;
	if (segment->disk)
		keep_block_whole(batch);
}

static int send_once(int fd, struct batch *batch)
{
	struct iovec vectors[VECTORS];
	struct msghdr message = {.msg_iov = vectors};
	size_t limit = target.settings.send_size ? target.settings.send_size : SIZE_MAX, total = 0;

	for (size_t i = batch->first;
	     i < batch->count && message.msg_iovlen < VECTORS && total < limit; i++) {
		const struct segment *segment = &batch->segments[i];
		uint8_t *base = segment->disk ? segment->disk->memory : batch->bytes;
		size_t length = min_u64(segment->length, limit - total);

		vectors[message.msg_iovlen++] = (struct iovec){base + segment->offset, length};
		total += length;
	}

	ssize_t sent = sendmsg(fd, &message, MSG_NOSIGNAL);

	if (sent < 0)
		return -errno;
	advance(batch, sent);
	return (size_t)sent < total ? -EAGAIN : 0;
}

int send_flush(struct connection *connection)
{
	struct batch *batch = &connection->sending;
	int error = 0;

	while (!error) {
		if (batch->first == batch->count) {
			struct batch drained = *batch;

			if (!connection->filling.count)
				break;
			drained.first = drained.count = drained.used = 0;
			*batch = connection->filling;
			connection->filling = drained;
		}
		error = send_once(connection->watch.fd, batch);
	}
	return error;
}

void send_destroy(struct connection *connection)
{
	free(connection->sending.segments);
	free(connection->sending.bytes);
	free(connection->filling.segments);
	free(connection->filling.bytes);
}
