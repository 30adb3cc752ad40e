#include "base/spin.h"

void spin_note_pass(struct spin *spin, uint64_t now, bool worked)
{
	if (!spin->waiting)
		spin->wait_began = now;
	spin->waiting = !worked;
}

/* The back-off starts short, and doubles while long yields recur. */
void spin_note_yield(struct spin *spin, uint64_t from, uint64_t to)
{
	if (to - from < SPIN_LONG_YIELD)
		return;
	if (from < spin->backoff_until + spin->backoff)
		spin->backoff = min_u64(2 * spin->backoff, SPIN_BACKOFF_MAX);
	else
		spin->backoff = SPIN_BACKOFF_MIN;
	spin->backoff_until = to + spin->backoff;
}

/* Polls once more after work: more is likely, and a poll costs less than arming to sleep. */
bool spin_is_over(const struct spin *spin, uint64_t now)
{
	return spin->waiting &&
	       (now < spin->backoff_until || now - spin->wait_began >= spin->length);
}
