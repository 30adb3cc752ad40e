#include "volume/written.h"

#include <errno.h>

void written_init(struct write_trackers *trackers)
{
	*trackers = (struct write_trackers){.lock = PTHREAD_MUTEX_INITIALIZER};
	list_init(&trackers->list);
}

void written_track(struct write_trackers *trackers, struct write_tracker *tracker)
{
	pthread_mutex_lock(&trackers->lock);
	list_append(&trackers->list, &tracker->link);
	trackers->count++;
	trackers->any = true;
	pthread_mutex_unlock(&trackers->lock);
}

void written_untrack(struct write_trackers *trackers, struct write_tracker *tracker)
{
	pthread_mutex_lock(&trackers->lock);
	list_remove(&tracker->link);
	trackers->any = --trackers->count;
	pthread_mutex_unlock(&trackers->lock);
}

void written_untrack_all(struct write_trackers *trackers)
{
	pthread_mutex_lock(&trackers->lock);
	while (!list_empty(&trackers->list))
		list_remove(trackers->list.next);
	trackers->count = 0;
	trackers->any = false;
	pthread_mutex_unlock(&trackers->lock);
}

void written_reset(struct write_trackers *trackers, struct written_set *set, uint64_t from)
{
	pthread_mutex_lock(&trackers->lock);
	set->from = from;
	set->count = 0;
	set->exact_until = UINT64_MAX;
	pthread_mutex_unlock(&trackers->lock);
}

static void add(struct written_set *set, struct byte_range range, uint64_t room)
{
	uint64_t from = set->from, count = min_u64(set->count, WRITTEN_EXTENTS);
	struct written_extent *merged = NULL, *unused = NULL;

	if (range.end <= from || range.start >= set->exact_until)
		return;
	for (struct written_extent *extent = set->extents; extent < set->extents + count;
	     extent++) {
		if (extent->end <= from) {
			unused = unused ? unused : extent;
		} else if (extent->start <= range.end && range.start <= extent->end) {
			range.start = min_u64(range.start, extent->start);
			range.end = max_u64(range.end, extent->end);
			merged = merged ? merged : extent;
			merged->start = range.start;
			merged->end = range.end;
			if (extent != merged)
				extent->end = 0;
		}
	}
	if (merged)
		return;
	if (!unused && count >= room) {
		set->exact_until = range.start;
		return;
	}

	struct written_extent *extent = unused ? unused : &set->extents[count];

	extent->end = 0;
	extent->start = range.start;
	extent->end = range.end;
	if (!unused)
		set->count = count + 1;
}

void written_note(struct write_trackers *trackers, struct byte_range range)
{
	if (!trackers->any)
		return;
	pthread_mutex_lock(&trackers->lock);

	uint64_t room =
		WRITTEN_FULL_SETS * WRITTEN_EXTENTS / max_u64(WRITTEN_FULL_SETS, trackers->count);

	list_for_each(struct write_tracker, tracker, &trackers->list, link)
		add(tracker->set, range, room);
	pthread_mutex_unlock(&trackers->lock);
}

static struct byte_range first_gap(const struct written_set *set, struct byte_range range)
{
	uint64_t count = min_u64(set->count, WRITTEN_EXTENTS);
	struct byte_range gap;

	/* The extents are unsorted, so repeat the search whenever the gap's start has moved. */
	do {
		gap = range;
		for (uint64_t i = 0; i < count; i++) {
			uint64_t start = set->extents[i].start, end = set->extents[i].end;

			if (end <= range.start)
				continue;
			if (start <= range.start)
				range.start = min_u64(end, range.end);
			else
				gap.end = min_u64(gap.end, start);
		}
	} while (gap.start != range.start);
	return gap;
}

int written_first_gap(struct write_trackers *trackers, const struct written_set *set,
		      struct byte_range *range)
{
	pthread_mutex_lock(&trackers->lock);

	int error = range->end > set->exact_until ? -EOVERFLOW : 0;

	if (!error)
		*range = first_gap(set, *range);
	pthread_mutex_unlock(&trackers->lock);
	return error;
}
