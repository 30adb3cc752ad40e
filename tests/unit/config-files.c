/* Drop-ins, files of the wrong kind, and where secrets come from. */
#include "config-fixture.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static void drop_ins_add_up_in_order(void **state)
{
	assert_int_equal(mkdir("test.conf.d", 0700), 0);
	write_file("test.conf.d/20.conf", "threads = 3; defaults = { tos = 2; };");
	write_file("test.conf.d/10.conf",
		   "threads = 2; defaults = { tos = 1; io_timeout = 9; };"
		   "targets = { nqn = \"m\"; transport = tcp; traddr = \"a\"; };");
	write_file("test.conf.d/30.conf.bak", "junk");
	write_file("test.conf.d/.#30.conf", "junk");
	assert_int_equal(symlink("/dev/null", "test.conf.d/masked.conf"), 0);
	load("threads = 1;" TCP(""));
	assert_int_equal(config.threads, 3);
	assert_int_equal(config.target_count, 2);
	assert_string_equal(config.targets[1].name, "m");
	assert_int_equal(config.targets[0].paths->tos, 2);
	assert_int_equal(config.targets[0].paths->io_timeout, 9);

	write_file("test.conf.d/30.conf", "\n" TCP(""));
	reload_fails("test.conf.d/30.conf:2: ", "the target at test.conf:1");
}

static void only_text_files_are_read(void **state)
{
	reload_fails("test.conf: ", "No such file");
	assert_int_equal(mkfifo("test.conf", 0600), 0);
	reload_fails("test.conf: ", "not a regular file");
	assert_int_equal(unlink("test.conf"), 0);

	write_bytes("test.conf", "threads = 1;\0threads", 20);
	reload_fails("test.conf: ", "NUL byte");
	assert_int_equal(truncate("test.conf", 8 * MIB + 1), 0);
	reload_fails("test.conf: ", "8 MiB");

	write_bytes("test.conf", u"\ufeffthreads = 7;\r\n", 30);
	reload();
	assert_int_equal(config.threads, 7);

	assert_int_equal(mkdir("test.conf.d", 0700), 0);
	assert_int_equal(mkdir("test.conf.d/a.conf", 0700), 0);
	reload_fails("test.conf.d/a.conf: ", "Is a directory");
}

static void secrets_come_three_ways(void **state)
{
	const struct path_config *path;

	assert_int_equal(mkdir("credentials", 0700), 0);
	write_file("credentials/psk", TLS_KEY);
	write_file("host", "\xef\xbb\xbf" HOST_KEY "\r\n");
	load_fails(TCP("tls_key_credential = \"psk\";"), 1, "CREDENTIALS_DIRECTORY is not set");
	setenv("CREDENTIALS_DIRECTORY", "credentials", 1);
	path = load(TCP("dhchap_secret_file = \"host\"; tls_key_credential = \"psk\";"
			"dhchap_ctrl_secret = \"" CONTROLLER_KEY "\";"))
		       ->paths;
	assert_string_equal(path->dhchap_secret, HOST_KEY);
	assert_string_equal(path->dhchap_ctrl_secret, CONTROLLER_KEY);
	assert_string_equal(path->tls_key, TLS_KEY);
	assert_true(path->tls);
	assert_true(config_has_secrets(&config));
	assert_null(strstr(logged, "secret"));

	load_fails(TCP("tls_key_credential = \"../host\";"), 1, "without '/'");
	assert_int_equal(mkfifo("pipe", 0600), 0);
	load_fails(TCP("tls_key_file = \"pipe\";"), 1, "not a regular file");
	write_file("empty", "\n");
	load_fails(TCP("dhchap_secret_file = \"empty\";"), 1, "valid key");
}

static void a_secret_file_lies_beside_the_file_that_names_it(void **state)
{
	assert_int_equal(mkdir("test.conf.d", 0700), 0);
	write_file("test.conf.d/key", HOST_KEY);
	write_file("key", CONTROLLER_KEY);
	write_file("test.conf.d/a.conf", TCP("dhchap_secret_file = \"key\";"));
	assert_string_equal(load("")->paths->dhchap_secret, HOST_KEY);
}

static void protection_is_dropped_only_by_saying_so(void **state)
{
	const struct target_config *target =
		load(MIXED("tls_key = \"" TLS_KEY "\"; dhchap_secret = \"" HOST_KEY "\";",
			   "tls = false; dhchap_secret = \"none\";"));

	assert_false(target->paths[0].tls);
	assert_string_equal(target->paths[0].tls_key, "");
	assert_string_equal(target->paths[0].dhchap_secret, "");
	assert_true(target->paths[1].tls);
	assert_string_equal(target->paths[1].dhchap_secret, HOST_KEY);
	assert_true(
		load("defaults = { tls = false; };" TCP("tls_key = \"" TLS_KEY "\";"))->paths->tls);
}

static void readable_secrets_draw_a_warning(void **state)
{
	write_file("host", HOST_KEY);
	write_file("test.conf", TCP("dhchap_secret_file = \"host\";"));
	assert_int_equal(chmod("test.conf", 0644), 0);
	reload();
	assert_null(strstr(logged, "secret"));
	assert_int_equal(chmod("host", 0644), 0);
	reload();
	assert_holds(logged, "host holds a secret and other users can read it");
	load(TCP("\ndhchap_secret = \"" HOST_KEY "\";"));
	assert_holds(logged, "test.conf:2: this file holds a secret");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		CONFIG_TEST(drop_ins_add_up_in_order),
		CONFIG_TEST(only_text_files_are_read),
		CONFIG_TEST(secrets_come_three_ways),
		CONFIG_TEST(a_secret_file_lies_beside_the_file_that_names_it),
		CONFIG_TEST(protection_is_dropped_only_by_saying_so),
		CONFIG_TEST(readable_secrets_draw_a_warning),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
