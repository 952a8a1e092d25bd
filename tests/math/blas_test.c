// SPDX-License-Identifier: GPL-2.0-only
/* What BLAS accepts and refuses. Each size is tried exactly, and one element short. */
#include "expect.h"

#define F32 ferry_float32
#define C64 ferry_complex64
#define PLAIN FERRY_NO_TRANSPOSE
#define STORED FERRY_STORED_DIAGONAL

static const struct ferry_scalar one = { 1 }, imaginary = { 0, 1 };

static struct ferry_vector spaced(size_t room, int64_t length, int64_t increment)
{
	return (struct ferry_vector){ floats(room), length, increment };
}

static struct ferry_matrix stored(size_t room, int64_t rows, int64_t columns, int64_t leading)
{
	return (struct ferry_matrix){ floats(room), rows, columns, leading };
}

static struct ferry_vector vector(int64_t length)
{
	return spaced(1000, length, 0);
}

static struct ferry_matrix matrix(int64_t rows, int64_t columns)
{
	return stored(1000, rows, columns, 0);
}

HOST_FIXTURE(blas)

TEST_F(blas, vectors_fit_their_buffers)
{
	struct ferry_vector odd = vector(4), absent = { { NULL, 16 }, 4 };

	EXPECT_VALID(blas_scal, F32, one, spaced(10, 4, 3));
	EXPECT_VALID(blas_scal, F32, one, spaced(10, 4, -3));
	EXPECT_VALID(blas_scal, F32, one, (struct ferry_vector){ 0 });
	EXPECT_OUT_OF_RANGE("blas_scal: x needs 40 bytes, and its buffer has 36", blas_scal, F32,
			    one, spaced(9, 4, 3));
	EXPECT_OUT_OF_RANGE("y needs 40 bytes", blas_copy, F32, vector(4), spaced(9, 4, -3));
	EXPECT_OUT_OF_RANGE("x needs 64 bytes", blas_scal, ferry_complex128, one, spaced(15, 4, 1));
	EXPECT_REFUSED("negative length", blas_scal, F32, one, vector(-1));
	EXPECT_REFUSED("NULL", blas_scal, F32, one, absent);
	odd.buffer.data = (char *)odd.buffer.data + 4;
	EXPECT_VALID(blas_scal, F32, one, odd);
	EXPECT_REFUSED("not aligned to 8", blas_scal, C64, one, odd);
	EXPECT_REFUSED("negative increment", blas_iamax, F32, spaced(4, 4, -1), bytes(8));
}

TEST_F(blas, sizes_do_not_wrap)
{
	const int64_t big = INT64_C(1) << 32;
	const size_t all = SIZE_MAX / 4;

	EXPECT_OUT_OF_RANGE("overflows", blas_scal, F32, one, spaced(all, INT64_C(1) << 62, 1));
	EXPECT_OUT_OF_RANGE("overflows", blas_scal, F32, one, spaced(all, big + 1, big));
	EXPECT_OUT_OF_RANGE("overflows", blas_scal, F32, one, spaced(all, 3, INT64_MIN));
	EXPECT_OUT_OF_RANGE("overflows", blas_ger, F32, one, spaced(all, big, 1),
			    spaced(all, big, 1), stored(all, big, big, 0));
	EXPECT_OUT_OF_RANGE("overflows", blas_spr, F32, FERRY_LOWER, one, spaced(all, big, 1),
			    floats(all));
	EXPECT_REFUSED("leading dimension", blas_gbmv, F32, PLAIN, INT64_MAX, INT64_MAX, one,
		       matrix(2, 2), vector(2), one, vector(2));
	EXPECT_OUT_OF_RANGE("overflows", blas_gemm_strided, F32, PLAIN, PLAIN, one, matrix(2, 2),
			    matrix(2, 2), one, matrix(2, 2),
			    (struct ferry_gemm_batch){ big + 1, 0, 0, big });
}

