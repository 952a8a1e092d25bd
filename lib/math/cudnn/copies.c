// SPDX-License-Identifier: MIT
/* The copies come from the pool, and not from scratch memory, whose limit is for algorithms. */
#include "math/cudnn/copies.h"

#include "math/cudnn/library.h"

#define CUDNN_ALIGNMENT 16

static size_t span_of(const struct ferry_array *array)
{
	size_t span = 1;

	for (unsigned int i = 0; i < array->rank; i++)
		span += (array->shape[i] - 1) * array->strides[i];
	return span;
}

bool ferry_array_is_dense(const struct ferry_array *array)
{
	size_t count = 1;

	for (unsigned int i = 0; i < array->rank; i++)
		count *= array->shape[i];
	return count == span_of(array);
}

static void align(struct ferry_copies *copies, struct ferry_array *array, size_t bytes,
		  enum ferry_operand_access access)
{
	struct ferry_copy copy = { .original = *array, .access = access };
	struct ferry_call *call = copies->call;

	if (!array->buffer.bytes || (uintptr_t)array->buffer.data % CUDNN_ALIGNMENT == 0)
		return;
	ferry_call_refuse_capture(call, "the copy of an operand that is not aligned to 16 bytes");
	ferry_call_step(call, ferry_stream_alloc, call->stream, bytes, &copy.aligned);
	if (!ferry_call_ok(call))
		return;
	copies->list[copies->count++] = copy;
	if (access != WRITTEN)
		ferry_call_step(call, ferry_stream_copy_on_device, call->stream, copy.aligned,
				array->buffer, bytes);
	array->buffer = copy.aligned;
}

void ferry_align_array(struct ferry_copies *copies, struct ferry_array *array,
		       enum ferry_operand_access access)
{
	align(copies, array, span_of(array) * copies->call->element->bytes, access);
}

void ferry_align_buffer(struct ferry_copies *copies, struct ferry_buffer *buffer, size_t bytes,
			enum ferry_operand_access access)
{
	struct ferry_array array = { *buffer };

	align(copies, &array, bytes, access);
	*buffer = array.buffer;
}

static void write_back(struct ferry_call *call, const struct ferry_copy *copy)
{
	struct ferry_cudnn_state *dnn = call->session->state;

	if (ferry_array_is_dense(&copy->original)) {
		ferry_call_step(call, ferry_stream_copy_on_device, call->stream,
				copy->original.buffer, copy->aligned, copy->aligned.bytes);
		return;
	}
	/* Another stream may be writing the gaps. This kernel stores one element at a time. */
	ferry_cudnn_describe(call, dnn->y, &copy->original);
	CUDNN(call, TransformTensor, dnn->handle, ferry_cudnn_one(call), dnn->y, copy->aligned.data,
	      ferry_cudnn_zero(), dnn->y, copy->original.buffer.data);
}

void ferry_copies_finish(struct ferry_copies *copies)
{
	for (size_t i = 0; i < copies->count; i++) {
		if (copies->list[i].access != READ)
			write_back(copies->call, &copies->list[i]);
		ferry_stream_free(copies->call->stream, copies->list[i].aligned, NULL);
	}
}
