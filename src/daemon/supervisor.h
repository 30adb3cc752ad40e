/*
 * nvmf-fused --supervise: does for the daemon what the shipped units do. It keeps the descriptors
 * that a daemon stores, starts the next one, and cleans up after the last.
 */
#pragma once

#include "config/arguments.h"

/* Returns the exit status. */
int supervisor_run(const struct arguments *arguments);
