#include "volume/ranges.h"

#include <errno.h>
#include <stdlib.h>

/* A claim's entry in one thread's list. */
struct claim_part {
	struct range_entry entry;
	struct claim *claim;
	struct mail announce, withdraw;
};

struct claim {
	struct ranges *ranges;
	unsigned thread;
	void (*granted)(void *context);
	void *context;
	atomic_uint ungranted, references;
	struct mail grant;
	struct timer deadline;
	struct list link; /* on its thread's fences */
	struct doubt doubt;
	struct claim_part parts[];
};

static void review_arrived(struct mail *mail);

int ranges_init(struct ranges *ranges, const struct thread_pool *pool, struct fence_span *span,
		const _Atomic uint64_t *first_loss)
{
	*ranges = (struct ranges){
		.pool = pool,
		.channels = calloc_lines(pool->count, sizeof(struct range_channel)),
		.first_loss = first_loss,
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.span = span,
	};
	if (!ranges->channels)
		return -ENOMEM;
	for (unsigned i = 0; i < pool->count; i++) {
		list_init(&ranges->channels[i].writes);
		list_init(&ranges->channels[i].claims);
		list_init(&ranges->channels[i].fences);
		ranges->channels[i].ranges = ranges;
		mail_init(&ranges->channels[i].review, review_arrived);
	}
	return 0;
}

void ranges_destroy(struct ranges *ranges)
{
	free(ranges->channels);
}

static bool conflict(const struct range *a, const struct range *b)
{
	return a->start < b->end && b->start < a->end && a->owner != b->owner;
}

static unsigned count_conflicts(const struct list *list, const struct range_entry *entry)
{
	unsigned count = 0;

	list_for_each(struct range_entry, other, list, link)
		count += conflict(&other->range, &entry->range);
	return count;
}

bool ranges_enter(struct ranges *ranges, unsigned thread, struct range_entry *entry)
{
	struct range_channel *channel = &ranges->channels[thread];

	entry->sequence = ++channel->sequence;
	entry->blockers = count_conflicts(&channel->claims, entry);
	if (entry->is_claim)
		entry->blockers += count_conflicts(&channel->writes, entry);
	list_append(entry->is_claim ? &channel->claims : &channel->writes, &entry->link);
	return !entry->blockers;
}

static void unblock(struct loop *loop, const struct list *list, const struct range_entry *entry)
{
	list_for_each(struct range_entry, other, list, link)
		if (other->sequence > entry->sequence && conflict(&other->range, &entry->range) &&
		    --other->blockers == 0)
			loop_defer(loop, &other->ready);
}

void ranges_leave(struct ranges *ranges, unsigned thread, struct range_entry *entry)
{
	struct range_channel *channel = &ranges->channels[thread];

	list_remove(&entry->link);
	task_cancel(&entry->ready);
	unblock(ranges->pool->loops[thread], &channel->claims, entry);
	if (entry->is_claim)
		unblock(ranges->pool->loops[thread], &channel->writes, entry);
}

static size_t claim_size(const struct thread_pool *pool)
{
	return sizeof(struct claim) + pool->count * sizeof(struct claim_part);
}

static void claim_put(struct claim *claim, unsigned thread)
{
	const struct thread_pool *pool = claim->ranges->pool;

	if (atomic_fetch_sub(&claim->references, 1) == 1)
		buffer_put(&pool->loops[thread]->buffers, claim, claim_size(pool));
}

static void grant_arrived(struct mail *mail)
{
	struct claim *claim = container_of(mail, struct claim, grant);

	if (claim->granted)
		claim->granted(claim->context);
	claim_put(claim, claim->thread);
}

static void part_ready(struct task *task)
{
	struct claim *claim = container_of(task, struct claim_part, entry.ready)->claim;

	if (atomic_fetch_sub(&claim->ungranted, 1) != 1)
		return;
	atomic_fetch_add(&claim->references, 1);
	loop_post(claim->ranges->pool->loops[claim->thread], &claim->grant);
}