TEST_F(blas, matrices_fit_their_buffers)
{
	EXPECT_VALID(blas_ger, F32, one, vector(3), vector(4), stored(18, 3, 4, 5));
	EXPECT_OUT_OF_RANGE("a needs 72", blas_ger, F32, one, vector(3), vector(4),
			    stored(17, 3, 4, 5));
	EXPECT_REFUSED("leading dimension of a is 2, and its columns hold 3", blas_ger, F32, one,
		       vector(3), vector(4), stored(99, 3, 4, 2));
	EXPECT_REFUSED("negative size", blas_ger, F32, one, vector(3), vector(4), matrix(3, -4));
	EXPECT_VALID(blas_gbmv, F32, PLAIN, 1, 2, one, stored(24, 9, 6, 0), vector(6), one,
		     vector(9));
	EXPECT_OUT_OF_RANGE("a needs 96", blas_gbmv, F32, PLAIN, 1, 2, one, stored(23, 9, 6, 0),
			    vector(6), one, vector(9));
	EXPECT_VALID(blas_tbsv, F32, FERRY_UPPER, PLAIN, STORED, 2, stored(15, 5, 5, 3), vector(5));
	EXPECT_REFUSED("columns hold 4", blas_tbsv, F32, FERRY_UPPER, PLAIN, STORED, 3,
		       stored(99, 5, 5, 3), vector(5));
	EXPECT_REFUSED("diagonals is negative", blas_sbmv, F32, FERRY_UPPER, -1, one, matrix(5, 5),
		       vector(5), one, vector(5));
	EXPECT_VALID(blas_tpmv, F32, FERRY_LOWER, PLAIN, STORED, floats(15), vector(5));
	EXPECT_OUT_OF_RANGE("packed matrix needs 60", blas_tpmv, F32, FERRY_LOWER, PLAIN, STORED,
			    floats(14), vector(5));
}

TEST_F(blas, results_fit_their_buffers)
{
	EXPECT_VALID(blas_nrm2, C64, vector(4), bytes(4));
	EXPECT_OUT_OF_RANGE("result needs 8", blas_asum, ferry_complex128, vector(4), bytes(4));
	EXPECT_OUT_OF_RANGE("result needs 8", blas_dotc, C64, vector(4), vector(4), bytes(4));
	EXPECT_OUT_OF_RANGE("result needs 8", blas_iamin, F32, vector(0), bytes(4));
	EXPECT_VALID(blas_rotg, C64, bytes(8), bytes(8), bytes(4), bytes(8));
	EXPECT_OUT_OF_RANGE("sine needs 8", blas_rotg, C64, bytes(8), bytes(8), bytes(4), bytes(4));
	EXPECT_OUT_OF_RANGE("parameters needs 20", blas_rotm, F32, vector(2), vector(2), floats(4));
	EXPECT_VALID(blas_rotmg, F32, floats(1), floats(1), floats(1), floats(1), floats(5));
	EXPECT_OUT_OF_RANGE("parameters needs 20", blas_rotmg, F32, floats(1), floats(1), floats(1),
			    floats(1), floats(4));
}

TEST_F(blas, shapes_agree)
{
	struct ferry_matrix square = matrix(3, 3);

	EXPECT_REFUSED("y has 3 elements, and the other operands call for 4", blas_axpy, F32, one,
		       vector(4), vector(3));
	EXPECT_VALID(blas_gemv, F32, FERRY_TRANSPOSE, one, matrix(3, 4), vector(3), one, vector(4));
	EXPECT_REFUSED("x has 3", blas_gemv, F32, PLAIN, one, matrix(3, 4), vector(3), one,
		       vector(3));
	EXPECT_REFUSED("y has 4", blas_gemv, F32, PLAIN, one, matrix(3, 4), vector(4), one,
		       vector(4));
	EXPECT_REFUSED("a is 4 by 3", blas_gerc, C64, one, vector(3), vector(4), matrix(4, 3));
	EXPECT_REFUSED("y has 2", blas_hpmv, C64, FERRY_LOWER, one, floats(99), vector(3), one,
		       vector(2));
	EXPECT_REFUSED("a is 3 by 2", blas_trsv, F32, FERRY_LOWER, PLAIN, STORED, matrix(3, 2),
		       vector(3));
	EXPECT_VALID(blas_gemm, F32, PLAIN, FERRY_TRANSPOSE, one, matrix(2, 3), matrix(4, 3), one,
		     matrix(2, 4));
	EXPECT_REFUSED("op(b) is 4 by 3", blas_gemm, F32, PLAIN, PLAIN, one, matrix(2, 3),
		       matrix(4, 3), one, matrix(2, 3));
	EXPECT_REFUSED("c is 2 by 5", blas_gemm, F32, PLAIN, PLAIN, one, matrix(2, 3), matrix(3, 4),
		       one, matrix(2, 5));
	EXPECT_REFUSED("c is also an input", blas_gemm, F32, PLAIN, PLAIN, one, square,
		       matrix(3, 3), one, square);
	EXPECT_VALID(blas_symm, F32, FERRY_RIGHT, FERRY_LOWER, one, matrix(4, 4), matrix(3, 4), one,
		     matrix(3, 4));
	EXPECT_REFUSED("c is 3 by 3", blas_symm, F32, FERRY_LEFT, FERRY_LOWER, one, square,
		       matrix(3, 4), one, matrix(3, 3));
	EXPECT_REFUSED("a is 3 by 3", blas_trsm, F32, FERRY_RIGHT, FERRY_LOWER, PLAIN, STORED, one,
		       square, matrix(3, 4));
	EXPECT_REFUSED("c is 3 by 3", blas_syrk, F32, FERRY_LOWER, FERRY_TRANSPOSE, one,
		       matrix(3, 4), one, square);
	EXPECT_REFUSED("b is 3 by 5", blas_syr2k, F32, FERRY_LOWER, PLAIN, one, matrix(3, 4),
		       matrix(3, 5), one, square);
}

