/* Admin commands that several callers send. */
#pragma once

#include "base/util.h"
#include "wire/nvme.h"

/* The low bits of an opcode give the direction of its data. */
#define OPCODE_TO_TARGET 1
#define OPCODE_FROM_TARGET 2
#define OPCODE_DIRECTION 3

#define GET_LOG_RAE (1U << 15) /* in cdw10: retain the asynchronous event */

static inline struct sqe sqe_identify(uint8_t cns, uint32_t nsid)
{
	return (struct sqe){
		.opcode = nvme_admin_identify, .nsid = htole32(nsid), .cdw10 = htole32(cns)};
}

/* RAE is clear, so reading a log unmasks its event. specific is the LSP field. */
static inline struct sqe sqe_get_log(uint8_t log, uint8_t specific, uint32_t nsid, uint64_t offset,
				     uint32_t length)
{
	uint32_t dwords = length / 4 - 1;

	return (struct sqe){
		.opcode = nvme_admin_get_log_page,
		.nsid = htole32(nsid),
		.cdw10 = htole32(log | (uint32_t)specific << 8 | dwords << 16),
		.cdw11 = htole32(dwords >> 16),
		.cdw12 = htole32((uint32_t)offset),
		.cdw13 = htole32((uint32_t)(offset >> 32)),
	};
}

static inline struct sqe sqe_feature(uint8_t opcode, uint8_t feature, uint32_t value)
{
	return (struct sqe){.opcode = opcode, .cdw10 = htole32(feature), .cdw11 = htole32(value)};
}
