/* SPDX-License-Identifier: GPL-2.0-only */
/* Random strided views and lists of blocks, checked by a plain loop over their elements. */
#ifndef TESTS_SUPPORT_NODE_VIEWS_H
#define TESTS_SUPPORT_NODE_VIEWS_H

#include "support/node/tensors.h"

#define VIEW_MAX_RANK 5

/* The plain loop is 3 times slower under ASan, and 15 times under TSan. */
#if defined(__SANITIZE_THREAD__)
#define VIEW_ROUNDS(rounds) ((rounds) / 9)
#elif defined(__SANITIZE_ADDRESS__)
#define VIEW_ROUNDS(rounds) ((rounds) / 3)
#else
#define VIEW_ROUNDS(rounds) (rounds)
#endif

/* Both ends of a transfer work out the same one from its seed. */
struct form {
	unsigned int seed;
	struct ferry_dtype dtype;
	uint32_t rank;
	int64_t shape[VIEW_MAX_RANK];
	size_t bytes;
};

enum view_memory {
	ON_HEAP,
	FROM_FERRY,
	ON_GPU
};

struct view {
	struct form form;
	enum view_memory kind;
	char *memory;
	size_t memory_bytes, first; /* where in it the tensor's data points */
	int64_t shape[VIEW_MAX_RANK], strides[VIEW_MAX_RANK], *indices;
	struct ferry_tensor tensor;
	struct ferry_blocks blocks;
	struct ferry_op_options options;
};

/* Of half of @bytes or more, unless its last dimension, of at least @least_row bytes, is larger. */
struct form form_at_random(unsigned int seed, size_t bytes, size_t least_row);

/*
 * A view of new memory, which is filled with noise. If @whole_rows, the last dimension has no gaps.
 * The struct points into itself. Returns false if there is no such memory.
 */
bool view_at_random(struct view *view, struct form form, enum view_memory kind, bool destination,
		    bool whole_rows);
void view_free(struct view *view);

/* The elements of that form's source, in row-major order. Free it. */
char *view_elements(struct form form, bool whole_rows);

/* Whether a destination holds what that form's source does, and its noise everywhere else. */
bool view_has_received(const struct view *destination, bool whole_rows);

/* The numbers below @range, shuffled. Free it. */
int64_t *shuffled(size_t range, unsigned int seed);

/* Bytes of some shape, valid to the end of the enclosing block. */
#define POOL_ON(device, data, ...)                                                     \
	(&(struct ferry_tensor){ data,                                                 \
				 device,                                               \
				 { FERRY_DTYPE_UINT, 8, 1 },                           \
				 sizeof((int64_t[]){ __VA_ARGS__ }) / sizeof(int64_t), \
				 (int64_t[]){ __VA_ARGS__ } })
#define POOL(data, ...) POOL_ON(HOST, data, __VA_ARGS__)

#define BLOCKS(axis, count, indices) \
	(&(struct ferry_blocks){ sizeof(struct ferry_blocks), axis, count, indices })

#endif
