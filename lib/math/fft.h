/* SPDX-License-Identifier: MIT */
/* What checked transforms hand to lib/math/cufft. */
#ifndef FERRY_MATH_FFT_INSIDE_H
#define FERRY_MATH_FFT_INSIDE_H

#include <ferry/math/fft.h>

#include "math/check.h"
#include "math/session.h"

struct ferry_fft_plan {
	struct ferry_fft_options options; /* with the defaults filled in */
	const struct ferry_element *element;
	struct ferry_array_layout signal, spectrum;
	struct ferry_executor *executor;
	/* cuFFT keeps a call's stream and workspace in its plan. */
	pthread_mutex_t lock;
	/* The inverse has its own, unless the signal is complex and laid out as the spectrum is. */
	struct ferry_fft_native {
		int handle;
		size_t workspace_bytes;
	} natives[2];
	int native_count;
	void (*release_natives)(struct ferry_fft_plan *plan);
};

struct ferry_fft_call {
	struct ferry_fft_plan *plan;
	bool inverse;
	struct ferry_buffer from, to;
};

/* The first takes the plan. */
ferry_call_fn ferry_cufft_plan, ferry_cufft_transform;

#endif
