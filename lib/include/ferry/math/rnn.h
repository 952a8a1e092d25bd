/* SPDX-License-Identifier: MIT */
/* Recurrent networks, through cuDNN. Their equations and the order of their gates are PyTorch's. */
#ifndef FERRY_MATH_RNN_H
#define FERRY_MATH_RNN_H

#include <ferry/math/dnn.h>

FERRY_BEGIN_DECLS

enum ferry_rnn_cell {
	FERRY_RNN_RELU = 0, /* 1 gate */
	FERRY_RNN_TANH = 1, /* 1 gate */
	FERRY_RNN_LSTM = 2, /* 4 gates: input, forget, cell, output */
	FERRY_RNN_GRU = 3, /* 3 gates: reset, update, new */
};

/* Each layer also runs backwards in time, which makes 2 directions. */
#define FERRY_RNN_BIDIRECTIONAL 0x100u

/**
 * struct ferry_rnn - A network, and the shape of a batch. Zero means the default.
 * @size: The size of this struct.
 * @cell: The kind of network.
 * @dtype: The type of every buffer's elements.
 * @flags: FERRY_RNN_BIDIRECTIONAL and FERRY_DNN_TF32.
 * @inputs: The length of an input vector.
 * @hidden: The length of a hidden state.
 * @layers: Default 1.
 * @steps: The length of the longest sequence.
 * @batch: How many sequences there are.
 * @lengths: In host memory, the length of each, from 1 to @steps. Past it, y and dx are zero. By
 *           default all are @steps long.
 * @dropout: The share of outputs dropped between layers in training, below 1. It takes
 *           ferry_rnn_seed().
 * @scratch_limit_bytes: The most working memory that a call may take. Default 4 GiB.
 */
struct ferry_rnn {
	size_t size;
	enum ferry_rnn_cell cell;
	struct ferry_dtype dtype;
	uint32_t flags;
	int32_t inputs;
	int32_t hidden;
	int32_t layers;
	int32_t steps;
	int32_t batch;
	const int32_t *lengths;
	double dropout;
	uint64_t scratch_limit_bytes;
};

/**
 * struct ferry_rnn_buffers - A network's values or their gradients, row-major without gaps.
 * @size: The size of this struct.
 * @weights: As long as ferry_rnn_sizes() says, and aligned to 16 bytes.
 * @x: The input: steps, batch, inputs.
 * @y: The output: steps, batch, directions * hidden.
 * @hx: The first hidden state: layers * directions, batch, hidden. Any of the four states may be
 *      empty: it is then read as zeros, or not written.
 * @hy: The last hidden state.
 * @cx: An LSTM's first cell state.
 * @cy: Its last.
 */
struct ferry_rnn_buffers {
	size_t size;
	struct ferry_buffer weights;
	struct ferry_buffer x;
	struct ferry_buffer y;
	struct ferry_buffer hx;
	struct ferry_buffer hy;
	struct ferry_buffer cx;
	struct ferry_buffer cy;
};

/**
 * ferry_rnn_sizes() - Say how much memory a network needs from the caller. It queues nothing.
 * @stream: A stream on the device that will run it.
 * @rnn: The network.
 * @weights_bytes: Receives the size of the weights, which does not depend on the batch.
 * @reserve_bytes: Receives the size of what training keeps for the backward pass.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_rnn_sizes(struct ferry_stream *stream, const struct ferry_rnn *rnn,
					  size_t *weights_bytes, size_t *reserve_bytes,
					  struct ferry_status *why);

/**
 * ferry_rnn_parameter() - Find one gate's matrix and bias among the weights. It queues nothing.
 * @stream: A stream on the device that will run it.
 * @rnn: The network.
 * @weights: The weights, or their gradient.
 * @layer: The layer times the directions, plus 1 for the backward direction.
 * @gate: The gate, for what applies to the input; that plus the number of gates, for the state.
 * @matrix: Receives a view of the matrix, row-major, with a row for each hidden unit.
 * @bias: Receives a view of the bias.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_rnn_parameter(struct ferry_stream *stream,
					      const struct ferry_rnn *rnn,
					      struct ferry_buffer weights, int32_t layer,
					      int32_t gate, struct ferry_buffer *matrix,
					      struct ferry_buffer *bias, struct ferry_status *why);

/**
 * ferry_rnn_seed() - Restart the random numbers from which a stream's networks draw their dropout.
 * @stream: Whose.
 * @seed: The same seed and the same calls drop the same outputs.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_rnn_seed(struct ferry_stream *stream, uint64_t seed,
					 struct ferry_status *why);

/**
 * ferry_rnn_forward() - Run a network over a batch.
 * @stream: Where.
 * @rnn: The network.
 * @values: Its y, hy and cy are written.
 * @reserve: For training, memory aligned to 16 bytes; for inference, empty.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_rnn_forward(struct ferry_stream *stream,
					    const struct ferry_rnn *rnn,
					    const struct ferry_rnn_buffers *values,
					    struct ferry_buffer reserve, struct ferry_status *why);

/**
 * ferry_rnn_backward() - Find the gradients of a forward pass that was given a reserve.
 * @stream: Where.
 * @rnn: As it was given there.
 * @values: As that pass left them.
 * @gradients: Its y, hy and cy are read. Its x, hx and cx are written, and so are its weights
 *             unless they are empty.
 * @reserve: As that pass left it. It serves once.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_rnn_backward(struct ferry_stream *stream,
					     const struct ferry_rnn *rnn,
					     const struct ferry_rnn_buffers *values,
					     const struct ferry_rnn_buffers *gradients,
					     struct ferry_buffer reserve, struct ferry_status *why);

FERRY_END_DECLS

#endif
