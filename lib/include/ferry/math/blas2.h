/* SPDX-License-Identifier: MIT */
/*
 * BLAS level 2, through cuBLAS: a matrix and vectors. Banded and packed matrices are stored as in
 * BLAS. A banded one has the rows and columns of the whole matrix, and a stored column is as long as
 * the band is wide. A packed one is as wide as x is long. For a real type, Hermitian is symmetric.
 */
#ifndef FERRY_MATH_BLAS2_H
#define FERRY_MATH_BLAS2_H

#include <ferry/math/types.h>

FERRY_BEGIN_DECLS

/**
 * ferry_blas_gemv() - y = alpha op(A) x + beta y.
 * @stream: Where.
 * @dtype: Real or complex.
 * @transpose: op.
 * @alpha: A factor.
 * @a: A.
 * @x: A vector.
 * @beta: A factor. If it is 0, the output is not read.
 * @y: A vector.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_gemv(struct ferry_stream *stream, struct ferry_dtype dtype,
					  enum ferry_transpose transpose, struct ferry_scalar alpha,
					  struct ferry_matrix a, struct ferry_vector x,
					  struct ferry_scalar beta, struct ferry_vector y,
					  struct ferry_status *why);

/**
 * ferry_blas_gbmv() - y = alpha op(A) x + beta y, for a banded A.
 * @stream: Where.
 * @dtype: Real or complex.
 * @transpose: op.
 * @below: Diagonals below the main one.
 * @above: Diagonals above it.
 * @alpha: A factor.
 * @a: A.
 * @x: A vector.
 * @beta: A factor. If it is 0, the output is not read.
 * @y: A vector.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_gbmv(struct ferry_stream *stream, struct ferry_dtype dtype,
					  enum ferry_transpose transpose, int64_t below,
					  int64_t above, struct ferry_scalar alpha,
					  struct ferry_matrix a, struct ferry_vector x,
					  struct ferry_scalar beta, struct ferry_vector y,
					  struct ferry_status *why);

/**
 * ferry_blas_ger() - A += alpha x y^T, for real vectors.
 * @stream: Where.
 * @dtype: Real.
 * @alpha: A factor.
 * @x: A vector.
 * @y: A vector.
 * @a: A.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_ger(struct ferry_stream *stream, struct ferry_dtype dtype,
					 struct ferry_scalar alpha, struct ferry_vector x,
					 struct ferry_vector y, struct ferry_matrix a,
					 struct ferry_status *why);

/**
 * ferry_blas_gerc() - A += alpha x y^H.
 * @stream: Where.
 * @dtype: Real or complex.
 * @alpha: A factor.
 * @x: A vector.
 * @y: A vector.
 * @a: A.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_gerc(struct ferry_stream *stream, struct ferry_dtype dtype,
					  struct ferry_scalar alpha, struct ferry_vector x,
					  struct ferry_vector y, struct ferry_matrix a,
					  struct ferry_status *why);

/**
 * ferry_blas_geru() - A += alpha x y^T.
 * @stream: Where.
 * @dtype: Real or complex.
 * @alpha: A factor.
 * @x: A vector.
 * @y: A vector.
 * @a: A.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_geru(struct ferry_stream *stream, struct ferry_dtype dtype,
					  struct ferry_scalar alpha, struct ferry_vector x,
					  struct ferry_vector y, struct ferry_matrix a,
					  struct ferry_status *why);

/**
 * ferry_blas_hemv() - y = alpha A x + beta y, for a Hermitian A.
 * @stream: Where.
 * @dtype: Real or complex.
 * @triangle: Which half of A is stored.
 * @alpha: A factor.
 * @a: A.
 * @x: A vector.
 * @beta: A factor. If it is 0, the output is not read.
 * @y: A vector.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_hemv(struct ferry_stream *stream, struct ferry_dtype dtype,
					  enum ferry_triangle triangle, struct ferry_scalar alpha,
					  struct ferry_matrix a, struct ferry_vector x,
					  struct ferry_scalar beta, struct ferry_vector y,
					  struct ferry_status *why);

/**
 * ferry_blas_hbmv() - y = alpha A x + beta y, for a banded Hermitian A.
 * @stream: Where.
 * @dtype: Real or complex.
 * @triangle: Which half of A is stored.
 * @bands: Diagonals beside the main one.
 * @alpha: A factor.
 * @a: A.
 * @x: A vector.
 * @beta: A factor. If it is 0, the output is not read.
 * @y: A vector.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_hbmv(struct ferry_stream *stream, struct ferry_dtype dtype,
					  enum ferry_triangle triangle, int64_t bands,
					  struct ferry_scalar alpha, struct ferry_matrix a,
					  struct ferry_vector x, struct ferry_scalar beta,
					  struct ferry_vector y, struct ferry_status *why);

/**
 * ferry_blas_hpmv() - y = alpha A x + beta y, for a packed Hermitian A.
 * @stream: Where.
 * @dtype: Real or complex.
 * @triangle: Which half of A is stored.
 * @alpha: A factor.
 * @packed: A, packed.
 * @x: A vector.
 * @beta: A factor. If it is 0, the output is not read.
 * @y: A vector.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_hpmv(struct ferry_stream *stream, struct ferry_dtype dtype,
					  enum ferry_triangle triangle, struct ferry_scalar alpha,
					  struct ferry_buffer packed, struct ferry_vector x,
					  struct ferry_scalar beta, struct ferry_vector y,
					  struct ferry_status *why);

/**
 * ferry_blas_her() - A += alpha x x^H.
 * @stream: Where.
 * @dtype: Real or complex.
 * @triangle: Which half of A is stored.
 * @alpha: A real factor.
 * @x: A vector.
 * @a: A.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_her(struct ferry_stream *stream, struct ferry_dtype dtype,
					 enum ferry_triangle triangle, struct ferry_scalar alpha,
					 struct ferry_vector x, struct ferry_matrix a,
					 struct ferry_status *why);

/**
 * ferry_blas_hpr() - A += alpha x x^H, for a packed A.
 * @stream: Where.
 * @dtype: Real or complex.
 * @triangle: Which half of A is stored.
 * @alpha: A real factor.
 * @x: A vector.
 * @packed: A, packed.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_hpr(struct ferry_stream *stream, struct ferry_dtype dtype,
					 enum ferry_triangle triangle, struct ferry_scalar alpha,
					 struct ferry_vector x, struct ferry_buffer packed,
					 struct ferry_status *why);

/**
 * ferry_blas_her2() - A += alpha x y^H + conj(alpha) y x^H.
 * @stream: Where.
 * @dtype: Real or complex.
 * @triangle: Which half of A is stored.
 * @alpha: A factor.
 * @x: A vector.
 * @y: A vector.
 * @a: A.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_her2(struct ferry_stream *stream, struct ferry_dtype dtype,
					  enum ferry_triangle triangle, struct ferry_scalar alpha,
					  struct ferry_vector x, struct ferry_vector y,
					  struct ferry_matrix a, struct ferry_status *why);

/**
 * ferry_blas_hpr2() - A += alpha x y^H + conj(alpha) y x^H, for a packed A.
 * @stream: Where.
 * @dtype: Real or complex.
 * @triangle: Which half of A is stored.
 * @alpha: A factor.
 * @x: A vector.
 * @y: A vector.
 * @packed: A, packed.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_hpr2(struct ferry_stream *stream, struct ferry_dtype dtype,
					  enum ferry_triangle triangle, struct ferry_scalar alpha,
					  struct ferry_vector x, struct ferry_vector y,
					  struct ferry_buffer packed, struct ferry_status *why);

/**
 * ferry_blas_symv() - y = alpha A x + beta y, for a symmetric A.
 * @stream: Where.
 * @dtype: Real or complex.
 * @triangle: Which half of A is stored.
 * @alpha: A factor.
 * @a: A.
 * @x: A vector.
 * @beta: A factor. If it is 0, the output is not read.
 * @y: A vector.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_symv(struct ferry_stream *stream, struct ferry_dtype dtype,
					  enum ferry_triangle triangle, struct ferry_scalar alpha,
					  struct ferry_matrix a, struct ferry_vector x,
					  struct ferry_scalar beta, struct ferry_vector y,
					  struct ferry_status *why);

/**
 * ferry_blas_sbmv() - y = alpha A x + beta y, for a banded symmetric A.
 * @stream: Where.
 * @dtype: Real.
 * @triangle: Which half of A is stored.
 * @bands: Diagonals beside the main one.
 * @alpha: A factor.
 * @a: A.
 * @x: A vector.
 * @beta: A factor. If it is 0, the output is not read.
 * @y: A vector.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_sbmv(struct ferry_stream *stream, struct ferry_dtype dtype,
					  enum ferry_triangle triangle, int64_t bands,
					  struct ferry_scalar alpha, struct ferry_matrix a,
					  struct ferry_vector x, struct ferry_scalar beta,
					  struct ferry_vector y, struct ferry_status *why);

/**
 * ferry_blas_spmv() - y = alpha A x + beta y, for a packed symmetric A.
 * @stream: Where.
 * @dtype: Real.
 * @triangle: Which half of A is stored.
 * @alpha: A factor.
 * @packed: A, packed.
 * @x: A vector.
 * @beta: A factor. If it is 0, the output is not read.
 * @y: A vector.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_spmv(struct ferry_stream *stream, struct ferry_dtype dtype,
					  enum ferry_triangle triangle, struct ferry_scalar alpha,
					  struct ferry_buffer packed, struct ferry_vector x,
					  struct ferry_scalar beta, struct ferry_vector y,
					  struct ferry_status *why);

/**
 * ferry_blas_syr() - A += alpha x x^T.
 * @stream: Where.
 * @dtype: Real or complex.
 * @triangle: Which half of A is stored.
 * @alpha: A factor.
 * @x: A vector.
 * @a: A.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_syr(struct ferry_stream *stream, struct ferry_dtype dtype,
					 enum ferry_triangle triangle, struct ferry_scalar alpha,
					 struct ferry_vector x, struct ferry_matrix a,
					 struct ferry_status *why);

/**
 * ferry_blas_spr() - A += alpha x x^T, for a packed A.
 * @stream: Where.
 * @dtype: Real.
 * @triangle: Which half of A is stored.
 * @alpha: A factor.
 * @x: A vector.
 * @packed: A, packed.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_spr(struct ferry_stream *stream, struct ferry_dtype dtype,
					 enum ferry_triangle triangle, struct ferry_scalar alpha,
					 struct ferry_vector x, struct ferry_buffer packed,
					 struct ferry_status *why);

/**
 * ferry_blas_syr2() - A += alpha (x y^T + y x^T).
 * @stream: Where.
 * @dtype: Real or complex.
 * @triangle: Which half of A is stored.
 * @alpha: A factor.
 * @x: A vector.
 * @y: A vector.
 * @a: A.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_syr2(struct ferry_stream *stream, struct ferry_dtype dtype,
					  enum ferry_triangle triangle, struct ferry_scalar alpha,
					  struct ferry_vector x, struct ferry_vector y,
					  struct ferry_matrix a, struct ferry_status *why);

/**
 * ferry_blas_spr2() - A += alpha (x y^T + y x^T), for a packed A.
 * @stream: Where.
 * @dtype: Real.
 * @triangle: Which half of A is stored.
 * @alpha: A factor.
 * @x: A vector.
 * @y: A vector.
 * @packed: A, packed.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_spr2(struct ferry_stream *stream, struct ferry_dtype dtype,
					  enum ferry_triangle triangle, struct ferry_scalar alpha,
					  struct ferry_vector x, struct ferry_vector y,
					  struct ferry_buffer packed, struct ferry_status *why);

/**
 * ferry_blas_trmv() - x = op(A) x, for a triangular A.
 * @stream: Where.
 * @dtype: Real or complex.
 * @triangle: Which half of A is stored.
 * @transpose: op.
 * @diagonal: Whether A's is stored.
 * @a: A.
 * @x: A vector.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_trmv(struct ferry_stream *stream, struct ferry_dtype dtype,
					  enum ferry_triangle triangle,
					  enum ferry_transpose transpose,
					  enum ferry_diagonal diagonal, struct ferry_matrix a,
					  struct ferry_vector x, struct ferry_status *why);

/**
 * ferry_blas_tbmv() - x = op(A) x, for a banded triangular A.
 * @stream: Where.
 * @dtype: Real or complex.
 * @triangle: Which half of A is stored.
 * @transpose: op.
 * @diagonal: Whether A's is stored.
 * @bands: Diagonals beside the main one.
 * @a: A.
 * @x: A vector.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_tbmv(struct ferry_stream *stream, struct ferry_dtype dtype,
					  enum ferry_triangle triangle,
					  enum ferry_transpose transpose,
					  enum ferry_diagonal diagonal, int64_t bands,
					  struct ferry_matrix a, struct ferry_vector x,
					  struct ferry_status *why);

/**
 * ferry_blas_tpmv() - x = op(A) x, for a packed triangular A.
 * @stream: Where.
 * @dtype: Real or complex.
 * @triangle: Which half of A is stored.
 * @transpose: op.
 * @diagonal: Whether A's is stored.
 * @packed: A, packed.
 * @x: A vector.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_tpmv(struct ferry_stream *stream, struct ferry_dtype dtype,
					  enum ferry_triangle triangle,
					  enum ferry_transpose transpose,
					  enum ferry_diagonal diagonal, struct ferry_buffer packed,
					  struct ferry_vector x, struct ferry_status *why);

/**
 * ferry_blas_trsv() - x = op(A)^-1 x, for a triangular A.
 * @stream: Where.
 * @dtype: Real or complex.
 * @triangle: Which half of A is stored.
 * @transpose: op.
 * @diagonal: Whether A's is stored.
 * @a: A.
 * @x: A vector.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_trsv(struct ferry_stream *stream, struct ferry_dtype dtype,
					  enum ferry_triangle triangle,
					  enum ferry_transpose transpose,
					  enum ferry_diagonal diagonal, struct ferry_matrix a,
					  struct ferry_vector x, struct ferry_status *why);

/**
 * ferry_blas_tbsv() - x = op(A)^-1 x, for a banded triangular A.
 * @stream: Where.
 * @dtype: Real or complex.
 * @triangle: Which half of A is stored.
 * @transpose: op.
 * @diagonal: Whether A's is stored.
 * @bands: Diagonals beside the main one.
 * @a: A.
 * @x: A vector.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_tbsv(struct ferry_stream *stream, struct ferry_dtype dtype,
					  enum ferry_triangle triangle,
					  enum ferry_transpose transpose,
					  enum ferry_diagonal diagonal, int64_t bands,
					  struct ferry_matrix a, struct ferry_vector x,
					  struct ferry_status *why);

/**
 * ferry_blas_tpsv() - x = op(A)^-1 x, for a packed triangular A.
 * @stream: Where.
 * @dtype: Real or complex.
 * @triangle: Which half of A is stored.
 * @transpose: op.
 * @diagonal: Whether A's is stored.
 * @packed: A, packed.
 * @x: A vector.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_tpsv(struct ferry_stream *stream, struct ferry_dtype dtype,
					  enum ferry_triangle triangle,
					  enum ferry_transpose transpose,
					  enum ferry_diagonal diagonal, struct ferry_buffer packed,
					  struct ferry_vector x, struct ferry_status *why);

FERRY_END_DECLS

#endif
