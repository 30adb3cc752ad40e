/* Feeds every file of the directory CORPUS to a harness, with no need for libFuzzer. */
#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <sys/stat.h>

#include "fuzz.h"

#ifndef CORPUS
#define CORPUS "corpus"
#endif

static int replay(const char *path)
{
	FILE *file = fopen(path, "rbe");
	struct stat status;

	if (!file)
		return -errno;

	int error = -EIO;

	if (fstat(fileno(file), &status) == 0) {
		/* No spare room, so that ASan sees a harness that reads too far. */
		size_t size = (size_t)status.st_size;
		uint8_t *data = malloc(size ? size : 1);

		if (data && fread(data, 1, size, file) == size) {
			LLVMFuzzerTestOneInput(data, size);
			error = 0;
		}
		free(data);
	}
	fclose(file);
	return error;
}

static int is_input(const struct dirent *entry)
{
	return entry->d_name[0] != '.';
}

int main(void)
{
	struct dirent **entries;
	int count = scandir(CORPUS, &entries, is_input, alphasort);
	int status = EXIT_SUCCESS;

	if (count < 0) {
		perror(CORPUS);
		return EXIT_FAILURE;
	}
	if (count == 0) {
		fprintf(stderr, "%s: the corpus is empty\n", CORPUS);
		status = EXIT_FAILURE;
	}
	for (int i = 0; i < count; i++) {
		char path[PATH_MAX];

		snprintf(path, sizeof(path), "%s/%s", CORPUS, entries[i]->d_name);
		fprintf(stderr, "%s\n", path);

		int error = replay(path);

		if (error) {
			fprintf(stderr, "%s: %s\n", path, strerror(-error));
			status = EXIT_FAILURE;
		}
		free(entries[i]);
	}
	free(entries);
	return status;
}