static void announce_arrived(struct mail *mail)
{
	struct claim_part *part = container_of(mail, struct claim_part, announce);
	struct claim *claim = part->claim;
	unsigned thread = (unsigned)(part - claim->parts);

	if (ranges_enter(claim->ranges, thread, &part->entry))
		part_ready(&part->entry.ready);
}

static void withdraw_arrived(struct mail *mail)
{
	struct claim_part *part = container_of(mail, struct claim_part, withdraw);
	unsigned thread = (unsigned)(part - part->claim->parts);

	ranges_leave(part->claim->ranges, thread, &part->entry);
	claim_put(part->claim, thread);
}

static void withdraw(struct timer *timer)
{
	struct claim *claim = container_of(timer, struct claim, deadline);
	const struct thread_pool *pool = claim->ranges->pool;

	timer_cancel(timer);
	list_remove(&claim->link);
	/* Our own part keeps the claim alive until this returns. */
	for (unsigned i = 0; i < pool->count; i++)
		loop_post(pool->loops[i], &claim->parts[i].withdraw);
}

static struct claim *claim_new(struct ranges *ranges, struct loop *loop, struct range range,
			       bool is_fence)
{
	struct claim *claim = buffer_get(&loop->buffers, claim_size(ranges->pool));

	if (!claim)
		return NULL;
	*claim = (struct claim){.ranges = ranges,
				.ungranted = ranges->pool->count,
				.references = ranges->pool->count};
	mail_init(&claim->grant, grant_arrived);
	timer_init(&claim->deadline, withdraw);
	list_init(&claim->link);
	for (unsigned i = 0; i < ranges->pool->count; i++) {
		struct claim_part *part = &claim->parts[i];

		*part = (struct claim_part){
			.entry = {.range = range, .is_claim = true, .is_fence = is_fence},
			.claim = claim};
		task_init(&part->entry.ready, part_ready);
		mail_init(&part->announce, announce_arrived);
		mail_init(&part->withdraw, withdraw_arrived);
	}
	return claim;
}

static void announce(struct ranges *ranges, struct claim *claim)
{
	pthread_mutex_lock(&ranges->lock);
	for (unsigned i = ranges->pool->count; i-- > 0;)
		loop_post(ranges->pool->loops[i], &claim->parts[i].announce);
	pthread_mutex_unlock(&ranges->lock);
}

static struct claim *post_claim(struct ranges *ranges, unsigned thread, struct range range,
				bool is_fence, void (*granted)(void *context), void *context)
{
	struct claim *claim = claim_new(ranges, ranges->pool->loops[thread], range, is_fence);

	if (!claim)
		return NULL;
	claim->thread = thread;
	claim->granted = granted;
	claim->context = context;
	announce(ranges, claim);
	return claim;
}

struct claim *ranges_claim(struct ranges *ranges, unsigned thread, struct range range,
			   void (*granted)(void *context), void *context)
{
	return post_claim(ranges, thread, range, false, granted, context);
}

struct claim *ranges_fence(struct ranges *ranges, unsigned thread, struct range range,
			   void (*granted)(void *context), void *context)
{
	return post_claim(ranges, thread, range, true, granted, context);
}

void ranges_release(struct claim *claim)
{
	claim->granted = NULL;
	withdraw(&claim->deadline);
}

void ranges_release_after(struct claim *claim, struct doubt doubt)
{
	struct ranges *ranges = claim->ranges;
	struct loop *loop = ranges->pool->loops[claim->thread];

	if (!doubt_lasts(doubt, *ranges->first_loss, loop->now)) {
		ranges_release(claim);
		return;
	}
	claim->granted = NULL;
	claim->doubt = doubt;
	list_append(&ranges->channels[claim->thread].fences, &claim->link);
	timer_set(loop, &claim->deadline, doubt.until);
}

