#include "daemon/process.h"

#include <errno.h>
#include <linux/capability.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/log.h"

/* Pinned buffers for each target. With an RDMA card's rings, the total stays below 32 MiB. */
#define PIN_PER_TARGET ((size_t)28 * MIB)

void process_raise_limit(int resource)
{
	struct rlimit limit;

	if (getrlimit(resource, &limit) == 0) {
		limit.rlim_cur = limit.rlim_max;
		setrlimit(resource, &limit);
	}
}

void process_prepare(void)
{
	signal(SIGPIPE, SIG_IGN);
	process_raise_limit(RLIMIT_NOFILE);
	process_raise_limit(RLIMIT_MEMLOCK);
	/*
	 * Reclaim must not write to a file system on our own disks: that would deadlock.
	 */
	if (prctl(PR_SET_IO_FLUSHER, 1, 0, 0, 0) < 0 && geteuid() == 0)
		log_warning("cannot become an I/O flusher (%s): without CAP_SYS_RESOURCE, a file "
			    "system "
			    "on these files may stall when memory is short",
			    strerror(errno));
}

void process_protect_secrets(const struct config *config)
{
	if (config_has_secrets(config))
		prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
}

static bool may_lock_any_amount(void)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};

	return syscall(SYS_capget, &header, sets) == 0 && (sets[0].effective & 1U << CAP_IPC_LOCK);
}

size_t process_pin_share(unsigned targets)
{
	struct rlimit limit;

	if (!targets || may_lock_any_amount() || getrlimit(RLIMIT_MEMLOCK, &limit) < 0)
		return PIN_PER_TARGET;
	/* A quarter of the limit is left for RDMA rings and discovery controllers. */
	return min_u64(PIN_PER_TARGET, limit.rlim_cur / 4 * 3 / targets);
}
