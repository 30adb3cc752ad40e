/* Resource limits and other attributes of the process. */
#pragma once

#include "config/config.h"

/* Call it before any thread starts. */
void process_prepare(void);
/* Raises a soft limit to the hard one. */
void process_raise_limit(int resource);
/* Disables core dumps, permanently, if the configuration holds a secret. */
void process_protect_secrets(const struct config *config);
void process_forbid_dumps(void);
/* The bytes that each target may pin, given the number of targets. */
size_t process_pin_share(unsigned targets);
