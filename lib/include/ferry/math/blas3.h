/* SPDX-License-Identifier: MIT */
/*
 * BLAS level 3, through cuBLAS: matrices. The output must not overlap an input. For a real type,
 * Hermitian is symmetric.
 */
#ifndef FERRY_MATH_BLAS3_H
#define FERRY_MATH_BLAS3_H

#include <ferry/math/types.h>

FERRY_BEGIN_DECLS

/**
 * struct ferry_gemm_batch - Evenly spaced matrices. Pass it by value.
 * @count: How many products there are.
 * @stride_a: Elements from one A to the next. With 0, one A serves them all.
 * @stride_b: Likewise B.
 * @stride_c: Likewise C, but no two may overlap.
 */
struct ferry_gemm_batch {
	int64_t count;
	int64_t stride_a;
	int64_t stride_b;
	int64_t stride_c;
};

/**
 * ferry_blas_gemm() - C = alpha op(A) op(B) + beta C.
 * @stream: Where.
 * @dtype: Real or complex; or float16 or bfloat16, which are summed in float32.
 * @transpose_a: op for A.
 * @transpose_b: op for B.
 * @alpha: A factor.
 * @a: A.
 * @b: B.
 * @beta: A factor. If it is 0, the output is not read.
 * @c: C.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_gemm(struct ferry_stream *stream, struct ferry_dtype dtype,
					  enum ferry_transpose transpose_a,
					  enum ferry_transpose transpose_b,
					  struct ferry_scalar alpha, struct ferry_matrix a,
					  struct ferry_matrix b, struct ferry_scalar beta,
					  struct ferry_matrix c, struct ferry_status *why);

/**
 * ferry_blas_gemm_strided() - A GEMM for each of several evenly spaced matrices.
 * @stream: Where.
 * @dtype: Real or complex; or float16 or bfloat16, which are summed in float32.
 * @transpose_a: op for A.
 * @transpose_b: op for B.
 * @alpha: A factor.
 * @a: The first A, in a buffer that holds them all.
 * @b: Likewise B.
 * @beta: A factor. If it is 0, the output is not read.
 * @c: Likewise C.
 * @batch: How many, and how far apart.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_gemm_strided(
	struct ferry_stream *stream, struct ferry_dtype dtype, enum ferry_transpose transpose_a,
	enum ferry_transpose transpose_b, struct ferry_scalar alpha, struct ferry_matrix a,
	struct ferry_matrix b, struct ferry_scalar beta, struct ferry_matrix c,
	struct ferry_gemm_batch batch, struct ferry_status *why);

/**
 * ferry_blas_gemm_batched() - A GEMM for each of several matrices, wherever they lie.
 * @stream: Where.
 * @dtype: Real or complex; or float16 or bfloat16, which are summed in float32.
 * @transpose_a: op for A.
 * @transpose_b: op for B.
 * @alpha: A factor.
 * @a: Each A, all of one shape and leading dimension. The list is copied.
 * @b: Likewise B.
 * @beta: A factor. If it is 0, the output is not read.
 * @c: Likewise C. No two may overlap.
 * @count: The length of each list.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_gemm_batched(
	struct ferry_stream *stream, struct ferry_dtype dtype, enum ferry_transpose transpose_a,
	enum ferry_transpose transpose_b, struct ferry_scalar alpha, const struct ferry_matrix *a,
	const struct ferry_matrix *b, struct ferry_scalar beta, const struct ferry_matrix *c,
	size_t count, struct ferry_status *why);

/**
 * ferry_blas_hemm() - C = alpha A B + beta C, or with B A, for a Hermitian A.
 * @stream: Where.
 * @dtype: Real or complex.
 * @side: Where A stands.
 * @triangle: Which half of A is stored.
 * @alpha: A factor.
 * @a: A.
 * @b: B.
 * @beta: A factor. If it is 0, the output is not read.
 * @c: C.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_hemm(struct ferry_stream *stream, struct ferry_dtype dtype,
					  enum ferry_side side, enum ferry_triangle triangle,
					  struct ferry_scalar alpha, struct ferry_matrix a,
					  struct ferry_matrix b, struct ferry_scalar beta,
					  struct ferry_matrix c, struct ferry_status *why);

/**
 * ferry_blas_herk() - C = alpha op(A) op(A)^H + beta C.
 * @stream: Where.
 * @dtype: Real or complex.
 * @triangle: Which half of C is stored.
 * @transpose: op. A complex call does not take FERRY_TRANSPOSE.
 * @alpha: A real factor.
 * @a: A.
 * @beta: A real factor.
 * @c: C.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_herk(struct ferry_stream *stream, struct ferry_dtype dtype,
					  enum ferry_triangle triangle,
					  enum ferry_transpose transpose, struct ferry_scalar alpha,
					  struct ferry_matrix a, struct ferry_scalar beta,
					  struct ferry_matrix c, struct ferry_status *why);

/**
 * ferry_blas_her2k() - C = alpha op(A) op(B)^H + conj(alpha) op(B) op(A)^H + beta C.
 * @stream: Where.
 * @dtype: Real or complex.
 * @triangle: Which half of C is stored.
 * @transpose: op. A complex call does not take FERRY_TRANSPOSE.
 * @alpha: A factor.
 * @a: A.
 * @b: B.
 * @beta: A real factor.
 * @c: C.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_her2k(struct ferry_stream *stream, struct ferry_dtype dtype,
					   enum ferry_triangle triangle,
					   enum ferry_transpose transpose,
					   struct ferry_scalar alpha, struct ferry_matrix a,
					   struct ferry_matrix b, struct ferry_scalar beta,
					   struct ferry_matrix c, struct ferry_status *why);

/**
 * ferry_blas_symm() - C = alpha A B + beta C, or with B A, for a symmetric A.
 * @stream: Where.
 * @dtype: Real or complex.
 * @side: Where A stands.
 * @triangle: Which half of A is stored.
 * @alpha: A factor.
 * @a: A.
 * @b: B.
 * @beta: A factor. If it is 0, the output is not read.
 * @c: C.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_symm(struct ferry_stream *stream, struct ferry_dtype dtype,
					  enum ferry_side side, enum ferry_triangle triangle,
					  struct ferry_scalar alpha, struct ferry_matrix a,
					  struct ferry_matrix b, struct ferry_scalar beta,
					  struct ferry_matrix c, struct ferry_status *why);

/**
 * ferry_blas_syrk() - C = alpha op(A) op(A)^T + beta C.
 * @stream: Where.
 * @dtype: Real or complex.
 * @triangle: Which half of C is stored.
 * @transpose: op. A complex call does not take FERRY_CONJUGATE_TRANSPOSE.
 * @alpha: A factor.
 * @a: A.
 * @beta: A factor. If it is 0, the output is not read.
 * @c: C.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_syrk(struct ferry_stream *stream, struct ferry_dtype dtype,
					  enum ferry_triangle triangle,
					  enum ferry_transpose transpose, struct ferry_scalar alpha,
					  struct ferry_matrix a, struct ferry_scalar beta,
					  struct ferry_matrix c, struct ferry_status *why);

/**
 * ferry_blas_syr2k() - C = alpha (op(A) op(B)^T + op(B) op(A)^T) + beta C.
 * @stream: Where.
 * @dtype: Real or complex.
 * @triangle: Which half of C is stored.
 * @transpose: op. A complex call does not take FERRY_CONJUGATE_TRANSPOSE.
 * @alpha: A factor.
 * @a: A.
 * @b: B.
 * @beta: A factor. If it is 0, the output is not read.
 * @c: C.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_syr2k(struct ferry_stream *stream, struct ferry_dtype dtype,
					   enum ferry_triangle triangle,
					   enum ferry_transpose transpose,
					   struct ferry_scalar alpha, struct ferry_matrix a,
					   struct ferry_matrix b, struct ferry_scalar beta,
					   struct ferry_matrix c, struct ferry_status *why);

/**
 * ferry_blas_trmm() - B = alpha op(A) B, or alpha B op(A), for a triangular A.
 * @stream: Where.
 * @dtype: Real or complex.
 * @side: Where A stands.
 * @triangle: Which half of A is stored.
 * @transpose: op.
 * @diagonal: Whether A's is stored.
 * @alpha: A factor.
 * @a: A.
 * @b: B.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_trmm(struct ferry_stream *stream, struct ferry_dtype dtype,
					  enum ferry_side side, enum ferry_triangle triangle,
					  enum ferry_transpose transpose,
					  enum ferry_diagonal diagonal, struct ferry_scalar alpha,
					  struct ferry_matrix a, struct ferry_matrix b,
					  struct ferry_status *why);

/**
 * ferry_blas_trsm() - B = alpha op(A)^-1 B, or alpha B op(A)^-1, for a triangular A.
 * @stream: Where.
 * @dtype: Real or complex.
 * @side: Where A stands.
 * @triangle: Which half of A is stored.
 * @transpose: op.
 * @diagonal: Whether A's is stored.
 * @alpha: A factor.
 * @a: A.
 * @b: B.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_blas_trsm(struct ferry_stream *stream, struct ferry_dtype dtype,
					  enum ferry_side side, enum ferry_triangle triangle,
					  enum ferry_transpose transpose,
					  enum ferry_diagonal diagonal, struct ferry_scalar alpha,
					  struct ferry_matrix a, struct ferry_matrix b,
					  struct ferry_status *why);

FERRY_END_DECLS

#endif
