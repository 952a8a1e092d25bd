/* SPDX-License-Identifier: MIT */
/*
 * BLAS level 1, through cuBLAS: vectors. Real is float32 or float64, and complex is complex64 or
 * complex128. Results go to device memory, so no call waits for the stream.
 */
#ifndef FERRY_MATH_BLAS1_H
#define FERRY_MATH_BLAS1_H

#include <ferry/math/types.h>

FERRY_BEGIN_DECLS

/**
 * ferry_blas_asum() - The sum of |Re x| + |Im x|.
 * @stream: Where.
 * @dtype: Real or complex.
 * @x: A vector.
 * @result: Receives it, as a real number.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_asum(struct ferry_stream *stream, struct ferry_dtype dtype,
					  struct ferry_vector x, struct ferry_buffer result,
					  struct ferry_status *why);

/**
 * ferry_blas_axpy() - y += alpha x.
 * @stream: Where.
 * @dtype: Real or complex.
 * @alpha: A factor.
 * @x: A vector.
 * @y: A vector.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_axpy(struct ferry_stream *stream, struct ferry_dtype dtype,
					  struct ferry_scalar alpha, struct ferry_vector x,
					  struct ferry_vector y, struct ferry_status *why);

/**
 * ferry_blas_copy() - y = x.
 * @stream: Where.
 * @dtype: Real or complex.
 * @x: A vector.
 * @y: A vector.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_copy(struct ferry_stream *stream, struct ferry_dtype dtype,
					  struct ferry_vector x, struct ferry_vector y,
					  struct ferry_status *why);

/**
 * ferry_blas_dot() - x^T y, for real vectors.
 * @stream: Where.
 * @dtype: Real.
 * @x: A vector.
 * @y: A vector.
 * @result: Receives it, as an element.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_dot(struct ferry_stream *stream, struct ferry_dtype dtype,
					 struct ferry_vector x, struct ferry_vector y,
					 struct ferry_buffer result, struct ferry_status *why);

/**
 * ferry_blas_dotc() - x^H y.
 * @stream: Where.
 * @dtype: Real or complex.
 * @x: A vector.
 * @y: A vector.
 * @result: Receives it, as an element.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_dotc(struct ferry_stream *stream, struct ferry_dtype dtype,
					  struct ferry_vector x, struct ferry_vector y,
					  struct ferry_buffer result, struct ferry_status *why);

/**
 * ferry_blas_dotu() - x^T y.
 * @stream: Where.
 * @dtype: Real or complex.
 * @x: A vector.
 * @y: A vector.
 * @result: Receives it, as an element.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_dotu(struct ferry_stream *stream, struct ferry_dtype dtype,
					  struct ferry_vector x, struct ferry_vector y,
					  struct ferry_buffer result, struct ferry_status *why);

/**
 * ferry_blas_iamax() - The first position of the largest |Re x| + |Im x|.
 * @stream: Where.
 * @dtype: Real or complex.
 * @x: A vector whose increment is not negative.
 * @result: Receives it, as an int64_t counted from 1; 0 if there is none.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_iamax(struct ferry_stream *stream, struct ferry_dtype dtype,
					   struct ferry_vector x, struct ferry_buffer result,
					   struct ferry_status *why);

/**
 * ferry_blas_iamin() - The first position of the smallest |Re x| + |Im x|.
 * @stream: Where.
 * @dtype: Real or complex.
 * @x: A vector whose increment is not negative.
 * @result: Receives it, as an int64_t counted from 1; 0 if there is none.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_iamin(struct ferry_stream *stream, struct ferry_dtype dtype,
					   struct ferry_vector x, struct ferry_buffer result,
					   struct ferry_status *why);

/**
 * ferry_blas_nrm2() - The Euclidean norm of x.
 * @stream: Where.
 * @dtype: Real or complex.
 * @x: A vector.
 * @result: Receives it, as a real number.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_nrm2(struct ferry_stream *stream, struct ferry_dtype dtype,
					  struct ferry_vector x, struct ferry_buffer result,
					  struct ferry_status *why);

/**
 * ferry_blas_rot() - Rotate: x, y = cosine x + sine y, cosine y - conj(sine) x.
 * @stream: Where.
 * @dtype: Real or complex.
 * @x: A vector.
 * @y: A vector.
 * @cosine: Of the angle.
 * @sine: Likewise.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_rot(struct ferry_stream *stream, struct ferry_dtype dtype,
					 struct ferry_vector x, struct ferry_vector y,
					 double cosine, struct ferry_scalar sine,
					 struct ferry_status *why);

/**
 * ferry_blas_rotg() - Find the rotation that turns (a, b) into (r, 0).
 * @stream: Where.
 * @dtype: Real or complex.
 * @a: One element, which becomes r.
 * @b: One element, which is overwritten.
 * @cosine: Receives a real number.
 * @sine: Receives an element.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_rotg(struct ferry_stream *stream, struct ferry_dtype dtype,
					  struct ferry_buffer a, struct ferry_buffer b,
					  struct ferry_buffer cosine, struct ferry_buffer sine,
					  struct ferry_status *why);

/**
 * ferry_blas_rotm() - Apply a modified Givens rotation H to each pair of x and y.
 * @stream: Where.
 * @dtype: Real.
 * @x: A vector.
 * @y: A vector.
 * @parameters: BLAS's five: flag, h11, h21, h12, h22.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_rotm(struct ferry_stream *stream, struct ferry_dtype dtype,
					  struct ferry_vector x, struct ferry_vector y,
					  struct ferry_buffer parameters, struct ferry_status *why);

/**
 * ferry_blas_rotmg() - Find the modified Givens rotation that clears the second of a scaled pair.
 * @stream: Where.
 * @dtype: Real.
 * @d1: The square of the first scale. It is updated.
 * @d2: Likewise the second.
 * @x1: The first of the pair. It is updated.
 * @y1: The second.
 * @parameters: Receives the five elements for ferry_blas_rotm().
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_rotmg(struct ferry_stream *stream, struct ferry_dtype dtype,
					   struct ferry_buffer d1, struct ferry_buffer d2,
					   struct ferry_buffer x1, struct ferry_buffer y1,
					   struct ferry_buffer parameters,
					   struct ferry_status *why);

/**
 * ferry_blas_scal() - x *= alpha.
 * @stream: Where.
 * @dtype: Real or complex.
 * @alpha: A factor.
 * @x: A vector.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_scal(struct ferry_stream *stream, struct ferry_dtype dtype,
					  struct ferry_scalar alpha, struct ferry_vector x,
					  struct ferry_status *why);

/**
 * ferry_blas_swap() - Exchange x and y.
 * @stream: Where.
 * @dtype: Real or complex.
 * @x: A vector.
 * @y: A vector.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_swap(struct ferry_stream *stream, struct ferry_dtype dtype,
					  struct ferry_vector x, struct ferry_vector y,
					  struct ferry_status *why);

FERRY_END_DECLS

#endif
