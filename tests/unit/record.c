/*
 * Version 1 of the record, as released daemons leave it for their successors, and the sections of
 * version 2. The numbers here are literal on purpose: if one has to change, the format needs a new
 * version.
 */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmocka.h>

#include "export/fuse/handle.h"
#include "state/targets.h"

#define SIZE 52433408
#define DIRECTORY (64 << 20)
#define FENCE_END UINT64_C(0x7000000400000004)
#define NODE(index) (4608 + 768 * (index))
#define HANDLE(index) (50336256 + 32 * (index))
#define DIRECTORY_INO 0x40004
#define FILE_INO 0x80008
#define ROUTE_INO 0xc000c

static void put(int fd, off_t offset, const void *bytes, size_t size)
{
	assert_int_equal(pwrite(fd, bytes, size, offset), size);
}

static void put_text(int fd, off_t offset, const char *text)
{
	put(fd, offset, text, strlen(text));
}

/* A record never leaves its machine, so numbers are in that machine's byte order. */
static void put32(int fd, off_t offset, uint32_t value)
{
	put(fd, offset, &value, sizeof(value));
}

static void put64(int fd, off_t offset, uint64_t value)
{
	put(fd, offset, &value, sizeof(value));
}

static void put_node(int fd, off_t at, uint64_t ino, uint64_t parent, uint32_t kind,
		     const char *name)
{
	put64(fd, at, ino);
	put64(fd, at + 8, parent);
	put32(fd, at + 16, kind);
	put_text(fd, at + 24, name);
}

static void put_file(int fd, off_t at)
{
	put_node(fd, at, FILE_INO, DIRECTORY_INO, 2, "ns7");
	put_text(fd, at + 152, "uuid-of-16-bytes");
	put_text(fd, at + 168, "nguid-of-16-byte");
	put_text(fd, at + 184, "eui-of-8");
	put32(fd, at + 192, 12);
	put32(fd, at + 196, 7);
	put64(fd, at + 200, 0x100000001);
	put64(fd, at + 208, 0x200000002);
	put64(fd, at + 216, 0x300000003);
	put64(fd, at + 224, FENCE_END);
	put64(fd, at + 232, 15000000000);
	put32(fd, at + 240, 1001);
	put32(fd, at + 244, 1002);
	put32(fd, at + 248, 0640);
	put32(fd, at + 252, 1003);
	put32(fd, at + 256, 1004);
	put32(fd, at + 260, 0600);
	put64(fd, at + 264, 0x500000005);
	put64(fd, at + 272, 0x600000006);
	put64(fd, at + 280, 0x700000007);
}

static int version_1(void)
{
	int fd = memfd_create("record", 0);

	assert_int_equal(ftruncate(fd, SIZE), 0);
	put_text(fd, 0, "nvmf-fused state");
	put32(fd, 16, 1);
	put32(fd, 20, 1);
	put64(fd, 24, 3);
	put32(fd, 32, 4);
	put32(fd, 36, 6);
	put32(fd, 40, 104);
	put_text(fd, 48, "the INIT request");
	put_text(fd, 512, "/run/nvmf");

	put_node(fd, NODE(1), DIRECTORY_INO, 1, 1, "disk");
	put_text(fd, NODE(1) + 152, "nqn.2026-01.com.example:disk");
	put_text(fd, NODE(1) + 376, "nqn.2026-01.com.example:host");
	put_text(fd, NODE(1) + 600, "finder");
	put_file(fd, NODE(2));
	put_node(fd, NODE(3), ROUTE_INO, DIRECTORY_INO, 3, "");
	put(fd, NODE(3) + 152, "\x01\x02\x00\x01", 4);
	put_text(fd, NODE(3) + 156, "4420");
	put_text(fd, NODE(3) + 164, "2001:db8::1");

	put64(fd, HANDLE(5), FILE_INO);
	put64(fd, HANDLE(5) + 8, 0x42);
	put64(fd, HANDLE(5) + 16, 0x800000008);
	put32(fd, HANDLE(5) + 24, 4711);
	put32(fd, HANDLE(5) + 28, 1);
	return fd;
}

