/*
 * Which values a cell may hold. A write is superseded once another, which began after it had
 * ended, has been acknowledged. So each cell has a floor, the latest beginning of any acknowledged
 * write, and may hold the value of any write that ended above it, whether well or badly.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "sim.h"

static uint64_t ticks;
static uint64_t floors[MAX_CELLS];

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
	return operation->io.kind != IO_WRITE ? 0 : (uint64_t)operation->number << 32 | cell;
}

static bool explains(const struct operation *write, unsigned cell, uint64_t word, uint64_t floor)
{
	return write->io.kind != IO_READ && write->io.kind != IO_FLUSH &&
	       cell - write->first < write->cells && word == word_of(write, cell) &&
	       write->ended > floor;
}

static bool is_allowed(unsigned cell, const uint8_t *data, uint64_t floor, bool landing)
{
	uint64_t word;

	memcpy(&word, data, sizeof(word));
	if (memcmp(data, data + sizeof(word), cell_size() - sizeof(word)) != 0)
		return false;
	if (!word && !floor && !landing)
		return true;
	for (unsigned i = word ? min_u64(word >> 32, work_submitted()) : work_submitted(); i--;)
		if (explains(&operations[i], cell, word, floor) &&
		    (!landing || operations[i].may_land))
			return true;
	return false;
}

static void check(unsigned cell, const uint8_t *data, uint64_t floor, bool landing, const char *who)
{
	uint64_t word;

	if (is_allowed(cell, data, floor, landing))
		return;
	memcpy(&word, data, sizeof(word));
	/* Without a fence this is what is expected, and it is for a read to find. */
	require(sim.config.fence == FENCE_OFF && sim.late_landed,
		"%s: cell %u must not hold 0x%jx (operation %ju)", who, cell, (uintmax_t)word,
		(uintmax_t)word >> 32);
	if (!landing && !sim.stale)
		trace("%s finds a stale write in cell %u", who, cell);
	sim.stale |= !landing;
}

void model_begin(struct operation *operation)
{
	size_t words = cell_size() / sizeof(uint64_t);

	operation->began = model_tick();
	operation->ended = NEVER;
	operation->may_land = true;
	if (operation->io.kind == IO_READ) {
		size_t size = operation->cells * sizeof(*floors);

		operation->floors = memcpy(allocate(size), floors + operation->first, size);
	} else if (operation->io.kind == IO_WRITE) {
		uint64_t *data = operation->io.data = allocate(operation->io.length);

		for (size_t i = 0; i < operation->cells * words; i++)
			data[i] = word_of(operation, operation->first + i / words);
	}
}

void model_end(struct operation *operation, int error, const void *data)
{
	/* A zeroing that is refused must have changed nothing. */
	operation->ended = error == -EOPNOTSUPP && operation->io.kind == IO_ZERO ? 0 : model_tick();
	operation->may_land = error;
	for (unsigned i = 0; i < operation->cells && !error; i++) {
		unsigned cell = operation->first + i;

		if (operation->io.kind == IO_READ)
			check(cell, (const uint8_t *)data + i * cell_size(), operation->floors[i],
			      false, "a read");
		else
			floors[cell] = max_u64(floors[cell], operation->began);
	}
	free(operation->floors);
	free(operation->io.data);
}

void model_check_landing(unsigned cell, const void *data)
{
	check(cell, data, floors[cell], true, "a write that lands");
}

void model_check_disk(void)
{
	for (unsigned cell = 0; cell < MAX_CELLS; cell++)
		check(cell, sim.disk + cell * cell_size(), floors[cell], false, "the final disk");
}
