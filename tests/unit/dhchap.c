/*
 * The host against a controller that shares no code with it: offsets instead of structs, plain
 * modular arithmetic instead of key objects, and keys that nvme-cli has transformed.
 */
#include <errno.h>
#include <openssl/bn.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#include "base/text.h"
#include "config/secret.h"
#include "nvme/auth/dhchap.h"

#define HOST_NQN "nqn.2026-01.com.example:host"
#define DISK_NQN "nqn.2026-01.com.example:disk"

/* The bytes 0, 1, 2 and so on. */
#define BYTES_32 "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh+KfiaR:"
#define BYTES_48 "AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8gISIjJCUmJygpKissLS4vcSEgBQ==:"
#define BYTES_64                                                                               \
	"AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8gISIjJCUmJygpKissLS4vMDEyMzQ1Njc4OTo7PD0+" \
	"P4zODhA=:"

struct key {
	const char *configured;
	const char *transformed; /* by nvme gen-dhchap-key --secret --hmac --nqn */
};

static const struct key host_keys[] = {
	{"DHHC-1:00:" BYTES_32, "DHHC-1:00:" BYTES_32},
	{"DHHC-1:01:" BYTES_32, "DHHC-1:01:K5uW9KbLhwtF20qfu4BvbVIB+bsIuHF5ykR+P93nO6M4scP9:"},
	{"DHHC-1:02:" BYTES_48,
	 "DHHC-1:02:Z9YMVBvAku36Kdv2Ki1yO2ArEC/cuMAqdYqRYcYS+pmRh5PcE3NxuhhuYkrv90blul35Jw==:"},
	{"DHHC-1:03:" BYTES_64, "DHHC-1:03:XdTV+3fdmk3wTrSGtEyj3PFiHR1PJ68ZP1XSIGM+"
				"9tktfK1tjwMnhjDqKrjHvVNa3X0h22bIslRBDsPk74IbsYWv9JY=:"},
};
static const struct key controller_key = {
	"DHHC-1:02:" BYTES_48,
	"DHHC-1:02:TibbxgDjIDPJUsBSuL2QPiI5EgEhJQ2f/B1sUipVs2SMN/Vojq0A4xZYBP+WY4N+5VzqlA==:"};

struct run {
	/* The setting. */
	unsigned hash, group, key;
	bool mutual, short_value;
	const char *wrong_host_key, *wrong_controller_key;
	void (*spoil_challenge)(struct run *run, uint8_t *message);
	void (*spoil_success)(struct run *run, uint8_t *message);
	unsigned offset, value; /* for those two */

	/* The controller's state. */
	const EVP_MD *digest;
	size_t hash_size, value_size;
	BIGNUM *prime, *exponent;
	uint8_t transaction[2], challenge[64], shared[1024], proof[64];
	bool replied, host_proved;

	/* The outcome. */
	bool success2, value_had_zero;
	unsigned failure2;
	uint32_t sequence;
	char why[256];
};

static const uint8_t first_sequence[4] = {0x11, 0x22, 0x33, 0x44};

static void choose_group(struct run *run)
{
	static const char *const names[] = {"ffdhe2048", "ffdhe3072", "ffdhe4096", "ffdhe6144",
					    "ffdhe8192"};
	EVP_PKEY_CTX *context = EVP_PKEY_CTX_new_from_name(NULL, "DH", NULL);
	EVP_PKEY *group = NULL;

	assert_int_equal(EVP_PKEY_paramgen_init(context), 1);
	assert_int_equal(EVP_PKEY_CTX_set_group_name(context, names[run->group - 1]), 1);
	assert_int_equal(EVP_PKEY_paramgen(context, &group), 1);
	assert_int_equal(EVP_PKEY_get_bn_param(group, "p", &run->prime), 1);
	assert_true(BN_hex2bn(&run->exponent, run->short_value ? "7b" : "123456789abcdef"));
	run->value_size = (size_t)BN_num_bytes(run->prime);
	EVP_PKEY_free(group);
	EVP_PKEY_CTX_free(context);
}

/* Returns the length that the result would have without leading zeros. */
static size_t power(struct run *run, const uint8_t *base, size_t length, uint8_t *result)
{
	BIGNUM *number = BN_bin2bn(base, (int)length, NULL);
	BN_CTX *context = BN_CTX_new();

	assert_true(BN_mod_exp(number, number, run->exponent, run->prime, context));
	assert_true(BN_bn2binpad(number, result, (int)run->value_size) > 0);
	length = (size_t)BN_num_bytes(number);
	BN_CTX_free(context);
	BN_free(number);
	return length;
}

