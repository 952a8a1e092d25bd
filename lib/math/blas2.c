// SPDX-License-Identifier: MIT
/* The entry points of BLAS level 2. Each only names its operands. */
#include "math/blas.h"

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
	struct ferry_blas blas = {
		.triangle = triangle, .alpha = alpha, .a = a, .x = x, .beta = beta, .y = y
	};

	return ferry_blas_run(stream, BLAS_HEMV, dtype, &blas, why);
}

enum ferry_code ferry_blas_hbmv(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_triangle triangle, int64_t bands,
				struct ferry_scalar alpha, struct ferry_matrix a,
				struct ferry_vector x, struct ferry_scalar beta,
				struct ferry_vector y, struct ferry_status *why)
{
	struct ferry_blas blas = { .triangle = triangle,
				   .below = bands,
				   .alpha = alpha,
				   .a = a,
				   .x = x,
				   .beta = beta,
				   .y = y };

	return ferry_blas_run(stream, BLAS_HBMV, dtype, &blas, why);
}

enum ferry_code ferry_blas_hpmv(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_triangle triangle, struct ferry_scalar alpha,
				struct ferry_buffer packed, struct ferry_vector x,
				struct ferry_scalar beta, struct ferry_vector y,
				struct ferry_status *why)
{
	struct ferry_blas blas = { .triangle = triangle,
				   .alpha = alpha,
				   .a = { packed, x.length, x.length },
				   .x = x,
				   .beta = beta,
				   .y = y };

	return ferry_blas_run(stream, BLAS_HPMV, dtype, &blas, why);
}

enum ferry_code ferry_blas_her(struct ferry_stream *stream, struct ferry_dtype dtype,
			       enum ferry_triangle triangle, struct ferry_scalar alpha,
			       struct ferry_vector x, struct ferry_matrix a,
			       struct ferry_status *why)
{
	struct ferry_blas blas = { .triangle = triangle, .alpha = alpha, .x = x, .a = a };

	return ferry_blas_run(stream, BLAS_HER, dtype, &blas, why);
}

enum ferry_code ferry_blas_hpr(struct ferry_stream *stream, struct ferry_dtype dtype,
			       enum ferry_triangle triangle, struct ferry_scalar alpha,
			       struct ferry_vector x, struct ferry_buffer packed,
			       struct ferry_status *why)
{
	struct ferry_blas blas = {
		.triangle = triangle, .alpha = alpha, .x = x, .a = { packed, x.length, x.length }
	};

	return ferry_blas_run(stream, BLAS_HPR, dtype, &blas, why);
}

enum ferry_code ferry_blas_her2(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_triangle triangle, struct ferry_scalar alpha,
				struct ferry_vector x, struct ferry_vector y, struct ferry_matrix a,
				struct ferry_status *why)
{
	struct ferry_blas blas = { .triangle = triangle, .alpha = alpha, .x = x, .y = y, .a = a };

	return ferry_blas_run(stream, BLAS_HER2, dtype, &blas, why);
}

enum ferry_code ferry_blas_hpr2(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_triangle triangle, struct ferry_scalar alpha,
				struct ferry_vector x, struct ferry_vector y,
				struct ferry_buffer packed, struct ferry_status *why)
{
	struct ferry_blas blas = { .triangle = triangle,
				   .alpha = alpha,
				   .x = x,
				   .y = y,
				   .a = { packed, x.length, x.length } };

	return ferry_blas_run(stream, BLAS_HPR2, dtype, &blas, why);
}

enum ferry_code ferry_blas_symv(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_triangle triangle, struct ferry_scalar alpha,
				struct ferry_matrix a, struct ferry_vector x,
				struct ferry_scalar beta, struct ferry_vector y,
				struct ferry_status *why)
{
	struct ferry_blas blas = {
		.triangle = triangle, .alpha = alpha, .a = a, .x = x, .beta = beta, .y = y
	};

	return ferry_blas_run(stream, BLAS_SYMV, dtype, &blas, why);
}

enum ferry_code ferry_blas_sbmv(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_triangle triangle, int64_t bands,
				struct ferry_scalar alpha, struct ferry_matrix a,
				struct ferry_vector x, struct ferry_scalar beta,
				struct ferry_vector y, struct ferry_status *why)
{
	struct ferry_blas blas = { .triangle = triangle,
				   .below = bands,
				   .alpha = alpha,
				   .a = a,
				   .x = x,
				   .beta = beta,
				   .y = y };

	return ferry_blas_run(stream, BLAS_SBMV, dtype, &blas, why);
}

enum ferry_code ferry_blas_spmv(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_triangle triangle, struct ferry_scalar alpha,
				struct ferry_buffer packed, struct ferry_vector x,
				struct ferry_scalar beta, struct ferry_vector y,
				struct ferry_status *why)
{
	struct ferry_blas blas = { .triangle = triangle,
				   .alpha = alpha,
				   .a = { packed, x.length, x.length },
				   .x = x,
				   .beta = beta,
				   .y = y };

	return ferry_blas_run(stream, BLAS_SPMV, dtype, &blas, why);
}

