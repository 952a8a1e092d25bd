/* SPDX-License-Identifier: MIT */
/*
 * The layers of a neural network, through cuDNN. The arrays of one call have one type: float16,
 * bfloat16, float32 or float64. Outputs are overwritten, and must not overlap inputs unless a call
 * says otherwise. dx is the gradient of the loss with respect to x.
 */
#ifndef FERRY_MATH_DNN_H
#define FERRY_MATH_DNN_H

#include <ferry/math/types.h>

FERRY_BEGIN_DECLS

#define FERRY_ARRAY_MAX_RANK 5
#define FERRY_ARRAY_MAX_SPATIAL 3

/**
 * struct ferry_array - A tensor in a buffer. It spans fewer than 2^31 elements.
 * @buffer: Starts at the first element.
 * @dtype: The element type.
 * @rank: 2 to 5.
 * @shape: Batch, channels, then the spatial dimensions, whatever the layout. Each is at least 1.
 * @strides: In elements, each at least 1. All zeros means row-major without gaps.
 */
struct ferry_array {
	struct ferry_buffer buffer;
	struct ferry_dtype dtype;
	uint32_t rank;
	int64_t shape[FERRY_ARRAY_MAX_RANK];
	int64_t strides[FERRY_ARRAY_MAX_RANK];
};

/* float32 products may be rounded to 10 bits, which lets tensor cores make them. */
#define FERRY_DNN_TF32 0x1u
/* Only algorithms that give the same bits on every run are used. */
#define FERRY_DNN_DETERMINISTIC 0x2u

/**
 * struct ferry_conv - A convolution, which does not flip its filter. Zero means the default.
 * @size: The size of this struct.
 * @padding: Zeros on both sides of each spatial dimension.
 * @stride: Default 1.
 * @dilation: Default 1.
 * @groups: Channels are split into this many independent groups. Default 1.
 * @flags: FERRY_DNN_TF32 and FERRY_DNN_DETERMINISTIC.
 * @algorithm: One from ferry_dnn_conv_profile() for the same pass. By default, the executor's first
 *             call with these shapes and settings times them all, and the fastest is remembered.
 * @scratch_limit_bytes: No algorithm is used that needs more working memory. Default 4 GiB.
 * @timeout_ns: Bounds each wait for the stream while timing. Default 60 s.
 */
struct ferry_conv {
	size_t size;
	int32_t padding[FERRY_ARRAY_MAX_SPATIAL];
	int32_t stride[FERRY_ARRAY_MAX_SPATIAL];
	int32_t dilation[FERRY_ARRAY_MAX_SPATIAL];
	int32_t groups;
	uint32_t flags;
	int32_t algorithm;
	uint64_t scratch_limit_bytes;
	uint64_t timeout_ns;
};

/**
 * ferry_dnn_conv() - Convolve over 1 to 3 dimensions. It blocks only to time the algorithms.
 * @stream: Where.
 * @conv: May be NULL.
 * @x: The input. In float64, no array may be channels-last.
 * @w: The filter: outputs, inputs of a group, window. Row-major or channels-last, without gaps.
 * @y: The output.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_dnn_conv(struct ferry_stream *stream, const struct ferry_conv *conv,
					 const struct ferry_array *x, const struct ferry_array *w,
					 const struct ferry_array *y, struct ferry_status *why);

/**
 * ferry_dnn_conv_backward_data() - The gradient of a convolution's input.
 * @stream: Where.
 * @conv: As for ferry_dnn_conv().
 * @w: The filter.
 * @dy: The gradient of the output.
 * @dx: Receives the result.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_dnn_conv_backward_data(
	struct ferry_stream *stream, const struct ferry_conv *conv, const struct ferry_array *w,
	const struct ferry_array *dy, const struct ferry_array *dx, struct ferry_status *why);

/**
 * ferry_dnn_conv_backward_filter() - The gradient of a convolution's filter.
 * @stream: Where.
 * @conv: As for ferry_dnn_conv().
 * @x: The input.
 * @dy: The gradient of the output.
 * @dw: Receives the result.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_dnn_conv_backward_filter(
	struct ferry_stream *stream, const struct ferry_conv *conv, const struct ferry_array *x,
	const struct ferry_array *dy, const struct ferry_array *dw, struct ferry_status *why);

enum ferry_conv_pass {
	FERRY_CONV_FORWARD = 0, /* writes y */
	FERRY_CONV_BACKWARD_DATA = 1, /* writes x */
	FERRY_CONV_BACKWARD_FILTER = 2, /* writes w */
};