static void respond(struct run *run, const char *key_text, const uint8_t *challenge,
		    const uint8_t *sequence, const char *names, size_t length, uint8_t *response)
{
	uint8_t input[256], hashed[64];
	struct secret key;
	const char *why;
	size_t size = run->hash_size;

	assert_int_equal(secret_parse_dhchap(&key, key_text, &why), 0);
	memcpy(input, challenge, size);
	if (run->group) {
		assert_true(
			EVP_Digest(run->shared, run->value_size, hashed, NULL, run->digest, NULL));
		assert_non_null(HMAC(run->digest, hashed, (int)size, challenge, size, input, NULL));
	}
	memcpy(input + size, sequence, 4);
	memcpy(input + size + 4, run->transaction, 2);
	input[size + 6] = 0;
	memcpy(input + size + 7, names, length);
	assert_non_null(HMAC(run->digest, key.bytes, (int)key.length, input, size + 7 + length,
			     response, NULL));
}

static void take_reply(struct run *run, const uint8_t *message, size_t length)
{
	static const char host[] = "HostHost" HOST_NQN "\0" DISK_NQN;
	static const char controller[] = "Controller" DISK_NQN "\0" HOST_NQN;
	const uint8_t *challenge = message + 16 + run->hash_size,
		      *value = challenge + run->hash_size;
	uint8_t expected[64];

	assert_int_equal(length, 16 + 2 * run->hash_size + run->value_size);
	assert_int_equal(message[6], run->hash_size);
	assert_int_equal(message[8], run->mutual);
	assert_int_equal(message[10] | message[11] << 8, run->value_size);
	run->sequence =
		message[12] | message[13] << 8 | message[14] << 16 | (uint32_t)message[15] << 24;
	assert_int_equal(run->sequence != 0, run->mutual);
	if (run->group) {
		run->value_had_zero = !value[0];
		power(run, value, run->value_size, run->shared);
	}
	respond(run, run->wrong_host_key ? run->wrong_host_key : host_keys[run->key].transformed,
		run->challenge, first_sequence, host, sizeof(host) - 1, expected);
	run->host_proved = memcmp(expected, message + 16, run->hash_size) == 0;
	respond(run,
		run->wrong_controller_key ? run->wrong_controller_key : controller_key.transformed,
		challenge, message + 12, controller, sizeof(controller) - 1, run->proof);
	run->replied = true;
}

static void take(struct run *run, const uint8_t *message, size_t length)
{
	unsigned kind = message[0] << 8 | message[1];

	assert_false(run->success2 || run->failure2);
	if (kind == 0x0000) {
		assert_int_equal(length, 72);
		assert_memory_equal(message + 6, "\0\1\1\0\3\6\1\2\3", 9);
		assert_memory_equal(message + 42, "\0\1\2\3\4\5", 6);
		memcpy(run->transaction, message + 4, 2);
	}
	assert_memory_equal(message + 4, run->transaction, 2);
	if (kind == 0x0102) {
		take_reply(run, message, length);
	} else if (kind == 0x0104) {
		assert_int_equal(length, 16);
		run->success2 = true;
	} else if (kind == 0x00f0) {
		assert_int_equal(length, 8);
		assert_int_equal(message[6], 1);
		run->failure2 = message[7];
	} else {
		assert_int_equal(kind, 0x0000);
	}
}

static void give_failure1(struct run *run, uint8_t *message)
{
	message[0] = 0;
	message[1] = 0xf1;
	message[6] = 1;
	message[7] = run->value ? run->value : 1;
}

static void give_challenge(struct run *run, uint8_t *message)
{
	uint8_t *value = message + 16 + run->hash_size;
	size_t length = run->value_size;

	memset(run->challenge, 0xc1, sizeof(run->challenge));
	message[1] = 1;
	message[8] = run->hash;
	message[9] = run->group;
	memcpy(message + 12, first_sequence, 4);
	memcpy(message + 16, run->challenge, run->hash_size);
	if (run->group) {
		size_t significant = power(run, (const uint8_t[]){2}, 1, value);

		if (run->short_value) {
			memmove(value, value + length - significant, significant);
			length = significant;
		}
	}
	message[10] = length & 0xff;
	message[11] = length >> 8;
	if (run->spoil_challenge)
		run->spoil_challenge(run, message);
}

