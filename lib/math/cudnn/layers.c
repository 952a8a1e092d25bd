// SPDX-License-Identifier: MIT
/* The layers that are one call of cuDNN's in each direction. */
#include "math/cudnn/copies.h"
#include "math/cudnn/library.h"

/* Operands in the order in which cuDNN takes them, from the factor in front to the output. */
#define FORWARD(call, dnn, job)                                                              \
	ferry_cudnn_one(call), (dnn)->x, (job)->x.buffer.data, ferry_cudnn_zero(), (dnn)->y, \
		(job)->y.buffer.data
#define BACKWARD(call, dnn, job)                                                                \
	ferry_cudnn_one(call), (dnn)->y, (job)->y.buffer.data, (dnn)->y, (job)->dy.buffer.data, \
		(dnn)->x, (job)->x.buffer.data, ferry_cudnn_zero(), (dnn)->x,                   \
		(job)->dx.buffer.data

/* Gradients are laid out as their values, and share these descriptors. */
static struct ferry_cudnn_state *describe(struct ferry_call *call,
					  const struct ferry_layer_call *job)
{
	struct ferry_cudnn_state *dnn = call->session->state;

	ferry_cudnn_describe(call, dnn->x, &job->x);
	ferry_cudnn_describe(call, dnn->y, &job->y);
	return dnn;
}

typedef void layer_fn(struct ferry_call *call, const struct ferry_layer_call *job);

static void run_aligned(struct ferry_call *call, struct ferry_layer_call *job, layer_fn *layer)
{
	struct ferry_copies copies = { call };

	ferry_align_array(&copies, &job->x, READ);
	ferry_align_array(&copies, &job->y, job->backward ? READ : WRITTEN);
	if (job->backward) {
		ferry_align_array(&copies, &job->dy, READ);
		ferry_align_array(&copies, &job->dx, WRITTEN);
	}
	layer(call, job);
	ferry_copies_finish(&copies);
}

static void pool(struct ferry_call *call, const struct ferry_layer_call *job)
{
	static const cudnnPoolingMode_t modes[] = {
		[FERRY_POOLING_MAX] = CUDNN_POOLING_MAX_DETERMINISTIC,
		[FERRY_POOLING_AVERAGE] = CUDNN_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING,
		[FERRY_POOLING_AVERAGE_PADDED] = CUDNN_POOLING_AVERAGE_COUNT_INCLUDE_PADDING,
	};
	const struct ferry_pooling *pooling = &job->pooling;
	struct ferry_cudnn_state *dnn = describe(call, job);

	CUDNN(call, SetPoolingNdDescriptor, dnn->pooling, modes[pooling->mode], CUDNN_PROPAGATE_NAN,
	      ferry_cudnn_dims(&job->x).rank - FIRST_SPATIAL, pooling->window, pooling->padding,
	      pooling->stride);
	if (job->backward)
		CUDNN(call, PoolingBackward, dnn->handle, dnn->pooling, BACKWARD(call, dnn, job));
	else
		CUDNN(call, PoolingForward, dnn->handle, dnn->pooling, FORWARD(call, dnn, job));
}

void ferry_cudnn_pool(struct ferry_call *call, void *arguments)
{
	run_aligned(call, arguments, pool);
}

static void lrn(struct ferry_call *call, const struct ferry_layer_call *job)
{
	const cudnnLRNMode_t mode = CUDNN_LRN_CROSS_CHANNEL_DIM1;
	struct ferry_cudnn_state *dnn = describe(call, job);

	CUDNN(call, SetLRNDescriptor, dnn->lrn, job->lrn.window, job->lrn.alpha, job->lrn.beta,
	      job->lrn.k);
	if (job->backward)
		CUDNN(call, LRNCrossChannelBackward, dnn->handle, dnn->lrn, mode,
		      BACKWARD(call, dnn, job));
	else
		CUDNN(call, LRNCrossChannelForward, dnn->handle, dnn->lrn, mode,
		      FORWARD(call, dnn, job));
}

void ferry_cudnn_lrn(struct ferry_call *call, void *arguments)
{
	run_aligned(call, arguments, lrn);
}

