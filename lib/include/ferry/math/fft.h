/* SPDX-License-Identifier: MIT */
/*
 * Fourier transforms, through cuFFT. Neither direction scales, so there and back multiplies by the
 * number of elements. The spectrum of a real signal keeps n / 2 + 1 of its last dimension's n.
 */
#ifndef FERRY_MATH_FFT_H
#define FERRY_MATH_FFT_H

#include <ferry/math/types.h>

FERRY_BEGIN_DECLS

#define FERRY_FFT_MAX_RANK 3

struct ferry_fft_plan;

/* Signal and spectrum share one buffer. A real signal's rows are padded to the spectrum's. */
#define FERRY_FFT_IN_PLACE 0x1u

/**
 * struct ferry_fft_layout - Where the elements lie. All zeros is row-major without gaps.
 * @storage: The shape of a row-major array in whose corner they lie. Default their own shape.
 * @stride: Elements from one of that array's to the next. Default 1.
 * @distance: Elements from one transform of a batch to the next. Default the whole of that array.
 */
struct ferry_fft_layout {
	int64_t storage[FERRY_FFT_MAX_RANK];
	int64_t stride;
	int64_t distance;
};

/**
 * struct ferry_fft_options - What to transform. Zero means the default.
 * @size: The size of this struct.
 * @dtype: The signal's type: float32, float64, complex64 or complex128. The spectrum is complex.
 * @rank: 1 to 3.
 * @shape: The signal's.
 * @batch: How many transforms a call makes. Default 1.
 * @signal: The layout of the signal.
 * @spectrum: The layout of the spectrum.
 * @flags: FERRY_FFT_IN_PLACE or 0.
 * @scratch_limit_bytes: The most working memory that a call may take. Default 4 GiB.
 */
struct ferry_fft_options {
	size_t size;
	struct ferry_dtype dtype;
	uint32_t rank;
	int64_t shape[FERRY_FFT_MAX_RANK];
	int64_t batch;
	struct ferry_fft_layout signal;
	struct ferry_fft_layout spectrum;
	uint64_t flags;
	uint64_t scratch_limit_bytes;
};

/**
 * ferry_fft_plan_create() - Prepare a transform, in both directions. It queues nothing.
 * @stream: Any stream of its executor may then run the plan, and several may at once.
 * @options: What to transform.
 * @plan: Receives it. Release it with ferry_fft_plan_destroy() before the executor is closed.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_fft_plan_create(struct ferry_stream *stream,
						const struct ferry_fft_options *options,
						struct ferry_fft_plan **plan,
						struct ferry_status *why);

/**
 * ferry_fft_plan_destroy() - Release a plan that no queued work uses.
 * @plan: May be NULL.
 */
FERRY_API void ferry_fft_plan_destroy(struct ferry_fft_plan *plan);

/**
 * ferry_fft_forward() - Transform a signal into its spectrum.
 * @stream: Where.
 * @plan: What.
 * @signal: The input. A real one too is aligned as a complex number.
 * @spectrum: The output: the same memory if the plan is in place, and otherwise apart from it.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_fft_forward(struct ferry_stream *stream,
					    struct ferry_fft_plan *plan, struct ferry_buffer signal,
					    struct ferry_buffer spectrum, struct ferry_status *why);

/**
 * ferry_fft_inverse() - Transform a spectrum into its signal.
 * @stream: Where.
 * @plan: What.
 * @spectrum: The input, which is kept unless the plan is in place.
 * @signal: The output.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_fft_inverse(struct ferry_stream *stream,
					    struct ferry_fft_plan *plan,
					    struct ferry_buffer spectrum,
					    struct ferry_buffer signal, struct ferry_status *why);

FERRY_END_DECLS

#endif
