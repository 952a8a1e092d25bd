// SPDX-License-Identifier: MIT
/* Runs a convolution's pass, and finds its fastest algorithm by running each under Ferry's timer. */
#include <ferry/event.h>
#include <ferry/trace.h>
#include <stdlib.h>

#include "math/cudnn/choices.h"
#include "math/cudnn/copies.h"
#include "math/cudnn/library.h"

#define MAX_ALGORITHMS 8
#define TIMED_RUNS 3

/* For each pass, in cuDNN's order. Ferry numbers them from 1. cuDNN implements no unnamed one. */
static const struct algorithm {
	const char *name;
	bool uses_atomics;
} algorithms[][MAX_ALGORITHMS] = {
	[FERRY_CONV_FORWARD] = { { "implicit gemm" },
				 { "implicit precomputed gemm" },
				 { "gemm" },
				 { NULL },
				 { "fft" },
				 { "tiled fft" },
				 { "winograd" },
				 { "unfused winograd" } },
	[FERRY_CONV_BACKWARD_DATA] = { { "atomic gemm", true },
				       { "gemm" },
				       { "fft" },
				       { "tiled fft" },
				       { "winograd" },
				       { "unfused winograd" } },
	[FERRY_CONV_BACKWARD_FILTER] = { { "atomic gemm", true },
					 { "gemm" },
					 { "fft" },
					 { "atomic precomputed gemm", true },
					 { NULL },
					 { "unfused winograd" },
					 { "tiled fft" } },
};

static const struct algorithm *allowed(const struct ferry_conv_call *job, int32_t number)
{
	const struct algorithm *algorithm;

	if (number < 1 || number > MAX_ALGORITHMS)
		return NULL;
	algorithm = &algorithms[job->pass][number - 1];
	if (algorithm->uses_atomics && job->conv.flags & FERRY_DNN_DETERMINISTIC)
		return NULL;
	return algorithm->name ? algorithm : NULL;
}

static void describe(struct ferry_call *call, const struct ferry_conv_call *job)
{
	struct ferry_cudnn_state *dnn = call->session->state;
	struct ferry_cudnn_dims filter = ferry_cudnn_dims(&job->w);
	const struct ferry_conv *conv = &job->conv;
	bool channels_last =
		ferry_conv_is_channels_last(job) && ferry_array_is_packed(&job->w, true);

	ferry_cudnn_describe(call, dnn->x, &job->x);
	ferry_cudnn_describe(call, dnn->y, &job->y);
	CUDNN(call, SetFilterNdDescriptor, dnn->filter, ferry_cudnn_type(call),
	      channels_last ? CUDNN_TENSOR_NHWC : CUDNN_TENSOR_NCHW, filter.rank, filter.shape);
	CUDNN(call, SetConvolutionNdDescriptor, dnn->conv, filter.rank - FIRST_SPATIAL,
	      conv->padding, conv->stride, conv->dilation, CUDNN_CROSS_CORRELATION,
	      ferry_cudnn_precision(call));
	CUDNN(call, SetConvolutionGroupCount, dnn->conv, conv->groups);
	CUDNN(call, SetConvolutionMathType, dnn->conv, ferry_cudnn_math(call, conv->flags));
}

static struct ferry_buffer take_workspace(struct ferry_call *call, enum ferry_conv_pass pass,
					  int32_t number)
{
	struct ferry_cudnn_state *dnn = call->session->state;
	size_t bytes = 0;

	if (pass == FERRY_CONV_FORWARD)
		CUDNN(call, GetConvolutionForwardWorkspaceSize, dnn->handle, dnn->x, dnn->filter,
		      dnn->conv, dnn->y, number - 1, &bytes);
	else if (pass == FERRY_CONV_BACKWARD_DATA)
		CUDNN(call, GetConvolutionBackwardDataWorkspaceSize, dnn->handle, dnn->filter,
		      dnn->y, dnn->conv, dnn->x, number - 1, &bytes);
	else
		CUDNN(call, GetConvolutionBackwardFilterWorkspaceSize, dnn->handle, dnn->x, dnn->y,
		      dnn->conv, dnn->filter, number - 1, &bytes);
	return ferry_call_scratch(call, bytes);
}

static void convolve(struct ferry_call *call, const struct ferry_conv_call *job, int32_t number,
		     struct ferry_buffer workspace)
{
	void *x = job->x.buffer.data, *w = job->w.buffer.data, *y = job->y.buffer.data;
	const void *one = ferry_cudnn_one(call), *zero = ferry_cudnn_zero();
	struct ferry_cudnn_state *dnn = call->session->state;

	if (job->pass == FERRY_CONV_FORWARD)
		CUDNN(call, ConvolutionForward, dnn->handle, one, dnn->x, x, dnn->filter, w,
		      dnn->conv, number - 1, workspace.data, workspace.bytes, zero, dnn->y, y);
	else if (job->pass == FERRY_CONV_BACKWARD_DATA)
		CUDNN(call, ConvolutionBackwardData, dnn->handle, one, dnn->filter, w, dnn->y, y,
		      dnn->conv, number - 1, workspace.data, workspace.bytes, zero, dnn->x, x);
	else
		CUDNN(call, ConvolutionBackwardFilter, dnn->handle, one, dnn->x, x, dnn->y, y,
		      dnn->conv, number - 1, workspace.data, workspace.bytes, zero, dnn->filter, w);
}