/* What a daemon holds once it has started. */
struct daemon {
	struct state *state;
	int fence_fd;
	struct fence_table *fences;
	struct saved_targets *targets;
	struct tree tree;
};

static void start(struct daemon *daemon, int fd)
{
	daemon->fence_fd = memfd_create("fences", 0);
	assert_int_equal(fence_table_open(&daemon->fences, daemon->fence_fd), 0);
	assert_int_equal(state_open_record(&daemon->state, dup(fd)), 0);
	daemon->targets = saved_targets_open(daemon->state, daemon->fences);
	assert_non_null(daemon->targets);

	assert_int_equal(tree_init(&daemon->tree, daemon->state), 0);
}

static void end(struct daemon *daemon, bool hand_over)
{
	tree_destroy(&daemon->tree);
	saved_targets_close(daemon->targets);
	state_close(daemon->state, hand_over);
	fence_table_close(daemon->fences);
	close(daemon->fence_fd);
}

static const struct saved_entry *only(const struct daemon *daemon, enum saved_kind kind,
				      uint64_t target)
{
	unsigned index = 0;
	const struct saved_entry *entry = saved_targets_next(daemon->targets, kind, target, &index);

	assert_non_null(entry);
	assert_null(saved_targets_next(daemon->targets, kind, target, &index));
	return entry;
}

static void assert_ids(const struct namespace_ids *ids)
{
	assert_memory_equal(ids->uuid, "uuid-of-16-bytes", 16);
	assert_memory_equal(ids->nguid, "nguid-of-16-byte", 16);
	assert_memory_equal(ids->eui64, "eui-of-8", 8);
}

static void assert_targets(const struct daemon *daemon)
{
	const struct saved_entry *target = only(daemon, SAVED_TARGET, 0);
	const struct saved_route *route = &only(daemon, SAVED_ROUTE, target->id)->route;
	const struct saved_volume *volume = &only(daemon, SAVED_VOLUME, target->id)->volume;

	assert_string_equal(target->subsystem.name, "disk");
	assert_string_equal(target->subsystem.nqn, "nqn.2026-01.com.example:disk");
	assert_string_equal(target->subsystem.hostnqn, "nqn.2026-01.com.example:host");
	assert_string_equal(target->subsystem.origin, "finder");
	assert_int_equal(route->transport, TRANSPORT_TCP);
	assert_int_equal(route->adrfam, ADRFAM_IPV6);
	assert_int_equal(route->port_space, PORT_SPACE_TCP);
	assert_int_equal(route->tls, 1);
	assert_string_equal(route->trsvcid, "4420");
	assert_string_equal(route->traddr, "2001:db8::1");
	assert_ids(&volume->identity.ids);
	assert_int_equal(volume->identity.block_shift, 12);
	assert_int_equal(volume->identity.nsid, 7);
	assert_int_equal(volume->identity.blocks, 0x100000001);
	assert_int_equal(volume->fence_time, 15 * SEC);
	assert_true(daemon->targets->section->last_id >= ROUTE_INO);
}

static void assert_nodes(const struct record *record)
{
	const struct saved_node *directory = &record->nodes[1], *node = &record->nodes[2];
	const struct saved_file *file = &node->file;

	assert_int_equal(directory->ino, DIRECTORY_INO);
	assert_int_equal(directory->parent, INO_ROOT);
	assert_int_equal(directory->kind, NODE_DIRECTORY);
	assert_string_equal(directory->name, "disk");
	assert_string_equal(directory->directory.nqn, "nqn.2026-01.com.example:disk");
	assert_string_equal(directory->directory.hostnqn, "nqn.2026-01.com.example:host");
	assert_int_equal(node->ino, FILE_INO);
	assert_int_equal(node->parent, DIRECTORY_INO);
	assert_int_equal(node->kind, NODE_FILE);
	assert_string_equal(node->name, "ns7");
	assert_ids(&file->ids);
	assert_int_equal(file->block_shift, 12);
	assert_int_equal(file->now.uid, 1001);
	assert_int_equal(file->now.gid, 1002);
	assert_int_equal(file->now.mode, 0640);
	assert_int_equal(file->configured.uid, 1003);
	assert_int_equal(file->configured.gid, 1004);
	assert_int_equal(file->configured.mode, 0600);
	assert_int_equal(file->atime, 0x500000005);
	assert_int_equal(file->mtime, 0x600000006);
	assert_int_equal(file->ctime, 0x700000007);
	assert_int_equal(record->nodes[3].ino, 0);
}

