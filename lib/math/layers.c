// SPDX-License-Identifier: MIT
/* Checks the layers that have no weights: pooling, local response normalisation and activations. */
#include <math.h>

#include "math/dnn.h"

/* cuDNN's limits. */
#define LRN_MAX_WINDOW 16
#define LRN_MIN_BETA 0.01
#define LRN_MIN_K 1e-5

static void begin_forward(struct ferry_call *call, const char *name, struct ferry_stream *stream,
			  struct ferry_layer_call *job, const struct ferry_array *x,
			  const struct ferry_array *y)
{
	ferry_call_begin(call, name, stream);
	job->backward = false;
	job->x = ferry_check_first_array(call, "x", x, READ);
	job->y = ferry_check_array(call, "y", y, WRITTEN, &job->x);
}

static void check_alike(struct ferry_call *call, const char *name,
			const struct ferry_array *gradient, const struct ferry_array *value)
{
	ferry_check_shape(call, name, gradient, value->shape);
	for (unsigned int i = 0; i < value->rank; i++)
		ferry_require(call,
			      value->shape[i] == 1 || gradient->strides[i] == value->strides[i],
			      "%s is not laid out as %s is", name, name + 1);
}

static void begin_backward(struct ferry_call *call, const char *name, struct ferry_stream *stream,
			   struct ferry_layer_call *job, const struct ferry_array *x,
			   const struct ferry_array *y, const struct ferry_array *dy,
			   const struct ferry_array *dx)
{
	ferry_call_begin(call, name, stream);
	job->backward = true;
	job->x = ferry_check_first_array(call, "x", x, READ);
	job->y = ferry_check_array(call, "y", y, READ, &job->x);
	job->dy = ferry_check_array(call, "dy", dy, READ, &job->x);
	job->dx = ferry_check_array(call, "dx", dx, WRITTEN, &job->x);
	check_alike(call, "dy", &job->dy, &job->y);
	check_alike(call, "dx", &job->dx, &job->x);
}

static void check_not_in_place(struct ferry_call *call, const struct ferry_layer_call *job)
{
	if (!job->backward) {
		ferry_check_apart(call, "y", &job->y, &job->x);
		return;
	}
	ferry_check_apart(call, "dx", &job->dx, &job->x);
	ferry_check_apart(call, "dx", &job->dx, &job->y);
	ferry_check_apart(call, "dx", &job->dx, &job->dy);
}

static enum ferry_code pool(struct ferry_call *call, struct ferry_layer_call *job,
			    const struct ferry_pooling *given, struct ferry_status *why)
{
	int64_t shape[FERRY_ARRAY_MAX_RANK] = { job->x.shape[0], job->x.shape[1] };
	struct ferry_pooling *pooling = &job->pooling;

	ferry_check_struct(call, "ferry_pooling", pooling, sizeof(*pooling), given);
	ferry_check_enum(call, "mode", pooling->mode, FERRY_POOLING_AVERAGE_PADDED);
	ferry_require(call, job->x.rank > FIRST_SPATIAL, "the arrays have no spatial dimension");
	for (unsigned int i = 0; i < FERRY_ARRAY_MAX_SPATIAL; i++) {
		if (FIRST_SPATIAL + i >= job->x.rank) {
			pooling->window[i] = pooling->stride[i] = 1;
			pooling->padding[i] = 0;
			continue;
		}
		if (!pooling->stride[i])
			pooling->stride[i] = pooling->window[i];
		ferry_require(call, pooling->window[i] > pooling->padding[i],
			      "window %u is %d, and must exceed its padding of %d", i,
			      pooling->window[i], pooling->padding[i]);
		shape[FIRST_SPATIAL + i] =
			ferry_check_window(call, &job->x, i, pooling->window[i],
					   pooling->padding[i], pooling->stride[i]);
	}
	ferry_check_shape(call, "y", &job->y, shape);
	check_not_in_place(call, job);
	return ferry_dnn_run(call, ferry_cudnn_pool, job, why);
}

