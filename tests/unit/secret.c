/* The base64 of every key that parses was printed by nvme-cli 2.3. */
#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#include "config/secret.h"

/* The bytes 0, 1, 2 and so on. */
#define BYTES_32 "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh+KfiaR"
#define BYTES_48 "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8gISIjJCUmJygpKissLS4vcSEgBQ=="
#define BYTES_64                                                                               \
	"AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8gISIjJCUmJygpKissLS4vMDEyMzQ1Njc4OTo7PD0+" \
	"P4zODhA="

typedef int parser(struct secret *, const char *, const char **);

static struct secret accepted(parser *parse, const char *text, unsigned hash, unsigned length)
{
	struct secret secret;
	const char *why;

	assert_int_equal(parse(&secret, text, &why), 0);
	assert_int_equal(secret.hash, hash);
	assert_int_equal(secret.length, length);
	return secret;
}

static void refused(parser *parse, const char *text, const char *words)
{
	struct secret secret, wiped = {0};
	const char *why = "";

	assert_int_equal(parse(&secret, text, &why), -EINVAL);
	if (!strstr(why, words))
		fail_msg("%s: \"%s\" lacks \"%s\"", text, why, words);
	assert_memory_equal(&secret, &wiped, sizeof(secret));
}

static void keys_give_their_bytes(void **state)
{
	const struct secret secrets[] = {
		accepted(secret_parse_dhchap, "DHHC-1:00:" BYTES_32 ":", 0, 32),
		accepted(secret_parse_dhchap, "DHHC-1:01:" BYTES_48 ":", 1, 48),
		accepted(secret_parse_dhchap, "DHHC-1:03:" BYTES_64, 3, 64),
		accepted(secret_parse_tls, "NVMeTLSkey-1:00:" BYTES_48 ":", 0, 48),
		accepted(secret_parse_tls, "NVMeTLSkey-1:01:" BYTES_32 ":", 1, 32),
	};

	for (size_t i = 0; i < ARRAY_SIZE(secrets); i++)
		for (unsigned byte = 0; byte < secrets[i].length; byte++)
			assert_int_equal(secrets[i].bytes[byte], byte);
	accepted(secret_parse_tls,
		 "NVMeTLSkey-1:01:70wT1DEWtVu6T8Fl7OIKndihBVTB1sRHAqJSHqb4s0498QOQ:", 1, 32);
	accepted(secret_parse_tls,
		 "NVMeTLSkey-1:02:"
		 "oM98p4gCBJCXK2sfhF2XP9TfAECKRlzUtxYBUDednaoJfl0vCPCpgjmHkfk2El0cwHv3Zg==:",
		 2, 48);
}

static void mistakes_are_named(void **state)
{
	refused(secret_parse_dhchap, "", "does not begin");
	refused(secret_parse_dhchap, "NVMeTLSkey-1:01:" BYTES_32 ":", "gen-dhchap-key");
	refused(secret_parse_dhchap, "DHHC-1:", "second field");
	refused(secret_parse_dhchap, "DHHC-1:04:" BYTES_32 ":", "second field");
	refused(secret_parse_dhchap, "DHHC-1:00::", "cut short");
	refused(secret_parse_dhchap, "DHHC-1:00:AAECAwQF:", "cut short");
	refused(secret_parse_dhchap, "DHHC-1:00:" BYTES_32 BYTES_64 ":", "32, 48 or 64");
	refused(secret_parse_dhchap, "DHHC-1:00: " BYTES_32 ":", "not base64");
	refused(secret_parse_dhchap, "DHHC-1:00:" BYTES_48 "AAAA:", "not base64");
	refused(secret_parse_dhchap, "DHHC-1:00:" BYTES_32 ":x", "after its last colon");
	refused(secret_parse_dhchap,
		"DHHC-1:00:BAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh+KfiaR:", "checksum");
	refused(secret_parse_tls, "DHHC-1:00:" BYTES_32 ":", "gen-tls-key");
	refused(secret_parse_tls, "NVMeTLSkey-1:03:" BYTES_32 ":", "second field");
	refused(secret_parse_tls, "NVMeTLSkey-1:00:" BYTES_64 ":", "32 or 48");
	refused(secret_parse_tls, "NVMeTLSkey-1:01:" BYTES_48 ":", "not that of the hash");
	refused(secret_parse_tls, "NVMeTLSkey-1:02:" BYTES_32 ":", "not that of the hash");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(keys_give_their_bytes),
		cmocka_unit_test(mistakes_are_named),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