/**
 * struct ferry_conv_timing - How one algorithm did.
 * @algorithm: For struct ferry_conv.
 * @deterministic: Whether it gives the same bits on every run.
 * @name: Such as "implicit gemm". It lasts for ever.
 * @scratch_bytes: The working memory that it needs.
 * @elapsed_ns: Its best time on the device.
 */
struct ferry_conv_timing {
	int32_t algorithm;
	bool deterministic;
	const char *name;
	uint64_t scratch_bytes;
	uint64_t elapsed_ns;
};

/**
 * ferry_dnn_conv_profile() - Time each algorithm that is allowed, and remember the fastest. Blocks.
 * @stream: Where.
 * @conv: May be NULL. Its algorithm is not looked at.
 * @pass: Which of the three arrays is computed, and overwritten.
 * @x: The input, or its gradient.
 * @w: The filter, or its gradient.
 * @y: The output, or its gradient.
 * @timings: Receives them, the fastest first.
 * @count: Gives the room in @timings, and receives how many were written.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_dnn_conv_profile(
	struct ferry_stream *stream, const struct ferry_conv *conv, enum ferry_conv_pass pass,
	const struct ferry_array *x, const struct ferry_array *w, const struct ferry_array *y,
	struct ferry_conv_timing *timings, size_t *count, struct ferry_status *why);

enum ferry_pooling_mode {
	FERRY_POOLING_MAX = 0,
	FERRY_POOLING_AVERAGE = 1, /* of the elements that are not padding */
	FERRY_POOLING_AVERAGE_PADDED = 2, /* padding counts as zeros */
};

/**
 * struct ferry_pooling - A pooling over 1 to 3 dimensions. The output's size is rounded down.
 * @size: The size of this struct.
 * @mode: What is taken from each window.
 * @window: Its length in each spatial dimension.
 * @padding: On both sides; less than the window.
 * @stride: 0 means the window.
 */
struct ferry_pooling {
	size_t size;
	enum ferry_pooling_mode mode;
	int32_t window[FERRY_ARRAY_MAX_SPATIAL];
	int32_t padding[FERRY_ARRAY_MAX_SPATIAL];
	int32_t stride[FERRY_ARRAY_MAX_SPATIAL];
};

/**
 * struct ferry_lrn - y = x / (k + alpha / window * the sum of x^2 over nearby channels)^beta.
 * @size: The size of this struct.
 * @window: How many channels, at most 16. An even one reaches further up than down. Default 5.
 * @alpha: Default 0.0001.
 * @beta: At least 0.01. Default 0.75.
 * @k: At least 0.00001. Default 1.
 */
struct ferry_lrn {
	size_t size;
	int64_t window;
	double alpha;
	double beta;
	double k;
};

enum ferry_activation_kind {
	FERRY_ACTIVATION_RELU = 0,
	FERRY_ACTIVATION_SIGMOID = 1,
	FERRY_ACTIVATION_TANH = 2,
	FERRY_ACTIVATION_CLIPPED_RELU = 3,
	FERRY_ACTIVATION_ELU = 4,
};

/**
 * struct ferry_activation - A function of each element.
 * @size: The size of this struct.
 * @kind: Which.
 * @coefficient: The ceiling of a clipped ReLU, by default 6; the alpha of an ELU, by default 1.
 */
