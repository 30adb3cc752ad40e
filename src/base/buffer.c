#include "base/buffer.h"

#include <assert.h>
#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>

#ifndef __has_feature
#define __has_feature(feature) 0
#endif

#if defined(__SANITIZE_ADDRESS__) || __has_feature(address_sanitizer)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(address, size) ((void)0)
#endif

static const struct {
	unsigned size, reserve;
} shapes[BUFFER_CLASSES] = {
	{KIB, 256}, {4 * KIB, 64}, {16 * KIB, 8}, {64 * KIB, 4}, {256 * KIB, 2}, {BUFFER_MAX, 3},
};

static unsigned class_of(size_t size)
{
	unsigned index = 0;

	assert(size <= BUFFER_MAX);
	while (shapes[index].size < size)
		index++;
	return index;
}

static void *take(struct buffer_class *class, size_t size)
{
	void *buffer = class->first;

	class->first = *(void **)buffer;
	if (--class->count < class->unused)
		class->unused = class->count;
	ASAN_UNPOISON_MEMORY_REGION(buffer, size);
	return buffer;
}

void *buffer_get(struct buffer_cache *cache, size_t size)
{
	unsigned index = class_of(size);

	if (cache->classes[index].first)
		return take(&cache->classes[index], size);
	return aligned_alloc(CACHE_LINE, shapes[index].size);
}

void buffer_put(struct buffer_cache *cache, void *buffer, size_t size)
{
	unsigned index = class_of(size);
	struct buffer_class *class = &cache->classes[index];

	*(void **)buffer = class->first;
	class->first = buffer;
	class->count++;
	ASAN_POISON_MEMORY_REGION((void **)buffer + 1, shapes[index].size - sizeof(void *));
}

int buffer_cache_reserve(struct buffer_cache *cache)
{
	for (unsigned i = 0; i < BUFFER_CLASSES; i++) {
		while (cache->classes[i].count < shapes[i].reserve) {
			void *buffer = aligned_alloc(CACHE_LINE, shapes[i].size);

			if (!buffer)
				return -ENOMEM;
			memset(buffer, 0xff, shapes[i].size);
			buffer_put(cache, buffer, shapes[i].size);
		}
	}
	return 0;
}

bool buffer_cache_has_surplus(const struct buffer_cache *cache)
{
	for (unsigned i = 0; i < BUFFER_CLASSES; i++)
		if (cache->classes[i].count > shapes[i].reserve)
			return true;
	return false;
}

void buffer_cache_trim(struct buffer_cache *cache)
{
	size_t freed = 0;

	for (unsigned i = 0; i < BUFFER_CLASSES; i++) {
		struct buffer_class *class = &cache->classes[i];

		while (class->unused && class->count > shapes[i].reserve) {
			class->unused--;
			free(take(class, shapes[i].size));
			freed += shapes[i].size;
		}
		class->unused = class->count;
	}
	if (freed >= MIB)
		malloc_trim(0);
}

void buffer_cache_destroy(struct buffer_cache *cache)
{
	for (unsigned i = 0; i < BUFFER_CLASSES; i++)
		while (cache->classes[i].first)
			free(take(&cache->classes[i], shapes[i].size));
}
