/*
 * The interface of Linux's ublk driver (Documentation/block/ublk.rst), in the host's byte order.
 * The kernel headers that we build with predate most of it.
 */
#pragma once

#include <linux/ioctl.h>

#include "wire/layout.h"

/* To /dev/ublk-control, in a 128-byte SQE. */
struct ublk_ctrl_cmd {
	uint32_t dev_id;
	uint16_t queue_id;
	uint16_t len;
	uint64_t addr;
	uint64_t data;
	uint8_t reserved[8];
};
WIRE_SIZE(struct ublk_ctrl_cmd, 32);

#define UBLK_U_CMD_GET_DEV_INFO _IOR('u', 0x02, struct ublk_ctrl_cmd)
#define UBLK_U_CMD_ADD_DEV _IOWR('u', 0x04, struct ublk_ctrl_cmd)
#define UBLK_U_CMD_START_DEV _IOWR('u', 0x06, struct ublk_ctrl_cmd)
#define UBLK_U_CMD_STOP_DEV _IOWR('u', 0x07, struct ublk_ctrl_cmd)
#define UBLK_U_CMD_SET_PARAMS _IOWR('u', 0x08, struct ublk_ctrl_cmd)
#define UBLK_U_CMD_GET_PARAMS _IOR('u', 0x09, struct ublk_ctrl_cmd)
#define UBLK_U_CMD_START_USER_RECOVERY _IOWR('u', 0x10, struct ublk_ctrl_cmd)
#define UBLK_U_CMD_END_USER_RECOVERY _IOWR('u', 0x11, struct ublk_ctrl_cmd)
#define UBLK_U_CMD_GET_FEATURES _IOR('u', 0x13, struct ublk_ctrl_cmd)
#define UBLK_U_CMD_DEL_DEV_ASYNC _IOR('u', 0x14, struct ublk_ctrl_cmd)
#define UBLK_U_CMD_UPDATE_SIZE _IOWR('u', 0x15, struct ublk_ctrl_cmd)

#define UBLK_ANY_ID UINT32_MAX
#define UBLK_NO_QUEUE UINT16_MAX
#define UBLK_SECTOR_SHIFT 9

#define UBLK_F_USER_RECOVERY (UINT64_C(1) << 3)
#define UBLK_F_USER_RECOVERY_REISSUE (UINT64_C(1) << 4)
#define UBLK_F_CMD_IOCTL_ENCODE (UINT64_C(1) << 6)
#define UBLK_F_USER_COPY (UINT64_C(1) << 7)
#define UBLK_F_UPDATE_SIZE (UINT64_C(1) << 10)       /* Linux 6.16 */
#define UBLK_F_NO_AUTO_PART_SCAN (UINT64_C(1) << 18) /* Linux 7.0 */

enum {
	UBLK_S_DEV_DEAD,
	UBLK_S_DEV_LIVE,
	UBLK_S_DEV_QUIESCED
};

struct ublk_dev_info {
	uint16_t nr_hw_queues;
	uint16_t queue_depth;
	uint16_t state;
	uint16_t pad0;
	uint32_t max_io_buf_bytes;
	uint32_t dev_id;
	int32_t ublksrv_pid;
	uint32_t pad1;
	uint64_t flags;
	uint64_t ublksrv_flags; /* the server's own */
	uint8_t reserved[24];
};
WIRE_SIZE(struct ublk_dev_info, 64);
WIRE_OFFSET(struct ublk_dev_info, ublksrv_flags, 32);

#define UBLK_PARAM_TYPE_BASIC (1U << 0)
#define UBLK_PARAM_TYPE_DISCARD (1U << 1)

#define UBLK_ATTR_READ_ONLY (1U << 0)
#define UBLK_ATTR_VOLATILE_CACHE (1U << 2)
#define UBLK_ATTR_FUA (1U << 3)

/* Its first two parts. len tells the kernel that the others are absent. */
struct ublk_params {
	uint32_t len;
	uint32_t types;

	uint32_t attrs;
	uint8_t logical_bs_shift;
	uint8_t physical_bs_shift;
	uint8_t io_opt_shift;
	uint8_t io_min_shift;
	uint32_t max_sectors;
	uint32_t chunk_sectors;
	uint64_t dev_sectors;
	uint64_t virt_boundary_mask;

	uint32_t discard_alignment;
	uint32_t discard_granularity;
	uint32_t max_discard_sectors;
	uint32_t max_write_zeroes_sectors;
	uint16_t max_discard_segments;
	uint8_t reserved[6];
};
WIRE_SIZE(struct ublk_params, 64);
WIRE_OFFSET(struct ublk_params, dev_sectors, 24);
WIRE_OFFSET(struct ublk_params, discard_alignment, 40);

/* To /dev/ublkcN, in a 64-byte SQE. It completes when the tag has its next request. */
struct ublk_io_cmd {
	uint16_t q_id;
	uint16_t tag;
	int32_t result;
	uint64_t addr;
};
WIRE_SIZE(struct ublk_io_cmd, 16);

#define UBLK_U_IO_FETCH_REQ _IOWR('u', 0x20, struct ublk_io_cmd)
#define UBLK_U_IO_COMMIT_AND_FETCH_REQ _IOWR('u', 0x21, struct ublk_io_cmd)

/* A request. Each queue has an array of these, by tag, which is mapped from /dev/ublkcN. */
struct ublk_io_desc {
	uint32_t op_flags;
	uint32_t nr_sectors;
	uint64_t start_sector;
	uint64_t addr;
};
WIRE_SIZE(struct ublk_io_desc, 24);

enum {
	UBLK_IO_OP_READ = 0,
	UBLK_IO_OP_WRITE = 1,
	UBLK_IO_OP_FLUSH = 2,
	UBLK_IO_OP_DISCARD = 3,
	UBLK_IO_OP_WRITE_ZEROES = 5,
};

#define UBLK_IO_OP_MASK 0xffU
#define UBLK_IO_F_FUA (1U << 13)
#define UBLK_IO_F_NOUNMAP (1U << 15)

/* The arrays lie as far apart as one of this depth needs, rounded up to a page. */
#define UBLK_MAX_QUEUE_DEPTH 4096

/* Where in /dev/ublkcN a request's data is read or written. */
#define UBLK_DATA_OFFSET(queue, tag) \
	(UINT64_C(0x80000000) + ((uint64_t)(queue) << 41) + ((uint64_t)(tag) << 25))
