#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "nvme/status.h"

static void each_status_has_a_class_and_an_errno(void **state)
{
	static const struct {
		uint16_t status;
		enum status_class class;
		int error;
	} cases[] = {
		{0x0006, STATUS_RETRY, -EIO},       {0x0806, STATUS_RETRY, -EIO},
		{0x4006, STATUS_FAIL, -EIO},        {0x0083, STATUS_FAIL, -EBADE},
		{0x4081, STATUS_FAIL, -ENOSPC},     {0x4020, STATUS_FAIL, -EROFS},
		{0x0302, STATUS_CHANGE_PATH, -EIO}, {0x4301, STATUS_CHANGE_PATH, -EIO},
		{0x400b, STATUS_CHANGE_PATH, -EIO}, {0x410b, STATUS_FAIL, -EIO},
	};

	assert_int_equal(status_classify(0), STATUS_OK);
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		assert_int_equal(status_classify(cases[i].status), cases[i].class);
		assert_int_equal(status_errno(cases[i].status), cases[i].error);
	}
}

static void only_generic_codes_mean_unsupported(void **state)
{
	assert_true(status_is_unsupported(0x4001));
	assert_true(status_is_unsupported(0x0002));
	assert_false(status_is_unsupported(0x4102));
}

static void a_status_is_told_in_words(void **state)
{
	char text[STATUS_TEXT_SIZE];

	assert_string_equal(status_text(text, 0x4080, false), "LBA Out of Range (status 0x4080)");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_status_has_a_class_and_an_errno),
		cmocka_unit_test(only_generic_codes_mean_unsupported),
		cmocka_unit_test(a_status_is_told_in_words),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
