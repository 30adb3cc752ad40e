#include "fuse/record.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/log.h"

WIRE_SIZE(struct volume_identity, 56);
WIRE_OFFSET(struct volume_identity, block_shift, 40);
WIRE_SIZE(struct saved_file, 144);
WIRE_OFFSET(struct saved_file, fence, 56);
WIRE_OFFSET(struct saved_file, now, 88);
WIRE_SIZE(struct saved_node, 768);
WIRE_OFFSET(struct saved_node, file, 152);
WIRE_SIZE(struct saved_handle, 32);
WIRE_OFFSET(struct record, init, 48);
WIRE_OFFSET(struct record, nodes, 4608);
WIRE_SIZE(struct written_set, 65536);
WIRE_OFFSET(struct written_set, extents, 32);

#define VERSION_1_SIZE offsetof(struct record, set_numbers)

static int map(struct record **record, int fd)
{
	void *memory = mmap(NULL, sizeof(**record), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (memory == MAP_FAILED)
		return -errno;
	*record = memory;

	/* A core dump would allocate every page of the sets. */
	uint8_t *sets = (uint8_t *)(*record)->sets;
	size_t lead = (uintptr_t)sets % (size_t)getpagesize();

	madvise(sets - lead, lead + sizeof((*record)->sets), MADV_DONTDUMP);
	return 0;
}

int record_create(struct record **record)
{
	int fd = memfd_create("nvmf-fused-record", MFD_CLOEXEC);

	if (fd < 0)
		return -errno;

	int error = ftruncate(fd, sizeof(**record)) < 0 ? -errno : map(record, fd);

	if (error) {
		close(fd);
		return error;
	}
	memcpy((*record)->magic, RECORD_MAGIC, sizeof((*record)->magic));
	(*record)->version = RECORD_VERSION;
	(*record)->node_limit =
		1; /* the inode numbers of entry 0 are those of the fixed directories */
	return fd;
}

static int refuse(const char *why, unsigned version)
{
	log_error(
		"cannot take over open files: the last daemon's record %s (version %u; ours is %u)",
		why, version, RECORD_VERSION);
	return -EPROTO;
}

int record_open(struct record **record, int fd)
{
	struct {
		char magic[16];
		uint32_t version;
	} head = {0};
	struct stat status;

	if (fstat(fd, &status) < 0 || pread(fd, &head, sizeof(head), 0) != sizeof(head) ||
	    memcmp(head.magic, RECORD_MAGIC, sizeof(head.magic)) != 0)
		return refuse("is not one", 0);
	if (head.version != 1 && head.version != RECORD_VERSION)
		return refuse("has an unknown version", head.version);

	/* Version 2 only adds to the end, and zeros there mean that nothing is in use. */
	bool grown = head.version == 1 && status.st_size == VERSION_1_SIZE &&
		     ftruncate(fd, sizeof(**record)) == 0;

	if ((!grown && status.st_size != sizeof(**record)) || map(record, fd) < 0)
		return refuse("has the wrong size", head.version);

	struct record *opened = *record;

	opened->version = RECORD_VERSION;
	if (opened->node_limit && opened->node_limit <= RECORD_NODES &&
	    opened->handle_limit <= RECORD_HANDLES && opened->init_size <= sizeof(opened->init) &&
	    !opened->mountpoint[sizeof(opened->mountpoint) - 1])
		return 0;
	record_close(*record);
	*record = NULL;
	return refuse("is damaged", head.version);
}

void record_close(struct record *record)
{
	munmap(record, sizeof(*record));
}