TEST_F(blas, types_and_settings)
{
	struct ferry_matrix a = matrix(3, 3), b = matrix(3, 3), c = matrix(3, 3);

	EXPECT_VALID(blas_gemm, ferry_bfloat16, PLAIN, PLAIN, one, a, b, one, c);
	EXPECT_REFUSED("the type bfloat16 is not one of float32, float64, complex64, complex128",
		       blas_scal, ferry_bfloat16, one, vector(1));
	EXPECT_REFUSED("the type complex64", blas_dot, C64, vector(1), vector(1), bytes(8));
	EXPECT_REFUSED("is not one of", blas_scal, (struct ferry_dtype){ FERRY_DTYPE_FLOAT, 32, 4 },
		       one, vector(1));
	EXPECT_REFUSED("alpha must be real", blas_scal, F32, imaginary, vector(1));
	EXPECT_REFUSED("alpha must be real", blas_her, C64, FERRY_LOWER, imaginary, vector(3), a);
	EXPECT_VALID(blas_her2k, C64, FERRY_LOWER, PLAIN, imaginary, a, b, one, c);
	EXPECT_REFUSED("beta must be real", blas_her2k, C64, FERRY_LOWER, PLAIN, one, a, b,
		       imaginary, c);
	EXPECT_REFUSED("takes the conjugate", blas_herk, C64, FERRY_LOWER, FERRY_TRANSPOSE, one, a,
		       one, c);
	EXPECT_REFUSED("takes no conjugate", blas_syrk, C64, FERRY_LOWER, FERRY_CONJUGATE_TRANSPOSE,
		       one, a, one, c);
	EXPECT_REFUSED("triangle is 2", blas_syr, F32, 2, one, vector(3), a);
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, ferry_blas_scal(NULL, F32, one, vector(1), NULL));
}

#define STRIDED(c_room, ...)                                                        \
	blas_gemm_strided, F32, PLAIN, PLAIN, one, matrix(2, 2), matrix(2, 2), one, \
		stored(c_room, 2, 2, 0), (struct ferry_gemm_batch)                  \
	{                                                                           \
		__VA_ARGS__                                                         \
	}

TEST_F(blas, batches)
{
	struct ferry_matrix in[] = { matrix(2, 2), matrix(2, 2) },
			    out[] = { matrix(2, 2), matrix(2, 2) };

	EXPECT_VALID(STRIDED(14, 3, 0, 4, 5));
	EXPECT_OUT_OF_RANGE("c needs 56", STRIDED(13, 3, 0, 4, 5));
	EXPECT_OUT_OF_RANGE("b needs", STRIDED(14, 3, 0, 499, 5));
	EXPECT_REFUSED("overlap", STRIDED(14, 3, 4, 4, 3));
	EXPECT_REFUSED("overlap", STRIDED(14, 3, 4, 4, 0));
	EXPECT_REFUSED("negative stride", STRIDED(14, 3, -4, 4, 4));
	EXPECT_REFUSED("negative count", STRIDED(14, -1, 4, 4, 4));
	EXPECT_VALID(blas_gemm_batched, F32, PLAIN, PLAIN, one, in, in, one, out, 2);
	EXPECT_REFUSED("list b is NULL", blas_gemm_batched, F32, PLAIN, PLAIN, one, in, NULL, one,
		       out, 2);
	out[1] = stored(3, 2, 2, 0);
	EXPECT_OUT_OF_RANGE("c[1] needs 16", blas_gemm_batched, F32, PLAIN, PLAIN, one, in, in, one,
			    out, 2);
	out[1] = stored(9, 2, 2, 3);
	EXPECT_REFUSED("c[1] differs", blas_gemm_batched, F32, PLAIN, PLAIN, one, in, in, one, out,
		       2);
}

TEST_HARNESS_MAIN
