// SPDX-License-Identifier: MIT
/* The entry points of BLAS level 1. Each only names its operands. */
#include "math/blas.h"

enum ferry_code ferry_blas_asum(struct ferry_stream *stream, struct ferry_dtype dtype,
				struct ferry_vector x, struct ferry_buffer result,
				struct ferry_status *why)
{
	struct ferry_blas blas = { .x = x, .cells = { result } };

	return ferry_blas_run(stream, BLAS_ASUM, dtype, &blas, why);
}

enum ferry_code ferry_blas_axpy(struct ferry_stream *stream, struct ferry_dtype dtype,
				struct ferry_scalar alpha, struct ferry_vector x,
				struct ferry_vector y, struct ferry_status *why)
{
	struct ferry_blas blas = { .alpha = alpha, .x = x, .y = y };

	return ferry_blas_run(stream, BLAS_AXPY, dtype, &blas, why);
}

enum ferry_code ferry_blas_copy(struct ferry_stream *stream, struct ferry_dtype dtype,
				struct ferry_vector x, struct ferry_vector y,
				struct ferry_status *why)
{
	struct ferry_blas blas = { .x = x, .y = y };

	return ferry_blas_run(stream, BLAS_COPY, dtype, &blas, why);
}

enum ferry_code ferry_blas_dot(struct ferry_stream *stream, struct ferry_dtype dtype,
			       struct ferry_vector x, struct ferry_vector y,
			       struct ferry_buffer result, struct ferry_status *why)
{
	struct ferry_blas blas = { .x = x, .y = y, .cells = { result } };

	return ferry_blas_run(stream, BLAS_DOT, dtype, &blas, why);
}

enum ferry_code ferry_blas_dotc(struct ferry_stream *stream, struct ferry_dtype dtype,
				struct ferry_vector x, struct ferry_vector y,
				struct ferry_buffer result, struct ferry_status *why)
{
	struct ferry_blas blas = { .x = x, .y = y, .cells = { result } };

	return ferry_blas_run(stream, BLAS_DOTC, dtype, &blas, why);
}

enum ferry_code ferry_blas_dotu(struct ferry_stream *stream, struct ferry_dtype dtype,
				struct ferry_vector x, struct ferry_vector y,
				struct ferry_buffer result, struct ferry_status *why)
{
	struct ferry_blas blas = { .x = x, .y = y, .cells = { result } };

	return ferry_blas_run(stream, BLAS_DOTU, dtype, &blas, why);
}

enum ferry_code ferry_blas_iamax(struct ferry_stream *stream, struct ferry_dtype dtype,
				 struct ferry_vector x, struct ferry_buffer result,
				 struct ferry_status *why)
{
	struct ferry_blas blas = { .x = x, .cells = { result } };

	return ferry_blas_run(stream, BLAS_IAMAX, dtype, &blas, why);
}

enum ferry_code ferry_blas_iamin(struct ferry_stream *stream, struct ferry_dtype dtype,
				 struct ferry_vector x, struct ferry_buffer result,
				 struct ferry_status *why)
{
	struct ferry_blas blas = { .x = x, .cells = { result } };

	return ferry_blas_run(stream, BLAS_IAMIN, dtype, &blas, why);
}

enum ferry_code ferry_blas_nrm2(struct ferry_stream *stream, struct ferry_dtype dtype,
				struct ferry_vector x, struct ferry_buffer result,
				struct ferry_status *why)
{
	struct ferry_blas blas = { .x = x, .cells = { result } };

	return ferry_blas_run(stream, BLAS_NRM2, dtype, &blas, why);
}

enum ferry_code ferry_blas_rot(struct ferry_stream *stream, struct ferry_dtype dtype,
			       struct ferry_vector x, struct ferry_vector y, double cosine,
			       struct ferry_scalar sine, struct ferry_status *why)
{
	struct ferry_blas blas = { .x = x, .y = y, .beta = { cosine }, .alpha = sine };

	return ferry_blas_run(stream, BLAS_ROT, dtype, &blas, why);
}

enum ferry_code ferry_blas_rotg(struct ferry_stream *stream, struct ferry_dtype dtype,
				struct ferry_buffer a, struct ferry_buffer b,
				struct ferry_buffer cosine, struct ferry_buffer sine,
				struct ferry_status *why)
{
	struct ferry_blas blas = { .cells = { a, b, cosine, sine } };

	return ferry_blas_run(stream, BLAS_ROTG, dtype, &blas, why);
}

enum ferry_code ferry_blas_rotm(struct ferry_stream *stream, struct ferry_dtype dtype,
				struct ferry_vector x, struct ferry_vector y,
				struct ferry_buffer parameters, struct ferry_status *why)
{
	struct ferry_blas blas = { .x = x, .y = y, .cells = { parameters } };

	return ferry_blas_run(stream, BLAS_ROTM, dtype, &blas, why);
}

enum ferry_code ferry_blas_rotmg(struct ferry_stream *stream, struct ferry_dtype dtype,
				 struct ferry_buffer d1, struct ferry_buffer d2,
				 struct ferry_buffer x1, struct ferry_buffer y1,
				 struct ferry_buffer parameters, struct ferry_status *why)
{
	struct ferry_blas blas = { .cells = { d1, d2, x1, y1, parameters } };

	return ferry_blas_run(stream, BLAS_ROTMG, dtype, &blas, why);
}

enum ferry_code ferry_blas_scal(struct ferry_stream *stream, struct ferry_dtype dtype,
				struct ferry_scalar alpha, struct ferry_vector x,
				struct ferry_status *why)
{
	struct ferry_blas blas = { .alpha = alpha, .x = x };

	return ferry_blas_run(stream, BLAS_SCAL, dtype, &blas, why);
}

enum ferry_code ferry_blas_swap(struct ferry_stream *stream, struct ferry_dtype dtype,
				struct ferry_vector x, struct ferry_vector y,
				struct ferry_status *why)
{
	struct ferry_blas blas = { .x = x, .y = y };

	return ferry_blas_run(stream, BLAS_SWAP, dtype, &blas, why);
}