struct ferry_activation {
	size_t size;
	enum ferry_activation_kind kind;
	double coefficient;
};

/**
 * ferry_dnn_pool() - Take the maximum or the average of each window.
 * @stream: Where.
 * @pooling: The windows.
 * @x: The input.
 * @y: The output.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_dnn_pool(struct ferry_stream *stream,
					 const struct ferry_pooling *pooling,
					 const struct ferry_array *x, const struct ferry_array *y,
					 struct ferry_status *why);

/**
 * ferry_dnn_pool_backward() - The gradient of a pooling's input.
 * @stream: Where.
 * @pooling: As for ferry_dnn_pool().
 * @x: The input.
 * @y: The output that it gave.
 * @dy: The gradient of the output, laid out as @y.
 * @dx: Receives the result, laid out as @x.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_dnn_pool_backward(
	struct ferry_stream *stream, const struct ferry_pooling *pooling,
	const struct ferry_array *x, const struct ferry_array *y, const struct ferry_array *dy,
	const struct ferry_array *dx, struct ferry_status *why);

/**
 * ferry_dnn_lrn() - Local response normalisation across channels. It has no bfloat16.
 * @stream: Where.
 * @lrn: May be NULL.
 * @x: The input.
 * @y: The output.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_dnn_lrn(struct ferry_stream *stream, const struct ferry_lrn *lrn,
					const struct ferry_array *x, const struct ferry_array *y,
					struct ferry_status *why);

/**
 * ferry_dnn_lrn_backward() - The gradient of a local response normalisation's input.
 * @stream: Where.
 * @lrn: As for ferry_dnn_lrn().
 * @x: The input.
 * @y: The output that it gave.
 * @dy: The gradient of the output, laid out as @y.
 * @dx: Receives the result, laid out as @x.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_dnn_lrn_backward(
	struct ferry_stream *stream, const struct ferry_lrn *lrn, const struct ferry_array *x,
	const struct ferry_array *y, const struct ferry_array *dy, const struct ferry_array *dx,
	struct ferry_status *why);

/**
 * ferry_dnn_activate() - Apply an activation function.
 * @stream: Where.
 * @activation: NULL means ReLU.
 * @x: The input.
 * @y: The output. It may be @x.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_dnn_activate(struct ferry_stream *stream,
					     const struct ferry_activation *activation,
					     const struct ferry_array *x,
					     const struct ferry_array *y, struct ferry_status *why);

/**
 * ferry_dnn_activate_backward() - The gradient of an activation's input.
 * @stream: Where.
 * @activation: As for ferry_dnn_activate().
 * @x: The input.
 * @y: The output that it gave.
 * @dy: The gradient of the output, laid out as @y.
 * @dx: Receives the result, laid out as @x. It may be @dy.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_dnn_activate_backward(
	struct ferry_stream *stream, const struct ferry_activation *activation,
	const struct ferry_array *x, const struct ferry_array *y, const struct ferry_array *dy,
	const struct ferry_array *dx, struct ferry_status *why);

/**
 * struct ferry_batch_norm - A batch normalisation. Each buffer has a value for each channel, in
 *                           float64 if the arrays are, and otherwise in float32.
 * @size: The size of this struct.
 * @epsilon: Added to the variance. Default 0.00001.
 * @momentum: The batch's weight in the running statistics, at most 1. Default 0.1.
 * @scale: Multiplies the normalised input.
 * @bias: Is added to that.
 * @mean: The running mean. Inference reads it. Training updates it, unless it is empty.
 * @variance: Likewise the running variance, which is unbiased.
 * @saved_mean: Training writes it and the backward pass reads it, unless it is empty.
 * @saved_inverse_deviation: Likewise.
 */
