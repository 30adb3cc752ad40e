/* Subsystems and their namespaces. RAM and files are both served through a mapping. */
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <openssl/sha.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "target.h"

struct subsystem *subsystem_add(const char *nqn)
{
	if (!*nqn || strlen(nqn) >= NVME_NQN_LENGTH || subsystem_find(nqn))
		return NULL;

	struct subsystem *subsystem = allocate(sizeof(*subsystem));

	text_copy(subsystem->nqn, sizeof(subsystem->nqn), nqn);
	list_init(&subsystem->controllers);
	list_append(&target.subsystems, &subsystem->link);
	return subsystem;
}

struct subsystem *subsystem_find(const char *nqn)
{
	list_for_each(struct subsystem, subsystem, &target.subsystems, link)
		if (!strncmp(subsystem->nqn, nqn, NVME_NQN_LENGTH))
			return subsystem;
	return strcmp(nqn, DISCOVERY_NQN) ? NULL : &target.discovery;
}

struct disk *disk_find(const struct subsystem *subsystem, uint32_t nsid)
{
	struct disk *disk = nsid <= MAX_NSID ? subsystem->namespaces[nsid] : NULL;

	return disk && disk->active ? disk : NULL;
}

/* Neither mapping nor file ever shrinks: commands on their way may still point there. */
int disk_resize(struct disk *disk, uint64_t size)
{
	if (size < disk->format.block_size)
		return -EINVAL;
	if (size > disk->mapped) {
		int flags = disk->fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE : MAP_SHARED;

		if (disk->fd >= 0 && lseek(disk->fd, 0, SEEK_END) < (off_t)size &&
		    ftruncate(disk->fd, (off_t)size) < 0)
			return -errno;

		void *memory =
			disk->memory ? mremap(disk->memory, disk->mapped, size, MREMAP_MAYMOVE)
				     : mmap(NULL, size, PROT_READ | PROT_WRITE, flags, disk->fd, 0);

		if (memory == MAP_FAILED)
			return -errno;
		disk->memory = memory;
		disk->mapped = size;
	}
	disk->size = size;
	return 0;
}

static int open_file(struct disk *disk, const char *path)
{
	disk->fd = open(path, O_RDWR | O_CLOEXEC);

	off_t size = disk->fd < 0 ? -1 : lseek(disk->fd, 0, SEEK_END);

	return size < 0 ? -errno : disk_resize(disk, size);
}

void disk_add(struct subsystem *subsystem, uint32_t nsid, struct words *words)
{
	struct format format = target.format;
	const char *path = words_text(words, "file");
	uint64_t size = words_number(words, "ram", 512, INT64_MAX, 0);

	format_parse(&format, words);
	if (!path == !size)
		words_fail(words, "a namespace needs either ram or file");
	if (nsid > target.settings.max_nsid || disk_find(subsystem, nsid))
		words_fail(words, "NSID %u is in use or above max-nsid", nsid);
	if (!words_done(words))
		return;

	struct disk *disk = allocate(sizeof(*disk));

	disk->subsystem = subsystem;
	disk->nsid = nsid;
	disk->active = true;
	disk->format = format;
	disk->fd = -1;

	int error = path ? open_file(disk, path) : disk_resize(disk, size);

	if (error) {
		words_fail(words, "%s: %s", path ? path : "ram",
			   error == -EINVAL ? "smaller than a block" : strerror(-error));
		if (disk->fd >= 0)
			close(disk->fd);
		free(disk);
		return;
	}
	list_append(&target.namespaces, &disk->link);
	subsystem->namespaces[nsid] = disk;
}

/* Gives whole pages back, so that zeroing terabytes needs no memory. */
void disk_zero(struct disk *disk, uint64_t offset, uint64_t length)
{
	uint64_t page = sysconf(_SC_PAGESIZE), end = offset + length;
	uint64_t first = round_up(offset, page), last = round_down(end, page);
	int advice = disk->fd < 0 ? MADV_DONTNEED : MADV_REMOVE;

	if (first < last && !madvise(disk->memory + first, last - first, advice)) {
		memset(disk->memory + offset, 0, first - offset);
		memset(disk->memory + last, 0, end - last);
	} else {
		memset(disk->memory + offset, 0, length);
	}
}

struct identifiers disk_identifiers(const struct disk *disk)
{
	char name[NVME_NQN_LENGTH + 64];
	uint8_t digest[SHA512_DIGEST_LENGTH];
	struct identifiers identifiers;

	text_format(name, sizeof(name), "%s %u %" PRIu64, disk->subsystem->nqn, disk->nsid,
		    disk->format.identity);
	SHA512((const uint8_t *)name, strlen(name), digest);
	memcpy(&identifiers, digest, sizeof(identifiers));
	/* Version 8, variant 10b: a UUID of one's own making (RFC 9562). */
	identifiers.uuid[6] = (identifiers.uuid[6] & 0x0f) | 0x80;
	identifiers.uuid[8] = (identifiers.uuid[8] & 0x3f) | 0x80;
	return identifiers;
}
