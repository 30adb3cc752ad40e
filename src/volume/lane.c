/* One thread's choice of path, and its I/O that has to wait. */
#include "volume/private.h"

#define PAUSE_LIMIT (5 * SEC)
#define CHECK_FRACTION 16

static void look_again(struct lane *lane)
{
	struct list due;

	list_init(&due);
	list_splice(&due, &lane->stalled);
	timer_cancel(&lane->timer);
	while (!list_empty(&due))
		io_advance(list_take(&due, struct io, link), NULL);
}

static void kick_arrived(struct mail *mail)
{
	look_again(container_of(mail, struct lane, kick));
}

static void timer_expired(struct timer *timer)
{
	look_again(container_of(timer, struct lane, timer));
}

void lane_init(struct lane *lane, struct target *target, unsigned thread)
{
	lane->target = target;
	lane->thread = thread;
	lane->loop = target->crew->loops[thread];
	list_init(&lane->stalled);
	mail_init(&lane->kick, kick_arrived);
	timer_init(&lane->timer, timer_expired);
}

void lanes_kick(struct target *target)
{
	for (unsigned i = 0; i < target->crew->count; i++)
		loop_post(target->crew->loops[i], &target->lanes[i].kick);
}

void lane_stall(struct lane *lane, struct io *io, uint64_t until)
{
	if (list_empty(&io->link))
		list_append(&lane->stalled, &io->link);
	if (until != NEVER && (!timer_is_set(&lane->timer) || until < lane->timer.when))
		timer_set(lane->loop, &lane->timer, until);
}

void lane_set_qpair(struct lane *lane, struct path *path, struct qpair *qpair)
{
	lane->paths[path->slot] = (struct lane_path){path, qpair};
	lane->offered &= ~(1U << path->slot);
	if (qpair) {
		lane->offered |= 1U << path->slot;
		loop_post(lane->loop, &lane->kick);
	}
}

/* Lower is better. */
static uint64_t cost(const struct lane *lane, unsigned slot)
{
	unsigned rotation = (slot - lane->turn - 1) % CONFIG_MAX_PATHS;

	switch (atomic_load(&lane->target->iopolicy)) {
	case IOPOLICY_ROUND_ROBIN:
		return rotation;
	case IOPOLICY_QUEUE_DEPTH:
		return counter_get(&lane->paths[slot].qpair->load) * CONFIG_MAX_PATHS + rotation;
	default:
		return lane->target->rank[slot];
	}
}

int lane_choose(struct lane *lane, struct volume *volume, struct order *order)
{
	unsigned best_access = ACCESS_NONE;
	uint64_t best_cost = 0;
	int best = -1;

	for (uint32_t left = lane->offered; left; left &= left - 1) {
		unsigned slot = (unsigned)__builtin_ctz(left);
		struct volume_path *view = &volume->paths[slot];
		/* A scan stores access before settled, so read them the other way round. */
		unsigned settled = view->settled;
		unsigned access = view->access;

		if (access == ACCESS_NONE || access < best_access || view->doubts != settled ||
		    qpair_is_broken(lane->paths[slot].qpair))
			continue;

		uint64_t price = cost(lane, slot);

		if (access == best_access && price >= best_cost)
			continue;
		best = (int)slot;
		best_access = access;
		best_cost = price;
		order->guard = &view->doubts;
		order->guard_value = settled;
	}
	if (best >= 0)
		lane->turn = (unsigned)best;
	return best;
}

struct target_load target_load(const struct target *target)
{
	struct target_load load = {0};

	for (unsigned i = 0; i < target->crew->count; i++) {
		load.ios += counter_get(&target->lanes[i].ios);
		load.held_bytes += counter_get(&target->lanes[i].held_bytes);
		load.completions += counter_get(&target->lanes[i].completions);
	}
	return load;
}

static bool at_cap(const struct lane *lane, struct target_load *load)
{
	const struct target *target = lane->target;
	uint64_t max_ios = target->max_requests, max_bytes = target->max_waiting,
		 share = (uint64_t)target->crew->count * CHECK_FRACTION;

	/* Far below its share, a thread leaves the others' cache lines alone. */
	if (counter_get(&lane->ios) * share < max_ios &&
	    counter_get(&lane->held_bytes) * share < max_bytes)
		return false;
	*load = target_load(target);
	return load->ios >= max_ios || load->held_bytes >= max_bytes;
}

enum pressure volume_congested(struct volume *volume, unsigned thread)
{
	struct lane *lane = &volume->target->lanes[thread];
	struct target_load load;

	if (!at_cap(lane, &load)) {
		lane->pressed_since = 0;
		return PRESSURE_NONE;
	}
	if (!lane->pressed_since || load.completions != lane->pressed_completions) {
		lane->pressed_since = lane->loop->now;
		lane->pressed_completions = load.completions;
	}
	return lane->loop->now - lane->pressed_since < PAUSE_LIMIT ? PRESSURE_PAUSE
								   : PRESSURE_REFUSE;
}
