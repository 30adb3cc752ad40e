/* The arithmetic of DH-HMAC-CHAP, all of it OpenSSL's. A failure inside OpenSSL is -EIO. */
#pragma once

#include "config/secret.h"
#include "wire/auth.h"

#define AUTH_HASH_MAX 64
#define AUTH_VALUE_MAX 1024

/* In bytes; 0 for an unknown ID, and for the null group. */
unsigned auth_hash_size(unsigned hash);
unsigned auth_group_size(unsigned group);

/* What the two responses of one exchange have in common. */
struct auth_session {
	enum auth_hash hash;
	uint16_t transaction;
	bool augmented;
	uint8_t key[AUTH_HASH_MAX]; /* if augmented: the hash of the shared secret */
};

/*
 * Makes a key pair, stores its public value (auth_group_size bytes) and augments the session.
 * -EPROTO if the peer's value is not acceptable.
 */
int auth_agree(struct auth_session *session, enum auth_group group, const uint8_t *peer_value,
	       size_t peer_length, uint8_t *own_value);

/* A side that proves itself. */
struct auth_prover {
	const char *role; /* "HostHost" or "Controller" */
	const struct secret *secret;
	const char *nqn, *peer_nqn;
};

/* challenge and response are auth_hash_size bytes. */
int auth_respond(const struct auth_session *session, const struct auth_prover *prover,
		 const uint8_t *challenge, uint32_t sequence, uint8_t *response);