static void activate(struct ferry_call *call, const struct ferry_layer_call *job)
{
	static const cudnnActivationMode_t modes[] = {
		[FERRY_ACTIVATION_RELU] = CUDNN_ACTIVATION_RELU,
		[FERRY_ACTIVATION_SIGMOID] = CUDNN_ACTIVATION_SIGMOID,
		[FERRY_ACTIVATION_TANH] = CUDNN_ACTIVATION_TANH,
		[FERRY_ACTIVATION_CLIPPED_RELU] = CUDNN_ACTIVATION_CLIPPED_RELU,
		[FERRY_ACTIVATION_ELU] = CUDNN_ACTIVATION_ELU,
	};
	struct ferry_cudnn_state *dnn = describe(call, job);

	CUDNN(call, SetActivationDescriptor, dnn->activation, modes[job->activation.kind],
	      CUDNN_PROPAGATE_NAN, job->activation.coefficient);
	if (job->backward)
		CUDNN(call, ActivationBackward, dnn->handle, dnn->activation,
		      BACKWARD(call, dnn, job));
	else
		CUDNN(call, ActivationForward, dnn->handle, dnn->activation,
		      FORWARD(call, dnn, job));
}

void ferry_cudnn_activate(struct ferry_call *call, void *arguments)
{
	run_aligned(call, arguments, activate);
}

static void batch_norm(struct ferry_call *call, const struct ferry_layer_call *job)
{
	const void *one = ferry_cudnn_one(call), *zero = ferry_cudnn_zero();
	const cudnnBatchNormMode_t mode = CUDNN_BATCHNORM_SPATIAL;
	struct ferry_cudnn_state *dnn = call->session->state;
	const struct ferry_batch_norm *norm = &job->norm;
	void *x = job->x.buffer.data, *y = job->y.buffer.data;
	void *saved_mean = ferry_data_or_null(norm->saved_mean);
	void *saved_inverse = ferry_data_or_null(norm->saved_inverse_deviation);

	ferry_cudnn_describe(call, dnn->x, &job->x);
	CUDNN(call, DeriveBNTensorDescriptor, dnn->channels, dnn->x, mode);
	if (job->backward) {
		ferry_cudnn_describe(call, dnn->dy, &job->dy);
		ferry_cudnn_describe(call, dnn->dx, &job->dx);
		CUDNN(call, BatchNormalizationBackward, dnn->handle, mode, one, zero, one, zero,
		      dnn->x, x, dnn->dy, job->dy.buffer.data, dnn->dx, job->dx.buffer.data,
		      dnn->channels, norm->scale.data, job->dscale.data, job->dbias.data,
		      norm->epsilon, saved_mean, saved_inverse);
		return;
	}
	ferry_cudnn_describe(call, dnn->y, &job->y);
	if (job->training)
		CUDNN(call, BatchNormalizationForwardTraining, dnn->handle, mode, one, zero, dnn->x,
		      x, dnn->y, y, dnn->channels, norm->scale.data, norm->bias.data,
		      norm->momentum, ferry_data_or_null(norm->mean),
		      ferry_data_or_null(norm->variance), norm->epsilon, saved_mean, saved_inverse);
	else
		CUDNN(call, BatchNormalizationForwardInference, dnn->handle, mode, one, zero,
		      dnn->x, x, dnn->y, y, dnn->channels, norm->scale.data, norm->bias.data,
		      norm->mean.data, norm->variance.data, norm->epsilon);
}

/* Only the statistics that this pass uses have been checked, so the others are not touched. */
void ferry_cudnn_batch_norm(struct ferry_call *call, void *arguments)
{
	struct ferry_layer_call *job = arguments;
	size_t bytes = job->x.shape[1] * call->element->real_bytes;
	enum ferry_operand_access running = job->training ? UPDATED : READ;
	enum ferry_operand_access saved = job->backward ? READ : WRITTEN;
	struct ferry_batch_norm *norm = &job->norm;
	struct ferry_copies copies = { call };

	ferry_align_buffer(&copies, &norm->scale, bytes, READ);
	if (job->backward) {
		ferry_align_buffer(&copies, &job->dscale, bytes, WRITTEN);
		ferry_align_buffer(&copies, &job->dbias, bytes, WRITTEN);
	} else {
		ferry_align_buffer(&copies, &norm->bias, bytes, READ);
		ferry_align_buffer(&copies, &norm->mean, bytes, running);
		ferry_align_buffer(&copies, &norm->variance, bytes, running);
	}
	if (job->training) {
		ferry_align_buffer(&copies, &norm->saved_mean, bytes, saved);
		ferry_align_buffer(&copies, &norm->saved_inverse_deviation, bytes, saved);
	}
	run_aligned(call, job, batch_norm);
	ferry_copies_finish(&copies);
}

/*
 * cuDNN has no bias gradient in bfloat16. But a bias is a filter of one weight over an input of ones,
 * and it has that filter's gradient.
 */
