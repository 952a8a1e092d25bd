// SPDX-License-Identifier: MIT
/*
 * ferry bench gpu-launch and gpu-pool: what a call costs its caller. A round is a batch that is too
 * short to fill the driver's queue, and the wait after it is not counted.
 */
#include "measure.h"

#if FERRY_WITH_CUDA
#include "bench_exec.h"

#define BATCH 200

struct calls {
	enum ferry_code (*call)(struct gpu_bench *bench, bool ferry);
	bool without_context; /* so that Ferry has to make it current for each call */
};

static enum ferry_code time_batch(struct gpu_bench *bench, void *context, bool ferry, double *cost)
{
	const struct calls *calls = context;
	enum ferry_code code = FERRY_OK;
	CUcontext popped = NULL;
	uint64_t start;

	if (ferry && calls->without_context)
		code = BARE(bench, cuCtxPopCurrent, &popped);
	start = monotonic_ns();
	for (int i = 0; !code && i < BATCH; i++)
		code = calls->call(bench, ferry);
	*cost = (double)(monotonic_ns() - start) / NS_PER_SECOND / BATCH;
	if (popped)
		bench->bare.cuCtxPushCurrent(popped);
	return code ? code : BARE(bench, cuStreamSynchronize, bench->native);
}

static enum ferry_code measure_calls(struct gpu_bench *bench, struct calls calls,
				     struct comparison comparison)
{
	enum ferry_code code = compare(bench, time_batch, &calls, &comparison);

	if (code)
		return code;
	report(bench, &comparison);
	calls.without_context = true;
	comparison = (struct comparison){ "the same, with no context current", COST };
	code = compare(bench, time_batch, &calls, &comparison);
	if (!code)
		report(bench, &comparison);
	return code;
}

static enum ferry_code launch(struct gpu_bench *bench, bool ferry)
{
	return launch_spin(bench, ferry, 0);
}

enum ferry_code measure_launches(struct gpu_bench *bench)
{
	return measure_calls(bench, (struct calls){ launch },
			     (struct comparison){ "queued launch", COST, 1.05 });
}

static enum ferry_code allocate_and_free(struct gpu_bench *bench, bool ferry)
{
	struct ferry_buffer buffer;
	enum ferry_code code;
	CUdeviceptr address;

	if (ferry) {
		code = ferry_stream_alloc(bench->stream, bench->bytes, &buffer, &bench->why);
		return code ? code : ferry_stream_free(bench->stream, buffer, &bench->why);
	}
	code = BARE(bench, cuMemAllocAsync, &address, bench->bytes, bench->native);
	return code ? code : BARE(bench, cuMemFreeAsync, address, bench->native);
}

/* The default pool gives its memory back at each wait, and would pay for that in every round. */
static enum ferry_code keep_default_pool_warm(struct gpu_bench *bench)
{
	cuuint64_t everything = UINT64_MAX;
	CUmemoryPool pool;
	enum ferry_code code = BARE(bench, cuDeviceGetDefaultMemPool, &pool,
				    ferry_executor_device(bench->executor).ordinal);

	if (code)
		return code;
	return BARE(bench, cuMemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
		    &everything);
}

enum ferry_code measure_pool(struct gpu_bench *bench)
{
	enum ferry_code code = keep_default_pool_warm(bench);

	if (code)
		return code;
	return measure_calls(bench, (struct calls){ allocate_and_free },
			     (struct comparison){ "allocate and free from the pool", COST, 1.2 });
}

#endif