bool ranges_is_fenced(const struct ranges *ranges, unsigned thread, struct range range)
{
	list_for_each(struct range_entry, other, &ranges->channels[thread].claims, link)
		if (other->is_fence && conflict(&other->range, &range))
			return true;
	return false;
}

static bool lasts(const struct ranges *ranges, const struct fence_span *span)
{
	return doubt_lasts(span->doubt, *ranges->first_loss, clock_now());
}

void ranges_note_fence(struct ranges *ranges, struct range range, struct doubt doubt)
{
	pthread_mutex_lock(&ranges->lock);

	struct fence_span *span = ranges->span;

	if (lasts(ranges, span)) {
		span->start = min_u64(span->start, range.start);
		span->end = max_u64(span->end, range.end);
		span->doubt = doubt_merge(span->doubt, doubt);
	} else {
		*span = (struct fence_span){range.start, range.end, doubt};
		ranges->wait_reported = false;
	}
	pthread_mutex_unlock(&ranges->lock);
}

uint64_t ranges_fenced_until(struct ranges *ranges)
{
	pthread_mutex_lock(&ranges->lock);

	uint64_t until = lasts(ranges, ranges->span) ? ranges->span->doubt.until : 0;

	pthread_mutex_unlock(&ranges->lock);
	return until;
}

bool ranges_report_wait(struct ranges *ranges)
{
	pthread_mutex_lock(&ranges->lock);

	bool first = !ranges->wait_reported && lasts(ranges, ranges->span);

	ranges->wait_reported |= first;
	pthread_mutex_unlock(&ranges->lock);
	return first;
}

int ranges_restore_fence(struct ranges *ranges, const struct fence_span *span)
{
	struct range range = {.start = span->start, .end = span->end};

	if (!lasts(ranges, span))
		return 0;

	struct claim *claim = claim_new(ranges, ranges->pool->control, range, true);

	if (!claim)
		return -ENOMEM;
	claim->doubt = span->doubt;
	ranges_note_fence(ranges, range, span->doubt);
	/* Entered directly: a thread may get its first write before it reads its mail. */
	for (unsigned i = 0; i < ranges->pool->count; i++)
		ranges_enter(ranges, i, &claim->parts[i].entry);
	list_append(&ranges->channels[0].fences, &claim->link);
	return 0;
}

void ranges_start_restored_fences(struct ranges *ranges)
{
	loop_post(ranges->pool->loops[0], &ranges->channels[0].review);
}

static void review_arrived(struct mail *mail)
{
	struct range_channel *channel = container_of(mail, struct range_channel, review);

	list_for_each(struct claim, claim, &channel->fences, link) {
		if (claim->doubt.loss < *channel->ranges->first_loss)
			withdraw(&claim->deadline);
		else if (!timer_is_set(&claim->deadline))
			timer_set(channel->ranges->pool->loops[claim->thread], &claim->deadline,
				  claim->doubt.until);
	}
}

bool ranges_review_fences(struct ranges *ranges)
{
	pthread_mutex_lock(&ranges->lock);

	struct fence_span *span = ranges->span;
	bool had_time = span->doubt.until > clock_now();

	/* Clear an expired fence, so that the next daemon does not inherit it. */
	if (!lasts(ranges, span))
		span->doubt.until = 0;
	pthread_mutex_unlock(&ranges->lock);
	for (unsigned i = 0; had_time && i < ranges->pool->count; i++)
		loop_post(ranges->pool->loops[i], &ranges->channels[i].review);
	return had_time;
}

bool ranges_clear(struct ranges *ranges, unsigned thread)
{
	struct range_channel *channel = &ranges->channels[thread];
	bool clear = list_empty(&channel->claims) && list_empty(&channel->fences);

	while (!list_empty(&channel->fences))
		withdraw(&list_take(&channel->fences, struct claim, link)->deadline);
	return clear;
}
