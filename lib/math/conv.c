// SPDX-License-Identifier: MIT
/* Checks convolutions. The three passes have the same arrays, and differ in which is written. */
#include "math/dnn.h"

static void read_settings(struct ferry_call *call, struct ferry_conv *conv,
			  const struct ferry_conv *given, unsigned int rank)
{
	ferry_check_struct(call, "ferry_conv", conv, sizeof(*conv), given);
	ferry_check_flags(call, conv->flags, FERRY_DNN_TF32 | FERRY_DNN_DETERMINISTIC);
	for (unsigned int i = 0; i < FERRY_ARRAY_MAX_SPATIAL; i++) {
		bool used = FIRST_SPATIAL + i < rank;

		conv->padding[i] = used ? conv->padding[i] : 0;
		conv->stride[i] = used && conv->stride[i] ? conv->stride[i] : 1;
		conv->dilation[i] = used && conv->dilation[i] ? conv->dilation[i] : 1;
		ferry_require(call, conv->dilation[i] > 0, "dilation %u is negative", i);
	}
	if (!conv->groups)
		conv->groups = 1;
	if (!conv->scratch_limit_bytes)
		conv->scratch_limit_bytes = CONV_DEFAULT_SCRATCH_LIMIT_BYTES;
	if (!conv->timeout_ns)
		conv->timeout_ns = CONV_DEFAULT_TIMEOUT_NS;
	call->scratch_limit_bytes = conv->scratch_limit_bytes;
}

static void check_shapes(struct ferry_call *call, const struct ferry_conv_call *job,
			 const char *y_name)
{
	const struct ferry_array *x = &job->x, *w = &job->w;
	const struct ferry_conv *conv = &job->conv;
	int64_t shape[FERRY_ARRAY_MAX_RANK] = { x->shape[0], w->shape[0] };

	ferry_require(call, x->rank > FIRST_SPATIAL, "the arrays have no spatial dimension");
	ferry_require(call, conv->groups > 0 && w->shape[0] % conv->groups == 0,
		      "%" PRId64 " output channels do not make %d groups", w->shape[0],
		      conv->groups);
	ferry_require(call, w->shape[1] * conv->groups == x->shape[1],
		      "the input has %" PRId64 " channels, and the filter takes %" PRId64
		      " in each of %d groups",
		      x->shape[1], w->shape[1], conv->groups);
	ferry_require(call, ferry_array_is_packed(w, false) || ferry_array_is_packed(w, true),
		      "the filter is neither row-major nor channels-last without gaps");
	for (unsigned int i = 0; FIRST_SPATIAL + i < x->rank; i++)
		shape[FIRST_SPATIAL + i] = ferry_check_window(
			call, x, i, (w->shape[FIRST_SPATIAL + i] - 1) * conv->dilation[i] + 1,
			conv->padding[i], conv->stride[i]);
	ferry_check_shape(call, y_name, &job->y, shape);
}

static enum ferry_code convolve(struct ferry_call *call, struct ferry_conv_call *job,
				const struct ferry_conv *conv, const struct ferry_array *x,
				const struct ferry_array *w, const struct ferry_array *y,
				struct ferry_status *why)
{
	bool to_x = job->pass == FERRY_CONV_BACKWARD_DATA;
	bool to_w = job->pass == FERRY_CONV_BACKWARD_FILTER;
	bool to_y = !to_x && !to_w;
	const char *y_name = to_y ? "y" : "dy";

	job->x = ferry_check_first_array(call, to_x ? "dx" : "x", x, to_x ? WRITTEN : READ);
	job->w = ferry_check_array(call, to_w ? "dw" : "w", w, to_w ? WRITTEN : READ, &job->x);
	job->y = ferry_check_array(call, y_name, y, to_y ? WRITTEN : READ, &job->x);
	read_settings(call, &job->conv, conv, job->x.rank);
	check_shapes(call, job, y_name);
	if (ferry_is_double(call) && ferry_conv_is_channels_last(job))
		ferry_call_fail(call, FERRY_UNIMPLEMENTED,
				"cuDNN has no algorithms for channels-last float64; use row-major");
	if (!to_y)
		ferry_check_apart(call, "the output", &job->x, &job->w);
	if (!to_x)
		ferry_check_apart(call, "the output", &job->w, &job->y);
	if (!to_w)
		ferry_check_apart(call, "the output", &job->x, &job->y);
	return ferry_dnn_run(call, ferry_cudnn_conv, job, why);
}

enum ferry_code ferry_dnn_conv(struct ferry_stream *stream, const struct ferry_conv *conv,
			       const struct ferry_array *x, const struct ferry_array *w,
			       const struct ferry_array *y, struct ferry_status *why)
{
	struct ferry_conv_call job = { .pass = FERRY_CONV_FORWARD };
	struct ferry_call call;

	ferry_call_begin(&call, "dnn_conv", stream);
	return convolve(&call, &job, conv, x, w, y, why);
}

enum ferry_code ferry_dnn_conv_backward_data(struct ferry_stream *stream,
					     const struct ferry_conv *conv,
					     const struct ferry_array *w,
					     const struct ferry_array *dy,
					     const struct ferry_array *dx, struct ferry_status *why)
{
	struct ferry_conv_call job = { .pass = FERRY_CONV_BACKWARD_DATA };
	struct ferry_call call;

	ferry_call_begin(&call, "dnn_conv_backward_data", stream);
	return convolve(&call, &job, conv, dx, w, dy, why);
}

enum ferry_code ferry_dnn_conv_backward_filter(
	struct ferry_stream *stream, const struct ferry_conv *conv, const struct ferry_array *x,
	const struct ferry_array *dy, const struct ferry_array *dw, struct ferry_status *why)
{
	struct ferry_conv_call job = { .pass = FERRY_CONV_BACKWARD_FILTER };
	struct ferry_call call;

	ferry_call_begin(&call, "dnn_conv_backward_filter", stream);
	return convolve(&call, &job, conv, x, dw, dy, why);
}

enum ferry_code ferry_dnn_conv_profile(struct ferry_stream *stream, const struct ferry_conv *conv,
				       enum ferry_conv_pass pass, const struct ferry_array *x,
				       const struct ferry_array *w, const struct ferry_array *y,
				       struct ferry_conv_timing *timings, size_t *count,
				       struct ferry_status *why)
{
	struct ferry_conv_call job = { .pass = pass, .timings = timings, .count = count };
	struct ferry_call call;

	ferry_call_begin(&call, "dnn_conv_profile", stream);
	ferry_check_enum(&call, "pass", pass, FERRY_CONV_BACKWARD_FILTER);
	ferry_require(&call, count && (timings || !*count), "timings or count is NULL");
	return convolve(&call, &job, conv, x, w, y, why);
}
