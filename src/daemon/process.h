/* What the process asks of the kernel for itself. */
#pragma once

#include "config/config.h"

/* Before any thread starts. */
void process_prepare(void);
/* Keeps the memory of a process with secrets out of core dumps, for good. */
void process_guard_secrets(const struct config *config);
/* How much each of so many targets may pin. */
size_t process_pin_share(unsigned targets);
