// SPDX-License-Identifier: MIT
/* Plans for Fourier transforms: their layouts, and the checks of what they are run on. */
#include "math/fft.h"

#include <stdlib.h>

static size_t complex_bytes(const struct ferry_fft_plan *plan)
{
	return 2 * plan->element->real_bytes;
}

/* Fills in @given's defaults. Unless it says otherwise, a row is stored in @row elements. */
static struct ferry_array_layout lay_out(struct ferry_call *call, const char *name,
					 const struct ferry_fft_options *options,
					 struct ferry_fft_layout *given, int64_t last_length,
					 int64_t row)
{
	struct ferry_array_layout layout = { options->rank + 1, { options->batch } };
	uint64_t stride;

	ferry_require(call, given->stride >= 0 && given->distance >= 0,
		      "the %s has a negative stride or distance", name);
	given->stride = given->stride ?: 1;
	stride = given->stride;
	for (unsigned int i = options->rank; i--;) {
		bool is_last = i == options->rank - 1;
		int64_t length = is_last ? last_length : options->shape[i];

		given->storage[i] = given->storage[i] ?: is_last ? row : length;
		ferry_require(call, given->storage[i] >= length,
			      "dimension %u of the %s has %" PRId64
			      " elements, and storage for %" PRId64,
			      i, name, length, given->storage[i]);
		layout.shape[i + 1] = length;
		layout.strides[i + 1] = stride;
		stride = ferry_product(stride, given->storage[i]);
	}
	layout.strides[0] = given->distance ? (uint64_t)given->distance : stride;
	given->distance = (int64_t)layout.strides[0];
	if (ferry_product(ferry_layout_span(&layout) | stride, 2 * call->element->real_bytes) >
	    INT64_MAX)
		ferry_call_fail(call, FERRY_OUT_OF_RANGE, "the size of the %s overflows", name);
	return layout;
}

/* Each row of the signal has to start where that of the spectrum does. */
static void check_in_place(struct ferry_call *call, const struct ferry_fft_plan *plan)
{
	bool is_real = !plan->element->is_complex;
	unsigned int last = plan->options.rank;

	for (unsigned int i = 0; i <= last; i++) {
		uint64_t signal = plan->signal.strides[i], spectrum = plan->spectrum.strides[i];

		ferry_require(call,
			      is_real && i == last ? signal == 1 && spectrum == 1 :
						     signal == (is_real ? 2 : 1) * spectrum,
			      "in place, the signal and the spectrum must be laid out alike%s",
			      is_real ? ", with a stride of 1" : "");
	}
}

static void read_options(struct ferry_call *call, struct ferry_fft_plan *plan,
			 const struct ferry_fft_options *given)
{
	struct ferry_fft_options *options = &plan->options;
	int64_t length, kept;
	bool padded;

	ferry_check_struct(call, "ferry_fft_options", options, sizeof(*options), given);
	ferry_check_dtype(call, options->dtype, ELEMENTS_REAL | ELEMENTS_COMPLEX);
	ferry_check_flags(call, options->flags, FERRY_FFT_IN_PLACE);
	ferry_require(call, options->rank >= 1 && options->rank <= FERRY_FFT_MAX_RANK,
		      "the rank is %u, and must be from 1 to 3", options->rank);
	ferry_require(call, options->batch >= 0, "the batch is negative");
	for (unsigned int i = 0; i < options->rank && i < FERRY_FFT_MAX_RANK; i++)
		ferry_require(call, options->shape[i] >= 1, "dimension %u is %" PRId64, i,
			      options->shape[i]);
	if (!ferry_call_ok(call))
		return;
	options->batch = options->batch ?: 1;
	plan->element = call->element;
	length = options->shape[options->rank - 1];
	kept = plan->element->is_complex ? length : length / 2 + 1;
	plan->spectrum = lay_out(call, "spectrum", options, &options->spectrum, kept, kept);
	padded = options->flags && !plan->element->is_complex && ferry_call_ok(call);
	plan->signal = lay_out(call, "signal", options, &options->signal, length,
			       padded ? 2 * kept : length);
	if (options->flags)
		check_in_place(call, plan);
}

