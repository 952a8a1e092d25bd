/* SPDX-License-Identifier: MIT */
/* Lists of blocks, such as the pages of a KV cache, that move under one key. */
#ifndef FERRY_BLOCKS_H
#define FERRY_BLOCKS_H

#include <ferry/tensor.h>

FERRY_BEGIN_DECLS

/* In one list, and in its pool. */
#define FERRY_MAX_BLOCKS (1u << 22)
#define FERRY_MAX_POOL_BLOCKS UINT32_MAX

/**
 * struct ferry_blocks - Picks blocks from a pool. It goes in an operation's options.
 * @size: The size of this struct.
 * @axis: The pool's dimension that counts blocks. Those before it, such as layers, go whole.
 * @count: How many indices there are, at most FERRY_MAX_BLOCKS.
 * @indices: Which blocks, in the order in which they travel. They are copied. A destination's must
 *           all differ.
 * @table: In place of @indices: signed integers in a GPU's memory. They are read on the operation's
 *         stream, which it must have, so posting does not wait for the work that writes them. A
 *         bad index then fails the operation. Later work on that stream may change or free them.
 * @table_bits: Their width, 32 or 64.
 *
 * The operation's tensor is the pool, with any strides, as is each member of its bundle. What
 * travels has the pool's shape with @count in place of dimension @axis, so the other end may use
 * other indices, or a plain tensor.
 */
struct ferry_blocks {
	size_t size;
	uint32_t axis;
	size_t count;
	const int64_t *indices;
	const void *table;
	size_t table_bits;
};

FERRY_END_DECLS

#endif
