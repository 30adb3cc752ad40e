/* Who is at the other end of a connection to the control socket. */
#pragma once

#include <sys/types.h>

enum peer_rights {
	PEER_NONE,
	PEER_MONITOR, /* a member of monitor_group */
	PEER_CONTROL  /* root, or the daemon's user */
};

/* Goes by the credentials that the peer had when it connected. */
enum peer_rights peer_rights(int fd, gid_t monitor_group);
