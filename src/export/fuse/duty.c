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
	return reader->thread >= reader->fs->crew->count - reader->fs->crew->spares;
}

/* Ends one measurement and starts the next. */
static unsigned busy_percent(struct reader *reader)
{
	struct duty *duty = &reader->duty;
	const struct loop *loop = reader->loop;
	uint64_t elapsed = max_u64(1, loop->now - duty->since);
	uint64_t idle = min_u64(elapsed, loop->idle - duty->idle_then);

	duty->since = loop->now;
	duty->idle_then = loop->idle;
	return (unsigned)((elapsed - idle) * 100 / elapsed);
}

void duty_note(struct reader *reader, enum crowd crowd)
{
	struct duty *duty = &reader->duty;
	struct fs *fs = reader->fs;

	if (crowd > duty->crowd)
		duty->crowd = crowd;
	if (reader->loop->now - duty->since < CALL_AFTER)
		return;

	unsigned busy = busy_percent(reader);
	bool overworked = duty->crowd != CROWD_NONE && busy > CALL_ABOVE_PERCENT;
	bool large = duty->crowd == CROWD_LARGE_WRITES;
	unsigned helpers = fs->crew->count - (large ? 0 : fs->crew->spares);

	duty->samples++;
	duty->busy_total += large || !is_spare(reader) ? busy : 0;
	duty->crowd = CROWD_NONE;
	for (unsigned i = 1; overworked && i < helpers; i++) {
		if (!fs->readers[i].duty.on) {
			loop_post(fs->readers[i].loop, &fs->readers[i].duty.call);
			return;
		}
	}
}

static void begin_shift(struct reader *reader)
{
	reader->duty.samples = reader->duty.busy_total = 0;
	timer_set(reader->loop, &reader->duty.review, reader->loop->now + LEAVE_AFTER);
}

static void review_expired(struct timer *timer)
{
	struct reader *reader = container_of(timer, struct reader, duty.review);

	if (reader->duty.busy_total > reader->duty.samples * LEAVE_BELOW_PERCENT) {
		begin_shift(reader);
		return;
	}
	reader->duty.on = false;
	reader_update(reader);
}

static void call_arrived(struct mail *mail)
{
	struct reader *reader = container_of(mail, struct reader, duty.call);

	reader->duty.on = true;
	busy_percent(reader);
	begin_shift(reader);
	reader_update(reader);
}

void duty_init(struct reader *reader)
{
	/* A thread that never spins is passed over only while it works, as it should be. */
	reader->duty.on = reader->thread == 0 || (!reader->loop->spin.length && !is_spare(reader));
	timer_init(&reader->duty.review, review_expired);
	mail_init(&reader->duty.call, call_arrived);
}