static void sum_as_filter(struct ferry_call *call, const struct ferry_layer_call *layer)
{
	const uint32_t bfloat16_one = 0x3f80;
	struct ferry_conv_call job = {
		.conv = { .stride = { 1, 1, 1 },
			  .dilation = { 1, 1, 1 },
			  .groups = 1,
			  .flags = FERRY_DNN_DETERMINISTIC,
			  .scratch_limit_bytes = CONV_DEFAULT_SCRATCH_LIMIT_BYTES,
			  .timeout_ns = CONV_DEFAULT_TIMEOUT_NS },
		.pass = FERRY_CONV_BACKWARD_FILTER,
		.x = { .rank = layer->dy.rank },
		.w = { layer->bias,
		       .rank = layer->dy.rank,
		       { layer->dy.shape[1], 1, 1, 1, 1 },
		       { 1, 1, 1, 1, 1 } },
		.y = layer->dy,
	};
	int64_t count = 1;

	for (unsigned int i = job.x.rank; i--;) {
		job.x.shape[i] = i == 1 ? 1 : job.y.shape[i];
		job.x.strides[i] = i == 1 && ferry_array_is_channels_last(&job.y) ? 1 : count;
		count *= job.x.shape[i];
	}
	/* Not scratch memory, which is released between the algorithms that are timed. */
	ferry_call_step(call, ferry_stream_alloc, call->stream, count * call->element->bytes,
			&job.x.buffer);
	ferry_call_step(call, ferry_stream_fill, call->stream, job.x.buffer, bfloat16_one,
			call->element->bytes);
	ferry_cudnn_conv(call, &job);
	ferry_stream_free(call->stream, job.x.buffer, NULL);
}

static void bias(struct ferry_call *call, const struct ferry_layer_call *job)
{
	struct ferry_cudnn_state *dnn = call->session->state;
	const struct ferry_array *array = job->backward ? &job->dy : &job->y;
	struct ferry_array channels = {
		.rank = array->rank,
		.shape = { 1, array->shape[1], 1, 1, 1 },
		.strides = { array->shape[1], 1, 1, 1, 1 },
	};
	const void *one = ferry_cudnn_one(call);

	if (job->backward && call->element->kind == ELEMENT_BF16) {
		sum_as_filter(call, job);
		return;
	}
	ferry_cudnn_describe(call, dnn->y, array);
	ferry_cudnn_describe(call, dnn->channels, &channels);
	if (job->backward)
		CUDNN(call, ConvolutionBackwardBias, dnn->handle, one, dnn->y, array->buffer.data,
		      ferry_cudnn_zero(), dnn->channels, job->bias.data);
	else
		CUDNN(call, AddTensor, dnn->handle, one, dnn->channels, job->bias.data, one, dnn->y,
		      array->buffer.data);
}

void ferry_cudnn_bias(struct ferry_call *call, void *arguments)
{
	struct ferry_layer_call *job = arguments;
	struct ferry_array *array = job->backward ? &job->dy : &job->y;
	struct ferry_copies copies = { call };

	ferry_align_array(&copies, array, job->backward ? READ : UPDATED);
	ferry_align_buffer(&copies, &job->bias, array->shape[1] * call->element->bytes,
			   job->backward ? WRITTEN : READ);
	bias(call, job);
	ferry_copies_finish(&copies);
}

/* An array with gaps needs no aligned copy, since this is what would write the copy back. */
static void transform(struct ferry_call *call, struct ferry_array from, struct ferry_array to)
{
	struct ferry_layer_call job = { .x = from, .y = to };
	struct ferry_copies copies = { call };
	struct ferry_cudnn_state *dnn;

	if (ferry_array_is_dense(&from))
		ferry_align_array(&copies, &job.x, READ);
	if (ferry_array_is_dense(&to))
		ferry_align_array(&copies, &job.y, WRITTEN);
	dnn = describe(call, &job);
	CUDNN(call, TransformTensor, dnn->handle, FORWARD(call, dnn, &job));
	ferry_copies_finish(&copies);
}

void ferry_cudnn_concat(struct ferry_call *call, void *arguments)
{
	const struct ferry_concat_call *concat = arguments;
	struct ferry_array slice = concat->whole;

	for (size_t i = 0; i < concat->count; i++) {
		slice.shape[1] = concat->parts[i].shape[1];
		if (concat->splitting)
			transform(call, slice, concat->parts[i]);
		else
			transform(call, concat->parts[i], slice);
		slice.buffer.data = (char *)slice.buffer.data +
				    slice.shape[1] * slice.strides[1] * call->element->bytes;
	}
}
