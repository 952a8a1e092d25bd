/* SPDX-License-Identifier: MIT */
/*
 * Objects of one size that are reused, so that the steady state allocates nothing. An object is
 * zeroed when it is new and otherwise comes back as it was put, with any memory that it owns.
 * The caller locks.
 */
#ifndef FERRY_BASE_POOL_H
#define FERRY_BASE_POOL_H

#include "base/list.h"

struct ferry_pool {
	struct ferry_list taken, spare;
	size_t object_size;
	size_t spare_count, fewest_spare;
	void (*destroy)(void *object); /* frees what an object owns; may be NULL */
};

void ferry_pool_init(struct ferry_pool *pool, size_t object_size, void (*destroy)(void *object));

/* NULL if there is no memory. */
void *ferry_pool_get(struct ferry_pool *pool);
void ferry_pool_put(struct ferry_pool *pool, void *object);

/* Frees the objects that nobody has needed since the last call. */
void ferry_pool_trim(struct ferry_pool *pool);

/* Frees every object, taken or not. */
void ferry_pool_clear(struct ferry_pool *pool);

#endif