static void assert_whole(struct daemon *daemon)
{
	const struct record *record = daemon->tree.record;

	assert_int_equal(record->serial, 3);
	assert_int_equal(record->node_limit, 4);
	assert_int_equal(record->handle_limit, 6);
	assert_int_equal(record->init_size, 104);
	assert_string_equal(record->init, "the INIT request");
	assert_string_equal(record->mountpoint, "/run/nvmf");
	assert_targets(daemon);
	assert_nodes(record);
	/* The kernel holds handle numbers, so how they are made up is part of the format. */
	assert_int_equal(handle_latest(&daemon->tree, FILE_INO, 4711), 0x420005);
	assert_int_equal(record->handles[5].mark, 0x800000008);
}

/* Merged over the entries of the disk. */
static struct fenced_volume fence_of(const struct daemon *daemon)
{
	uint64_t subsystem = fence_table_hash("nqn.2026-01.com.example:disk");
	struct fenced_volume all = {0};

	for_each_fence_entry(entry, daemon->fences, FENCE_ENTRY_VOLUME, subsystem) {
		assert_ids(&entry->volume.identity.ids);
		if (entry->volume.span.doubt.until)
			all.span = entry->volume.span;
		all.crash = doubt_merge(all.crash, entry->volume.crash);
	}
	return all;
}

static void version_1_opens_whole(void **state)
{
	struct daemon daemon;
	int fd = version_1();

	start(&daemon, fd);
	assert_int_equal(state_predecessor(daemon.state), PREDECESSOR_HANDED_OVER);
	assert_whole(&daemon);

	struct fenced_volume fence = fence_of(&daemon);

	assert_int_equal(fence.span.start, 0x200000002);
	assert_int_equal(fence.span.end, 0x300000003);
	assert_int_equal(fence.span.doubt.until, FENCE_END);
	assert_int_equal(fence.span.doubt.loss, LOSS_UNKNOWN);
	assert_int_equal(fence.crash.until, 0);
	end(&daemon, false);
	close(fd);
}

static void writes_of_a_version_1_daemon_that_crashed_are_in_doubt(void **state)
{
	struct daemon daemon;
	uint64_t before = clock_now();
	int fd = version_1();

	put32(fd, 20, 0);
	start(&daemon, fd);
	assert_int_equal(state_predecessor(daemon.state), PREDECESSOR_CRASHED);
	assert_true(fence_of(&daemon).crash.until >= before + 15 * SEC);
	assert_int_equal(fence_of(&daemon).crash.loss, LOSS_UNKNOWN);
	end(&daemon, false);
	close(fd);
}

static void a_migration_that_was_cut_short_is_repeated(void **state)
{
	struct daemon daemon;
	int fd = version_1();

	start(&daemon, fd);
	daemon.tree.record->nodes[3].ino = 99;
	end(&daemon, false);
	start(&daemon, fd);
	assert_whole(&daemon);
	assert_int_equal(fence_of(&daemon).span.doubt.until, FENCE_END);
	end(&daemon, false);
	close(fd);
}

static int version_2(void)
{
	struct daemon daemon;
	int fd = version_1();

	start(&daemon, fd);
	state_commit(daemon.state);
	end(&daemon, true);
	return fd;
}

static uint64_t get(int fd, off_t offset, size_t size)
{
	uint32_t narrow = 0;
	uint64_t wide = 0;

	assert_int_equal(pread(fd, size == 4 ? (void *)&narrow : &wide, size, offset), size);
	return narrow | wide;
}

