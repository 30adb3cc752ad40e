/* A volatile write cache. Changes are made in place, and what they replaced is kept until Flush. */
#include <stdlib.h>
#include <string.h>

#include "command.h"

struct undo {
	struct list link;
	struct disk *disk;
	uint64_t offset, length;
	uint8_t bytes[];
};

static struct list undos = {&undos, &undos}; /* newest first */

void cache_note_write(const struct command *command)
{
	struct disk *disk = command->summary.place.disk;
	uint64_t length = command->summary.blocks * command->block_size;

	if (!target.settings.lose_cache)
		return;
	if (command->summary.fua && target.settings.fua) {
		cache_flush(disk);
		return;
	}

	struct undo *undo = allocate(sizeof(*undo) + length);

	undo->disk = disk;
	undo->offset = command->offset;
	undo->length = length;
	memcpy(undo->bytes, disk->memory + undo->offset, length);
	list_append(undos.next, &undo->link);
}

void cache_flush(const struct disk *disk)
{
	list_for_each(struct undo, undo, &undos, link) {
		if (undo->disk == disk) {
			list_remove(&undo->link);
			free(undo);
		}
	}
}

void cache_lose(void)
{
	list_for_each(struct undo, undo, &undos, link) {
		memcpy(undo->disk->memory + undo->offset, undo->bytes, undo->length);
		free(undo);
	}
	list_init(&undos);
}
