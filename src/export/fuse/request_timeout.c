#include "export/fuse/request_timeout.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/util.h"

#define KERNEL_MINIMUM 15 /* FUSE_TIMEOUT_TIMER_FREQ */

static unsigned read_sysctl(const char *path)
{
	FILE *file = fopen(path, "re");
	char text[16];

	if (!file)
		return 0;

	unsigned value = fgets(text, sizeof(text), file) ? (unsigned)strtoul(text, NULL, 10) : 0;

	fclose(file);
	return value;
}

unsigned request_timeout_for_new_mounts(void)
{
	unsigned timeout = read_sysctl("/proc/sys/fs/fuse/default_request_timeout");
	unsigned most = read_sysctl("/proc/sys/fs/fuse/max_request_timeout");

	if (!timeout || (most && most < timeout))
		timeout = most;
	return timeout ? max_u64(timeout, KERNEL_MINIMUM) : 0;
}