enum ferry_code ferry_blas_syr(struct ferry_stream *stream, struct ferry_dtype dtype,
			       enum ferry_triangle triangle, struct ferry_scalar alpha,
			       struct ferry_vector x, struct ferry_matrix a,
			       struct ferry_status *why)
{
	struct ferry_blas blas = { .triangle = triangle, .alpha = alpha, .x = x, .a = a };

	return ferry_blas_run(stream, BLAS_SYR, dtype, &blas, why);
}

enum ferry_code ferry_blas_spr(struct ferry_stream *stream, struct ferry_dtype dtype,
			       enum ferry_triangle triangle, struct ferry_scalar alpha,
			       struct ferry_vector x, struct ferry_buffer packed,
			       struct ferry_status *why)
{
	struct ferry_blas blas = {
		.triangle = triangle, .alpha = alpha, .x = x, .a = { packed, x.length, x.length }
	};

	return ferry_blas_run(stream, BLAS_SPR, dtype, &blas, why);
}

enum ferry_code ferry_blas_syr2(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_triangle triangle, struct ferry_scalar alpha,
				struct ferry_vector x, struct ferry_vector y, struct ferry_matrix a,
				struct ferry_status *why)
{
	struct ferry_blas blas = { .triangle = triangle, .alpha = alpha, .x = x, .y = y, .a = a };

	return ferry_blas_run(stream, BLAS_SYR2, dtype, &blas, why);
}

enum ferry_code ferry_blas_spr2(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_triangle triangle, struct ferry_scalar alpha,
				struct ferry_vector x, struct ferry_vector y,
				struct ferry_buffer packed, struct ferry_status *why)
{
	struct ferry_blas blas = { .triangle = triangle,
				   .alpha = alpha,
				   .x = x,
				   .y = y,
				   .a = { packed, x.length, x.length } };

	return ferry_blas_run(stream, BLAS_SPR2, dtype, &blas, why);
}

enum ferry_code ferry_blas_trmv(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_triangle triangle, enum ferry_transpose transpose,
				enum ferry_diagonal diagonal, struct ferry_matrix a,
				struct ferry_vector x, struct ferry_status *why)
{
	struct ferry_blas blas = {
		.triangle = triangle, .transpose = transpose, .diagonal = diagonal, .a = a, .x = x
	};

	return ferry_blas_run(stream, BLAS_TRMV, dtype, &blas, why);
}

enum ferry_code ferry_blas_tbmv(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_triangle triangle, enum ferry_transpose transpose,
				enum ferry_diagonal diagonal, int64_t bands, struct ferry_matrix a,
				struct ferry_vector x, struct ferry_status *why)
{
	struct ferry_blas blas = { .triangle = triangle,
				   .transpose = transpose,
				   .diagonal = diagonal,
				   .below = bands,
				   .a = a,
				   .x = x };

	return ferry_blas_run(stream, BLAS_TBMV, dtype, &blas, why);
}

enum ferry_code ferry_blas_tpmv(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_triangle triangle, enum ferry_transpose transpose,
				enum ferry_diagonal diagonal, struct ferry_buffer packed,
				struct ferry_vector x, struct ferry_status *why)
{
	struct ferry_blas blas = { .triangle = triangle,
				   .transpose = transpose,
				   .diagonal = diagonal,
				   .a = { packed, x.length, x.length },
				   .x = x };

	return ferry_blas_run(stream, BLAS_TPMV, dtype, &blas, why);
}

enum ferry_code ferry_blas_trsv(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_triangle triangle, enum ferry_transpose transpose,
				enum ferry_diagonal diagonal, struct ferry_matrix a,
				struct ferry_vector x, struct ferry_status *why)
{
	struct ferry_blas blas = {
		.triangle = triangle, .transpose = transpose, .diagonal = diagonal, .a = a, .x = x
	};

	return ferry_blas_run(stream, BLAS_TRSV, dtype, &blas, why);
}

enum ferry_code ferry_blas_tbsv(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_triangle triangle, enum ferry_transpose transpose,
				enum ferry_diagonal diagonal, int64_t bands, struct ferry_matrix a,
				struct ferry_vector x, struct ferry_status *why)
{
	struct ferry_blas blas = { .triangle = triangle,
				   .transpose = transpose,
				   .diagonal = diagonal,
				   .below = bands,
				   .a = a,
				   .x = x };

	return ferry_blas_run(stream, BLAS_TBSV, dtype, &blas, why);
}

enum ferry_code ferry_blas_tpsv(struct ferry_stream *stream, struct ferry_dtype dtype,
				enum ferry_triangle triangle, enum ferry_transpose transpose,
				enum ferry_diagonal diagonal, struct ferry_buffer packed,
				struct ferry_vector x, struct ferry_status *why)
{
	struct ferry_blas blas = { .triangle = triangle,
				   .transpose = transpose,
				   .diagonal = diagonal,
				   .a = { packed, x.length, x.length },
				   .x = x };

	return ferry_blas_run(stream, BLAS_TPSV, dtype, &blas, why);
}
