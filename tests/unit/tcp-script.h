/* Composes what a target would send, for the tests and the fuzzer of the TCP transport. */
#pragma once

#include <isa-l/crc.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "wire/tcp.h"

/* Starts zeroed. */
struct script {
	uint8_t *bytes;
	size_t length, capacity;
	bool header_digest, data_digest;
	unsigned padding; /* between the header and the data of C2HData */
};

/* Byte number offset of the data of command cid, in either direction. */
static inline uint8_t pattern(uint16_t cid, uint32_t offset)
{
	return (uint8_t)(((offset + cid * 7919U) * 2654435761U) >> 23);
}

#define HEADER_SIZE 24 /* of all but the greeting */

static inline uint32_t script_crc32c(const void *bytes, size_t length)
{
	return ~crc32_iscsi((unsigned char *)bytes, (int)length, UINT32_MAX);
}

static inline void put_digest(uint8_t *bytes, size_t length)
{
	__le32 digest = htole32(script_crc32c(bytes, length));

	memcpy(bytes + length, &digest, sizeof(digest));
}

static inline uint8_t *extend(struct script *script, size_t length)
{
	if (script->length + length >= script->capacity) {
		script->capacity = 2 * (script->length + length) + 1;

		uint8_t *bytes = realloc(script->bytes, script->capacity);

		if (!bytes)
			abort();
		script->bytes = bytes;
	}
	script->length += length;
	return memset(script->bytes + script->length - length, 0, length);
}

/* This and the like append, and return where: a pointer that is valid until the next call. */
static inline uint8_t *script_bytes(struct script *script, const void *bytes, size_t length)
{
	return memcpy(extend(script, length), bytes, length);
}

static inline uint8_t *script_icreq(struct script *script, unsigned cpda, uint32_t max_h2c_data)
{
	const struct pdu_ic pdu = {
		.header = {.type = PDU_ICRESP, .hlen = sizeof(pdu), .plen = htole32(sizeof(pdu))},
		.pda = cpda,
		.digests = (script->header_digest ? IC_HEADER_DIGEST : 0) |
			   (script->data_digest ? IC_DATA_DIGEST : 0),
		.limit = htole32(max_h2c_data),
	};

	return script_bytes(script, &pdu, sizeof(pdu));
}

static inline unsigned head_size(const struct script *script)
{
	return HEADER_SIZE + (script->header_digest ? PDU_DIGEST_SIZE : 0);
}

/* Leaves room for rest bytes after the header. */
static inline uint8_t *add_pdu(struct script *script, void *pdu, size_t rest)
{
	struct pdu_header *header = pdu;
	uint8_t *bytes = extend(script, head_size(script) + rest);

	header->hlen = HEADER_SIZE;
	header->flags |= script->header_digest ? PDU_FLAG_HEADER_DIGEST : 0;
	header->plen = htole32(head_size(script) + rest);
	memcpy(bytes, pdu, HEADER_SIZE);
	if (script->header_digest)
		put_digest(bytes, HEADER_SIZE);
	return bytes;
}

static inline uint8_t *script_response(struct script *script, uint16_t cid, uint16_t status)
{
	struct pdu_response pdu = {
		.header.type = PDU_RESPONSE,
		.cqe = {.result = htole64(cid + 1U),
			.cid = htole16(cid),
			.status = htole16(status << 1)},
	};

	return add_pdu(script, &pdu, 0);
}

static inline uint8_t *script_r2t(struct script *script, uint16_t cid, uint16_t tag,
				  uint32_t offset, uint32_t length)
{
	struct pdu_data pdu = {
		.header.type = PDU_R2T,
		.cid = htole16(cid),
		.ttag = htole16(tag),
		.offset = htole32(offset),
		.length = htole32(length),
	};

	return add_pdu(script, &pdu, 0);
}

static inline uint8_t *script_data(struct script *script, uint16_t cid, uint32_t offset,
				   uint32_t length, unsigned flags)
{
	unsigned start = head_size(script) + script->padding;
	struct pdu_data pdu = {
		.header = {.type = PDU_C2H_DATA,
			   .flags = flags | (script->data_digest ? PDU_FLAG_DATA_DIGEST : 0),
			   .pdo = start},
		.cid = htole16(cid),
		.offset = htole32(offset),
		.length = htole32(length),
	};
	uint8_t *bytes =
		add_pdu(script, &pdu,
			script->padding + length + (script->data_digest ? PDU_DIGEST_SIZE : 0));

	for (uint32_t i = 0; i < length; i++)
		bytes[start + i] = pattern(cid, offset + i);
	if (script->data_digest)
		put_digest(bytes + start, length);
	return bytes;
}

static inline uint8_t *script_termination(struct script *script, uint16_t fault)
{
	const struct pdu_term pdu = {
		.header = {.type = PDU_C2H_TERM, .hlen = sizeof(pdu), .plen = htole32(sizeof(pdu))},
		.fes = htole16(fault),
	};

	return script_bytes(script, &pdu, sizeof(pdu));
}

/* Sets one byte of the header of a PDU other than the greeting, and mends its header digest. */
static inline void script_alter(const struct script *script, uint8_t *pdu, unsigned at,
				uint8_t value)
{
	pdu[at] = value;
	if (script->header_digest)
		put_digest(pdu, HEADER_SIZE);
}
