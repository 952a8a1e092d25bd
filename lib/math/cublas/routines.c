// SPDX-License-Identifier: MIT
/*
 * Calls a routine from the table. The variants of a form differ only in what their pointers point
 * to, so each is called through the prototype of the float32 one, which the compiler checks.
 */
#include <stdlib.h>

#include "math/cublas/library.h"

/* Ferry's settings are handed over as they are. */
#define SAME(ours, theirs) _Static_assert((int)(ours) == (int)(theirs), #ours)
SAME(FERRY_TRANSPOSE, CUBLAS_OP_T);
SAME(FERRY_CONJUGATE_TRANSPOSE, CUBLAS_OP_C);
SAME(FERRY_UPPER, CUBLAS_FILL_MODE_UPPER);
SAME(FERRY_UNIT_DIAGONAL, CUBLAS_DIAG_UNIT);
SAME(FERRY_RIGHT, CUBLAS_SIDE_RIGHT);

/* A real factor is read from the front of a complex one. */
union factor {
	cuComplex narrow;
	cuDoubleComplex wide;
};

static union factor factor_of(const struct ferry_call *call, struct ferry_scalar scalar)
{
	if (ferry_is_double(call))
		return (union factor){ .wide = { scalar.real, scalar.imag } };
	return (union factor){ .narrow = { (float)scalar.real, (float)scalar.imag } };
}

