/* SPDX-License-Identifier: MIT */
/*
 * Where the bytes of a strided tensor or a list of blocks lie. In the order in which they travel
 * they form runs of one length, which nested dimensions place. One dimension may go through a list
 * of indices. An end without gaps has no layout.
 *
 * A layout does not change once it is made.
 */
#ifndef FERRY_BASE_LAYOUT_H
#define FERRY_BASE_LAYOUT_H

#include <ferry/tensor.h>

#include "base/hash.h"
#include "base/list.h"

#define FERRY_NO_AXIS UINT32_MAX

struct ferry_dimension {
	uint64_t count; /* at least 2 */
	int64_t stride; /* in bytes */
};

/* It crosses the wire, as far as its last dimension. */
struct ferry_layout_form {
	uint64_t run_bytes;
	uint64_t pool_blocks; /* every index is below this; 0 without an axis */
	uint32_t rank; /* at least 1 */
	uint32_t axis; /* the dimension that has the indices */
	struct ferry_dimension dimensions[FERRY_MAX_RANK]; /* the innermost first */
};

struct ferry_layout {
	/* For whoever keeps it. */
	struct ferry_list link;
	struct ferry_hash_node by_send;
	uint64_t idle_since;
	unsigned int size_class;

	size_t bytes;
	size_t span; /* of the whole pool, so that other indices find the same region */
	size_t origin; /* where in the span the first run lies, or would with an index of 0 */
	size_t merged_runs; /* known only for an end of this process */
	int64_t strides[FERRY_MAX_RANK]; /* as the caller gave them, for a result */

	struct ferry_layout_form form;
	uint32_t indices[];
};

static inline size_t ferry_layout_index_count(const struct ferry_layout_form *form)
{
	return form->axis == FERRY_NO_AXIS ? 0 : form->dimensions[form->axis].count;
}

/* How many places a dimension's stride reaches over. */
static inline uint64_t ferry_layout_places(const struct ferry_layout_form *form, uint32_t dimension)
{
	return dimension == form->axis ? form->pool_blocks : form->dimensions[dimension].count;
}

static inline uint64_t ferry_dimension_distance(const struct ferry_dimension *dimension)
{
	return dimension->stride < 0 ? -(uint64_t)dimension->stride : (uint64_t)dimension->stride;
}

#endif
