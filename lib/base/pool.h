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

/* Adds a spare object. Returns false if there is no memory. */
bool ferry_pool_grow(struct ferry_pool *pool);

/* NULL if there is no memory. */
static inline void *ferry_pool_get(struct ferry_pool *pool)
{
	struct ferry_list *node;

	if (unlikely(!pool->spare_count) && !ferry_pool_grow(pool))
		return NULL;
	node = ferry_list_shift(&pool->spare);
	pool->spare_count--;
	pool->fewest_spare = MIN(pool->fewest_spare, pool->spare_count);
	ferry_list_append(&pool->taken, node);
	return node + 1;
}

static inline void ferry_pool_put(struct ferry_pool *pool, void *object)
{
	struct ferry_list *node = (struct ferry_list *)object - 1;

	ferry_list_remove(node);
	ferry_list_prepend(&pool->spare, node);
	pool->spare_count++;
}

/* Frees the objects that nobody has needed since the last call. */
void ferry_pool_trim(struct ferry_pool *pool);

/* Frees every object, taken or not. */
void ferry_pool_clear(struct ferry_pool *pool);

#endif
