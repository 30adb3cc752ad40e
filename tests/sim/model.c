/*
 * Which values a cell may hold. A write is superseded once another, which began after it had
 * ended, has been acknowledged. So each cell has a floor, the latest beginning of any acknowledged
 * write, and may hold the value of any write that ended above it, whether well or badly.
 *
 * A discard promises nothing, so it raises no floor. Deallocate may leave zeros, or uncover other
 * data. A zeroing may show such data only until it has succeeded.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "sim.h"

static uint64_t ticks;
static uint64_t floors[MAX_DISKS][MAX_CELLS];

/* Who looks at a cell. */
struct observer {
	const char *name;
	const struct disk *disk;
	uint64_t began;
	bool landing; /* it is the subsystem, about to store the value */
};

static uint64_t *floors_of(const struct disk *disk)
{
	return floors[disk - sim.disks];
}

size_t cell_size(void)
{
	return (1U << sim.block_shift) / CELLS_PER_BLOCK;
}

uint64_t model_tick(void)
{
	return ++ticks;
}

void model_reset(void)
{
	ticks = 0;
	memset(floors, 0, sizeof(floors));
}

static uint64_t word_of(const struct operation *operation, unsigned cell)
{
	return (uint64_t)operation->number << 32 | cell;
}

void model_fill_uncovered(const struct operation *operation, unsigned cell, uint64_t *data)
{
	for (size_t i = 0; i < cell_size() / sizeof(*data); i++)
		data[i] = word_of(operation, cell);
}

static bool explains(const struct operation *write, const struct observer *observer, unsigned cell,
		     uint64_t word)
{
	if (write->disk != observer->disk || cell - write->first >= write->cells ||
	    (word && word != word_of(write, cell)))
		return false;
	switch (write->io.kind) {
	case IO_WRITE:
		return word && (write->may_land || !observer->landing);
	case IO_ZERO:
		return write->may_land ||
		       (!observer->landing && (!word || write->ended > observer->began));
	default:
		return write->io.kind == IO_DISCARD;
	}
}

static bool is_allowed(const struct observer *observer, unsigned cell, const uint8_t *data,
		       uint64_t floor)
{
	uint64_t word;

	memcpy(&word, data, sizeof(word));
	if (memcmp(data, data + sizeof(word), cell_size() - sizeof(word)) != 0)
		return false;
	if (!word && !floor && !observer->landing)
		return true;
	for (unsigned i = word ? min_u64(word >> 32, work_submitted()) : work_submitted(); i--;)
		if (operations[i].ended > floor && explains(&operations[i], observer, cell, word))
			return true;
	return false;
}

static void check(const struct observer *observer, unsigned cell, const uint8_t *data,
		  uint64_t floor)
{
	uint64_t word;

	if (is_allowed(observer, cell, data, floor))
		return;
	memcpy(&word, data, sizeof(word));
	/* Without a fence a stale write is expected, and it is for a read to find. */
	require(sim.config.fence == FENCE_OFF && sim.late_landed,
		"%s: cell %u of ns%u must not hold 0x%jx (operation %ju)", observer->name, cell,
		disk_nsid(observer->disk), (uintmax_t)word, (uintmax_t)word >> 32);
	if (!observer->landing && !sim.stale)
		trace("%s finds a stale write in cell %u", observer->name, cell);
	sim.stale |= !observer->landing;
}

void model_begin(struct operation *operation)
{
	size_t words = cell_size() / sizeof(uint64_t);

	operation->began = model_tick();
	operation->ended = NEVER;
	operation->may_land = true;
	if (operation->io.kind == IO_READ) {
		size_t size = operation->cells * sizeof(*operation->floors);

		operation->floors =
			memcpy(allocate(size), floors_of(operation->disk) + operation->first, size);
	} else if (operation->io.kind == IO_WRITE) {
		uint64_t *data = operation->io.data = allocate(operation->io.length);

		for (size_t i = 0; i < operation->cells * words; i++)
			data[i] = word_of(operation, operation->first + i / words);
	}
}

void model_end(struct operation *operation, int error, const void *data)
{
	struct observer reader = {"a read", operation->disk, operation->began, false};
	uint64_t *floor = floors_of(operation->disk) + operation->first;
	/* A zeroing that is refused must have changed nothing, unless a dead daemon began it. */
	bool refused = error == -EOPNOTSUPP && operation->io.kind == IO_ZERO &&
		       !operation->io.inherited_doubt;

	operation->ended = refused ? 0 : model_tick();
	operation->may_land = error;
	for (unsigned i = 0; i < operation->cells && !error; i++) {
		if (operation->io.kind == IO_READ)
			check(&reader, operation->first + i,
			      (const uint8_t *)data + i * cell_size(), operation->floors[i]);
		else if (operation->io.kind != IO_DISCARD)
			floor[i] = max_u64(floor[i], operation->began);
	}
	free(operation->floors);
	free(operation->io.data);
}

void model_check_landing(const struct disk *disk, unsigned cell, const void *data)
{
	check(&(struct observer){"a write that lands", disk, ticks, true}, cell, data,
	      floors_of(disk)[cell]);
}

void model_check_disks(void)
{
	for_each_disk(disk) for (unsigned cell = 0; cell < MAX_CELLS; cell++)
		check(&(struct observer){"the final disk", disk, ticks, false}, cell,
		      disk->bytes + cell * cell_size(), floors_of(disk)[cell]);
}
