#include "export/fuse/handle.h"

#include "base/log.h"

/* A handle combines the serial and the index, so that a stale one never matches a newer open. */
static uint64_t handle_of(const struct tree *tree, const struct saved_handle *saved)
{
	return saved->serial * RECORD_HANDLES + (uint64_t)(saved - tree->record->handles);
}

static struct saved_handle *find(const struct tree *tree, uint64_t handle)
{
	struct saved_handle *saved = &tree->record->handles[handle % RECORD_HANDLES];

	return saved->ino && handle_of(tree, saved) == handle ? saved : NULL;
}

static uint16_t *set_number(const struct tree *tree, const struct saved_handle *saved)
{
	return &tree->record->set_numbers[saved - tree->record->handles];
}

/* NULL if the handle has no mark. */
static struct write_tracker *tracker_of(const struct tree *tree, const struct saved_handle *saved)
{
	unsigned number = *set_number(tree, saved);

	return number ? &tree->trackers[number - 1] : NULL;
}

static void track(struct tree *tree, const struct saved_handle *saved, struct volume *volume,
		  unsigned index)
{
	tree->trackers[index].set = &tree->record->sets[index];
	*set_number(tree, saved) = (uint16_t)(index + 1);
	written_track(&volume->trackers, &tree->trackers[index]);
}

/* Gives the handle an empty set. Returns whether there was room. */
static bool track_afresh(struct tree *tree, const struct saved_handle *saved, struct volume *volume,
			 uint64_t mark)
{
	unsigned number = *set_number(tree, saved);

	if (number) {
		written_reset(&volume->trackers, &tree->record->sets[number - 1], mark);
		return true;
	}
	for (unsigned i = 0; i < RECORD_MARKS; i++) {
		if (tree->trackers[i].set)
			continue;
		written_reset(&volume->trackers, &tree->record->sets[i], mark);
		track(tree, saved, volume, i);
		return true;
	}
	return false;
}

uint64_t handle_open(struct tree *tree, struct node *file, uint64_t request, uint32_t opener)
{
	struct record *record = tree->record;
	unsigned index = record->handle_limit;

	for (unsigned i = record->handle_limit; i-- > 0;) {
		/* A resent OPEN that the last daemon had already recorded. */
		if (record->handles[i].ino && record->handles[i].serial == request)
			return handle_of(tree, &record->handles[i]);
		if (!record->handles[i].ino)
			index = i;
	}
	if (index == RECORD_HANDLES)
		return 0;

	struct saved_handle *saved = &record->handles[index];

	record->handle_limit = max_u64(record->handle_limit, index + 1);
	saved->serial = request;
	saved->mark = NO_MARK;
	saved->opener = opener;
	saved->zeroing = false;
	*set_number(tree, saved) = 0;
	saved->ino = file->ino;
	file->opens++;
	return handle_of(tree, saved);
}

bool handle_close(struct tree *tree, uint64_t handle)
{
	pthread_mutex_lock(&tree->lock);

	struct saved_handle *saved = find(tree, handle);
	struct node *file = saved ? tree_node(tree, saved->ino) : NULL;
	bool last = file && --file->opens == 0;
	struct write_tracker *tracker = saved ? tracker_of(tree, saved) : NULL;

	if (saved)
		saved->ino = 0;
	/* A file that has left the tree has dropped its trackers. */
	if (tracker && file)
		written_untrack(&file->volume->trackers, tracker);
	if (tracker)
		tracker->set = NULL;
	pthread_mutex_unlock(&tree->lock);
	return last;
}

static void adopt_set(struct tree *tree, const struct saved_handle *saved, struct volume *volume)
{
	unsigned number = *set_number(tree, saved);

	if (saved->mark != NO_MARK && number && number <= RECORD_MARKS &&
	    !tree->trackers[number - 1].set)
		track(tree, saved, volume, number - 1);
	else
		*set_number(tree, saved) = 0;
}

/* A record of version 1 has marks without sets. */
static void add_missing_sets(struct tree *tree)
{
	for (unsigned i = 0; i < tree->record->handle_limit; i++) {
		struct saved_handle *saved = &tree->record->handles[i];

		if (!saved->ino || saved->mark == NO_MARK || tracker_of(tree, saved) ||
		    track_afresh(tree, saved, tree_node(tree, saved->ino)->volume, saved->mark))
			continue;
		log_warning(
			"no room for the truncation mark of thread %u; its gaps keep their data",
			saved->opener);
		saved->mark = NO_MARK;
	}
}

