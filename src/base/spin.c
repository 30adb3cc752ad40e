#include "base/spin.h"

void spin_note_pass(struct spin *spin, uint64_t now, bool worked)
{
	if (!spin->waiting)
		spin->wait_began = now;
	spin->waiting = !worked;
}

/* A single delay costs little. Where they recur, trying again becomes rare. */
void spin_note_yield(struct spin *spin, uint64_t from, uint64_t to)
{
	if (to - from < SPIN_LONG_YIELD)
		return;
	if (from < spin->abstain_until + spin->abstain_for)
		spin->abstain_for = min_u64(2 * spin->abstain_for, SPIN_ABSTAIN_MOST);
	else
		spin->abstain_for = SPIN_ABSTAIN_LEAST;
	spin->abstain_until = to + spin->abstain_for;
}

/* Never straight after work: more is likely, and preparing to sleep costs more than a look. */
bool spin_is_over(const struct spin *spin, uint64_t now)
{
	return spin->waiting &&
	       (now < spin->abstain_until || now - spin->wait_began >= spin->length);
}
