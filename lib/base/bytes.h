/* SPDX-License-Identifier: MIT */
/* A heap buffer that only grows, so that reusing it allocates nothing. All zeros is an empty one. */
#ifndef FERRY_BASE_BYTES_H
#define FERRY_BASE_BYTES_H

#include <stdbool.h>
#include <stdlib.h>

#include "base/macros.h"

struct ferry_bytes {
	void *data;
	size_t capacity;
};

/* Keeps the contents. Returns false if there is no memory. */
static inline bool ferry_bytes_fit(struct ferry_bytes *bytes, size_t size)
{
	size_t capacity;
	void *data;

	if (likely(bytes->data && size <= bytes->capacity))
		return true;
	capacity = MAX(MAX(size, 2 * bytes->capacity), 32);
	data = realloc(bytes->data, capacity);
	if (!data)
		return false;
	*bytes = (struct ferry_bytes){ data, capacity };
	return true;
}

static inline void ferry_bytes_free(struct ferry_bytes *bytes)
{
	free(bytes->data);
	*bytes = (struct ferry_bytes){ 0 };
}

#endif
