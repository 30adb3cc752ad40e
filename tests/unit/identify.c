/* Fields are placed by their offsets in the specification, so that the layouts are checked too. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#include "nvme/parse/identify.h"

enum {
	MDTS = 77,
	CNTRLTYPE = 111,
	SGLS = 536,
	IOCCSZ = 1792,
	IORCSZ = 1796,
	ICDOFF = 1800
};
enum {
	NSZE = 0,
	NCAP = 8,
	NLBAF = 25,
	FLBAS = 26,
	DPS = 29,
	DLFEAT = 33,
	NOIOB = 46,
	LBAF = 128
};

/* At an odd address, as nothing promises better. */
static _Alignas(8) uint8_t storage[IDENTIFY_SIZE + 1];
static uint8_t *const page = storage + 1;
static const char *why;

static void put(size_t offset, size_t size, uint64_t value)
{
	for (size_t i = 0; i < size; i++)
		page[offset + i] = (uint8_t)(value >> 8 * i);
}

static void put_text(size_t offset, const char *text)
{
	while (*text)
		page[offset++] = (uint8_t)*text++;
}

static void clear(void)
{
	memset(storage, 0, sizeof(storage));
}

static void expect_words(const char *text, const char *words)
{
	if (!text || !strstr(text, words))
		fail_msg("\"%s\" lacks \"%s\"", text ? text : "", words);
}

static void sound_controller(void)
{
	clear();
	put(SGLS, 4, 1 << 20 | 5);
	put(IOCCSZ, 4, 260);
	put(IORCSZ, 4, 1);
}

static struct controller_info controller(unsigned page_shift)
{
	struct controller_info info;

	assert_int_equal(identify_controller(&info, page, page_shift, false, &why), 0);
	return info;
}

static void controller_fields_are_read(void **state)
{
	sound_controller();
	put_text(4, "serial              a\033[2Jmodel");
	put_text(64, "firmware");
	put(76, 1, 8);
	put(78, 2, 0x1234);
	put(92, 4, 0x900);
	put(96, 4, 1 << 15 | 1 << 6);
	put(128, 6, 0xffff00020001);
	put(342, 1, 7);
	put(348, 4, 128);
	put(386, 2, 500);
	put(514, 2, 64);
	put(520, 2, 0x2c);
	put(525, 1, 1);
	put_text(768, "nqn.2026-01.com.example:disk");

	struct controller_info info = controller(12);

	assert_string_equal(info.serial, "serial");
	assert_string_equal(info.model, "a\\x1b[2Jmodel");
	assert_string_equal(info.firmware, "firmware");
	assert_string_equal(info.subnqn, "nqn.2026-01.com.example:disk");
	assert_int_equal(info.cntlid, 0x1234);
	assert_int_equal(info.events, 0x900);
	assert_int_equal(info.retry_delay_ms[0], 100);
	assert_int_equal(info.retry_delay_ms[1], 200);
	assert_int_equal(info.retry_delay_ms[2], 6553500);
	assert_int_equal(info.ana_transition, 7);
	assert_int_equal(info.ana_groups, 128);
	assert_int_equal(info.quiesce_ms, 500);
	assert_int_equal(info.max_commands, 64);
	assert_true(info.ana && info.traffic_keep_alive && info.extended_formats);
	assert_true(info.write_cache && info.write_zeroes && info.deallocate && info.reservations);

	sound_controller();
	put(525, 1, 6); /* only the bits about Flush */
	info = controller(12);
	assert_false(info.ana || info.traffic_keep_alive || info.extended_formats);
	assert_false(info.write_cache || info.write_zeroes || info.deallocate || info.reservations);
}

static void limits_are_bounded(void **state)
{
	sound_controller();
	assert_int_equal(controller(12).max_transfer, MIB);
	assert_int_equal(controller(12).capsule_data, 4096);
	put(MDTS, 1, 255);
	assert_int_equal(controller(27).max_transfer, MIB);
	put(MDTS, 1, 1);
	assert_int_equal(controller(12).max_transfer, 8 * KIB);
	assert_int_equal(controller(16).max_transfer, 128 * KIB);
	put(IOCCSZ, 4, 0x0fffffff);
	assert_int_equal(controller(12).capsule_data, 8 * KIB);
	put(ICDOFF, 2, 1);
	assert_int_equal(controller(12).capsule_data, 0);
	sound_controller();
	put(SGLS, 4, 5);
	assert_int_equal(controller(12).capsule_data, 0);
}