static enum ferry_code normalise(struct ferry_call *call, struct ferry_layer_call *job,
				 const struct ferry_lrn *given, struct ferry_status *why)
{
	struct ferry_lrn *lrn = &job->lrn;

	ferry_check_struct(call, "ferry_lrn", lrn, sizeof(*lrn), given);
	if (call->element->kind == ELEMENT_BF16)
		ferry_call_fail(call, FERRY_UNIMPLEMENTED, "cuDNN does not have it in bfloat16");
	lrn->window = lrn->window ?: 5;
	lrn->alpha = lrn->alpha ?: 1e-4;
	lrn->beta = lrn->beta ?: 0.75;
	lrn->k = lrn->k ?: 1;
	ferry_require(call, lrn->window >= 1 && lrn->window <= LRN_MAX_WINDOW,
		      "the window is %" PRId64 ", and must be from 1 to %d", lrn->window,
		      LRN_MAX_WINDOW);
	ferry_require(call, isfinite(lrn->alpha + lrn->beta + lrn->k),
		      "alpha, beta or k is not finite");
	ferry_require(call, lrn->beta >= LRN_MIN_BETA, "beta is %g, below %g", lrn->beta,
		      LRN_MIN_BETA);
	ferry_require(call, lrn->k >= LRN_MIN_K, "k is %g, below %g", lrn->k, LRN_MIN_K);
	ferry_check_shape(call, "y", &job->y, job->x.shape);
	check_not_in_place(call, job);
	return ferry_dnn_run(call, ferry_cudnn_lrn, job, why);
}

static enum ferry_code activate(struct ferry_call *call, struct ferry_layer_call *job,
				const struct ferry_activation *given, struct ferry_status *why)
{
	struct ferry_activation *activation = &job->activation;

	ferry_check_struct(call, "ferry_activation", activation, sizeof(*activation), given);
	ferry_check_enum(call, "kind", activation->kind, FERRY_ACTIVATION_ELU);
	if (!activation->coefficient)
		activation->coefficient = activation->kind == FERRY_ACTIVATION_CLIPPED_RELU ? 6 : 1;
	ferry_require(call, activation->coefficient > 0, "the coefficient, %g, is not above 0",
		      activation->coefficient);
	ferry_check_shape(call, "y", &job->y, job->x.shape);
	return ferry_dnn_run(call, ferry_cudnn_activate, job, why);
}

enum ferry_code ferry_dnn_pool(struct ferry_stream *stream, const struct ferry_pooling *pooling,
			       const struct ferry_array *x, const struct ferry_array *y,
			       struct ferry_status *why)
{
	struct ferry_layer_call job;
	struct ferry_call call;

	begin_forward(&call, "dnn_pool", stream, &job, x, y);
	return pool(&call, &job, pooling, why);
}

enum ferry_code ferry_dnn_pool_backward(struct ferry_stream *stream,
					const struct ferry_pooling *pooling,
					const struct ferry_array *x, const struct ferry_array *y,
					const struct ferry_array *dy, const struct ferry_array *dx,
					struct ferry_status *why)
{
	struct ferry_layer_call job;
	struct ferry_call call;

	begin_backward(&call, "dnn_pool_backward", stream, &job, x, y, dy, dx);
	return pool(&call, &job, pooling, why);
}

enum ferry_code ferry_dnn_lrn(struct ferry_stream *stream, const struct ferry_lrn *lrn,
			      const struct ferry_array *x, const struct ferry_array *y,
			      struct ferry_status *why)
{
	struct ferry_layer_call job;
	struct ferry_call call;

	begin_forward(&call, "dnn_lrn", stream, &job, x, y);
	return normalise(&call, &job, lrn, why);
}

enum ferry_code ferry_dnn_lrn_backward(struct ferry_stream *stream, const struct ferry_lrn *lrn,
				       const struct ferry_array *x, const struct ferry_array *y,
				       const struct ferry_array *dy, const struct ferry_array *dx,
				       struct ferry_status *why)
{
	struct ferry_layer_call job;
	struct ferry_call call;

	begin_backward(&call, "dnn_lrn_backward", stream, &job, x, y, dy, dx);
	return normalise(&call, &job, lrn, why);
}

enum ferry_code ferry_dnn_activate(struct ferry_stream *stream,
				   const struct ferry_activation *activation,
				   const struct ferry_array *x, const struct ferry_array *y,
				   struct ferry_status *why)
{
	struct ferry_layer_call job;
	struct ferry_call call;

	begin_forward(&call, "dnn_activate", stream, &job, x, y);
	return activate(&call, &job, activation, why);
}

enum ferry_code ferry_dnn_activate_backward(struct ferry_stream *stream,
					    const struct ferry_activation *activation,
					    const struct ferry_array *x,
					    const struct ferry_array *y,
					    const struct ferry_array *dy,
					    const struct ferry_array *dx, struct ferry_status *why)
{
	struct ferry_layer_call job;
	struct ferry_call call;

	begin_backward(&call, "dnn_activate_backward", stream, &job, x, y, dy, dx);
	return activate(&call, &job, activation, why);
}
