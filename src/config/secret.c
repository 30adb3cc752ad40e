/* A key reads PREFIX:HH:BASE64: where the base64 holds the key and its little-endian CRC-32. */
#include "config/secret.h"

#include <endian.h>
#include <errno.h>
#include <isa-l/crc.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <string.h>

#define CRC_SIZE 4
#define ENCODED_MAX 92 /* 64 + CRC_SIZE bytes */
#define DECODED_MAX (ENCODED_MAX / 4 * 3)

static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

struct form {
	const char *prefix;
	unsigned last_hash, longest;
	const char *wrong_prefix, *wrong_hash, *wrong_length;
};

static const struct form dhchap_form = {
	.prefix = "DHHC-1:",
	.last_hash = 3,
	.longest = 64,
	.wrong_prefix = "it does not begin with \"DHHC-1:\"; nvme gen-dhchap-key makes one",
	.wrong_hash = "its second field is not 00, 01, 02 or 03",
	.wrong_length = "it does not hold 32, 48 or 64 bytes; was it cut short?",
};

static const struct form tls_form = {
	.prefix = "NVMeTLSkey-1:",
	.last_hash = 2,
	.longest = 48,
	.wrong_prefix = "it does not begin with \"NVMeTLSkey-1:\"; nvme gen-tls-key makes one",
	.wrong_hash = "its second field is not 00, 01 or 02",
	.wrong_length = "it does not hold 32 or 48 bytes; was it cut short?",
};

/* Returns why the text is no key, or NULL. */
static const char *decode(struct secret *secret, const struct form *form, const char *text,
			  uint8_t decoded[DECODED_MAX])
{
	if (strncmp(text, form->prefix, strlen(form->prefix)) != 0)
		return form->wrong_prefix;
	text += strlen(form->prefix);
	if (text[0] != '0' || text[1] < '0' || text[1] > (int)('0' + form->last_hash) ||
	    text[2] != ':')
		return form->wrong_hash;
	secret->hash = (unsigned)(text[1] - '0');
	text += 3;

	/* EVP_DecodeBlock skips spaces, takes "=" anywhere and counts padding as data. */
	size_t digits = strspn(text, alphabet);
	size_t padding = strspn(text + digits, "=");
	size_t encoded = digits + padding;

	/* As on Linux, the last colon may be missing. */
	if (text[encoded] == ':' && text[encoded + 1])
		return "there is text after its last colon";
	if ((text[encoded] && text[encoded] != ':') || padding > 2)
		return "its third field is not base64";
	if (encoded % 4 || encoded > ENCODED_MAX)
		return form->wrong_length;

	size_t length = encoded / 4 * 3 - padding - CRC_SIZE;

	if ((length != 32 && length != 48 && length != 64) || length > form->longest)
		return form->wrong_length;
	if (EVP_DecodeBlock(decoded, (const unsigned char *)text, (int)encoded) < 0)
		return "its third field is not base64";

	uint32_t crc;

	memcpy(&crc, decoded + length, sizeof(crc));
	if (le32toh(crc) != crc32_gzip_refl(0, decoded, length))
		return "its checksum is wrong; was it mistyped?";
	memcpy(secret->bytes, decoded, length);
	secret->length = (unsigned)length;
	return NULL;
}

static int refuse(struct secret *secret, const char *reason, const char **why)
{
	OPENSSL_cleanse(secret, sizeof(*secret));
	*why = reason;
	return -EINVAL;
}

static int parse(struct secret *secret, const struct form *form, const char *text, const char **why)
{
	uint8_t decoded[DECODED_MAX];

	*secret = (struct secret){0};

	const char *reason = decode(secret, form, text, decoded);

	OPENSSL_cleanse(decoded, sizeof(decoded));
	return reason ? refuse(secret, reason, why) : 0;
}

/* Any length goes with any transform, as on the Linux and SPDK targets. */
int secret_parse_dhchap(struct secret *secret, const char *text, const char **why)
{
	return parse(secret, &dhchap_form, text, why);
}

int secret_parse_tls(struct secret *secret, const char *text, const char **why)
{
	int error = parse(secret, &tls_form, text, why);

	if (!error && secret->hash && secret->length != (secret->hash == 1 ? 32 : 48))
		return refuse(secret, "its length is not that of the hash in its second field",
			      why);
	return error;
}
