/*
 * ram-fuse MOUNTPOINT BYTES
 *
 * The benchmark's ceiling: MOUNTPOINT/disk served from RAM, with the daemon's open flags and FUSE
 * settings, by one thread that reads a request and replies. What is left is the cost of FUSE.
 */
#define FUSE_USE_VERSION 314

#include <err.h>
#include <errno.h>
#include <fuse_lowlevel.h>
#include <linux/fuse.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sysexits.h>
#include <unistd.h>

#include "base/util.h"

#ifndef FOPEN_PARALLEL_DIRECT_WRITES
#define FOPEN_PARALLEL_DIRECT_WRITES (1 << 6)
#endif

#define DISK_INODE 2
#define MAX_BACKGROUND 65535
#define CACHE_SECONDS 1.0

static char *disk;
static uint64_t disk_size;

static void on_init(void *data, struct fuse_conn_info *connection)
{
	connection->want &= ~(FUSE_CAP_ATOMIC_O_TRUNC | FUSE_CAP_AUTO_INVAL_DATA);
	connection->want |= connection->capable & FUSE_CAP_EXPLICIT_INVAL_DATA;
	connection->max_write = MIB;
	connection->max_background = connection->congestion_threshold = MAX_BACKGROUND;
}

static struct stat attributes_of(fuse_ino_t inode)
{
	uint64_t size = inode == DISK_INODE ? disk_size : 0;

	return (struct stat){
		.st_ino = inode,
		.st_mode = inode == DISK_INODE ? S_IFREG | 0600 : S_IFDIR | 0700,
		.st_nlink = 1,
		.st_uid = getuid(),
		.st_gid = getgid(),
		.st_size = (off_t)size,
		.st_blocks = (blkcnt_t)(size / 512),
	};
}

static void on_lookup(fuse_req_t request, fuse_ino_t parent, const char *name)
{
	struct fuse_entry_param entry = {
		.ino = DISK_INODE,
		.attr = attributes_of(DISK_INODE),
		.attr_timeout = CACHE_SECONDS,
		.entry_timeout = CACHE_SECONDS,
	};

	if (strcmp(name, "disk") != 0)
		fuse_reply_err(request, ENOENT);
	else
		fuse_reply_entry(request, &entry);
}

static void on_getattr(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file)
{
	struct stat attributes = attributes_of(inode);

	fuse_reply_attr(request, &attributes, CACHE_SECONDS);
}

/* libfuse 3.14 has no field for parallel writes. */
static void on_open(fuse_req_t request, fuse_ino_t inode, struct fuse_file_info *file)
{
	struct fuse_open_out out = {
		.open_flags = FOPEN_DIRECT_IO | FOPEN_PARALLEL_DIRECT_WRITES | FOPEN_NOFLUSH,
	};

	fuse_reply_buf(request, (const char *)&out, sizeof(out));
}

static void on_read(fuse_req_t request, fuse_ino_t inode, size_t size, off_t offset,
		    struct fuse_file_info *file)
{
	uint64_t start = min_u64(offset, disk_size);

	fuse_reply_buf(request, disk + start, min_u64(size, disk_size - start));
}

static void on_write(fuse_req_t request, fuse_ino_t inode, const char *data, size_t size,
		     off_t offset, struct fuse_file_info *file)
{
	if ((uint64_t)offset + size > disk_size) {
		fuse_reply_err(request, ENOSPC);
		return;
	}
	memcpy(disk + offset, data, size);
	fuse_reply_write(request, size);
}

int main(int argc, char **argv)
{
	static const struct fuse_lowlevel_ops operations = {
		.init = on_init,
		.lookup = on_lookup,
		.getattr = on_getattr,
		.open = on_open,
		.read = on_read,
		.write = on_write,
	};
	char *options[] = {argv[0], "-odefault_permissions"}, *end = NULL;
	struct fuse_args arguments = FUSE_ARGS_INIT(2, options);

	if (argc == 3)
		disk_size = strtoull(argv[2], &end, 10);
	if (!disk_size || !end || *end)
		errx(EX_USAGE, "usage: ram-fuse MOUNTPOINT BYTES");
	disk = mmap(NULL, disk_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (disk == MAP_FAILED)
		err(EXIT_FAILURE, "%s bytes", argv[2]);

	struct fuse_session *session =
		fuse_session_new(&arguments, &operations, sizeof(operations), NULL);

	if (!session || fuse_set_signal_handlers(session) || fuse_session_mount(session, argv[1]))
		errx(EXIT_FAILURE, "cannot mount %s", argv[1]);

	int result = fuse_session_loop(session);

	fuse_session_unmount(session);
	fuse_remove_signal_handlers(session);
	fuse_session_destroy(session);
	fuse_opt_free_args(&arguments);
	return result < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
