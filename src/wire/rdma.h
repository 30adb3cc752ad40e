/* Private data of the RDMA connection manager (NVMe RDMA Transport 1.0, section 3.4). */
#pragma once

#include "wire/layout.h"

struct cm_request {
	__le16 recfmt;
	__le16 qid;
	__le16 hrqsize; /* entries */
	__le16 hsqsize; /* entries - 1 */
	__le16 cntlid;
	uint8_t reserved[22];
};
WIRE_SIZE(struct cm_request, 32);
WIRE_OFFSET(struct cm_request, cntlid, 8);

struct cm_accept {
	__le16 recfmt;
	__le16 crqsize; /* entries */
};
WIRE_SIZE(struct cm_accept, 4);

struct cm_reject {
	__le16 recfmt;
	__le16 status;
};
WIRE_SIZE(struct cm_reject, 4);
