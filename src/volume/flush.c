/*
 * Lets concurrent flushes of one thread share a Flush command.
 *
 * A Flush covers only the writes that completed before it was sent. So a flush never joins one that
 * is under way: it waits for that to end, and then one command serves all that have waited.
 */
#include <errno.h>

#include "volume/private.h"

static struct volume_channel *channel_of(const struct io *io)
{
	return &io->volume->channels[io->channel->thread];
}

static void proceed(struct task *task)
{
	struct io *io = container_of(task, struct io, entry.ready);

	io->admitted = true;
	io_advance(io, NULL);
}

void flush_begin(struct io *io)
{
	struct volume_channel *own = channel_of(io);

	list_init(&io->entry.link);
	task_init(&io->entry.ready, proceed);
	if (!io->volume->write_cache)
		return;
	io->todo = TODO_BODY;
	io->admitted = !own->flush;
	if (io->admitted)
		own->flush = io;
	else
		list_append(&own->flushes_waiting, &io->entry.link);
}

void flush_end(struct io *io)
{
	struct volume_channel *own = channel_of(io);
	struct loop *loop = io->channel->loop;

	list_remove(&io->entry.link);
	task_cancel(&io->entry.ready);
	if (own->flush != io)
		return;
	own->flush = NULL;
	/* A cancellation concerns this caller alone, so the others try again. */
	if (io->error == -EINTR)
		list_splice(&own->flushes_waiting, &own->flushes_sharing);
	while (!list_empty(&own->flushes_sharing)) {
		struct io *other = list_take(&own->flushes_sharing, struct io, entry.link);

		other->todo = 0;
		other->error = io->error;
		other->status = io->status;
		loop_defer(loop, &other->entry.ready);
	}
	if (list_empty(&own->flushes_waiting))
		return;
	own->flush = list_take(&own->flushes_waiting, struct io, entry.link);
	list_splice(&own->flushes_sharing, &own->flushes_waiting);
	loop_defer(loop, &own->flush->entry.ready);
}
