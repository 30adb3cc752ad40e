/* What the harnesses share. Each runs under libFuzzer (scripts/fuzz), or under replay.c. */
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Unlike assert, this survives NDEBUG. */
#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(__FILE__, __LINE__, #condition))

static inline _Noreturn void fuzz_fail(const char *file, int line, const char *condition)
{
	fprintf(stderr, "%s:%d: not true: %s\n", file, line, condition);
	abort();
}

/* The input, cut or padded with zeros to exactly length bytes, so that ASan sees any overrun. */
static inline void *fuzz_padded(const uint8_t *data, size_t size, size_t length)
{
	void *copy = calloc(1, length);

	REQUIRE(copy);
	memcpy(copy, data, size < length ? size : length);
	return copy;
}