static void absurd_controllers_are_refused(void **state)
{
	static const struct {
		unsigned offset, size, value;
		const char *words;
	} cases[] = {
		{IOCCSZ, 4, 3, "IOCCSZ"},
		{IOCCSZ, 4, 0x10000004, "IOCCSZ"},
		{IORCSZ, 4, 0, "IORCSZ"},
		{CNTRLTYPE, 1, 2, "discovery"},
		{CNTRLTYPE, 1, 3, "administrative"},
	};
	struct controller_info info;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		sound_controller();
		put(cases[i].offset, cases[i].size, cases[i].value);
		assert_int_equal(identify_controller(&info, page, 12, false, &why), -EPROTO);
		expect_words(why, cases[i].words);
		assert_int_equal(identify_controller(&info, page, 12, true, &why), 0);
	}
}

static void sound_namespace(void)
{
	clear();
	put(NSZE, 8, 1000);
	put(NCAP, 8, 900);
	put(LBAF + 2, 1, 12);
}

static struct namespace_info namespace(void)
{
	struct namespace_info info;

	identify_namespace(&info, 5, page);
	assert_int_equal(info.nsid, 5);
	return info;
}

static void namespace_fields_are_read(void **state)
{
	sound_namespace();
	put(DLFEAT, 1, 9);
	put(NOIOB, 2, 256);
	put(92, 4, 3);
	put(99, 1, 1);

	struct namespace_info info = namespace();

	assert_null(info.unsupported);
	assert_int_equal(info.blocks, 1000);
	assert_int_equal(info.block_shift, 12);
	assert_int_equal(info.boundary, 256);
	assert_int_equal(info.ana_group, 3);
	assert_true(info.active && info.write_protected);
	assert_true(info.zeroes_may_deallocate);

	put(DLFEAT, 1, 3); /* reserved, though its low bit is that of "zeros" */
	put(NOIOB, 2, 24);
	put(NSZE, 8, INT64_MAX >> 12);
	info = namespace();
	assert_null(info.unsupported);
	assert_false(info.zeroes_may_deallocate || info.boundary);

	put(NCAP, 8, 0);
	info = namespace();
	assert_false(info.active || info.blocks || info.write_protected);
}

static void expect_geometry(uint32_t physical, uint32_t write, uint32_t optimal, uint32_t discard)
{
	struct namespace_geometry geometry = namespace().geometry;

	assert_int_equal(geometry.physical_block_size, physical);
	assert_int_equal(geometry.write_granularity, write);
	assert_int_equal(geometry.optimal_write_size, optimal);
	assert_int_equal(geometry.discard_granularity, discard);
}

static void preferred_sizes_count_only_where_announced(void **state)
{
	enum {
		NSFEAT = 24,
		NAWUPF = 36,
		NPWG = 64,
		NPDG = 68,
		NOWS = 72
	};

	sound_namespace();
	put(NAWUPF, 2, 5);
	put(NPWG, 2, 7);
	put(NPDG, 2, 15);
	put(NOWS, 2, 31);
	expect_geometry(4 * KIB, 4 * KIB, 0, 4 * KIB);
	put(NSFEAT, 1, 0x10);
	expect_geometry(4 * KIB, 32 * KIB, 128 * KIB, 64 * KIB);
	put(NSFEAT, 1, 0x12);
	expect_geometry(8 * KIB, 32 * KIB, 128 * KIB, 64 * KIB);

	put(LBAF + 2, 1, 16);
	put(NPWG, 2, 0xffff);
	put(NPDG, 2, 0xffff);
	put(NOWS, 2, 0xffff);
	expect_geometry(64 * KIB, 64 * KIB, 0, 64 * KIB);
}

static void the_right_format_is_used(void **state)
{
	sound_namespace();
	put(NLBAF, 1, 63);
	put(LBAF + 4 * 1 + 2, 1, 9);
	put(LBAF + 4 * 49 + 2, 1, 16);
	put(FLBAS, 1, 0x01);
	assert_int_equal(namespace().block_shift, 9);
	put(FLBAS, 1, 0x61);
	assert_int_equal(namespace().block_shift, 16);
	put(NLBAF, 1, 1);
	expect_words(namespace().unsupported, "LBA format");
	put(LBAF + 4 * 49 + 2, 1, 0);
	assert_null(namespace().unsupported);
	assert_int_equal(namespace().block_shift, 9);
}

