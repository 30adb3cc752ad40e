/* TLS identities and keys, against the values that other projects publish. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <errno.h>
#include <openssl/crypto.h>
#include <string.h>

#include "base/text.h"
#include "transport/tcp/psk.h"

#define KEY_256 "NVMeTLSkey-1:01:VRLbtnN9AQb2WXW3c9+wEf/DRLz0QuLdbYvEhwtdWwNf9LrZ:"
#define KEY_384                                                        \
	"NVMeTLSkey-1:02:VRLbtnN9AQb2WXW3c9+wEf/DRLz0QuLdbYvEhwtdWwP/" \
	"w0S89ELi3W2LxIcLXVsDn8kXZQ==:"

static struct secret parsed(const char *text)
{
	struct secret secret;
	const char *why;

	assert_int_equal(secret_parse_tls(&secret, text, &why), 0);
	return secret;
}

/* A key that names no hash, and so is retained as it is. */
static struct secret retained(const char *hex)
{
	struct secret secret = {0};
	size_t length;

	assert_true(OPENSSL_hexstr2buf_ex(secret.bytes, sizeof(secret.bytes), &length, hex, 0));
	secret.length = length;
	return secret;
}

static void expect(struct secret secret, const struct nexus_config *nexus, int version,
		   const char *identity, const char *key)
{
	struct psk psk;
	char hex[2 * PSK_MAX_LENGTH + 1];
	const char *why;

	assert_int_equal(psk_derive(&psk, &secret, nexus, version, false, &why), 0);
	assert_string_equal(psk.identity, identity);
	text_hex(hex, psk.key, psk.length);
	if (key)
		assert_string_equal(hex, key);
}

/* From test/psk.c of libnvme (commit 03297d8b). The digest depends on the retained key. */
static void retained_key_matches_libnvme(void **state)
{
	const struct nexus_config nexus = {.hostnqn = "nqn.psk-test-host",
					   .nqn = "nqn.psk-test-subsys"};

	expect(parsed(KEY_256), &nexus, 1,
	       "NVMe1R01 nqn.psk-test-host nqn.psk-test-subsys "
	       "iSbjiStwJ/1TrTvDlt2fjFmzvsytOJelidNnA+X5lEU=",
	       NULL);
	expect(parsed(KEY_384), &nexus, 1,
	       "NVMe1R02 nqn.psk-test-host nqn.psk-test-subsys "
	       "QhW2+Rp6RzHlNtCslyRxMnwJ11tKKhz8JCAQpQ+XUD8f9td1VeH5h53yz2wKJG1a",
	       NULL);
}

/* Input, digest and TLS key from Linux's drivers/nvme/common/tests/auth_kunit.c (7fe6ac15). */
static void version_1_key_matches_linux(void **state)
{
	const struct nexus_config nexus = {.hostnqn = "hostnqn", .nqn = "subsysnqn"};

	expect(retained("1733c59fa7f48fcf37f5f26fc4ff0268ad4f78e030f4f3b0bfd1d47e7bb1447a"), &nexus,
	       1, "NVMe1R01 hostnqn subsysnqn OldoKuTfKddMuyCznAZojkWD7P4D9/AtzDzLimtOxqI=",
	       "3c17da628474a04d2247c4cab47968c915388193f7c071bd9489cc3666cd7cc8");
	expect(retained("f14b2dd3234c459694d3bc63f8968bd6b37c2c6de849e22e"
			"118749001ce4bbe8640b9e3a748cb11ce4b1d71d359cce39"),
	       &nexus, 1,
	       "NVMe1R02 hostnqn subsysnqn "
	       "cffMWk8TSS7HOQebjgYEIkrPrjWPV4JE5cdPB8WhEvY4JBW5YynKyv66XscN4A9n",
	       "2774753233537b3fa50eb7d16a8e43457d85f4906c005b22"
	       "36616c5d80939d0898fff15bb8b77119d2be0aac423e7590");
}

/*
 * The identity is from SPDK's test/unit/lib/nvmf/tcp.c/tcp_ut.c (commit 3230130e), which gives no
 * key. This one is ours, from two runs of "openssl kdf HKDF" with the info laid out as SPDK does.
 */
static void version_0_matches_spdk(void **state)
{
	const struct nexus_config nexus = {.hostnqn = "nqn.2016-06.io.spdk:host1",
					   .nqn = "nqn.2016-06.io.spdk:cnode1"};

	expect(parsed(KEY_256), &nexus, 0,
	       "NVMe0R01 nqn.2016-06.io.spdk:host1 nqn.2016-06.io.spdk:cnode1",
	       "f68998173a208526b3e5b21ccca3f7d87c6d229af58bc59a04cc29459caa4ae8");
}

/* The identity is from libnvme's test/psk.c. The key is from two runs of "openssl kdf HKDF". */
static void compat_key_matches_libnvme(void **state)
{
	const struct nexus_config nexus = {.hostnqn = "nqn.psk-test-host",
					   .nqn = "nqn.psk-test-subsys"};
	const struct secret secret = parsed(KEY_256);
	char hex[2 * PSK_MAX_LENGTH + 1];
	struct psk psk;
	const char *why;

	assert_int_equal(psk_derive(&psk, &secret, &nexus, 1, true, &why), 0);
	assert_string_equal(psk.identity, "NVMe1R01 nqn.psk-test-host nqn.psk-test-subsys "
					  "66GuqV08TsAGII39teWUfwQwizjv06Jy8jOcX3NAAzM=");
	text_hex(hex, psk.key, psk.length);
	assert_string_equal(hex,
			    "b9f5ab2a41ba6e72a23a12066302a2f775fa6c0942c8e0b18ca8ac07edf305e2");
}

static void long_names_need_version_1(void **state)
{
	const struct secret secret = parsed(KEY_384);
	struct nexus_config nexus = {0};
	struct psk psk;
	const char *why;

	memset(nexus.hostnqn, 'h', CONFIG_NQN_SIZE - 1);
	memset(nexus.nqn, 's', 22);
	assert_int_equal(psk_derive(&psk, &secret, &nexus, 0, false, &why), 0);
	assert_int_equal(strlen(psk.identity), 255);
	nexus.nqn[22] = 's';
	assert_int_equal(psk_derive(&psk, &secret, &nexus, 0, false, &why), -ENAMETOOLONG);
	memset(nexus.nqn, 's', CONFIG_NQN_SIZE - 1);
	assert_int_equal(psk_derive(&psk, &secret, &nexus, 1, false, &why), 0);
	assert_int_equal(strlen(psk.identity), 9 + 2 * CONFIG_NQN_SIZE + 64);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(retained_key_matches_libnvme),
		cmocka_unit_test(version_1_key_matches_linux),
		cmocka_unit_test(version_0_matches_spdk),
		cmocka_unit_test(compat_key_matches_libnvme),
		cmocka_unit_test(long_names_need_version_1),
	};

	return cmocka_run_group_tests(tests, NULL, NULL) != 0;
}
