// SPDX-License-Identifier: MIT
/* Each object follows the list node that keeps it among the taken or the spare. */
#include "base/pool.h"

#include <stdlib.h>

void ferry_pool_init(struct ferry_pool *pool, size_t object_size, void (*destroy)(void *object))
{
	*pool = (struct ferry_pool){ .object_size = object_size, .destroy = destroy };
	ferry_list_init(&pool->taken);
	ferry_list_init(&pool->spare);
}

bool ferry_pool_grow(struct ferry_pool *pool)
{
	struct ferry_list *node = calloc(1, sizeof(*node) + pool->object_size);

	if (!node)
		return false;
	ferry_list_append(&pool->spare, node);
	pool->spare_count++;
	return true;
}

static void free_first(struct ferry_pool *pool, struct ferry_list *list)
{
	struct ferry_list *node = ferry_list_shift(list);

	if (pool->destroy)
		pool->destroy(node + 1);
	free(node);
}

void ferry_pool_trim(struct ferry_pool *pool)
{
	/* A few stay, so that sparse traffic does not allocate either. */
	const size_t kept = 64;

	for (; pool->fewest_spare > kept; pool->fewest_spare--, pool->spare_count--)
		free_first(pool, &pool->spare);
	pool->fewest_spare = pool->spare_count;
}

void ferry_pool_clear(struct ferry_pool *pool)
{
	while (!ferry_list_empty(&pool->taken))
		free_first(pool, &pool->taken);
	while (!ferry_list_empty(&pool->spare))
		free_first(pool, &pool->spare);
	pool->spare_count = 0;
	pool->fewest_spare = 0;
}
