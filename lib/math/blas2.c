// SPDX-License-Identifier: MIT
/* The entry points of BLAS level 2. Each only names its operands. */
#include "math/blas.h"

static const struct ferry_vector no_vector;

/* A packed matrix has the order of its vector. */
static struct ferry_matrix square(struct ferry_buffer packed, struct ferry_vector x)
{
	return (struct ferry_matrix){ packed, x.length, x.length };
}

/* These two serve Hermitian matrices too, however they are stored. */
static enum ferry_code symmetric_product(struct ferry_stream *stream, enum ferry_blas_id id,
					 struct ferry_dtype dtype, enum ferry_triangle triangle,
					 int64_t bands, struct ferry_scalar alpha,
					 struct ferry_matrix a, struct ferry_vector x,
					 struct ferry_scalar beta, struct ferry_vector y,
					 struct ferry_status *why)
{
	struct ferry_blas blas = { .triangle = triangle,
				   .below = bands,
				   .alpha = alpha,
				   .a = a,
				   .x = x,
				   .beta = beta,
				   .y = y };

	return ferry_blas_run(stream, id, dtype, &blas, why);
}

static enum ferry_code symmetric_update(struct ferry_stream *stream, enum ferry_blas_id id,
					struct ferry_dtype dtype, enum ferry_triangle triangle,
					struct ferry_scalar alpha, struct ferry_vector x,
					struct ferry_vector y, struct ferry_matrix a,
					struct ferry_status *why)
{
	struct ferry_blas blas = { .triangle = triangle, .alpha = alpha, .x = x, .y = y, .a = a };

	return ferry_blas_run(stream, id, dtype, &blas, why);
}

static enum ferry_code triangular(struct ferry_stream *stream, enum ferry_blas_id id,
				  struct ferry_dtype dtype, enum ferry_triangle triangle,
				  enum ferry_transpose transpose, enum ferry_diagonal diagonal,
				  int64_t bands, struct ferry_matrix a, struct ferry_vector x,
				  struct ferry_status *why)
{
	struct ferry_blas blas = { .triangle = triangle,
				   .transpose = transpose,
				   .diagonal = diagonal,
				   .below = bands,
				   .a = a,
				   .x = x };

	return ferry_blas_run(stream, id, dtype, &blas, why);
}

enum ferry_code ferry_blas_gemv(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_transpose transpose, struct ferry_scalar alpha,
				struct ferry_matrix a, struct ferry_vector x,
				struct ferry_scalar beta, struct ferry_vector y,
				struct ferry_status *why)
{
	struct ferry_blas blas = {
		.transpose = transpose, .alpha = alpha, .a = a, .x = x, .beta = beta, .y = y
	};

	return ferry_blas_run(stream, BLAS_GEMV, dtype, &blas, why);
}

enum ferry_code ferry_blas_gbmv(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_transpose transpose, int64_t below, int64_t above,
				struct ferry_scalar alpha, struct ferry_matrix a,
				struct ferry_vector x, struct ferry_scalar beta,
				struct ferry_vector y, struct ferry_status *why)
{
	struct ferry_blas blas = { .transpose = transpose,
				   .below = below,
				   .above = above,
				   .alpha = alpha,
				   .a = a,
				   .x = x,
				   .beta = beta,
				   .y = y };

	return ferry_blas_run(stream, BLAS_GBMV, dtype, &blas, why);
}

enum ferry_code ferry_blas_ger(struct ferry_stream *stream, struct ferry_dtype dtype,
			       struct ferry_scalar alpha, struct ferry_vector x,
			       struct ferry_vector y, struct ferry_matrix a,
			       struct ferry_status *why)
{
	struct ferry_blas blas = { .alpha = alpha, .x = x, .y = y, .a = a };

	return ferry_blas_run(stream, BLAS_GER, dtype, &blas, why);
}

enum ferry_code ferry_blas_gerc(struct ferry_stream *stream, struct ferry_dtype dtype,
				struct ferry_scalar alpha, struct ferry_vector x,
				struct ferry_vector y, struct ferry_matrix a,
				struct ferry_status *why)
{
	struct ferry_blas blas = { .alpha = alpha, .x = x, .y = y, .a = a };

