// SPDX-License-Identifier: MIT
/* A row-major product as a GEMM. To BLAS such an array is its own transpose, so y^T = b^T a^T. */
#include "math/blas.h"
#include "math/dnn.h"

/* Whether the elements along dimension @along are adjacent, and those runs lie apart. */
static bool runs_along(const struct ferry_array *array, int along)
{
	return (array->strides[along] == 1 || array->shape[along] == 1) &&
	       (array->strides[!along] >= array->shape[along] || array->shape[!along] == 1);
}

/* Sets @matrix, and gives the op that turns it into the array's transpose. */
static enum ferry_transpose as_matrix(struct ferry_call *call, const char *name,
				      const struct ferry_array *array, struct ferry_matrix *matrix)
{
	int along = runs_along(array, 1);

	ferry_require(call, runs_along(array, along), "%s is neither row-major nor column-major",
		      name);
	*matrix = (struct ferry_matrix){
		.buffer = array->buffer,
		.rows = array->shape[along],
		.columns = array->shape[!along],
		.leading = array->shape[!along] == 1 ? array->shape[along] : array->strides[!along],
	};
	return along ? FERRY_NO_TRANSPOSE : FERRY_TRANSPOSE;
}

enum ferry_code ferry_dnn_matmul(struct ferry_stream *stream, const struct ferry_array *a,
				 const struct ferry_array *b, const struct ferry_array *y,
				 struct ferry_status *why)
{
	struct ferry_blas blas = { .id = BLAS_GEMM, .alpha = { 1 } };
	struct ferry_array left, right, product;
	struct ferry_call call;

	ferry_call_begin(&call, "dnn_matmul", stream);
	left = ferry_check_first_array(&call, "a", a, READ);
	right = ferry_check_array(&call, "b", b, READ, &left);
	product = ferry_check_array(&call, "y", y, WRITTEN, &left);
	ferry_require(&call, left.rank == 2, "the arrays have rank %u, not 2", left.rank);
	if (!ferry_call_ok(&call))
		return ferry_call_end(&call, why);
	ferry_check_shape(&call, "b", &right, (int64_t[]){ left.shape[1], right.shape[1] });
	ferry_check_shape(&call, "y", &product, (int64_t[]){ left.shape[0], right.shape[1] });
	ferry_check_apart(&call, "y", &product, &left);
	ferry_check_apart(&call, "y", &product, &right);
	blas.transpose = as_matrix(&call, "b", &right, &blas.a);
	blas.transpose_b = as_matrix(&call, "a", &left, &blas.b);
	if (as_matrix(&call, "y", &product, &blas.c))
		ferry_call_fail(&call, FERRY_INVALID_ARGUMENT, "y is not row-major");
	return ferry_call_run(&call, FERRY_LIBRARY_CUBLAS, IF_BUILT(CUBLAS, ferry_cublas_run),
			      &blas, why);
}
