// SPDX-License-Identifier: MIT
/* Checks the layers that work channel by channel: batch normalisation, bias and concatenation. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "math/dnn.h"

static void check_statistic(struct ferry_call *call, const struct ferry_layer_call *job,
			    const char *name, struct ferry_buffer buffer)
{
	ferry_check_buffer(call, name, buffer, job->x.shape[1], call->element->real_bytes);
}

static void begin_batch_norm(struct ferry_call *call, struct ferry_layer_call *job,
			     const struct ferry_batch_norm *given, const struct ferry_array *x)
{
	struct ferry_batch_norm *norm = &job->norm;
	int64_t samples = 1;

	job->x = ferry_check_first_array(call, "x", x, READ);
	ferry_check_struct(call, "ferry_batch_norm", norm, sizeof(*norm), given);
	norm->epsilon = norm->epsilon ?: 1e-5;
	norm->momentum = norm->momentum ?: 0.1;
	ferry_require(call, norm->epsilon > 0 && isfinite(norm->epsilon), "epsilon is %g",
		      norm->epsilon);
	ferry_require(call, norm->momentum > 0 && norm->momentum <= 1,
		      "the momentum is %g, and must be from 0 to 1", norm->momentum);
	check_statistic(call, job, "scale", norm->scale);
	if (!job->training)
		return;
	for (unsigned int i = 0; i < job->x.rank; i++)
		samples *= i == 1 ? 1 : job->x.shape[i];
	ferry_require(call, samples > 1, "x has one value for each channel, and so no variance");
	if (norm->saved_mean.bytes || norm->saved_inverse_deviation.bytes) {
		check_statistic(call, job, "saved_mean", norm->saved_mean);
		check_statistic(call, job, "saved_inverse_deviation",
				norm->saved_inverse_deviation);
	}
}

static enum ferry_code batch_norm(struct ferry_stream *stream, bool training,
				  const struct ferry_batch_norm *norm, const struct ferry_array *x,
				  const struct ferry_array *y, struct ferry_status *why)
{
	struct ferry_layer_call job = { .training = training };
	struct ferry_call call;

	ferry_call_begin(&call, training ? "dnn_batch_norm_train" : "dnn_batch_norm", stream);
	begin_batch_norm(&call, &job, norm, x);
	job.y = ferry_check_array(&call, "y", y, WRITTEN, &job.x);
	ferry_check_shape(&call, "y", &job.y, job.x.shape);
	ferry_check_apart(&call, "y", &job.y, &job.x);
	check_statistic(&call, &job, "bias", job.norm.bias);
	if (!training || job.norm.mean.bytes || job.norm.variance.bytes) {
		check_statistic(&call, &job, "mean", job.norm.mean);
		check_statistic(&call, &job, "variance", job.norm.variance);
	}
	return ferry_dnn_run(&call, ferry_cudnn_batch_norm, &job, why);
}

enum ferry_code ferry_dnn_batch_norm(struct ferry_stream *stream,
				     const struct ferry_batch_norm *norm,
				     const struct ferry_array *x, const struct ferry_array *y,
				     struct ferry_status *why)
{
	return batch_norm(stream, false, norm, x, y, why);
}

enum ferry_code ferry_dnn_batch_norm_train(struct ferry_stream *stream,
					   const struct ferry_batch_norm *norm,
					   const struct ferry_array *x, const struct ferry_array *y,
					   struct ferry_status *why)
{
	return batch_norm(stream, true, norm, x, y, why);
}

enum ferry_code ferry_dnn_batch_norm_backward(
	struct ferry_stream *stream, const struct ferry_batch_norm *norm,
	const struct ferry_array *x, const struct ferry_array *dy, const struct ferry_array *dx,
	struct ferry_buffer dscale, struct ferry_buffer dbias, struct ferry_status *why)
{
	struct ferry_layer_call job = {
		.backward = true, .training = true, .dscale = dscale, .dbias = dbias
	};
	struct ferry_call call;

	ferry_call_begin(&call, "dnn_batch_norm_backward", stream);
	begin_batch_norm(&call, &job, norm, x);
	job.dy = ferry_check_array(&call, "dy", dy, READ, &job.x);
	job.dx = ferry_check_array(&call, "dx", dx, WRITTEN, &job.x);
	ferry_check_shape(&call, "dy", &job.dy, job.x.shape);
	ferry_check_shape(&call, "dx", &job.dx, job.x.shape);
	ferry_check_apart(&call, "dx", &job.dx, &job.x);
	ferry_check_apart(&call, "dx", &job.dx, &job.dy);
	check_statistic(&call, &job, "dscale", dscale);
	check_statistic(&call, &job, "dbias", dbias);
	return ferry_dnn_run(&call, ferry_cudnn_batch_norm, &job, why);
}

enum ferry_code ferry_dnn_bias_add(struct ferry_stream *stream, struct ferry_buffer bias,
				   const struct ferry_array *y, struct ferry_status *why)
{
	struct ferry_layer_call job = { .bias = bias };
	struct ferry_call call;

	ferry_call_begin(&call, "dnn_bias_add", stream);
	job.y = ferry_check_first_array(&call, "y", y, UPDATED);
	ferry_check_buffer(&call, "bias", bias, job.y.shape[1], call.element->bytes);
	return ferry_dnn_run(&call, ferry_cudnn_bias, &job, why);
}

enum ferry_code ferry_dnn_bias_backward(struct ferry_stream *stream, const struct ferry_array *dy,
					struct ferry_buffer dbias, struct ferry_status *why)
{
	struct ferry_layer_call job = { .backward = true, .bias = dbias };
	struct ferry_call call;

	ferry_call_begin(&call, "dnn_bias_backward", stream);
	job.dy = ferry_check_first_array(&call, "dy", dy, READ);
	ferry_check_buffer(&call, "dbias", dbias, job.dy.shape[1], call.element->bytes);
	return ferry_dnn_run(&call, ferry_cudnn_bias, &job, why);
}

static enum ferry_code concat(struct ferry_stream *stream, bool splitting,
			      const struct ferry_array *whole, const struct ferry_array *parts,
			      size_t count, struct ferry_status *why)
{
	struct ferry_concat_call job = { .splitting = splitting, .count = count };
	int64_t channels = 0;
	struct ferry_call call;
	enum ferry_code code;

	ferry_call_begin(&call, splitting ? "dnn_split" : "dnn_concat", stream);
	job.whole = ferry_check_first_array(&call, "the whole", whole, splitting ? READ : WRITTEN);
	ferry_require(&call, parts && count && count <= (size_t)job.whole.shape[1],
		      "%zu parts cannot make %" PRId64 " channels", parts ? count : 0,
		      job.whole.shape[1]);
	job.parts = ferry_call_alloc(&call, count, sizeof(*job.parts));
	for (size_t i = 0; i < count && ferry_call_ok(&call); i++) {
		struct ferry_array expected = job.whole;
		char name[32];

		snprintf(name, sizeof(name), "part %zu", i);
		job.parts[i] = ferry_check_array(&call, name, &parts[i], splitting ? WRITTEN : READ,
						 &job.whole);
		expected.shape[1] = job.parts[i].shape[1];
		ferry_check_shape(&call, name, &job.parts[i], expected.shape);
		channels += expected.shape[1];
	}
	ferry_require(&call, channels == job.whole.shape[1],
		      "the parts have %" PRId64 " channels, and the whole %" PRId64, channels,
		      job.whole.shape[1]);
	code = ferry_dnn_run(&call, ferry_cudnn_concat, &job, why);
	free(job.parts);
	return code;
}

enum ferry_code ferry_dnn_concat(struct ferry_stream *stream, const struct ferry_array *parts,
				 size_t count, const struct ferry_array *whole,
				 struct ferry_status *why)
{
	return concat(stream, false, whole, parts, count, why);
}

enum ferry_code ferry_dnn_split(struct ferry_stream *stream, const struct ferry_array *whole,
				const struct ferry_array *parts, size_t count,
				struct ferry_status *why)
{
	return concat(stream, true, whole, parts, count, why);
}
