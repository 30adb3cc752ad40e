/* The part of blkio(3) that blkio-load uses. The library is loaded at run time: few systems have
 * it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/uio.h>
#include <time.h>

struct blkio;
struct blkioq;

struct blkio_mem_region {
	void *addr;
	size_t len;
	uint64_t iova;
	int64_t fd_offset;
	int fd;
	uint32_t flags;
};

struct blkio_completion {
	void *user_data;
	const char *error_msg;
	int ret;
	uint8_t reserved[12];
};

#define BLKIO_REQ_NO_UNMAP 2

#define BLKIO_FUNCTIONS(X)                                                                       \
	X(const char *, blkio_get_error_msg, void)                                               \
	X(int, blkio_create, const char *, struct blkio **)                                      \
	X(int, blkio_connect, struct blkio *)                                                    \
	X(int, blkio_start, struct blkio *)                                                      \
	X(void, blkio_destroy, struct blkio **)                                                  \
	X(int, blkio_get_uint64, struct blkio *, const char *, uint64_t *)                       \
	X(int, blkio_set_int, struct blkio *, const char *, int)                                 \
	X(int, blkio_set_str, struct blkio *, const char *, const char *)                        \
	X(int, blkio_alloc_mem_region, struct blkio *, struct blkio_mem_region *, size_t)        \
	X(int, blkio_map_mem_region, struct blkio *, const struct blkio_mem_region *)            \
	X(struct blkioq *, blkio_get_queue, struct blkio *, int)                                 \
	X(void, blkioq_read, struct blkioq *, uint64_t, void *, size_t, void *, uint32_t)        \
	X(void, blkioq_write, struct blkioq *, uint64_t, const void *, size_t, void *, uint32_t) \
	X(void, blkioq_write_zeroes, struct blkioq *, uint64_t, uint64_t, void *, uint32_t)      \
	X(void, blkioq_flush, struct blkioq *, void *, uint32_t)                                 \
	X(int, blkioq_do_io, struct blkioq *, struct blkio_completion *, int, int,               \
	  struct timespec *)
