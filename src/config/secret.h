/* DH-HMAC-CHAP and TLS keys, in the text formats that nvme-cli prints. */
#pragma once

#include "base/util.h"

struct secret {
	uint8_t bytes[64];
	unsigned length;
	unsigned hash; /* the key's own field: 0 none, 1 SHA-256, 2 SHA-384, 3 SHA-512 */
};

/* Each returns 0, or -EINVAL with a string constant in *why, which quotes nothing of the key. */
int secret_parse_dhchap(struct secret *secret, const char *text, const char **why); /* DHHC-1: */
int secret_parse_tls(struct secret *secret, const char *text, const char **why); /* NVMeTLSkey-1: */
