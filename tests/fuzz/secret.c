/* Input: the text of a key. Its bytes also become a key with a right checksum, which must parse. */
#include <endian.h>
#include <errno.h>
#include <isa-l/crc.h>
#include <openssl/evp.h>

#include "config/secret.h"
#include "fuzz.h"

#define TEXT_SIZE 128

static void print_key(char text[TEXT_SIZE], const char *prefix, const struct secret *secret)
{
	uint32_t crc = htole32(crc32_gzip_refl(0, secret->bytes, secret->length));
	unsigned char raw[sizeof(secret->bytes) + sizeof(crc)], encoded[96];

	memcpy(raw, secret->bytes, secret->length);
	memcpy(raw + secret->length, &crc, sizeof(crc));
	EVP_EncodeBlock(encoded, raw, (int)(secret->length + sizeof(crc)));
	snprintf(text, TEXT_SIZE, "%s:%02u:%s:", prefix, secret->hash, encoded);
}

static void parse_text(const char *text, bool tls)
{
	static const struct secret wiped;
	struct secret secret;
	const char *why = NULL;
	char printed[TEXT_SIZE];
	int error = (tls ? secret_parse_tls : secret_parse_dhchap)(&secret, text, &why);

	if (error) {
		REQUIRE(error == -EINVAL && why && memcmp(&secret, &wiped, sizeof(wiped)) == 0);
		return;
	}
	REQUIRE(secret.length == 32 || secret.length == 48 || (secret.length == 64 && !tls));
	REQUIRE(secret.hash <= (tls ? 2 : 3));

	/* Only the last colon and the spare bits of the last digit may differ. */
	print_key(printed, tls ? "NVMeTLSkey-1" : "DHHC-1", &secret);
	REQUIRE(strlen(printed) - strlen(text) <= 1);
	REQUIRE(strncmp(printed, text, strlen(printed) - 4) == 0);
}

static void parse_made_key(const uint8_t *data, size_t size)
{
	struct secret made = {.length = 32 + 16 * (size % 3), .hash = size % 4}, parsed;
	char text[TEXT_SIZE];
	const char *why;

	memcpy(made.bytes, data, min_u64(size, made.length));
	print_key(text, "DHHC-1", &made);
	REQUIRE(secret_parse_dhchap(&parsed, text, &why) == 0);
	REQUIRE(memcmp(&parsed, &made, sizeof(made)) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	char *text = fuzz_padded(data, size, size + 1);

	parse_text(text, false);
	parse_text(text, true);
	free(text);
	parse_made_key(data, size);
	return 0;
}
