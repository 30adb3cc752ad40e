/* The limit on locked memory, which RDMA registrations count against. */
#pragma once

#include <stdint.h>

#define MEMLOCK_UNLIMITED UINT64_MAX

/* In bytes. Unlimited also for a process with CAP_IPC_LOCK. */
uint64_t memlock_limit(void);
/* Raises the soft limit to the hard one. */
void memlock_raise(void);
