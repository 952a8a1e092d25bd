/* SPDX-License-Identifier: MIT */
/* A hash table of the indices of an array whose length is known. Whoever looks one up compares. */
#ifndef FERRY_BASE_SLOTS_H
#define FERRY_BASE_SLOTS_H

#include <stdlib.h>

#include "base/hash.h"

struct ferry_slots {
	uint32_t *slots; /* each is an index plus 1, or 0; for free() */
	size_t mask;
};

/* Returns false if there is no memory. */
static inline bool ferry_slots_init(struct ferry_slots *table, size_t count)
{
	size_t size = 2;

	while (size < 2 * count)
		size *= 2;
	*table = (struct ferry_slots){ calloc(size, sizeof(*table->slots)), size - 1 };
	return table->slots;
}

/* The slot whose index makes @is_it true, or else the empty one where that belongs. */
/* NOLINTBEGIN(bugprone-macro-parentheses): @index is the name that it declares. */
#define ferry_slots_find(table, hash, index, is_it)                                         \
	({                                                                                  \
		size_t at_ = (hash) & (table)->mask;                                        \
		for (uint32_t index; (index = (table)->slots[at_]) && (index--, !(is_it));) \
			at_ = (at_ + 1) & (table)->mask;                                    \
		&(table)->slots[at_];                                                       \
	})
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
