// SPDX-License-Identifier: MIT
/* GEMM, alone and in batches. cuBLAS takes its types as data too. */
#include <stdlib.h>

#include "math/cublas/library.h"

#define OPERANDS 3

static const cudaDataType data_types[ELEMENT_KINDS] = {
	[ELEMENT_F32] = CUDA_R_32F,  [ELEMENT_F64] = CUDA_R_64F, [ELEMENT_C64] = CUDA_C_32F,
	[ELEMENT_C128] = CUDA_C_64F, [ELEMENT_F16] = CUDA_R_16F, [ELEMENT_BF16] = CUDA_R_16BF,
};

struct gemm {
	cublasHandle_t handle;
	cublasOperation_t op_a, op_b;
	int64_t m, n, k, lda, ldb, ldc;
	const void *alpha, *beta;
	cudaDataType type;
	cublasComputeType_t precision;
};

static void multiply(struct ferry_call *call, const struct gemm *g, const void *a, const void *b,
		     void *c)
{
	CUBLAS(call, GemmEx_64, g->handle, g->op_a, g->op_b, g->m, g->n, g->k, g->alpha, a, g->type,
	       g->lda, b, g->type, g->ldb, g->beta, c, g->type, g->ldc, g->precision,
	       CUBLAS_GEMM_DEFAULT);
}

static void multiply_strided(struct ferry_call *call, const struct gemm *g,
			     const struct ferry_blas *blas)
{
	struct ferry_gemm_batch batch = blas->batch;

	CUBLAS(call, GemmStridedBatchedEx_64, g->handle, g->op_a, g->op_b, g->m, g->n, g->k,
	       g->alpha, blas->a.buffer.data, g->type, g->lda, batch.stride_a, blas->b.buffer.data,
	       g->type, g->ldb, batch.stride_b, g->beta, blas->c.buffer.data, g->type, g->ldc,
	       batch.stride_c, batch.count, g->precision, CUBLAS_GEMM_DEFAULT);
}

/*
 * cuBLAS cannot see a list's addresses, so it picks a kernel by the leading dimensions and by k. That
 * kernel faults on a matrix that is aligned less than they suggest.
 */
static bool lists_aligned(const struct ferry_call *call, const struct gemm *g,
			  const struct ferry_blas *blas)
{
	const uint64_t leading[OPERANDS] = { g->lda, g->ldb, g->ldc };
	unsigned int for_k = g->k % 8 == 0 ? 16 : g->k % 2 == 0 ? 4 : 1;

	for (size_t operand = 0; operand < OPERANDS; operand++) {
		unsigned int for_columns = ferry_alignment(leading[operand] * call->element->bytes);
		unsigned int expected = for_columns > for_k ? for_columns : for_k;

		for (size_t i = 0; i < blas->list_length; i++)
			if ((uintptr_t)blas->lists[operand][i].buffer.data % expected)
				return false;
	}
	return true;
}

static void free_addresses(const struct ferry_status *failure, void *addresses)
{
	free(addresses);
}

/* Gives the three lists of addresses on the device, one after the other. */
static void **upload_lists(struct ferry_call *call, const struct ferry_blas *blas)
{
	size_t count = OPERANDS * blas->list_length;
	struct ferry_buffer table = ferry_call_scratch(call, count * sizeof(void *));
	void **addresses = ferry_call_alloc(call, count, sizeof(void *));

	if (!addresses)
		return NULL;
	for (size_t i = 0; i < count; i++)
		addresses[i] =
			blas->lists[i / blas->list_length][i % blas->list_length].buffer.data;
	if (ferry_stream_copy_to_device(call->stream, table, addresses, table.bytes,
					&call->status)) {
		free(addresses);
		return NULL;
	}
	/* If this fails the copy may yet read them, so they are lost rather than freed. */
	ferry_call_step(call, ferry_stream_notify, call->stream, free_addresses, addresses);
	return table.data;
}

static void multiply_lists(struct ferry_call *call, const struct gemm *g,
			   const struct ferry_blas *blas)
{
	size_t count = blas->list_length;
	void **table;

	if (!count)
		return;
	if (!lists_aligned(call, g, blas)) {
		call->detail = "one by one, because a matrix is less aligned than cuBLAS assumes";
		for (size_t i = 0; i < count; i++)
			multiply(call, g, blas->lists[0][i].buffer.data,
				 blas->lists[1][i].buffer.data, blas->lists[2][i].buffer.data);
		return;
	}
	table = upload_lists(call, blas);
	CUBLAS(call, GemmBatchedEx_64, g->handle, g->op_a, g->op_b, g->m, g->n, g->k, g->alpha,
	       (const void **)table, g->type, g->lda, (const void **)table + count, g->type, g->ldb,
	       g->beta, table + 2 * count, g->type, g->ldc, count, g->precision,
	       CUBLAS_GEMM_DEFAULT);
}

void ferry_cublas_gemm(struct ferry_call *call, const struct ferry_blas *blas, const void *alpha,
		       const void *beta)
{
	const struct gemm gemm = {
		.handle = ferry_cublas_handle(call),
		.op_a = (cublasOperation_t)blas->transpose,
		.op_b = (cublasOperation_t)blas->transpose_b,
		.m = blas->c.rows,
		.n = blas->c.columns,
		.k = blas->transpose ? blas->a.rows : blas->a.columns,
		.lda = blas->a.leading,
		.ldb = blas->b.leading,
		.ldc = blas->c.leading,
		.alpha = alpha,
		.beta = beta,
		.type = data_types[call->element->kind],
		.precision = ferry_is_double(call) ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F,
	};

	if (blas->id == BLAS_GEMM_STRIDED)
		multiply_strided(call, &gemm, blas);
	else if (blas->id == BLAS_GEMM_BATCHED)
		multiply_lists(call, &gemm, blas);
	else
		multiply(call, &gemm, blas->a.buffer.data, blas->b.buffer.data,
			 blas->c.buffer.data);
}
