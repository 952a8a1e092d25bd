// SPDX-License-Identifier: MIT
/* Checks any BLAS routine's operands: each against its buffer, and all against each other. */
#include "math/blas.h"

#include <stdio.h>

#include "math/session.h"

#define ROTM_PARAMETERS 5

const struct ferry_blas_routine ferry_blas_routines[BLAS_ROUTINES] = {
#define DESCRIBE(id, name, form, traits, s, d, c, z) \
	{ "blas_" #name, FORM_##form, traits, { #s, #d, #c, #z } },
	FERRY_BLAS_ROUTINES(DESCRIBE)
#undef DESCRIBE
};

static unsigned int types_of(const struct ferry_blas_routine *routine)
{
	if (!*routine->symbols[ELEMENT_F32])
		return ELEMENTS_REAL | ELEMENTS_COMPLEX | ELEMENTS_HALF;
	return *routine->symbols[ELEMENT_C64] ? ELEMENTS_REAL | ELEMENTS_COMPLEX : ELEMENTS_REAL;
}

static void check_settings(struct ferry_call *call, struct ferry_blas *blas, unsigned int traits)
{
	bool is_real = !call->element->is_complex;

	ferry_check_enum(call, "side", blas->side, FERRY_RIGHT);
	ferry_check_enum(call, "triangle", blas->triangle, FERRY_UPPER);
	ferry_check_enum(call, "transpose", blas->transpose, FERRY_CONJUGATE_TRANSPOSE);
	ferry_check_enum(call, "transpose_b", blas->transpose_b, FERRY_CONJUGATE_TRANSPOSE);
	ferry_check_enum(call, "diagonal", blas->diagonal, FERRY_UNIT_DIAGONAL);
	ferry_require(call, blas->below >= 0 && blas->above >= 0,
		      "a count of diagonals is negative");
	ferry_require(call, !blas->alpha.imag || !(is_real || traits & BLAS_REAL_ALPHA),
		      "%s must be real", blas->id == BLAS_ROT ? "sine" : "alpha");
	ferry_require(call, !blas->beta.imag || !(is_real || traits & BLAS_REAL_BETA),
		      "beta must be real");
	if (is_real && blas->transpose)
		blas->transpose = FERRY_TRANSPOSE;
	if (is_real && blas->transpose_b)
		blas->transpose_b = FERRY_TRANSPOSE;
}

static void check_vector(struct ferry_call *call, const char *name, struct ferry_vector *vector)
{
	struct ferry_array_layout layout = { 1, { vector->length } };

	ferry_require(call, vector->length >= 0, "%s has a negative length", name);
	/* A lone element's increment means nothing, and cuBLAS would still compute with it. */
	if (!vector->increment || vector->length <= 1)
		vector->increment = 1;
	layout.strides[0] =
		vector->increment < 0 ? -(uint64_t)vector->increment : (uint64_t)vector->increment;
	ferry_check_buffer(call, name, vector->buffer, ferry_layout_span(&layout),
			   call->element->bytes);
}

/* Checks @count matrices that lie @stride apart, and whose stored columns are @height long. */
static struct ferry_array_layout check_stored(struct ferry_call *call, const char *name,
					      struct ferry_matrix *matrix, uint64_t height,
					      int64_t count, int64_t stride)
{
	struct ferry_array_layout layout;

	ferry_require(call, matrix->rows >= 0 && matrix->columns >= 0, "%s has a negative size",
		      name);
	ferry_require(call, stride >= 0, "%s has a negative stride", name);
	if (!matrix->leading)
		matrix->leading = height ? (int64_t)height : 1;
	ferry_require(call, matrix->leading > 0 && (uint64_t)matrix->leading >= height,
		      "the leading dimension of %s is %" PRId64 ", and its columns hold %" PRIu64,
		      name, matrix->leading, height);
	layout = (struct ferry_array_layout){ 3,
					      { height, matrix->columns, count },
					      { 1, matrix->leading, stride } };
	ferry_check_buffer(call, name, matrix->buffer, ferry_layout_span(&layout),
			   call->element->bytes);
	return layout;
}

static void check_matrix(struct ferry_call *call, const char *name, struct ferry_matrix *matrix)
{
	check_stored(call, name, matrix, matrix->rows, 1, 0);
}

static void check_a(struct ferry_call *call, struct ferry_blas *blas, unsigned int traits)
{
	uint64_t n = blas->a.rows;

	if (traits & BLAS_BANDED)
		check_stored(call, "a", &blas->a, ferry_sum(ferry_sum(blas->below, blas->above), 1),
			     1, 0);
	else if (traits & BLAS_PACKED)
		ferry_check_buffer(call, "the packed matrix", blas->a.buffer,
				   ferry_product(n, n + 1) / 2, call->element->bytes);
	else
		check_matrix(call, "a", &blas->a);
}

static void check_strided(struct ferry_call *call, struct ferry_blas *blas)
{
	struct ferry_gemm_batch batch = blas->batch;
	struct ferry_array_layout c;

	ferry_require(call, batch.count >= 0, "the batch has a negative count");
	check_stored(call, "a", &blas->a, blas->a.rows, batch.count, batch.stride_a);
	check_stored(call, "b", &blas->b, blas->b.rows, batch.count, batch.stride_b);
	c = check_stored(call, "c", &blas->c, blas->c.rows, batch.count, batch.stride_c);
	ferry_check_writable(call, "c", &c);
}

/* Leaves the list's first matrix in @first, to stand for them all. */
static void check_list(struct ferry_call *call, const char *name, const struct ferry_matrix *list,
		       size_t length, struct ferry_matrix *first)
{
	ferry_require(call, list || !length, "the list %s is NULL", name);
	for (size_t i = 0; list && i < length && ferry_call_ok(call); i++) {
		struct ferry_matrix matrix = list[i];
		char label[32];

		snprintf(label, sizeof(label), "%s[%zu]", name, i);
		check_matrix(call, label, &matrix);
		if (!i)
			*first = matrix;
		ferry_require(call,
			      matrix.rows == first->rows && matrix.columns == first->columns &&
				      matrix.leading == first->leading,
			      "%s differs from %s[0] in its shape or leading dimension", label,
			      name);
	}
}

static void check_operands(struct ferry_call *call, struct ferry_blas *blas, unsigned int traits)
{
	if (blas->id == BLAS_GEMM_STRIDED) {
		check_strided(call, blas);
	} else if (blas->id == BLAS_GEMM_BATCHED) {
		check_list(call, "a", blas->lists[0], blas->list_length, &blas->a);
		check_list(call, "b", blas->lists[1], blas->list_length, &blas->b);
		check_list(call, "c", blas->lists[2], blas->list_length, &blas->c);
	} else {
		check_vector(call, "x", &blas->x);
		check_vector(call, "y", &blas->y);
		check_a(call, blas, traits);
		check_matrix(call, "b", &blas->b);
		check_matrix(call, "c", &blas->c);
	}
}

static void check_cells(struct ferry_call *call, const struct ferry_blas *blas,
			enum ferry_blas_form form)
{
	size_t bytes = call->element->bytes, real_bytes = call->element->real_bytes;
	const struct ferry_buffer *cells = blas->cells;

	switch (form) {
	case FORM_NORM:
		ferry_check_buffer(call, "result", cells[0], 1, real_bytes);
		break;
	case FORM_INDEX:
		ferry_check_buffer(call, "result", cells[0], 1, sizeof(int64_t));
		break;
	case FORM_DOT:
		ferry_check_buffer(call, "result", cells[0], 1, bytes);
		break;
	case FORM_ROTG:
		ferry_check_buffer(call, "a", cells[0], 1, bytes);
		ferry_check_buffer(call, "b", cells[1], 1, bytes);
		ferry_check_buffer(call, "cosine", cells[2], 1, real_bytes);
		ferry_check_buffer(call, "sine", cells[3], 1, bytes);
		break;
	case FORM_ROTM:
		ferry_check_buffer(call, "parameters", cells[0], ROTM_PARAMETERS, bytes);
		break;
	case FORM_ROTMG:
		ferry_check_buffer(call, "d1", cells[0], 1, bytes);
		ferry_check_buffer(call, "d2", cells[1], 1, bytes);
		ferry_check_buffer(call, "x1", cells[2], 1, bytes);
		ferry_check_buffer(call, "y1", cells[3], 1, bytes);
		ferry_check_buffer(call, "parameters", cells[4], ROTM_PARAMETERS, bytes);
		break;
	default:
		break;
	}
}

static struct ferry_matrix op(enum ferry_transpose transpose, struct ferry_matrix matrix)
{
	if (!transpose)
		return matrix;
	return (struct ferry_matrix){ matrix.buffer, matrix.columns, matrix.rows };
}

static void expect_length(struct ferry_call *call, const char *name, struct ferry_vector vector,
			  int64_t length)
{
	ferry_require(call, vector.length == length,
		      "%s has %" PRId64 " elements, and the other operands call for %" PRId64, name,
		      vector.length, length);
}

static void expect_shape(struct ferry_call *call, const char *name, struct ferry_matrix matrix,
			 int64_t rows, int64_t columns)
{
	ferry_require(call, matrix.rows == rows && matrix.columns == columns,
		      "%s is %" PRId64 " by %" PRId64 ", and the other operands call for %" PRId64
		      " by %" PRId64,
		      name, matrix.rows, matrix.columns, rows, columns);
}

static void check_rank_update(struct ferry_call *call, const struct ferry_blas *blas,
			      unsigned int traits)
{
	bool hermitian = traits & BLAS_HERMITIAN;
	int64_t n = op(blas->transpose, blas->a).rows;

	ferry_require(call,
		      !call->element->is_complex ||
			      blas->transpose !=
				      (hermitian ? FERRY_TRANSPOSE : FERRY_CONJUGATE_TRANSPOSE),
		      "a %s update takes %s transpose", hermitian ? "Hermitian" : "symmetric",
		      hermitian ? "the conjugate" : "no conjugate");
	expect_shape(call, "c", blas->c, n, n);
}

static void check_shapes(struct ferry_call *call, const struct ferry_blas *blas,
			 const struct ferry_blas_routine *routine)
{
	struct ferry_matrix a = op(blas->transpose, blas->a), b = op(blas->transpose_b, blas->b);
	int64_t n = blas->x.length, side = blas->side == FERRY_LEFT ? b.rows : b.columns;

	switch (routine->form) {
	case FORM_NORM:
	case FORM_SCAL:
	case FORM_ROTG:
	case FORM_ROTMG:
		break;
	case FORM_INDEX:
		ferry_require(call, blas->x.increment > 0, "x has a negative increment");
		break;
	case FORM_AXPY:
	case FORM_SWAP:
	case FORM_DOT:
	case FORM_ROT:
	case FORM_ROTM:
		expect_length(call, "y", blas->y, n);
		break;
	case FORM_GEMV:
	case FORM_GBMV:
		expect_length(call, "x", blas->x, a.columns);
		expect_length(call, "y", blas->y, a.rows);
		break;
	case FORM_GER:
		expect_shape(call, "a", a, n, blas->y.length);
		break;
	case FORM_SYMV:
	case FORM_SBMV:
	case FORM_SPMV:
	case FORM_SYR2:
	case FORM_SPR2:
		expect_length(call, "y", blas->y, n);
		__attribute__((fallthrough));
	case FORM_SYR:
	case FORM_SPR:
	case FORM_TRMV:
	case FORM_TBMV:
	case FORM_TPMV:
		expect_shape(call, "a", blas->a, n, n);
		break;
	case FORM_GEMM:
	case FORM_GEMM_STRIDED:
	case FORM_GEMM_BATCHED:
		expect_shape(call, "op(b)", b, a.columns, b.columns);
		expect_shape(call, "c", blas->c, a.rows, b.columns);
		break;
	case FORM_SYMM:
		expect_shape(call, "c", blas->c, b.rows, b.columns);
		__attribute__((fallthrough));
	case FORM_TRMM:
	case FORM_TRSM:
		expect_shape(call, "a", blas->a, side, side);
		break;
	case FORM_SYR2K:
		expect_shape(call, "b", b, blas->a.rows, blas->a.columns);
		__attribute__((fallthrough));
	case FORM_SYRK:
		check_rank_update(call, blas, routine->traits);
		break;
	}
}

/* Blocks of one matrix interleave without touching, so only a common start is sure to overlap. */
static void check_c_apart(struct ferry_call *call, const struct ferry_blas *blas)
{
	const void *c = blas->c.buffer.data;

	if (blas->c.rows && blas->c.columns && blas->a.rows && blas->a.columns)
		ferry_require(call, !c || (c != blas->a.buffer.data && c != blas->b.buffer.data),
			      "c is also an input");
}

enum ferry_code ferry_blas_run(struct ferry_stream *stream, enum ferry_blas_id id,
			       struct ferry_dtype dtype, struct ferry_blas *blas,
			       struct ferry_status *why)
{
	const struct ferry_blas_routine *routine = &ferry_blas_routines[id];
	struct ferry_call call;

	blas->id = id;
	ferry_call_begin(&call, routine->name, stream);
	ferry_check_dtype(&call, dtype, types_of(routine));
	check_settings(&call, blas, routine->traits);
	check_operands(&call, blas, routine->traits);
	check_cells(&call, blas, routine->form);
	check_shapes(&call, blas, routine);
	check_c_apart(&call, blas);
	return ferry_call_run(&call, FERRY_LIBRARY_CUBLAS, IF_BUILT(CUBLAS, ferry_cublas_run), blas,
			      why);
}
