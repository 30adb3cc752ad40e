/* Since Linux 6.15, sysctls can have the kernel abort a FUSE mount whose request takes too long. */
#pragma once

#define REQUEST_TIMEOUT_ADVICE                                                             \
	"set the sysctls fs.fuse.default_request_timeout and fs.fuse.max_request_timeout " \
	"to 0 before the mount is made, or keep fast_io_fail_tmo well below that time"

/* In seconds, for a mount that is made now; 0 if there is none. */
unsigned request_timeout_for_new_mounts(void);
