#include "base/crew.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct visit {
	struct mail mail;
	struct round *round;
};

static void visit_arrived(struct mail *mail)
{
	struct visit *visit = container_of(mail, struct visit, mail);
	struct round *round = visit->round;

	if (round->each)
		round->each(round, (unsigned)(visit - round->visits));
	if (atomic_fetch_sub(&round->left, 1) == 1)
		loop_post(round->crew->control, &round->finish);
}

static void finish_arrived(struct mail *mail)
{
	struct round *round = container_of(mail, struct round, finish);

	round->running = false;
	if (round->done)
		round->done(round);
}

int round_init(struct round *round, const struct crew *crew)
{
	*round = (struct round){.crew = crew,
				.visits = calloc(max_u64(crew->count, 1), sizeof(struct visit))};
	if (!round->visits)
		return -ENOMEM;
	mail_init(&round->finish, finish_arrived);
	for (unsigned i = 0; i < crew->count; i++) {
		round->visits[i].round = round;
		mail_init(&round->visits[i].mail, visit_arrived);
	}
	return 0;
}

void round_destroy(struct round *round)
{
	assert(!round->running);
	free(round->visits);
}

void round_start(struct round *round, void (*each)(struct round *, unsigned),
		 void (*done)(struct round *))
{
	assert(!round->running);
	round->running = true;
	round->each = each;
	round->done = done;
	atomic_store(&round->left, round->crew->count);
	if (!round->crew->count)
		loop_post(round->crew->control, &round->finish);
	for (unsigned i = 0; i < round->crew->count; i++)
		loop_post(round->crew->loops[i], &round->visits[i].mail);
}

void *calloc_lines(size_t count, size_t size)
{
	size_t total = round_up(count * size, CACHE_LINE);
	void *memory = aligned_alloc(CACHE_LINE, total);

	return memory ? memset(memory, 0, total) : NULL;
}
