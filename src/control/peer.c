#include "control/peer.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "config/config.h"

static bool has_supplementary_group(int fd, gid_t group)
{
	socklen_t size = 0;
	bool found = false;

	/* With no room, the call fails and stores the size that it needs. */
	if (getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, NULL, &size) == 0 || errno != ERANGE)
		return false;

	gid_t *groups = malloc(size);

	if (groups && getsockopt(fd, SOL_SOCKET, SO_PEERGROUPS, groups, &size) == 0)
		for (size_t i = 0; i < size / sizeof(*groups); i++)
			found |= groups[i] == group;
	free(groups);
	return found;
}

enum peer_rights peer_rights(int fd, gid_t monitor_group)
{
	struct ucred peer;
	socklen_t size = sizeof(peer);

	if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) < 0)
		return PEER_NONE;
	if (peer.uid == 0 || peer.uid == geteuid())
		return PEER_CONTROL;
	if (monitor_group == CONFIG_NO_GROUP)
		return PEER_NONE;
	return peer.gid == monitor_group || has_supplementary_group(fd, monitor_group)
		       ? PEER_MONITOR
		       : PEER_NONE;
}
