#include "config/source.h"

#include <fcntl.h>
#include <iconv.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

void source_free(struct source *source)
{
	if (source->text)
		explicit_bzero(source->text, source->length);
	free(source->text);
	source->text = NULL;
	source->length = 0;
}

/* Windows editors and PowerShell save UTF-16. */
static int convert_utf16(struct source *source)
{
	size_t size = 2 * source->length, room = size, left = source->length;
	struct source converted = {.text = calloc(1, size + 1), .exposed = source->exposed};
	char *in = source->text, *out = converted.text;
	iconv_t converter;
	int result = -EILSEQ;

	if (!converted.text)
		return -ENOMEM;
	converter = iconv_open("UTF-8", "UTF-16");
	if ((intptr_t)converter != -1) {
		if (iconv(converter, &in, &left, &out, &room) != (size_t)-1)
			result = 0;
		iconv_close(converter);
	}
	converted.length = size - room;
	source_free(source);
	*source = converted;
	return result;
}

static int read_all(struct source *source, int fd, size_t size)
{
	source->text = calloc(1, size + 2);
	if (!source->text)
		return -ENOMEM;
	while (source->length <= size) {
		ssize_t got = read(fd, source->text + source->length, size + 1 - source->length);

		if (got == 0)
			return 0;
		if (got > 0)
			source->length += got;
		else if (errno != EINTR)
			return -errno;
	}
	return -EAGAIN;
}

static int check_kind(const struct stat *status, size_t limit)
{
	if (S_ISDIR(status->st_mode))
		return -EISDIR;
	/* A link to /dev/null is the usual way to mask a file. */
	if (S_ISCHR(status->st_mode) && status->st_rdev == makedev(1, 3))
		return 0;
	if (!S_ISREG(status->st_mode))
		return -ESPIPE;
	return (uint64_t)status->st_size > limit ? -EFBIG : 0;
}

static int load(struct source *source, const char *file, size_t limit)
{
	struct stat status;
	int fd, result;

	/* Merely opening a device can have effects, so look first. */
	result = stat(file, &status) ? -errno : check_kind(&status, limit);
	if (result)
		return result;
	fd = open(file, O_RDONLY | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
	if (fd < 0)
		return -errno;
	result = fstat(fd, &status) ? -errno : check_kind(&status, limit);
	if (!result)
		result = read_all(source, fd, status.st_size);
	close(fd);
	source->exposed =
		(status.st_mode & S_IROTH) ||
		((status.st_mode & S_IRGRP) && status.st_gid != 0 && status.st_gid != getegid());
	return result;
}

static int decode(struct source *source)
{
	if (!source->text)
		return -EIO;
	if (!strncmp(source->text, "\xff\xfe", 2) || !strncmp(source->text, "\xfe\xff", 2)) {
		int result = convert_utf16(source);

		if (result)
			return result;
	}
	if (!strncmp(source->text, "\xef\xbb\xbf", 3))
		memset(source->text, ' ', 3);
	return strlen(source->text) == source->length ? 0 : -EILSEQ;
}

int source_read(struct source *source, const char *file, size_t limit, const char **why)
{
	int result;

	*source = (struct source){0};
	result = load(source, file, limit);
	if (!result)
		result = decode(source);
	if (!result)
		return 0;
	source_free(source);
	if (result == -ESPIPE)
		*why = "not a regular file";
	else if (result == -EILSEQ)
		*why = "not a text file: it holds a NUL byte or broken UTF-16; save it as UTF-8";
	else if (result == -EAGAIN)
		*why = "it grew while it was being read";
	else
		*why = strerror(-result);
	return result;
}

size_t source_space(const char *text)
{
	/* No-break, narrow no-break, thin, zero-width and ideographic space; a stray mark. */
	static const char *const wide[] = {"\xc2\xa0",     "\xe2\x80\xaf", "\xe2\x80\x89",
					   "\xe2\x80\x8b", "\xe3\x80\x80", "\xef\xbb\xbf"};

	if ((unsigned char)*text < 0x80)
		return *text && strchr(" \t\r\n\f\v\x1a", *text);
	for (size_t i = 0; i < ARRAY_SIZE(wide); i++)
		if (!strncmp(text, wide[i], strlen(wide[i])))
			return strlen(wide[i]);
	return 0;
}

char *source_trim(char *text)
{
	char *end;

	while (source_space(text))
		text += source_space(text);
	end = text;
	for (char *at = text; *at;) {
		size_t space = source_space(at);

		at += space ? space : 1;
		if (!space)
			end = at;
	}
	*end = '\0';
	return text;
}
