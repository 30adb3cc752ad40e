#include "volume/fence_table.h"

#include <errno.h>
#include <fcntl.h>
#include <isa-l/crc64.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <systemd/sd-id128.h>
#include <unistd.h>

#define MAGIC "nvmf-fused fence"
#define GROWTH (64 * KIB)
#define BUCKETS 1024

struct table_file {
	char magic[16];
	uint32_t version;
	uint32_t limit;  /* no entry at or above this was ever used; entry 0 never is */
	sd_id128_t boot; /* CLOCK_MONOTONIC means nothing in another boot */
	uint64_t last_number;
	uint8_t reserved[80];
	struct fence_entry entries[FENCE_TABLE_ENTRIES];
};

WIRE_OFFSET(struct table_file, boot, 24);
WIRE_OFFSET(struct table_file, entries, 128);
WIRE_SIZE(struct fence_entry, 128);
WIRE_OFFSET(struct fence_entry, volume.span, 80);
WIRE_OFFSET(struct fence_entry, volume.crash, 112);
WIRE_OFFSET(struct fence_entry, controller.cntlid, 64);

/* An entry that is not held is on one list: the free one, or that of its subsystem's bucket. */
struct fence_table {
	struct table_file *file;
	int fd;
	size_t size;
	bool found_crash;
	uint64_t walk_began; /* reading the clock for each entry would cost more than the walk */
	uint32_t first_free, buckets[BUCKETS];
	uint32_t *next; /* for each entry; 0 ends a list */
};

uint64_t fence_table_hash(const char *text)
{
	return crc64_ecma_refl(0, (const unsigned char *)text, strlen(text));
}

uint64_t fence_table_take_number(struct fence_table *table)
{
	return ++table->file->last_number;
}

uint64_t fence_table_next_number(const struct fence_table *table)
{
	return table->file->last_number + 1;
}

bool fence_table_found_crash(const struct fence_table *table)
{
	return table->found_crash;
}

static size_t size_for(uint32_t entries)
{
	return offsetof(struct table_file, entries) + entries * sizeof(struct fence_entry);
}

/* Allocated in advance: a store to a hole in a full file system would raise SIGBUS. */
static int grow(struct fence_table *table, uint32_t entries)
{
	size_t size = round_up(size_for(entries), GROWTH);
	int error = size > table->size ? posix_fallocate(table->fd, 0, (off_t)size) : 0;

	if (!error)
		table->size = max_u64(table->size, size);
	return -error;
}

static bool has_expired(const struct fence_entry *entry, uint64_t now)
{
	if (entry->kind == FENCE_ENTRY_VOLUME)
		return entry->volume.span.doubt.until <= now && entry->volume.crash.until <= now;
	return entry->kind != FENCE_ENTRY_CONTROLLER || entry->controller.doubt.until <= now;
}

static void push(struct fence_table *table, uint32_t *list, uint32_t index)
{
	table->next[index] = *list;
	*list = index;
}

static void free_entry(struct fence_table *table, uint32_t index)
{
	table->file->entries[index].kind = 0;
	push(table, &table->first_free, index);
}

void fence_table_release(struct fence_table *table, struct fence_entry *entry)
{
	uint32_t index = (uint32_t)(entry - table->file->entries);

	/* Store the doubts before clearing held, since the process may die in between. */
	atomic_signal_fence(memory_order_seq_cst);
	entry->held = false;
	if (has_expired(entry, clock_now()))
		free_entry(table, index);
	else
		push(table, &table->buckets[entry->subsystem % BUCKETS], index);
}

struct fence_entry *fence_table_next(struct fence_table *table, enum fence_entry_kind kind,
				     uint64_t subsystem, struct fence_entry *after)
{
	uint32_t *link = after ? &table->next[after - table->file->entries]
			       : &table->buckets[subsystem % BUCKETS];

	if (!after)
		table->walk_began = clock_now();
	while (*link) {
		uint32_t index = *link;
		struct fence_entry *entry = &table->file->entries[index];

		if (has_expired(entry, table->walk_began)) {
			*link = table->next[index];
			free_entry(table, index);
		} else if (entry->kind == kind && entry->subsystem == subsystem) {
			return entry;
		} else {
			link = &table->next[index];
		}
	}
	return NULL;
}