	return ferry_blas_run(stream, BLAS_GERC, dtype, &blas, why);
}

enum ferry_code ferry_blas_geru(struct ferry_stream *stream, struct ferry_dtype dtype,
				struct ferry_scalar alpha, struct ferry_vector x,
				struct ferry_vector y, struct ferry_matrix a,
				struct ferry_status *why)
{
	struct ferry_blas blas = { .alpha = alpha, .x = x, .y = y, .a = a };

	return ferry_blas_run(stream, BLAS_GERU, dtype, &blas, why);
}

enum ferry_code ferry_blas_hemv(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_triangle triangle, struct ferry_scalar alpha,
				struct ferry_matrix a, struct ferry_vector x,
				struct ferry_scalar beta, struct ferry_vector y,
				struct ferry_status *why)
{
	return symmetric_product(stream, BLAS_HEMV, dtype, triangle, 0, alpha, a, x, beta, y, why);
}

enum ferry_code ferry_blas_hbmv(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_triangle triangle, int64_t bands,
				struct ferry_scalar alpha, struct ferry_matrix a,
				struct ferry_vector x, struct ferry_scalar beta,
				struct ferry_vector y, struct ferry_status *why)
{
	return symmetric_product(stream, BLAS_HBMV, dtype, triangle, bands, alpha, a, x, beta, y,
				 why);
}

enum ferry_code ferry_blas_hpmv(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_triangle triangle, struct ferry_scalar alpha,
				struct ferry_buffer packed, struct ferry_vector x,
				struct ferry_scalar beta, struct ferry_vector y,
				struct ferry_status *why)
{
	return symmetric_product(stream, BLAS_HPMV, dtype, triangle, 0, alpha, square(packed, x), x,
				 beta, y, why);
}

enum ferry_code ferry_blas_her(struct ferry_stream *stream, struct ferry_dtype dtype,
			       enum ferry_triangle triangle, struct ferry_scalar alpha,
			       struct ferry_vector x, struct ferry_matrix a,
			       struct ferry_status *why)
{
	return symmetric_update(stream, BLAS_HER, dtype, triangle, alpha, x, no_vector, a, why);
}

enum ferry_code ferry_blas_hpr(struct ferry_stream *stream, struct ferry_dtype dtype,
			       enum ferry_triangle triangle, struct ferry_scalar alpha,
			       struct ferry_vector x, struct ferry_buffer packed,
			       struct ferry_status *why)
{
	return symmetric_update(stream, BLAS_HPR, dtype, triangle, alpha, x, no_vector,
				square(packed, x), why);
}

enum ferry_code ferry_blas_her2(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_triangle triangle, struct ferry_scalar alpha,
				struct ferry_vector x, struct ferry_vector y, struct ferry_matrix a,
				struct ferry_status *why)
{
	return symmetric_update(stream, BLAS_HER2, dtype, triangle, alpha, x, y, a, why);
}

enum ferry_code ferry_blas_hpr2(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_triangle triangle, struct ferry_scalar alpha,
				struct ferry_vector x, struct ferry_vector y,
				struct ferry_buffer packed, struct ferry_status *why)
{
	return symmetric_update(stream, BLAS_HPR2, dtype, triangle, alpha, x, y, square(packed, x),
				why);
}

enum ferry_code ferry_blas_symv(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_triangle triangle, struct ferry_scalar alpha,
				struct ferry_matrix a, struct ferry_vector x,
				struct ferry_scalar beta, struct ferry_vector y,
				struct ferry_status *why)
{
	return symmetric_product(stream, BLAS_SYMV, dtype, triangle, 0, alpha, a, x, beta, y, why);
}

enum ferry_code ferry_blas_sbmv(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_triangle triangle, int64_t bands,
				struct ferry_scalar alpha, struct ferry_matrix a,
				struct ferry_vector x, struct ferry_scalar beta,
				struct ferry_vector y, struct ferry_status *why)
{
	return symmetric_product(stream, BLAS_SBMV, dtype, triangle, bands, alpha, a, x, beta, y,
				 why);
}