void handles_adopt(struct tree *tree, bool keep)
{
	pthread_mutex_lock(&tree->lock);
	for (unsigned i = 0; i < tree->record->handle_limit; i++) {
		struct saved_handle *saved = &tree->record->handles[i];
		struct node *file = keep ? tree_node(tree, saved->ino) : NULL;

		saved->zeroing = false;
		if (file) {
			file->opens++;
			adopt_set(tree, saved, file->volume);
		} else {
			saved->ino = 0;
		}
	}
	add_missing_sets(tree);
	pthread_mutex_unlock(&tree->lock);
}

unsigned handle_openers(struct tree *tree, const struct node *file, uint32_t *openers,
			unsigned room)
{
	unsigned count = 0;

	pthread_mutex_lock(&tree->lock);
	for (unsigned i = 0; i < tree->record->handle_limit && count < room; i++)
		if (tree->record->handles[i].ino == file->ino)
			openers[count++] = tree->record->handles[i].opener;
	pthread_mutex_unlock(&tree->lock);
	return count;
}

uint64_t handle_latest(struct tree *tree, uint64_t ino, uint32_t opener)
{
	const struct saved_handle *latest = NULL;

	pthread_mutex_lock(&tree->lock);
	for (unsigned i = 0; i < tree->record->handle_limit; i++) {
		const struct saved_handle *saved = &tree->record->handles[i];

		if (saved->ino == ino && saved->opener == opener &&
		    (!latest || saved->serial > latest->serial))
			latest = saved;
	}

	uint64_t handle = latest ? handle_of(tree, latest) : 0;

	pthread_mutex_unlock(&tree->lock);
	return handle;
}

/* The mark moves first: after a crash in between, the set still has every write beyond it. */
static void set_mark(struct tree *tree, struct saved_handle *saved, uint64_t mark)
{
	saved->mark = mark;
	tracker_of(tree, saved)->set->from = mark;
}

uint64_t handle_mark(const struct tree *tree, uint64_t handle)
{
	const struct saved_handle *saved = find(tree, handle);

	return saved ? saved->mark : NO_MARK;
}

uint32_t handle_opener(const struct tree *tree, uint64_t handle)
{
	const struct saved_handle *saved = find(tree, handle);

	return saved ? saved->opener : 0;
}

bool handle_add_mark(struct tree *tree, struct node *file, uint64_t handle)
{
	struct saved_handle *saved = find(tree, handle);

	if (!track_afresh(tree, saved, file->volume, 0))
		return false;
	set_mark(tree, saved, 0);
	return true;
}

void handle_drop_mark(struct tree *tree, struct node *file, uint64_t handle)
{
	struct saved_handle *saved = find(tree, handle);
	struct write_tracker *tracker = tracker_of(tree, saved);

	saved->mark = NO_MARK;
	*set_number(tree, saved) = 0;
	written_untrack(&file->volume->trackers, tracker);
	tracker->set = NULL;
}

static enum mark_result move_locked(struct tree *tree, struct mark_move *move, uint64_t *gap)
{
	struct saved_handle *saved = find(tree, move->handle);
	struct node *file = saved ? tree_node(tree, saved->ino) : NULL;

	if (!file)
		return MARK_PASSED;
	if (saved->zeroing) {
		list_append(&tree->mark_waiters, &move->link);
		return MARK_BUSY;
	}
	if (move->start > saved->mark) {
		saved->zeroing = true;
		*gap = saved->mark;
		move->written = tracker_of(tree, saved)->set;
		return MARK_GAP;
	}
	if (move->truncates && !track_afresh(tree, saved, file->volume, move->end))
		return MARK_NO_ROOM;
	if (move->truncates || move->end > saved->mark)
		set_mark(tree, saved, move->end);
	return MARK_PASSED;
}

enum mark_result handle_move_mark(struct tree *tree, struct mark_move *move, uint64_t *gap)
{
	if (!move->truncates &&
	    tree->record->handles[move->handle % RECORD_HANDLES].mark == NO_MARK)
		return MARK_PASSED;
	pthread_mutex_lock(&tree->lock);

	enum mark_result result = move_locked(tree, move, gap);

	pthread_mutex_unlock(&tree->lock);
	return result;
}

void handle_gap_done(struct tree *tree, const struct mark_move *move, bool zeroed)
{
	pthread_mutex_lock(&tree->lock);

	struct saved_handle *saved = find(tree, move->handle);

	/*
	 * The mark moves after the zeroing, so that a request resent after a crash finds the gap.
	 */
	if (saved && zeroed)
		set_mark(tree, saved, move->start);
	if (saved)
		saved->zeroing = false;
	while (!list_empty(&tree->mark_waiters)) {
		struct mark_move *waiter = list_take(&tree->mark_waiters, struct mark_move, link);

		loop_post(waiter->loop, &waiter->retry);
	}
	pthread_mutex_unlock(&tree->lock);
}