static void what_could_give_wrong_bytes_is_unsupported(void **state)
{
	static const struct {
		unsigned offset, size;
		uint64_t value;
		const char *words;
	} cases[] = {
		{LBAF, 2, 8, "metadata"},     {DPS, 1, 1, "protection"},
		{LBAF + 2, 1, 8, "smaller"},  {LBAF + 2, 1, 17, "larger"},
		{LBAF + 2, 1, 255, "larger"}, {FLBAS, 1, 1, "LBA format"},
		{NSZE, 8, 0, "zero"},         {NSZE, 8, UINT64_C(1) << 51, "8 EiB"},
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		sound_namespace();
		put(cases[i].offset, cases[i].size, cases[i].value);
		expect_words(namespace().unsupported, cases[i].words);
		assert_true(namespace().active);
	}
}

static void a_block_must_fit_a_transfer(void **state)
{
	sound_namespace();
	put(LBAF + 2, 1, 16);

	struct namespace_info info = namespace();

	identify_check_transfer(&info, 64 * KIB);
	assert_null(info.unsupported);
	identify_check_transfer(&info, 64 * KIB - 1);
	expect_words(info.unsupported, "transfer limit");
}

static void descriptors_add_identifiers(void **state)
{
	char names[3][IDS_TEXT_SIZE], text[IDS_TEXT_SIZE];

	namespace_ids_text(&(struct namespace_ids){0}, text);
	assert_string_equal(text, "no identifier");
	sound_namespace();
	put(104, 1, 0xab);
	put(127, 1, 0xcd);

	struct namespace_info info = namespace();

	namespace_ids_text(&info.ids, text);
	assert_string_equal(text, "nguid.ab000000000000000000000000000000");
	clear();
	put(0, 2, 3 << 8 | 0x7f); /* an unknown type */
	put(7, 2, 16 << 8 | 2);   /* an NGUID of zeros */
	put(27, 2, 16 << 8 | 3);
	put_text(31, "0123456789:;<=>?");
	put(47, 2, 1 << 8 | 4);
	assert_int_equal(identify_descriptors(&info, page, &why), 0);
	assert_null(info.unsupported);
	assert_int_equal(namespace_ids_names(&info.ids, names), 3);
	assert_string_equal(names[0], "uuid.30313233-3435-3637-3839-3a3b3c3d3e3f");
	assert_string_equal(names[1], text);
	assert_string_equal(names[2], "eui.00000000000000cd");

	put(51, 1, 2);
	assert_int_equal(identify_descriptors(&info, page, &why), 0);
	expect_words(info.unsupported, "zoned");
	put(51, 1, 1);
	assert_int_equal(identify_descriptors(&info, page, &why), 0);
	expect_words(info.unsupported, "command set");
}

static void malformed_descriptors_are_refused(void **state)
{
	struct namespace_info info = {.active = true};

	for (unsigned type = 1; type <= 4; type++) {
		clear();
		put(0, 2, 17 << 8 | type);
		assert_int_equal(identify_descriptors(&info, page, &why), -EPROTO);
	}
	clear();
	for (size_t offset = 0; offset < IDENTIFY_SIZE; offset += 256)
		put(offset, 2, 252 << 8 | 0x7f);
	assert_int_equal(identify_descriptors(&info, page, &why), 0);
	put(IDENTIFY_SIZE - 255, 1, 253);
	assert_int_equal(identify_descriptors(&info, page, &why), -EPROTO);
}

static void lists_must_ascend(void **state)
{
	uint32_t nsids[IDENTIFY_SIZE / 4];

	clear();
	assert_int_equal(identify_list(nsids, page, 0, &why), 0);
	for (size_t i = 0; i < ARRAY_SIZE(nsids); i++)
		put(4 * i, 4, 10 + i);
	assert_int_equal(identify_list(nsids, page, 9, &why), 1024);
	assert_int_equal(nsids[1023], 1033);
	assert_int_equal(identify_list(nsids, page, 10, &why), -EPROTO);
	put(8, 8, 0);
	assert_int_equal(identify_list(nsids, page, 0, &why), 2);
	put(8, 4, 11);
	assert_int_equal(identify_list(nsids, page, 0, &why), -EPROTO);
	put(8, 4, UINT32_MAX);
	assert_int_equal(identify_list(nsids, page, 0, &why), -EPROTO);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(controller_fields_are_read),
		cmocka_unit_test(limits_are_bounded),
		cmocka_unit_test(absurd_controllers_are_refused),
		cmocka_unit_test(namespace_fields_are_read),
		cmocka_unit_test(preferred_sizes_count_only_where_announced),
		cmocka_unit_test(the_right_format_is_used),
		cmocka_unit_test(what_could_give_wrong_bytes_is_unsupported),
		cmocka_unit_test(a_block_must_fit_a_transfer),
		cmocka_unit_test(descriptors_add_identifiers),
		cmocka_unit_test(malformed_descriptors_are_refused),
		cmocka_unit_test(lists_must_ascend),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