struct ferry_batch_norm {
	size_t size;
	double epsilon;
	double momentum;
	struct ferry_buffer scale;
	struct ferry_buffer bias;
	struct ferry_buffer mean;
	struct ferry_buffer variance;
	struct ferry_buffer saved_mean;
	struct ferry_buffer saved_inverse_deviation;
};

/**
 * ferry_dnn_batch_norm() - Normalise by the running statistics, for inference.
 * @stream: Where.
 * @norm: The parameters.
 * @x: The input.
 * @y: The output.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_dnn_batch_norm(struct ferry_stream *stream,
					       const struct ferry_batch_norm *norm,
					       const struct ferry_array *x,
					       const struct ferry_array *y,
					       struct ferry_status *why);

/**
 * ferry_dnn_batch_norm_train() - Normalise by the batch's own statistics.
 * @stream: Where.
 * @norm: The parameters.
 * @x: The input, with more than one value for each channel.
 * @y: The output.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_dnn_batch_norm_train(struct ferry_stream *stream,
						     const struct ferry_batch_norm *norm,
						     const struct ferry_array *x,
						     const struct ferry_array *y,
						     struct ferry_status *why);

/**
 * ferry_dnn_batch_norm_backward() - The gradients of ferry_dnn_batch_norm_train().
 * @stream: Where.
 * @norm: As it was given there.
 * @x: The input.
 * @dy: The gradient of the output.
 * @dx: Receives that of the input.
 * @dscale: Receives that of the scale.
 * @dbias: Receives that of the bias.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_dnn_batch_norm_backward(
	struct ferry_stream *stream, const struct ferry_batch_norm *norm,
	const struct ferry_array *x, const struct ferry_array *dy, const struct ferry_array *dx,
	struct ferry_buffer dscale, struct ferry_buffer dbias, struct ferry_status *why);

/**
 * ferry_dnn_bias_add() - Add a value to each channel, in place.
 * @stream: Where.
 * @bias: The values, of the array's type.
 * @y: The array.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_dnn_bias_add(struct ferry_stream *stream, struct ferry_buffer bias,
					     const struct ferry_array *y, struct ferry_status *why);

/**
 * ferry_dnn_bias_backward() - The gradient of a bias, which is the sum of each channel.
 * @stream: Where.
 * @dy: The gradient of the output.
 * @dbias: Receives the result, in the array's type.
 * @why: The cause of a failure.
 *
 * In bfloat16 it is a convolution's gradient, whose algorithms are timed at the first call.
 */
FERRY_API enum ferry_code ferry_dnn_bias_backward(struct ferry_stream *stream,
						  const struct ferry_array *dy,
						  struct ferry_buffer dbias,
						  struct ferry_status *why);

/**
 * ferry_dnn_matmul() - y = a b, for arrays of rank 2. It needs cuBLAS and not cuDNN.
 * @stream: Where.
 * @a: One of its strides is 1. To transpose it, exchange its dimensions and its strides.
 * @b: Likewise.
 * @y: The output, whose last stride is 1.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_dnn_matmul(struct ferry_stream *stream, const struct ferry_array *a,
					   const struct ferry_array *b, const struct ferry_array *y,
					   struct ferry_status *why);

/**
 * ferry_dnn_concat() - Join arrays along their channels. Their layouts may differ.
 * @stream: Where.
 * @parts: The inputs, alike in every other dimension.
 * @count: The length of @parts.
 * @whole: The output.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_dnn_concat(struct ferry_stream *stream,
					   const struct ferry_array *parts, size_t count,
					   const struct ferry_array *whole,
					   struct ferry_status *why);

/**
 * ferry_dnn_split() - Undo ferry_dnn_concat(), which is also its gradient.
 * @stream: Where.
 * @whole: The input.
 * @parts: The outputs.
 * @count: The length of @parts.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_dnn_split(struct ferry_stream *stream,
					  const struct ferry_array *whole,
					  const struct ferry_array *parts, size_t count,
					  struct ferry_status *why);

FERRY_END_DECLS

#endif
