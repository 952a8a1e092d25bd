/* SPDX-License-Identifier: MIT */
/* Checks of arrays, and what the checked layers hand to lib/math/cudnn. */
#ifndef FERRY_MATH_DNN_INSIDE_H
#define FERRY_MATH_DNN_INSIDE_H

#include <ferry/math/rnn.h>

#include "math/check.h"
#include "math/session.h"

#define DNN_ELEMENTS (ELEMENTS_REAL | ELEMENTS_HALF)
#define FIRST_SPATIAL 2

/* Runs @work, a function of lib/math/cudnn. */
#define ferry_dnn_run(call, work, arguments, why) \
	ferry_call_run(call, FERRY_LIBRARY_CUDNN, IF_BUILT(CUDNN, work), arguments, why)

enum ferry_operand_access {
	READ,
	WRITTEN,
	UPDATED
};

/* The first array of a call sets its type. The result has its strides filled in. */
struct ferry_array ferry_check_first_array(struct ferry_call *call, const char *name,
					   const struct ferry_array *given,
					   enum ferry_operand_access access);

/* Any other has the first one's type and rank. */
struct ferry_array ferry_check_array(struct ferry_call *call, const char *name,
				     const struct ferry_array *given,
				     enum ferry_operand_access access,
				     const struct ferry_array *first);

void ferry_check_shape(struct ferry_call *call, const char *name, const struct ferry_array *array,
		       const int64_t *shape);

void ferry_check_apart(struct ferry_call *call, const char *name, const struct ferry_array *output,
		       const struct ferry_array *input);

/* How many places a window of @reach elements takes along one of @x's spatial dimensions. */
int64_t ferry_check_window(struct ferry_call *call, const struct ferry_array *x,
			   unsigned int spatial, uint64_t reach, int32_t padding, int32_t stride);

/* Whether an array has no gaps, with its channels after its batch or else last. */
bool ferry_array_is_packed(const struct ferry_array *array, bool channels_last);

/* Whether it is so, and not row-major as well. */
static inline bool ferry_array_is_channels_last(const struct ferry_array *array)
{
	return array->strides[1] == 1 && !ferry_array_is_packed(array, false);
}

#define CONV_DEFAULT_SCRATCH_LIMIT_BYTES (UINT64_C(4) << 30)
#define CONV_DEFAULT_TIMEOUT_NS (60 * UINT64_C(1000000000))

struct ferry_conv_call {
	struct ferry_conv conv;
	enum ferry_conv_pass pass;
	struct ferry_array x, w, y;
	struct ferry_conv_timing *timings;
	size_t *count; /* not NULL to profile */
};

/* An array with one channel or one position is in both layouts, and follows the others. */
static inline bool ferry_conv_is_channels_last(const struct ferry_conv_call *job)
{
	return ferry_array_is_channels_last(&job->x) || ferry_array_is_channels_last(&job->w) ||
	       ferry_array_is_channels_last(&job->y);
}

/* A layer from x to y, or back from dy to dx. */
struct ferry_layer_call {
	bool backward;
	struct ferry_array x, y, dy, dx;
	union {
		struct ferry_pooling pooling;
		struct ferry_lrn lrn;
		struct ferry_activation activation;
		struct ferry_buffer bias;
		struct {
			struct ferry_batch_norm norm;
			bool training;
			struct ferry_buffer dscale, dbias;
		};
	};
};

struct ferry_concat_call {
	bool splitting;
	struct ferry_array whole, *parts;
	size_t count;
};

struct ferry_rnn_call {
	struct ferry_rnn rnn;
	struct ferry_rnn_buffers values, gradients;
	struct ferry_buffer reserve;
	int32_t layer, gate;
	/* The answers to questions. */
	size_t weights_bytes, reserve_bytes;
	struct ferry_buffer matrix, bias;
};

static inline int ferry_rnn_directions(const struct ferry_rnn *rnn)
{
	return rnn->flags & FERRY_RNN_BIDIRECTIONAL ? 2 : 1;
}

ferry_call_fn ferry_cudnn_conv, ferry_cudnn_pool, ferry_cudnn_lrn, ferry_cudnn_activate,
	ferry_cudnn_batch_norm, ferry_cudnn_bias, ferry_cudnn_concat, ferry_cudnn_rnn_sizes,
	ferry_cudnn_rnn_parameter, ferry_cudnn_rnn_seed, ferry_cudnn_rnn_forward,
	ferry_cudnn_rnn_backward;

#endif