static cublasStatus_t invoke(cublasHandle_t handle, void (*function)(void),
			     const struct ferry_blas *blas, const void *alpha, const void *beta)
{
	cublasSideMode_t side = (cublasSideMode_t)blas->side;
	cublasFillMode_t half = (cublasFillMode_t)blas->triangle;
	cublasOperation_t op = (cublasOperation_t)blas->transpose;
	cublasDiagType_t unit = (cublasDiagType_t)blas->diagonal;
	struct ferry_vector x = blas->x, y = blas->y;
	struct ferry_matrix a = blas->a, b = blas->b, c = blas->c;
	const struct ferry_buffer *cells = blas->cells;
	int64_t n = x.length, inner = op == CUBLAS_OP_N ? a.columns : a.rows;

#define AS(model, ...) ((__typeof__(cublas##model) *)function)(handle, __VA_ARGS__)
#define VECTOR(vector) (vector).buffer.data, (vector).increment
#define MATRIX(matrix) (matrix).buffer.data, (matrix).leading
	switch (ferry_blas_routines[blas->id].form) {
	/* For these two the order does not matter, and cuBLAS would skip a reversed vector. */
	case FORM_NORM:
		return AS(Snrm2_64, n, x.buffer.data, labs(x.increment), cells[0].data);
	case FORM_SCAL:
		return AS(Sscal_64, n, alpha, x.buffer.data, labs(x.increment));
	case FORM_INDEX:
		return AS(Isamax_64, n, VECTOR(x), cells[0].data);
	case FORM_AXPY:
		return AS(Saxpy_64, n, alpha, VECTOR(x), VECTOR(y));
	case FORM_SWAP:
		return AS(Sswap_64, n, VECTOR(x), VECTOR(y));
	case FORM_DOT:
		return AS(Sdot_64, n, VECTOR(x), VECTOR(y), cells[0].data);
	case FORM_ROT:
		return AS(Srot_64, n, VECTOR(x), VECTOR(y), beta, alpha);
	case FORM_ROTG:
		return AS(Srotg, cells[0].data, cells[1].data, cells[2].data, cells[3].data);
	case FORM_ROTM:
		return AS(Srotm_64, n, VECTOR(x), VECTOR(y), cells[0].data);
	case FORM_ROTMG:
		return AS(Srotmg, cells[0].data, cells[1].data, cells[2].data, cells[3].data,
			  cells[4].data);
	case FORM_GEMV:
		return AS(Sgemv_64, op, a.rows, a.columns, alpha, MATRIX(a), VECTOR(x), beta,
			  VECTOR(y));
	case FORM_GBMV:
		return AS(Sgbmv_64, op, a.rows, a.columns, blas->below, blas->above, alpha,
			  MATRIX(a), VECTOR(x), beta, VECTOR(y));
	case FORM_GER:
		return AS(Sger_64, a.rows, a.columns, alpha, VECTOR(x), VECTOR(y), MATRIX(a));
	case FORM_SYMV:
		return AS(Ssymv_64, half, n, alpha, MATRIX(a), VECTOR(x), beta, VECTOR(y));
	case FORM_SBMV:
		return AS(Ssbmv_64, half, n, blas->below, alpha, MATRIX(a), VECTOR(x), beta,
			  VECTOR(y));
	case FORM_SPMV:
		return AS(Sspmv_64, half, n, alpha, a.buffer.data, VECTOR(x), beta, VECTOR(y));
	case FORM_SYR:
		return AS(Ssyr_64, half, n, alpha, VECTOR(x), MATRIX(a));
	case FORM_SPR:
		return AS(Sspr_64, half, n, alpha, VECTOR(x), a.buffer.data);
	case FORM_SYR2:
		return AS(Ssyr2_64, half, n, alpha, VECTOR(x), VECTOR(y), MATRIX(a));
	case FORM_SPR2:
		return AS(Sspr2_64, half, n, alpha, VECTOR(x), VECTOR(y), a.buffer.data);
	case FORM_TRMV:
		return AS(Strmv_64, half, op, unit, n, MATRIX(a), VECTOR(x));
	case FORM_TBMV:
		return AS(Stbmv_64, half, op, unit, n, blas->below, MATRIX(a), VECTOR(x));
	case FORM_TPMV:
		return AS(Stpmv_64, half, op, unit, n, a.buffer.data, VECTOR(x));
	case FORM_SYMM:
		return AS(Ssymm_64, side, half, c.rows, c.columns, alpha, MATRIX(a), MATRIX(b),
			  beta, MATRIX(c));
	case FORM_SYRK:
		return AS(Ssyrk_64, half, op, c.rows, inner, alpha, MATRIX(a), beta, MATRIX(c));
	case FORM_SYR2K:
		return AS(Ssyr2k_64, half, op, c.rows, inner, alpha, MATRIX(a), MATRIX(b), beta,
			  MATRIX(c));
	case FORM_TRMM:
		return AS(Strmm_64, side, half, op, unit, b.rows, b.columns, alpha, MATRIX(a),
			  MATRIX(b), MATRIX(b));
	case FORM_TRSM:
		return AS(Strsm_64, side, half, op, unit, b.rows, b.columns, alpha, MATRIX(a),
			  MATRIX(b));
	default:
		return CUBLAS_STATUS_NOT_SUPPORTED;
	}
#undef MATRIX
#undef VECTOR
#undef AS
}

void ferry_cublas_run(struct ferry_call *call, void *arguments)
{
	const struct ferry_blas *blas = arguments;
	const struct ferry_blas_routine *routine = &ferry_blas_routines[blas->id];
	union factor alpha = factor_of(call, blas->alpha), beta = factor_of(call, blas->beta);
	cublasHandle_t handle = ferry_cublas_handle(call);
	enum ferry_element_kind kind = call->element->kind;

	/* No routine has both factors, which are on the host, and cells. */
	CUBLAS(call, SetPointerMode_v2, handle,
	       blas->cells[0].data ? CUBLAS_POINTER_MODE_DEVICE : CUBLAS_POINTER_MODE_HOST);
	if (!*routine->symbols[ELEMENT_F32])
		ferry_cublas_gemm(call, blas, &alpha, &beta);
	else if (ferry_call_ok(call))
		ferry_cublas_check(
			call, routine->symbols[kind],
			invoke(handle, ferry_cublas.routines[blas->id][kind], blas, &alpha, &beta));
}
