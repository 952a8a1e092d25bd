// SPDX-License-Identifier: MIT
/*
 * ferry bench gpu-timer: how far a held timer and a bare pair of events are from CUPTI's time for
 * the same kernel. CUPTI slows launches, so it is switched on only after the other two are done.
 */
#include <ferry/event.h>
#include <ferry/loader.h>
#include <math.h>
#include <stdlib.h>

#include "measure.h"

#if FERRY_WITH_CUDA
#include "bench_exec.h"

#if __has_include(<cupti.h>)
#include <cupti.h>

#define KERNEL_NS 20000
#define RECORD_BUFFER_BYTES MIB

struct clocks {
	struct ferry_timer *timer;
	CUevent start, stop;
};

/* CUPTI's callbacks take no context. */
static double kernel_seconds[MAX_ROUNDS];
static size_t kernels_seen;

static struct cupti {
	__typeof__(cuptiActivityRegisterCallbacks) *listen;
	__typeof__(cuptiActivityEnable) *enable, *disable;
	__typeof__(cuptiActivityFlushAll) *flush;
	__typeof__(cuptiActivityGetNextRecord) *next_record;
} cupti;

static const struct ferry_symbol symbols[] = {
	{ "cuptiActivityRegisterCallbacks", offsetof(struct cupti, listen) },
	{ "cuptiActivityEnable", offsetof(struct cupti, enable) },
	{ "cuptiActivityDisable", offsetof(struct cupti, disable) },
	{ "cuptiActivityFlushAll", offsetof(struct cupti, flush) },
	{ "cuptiActivityGetNextRecord", offsetof(struct cupti, next_record) },
};

static void lend_buffer(uint8_t **buffer, size_t *bytes, size_t *most_records)
{
	*buffer = malloc(RECORD_BUFFER_BYTES);
	*bytes = *buffer ? RECORD_BUFFER_BYTES : 0;
	*most_records = 0;
}

static void read_buffer(CUcontext context, uint32_t stream, uint8_t *buffer, size_t bytes,
			size_t used)
{
	CUpti_Activity *record = NULL;

	while (!cupti.next_record(buffer, used, &record) && kernels_seen < MAX_ROUNDS) {
		/* Later versions of the record keep the times where this one has them. */
		const CUpti_ActivityKernel9 *kernel = (const void *)record;

		if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL)
			kernel_seconds[kernels_seen++] =
				(double)(kernel->end - kernel->start) / NS_PER_SECOND;
	}
	free(buffer);
}

static enum ferry_code time_with_cupti(struct gpu_bench *bench, double *seconds)
{
	enum ferry_code code = FERRY_OK;
	CUptiResult result = cupti.listen(lend_buffer, read_buffer);

	if (!result)
		result = cupti.enable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
	if (result)
		return fail(&bench->why, FERRY_UNAVAILABLE, "CUPTI does not start: error %d",
			    result);
	for (size_t i = 0; !code && i < bench->rounds; i++) {
		code = launch_spin(bench, false, KERNEL_NS);
		if (!code)
			code = BARE(bench, cuStreamSynchronize, bench->native);
	}
	cupti.flush(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
	cupti.disable(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
	if (code)
		return code;
	if (!kernels_seen)
		return fail(&bench->why, FERRY_UNAVAILABLE, "CUPTI reported no kernel");
	*seconds = median(kernel_seconds, kernels_seen);
	return FERRY_OK;
}

static enum ferry_code time_with_timer(struct gpu_bench *bench, struct ferry_timer *timer,
				       double *seconds)
{
	enum ferry_code code = ferry_timer_start(timer, bench->stream, &bench->why);
	uint64_t ns = 0;

	if (!code)
		code = launch_spin(bench, true, KERNEL_NS);
	if (!code)
		code = ferry_timer_stop(timer, &bench->why);
	if (!code)
		code = ferry_timer_read(timer, PATIENCE_NS, &ns, &bench->why);
	*seconds = (double)ns / NS_PER_SECOND;
	return code;
}

static enum ferry_code time_kernel(struct gpu_bench *bench, void *context, bool ferry,
				   double *seconds)
{
	const struct clocks *clocks = context;
	enum ferry_code code;
	float ms = 0;

	if (ferry)
		return time_with_timer(bench, clocks->timer, seconds);
	code = BARE(bench, cuEventRecord, clocks->start, bench->native);
	if (!code)
		code = launch_spin(bench, false, KERNEL_NS);
	if (!code)
		code = BARE(bench, cuEventRecord, clocks->stop, bench->native);
	if (!code)
		code = BARE(bench, cuStreamSynchronize, bench->native);
	if (!code)
		code = BARE(bench, cuEventElapsedTime, &ms, clocks->start, clocks->stop);
	*seconds = ms / 1e3;
	return code;
}

enum ferry_code measure_timer(struct gpu_bench *bench)
{
	struct comparison times = { "time of a kernel that spins for 20 us", COST };
	struct clocks clocks = { 0 };
	double truth = 0;
	enum ferry_code code = ferry_library_bind(FERRY_LIBRARY_CUPTI, symbols, ARRAY_SIZE(symbols),
						  &cupti, &bench->why);

	if (!code)
		code = ferry_timer_create(bench->executor, FERRY_TIMER_HOLD, &clocks.timer,
					  &bench->why);
	if (!code)
		code = BARE(bench, cuEventCreate, &clocks.start, CU_EVENT_DEFAULT);
	if (!code)
		code = BARE(bench, cuEventCreate, &clocks.stop, CU_EVENT_DEFAULT);
	if (!code)
		code = compare(bench, time_kernel, &clocks, &times);
	if (!code)
		code = time_with_cupti(bench, &truth);
	if (clocks.start)
		bench->bare.cuEventDestroy(clocks.start);
	if (clocks.stop)
		bench->bare.cuEventDestroy(clocks.stop);
	if (code)
		return code;
	report(bench, &times);
	report(bench,
	       &(struct comparison){ "its distance from CUPTI's", COST, 1,
				     fabs(times.ferry - truth), fabs(times.driver - truth) });
	return FERRY_OK;
}

#else

enum ferry_code measure_timer(struct gpu_bench *bench)
{
	return fail(&bench->why, FERRY_UNIMPLEMENTED,
		    "this build had no cupti.h: add its directory to CPPFLAGS and build again");
}

#endif
#endif