enum ferry_code ferry_fft_plan_create(struct ferry_stream *stream,
				      const struct ferry_fft_options *options,
				      struct ferry_fft_plan **plan, struct ferry_status *why)
{
	struct ferry_fft_plan *made;
	struct ferry_call call;
	enum ferry_code code;

	ferry_call_begin(&call, "fft_plan_create", stream);
	made = ferry_call_alloc(&call, 1, sizeof(*made));
	if (!made)
		return ferry_call_end(&call, why);
	pthread_mutex_init(&made->lock, NULL);
	read_options(&call, made, options);
	code = ferry_call_run(&call, FERRY_LIBRARY_CUFFT, IF_BUILT(CUFFT, ferry_cufft_plan), made,
			      why);
	if (code)
		ferry_fft_plan_destroy(made);
	else
		*plan = made;
	return code;
}

void ferry_fft_plan_destroy(struct ferry_fft_plan *plan)
{
	if (!plan)
		return;
	if (plan->release_natives && !ferry_executor_enter(plan->executor, NULL)) {
		plan->release_natives(plan);
		ferry_executor_leave(plan->executor);
	}
	pthread_mutex_destroy(&plan->lock);
	free(plan);
}

/* Cuts both buffers to what the transform spans. */
static void check_buffers(struct ferry_call *call, const struct ferry_fft_plan *plan,
			  struct ferry_buffer *signal, struct ferry_buffer *spectrum)
{
	uint64_t signal_span = ferry_layout_span(&plan->signal);
	uint64_t spectrum_span = ferry_layout_span(&plan->spectrum);
	uintptr_t signal_at = (uintptr_t)signal->data, spectrum_at = (uintptr_t)spectrum->data;

	ferry_check_buffer(call, "the signal", *signal, signal_span, plan->element->bytes);
	ferry_check_aligned(call, "the signal", *signal, complex_bytes(plan));
	ferry_check_buffer(call, "the spectrum", *spectrum, spectrum_span, complex_bytes(plan));
	signal->bytes = signal_span * plan->element->bytes;
	spectrum->bytes = spectrum_span * complex_bytes(plan);
	if (plan->options.flags & FERRY_FFT_IN_PLACE)
		ferry_require(call, signal_at == spectrum_at,
			      "the plan is in place, and the signal is not where the spectrum is");
	else
		ferry_require(call,
			      signal_at + signal->bytes <= spectrum_at ||
				      spectrum_at + spectrum->bytes <= signal_at,
			      "the signal overlaps the spectrum, and the plan is not in place");
}

static enum ferry_code transform(struct ferry_stream *stream, struct ferry_fft_plan *plan,
				 bool inverse, struct ferry_buffer signal,
				 struct ferry_buffer spectrum, struct ferry_status *why)
{
	struct ferry_fft_call job = { plan, inverse };
	struct ferry_call call;

	ferry_call_begin(&call, inverse ? "fft_inverse" : "fft_forward", stream);
	ferry_require(&call, plan, "the plan is NULL");
	if (!plan)
		return ferry_call_end(&call, why);
	ferry_require(&call, !stream || ferry_stream_executor(stream) == plan->executor,
		      "the plan belongs to another executor");
	check_buffers(&call, plan, &signal, &spectrum);
	/* An input may overlap itself, as the frames of a short-time transform do. */
	ferry_check_writable(&call, inverse ? "the signal" : "the spectrum",
			     inverse ? &plan->signal : &plan->spectrum);
	call.scratch_limit_bytes = plan->options.scratch_limit_bytes;
	job.from = inverse ? spectrum : signal;
	job.to = inverse ? signal : spectrum;
	return ferry_call_run(&call, FERRY_LIBRARY_CUFFT, IF_BUILT(CUFFT, ferry_cufft_transform),
			      &job, why);
}

enum ferry_code ferry_fft_forward(struct ferry_stream *stream, struct ferry_fft_plan *plan,
				  struct ferry_buffer signal, struct ferry_buffer spectrum,
				  struct ferry_status *why)
{
	return transform(stream, plan, false, signal, spectrum, why);
}

enum ferry_code ferry_fft_inverse(struct ferry_stream *stream, struct ferry_fft_plan *plan,
				  struct ferry_buffer spectrum, struct ferry_buffer signal,
				  struct ferry_status *why)
{
	return transform(stream, plan, true, signal, spectrum, why);
}
