/* Protocol data units (NVMe TCP Transport 1.0, section 3.6). */
#pragma once

#include "wire/nvme.h"

enum pdu_type {
	PDU_ICREQ = 0,
	PDU_ICRESP = 1,
	PDU_H2C_TERM = 2,
	PDU_C2H_TERM = 3,
	PDU_COMMAND = 4,
	PDU_RESPONSE = 5,
	PDU_H2C_DATA = 6,
	PDU_C2H_DATA = 7,
	PDU_R2T = 9,
};

enum {
	PDU_FLAG_HEADER_DIGEST = 0x01,
	PDU_FLAG_DATA_DIGEST = 0x02,
	PDU_FLAG_LAST = 0x04,
	PDU_FLAG_SUCCESS = 0x08,
};

enum {
	IC_HEADER_DIGEST = 0x01,
	IC_DATA_DIGEST = 0x02,
};

/* The fatal error status of a termination request. */
enum pdu_fault {
	PDU_FAULT_HEADER_FIELD = 1,
	PDU_FAULT_SEQUENCE = 2,
	PDU_FAULT_HEADER_DIGEST = 3,
	PDU_FAULT_OUT_OF_RANGE = 4,
	PDU_FAULT_LIMIT_EXCEEDED = 5,
	PDU_FAULT_UNSUPPORTED = 6,
};

#define PDU_DIGEST_SIZE 4
#define PDU_TERM_MAX 152
#define PDU_ADMIN_CAPSULE_DATA 8192

struct pdu_header {
	uint8_t type;
	uint8_t flags;
	uint8_t hlen; /* without the digest */
	uint8_t pdo;
	__le32 plen; /* with both digests */
};
WIRE_SIZE(struct pdu_header, 8);

/* ICReq and ICResp. */
struct pdu_ic {
	struct pdu_header header;
	__le16 pfv;
	uint8_t pda; /* HPDA or CPDA: data starts at a multiple of (pda + 1) * 4 */
	uint8_t digests;
	__le32 limit; /* MAXR2T (0-based) or MAXH2CDATA */
	uint8_t reserved[112];
};
WIRE_SIZE(struct pdu_ic, 128);
WIRE_OFFSET(struct pdu_ic, limit, 12);

struct pdu_term {
	struct pdu_header header;
	__le16 fes;
	uint8_t fei[4];
	uint8_t reserved[10];
};
WIRE_SIZE(struct pdu_term, 24);

struct pdu_command {
	struct pdu_header header;
	struct sqe sqe;
};
WIRE_SIZE(struct pdu_command, 72);

struct pdu_response {
	struct pdu_header header;
	struct cqe cqe;
};
WIRE_SIZE(struct pdu_response, 24);

/* H2CData, C2HData and R2T. */
struct pdu_data {
	struct pdu_header header;
	__le16 cid;
	__le16 ttag; /* reserved in C2HData */
	__le32 offset;
	__le32 length;
	uint8_t reserved[4];
};
WIRE_SIZE(struct pdu_data, 24);
WIRE_OFFSET(struct pdu_data, offset, 12);
