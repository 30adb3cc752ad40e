#include "fuse/handle.h"

/* A handle is its index under the serial, so that a stale one never names a newer open. */
static uint64_t handle_of(const struct tree *tree, const struct saved_handle *saved)
{
	return saved->serial * RECORD_HANDLES + (uint64_t)(saved - tree->record->handles);
}

static struct saved_handle *find(const struct tree *tree, uint64_t handle)
{
	struct saved_handle *saved = &tree->record->handles[handle % RECORD_HANDLES];

	return saved->ino && handle_of(tree, saved) == handle ? saved : NULL;
}

uint64_t handle_open(struct tree *tree, struct node *file, uint64_t request, uint32_t opener)
{
	struct record *record = tree->record;
	unsigned index = record->handle_limit;

	for (unsigned i = record->handle_limit; i-- > 0;) {
		/* The last daemon got this far with the same request. */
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

	if (saved)
		saved->ino = 0;
	pthread_mutex_unlock(&tree->lock);
	return last;
}

void handles_adopt(struct tree *tree, bool keep)
{
	pthread_mutex_lock(&tree->lock);
	for (unsigned i = 0; i < tree->record->handle_limit; i++) {
		struct saved_handle *saved = &tree->record->handles[i];
		struct node *file = keep ? tree_node(tree, saved->ino) : NULL;

		saved->zeroing = false;
		if (file)
			file->opens++;
		else
			saved->ino = 0;
	}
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

static enum mark_result move_locked(struct tree *tree, struct mark_move *move, uint64_t *gap)
{
	struct saved_handle *saved = find(tree, move->handle);

	if (!saved)
		return MARK_PASSED;
	if (saved->zeroing) {
		list_append(&tree->mark_waiters, &move->link);
		return MARK_BUSY;
	}
	if (move->start > saved->mark) {
		saved->zeroing = true;
		*gap = saved->mark;
		return MARK_GAP;
	}
	if (move->truncates || move->end > saved->mark)
		saved->mark = move->end;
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

	/* Only now, so that after a crash the repeated request still finds the gap. */
	if (saved && zeroed)
		saved->mark = move->start;
	if (saved)
		saved->zeroing = false;
	while (!list_empty(&tree->mark_waiters)) {
		struct mark_move *waiter = list_take(&tree->mark_waiters, struct mark_move, link);

		loop_post(waiter->loop, &waiter->retry);
	}
	pthread_mutex_unlock(&tree->lock);
}