struct fence_entry *fence_table_add(struct fence_table *table, enum fence_entry_kind kind,
				    const char *nqn)
{
	struct table_file *file = table->file;
	uint32_t index = table->first_free;

	if (index)
		table->first_free = table->next[index];
	else if (file->limit < FENCE_TABLE_ENTRIES && grow(table, file->limit + 1) == 0)
		index = file->limit++;
	else
		return NULL;

	struct fence_entry *entry = memset(&file->entries[index], 0, sizeof(*entry));

	entry->held = true;
	entry->subsystem = fence_table_hash(nqn);
	atomic_signal_fence(memory_order_seq_cst);
	entry->kind = kind;
	return entry;
}

/* The dead daemon may have sent a command at any moment until now. */
static void take_over_entries(struct fence_table *table)
{
	uint64_t loss = fence_table_take_number(table);

	for (uint32_t index = table->file->limit; --index;) {
		struct fence_entry *entry = &table->file->entries[index];
		struct doubt doubt = {clock_now() + entry->fence_time, loss};

		if (entry->held && entry->kind == FENCE_ENTRY_VOLUME)
			entry->volume.crash = doubt_merge(entry->volume.crash, doubt);
		else if (entry->held && entry->kind == FENCE_ENTRY_CONTROLLER)
			entry->controller.doubt = doubt;
		table->found_crash |= entry->held && entry->kind;
		fence_table_release(table, entry);
	}
}

static int load(struct fence_table *table)
{
	struct table_file *file = table->file;
	sd_id128_t boot;
	int error = sd_id128_get_boot(&boot);

	if (error < 0)
		return error;
	/* The magic is stored last, so a file without one was never used. */
	if (table->size >= size_for(0) && file->magic[0]) {
		if (memcmp(file->magic, MAGIC, sizeof(file->magic)) != 0 ||
		    file->version != FENCE_TABLE_VERSION)
			return -EPROTO;
		if (sd_id128_equal(file->boot, boot)) {
			if (!file->limit || file->limit > FENCE_TABLE_ENTRIES ||
			    table->size < size_for(file->limit))
				return -EPROTO;
			take_over_entries(table);
			return 0;
		}
	} else if (table->size && table->size < size_for(0)) {
		return -EPROTO;
	}
	error = grow(table, 1);
	if (error)
		return error;
	file->version = FENCE_TABLE_VERSION;
	file->limit = 1;
	atomic_signal_fence(memory_order_seq_cst);
	file->boot = boot;
	memcpy(file->magic, MAGIC, sizeof(file->magic));
	return 0;
}

static void destroy(struct fence_table *table)
{
	if (table->file != MAP_FAILED)
		munmap(table->file, sizeof(*table->file));
	if (table->next != MAP_FAILED)
		munmap(table->next, FENCE_TABLE_ENTRIES * sizeof(*table->next));
	free(table);
}

int fence_table_open(struct fence_table **opened, int fd)
{
	struct fence_table *table = calloc(1, sizeof(*table));
	struct stat status;
	int error;

	if (!table)
		return -ENOMEM;
	table->fd = fd;
	table->file = mmap(NULL, sizeof(*table->file), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	table->next = mmap(NULL, FENCE_TABLE_ENTRIES * sizeof(*table->next), PROT_READ | PROT_WRITE,
			   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (table->file == MAP_FAILED || table->next == MAP_FAILED || fstat(fd, &status) < 0) {
		error = -errno;
	} else {
		table->size = (size_t)status.st_size;
		error = load(table);
	}
	if (error)
		destroy(table);
	else
		*opened = table;
	return error;
}

bool fence_table_close(struct fence_table *table)
{
	bool needed = false;

	for (uint32_t index = 1; index < table->file->limit; index++) {
		const struct fence_entry *entry = &table->file->entries[index];

		needed |= entry->kind && (entry->held || !has_expired(entry, clock_now()));
	}
	destroy(table);
	return needed;
}
