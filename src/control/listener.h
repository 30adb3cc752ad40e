/* The control socket's place in the file system. */
#pragma once

#include <sys/stat.h>

/*
 * Returns the listening descriptor, or a negative errno after a log line. Stats the socket into
 * *created.
 */
int listener_open(const char *path, struct stat *created);
/* Also unlinks path, unless another process has replaced the socket there. */
void listener_close(int fd, const char *path, const struct stat *created);
