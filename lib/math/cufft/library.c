// SPDX-License-Identifier: MIT
/* cuFFT. A plan owns no workspace: each run takes its own, so streams can share the plan. */
#include <cufftXt.h>
#include <string.h>

#include "math/fft.h"

#define CALLS(X)  \
	X(Create) \
	X(Destroy) X(SetAutoAllocation) X(MakePlanMany64) X(SetStream) X(SetWorkArea) X(XtExec)

static struct cufft {
#define DECLARE(name) __typeof__(cufft##name) *(name);
	CALLS(DECLARE)
#undef DECLARE
} cufft;

/* cuFFT has no text for its results. */
static void check(struct ferry_call *call, const char *function, cufftResult result)
{
	static const struct {
		enum ferry_code code;
		const char *text;
	} known[] = {
		[CUFFT_ALLOC_FAILED] = { FERRY_RESOURCE_EXHAUSTED, "out of memory" },
		[CUFFT_INVALID_VALUE] = { FERRY_INVALID_ARGUMENT, "an invalid value" },
		[CUFFT_INTERNAL_ERROR] = { FERRY_INTERNAL, "an internal error" },
		[CUFFT_EXEC_FAILED] = { FERRY_INTERNAL, "the transform failed to run" },
		[CUFFT_SETUP_FAILED] = { FERRY_FAILED_PRECONDITION, "the library failed to start" },
		[CUFFT_INVALID_SIZE] = { FERRY_INVALID_ARGUMENT,
					 "a size that it does not support" },
		[CUFFT_NOT_IMPLEMENTED] = { FERRY_UNIMPLEMENTED, "not implemented" },
		[CUFFT_NOT_SUPPORTED] = { FERRY_UNIMPLEMENTED, "not supported" },
	};
	bool is_known = result < ARRAY_SIZE(known) && known[result].text;

	if (result != CUFFT_SUCCESS)
		ferry_call_library_failed(call, is_known ? known[result].code : FERRY_INTERNAL,
					  FERRY_SOURCE_CUFFT, result, function,
					  is_known ? known[result].text : "a failure");
}

#define CUFFT(call, name, ...) \
	(ferry_call_ok(call) ? check(call, "cufft" #name, cufft.name(__VA_ARGS__)) : (void)0)

static void bind_cufft(struct ferry_call *call)
{
	static const struct ferry_symbol symbols[] = {
#define SYMBOL(name) { "cufft" #name, offsetof(struct cufft, name) },
		CALLS(SYMBOL)
#undef SYMBOL
	};

	ferry_call_step(call, ferry_library_bind, FERRY_LIBRARY_CUFFT, symbols, ARRAY_SIZE(symbols),
			&cufft);
}

const struct ferry_backend ferry_cufft_backend = { .bind = bind_cufft };

static void add_native(struct ferry_call *call, struct ferry_fft_plan *plan, cufftType type,
		       const struct ferry_fft_layout *from, const struct ferry_fft_layout *to)
{
	long long shape[FERRY_FFT_MAX_RANK], from_storage[FERRY_FFT_MAX_RANK],
		to_storage[FERRY_FFT_MAX_RANK];
	struct ferry_fft_native *native = &plan->natives[plan->native_count];

	for (size_t i = 0; i < FERRY_FFT_MAX_RANK; i++) {
		shape[i] = plan->options.shape[i];
		from_storage[i] = from->storage[i];
		to_storage[i] = to->storage[i];
	}
	CUFFT(call, Create, &native->handle);
	plan->native_count += ferry_call_ok(call);
	CUFFT(call, SetAutoAllocation, native->handle, false);
	CUFFT(call, MakePlanMany64, native->handle, plan->options.rank, shape, from_storage,
	      from->stride, from->distance, to_storage, to->stride, to->distance, type,
	      plan->options.batch, &native->workspace_bytes);
}

static void release_natives(struct ferry_fft_plan *plan)
{
	while (plan->native_count)
		cufft.Destroy(plan->natives[--plan->native_count].handle);
}

void ferry_cufft_plan(struct ferry_call *call, void *arguments)
{
	static const cufftType types[][2] = {
		[ELEMENT_F32] = { CUFFT_R2C, CUFFT_C2R },
		[ELEMENT_F64] = { CUFFT_D2Z, CUFFT_Z2D },
		[ELEMENT_C64] = { CUFFT_C2C, CUFFT_C2C },
		[ELEMENT_C128] = { CUFFT_Z2Z, CUFFT_Z2Z },
	};
	struct ferry_fft_plan *plan = arguments;
	const struct ferry_fft_layout *signal = &plan->options.signal,
				      *spectrum = &plan->options.spectrum;

	plan->executor = ferry_stream_executor(call->stream);
	plan->release_natives = release_natives;
	ferry_call_refuse_capture(call, "making a plan");
	add_native(call, plan, types[plan->element->kind][0], signal, spectrum);
	if (!plan->element->is_complex || memcmp(signal, spectrum, sizeof(*signal)) != 0)
		add_native(call, plan, types[plan->element->kind][1], spectrum, signal);
	/* Nothing has been queued. */
	call->breaks_stream = false;
}

void ferry_cufft_transform(struct ferry_call *call, void *arguments)
{
	const struct ferry_fft_call *job = arguments;
	struct ferry_fft_plan *plan = job->plan;
	struct ferry_fft_native *native = &plan->natives[job->inverse ? plan->native_count - 1 : 0];
	struct ferry_buffer workspace = ferry_call_scratch(call, native->workspace_bytes);
	struct ferry_buffer from = job->from;

	/* A transform to real numbers destroys its input. */
	if (job->inverse && !plan->element->is_complex && from.data != job->to.data) {
		from = ferry_call_scratch(call, from.bytes);
		ferry_call_step(call, ferry_stream_copy_on_device, call->stream, from, job->from,
				from.bytes);
	}
	pthread_mutex_lock(&plan->lock);
	CUFFT(call, SetStream, native->handle, ferry_stream_native(call->stream));
	if (workspace.bytes)
		CUFFT(call, SetWorkArea, native->handle, workspace.data);
	CUFFT(call, XtExec, native->handle, from.data, job->to.data,
	      job->inverse ? CUFFT_INVERSE : CUFFT_FORWARD);
	pthread_mutex_unlock(&plan->lock);
}
