/* Endian-typed fields, and assertions that a struct matches its specification. */
#pragma once

#include <endian.h>
#include <linux/types.h>
#include <stddef.h>
#include <stdint.h>

#define WIRE_SIZE(type, size) _Static_assert(sizeof(type) == (size), "size of " #type)
#define WIRE_OFFSET(type, member, offset) \
	_Static_assert(offsetof(type, member) == (offset), "offset of " #member)