static void give(struct run *run, uint8_t *message)
{
	message[0] = 1;
	memcpy(message + 4, run->transaction, 2);
	message[6] = run->hash_size;
	if (!run->replied) {
		give_challenge(run, message);
	} else if (!run->host_proved) {
		give_failure1(run, message);
	} else {
		message[1] = 3;
		message[8] = run->mutual;
		if (run->mutual)
			memcpy(message + 16, run->proof, run->hash_size);
		if (run->spoil_success)
			run->spoil_success(run, message);
	}
}

static const struct nexus_config nexus = {.nqn = DISK_NQN, .hostnqn = HOST_NQN};

static bool authenticate(struct run *run)
{
	struct path_config path = {0};
	struct dhchap *exchange;
	struct dhchap_step step;

	text_copy(path.dhchap_secret, CONFIG_SECRET_SIZE, host_keys[run->key].configured);
	if (run->mutual)
		text_copy(path.dhchap_ctrl_secret, CONFIG_SECRET_SIZE, controller_key.configured);
	run->digest = run->hash == 1 ? EVP_sha256() : run->hash == 2 ? EVP_sha384() : EVP_sha512();
	run->hash_size = (size_t)EVP_MD_get_size(run->digest);
	if (run->group)
		choose_group(run);
	assert_int_equal(dhchap_new(&exchange, &nexus, &path), 0);
	memset(&path, 0, sizeof(path));
	for (int steps = 0;; steps++) {
		assert_true(steps < 6);
		step = dhchap_step(exchange);
		if (step.action == DHCHAP_SEND)
			take(run, step.message, step.length);
		else if (step.action == DHCHAP_RECEIVE)
			give(run, step.message);
		else
			break;
	}
	if (step.action == DHCHAP_FAILED)
		text_copy(run->why, sizeof(run->why), step.why);
	dhchap_free(exchange);
	BN_free(run->prime);
	BN_free(run->exponent);
	return step.action == DHCHAP_DONE;
}

static void expect_success(struct run *run)
{
	if (!authenticate(run))
		fail_msg("hash %u, group %u, key %u: %s", run->hash, run->group, run->key,
			 run->why);
	assert_true(run->host_proved);
	assert_int_equal(run->success2, run->mutual);
}

static void expect_failure(struct run run, unsigned failure2, const char *words)
{
	assert_false(authenticate(&run));
	assert_false(run.success2);
	assert_int_equal(run.failure2, failure2);
	if (strncmp(run.why, "authentication failed: ", 23) != 0 || !strstr(run.why, words))
		fail_msg("\"%s\" lacks \"%s\"", run.why, words);
}

static void every_hash_and_group_works(void **state)
{
	for (unsigned hash = 1; hash <= 3; hash++)
		for (unsigned group = 0; group <= 5; group++)
			for (int mutual = 0; mutual < 2; mutual++)
				expect_success(&(struct run){
					.hash = hash, .group = group, .mutual = mutual});
}

static void every_transform_works_with_every_hash(void **state)
{
	for (unsigned hash = 1; hash <= 3; hash++)
		for (unsigned key = 0; key < ARRAY_SIZE(host_keys); key++)
			expect_success(&(struct run){.hash = hash, .key = key, .mutual = true});
}

/* Each happens once in 256 exchanges, and the host's exponent is not ours to choose. */
static void leading_zeros_are_kept(void **state)
{
	bool in_secret = false, in_value = false;

	for (int tries = 0; !in_secret || !in_value; tries++) {
		struct run run = {.hash = 1, .group = 1, .short_value = true};

		assert_true(tries < 10000);
		expect_success(&run);
		in_secret |= !run.shared[0];
		in_value |= run.value_had_zero;
	}
}

static void challenges_are_never_repeated(void **state)
{
	struct run first = {.hash = 1, .mutual = true}, second = first;

	expect_success(&first);
	expect_success(&second);
	assert_int_equal(second.sequence, first.sequence == UINT32_MAX ? 1 : first.sequence + 1);
	assert_memory_not_equal(first.proof, second.proof, 32);
}

static void a_wrong_host_key_is_named(void **state)
{
	struct run run = {.hash = 2, .group = 1, .wrong_host_key = "DHHC-1:00:" BYTES_64};

	expect_failure(run, 0, "check that dhchap_secret");
	run.mutual = true;
	expect_failure(run, 0, "has a controller key");
}

