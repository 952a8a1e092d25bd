/* SPDX-License-Identifier: MIT */
/* Element types, and the checks that every family of calls needs. Sizes saturate, and never wrap. */
#ifndef FERRY_MATH_CHECK_H
#define FERRY_MATH_CHECK_H

#include <inttypes.h>

#include "math/call.h"

/* The first four are BLAS's S, D, C and Z. */
enum ferry_element_kind {
	ELEMENT_F32,
	ELEMENT_F64,
	ELEMENT_C64,
	ELEMENT_C128,
	ELEMENT_F16,
	ELEMENT_BF16,
	ELEMENT_KINDS
};

#define ELEMENTS_REAL (1u << ELEMENT_F32 | 1u << ELEMENT_F64)
#define ELEMENTS_COMPLEX (1u << ELEMENT_C64 | 1u << ELEMENT_C128)
#define ELEMENTS_HALF (1u << ELEMENT_F16 | 1u << ELEMENT_BF16)

struct ferry_element {
	const char *name;
	enum ferry_element_kind kind;
	uint8_t dtype_code;
	bool is_complex;
	size_t bytes;
	size_t real_bytes; /* of a real factor, a sum or a statistic */
};

extern const struct ferry_element ferry_elements[ELEMENT_KINDS];

static inline bool ferry_is_double(const struct ferry_call *call)
{
	return call->element->real_bytes == sizeof(double);
}

static inline uint64_t ferry_sum(uint64_t a, uint64_t b)
{
	return __builtin_add_overflow(a, b, &a) ? UINT64_MAX : a;
}

static inline uint64_t ferry_product(uint64_t a, uint64_t b)
{
	return __builtin_mul_overflow(a, b, &a) ? UINT64_MAX : a;
}

/* The largest power of two, up to 16, that divides @value. Kernels are chosen by it. */
static inline unsigned int ferry_alignment(uint64_t value)
{
	return 1u << __builtin_ctzll(value | 16);
}

#define LAYOUT_MAX_RANK 5

/* Where an operand's elements lie. */
struct ferry_array_layout {
	unsigned int rank;
	uint64_t shape[LAYOUT_MAX_RANK];
	uint64_t strides[LAYOUT_MAX_RANK];
};

/* Elements from the first to the last, gaps included. */
uint64_t ferry_layout_span(const struct ferry_array_layout *layout);

/* Sets the call's element type, which must be in @allowed, a mask of kinds. */
void ferry_check_dtype(struct ferry_call *call, struct ferry_dtype dtype, unsigned int allowed);

/* @buffer must hold @count aligned values of @size bytes, where the device can reach them. */
void ferry_check_buffer(struct ferry_call *call, const char *name, struct ferry_buffer buffer,
			uint64_t count, size_t size);

void ferry_check_aligned(struct ferry_call *call, const char *name, struct ferry_buffer buffer,
			 size_t alignment);

/* An output must not have two elements at one address. */
void ferry_check_writable(struct ferry_call *call, const char *name,
			  const struct ferry_array_layout *layout);

void ferry_check_enum(struct ferry_call *call, const char *name, int value, int last);
void ferry_check_flags(struct ferry_call *call, uint64_t flags, uint64_t known);

/* Copies a struct that opens with its size, and may be older, newer or NULL. */
void ferry_check_struct(struct ferry_call *call, const char *type, void *own, size_t own_size,
			const void *given);

#endif
