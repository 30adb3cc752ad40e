/*
 * Controller to host: moves the bytes and completes commands, while pdu.c validates the headers.
 *
 * A receive buffer is borrowed from the loop for one wake-up. A read that lies whole in it, with
 * its completion, is completed from there. Any other data goes to the owner's buffer or to a
 * landing buffer, and once its header has been seen the kernel puts it there directly.
 */
#include <errno.h>
#include <string.h>

#include "transport/tcp/queue.h"

#define RECEIVE_BUFFER (256 * KIB)
#define SMALL_READ (64 * KIB)
#define LOOKAHEAD (4 * KIB)
#define RECEIVES_PER_PASS 4

void tcp_receive_expect(struct tcp_queue *queue, const struct command *command)
{
	if (command->direction != DATA_FROM_TARGET)
		return;
	if (command->length > SMALL_READ)
		queue->receiver.large_reads++;
	else
		queue->receiver.small_read_bytes += command->length;
}

static void forget_read(struct receiver *receiver, const struct command *command)
{
	if (command->length > SMALL_READ)
		receiver->large_reads--;
	else
		receiver->small_read_bytes -= command->length;
}

void tcp_receive_response(struct tcp_queue *queue, struct slot *slot, const struct cqe *cqe)
{
	struct receiver *receiver = &queue->receiver;
	struct command *command = slot->command;
	uint8_t *landing = slot->landing;
	uint32_t length = command->length;
	const void *data = command->data;

	if (command->direction == DATA_FROM_TARGET)
		forget_read(receiver, command);
	if (!data && !slot->error && slot->moved == length)
		data = receiver->borrower == slot ? receiver->borrowed : landing;
	if (receiver->borrower == slot)
		receiver->borrower = NULL;
	command->cqe = *cqe;
	tx_batch_answered(&queue->sender.tx_batch, queue->base.loop->now - slot->submitted);

	/* The handler may reuse the slot and free the command. */
	slot->command = NULL;
	slot->landing = NULL;
	queue->base.params.events->complete(&queue->base, command, slot->error, data);
	if (landing)
		buffer_put(&queue->base.loop->buffers, landing, length);
}

/* Where the slot's next byte belongs, or NULL if its data is lost anyway. */
static uint8_t *destination(struct tcp_queue *queue, struct slot *slot)
{
	const struct command *command = slot->command;

	if (slot->error)
		return NULL;
	if (command->data)
		return (uint8_t *)command->data + slot->moved;
	if (!slot->landing)
		slot->landing = buffer_get(&queue->base.loop->buffers, command->length);
	if (slot->landing)
		return slot->landing + slot->moved;
	slot->error = -ENOMEM;
	return NULL;
}

static void end_borrowing(struct tcp_queue *queue)
{
	struct slot *slot = queue->receiver.borrower;

	if (!slot)
		return;
	queue->receiver.borrower = NULL;
	slot->landing = buffer_get(&queue->base.loop->buffers, slot->moved);
	if (slot->landing)
		memcpy(slot->landing, queue->receiver.borrowed, slot->moved);
	else
		slot->error = -ENOMEM;
}

void tcp_receive_data(struct tcp_queue *queue, struct slot *slot, uint32_t length, bool success)
{
	struct receiver *receiver = &queue->receiver;

	receiver->slot = slot;
	receiver->remaining = length;
	receiver->crc = DIGEST_SEED;
	receiver->success = success;
}

static void finish_data(struct tcp_queue *queue)
{
	struct slot *slot = queue->receiver.slot;

	queue->receiver.slot = NULL;
	if (queue->receiver.success) {
		const struct cqe cqe = {
			.sq_id = htole16(queue->base.params.qid),
			.cid = slot->command->sqe.cid,
		};

		tcp_receive_response(queue, slot, &cqe);
	}
}

/* Accounts for data that has reached its place. */
static void data_arrived(struct tcp_queue *queue, const uint8_t *bytes, size_t length)
{
	struct receiver *receiver = &queue->receiver;

	receiver->slot->moved += length;
	receiver->remaining -= length;
	if (queue->data_digest)
		receiver->crc = digest_add(receiver->crc, bytes, length);
	else if (!receiver->remaining)
		finish_data(queue);
}

