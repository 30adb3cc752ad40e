/*
 * Version 1 of the record, as released daemons leave it for their successors, and what version 2
 * adds. The numbers here are literal on purpose: if one has to change, the format needs a new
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

#include "fuse/handle.h"

#define SIZE 52433408
#define SIZE_2 320999936
#define SET_NUMBER(handle) (SIZE + 2 * (handle))
#define SET(index) (52564480 + 65536 * (index))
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
	put64(fd, at + 224, 0x400000004);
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

static int open_version_1(void **state)
{
	static struct tree tree;
	struct record *record;
	int fd = version_1();

	assert_int_equal(record_open(&record, fd), 0);
	assert_int_equal(tree_init(&tree, record), 0);
	close(fd);
	*state = &tree;
	return 0;
}

static int close_record(void **state)
{
	struct tree *tree = *state;

	tree_destroy(tree);
	record_close(tree->record);
	return 0;
}

static const struct saved_node *only(const struct tree *tree, enum node_kind kind, uint64_t parent)
{
	unsigned index = 0;
	const struct saved_node *saved = tree_next_saved(tree, kind, parent, &index);

	assert_non_null(saved);
	assert_null(tree_next_saved(tree, kind, parent, &index));
	assert_ptr_equal(saved, &tree->record->nodes[INO_INDEX(saved->ino)]);
	return saved;
}

static void head_is_read(void **state)
{
	const struct record *record = ((struct tree *)*state)->record;

	assert_int_equal(record->handed_over, 1);
	assert_int_equal(record->serial, 3);
	assert_int_equal(record->node_limit, 4);
	assert_int_equal(record->handle_limit, 6);
	assert_int_equal(record->init_size, 104);
	assert_string_equal(record->init, "the INIT request");
	assert_string_equal(record->mountpoint, "/run/nvmf");
}

static void directory_and_route_are_read(void **state)
{
	const struct saved_node *saved = only(*state, NODE_DIRECTORY, INO_ROOT);
	const struct saved_route *route = &only(*state, NODE_ROUTE, DIRECTORY_INO)->route;

	assert_int_equal(saved->ino, DIRECTORY_INO);
	assert_string_equal(saved->name, "disk");
	assert_string_equal(saved->directory.nqn, "nqn.2026-01.com.example:disk");
	assert_string_equal(saved->directory.hostnqn, "nqn.2026-01.com.example:host");
	assert_string_equal(saved->directory.origin, "finder");
	assert_int_equal(route->transport, TRANSPORT_TCP);
	assert_int_equal(route->adrfam, ADRFAM_IPV6);
	assert_int_equal(route->port_space, PORT_SPACE_TCP);
	assert_int_equal(route->tls, 1);
	assert_string_equal(route->trsvcid, "4420");
	assert_string_equal(route->traddr, "2001:db8::1");
}

static void file_is_read(void **state)
{
	const struct saved_node *saved = only(*state, NODE_FILE, DIRECTORY_INO);
	const struct saved_file *file = &saved->file;

	assert_int_equal(saved->ino, FILE_INO);
	assert_string_equal(saved->name, "ns7");
	assert_memory_equal(file->identity.ids.uuid, "uuid-of-16-bytes", 16);
	assert_memory_equal(file->identity.ids.nguid, "nguid-of-16-byte", 16);
	assert_memory_equal(file->identity.ids.eui64, "eui-of-8", 8);
	assert_int_equal(file->identity.block_shift, 12);
	assert_int_equal(file->identity.nsid, 7);
	assert_int_equal(file->identity.blocks, 0x100000001);
	assert_int_equal(file->fence.start, 0x200000002);
	assert_int_equal(file->fence.end, 0x300000003);
	assert_int_equal(file->fence.until, 0x400000004);
	assert_int_equal(file->fence_time, 15 * SEC);
	assert_int_equal(file->now.uid, 1001);
	assert_int_equal(file->now.gid, 1002);
	assert_int_equal(file->now.mode, 0640);
	assert_int_equal(file->configured.uid, 1003);
	assert_int_equal(file->configured.gid, 1004);
	assert_int_equal(file->configured.mode, 0600);
	assert_int_equal(file->atime, 0x500000005);
	assert_int_equal(file->mtime, 0x600000006);
	assert_int_equal(file->ctime, 0x700000007);
}

/* The kernel holds handle numbers, so how they are made up is part of the format. */
static void handle_is_read(void **state)
{
	struct tree *tree = *state;

	assert_int_equal(handle_latest(tree, FILE_INO, 4711), 0x420005);
	assert_int_equal(tree->record->handles[5].mark, 0x800000008);
	assert_int_equal(tree->record->handles[5].zeroing, 1);
}

static void new_record_opens(void **state)
{
	struct record *made, *opened;
	int fd = record_create(&made);

	assert_int_equal(lseek(fd, 0, SEEK_END), SIZE_2);
	assert_int_equal(record_open(&opened, fd), 0);
	made->serial = 99;
	assert_int_equal(opened->serial, 99);
	record_close(made);
	record_close(opened);
	close(fd);
}

/* Version 1 at this size is what a daemon leaves that dies halfway through the migration. */
static void sets_are_read(void **state)
{
	for (uint32_t version = 1; version <= 2; version++) {
		struct record *record;
		int fd = version_1();

		assert_int_equal(ftruncate(fd, SIZE_2), 0);
		put32(fd, 16, version);
		put(fd, SET_NUMBER(5), &(uint16_t){3}, 2);
		put64(fd, SET(2), 11);
		put64(fd, SET(2) + 8, 12);
		put64(fd, SET(2) + 16, 2);
		put64(fd, SET(2) + 48, 13);
		put64(fd, SET(2) + 56, 14);
		assert_int_equal(record_open(&record, fd), 0);
		assert_int_equal(record->version, 2);
		assert_int_equal(record->set_numbers[5], 3);
		assert_int_equal(record->sets[2].from, 11);
		assert_int_equal(record->sets[2].exact_until, 12);
		assert_int_equal(record->sets[2].count, 2);
		assert_int_equal(record->sets[2].extents[1].start, 13);
		assert_int_equal(record->sets[2].extents[1].end, 14);
		record_close(record);
		close(fd);
	}
}

static void assert_refused(int fd)
{
	struct record *record = NULL;

	assert_int_equal(record_open(&record, fd), -EPROTO);
	assert_null(record);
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

	for (unsigned i = 0; i < ARRAY_SIZE(changes); i++) {
		int fd = version_1();

		put32(fd, changes[i].offset, changes[i].value);
		assert_refused(fd);
	}
	for (unsigned i = 0; i < ARRAY_SIZE(sizes); i++) {
		int fd = version_1();

		assert_int_equal(ftruncate(fd, sizes[i]), 0);
		assert_refused(fd);
	}
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(head_is_read),
		cmocka_unit_test(directory_and_route_are_read),
		cmocka_unit_test(file_is_read),
		cmocka_unit_test(handle_is_read),
		cmocka_unit_test(sets_are_read),
		cmocka_unit_test(new_record_opens),
		cmocka_unit_test(unsound_records_are_refused),
	};

	return cmocka_run_group_tests(tests, open_version_1, close_record);
}
