/* The supervisor's descriptor store, as libsystemd sees it from the next daemon. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include <cmocka.h>

#include "base/text.h"
#include "daemon/fd_store.h"

/* More than one message can carry. Every third is removed again. */
#define COUNT 600

/* Each file holds the name that it was stored under. */
static bool finds_what_was_stored(const struct fd_store *store)
{
	char **names, content[16];

	if (fd_store_pass(store) < 0 || sd_listen_fds_with_names(true, &names) != COUNT / 3 * 2)
		return false;
	for (int i = 0; names[i]; i++)
		if (pread(SD_LISTEN_FDS_START + i, content, sizeof(content), 0) <= 0 ||
		    strcmp(content, names[i]) != 0 || strtol(content, NULL, 10) % 3 == 0)
			return false;
	return close(SD_LISTEN_FDS_START + COUNT / 3 * 2) < 0;
}

static void descriptors_keep_their_names(void **state)
{
	struct fd_store store = {0};
	char name[16];
	int status;

	for (int i = 0; i < COUNT; i++) {
		int fd = memfd_create("stored", MFD_CLOEXEC);

		text_format(name, sizeof(name), "%d", i);
		assert_true(write(fd, name, strlen(name) + 1) > 0);
		assert_int_equal(fd_store_add(&store, fd, name), 0);
	}
	for (int i = 0; i < COUNT; i += 3) {
		text_format(name, sizeof(name), "%d", i);
		fd_store_remove(&store, name);
	}

	pid_t child = fork();

	if (!child)
		_exit(!finds_what_was_stored(&store));
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	fd_store_clear(&store);
}

int main(void)
{
	const struct CMUnitTest tests[] = {cmocka_unit_test(descriptors_keep_their_names)};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