static size_t take_data(struct tcp_queue *queue, const uint8_t *bytes, size_t length)
{
	struct receiver *receiver = &queue->receiver;
	struct slot *slot = receiver->slot;

	length = min_u64(length, receiver->remaining);
	if (!slot->command->data && length == slot->command->length && !slot->landing &&
	    !slot->error) {
		end_borrowing(queue);
		receiver->borrower = slot;
		receiver->borrowed = bytes;
	} else {
		uint8_t *place = destination(queue, slot);

		if (place)
			memcpy(place, bytes, length);
	}
	data_arrived(queue, bytes, length);
	return length;
}

static size_t take_digest(struct tcp_queue *queue, const uint8_t *bytes, size_t length)
{
	__le32 digest = htole32(~queue->receiver.crc);

	if (length < sizeof(digest))
		return 0;
	if (memcmp(&digest, bytes, sizeof(digest)) != 0)
		queue->receiver.slot->error = -EBADMSG;
	finish_data(queue);
	return sizeof(digest);
}

static void take_bytes(struct tcp_queue *queue, const uint8_t *bytes, size_t length)
{
	struct receiver *receiver = &queue->receiver;

	while (length && tcp_queue_is_open(queue)) {
		size_t taken;

		if (!receiver->slot)
			taken = tcp_pdu_take(queue, bytes, length);
		else if (receiver->remaining)
			taken = take_data(queue, bytes, length);
		else
			taken = take_digest(queue, bytes, length);
		if (!taken)
			break;
		bytes += taken;
		length -= taken;
	}
	end_borrowing(queue);
	receiver->kept = tcp_queue_is_open(queue) ? length : 0;
	memcpy(receiver->keep, bytes, receiver->kept);
}

/* Returns whether the stream filled all the room it was given, and so may hold more. */
static bool receive_once(struct tcp_queue *queue, uint8_t *buffer, size_t size)
{
	struct receiver *receiver = &queue->receiver;
	uint8_t *place = receiver->remaining ? destination(queue, receiver->slot) : NULL;
	size_t direct = place ? receiver->remaining : 0, kept = receiver->kept;

	/* Whatever part of a large read falls into the buffer would have to be copied. */
	if (receiver->large_reads && (place || !receiver->remaining))
		size = min_u64(size, receiver->small_read_bytes + LOOKAHEAD);

	struct iovec pieces[] = {{place, direct}, {buffer + kept, size - kept}};
	ssize_t got = place ? stream_receive(&queue->stream, pieces, 2)
			    : stream_receive(&queue->stream, pieces + 1, 1);

	if (got < 0) {
		if (got != -EAGAIN)
			tcp_queue_broken(queue, (int)got);
		return false;
	}
	if (place)
		data_arrived(queue, place, min_u64(got, direct));
	if ((size_t)got > direct) {
		memcpy(buffer, receiver->keep, kept);
		take_bytes(queue, buffer, kept + got - direct);
	}
	return (size_t)got == direct + size - kept;
}

void tcp_receive(struct tcp_queue *queue)
{
	struct buffer_cache *buffers = &queue->base.loop->buffers;
	uint8_t *buffer = buffer_get(buffers, RECEIVE_BUFFER);
	uint8_t spare[LOOKAHEAD]; /* completions free memory, so they must not need it */

	for (unsigned i = 0; i < RECEIVES_PER_PASS && tcp_queue_is_open(queue); i++)
		if (!receive_once(queue, buffer ? buffer : spare,
				  buffer ? RECEIVE_BUFFER : sizeof(spare)))
			break;
	if (buffer)
		buffer_put(buffers, buffer, RECEIVE_BUFFER);
	if (tcp_queue_is_open(queue) && stream_has_input(&queue->stream))
		loop_activate(queue->base.loop, &queue->poller);
}

void tcp_receive_release(struct tcp_queue *queue, struct buffer_cache *buffers)
{
	for (struct slot *slot = queue->slots; slot < queue->slots + queue->base.entries; slot++) {
		if (slot->landing) {
			buffer_put(buffers, slot->landing, slot->command->length);
			slot->landing = NULL;
		}
	}
}
