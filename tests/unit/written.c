/* The set of written ranges, against a model with a flag for each byte. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "volume/written.h"

#define SIZE 600

static struct write_trackers trackers;
static struct written_set set;
static struct write_tracker tracker = {.set = &set};

static int start(void **state)
{
	written_init(&trackers);
	written_reset(&trackers, &set, 0);
	written_track(&trackers, &tracker);
	return 0;
}

static void note(uint64_t start, uint64_t end)
{
	written_note(&trackers, (struct byte_range){start, end});
}

static void assert_gap(uint64_t from, uint64_t to, uint64_t start, uint64_t end)
{
	struct byte_range range = {from, to};

	assert_int_equal(written_first_gap(&trackers, &set, &range), 0);
	assert_int_equal(range.start, start);
	assert_int_equal(range.end, end);
}

static void gaps_match_the_model(void **state)
{
	unsigned seed = 1;

	for (unsigned iter = 0; iter < 200; iter++) {
		bool written[SIZE + 20] = {0};

		written_reset(&trackers, &set, 0);
		for (unsigned i = 0; i < 80; i++) {
			unsigned at = rand_r(&seed) % SIZE, length = 1 + rand_r(&seed) % 20;

			note(at, at + length);
			memset(written + at, true, length);
			set.from += rand_r(&seed) % 4;

			uint64_t from = set.from + rand_r(&seed) % (SIZE - set.from), first = from;

			while (first < SIZE && written[first])
				first++;

			uint64_t end = first;

			while (end < SIZE && !written[end])
				end++;
			assert_gap(from, SIZE, first, end);
		}
	}
}

static void a_full_set_is_exact_up_to_the_first_missed_write(void **state)
{
	uint64_t missed = UINT64_C(4) * WRITTEN_EXTENTS;

	for (uint64_t at = 0; at <= missed; at += 4)
		note(at, at + 1);
	note(1, 2);
	assert_gap(0, missed, 2, 4);
	assert_int_equal(written_first_gap(&trackers, &set, &(struct byte_range){0, missed + 1}),
			 -EOVERFLOW);
}

static void ranges_behind_the_mark_make_room(void **state)
{
	uint64_t last = UINT64_C(8) * WRITTEN_EXTENTS;

	for (uint64_t at = 0; at <= last; at += 4) {
		set.from = at;
		note(at + 1, at + 2);
	}
	assert_gap(last + 1, last + 9, last + 2, last + 9);
}

static void many_sets_share_their_room(void **state)
{
	static struct written_set sets[2 * WRITTEN_FULL_SETS - 1];
	static struct write_tracker others[ARRAY_SIZE(sets)];
	uint64_t missed = UINT64_C(4) * (WRITTEN_EXTENTS / 2);

	for (size_t i = 0; i < ARRAY_SIZE(sets); i++) {
		others[i].set = &sets[i];
		written_track(&trackers, &others[i]);
	}
	for (uint64_t at = 0; at <= missed; at += 4)
		note(at, at + 1);
	assert_gap(missed - 4, missed, missed - 3, missed);
	assert_int_equal(written_first_gap(&trackers, &set, &(struct byte_range){0, missed + 1}),
			 -EOVERFLOW);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test_setup(gaps_match_the_model, start),
		cmocka_unit_test_setup(a_full_set_is_exact_up_to_the_first_missed_write, start),
		cmocka_unit_test_setup(ranges_behind_the_mark_make_room, start),
		cmocka_unit_test_setup(many_sets_share_their_room, start),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
