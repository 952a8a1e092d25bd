/* SPDX-License-Identifier: MIT */
/*
 * What the calls of libferry-math share. Each checks its arguments, queues work on a stream and
 * returns; any thread may call on any stream. docs/math.md lists the errors.
 */
#ifndef FERRY_MATH_TYPES_H
#define FERRY_MATH_TYPES_H

#include <ferry/loader.h>
#include <ferry/stream.h>

FERRY_BEGIN_DECLS

static const struct ferry_dtype ferry_float16 = { FERRY_DTYPE_FLOAT, 16, 1 };
static const struct ferry_dtype ferry_bfloat16 = { FERRY_DTYPE_BFLOAT, 16, 1 };
static const struct ferry_dtype ferry_float32 = { FERRY_DTYPE_FLOAT, 32, 1 };
static const struct ferry_dtype ferry_float64 = { FERRY_DTYPE_FLOAT, 64, 1 };
static const struct ferry_dtype ferry_complex64 = { FERRY_DTYPE_COMPLEX, 64, 1 };
static const struct ferry_dtype ferry_complex128 = { FERRY_DTYPE_COMPLEX, 128, 1 };

/* A factor, rounded to the precision of the call. Where a real one is meant, @imag must be 0. */
struct ferry_scalar {
	double real;
	double imag;
};

/**
 * struct ferry_vector - Evenly spaced elements. Pass it by value.
 * @buffer: Starts at the element with the lowest address.
 * @length: How many there are.
 * @increment: Elements from one to the next. 0 means 1. If it is negative, the last comes first.
 */
struct ferry_vector {
	struct ferry_buffer buffer;
	int64_t length;
	int64_t increment;
};

/**
 * struct ferry_matrix - A matrix, stored column by column as in BLAS. Pass it by value.
 * @buffer: Starts at the first column.
 * @rows: Before any transposition.
 * @columns: Likewise.
 * @leading: Elements from one column to the next. 0 means no gap.
 */
struct ferry_matrix {
	struct ferry_buffer buffer;
	int64_t rows;
	int64_t columns;
	int64_t leading;
};

/* op(A) */
enum ferry_transpose {
	FERRY_NO_TRANSPOSE = 0,
	FERRY_TRANSPOSE = 1,
	FERRY_CONJUGATE_TRANSPOSE = 2,
};

enum ferry_triangle {
	FERRY_LOWER = 0,
	FERRY_UPPER = 1,
};

enum ferry_diagonal {
	FERRY_STORED_DIAGONAL = 0,
	FERRY_UNIT_DIAGONAL = 1, /* taken to be ones, and not read */
};

enum ferry_side {
	FERRY_LEFT = 0,
	FERRY_RIGHT = 1,
};

/**
 * ferry_math_load() - Load a library now, rather than at its first use. It needs no GPU.
 * @library: cuBLAS, cuDNN, cuFFT, cuRAND or CUPTI.
 * @why: The loader's explanation, as each of the library's calls would give it.
 */
FERRY_API enum ferry_code ferry_math_load(enum ferry_library library, struct ferry_status *why);

FERRY_END_DECLS

#endif