/* Returns the section's offset. */
static off_t assert_section(int fd, unsigned index, const char *name, uint64_t size)
{
	off_t at = DIRECTORY + 56 * (off_t)index;
	char found[32];

	assert_int_equal(get(fd, at, 4), 1);
	assert_int_equal(get(fd, at + 16, 8), size);
	assert_int_equal(pread(fd, found, sizeof(found), at + 24), sizeof(found));
	assert_string_equal(found, name);
	return (off_t)get(fd, at + 8, 8);
}

static void version_2_has_this_layout(void **state)
{
	struct daemon daemon;
	int fd = version_2();
	off_t targets = assert_section(fd, 0, "targets", 50331664);
	off_t fuse = assert_section(fd, 1, "fuse", 312611304);
	off_t set = fuse + 44175848 + 65536 * (off_t)2;

	assert_int_equal(get(fd, 16, 4), 2);
	assert_int_equal(get(fd, 20, 4), 1);
	assert_int_equal(get(fd, targets + 16 + 2 * 768 + 72, 8), 0x100000001);
	assert_int_equal(get(fd, fuse + 4584 + 2 * 640 + 208, 4), 0640);
	assert_int_equal(get(fd, fuse + 41947624 + 5 * 32 + 16, 8), 0x800000008);
	put(fd, fuse + 44044776 + 2 * 5, &(uint16_t){3}, 2);
	put64(fd, set, 11);
	put64(fd, set + 8, 12);
	put64(fd, set + 16, 2);
	put64(fd, set + 48, 13);
	put64(fd, set + 56, 14);

	start(&daemon, fd);

	const struct record *record = daemon.tree.record;

	assert_null(state_record_v1(daemon.state));
	assert_whole(&daemon);
	assert_int_equal(record->set_numbers[5], 3);
	assert_int_equal(record->sets[2].from, 11);
	assert_int_equal(record->sets[2].exact_until, 12);
	assert_int_equal(record->sets[2].count, 2);
	assert_int_equal(record->sets[2].extents[1].start, 13);
	assert_int_equal(record->sets[2].extents[1].end, 14);
	end(&daemon, false);
	close(fd);
}

static void a_section_of_an_unknown_version_costs_only_itself(void **state)
{
	struct daemon daemon;
	int fd = version_2();

	put32(fd, DIRECTORY + 56, 9);
	start(&daemon, fd);
	assert_targets(&daemon);
	assert_int_equal(daemon.tree.record->init_size, 0);
	assert_int_equal(daemon.tree.record->node_limit, 1);
	end(&daemon, false);
	close(fd);
}

static void assert_refused(int fd)
{
	struct daemon daemon;

	start(&daemon, fd);
	assert_int_equal(state_predecessor(daemon.state), PREDECESSOR_NONE);
	assert_int_equal(daemon.targets->section->limit, 0);
	assert_int_equal(daemon.tree.record->init_size, 0);
	end(&daemon, false);
	close(fd);
}

static void unsound_records_are_refused(void **state)
{
	static const struct {
		off_t offset;
		uint32_t value;
	} changes[] = {{12, 0},     {16, 0},     {16, 2},   {16, 3},           {32, 0},
		       {32, 65537}, {36, 65537}, {40, 465}, {4604, UINT32_MAX}};
	static const off_t sizes[] = {0, 19, SIZE - 1, SIZE + 1};
	int fd;

	for (unsigned i = 0; i < ARRAY_SIZE(changes); i++) {
		fd = version_1();
		put32(fd, changes[i].offset, changes[i].value);
		assert_refused(fd);
	}
	for (unsigned i = 0; i < ARRAY_SIZE(sizes); i++) {
		fd = version_1();
		assert_int_equal(ftruncate(fd, sizes[i]), 0);
		assert_refused(fd);
	}
	fd = version_2();
	assert_int_equal(ftruncate(fd, lseek(fd, 0, SEEK_END) - 1), 0);
	assert_refused(fd);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(version_1_opens_whole),
		cmocka_unit_test(writes_of_a_version_1_daemon_that_crashed_are_in_doubt),
		cmocka_unit_test(a_migration_that_was_cut_short_is_repeated),
		cmocka_unit_test(version_2_has_this_layout),
		cmocka_unit_test(a_section_of_an_unknown_version_costs_only_itself),
		cmocka_unit_test(unsound_records_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
