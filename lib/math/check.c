// SPDX-License-Identifier: MIT
/* Checks of types, buffers and structs. A bad address on a GPU would cost the process its context. */
#include "math/check.h"

#include <stdio.h>
#include <string.h>

#define LARGEST_STRUCT 4096

const struct ferry_element ferry_elements[ELEMENT_KINDS] = {
	{ "float32", ELEMENT_F32, FERRY_DTYPE_FLOAT, false, 4, 4 },
	{ "float64", ELEMENT_F64, FERRY_DTYPE_FLOAT, false, 8, 8 },
	{ "complex64", ELEMENT_C64, FERRY_DTYPE_COMPLEX, true, 8, 4 },
	{ "complex128", ELEMENT_C128, FERRY_DTYPE_COMPLEX, true, 16, 8 },
	{ "float16", ELEMENT_F16, FERRY_DTYPE_FLOAT, false, 2, 4 },
	{ "bfloat16", ELEMENT_BF16, FERRY_DTYPE_BFLOAT, false, 2, 4 },
};

static void refuse_dtype(struct ferry_call *call, struct ferry_dtype dtype, unsigned int allowed)
{
	char given[64], choices[128] = "";
	size_t used = 0;

	for (int kind = 0; kind < ELEMENT_KINDS; kind++)
		if (allowed & 1u << kind)
			used += snprintf(choices + used, sizeof(choices) - used, "%s%s",
					 used ? ", " : "", ferry_elements[kind].name);
	ferry_tensor_format(&(struct ferry_tensor){ .dtype = dtype }, given, sizeof(given));
	ferry_call_fail(call, FERRY_INVALID_ARGUMENT, "the type %.*s is not one of %s",
			(int)strcspn(given, "["), given, choices);
}

void ferry_check_dtype(struct ferry_call *call, struct ferry_dtype dtype, unsigned int allowed)
{
	for (int kind = 0; kind < ELEMENT_KINDS; kind++) {
		const struct ferry_element *element = &ferry_elements[kind];

		if (allowed & 1u << kind && dtype.code == element->dtype_code &&
		    dtype.bits == 8 * element->bytes && dtype.lanes <= 1) {
			call->element = element;
			return;
		}
	}
	refuse_dtype(call, dtype, allowed);
}

uint64_t ferry_layout_span(const struct ferry_array_layout *layout)
{
	uint64_t span = 1;

	for (unsigned int i = 0; i < layout->rank; i++) {
		if (!layout->shape[i])
			return 0;
		span = ferry_sum(span, ferry_product(layout->shape[i] - 1, layout->strides[i]));
	}
	return span;
}

void ferry_check_writable(struct ferry_call *call, const char *name,
			  const struct ferry_array_layout *layout)
{
	if (!ferry_layout_span(layout))
		return;
	/* Each dimension has to step over all that the finer ones cover. */
	for (unsigned int i = 0; i < layout->rank; i++) {
		struct ferry_array_layout finer = *layout;

		for (unsigned int j = 0; j < layout->rank; j++)
			if (j == i || layout->strides[j] > layout->strides[i])
				finer.shape[j] = 1;
		ferry_require(call,
			      layout->shape[i] == 1 ||
				      layout->strides[i] >= ferry_layout_span(&finer),
			      "%s is written, but its stride of %" PRIu64 " makes elements overlap",
			      name, layout->strides[i]);
	}
}

void ferry_check_aligned(struct ferry_call *call, const char *name, struct ferry_buffer buffer,
			 size_t alignment)
{
	ferry_require(call, (uintptr_t)buffer.data % alignment == 0,
		      "%s, at %p, is not aligned to %zu bytes", name, buffer.data, alignment);
}

/* Asks only about the first byte, because a buffer may run across several mappings. */
static void check_reachable(struct ferry_call *call, const char *name, void *data)
{
	enum ferry_space space = FERRY_SPACE_DEVICE;

	if (call->stream)
		ferry_call_step(call, ferry_buffer_locate, ferry_stream_executor(call->stream),
				(struct ferry_buffer){ data, 1 }, &space);
	ferry_require(call, space != FERRY_SPACE_PAGEABLE,
		      "%s, at %p, is not memory that the GPU can reach", name, data);
}

void ferry_check_buffer(struct ferry_call *call, const char *name, struct ferry_buffer buffer,
			uint64_t count, size_t size)
{
	uint64_t bytes = ferry_product(count, size);

	if (!bytes)
		return;
	if (bytes > INT64_MAX || ferry_sum((uintptr_t)buffer.data, bytes) == UINT64_MAX)
		ferry_call_fail(call, FERRY_OUT_OF_RANGE, "the size of %s overflows", name);
	if (bytes > buffer.bytes)
		ferry_call_fail(call, FERRY_OUT_OF_RANGE,
				"%s needs %" PRIu64 " bytes, and its buffer has %zu", name, bytes,
				buffer.bytes);
	ferry_require(call, buffer.data, "the address of %s is NULL", name);
	ferry_check_aligned(call, name, buffer, size);
	check_reachable(call, name, buffer.data);
}

void ferry_check_enum(struct ferry_call *call, const char *name, int value, int last)
{
	ferry_require(call, value >= 0 && value <= last, "%s is %d, and must be from 0 to %d", name,
		      value, last);
}

void ferry_check_flags(struct ferry_call *call, uint64_t flags, uint64_t known)
{
	ferry_require(call, !(flags & ~known), "the flags %#" PRIx64 " are unknown",
		      flags & ~known);
}

void ferry_check_struct(struct ferry_call *call, const char *type, void *own, size_t own_size,
			const void *given)
{
	size_t size = given ? *(const size_t *)given : 0;
	const char *bytes = given;

	memset(own, 0, own_size);
	if (!given)
		return;
	/* None of these structs has grown since its release, so no caller's can be shorter. */
	ferry_require(call,
		      size >= own_size && size <= LARGEST_STRUCT && !(size % _Alignof(size_t)),
		      "%s.size is %zu: set it to sizeof(struct %s)", type, size, type);
	if (!ferry_call_ok(call))
		return;
	while (size > own_size && !bytes[size - 1])
		size--;
	if (size > own_size)
		ferry_call_fail(
			call, FERRY_UNIMPLEMENTED,
			"struct %s sets a field that this version of the library does not have",
			type);
	else
		memcpy(own, given, own_size);
}
