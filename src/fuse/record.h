/*
 * What a daemon hands to its successor beside the /dev/fuse descriptor. It is a sparse memory
 * file that serves as the live copy, so it is current at whatever moment the process dies. An
 * entry counts once its first field is set, which is stored last.
 *
 * This layout is a released format: change it only with a new version and a migration.
 */
#pragma once

#include <stdatomic.h>

#include "volume/volume.h"

#define RECORD_MAGIC "nvmf-fused state"
#define RECORD_VERSION 2
#define RECORD_NODES 65536
#define RECORD_HANDLES 65536
#define RECORD_MARKS 4096
#define NO_MARK UINT64_MAX

enum node_kind {
	NODE_DIRECTORY = 1,
	NODE_FILE = 2,
	NODE_ROUTE = 3
};

struct permissions {
	uint32_t uid, gid, mode;
};

struct saved_directory {
	char nqn[224], hostnqn[224];
	char origin[128]; /* the discovery entry that found the target, if one did */
};

struct saved_file {
	struct volume_identity identity;
	/* Only from a daemon that had no table of fences. */
	struct saved_fence {
		uint64_t start, end, until;
	} fence;
	uint64_t fence_time;
	struct permissions now, configured;
	int64_t atime, mtime, ctime; /* nanoseconds since the epoch */
	uint64_t private_route;
};

/* A discovered path, so that its target comes back even while the discovery service is away. */
struct saved_route {
	uint8_t transport, adrfam, port_space, tls;
	char trsvcid[8];
	char traddr[256];
};

struct saved_node {
	_Atomic uint64_t ino; /* 0: free */
	uint64_t parent;
	uint32_t kind, reserved;
	char name[128];
	union {
		struct saved_directory directory;
		struct saved_file file;
		struct saved_route route;
		uint8_t room[616];
	};
};

/* An open file. */
struct saved_handle {
	_Atomic uint64_t ino; /* 0: free */
	uint64_t serial;      /* the number of the request that opened it */
	_Atomic uint64_t mark;
	uint32_t opener;  /* a thread ID */
	uint32_t zeroing; /* the gap beyond the mark is being zeroed */
};

struct record {
	char magic[16];
	uint32_t version;
	uint32_t handed_over; /* no write was left in doubt without being in a fence span */
	uint64_t serial;      /* of the latest node */
	uint32_t node_limit, handle_limit; /* no entry at or above these was ever used */
	uint32_t init_size, reserved;
	uint8_t init[464]; /* the kernel's INIT request */
	char mountpoint[4096];
	struct saved_node nodes[RECORD_NODES];
	struct saved_handle handles[RECORD_HANDLES];

	/* Version 1 ends here. */
	uint16_t set_numbers[RECORD_HANDLES];  /* of each handle with a mark, from 1; 0: none yet */
	struct written_set sets[RECORD_MARKS]; /* what was written beyond each mark */
};

/* Returns the new file's descriptor, or a negative errno. */
int record_create(struct record **record);
/*
 * -EPROTO, with a log line, for anything but a sound record of a known version. An older
 * version is brought up to date in place.
 */
int record_open(struct record **record, int fd);
void record_close(struct record *record);
