/* A listening socket with a name in the file system. */
#pragma once

#include <sys/stat.h>

/*
 * Returns a non-blocking descriptor, and stats the file, which has mode 0600, into *created.
 * Replaces a socket that nobody listens on. -EADDRINUSE if somebody does, and -ENOTSOCK if the name
 * is something else.
 */
int unix_socket_listen(const char *path, struct stat *created);
/* Also unlinks path, unless another process has replaced the socket there. */
void unix_socket_close(int fd, const char *path, const struct stat *created);
