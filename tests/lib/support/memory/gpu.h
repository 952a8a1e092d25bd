/* SPDX-License-Identifier: GPL-2.0-only */
/* The stand-in GPU, as an application that allocates for itself would use it. */
#ifndef TESTS_SUPPORT_MEMORY_GPU_H
#define TESTS_SUPPORT_MEMORY_GPU_H

#include "../standins/cuda/standin.h"
#include "exec/interop.h"
#include "support/memory/process.h"

#define GPU_PAGE (64 * KIB)

struct gpu {
	const struct cuda_standin *standin;
	struct ferry_executor *executor;
};

#define GPU_SETUP(gpu)                                                       \
	do {                                                                 \
		NEEDS(FERRY_WITH_CUDA, "cuda-build: built with CUDA=0");     \
		(gpu)->standin = cuda_standin_select();                      \
		ASSERT_NE(NULL, (gpu)->standin);                             \
		ASSERT_OK(ferry_executor_get(GPU, &(gpu)->executor, &last)); \
	} while (0)

/* cuMemAlloc(), behind Ferry's back, of memory that holds a pattern. */
static inline char *gpu_new(const struct gpu *gpu, size_t bytes, unsigned int seed)
{
	void *data;

	if (ferry_gpu_alloc(gpu->executor, bytes, &data, &last))
		abort();
	pattern_fill(gpu->standin->reach(data, bytes), bytes, seed);
	return data;
}

static inline bool gpu_holds(const struct gpu *gpu, const void *data, size_t bytes,
			     unsigned int seed)
{
	return pattern_holds(gpu->standin->reach(data, bytes), bytes, seed);
}

#endif
