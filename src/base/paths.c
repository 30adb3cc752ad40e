#include "base/paths.h"

#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>

#include "base/text.h"

int paths_make_directory(const char *path, mode_t mode)
{
	char partial[PATH_MAX];
	struct stat status;

	if (!path[0] || strlen(path) >= sizeof(partial))
		return path[0] ? -ENAMETOOLONG : -ENOENT;
	text_copy(partial, sizeof(partial), path);
	for (char *slash = strchr(partial + 1, '/'); slash && slash[1];
	     slash = strchr(slash + 1, '/')) {
		*slash = '\0';
		if (mkdir(partial, 0755) < 0 && errno != EEXIST)
			return -errno;
		*slash = '/';
	}
	if ((mkdir(path, mode) < 0 && errno != EEXIST) || stat(path, &status) < 0)
		return -errno;
	return S_ISDIR(status.st_mode) ? 0 : -ENOTDIR;
}