static void flip(struct run *run, uint8_t *message)
{
	message[run->offset] ^= run->value;
}

static void a_target_must_prove_itself(void **state)
{
	struct run run = {.hash = 3, .mutual = true, .wrong_controller_key = "DHHC-1:00:" BYTES_48};
	static const struct {
		unsigned offset, value, failure2;
		const char *words;
	} cases[] = {
		{8, 1, 1, "did not prove itself"},       {6, 64, 6, "did not prove itself"},
		{16 + 63, 1, 1, "did not prove itself"}, {1, 7, 7, "out of turn"},
		{5, 1, 6, "another transaction"},
	};

	expect_failure(run, 1, "dhchap_ctrl_secret");
	run.wrong_controller_key = NULL;
	run.spoil_success = flip;
	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		run.offset = cases[i].offset;
		run.value = cases[i].value;
		expect_failure(run, cases[i].failure2, cases[i].words);
	}
}

static void a_malformed_challenge_is_refused(void **state)
{
	static const struct {
		unsigned offset, value, failure2;
		const char *words;
	} cases[] = {
		{0, 1, 7, "out of turn"},          {1, 2, 7, "out of turn"},
		{4, 1, 6, "transaction"},          {6, 16, 6, "not as long"},
		{8, 1, 4, "chose a hash"},         {8, 5, 4, "chose a hash"},
		{9, 7, 5, "group that we"},        {9, 1, 6, "without a group"},
		{11, 1, 6, "value is invalid"},    {10, 1, 6, "value is invalid"},
		{11, 0xfe, 6, "value is invalid"},
	};

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
		expect_failure((struct run){.hash = 1,
					    .group = 1,
					    .spoil_challenge = flip,
					    .offset = cases[i].offset,
					    .value = cases[i].value},
			       cases[i].failure2, cases[i].words);
}

/* Values 0 to 4 give 0, 1, p - 1, p and p + 1. */
static void give_weak_value(struct run *run, uint8_t *message)
{
	BIGNUM *number = run->value < 2 ? BN_new() : BN_dup(run->prime);

	assert_true(BN_add_word(number, run->value));
	if (run->value >= 2)
		assert_true(BN_sub_word(number, 3));
	assert_true(BN_bn2binpad(number, message + 16 + run->hash_size, (int)run->value_size) > 0);
	BN_free(number);
}

static void weak_public_values_are_refused(void **state)
{
	for (unsigned value = 0; value < 5; value++)
		expect_failure((struct run){.hash = 1,
					    .group = 2,
					    .value = value,
					    .spoil_challenge = give_weak_value},
			       6, "value is invalid");
}

static void failure1_is_put_into_words(void **state)
{
	static const char *const words[] = {"hostnqn", "DH-HMAC-CHAP", "concatenation", "hash",
					    "group",   "malformed",    "not expect",    "unknown"};

	for (unsigned i = 0; i < ARRAY_SIZE(words); i++)
		expect_failure(
			(struct run){.hash = 1, .value = i + 1, .spoil_challenge = give_failure1},
			0, words[i]);
}

static void a_bad_secret_starts_nothing(void **state)
{
	static const struct path_config paths[] = {
		{.dhchap_secret = "DHHC-1:00:AAAA:"},
		{.dhchap_ctrl_secret = "DHHC-1:00:" BYTES_32},
		{.dhchap_secret = "DHHC-1:00:" BYTES_32, .dhchap_ctrl_secret = "password"},
	};
	struct dhchap *exchange;

	for (size_t i = 0; i < ARRAY_SIZE(paths); i++)
		assert_int_equal(dhchap_new(&exchange, &nexus, &paths[i]), -EINVAL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(every_hash_and_group_works),
		cmocka_unit_test(every_transform_works_with_every_hash),
		cmocka_unit_test(leading_zeros_are_kept),
		cmocka_unit_test(challenges_are_never_repeated),
		cmocka_unit_test(a_wrong_host_key_is_named),
		cmocka_unit_test(a_target_must_prove_itself),
		cmocka_unit_test(a_malformed_challenge_is_refused),
		cmocka_unit_test(weak_public_values_are_refused),
		cmocka_unit_test(failure1_is_put_into_words),
		cmocka_unit_test(a_bad_secret_starts_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
