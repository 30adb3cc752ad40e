#include "export/fuse/resize.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"
#include "export/fuse/handle.h"

/* Too short for the opener's thread ID to have gone to another program. */
#define REOPEN_TIME (5 * SEC)

void resize_note(struct tree *tree, struct node *file, uint64_t handle, uint64_t size)
{
	file->resize = (struct resize){.handle = handle,
				       .opener = handle_opener(tree, handle),
				       .reopen_until = size ? 0 : clock_now() + REOPEN_TIME,
				       .changes = volume_changes(file->volume)};
}

bool resize_is_shown(const struct tree *tree, const struct node *file)
{
	return file->resize.handle && handle_mark(tree, file->resize.handle) != NO_MARK;
}

uint64_t resize_size_for(const struct tree *tree, const struct node *file, uint32_t thread)
{
	char task[64];

	if (!resize_is_shown(tree, file))
		return NO_MARK;
	text_format(task, sizeof(task), "/proc/%u/task/%u", file->resize.opener, thread);
	return access(task, F_OK) == 0 ? handle_mark(tree, file->resize.handle) : NO_MARK;
}

bool resize_continue(struct tree *tree, struct node *file, uint64_t handle, uint32_t opener)
{
	struct resize *resize = &file->resize;

	if (!opener || opener != resize->opener || clock_now() >= resize->reopen_until ||
	    !handle_add_mark(tree, file, handle))
		return false;
	/* Counted after the mark is there, which notes every write that this count misses. */
	if (volume_changes(file->volume) != resize->changes) {
		handle_drop_mark(tree, file, handle);
		return false;
	}
	resize->handle = handle;
	return true;
}