static uint64_t time_once(struct ferry_call *call, const struct ferry_conv_call *job,
			  int32_t number, struct ferry_buffer workspace, struct ferry_timer *timer)
{
	uint64_t elapsed_ns = UINT64_MAX;

	ferry_call_step(call, ferry_timer_start, timer, call->stream);
	if (!ferry_call_ok(call))
		return elapsed_ns;
	convolve(call, job, number, workspace);
	/* Even after a failure, because the timer holds the stream. */
	ferry_timer_stop(timer, ferry_call_ok(call) ? &call->status : NULL);
	ferry_call_step(call, ferry_timer_read, timer, job->conv.timeout_ns, &elapsed_ns);
	return elapsed_ns;
}

static struct ferry_conv_timing try_algorithm(struct ferry_call *call,
					      const struct ferry_conv_call *job, int32_t number,
					      struct ferry_timer *timer)
{
	const struct algorithm *algorithm = &algorithms[job->pass][number - 1];
	struct ferry_buffer workspace = take_workspace(call, job->pass, number);
	struct ferry_conv_timing timing = { number, !algorithm->uses_atomics, algorithm->name,
					    workspace.bytes, UINT64_MAX };

	/* The first run loads its kernels. */
	convolve(call, job, number, workspace);
	for (int run = 0; run < TIMED_RUNS; run++) {
		uint64_t elapsed_ns = time_once(call, job, number, workspace, timer);

		if (elapsed_ns < timing.elapsed_ns)
			timing.elapsed_ns = elapsed_ns;
	}
	if (call->scratch)
		ferry_scratch_release(call->scratch);
	return timing;
}

/* cuDNN's refusal, or a lack of memory, rules out only the one algorithm. */
static void excuse(struct ferry_call *call, struct ferry_status *excused)
{
	if (call->status.source != FERRY_SOURCE_CUDNN &&
	    call->status.code != FERRY_RESOURCE_EXHAUSTED)
		return;
	if (!excused->code || call->status.code == FERRY_RESOURCE_EXHAUSTED)
		*excused = call->status;
	call->status.code = FERRY_OK;
	call->breaks_stream = false;
}

static int faster_first(const void *a, const void *b)
{
	const struct ferry_conv_timing *first = a, *second = b;

	return (first->elapsed_ns > second->elapsed_ns) - (first->elapsed_ns < second->elapsed_ns);
}

/* Gives how many ran, which is at least one unless the call has failed. */
static size_t time_all(struct ferry_call *call, const struct ferry_conv_call *job,
		       struct ferry_conv_timing timings[MAX_ALGORITHMS])
{
	struct ferry_status excused = { 0 };
	struct ferry_timer *timer = NULL;
	size_t count = 0;

	ferry_call_refuse_capture(call, "timing a convolution's algorithms");
	ferry_call_step(call, ferry_timer_create, ferry_stream_executor(call->stream),
			FERRY_TIMER_HOLD, &timer);
	for (int32_t number = 1; number <= MAX_ALGORITHMS && ferry_call_ok(call); number++) {
		if (!allowed(job, number))
			continue;
		timings[count] = try_algorithm(call, job, number, timer);
		if (ferry_call_ok(call))
			count++;
		else
			excuse(call, &excused);
	}
	ferry_timer_destroy(timer);
	if (!count)
		ferry_call_fail_from(call, excused.code, excused.source, excused.native,
				     "no algorithm can run: %s", excused.message);
	qsort(timings, count, sizeof(*timings), faster_first);
	if (count)
		ferry_choice_remember(call, job, timings[0].algorithm);
	return count;
}

static int32_t choose(struct ferry_call *call, const struct ferry_conv_call *job)
{
	struct ferry_conv_timing timings[MAX_ALGORITHMS] = { 0 };
	int32_t number = job->conv.algorithm ?: ferry_choice_recall(call, job);
	struct ferry_span span = {
		.size = sizeof(span),
		.category = "cudnn",
		.name = "time the algorithms",
		.device = ferry_executor_device(ferry_stream_executor(call->stream)),
		.stream = ferry_stream_id(call->stream),
	};

	if (number)
		return number;
	ferry_trace_begin(&span);
	time_all(call, job, timings);
	ferry_trace_end(&span, ferry_call_ok(call) ? NULL : &call->status);
	return timings[0].algorithm;
}

static void profile(struct ferry_call *call, const struct ferry_conv_call *job)
{
	struct ferry_conv_timing timings[MAX_ALGORITHMS];
	size_t count = time_all(call, job, timings);

	if (!ferry_call_ok(call))
		return;
	if (count < *job->count)
		*job->count = count;
	for (size_t i = 0; i < *job->count; i++)
		job->timings[i] = timings[i];
}

static void run_chosen(struct ferry_call *call, const struct ferry_conv_call *job)
{
	int32_t number = choose(call, job);
	const struct algorithm *algorithm = allowed(job, number);

	ferry_require(call, algorithm, "this pass has no algorithm %d that the flags allow",
		      number);
	if (!algorithm)
		return;
	call->detail = algorithm->name;
	convolve(call, job, number, take_workspace(call, job->pass, number));
}

void ferry_cudnn_conv(struct ferry_call *call, void *arguments)
{
	struct ferry_conv_call *job = arguments;
	struct ferry_copies copies = { call };

	ferry_align_array(&copies, &job->x, job->pass == FERRY_CONV_BACKWARD_DATA ? WRITTEN : READ);
	ferry_align_array(&copies, &job->w,
			  job->pass == FERRY_CONV_BACKWARD_FILTER ? WRITTEN : READ);
	ferry_align_array(&copies, &job->y, job->pass == FERRY_CONV_FORWARD ? WRITTEN : READ);
	describe(call, job);
	if (job->count)
		profile(call, job);
	else
		run_chosen(call, job);
	ferry_copies_finish(&copies);
}
