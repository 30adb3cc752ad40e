/*
 * How many threads read requests.
 *
 * EPOLLEXCLUSIVE passes over a thread that is not asleep, so each request that a spinning thread
 * takes would also wake another, which would then spin in turn. Instead only thread 0 is always on
 * duty. A thread that has no time to spare calls the next, which leaves when it has little to do.
 *
 * A spare thread serves large writes only, whose two copies saturate a thread. Sharing other
 * requests would halve their batches, and it has no processor of its own to make up for that.
 */
#include "export/fuse/private.h"

#define CALL_AFTER MSEC
#define CALL_ABOVE_PERCENT 90
#define LEAVE_AFTER (20 * MSEC)
/* Well under half of the above, or a thread would leave only to be called again. */
#define LEAVE_BELOW_PERCENT 30

static bool is_spare(const struct reader *reader)
{
	return reader->thread >= reader->fs->pool->count - reader->fs->pool->spares;
}

/* Ends one measurement and starts the next. */
static unsigned busy_percent(struct reader *reader)
{
	struct reader_scaling *scaling = &reader->scaling;
	const struct loop *loop = reader->loop;
	uint64_t elapsed = max_u64(1, loop->now - scaling->since);
	uint64_t idle = min_u64(elapsed, loop->idle - scaling->idle_then);

	scaling->since = loop->now;
	scaling->idle_then = loop->idle;
	return (unsigned)((elapsed - idle) * 100 / elapsed);
}

void reader_scaling_note(struct reader *reader, enum reader_load load)
{
	struct reader_scaling *scaling = &reader->scaling;
	struct fs *fs = reader->fs;

	if (load > scaling->load)
		scaling->load = load;
	if (reader->loop->now - scaling->since < CALL_AFTER)
		return;

	unsigned busy = busy_percent(reader);
	bool overworked = scaling->load != LOAD_SERIAL && busy > CALL_ABOVE_PERCENT;
	bool large = scaling->load == LOAD_LARGE_WRITES;
	unsigned helpers = fs->pool->count - (large ? 0 : fs->pool->spares);

	scaling->samples++;
	scaling->busy_total += large || !is_spare(reader) ? busy : 0;
	scaling->load = LOAD_SERIAL;
	for (unsigned i = 1; overworked && i < helpers; i++) {
		if (!fs->readers[i].scaling.on) {
			loop_post(fs->readers[i].loop, &fs->readers[i].scaling.call);
			return;
		}
	}
}

static void begin_shift(struct reader *reader)
{
	reader->scaling.samples = reader->scaling.busy_total = 0;
	timer_set(reader->loop, &reader->scaling.review, reader->loop->now + LEAVE_AFTER);
}

static void review_expired(struct timer *timer)
{
	struct reader *reader = container_of(timer, struct reader, scaling.review);

	if (reader->scaling.busy_total > reader->scaling.samples * LEAVE_BELOW_PERCENT) {
		begin_shift(reader);
		return;
	}
	reader->scaling.on = false;
	reader_update(reader);
}

static void call_arrived(struct mail *mail)
{
	struct reader *reader = container_of(mail, struct reader, scaling.call);

	reader->scaling.on = true;
	busy_percent(reader);
	begin_shift(reader);
	reader_update(reader);
}

void reader_scaling_init(struct reader *reader)
{
	/* A thread that never spins is passed over only while it works, as it should be. */
	reader->scaling.on =
		reader->thread == 0 || (!reader->loop->spin.length && !is_spare(reader));
	timer_init(&reader->scaling.review, review_expired);
	mail_init(&reader->scaling.call, call_arrived);
}
