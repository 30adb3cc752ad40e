/* Takes finished lines to stderr, without making their thread wait for whoever reads it. */
#pragma once

#include "base/util.h"

/*
 * From now on a thread of its own writes the lines, unless stderr is a regular file. Those for
 * which its buffer has no room are lost, and a later line says how many.
 */
int log_writer_start(void);
/* Waits for the lines to be written, but not for long if nobody reads them. */
void log_writer_flush(void);
/* line ends with a newline. */
void log_writer_put(const char *line, size_t length);
uint64_t log_lines_lost(void);
/* How a line of this level starts: with its priority for the journal, else a word or nothing. */
const char *log_prefix(int level);
