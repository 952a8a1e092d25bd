/* SPDX-License-Identifier: MIT */
/*
 * Aligned copies of operands. Many of cuDNN's kernels load 16 bytes at once without looking at the
 * address, and a misaligned load costs the process its context. So cuDNN gets a copy in its place.
 */
#ifndef FERRY_MATH_CUDNN_COPIES_H
#define FERRY_MATH_CUDNN_COPIES_H

#include "math/dnn.h"

/* An LSTM's backward pass has the most operands. */
#define MAX_COPIES 12

/* It starts with only its call set. */
struct ferry_copies {
	struct ferry_call *call;
	size_t count;
	struct ferry_copy {
		struct ferry_array original; /* of rank 0 if it is only a buffer */
		struct ferry_buffer aligned;
		enum ferry_operand_access access;
	} list[MAX_COPIES];
};

/* These point a misaligned operand at a copy with the same layout. An empty buffer is left alone. */
void ferry_align_array(struct ferry_copies *copies, struct ferry_array *array,
		       enum ferry_operand_access access);
void ferry_align_buffer(struct ferry_copies *copies, struct ferry_buffer *buffer, size_t bytes,
			enum ferry_operand_access access);

/* Writes the outputs back, unless the call has failed, and frees the copies. */
void ferry_copies_finish(struct ferry_copies *copies);

/* Whether the array's elements fill all the memory that it spans. */
bool ferry_array_is_dense(const struct ferry_array *array);

#endif
