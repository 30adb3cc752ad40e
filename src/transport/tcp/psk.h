/* From a configured key to the identity and key that TLS uses (NVMe TCP Transport, 3.6.1). */
#pragma once

#include "config/config.h"
#include "config/secret.h"

#define PSK_MAX_LENGTH 48
#define PSK_DIGEST_SIZE 65 /* 48 bytes in base64, and a NUL */

/* A secret: whoever holds one wipes it. */
struct psk {
	char identity[sizeof("NVMe1R01") + CONFIG_NQN_SIZE + CONFIG_NQN_SIZE + PSK_DIGEST_SIZE];
	uint8_t key[PSK_MAX_LENGTH];
	unsigned length; /* 32 goes with SHA-256 and 48 with SHA-384, in the cipher suite too */
};

/*
 * version is that of the identity, 0 or 1. compat chooses the derivation of libnvme before 1.16.
 * On failure *why is a string constant.
 */
int psk_derive(struct psk *psk, const struct secret *configured, const struct nexus_config *nexus,
	       int version, bool compat, const char **why);
/* Version 0 cannot take an identity of more than 255 bytes. */
bool psk_fits_version_0(const struct nexus_config *nexus);
