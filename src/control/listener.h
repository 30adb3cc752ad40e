/* The control socket's place in the file system. */
#pragma once

#include <sys/stat.h>

/* Returns the listening descriptor, or a negative errno after a log line. Sets *made. */
int listener_open(const char *path, struct stat *made);
/* Removes the name too, unless it has become someone else's. */
void listener_close(int fd, const char *path, const struct stat *made);
