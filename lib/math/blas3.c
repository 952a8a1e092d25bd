// SPDX-License-Identifier: MIT
/* The entry points of BLAS level 3. Each only names its operands. */
#include "math/blas.h"

enum ferry_code ferry_blas_gemm(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_transpose transpose_a, enum ferry_transpose transpose_b,
				struct ferry_scalar alpha, struct ferry_matrix a,
				struct ferry_matrix b, struct ferry_scalar beta,
				struct ferry_matrix c, struct ferry_status *why)
{
	struct ferry_blas blas = { .transpose = transpose_a,
				   .transpose_b = transpose_b,
				   .alpha = alpha,
				   .a = a,
				   .b = b,
				   .beta = beta,
				   .c = c };

	return ferry_blas_run(stream, BLAS_GEMM, dtype, &blas, why);
}

enum ferry_code ferry_blas_gemm_strided(struct ferry_stream *stream, struct ferry_dtype dtype,
					enum ferry_transpose transpose_a,
					enum ferry_transpose transpose_b, struct ferry_scalar alpha,
					struct ferry_matrix a, struct ferry_matrix b,
					struct ferry_scalar beta, struct ferry_matrix c,
					struct ferry_gemm_batch batch, struct ferry_status *why)
{
	struct ferry_blas blas = { .transpose = transpose_a,
				   .transpose_b = transpose_b,
				   .alpha = alpha,
				   .a = a,
				   .b = b,
				   .beta = beta,
				   .c = c,
				   .batch = batch };

	return ferry_blas_run(stream, BLAS_GEMM_STRIDED, dtype, &blas, why);
}

enum ferry_code ferry_blas_gemm_batched(struct ferry_stream *stream, struct ferry_dtype dtype,
					enum ferry_transpose transpose_a,
					enum ferry_transpose transpose_b, struct ferry_scalar alpha,
					const struct ferry_matrix *a, const struct ferry_matrix *b,
					struct ferry_scalar beta, const struct ferry_matrix *c,
					size_t count, struct ferry_status *why)
{
	struct ferry_blas blas = { .transpose = transpose_a,
				   .transpose_b = transpose_b,
				   .alpha = alpha,
				   .beta = beta,
				   .list_length = count,
				   .lists = { a, b, c } };

	return ferry_blas_run(stream, BLAS_GEMM_BATCHED, dtype, &blas, why);
}

enum ferry_code ferry_blas_hemm(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_side side, enum ferry_triangle triangle,
				struct ferry_scalar alpha, struct ferry_matrix a,
				struct ferry_matrix b, struct ferry_scalar beta,
				struct ferry_matrix c, struct ferry_status *why)
{
	struct ferry_blas blas = { .side = side,
				   .triangle = triangle,
				   .alpha = alpha,
				   .a = a,
				   .b = b,
				   .beta = beta,
				   .c = c };

	return ferry_blas_run(stream, BLAS_HEMM, dtype, &blas, why);
}

enum ferry_code ferry_blas_herk(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_triangle triangle, enum ferry_transpose transpose,
				struct ferry_scalar alpha, struct ferry_matrix a,
				struct ferry_scalar beta, struct ferry_matrix c,
				struct ferry_status *why)
{
	struct ferry_blas blas = { .triangle = triangle,
				   .transpose = transpose,
				   .alpha = alpha,
				   .a = a,
				   .beta = beta,
				   .c = c };

	return ferry_blas_run(stream, BLAS_HERK, dtype, &blas, why);
}

enum ferry_code ferry_blas_her2k(struct ferry_stream *stream, struct ferry_dtype dtype,
				 enum ferry_triangle triangle, enum ferry_transpose transpose,
				 struct ferry_scalar alpha, struct ferry_matrix a,
				 struct ferry_matrix b, struct ferry_scalar beta,
				 struct ferry_matrix c, struct ferry_status *why)
{
	struct ferry_blas blas = { .triangle = triangle,
				   .transpose = transpose,
				   .alpha = alpha,
				   .a = a,
				   .b = b,
				   .beta = beta,
				   .c = c };

	return ferry_blas_run(stream, BLAS_HER2K, dtype, &blas, why);
}

enum ferry_code ferry_blas_symm(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_side side, enum ferry_triangle triangle,
				struct ferry_scalar alpha, struct ferry_matrix a,
				struct ferry_matrix b, struct ferry_scalar beta,
				struct ferry_matrix c, struct ferry_status *why)
{
	struct ferry_blas blas = { .side = side,
				   .triangle = triangle,
				   .alpha = alpha,
				   .a = a,
				   .b = b,
				   .beta = beta,
				   .c = c };

	return ferry_blas_run(stream, BLAS_SYMM, dtype, &blas, why);
}

enum ferry_code ferry_blas_syrk(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_triangle triangle, enum ferry_transpose transpose,
				struct ferry_scalar alpha, struct ferry_matrix a,
				struct ferry_scalar beta, struct ferry_matrix c,
				struct ferry_status *why)
{
	struct ferry_blas blas = { .triangle = triangle,
				   .transpose = transpose,
				   .alpha = alpha,
				   .a = a,
				   .beta = beta,
				   .c = c };

	return ferry_blas_run(stream, BLAS_SYRK, dtype, &blas, why);
}

enum ferry_code ferry_blas_syr2k(struct ferry_stream *stream, struct ferry_dtype dtype,
				 enum ferry_triangle triangle, enum ferry_transpose transpose,
				 struct ferry_scalar alpha, struct ferry_matrix a,
				 struct ferry_matrix b, struct ferry_scalar beta,
				 struct ferry_matrix c, struct ferry_status *why)
{
	struct ferry_blas blas = { .triangle = triangle,
				   .transpose = transpose,
				   .alpha = alpha,
				   .a = a,
				   .b = b,
				   .beta = beta,
				   .c = c };

	return ferry_blas_run(stream, BLAS_SYR2K, dtype, &blas, why);
}

enum ferry_code ferry_blas_trmm(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_side side, enum ferry_triangle triangle,
				enum ferry_transpose transpose, enum ferry_diagonal diagonal,
				struct ferry_scalar alpha, struct ferry_matrix a,
				struct ferry_matrix b, struct ferry_status *why)
{
	struct ferry_blas blas = { .side = side,
				   .triangle = triangle,
				   .transpose = transpose,
				   .diagonal = diagonal,
				   .alpha = alpha,
				   .a = a,
				   .b = b };

	return ferry_blas_run(stream, BLAS_TRMM, dtype, &blas, why);
}

enum ferry_code ferry_blas_trsm(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_side side, enum ferry_triangle triangle,
				enum ferry_transpose transpose, enum ferry_diagonal diagonal,
				struct ferry_scalar alpha, struct ferry_matrix a,
				struct ferry_matrix b, struct ferry_status *why)
{
	struct ferry_blas blas = { .side = side,
				   .triangle = triangle,
				   .transpose = transpose,
				   .diagonal = diagonal,
				   .alpha = alpha,
				   .a = a,
				   .b = b };

	return ferry_blas_run(stream, BLAS_TRSM, dtype, &blas, why);
}
