/*
 * Version 1 of the record, which had no sections. This layout is frozen, and only read: the owner
 * of each section takes its part from here. An entry counts if its ino is not 0.
 */
#pragma once

#include "volume/volume.h"

#define RECORD_V1_NODES 65536
#define RECORD_V1_HANDLES 65536

enum {
	NODE_V1_DIRECTORY = 1,
	NODE_V1_FILE = 2,
	NODE_V1_ROUTE = 3
};

struct node_v1 {
	uint64_t ino, parent;
	uint32_t kind, reserved;
	char name[128];
	union {
		struct {
			char nqn[224], hostnqn[224], origin[128];
		} directory;
		struct {
			struct volume_identity identity;
			uint64_t fence_start, fence_end, fence_until, fence_time;
			uint32_t uid, gid, mode, configured_uid, configured_gid, configured_mode;
			int64_t atime, mtime, ctime;
		} file;
		struct {
			uint8_t transport, adrfam, port_space, tls;
			char trsvcid[8], traddr[256];
		} route;
		uint8_t room[616];
	};
};

struct handle_v1 {
	uint64_t ino, serial, mark;
	uint32_t opener, zeroing;
};

struct record_v1 {
	char magic[16];
	uint32_t version, handed_over;
	uint64_t serial;
	uint32_t node_limit, handle_limit;
	uint32_t init_size, reserved;
	uint8_t init[464];
	char mountpoint[4096];
	struct node_v1 nodes[RECORD_V1_NODES];
	struct handle_v1 handles[RECORD_V1_HANDLES];
};

WIRE_SIZE(struct volume_identity, 56);
WIRE_OFFSET(struct volume_identity, block_shift, 40);
WIRE_SIZE(struct node_v1, 768);
WIRE_OFFSET(struct node_v1, file.uid, 240);
WIRE_OFFSET(struct record_v1, nodes, 4608);
WIRE_SIZE(struct record_v1, 52433408);
