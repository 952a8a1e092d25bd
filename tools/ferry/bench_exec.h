/* SPDX-License-Identifier: MIT */
/* What the executor's benchmarks share. Each times Ferry and the bare driver in turn, on one stream. */
#ifndef FERRY_TOOL_BENCH_EXEC_H
#define FERRY_TOOL_BENCH_EXEC_H

#include <cuda.h>
#include <ferry/kernel.h>

#include "cli.h"
#include "units.h"

#define PATIENCE_NS (60 * NS_PER_SECOND)
#define MAX_ROUNDS 1001

/* clang-format off */
#define BARE_CALLS(X) \
	X(cuCtxPushCurrent) X(cuCtxPopCurrent) X(cuStreamSynchronize) X(cuMemcpyHtoDAsync) \
	X(cuMemcpyDtoHAsync) X(cuMemcpyDtoDAsync) X(cuMemAllocAsync) X(cuMemFreeAsync) \
	X(cuModuleLoadData) X(cuModuleGetFunction) X(cuModuleUnload) X(cuLaunchKernel) \
	X(cuEventCreate) X(cuEventDestroy) X(cuEventRecord) X(cuEventElapsedTime) \
	X(cuDeviceGetDefaultMemPool) X(cuMemPoolSetAttribute)
/* clang-format on */

/* The executor's context is current while a case runs. */
struct gpu_bench {
	struct {
#define DECLARE(name) __typeof__(name) *(name);
		BARE_CALLS(DECLARE)
#undef DECLARE
	} bare;
	struct ferry_executor *executor;
	struct ferry_stream *stream;
	CUstream native;
	/* One thread that spins for as many nanoseconds as its argument says, loaded both ways. */
	struct ferry_kernel *spin;
	CUfunction bare_spin;
	uint64_t bytes, rounds;
	struct json *json;
	unsigned int missed;
	struct ferry_status why;
};

#define BARE(bench, name, ...) bare_result(bench, #name, (bench)->bare.name(__VA_ARGS__))
enum ferry_code bare_result(struct gpu_bench *bench, const char *call, CUresult result);

enum figure_kind {
	SPEED, /* bytes per second; the target is the least ratio */
	COST, /* seconds; the target is the greatest ratio */
};

/* Ferry's figure beside the driver's. A target of 0 is none. */
struct comparison {
	const char *work;
	enum figure_kind kind;
	double target;
	double ferry, driver;
};

/* Does one round of one side, and gives its figure. */
typedef enum ferry_code round_fn(struct gpu_bench *bench, void *context, bool ferry,
				 double *figure);

/* Fills in the medians of rounds that take turns, after one of each that is not counted. */
enum ferry_code compare(struct gpu_bench *bench, round_fn *round, void *context,
			struct comparison *comparison);
void report(struct gpu_bench *bench, const struct comparison *comparison);

enum ferry_code launch_spin(struct gpu_bench *bench, bool ferry, uint64_t ns);

enum ferry_code measure_copies(struct gpu_bench *bench);
enum ferry_code measure_launches(struct gpu_bench *bench);
enum ferry_code measure_pool(struct gpu_bench *bench);
enum ferry_code measure_timer(struct gpu_bench *bench);

#endif
