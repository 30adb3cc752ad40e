/* Time, in nanoseconds. */
#pragma once

#include <stdint.h>

#define USEC UINT64_C(1000)
#define MSEC (1000 * USEC)
#define SEC (1000 * MSEC)
#define NEVER UINT64_MAX

/* CLOCK_MONOTONIC. Alone in its object file, so that a test can link a clock of its own. */
uint64_t clock_now(void);