enum ferry_code ferry_blas_spmv(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_triangle triangle, struct ferry_scalar alpha,
				struct ferry_buffer packed, struct ferry_vector x,
				struct ferry_scalar beta, struct ferry_vector y,
				struct ferry_status *why)
{
	return symmetric_product(stream, BLAS_SPMV, dtype, triangle, 0, alpha, square(packed, x), x,
				 beta, y, why);
}

enum ferry_code ferry_blas_syr(struct ferry_stream *stream, struct ferry_dtype dtype,
			       enum ferry_triangle triangle, struct ferry_scalar alpha,
			       struct ferry_vector x, struct ferry_matrix a,
			       struct ferry_status *why)
{
	return symmetric_update(stream, BLAS_SYR, dtype, triangle, alpha, x, no_vector, a, why);
}

enum ferry_code ferry_blas_spr(struct ferry_stream *stream, struct ferry_dtype dtype,
			       enum ferry_triangle triangle, struct ferry_scalar alpha,
			       struct ferry_vector x, struct ferry_buffer packed,
			       struct ferry_status *why)
{
	return symmetric_update(stream, BLAS_SPR, dtype, triangle, alpha, x, no_vector,
				square(packed, x), why);
}

enum ferry_code ferry_blas_syr2(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_triangle triangle, struct ferry_scalar alpha,
				struct ferry_vector x, struct ferry_vector y, struct ferry_matrix a,
				struct ferry_status *why)
{
	return symmetric_update(stream, BLAS_SYR2, dtype, triangle, alpha, x, y, a, why);
}

enum ferry_code ferry_blas_spr2(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_triangle triangle, struct ferry_scalar alpha,
				struct ferry_vector x, struct ferry_vector y,
				struct ferry_buffer packed, struct ferry_status *why)
{
	return symmetric_update(stream, BLAS_SPR2, dtype, triangle, alpha, x, y, square(packed, x),
				why);
}

enum ferry_code ferry_blas_trmv(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_triangle triangle, enum ferry_transpose transpose,
				enum ferry_diagonal diagonal, struct ferry_matrix a,
				struct ferry_vector x, struct ferry_status *why)
{
	return triangular(stream, BLAS_TRMV, dtype, triangle, transpose, diagonal, 0, a, x, why);
}

enum ferry_code ferry_blas_tbmv(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_triangle triangle, enum ferry_transpose transpose,
				enum ferry_diagonal diagonal, int64_t bands, struct ferry_matrix a,
				struct ferry_vector x, struct ferry_status *why)
{
	return triangular(stream, BLAS_TBMV, dtype, triangle, transpose, diagonal, bands, a, x,
			  why);
}

enum ferry_code ferry_blas_tpmv(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_triangle triangle, enum ferry_transpose transpose,
				enum ferry_diagonal diagonal, struct ferry_buffer packed,
				struct ferry_vector x, struct ferry_status *why)
{
	return triangular(stream, BLAS_TPMV, dtype, triangle, transpose, diagonal, 0,
			  square(packed, x), x, why);
}

enum ferry_code ferry_blas_trsv(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_triangle triangle, enum ferry_transpose transpose,
				enum ferry_diagonal diagonal, struct ferry_matrix a,
				struct ferry_vector x, struct ferry_status *why)
{
	return triangular(stream, BLAS_TRSV, dtype, triangle, transpose, diagonal, 0, a, x, why);
}

enum ferry_code ferry_blas_tbsv(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_triangle triangle, enum ferry_transpose transpose,
				enum ferry_diagonal diagonal, int64_t bands, struct ferry_matrix a,
				struct ferry_vector x, struct ferry_status *why)
{
	return triangular(stream, BLAS_TBSV, dtype, triangle, transpose, diagonal, bands, a, x,
			  why);
}

enum ferry_code ferry_blas_tpsv(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_triangle triangle, enum ferry_transpose transpose,
				enum ferry_diagonal diagonal, struct ferry_buffer packed,
				struct ferry_vector x, struct ferry_status *why)
{
	return triangular(stream, BLAS_TPSV, dtype, triangle, transpose, diagonal, 0,
			  square(packed, x), x, why);
}
