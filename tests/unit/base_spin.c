/* When a thread spins, on a clock of the test's own. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "base/spin.h"

#define LENGTH (100 * USEC)

static void spins_from_the_end_of_the_work(void **state)
{
	struct spin spin = {.length = LENGTH};
	const uint64_t end = SEC + 10 * LENGTH;

	spin_note_pass(&spin, SEC, true);
	assert_false(spin_is_over(&spin, end));
	spin_note_pass(&spin, end, false);
	spin_note_pass(&spin, end + LENGTH - 1, false);
	assert_false(spin_is_over(&spin, end + LENGTH - 1));
	assert_true(spin_is_over(&spin, end + LENGTH));
}

static void looks_once_with_no_length(void **state)
{
	struct spin spin = {0};

	spin_note_pass(&spin, SEC, true);
	assert_false(spin_is_over(&spin, SEC));
	spin_note_pass(&spin, SEC, false);
	assert_true(spin_is_over(&spin, SEC));
}

/* Yields at *now, and moves that to when the thread would spin again. Returns the pause. */
static uint64_t pause_after_yield(struct spin *spin, uint64_t *now, uint64_t lasts)
{
	uint64_t back = *now + lasts;

	spin_note_yield(spin, *now, back);
	for (*now = back;; *now += MSEC) {
		spin_note_pass(spin, *now, true);
		spin_note_pass(spin, *now, false);
		if (!spin_is_over(spin, *now))
			return *now - back;
	}
}

static void backs_off_ever_longer_beside_a_busy_program(void **state)
{
	struct spin spin = {.length = LENGTH};
	uint64_t now = SEC;

	assert_int_equal(pause_after_yield(&spin, &now, 2 * MSEC - 1), 0);
	for (uint64_t pause = 4 * MSEC; pause < SEC; pause *= 2)
		assert_int_equal(pause_after_yield(&spin, &now, 10 * MSEC), pause);
	assert_int_equal(pause_after_yield(&spin, &now, 2 * MSEC), SEC);
	assert_int_equal(pause_after_yield(&spin, &now, 2 * MSEC), SEC);
	now += SEC;
	assert_int_equal(pause_after_yield(&spin, &now, 2 * MSEC), 4 * MSEC);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(spins_from_the_end_of_the_work),
		cmocka_unit_test(looks_once_with_no_length),
		cmocka_unit_test(backs_off_ever_longer_beside_a_busy_program),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
