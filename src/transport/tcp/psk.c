#include "transport/tcp/psk.h"

#include <errno.h>
#include <openssl/core_names.h>
#include <openssl/evp.h>
#include <openssl/kdf.h>
#include <string.h>

#include "base/text.h"

#define CONTEXT_MAX 255

typedef bool derive_fn(uint8_t *out, const uint8_t *key, unsigned length, const char *label,
		       const char *context);

static const char *hash_name(unsigned length)
{
	return length == 32 ? "SHA256" : "SHA384";
}

static bool run_kdf(const char *name, const OSSL_PARAM *parameters, uint8_t *out, unsigned length)
{
	EVP_KDF *kdf = EVP_KDF_fetch(NULL, name, NULL);
	EVP_KDF_CTX *context = kdf ? EVP_KDF_CTX_new(kdf) : NULL;
	bool done = context && EVP_KDF_derive(context, out, length, parameters) == 1;

	EVP_KDF_CTX_free(context);
	EVP_KDF_free(kdf);
	return done;
}

/* libnvme before 1.16: a little-endian length, and no lengths before the label and the context. */
static bool derive_compat(uint8_t *out, const uint8_t *key, unsigned length, const char *label,
			  const char *context)
{
	char info[2 + sizeof("tls13 nvme-tls-psk") + CONTEXT_MAX] = {(char)length, 0};

	text_format(info + 2, sizeof(info) - 2, "tls13 %s%s", label, context);

	const OSSL_PARAM parameters[] = {
		OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, (char *)hash_name(length),
						 0),
		OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_KEY, (void *)key, length),
		OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_INFO, info, 2 + strlen(info + 2)),
		OSSL_PARAM_construct_end(),
	};

	return run_kdf(OSSL_KDF_NAME_HKDF, parameters, out, length);
}

/* HKDF-Expand-Label(HKDF-Extract(0, key), label, context, length), as RFC 8446 defines it. */
static bool derive_standard(uint8_t *out, const uint8_t *key, unsigned length, const char *label,
			    const char *context)
{
	char *hash = (char *)hash_name(length), prefix[] = "tls13 ";
	int extract_only = EVP_KDF_HKDF_MODE_EXTRACT_ONLY;
	int expand_only = EVP_KDF_HKDF_MODE_EXPAND_ONLY;
	uint8_t extracted[PSK_MAX_LENGTH];
	const OSSL_PARAM extract[] = {
		OSSL_PARAM_construct_int(OSSL_KDF_PARAM_MODE, &extract_only),
		OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, hash, 0),
		OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_KEY, (void *)key, length),
		OSSL_PARAM_construct_end(),
	};
	const OSSL_PARAM expand[] = {
		OSSL_PARAM_construct_int(OSSL_KDF_PARAM_MODE, &expand_only),
		OSSL_PARAM_construct_utf8_string(OSSL_KDF_PARAM_DIGEST, hash, 0),
		OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_KEY, extracted, length),
		OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_PREFIX, prefix, strlen(prefix)),
		OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_LABEL, (void *)label,
						  strlen(label)),
		OSSL_PARAM_construct_octet_string(OSSL_KDF_PARAM_DATA, (void *)context,
						  strlen(context)),
		OSSL_PARAM_construct_end(),
	};
	bool done = run_kdf(OSSL_KDF_NAME_HKDF, extract, extracted, length) &&
		    run_kdf(OSSL_KDF_NAME_TLS1_3_KDF, expand, out, length);

	OPENSSL_cleanse(extracted, sizeof(extracted));
	return done;
}

/* What a version 1 identity ends in, so that a target can tell a host's keys apart. */
static bool make_digest(char digest[PSK_DIGEST_SIZE], const uint8_t *retained, unsigned length,
			const struct nexus_config *nexus)
{
	char text[sizeof(*nexus) + sizeof("NVMe-over-Fabrics")];
	uint8_t mac[PSK_MAX_LENGTH];

	text_format(text, sizeof(text), "%s %s NVMe-over-Fabrics", nexus->hostnqn, nexus->nqn);
	if (!EVP_Q_mac(NULL, "HMAC", NULL, hash_name(length), NULL, retained, length,
		       (const uint8_t *)text, strlen(text), mac, sizeof(mac), NULL))
		return false;
	EVP_EncodeBlock((uint8_t *)digest, mac, (int)length);
	return true;
}

static bool derive_from_retained(struct psk *psk, const uint8_t *retained,
				 const struct nexus_config *nexus, int version, derive_fn *derive)
{
	unsigned hash = psk->length == 32 ? 1 : 2;
	char digest[PSK_DIGEST_SIZE] = "", context[sizeof("01 ") + PSK_DIGEST_SIZE];

	if (version && !make_digest(digest, retained, psk->length, nexus))
		return false;
	text_format(psk->identity, sizeof(psk->identity), "NVMe%dR%02u %s %s%s%s", version, hash,
		    nexus->hostnqn, nexus->nqn, version ? " " : "", digest);
	text_format(context, sizeof(context), "%02u %s", hash, digest);
	return derive(psk->key, retained, psk->length, "nvme-tls-psk",
		      version ? context : psk->identity);
}

bool psk_fits_version_0(const struct nexus_config *nexus)
{
	return strlen("NVMe0R01  ") + strlen(nexus->hostnqn) + strlen(nexus->nqn) <= CONTEXT_MAX;
}

int psk_derive(struct psk *psk, const struct secret *configured, const struct nexus_config *nexus,
	       int version, bool compat, const char **why)
{
	derive_fn *derive = compat ? derive_compat : derive_standard;
	uint8_t retained[PSK_MAX_LENGTH];

	if (!version && !psk_fits_version_0(nexus)) {
		*why = "the two NQNs are too long for identity version 0; set tls_identity to 1";
		return -ENAMETOOLONG;
	}
	psk->length = configured->length;
	/* A key that names no hash is retained as it is. */
	memcpy(retained, configured->bytes, psk->length);

	bool done = (!configured->hash ||
		     derive(retained, configured->bytes, psk->length, "HostNQN", nexus->hostnqn)) &&
		    derive_from_retained(psk, retained, nexus, version, derive);

	OPENSSL_cleanse(retained, sizeof(retained));
	if (done)
		return 0;
	*why = "OpenSSL cannot derive a key from it; check that it offers HKDF and TLS13-KDF";
	return -ENOTSUP;
}
