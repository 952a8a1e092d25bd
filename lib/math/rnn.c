// SPDX-License-Identifier: MIT
/* Checks recurrent networks. Only cuDNN knows the exact sizes of the weights and of the reserve. */
#include "math/dnn.h"

#define SPACE_ALIGNMENT 16

static int gates_of(enum ferry_rnn_cell cell)
{
	return cell == FERRY_RNN_LSTM ? 4 : cell == FERRY_RNN_GRU ? 3 : 1;
}

struct element_counts {
	uint64_t x, y, state, weights;
};

static struct element_counts count_elements(const struct ferry_rnn *rnn)
{
	uint64_t positions = ferry_product(rnn->steps, rnn->batch);
	uint64_t outputs = ferry_product(rnn->hidden, ferry_rnn_directions(rnn));
	/* A gate's row has a weight for each input and each state, and two biases. */
	uint64_t rows = ferry_product(outputs, gates_of(rnn->cell));
	uint64_t own = ferry_product(rnn->layers, ferry_sum(rnn->hidden, 2));
	uint64_t fed = ferry_sum(rnn->inputs, ferry_product(rnn->layers - INT64_C(1), outputs));

	return (struct element_counts){
		.x = ferry_product(positions, rnn->inputs),
		.y = ferry_product(positions, outputs),
		.state = ferry_product(ferry_product(rnn->layers, rnn->batch), outputs),
		.weights = ferry_product(rows, ferry_sum(own, fed)),
	};
}

static void begin(struct ferry_call *call, const char *name, struct ferry_stream *stream,
		  struct ferry_rnn *rnn, const struct ferry_rnn *given)
{
	struct element_counts counts;

	ferry_call_begin(call, name, stream);
	ferry_check_struct(call, "ferry_rnn", rnn, sizeof(*rnn), given);
	ferry_check_dtype(call, rnn->dtype, DNN_ELEMENTS);
	ferry_check_enum(call, "cell", rnn->cell, FERRY_RNN_GRU);
	ferry_check_flags(call, rnn->flags, FERRY_RNN_BIDIRECTIONAL | FERRY_DNN_TF32);
	rnn->layers = rnn->layers ?: 1;
	ferry_require(
		call,
		rnn->inputs > 0 && rnn->hidden > 0 && rnn->layers > 0 && rnn->steps > 0 &&
			rnn->batch > 0,
		"inputs, hidden, layers, steps and batch are %d, %d, %d, %d and %d: each must be above 0",
		rnn->inputs, rnn->hidden, rnn->layers, rnn->steps, rnn->batch);
	ferry_require(call, rnn->dropout >= 0 && (float)rnn->dropout < 1,
		      "the dropout is %g, and must be from 0 to below 1", rnn->dropout);
	counts = count_elements(rnn);
	if ((counts.x | counts.y | counts.state | counts.weights) > INT32_MAX)
		ferry_call_fail(call, FERRY_OUT_OF_RANGE,
				"x, y, a state or the weights would have 2^31 elements or more");
	for (int32_t i = 0; rnn->lengths && i < rnn->batch && ferry_call_ok(call); i++)
		ferry_require(call, rnn->lengths[i] >= 1 && rnn->lengths[i] <= rnn->steps,
			      "sequence %d has %d steps, and must have from 1 to %d", i,
			      rnn->lengths[i], rnn->steps);
	call->scratch_limit_bytes = rnn->scratch_limit_bytes;
}

static void check_weights(struct ferry_call *call, const struct ferry_rnn *rnn, const char *name,
			  struct ferry_buffer weights)
{
	ferry_check_buffer(call, name, weights, count_elements(rnn).weights, call->element->bytes);
	ferry_check_aligned(call, name, weights, SPACE_ALIGNMENT);
}

static void check_buffers(struct ferry_call *call, const struct ferry_rnn *rnn, bool are_gradients,
			  struct ferry_rnn_buffers *own, const struct ferry_rnn_buffers *given)
{
	struct element_counts counts = count_elements(rnn);
	const struct {
		const char *gradient_name;
		struct ferry_buffer *buffer;
		uint64_t count;
		bool optional;
	} all[] = {
		{ "dx", &own->x, counts.x },
		{ "dy", &own->y, counts.y },
		{ "dhx", &own->hx, counts.state, true },
		{ "dhy", &own->hy, counts.state, true },
		{ "dcx", &own->cx, counts.state, true },
		{ "dcy", &own->cy, counts.state, true },
	};

	ferry_check_struct(call, "ferry_rnn_buffers", own, sizeof(*own), given);
	ferry_require(call, rnn->cell == FERRY_RNN_LSTM || !(own->cx.bytes || own->cy.bytes),
		      "only an LSTM has a cell state");
	for (size_t i = 0; i < ARRAY_SIZE(all); i++) {
		if (all[i].optional && !all[i].buffer->bytes) {
			all[i].buffer->data = NULL;
			continue;
		}
		ferry_check_buffer(call, all[i].gradient_name + !are_gradients, *all[i].buffer,
				   all[i].count, call->element->bytes);
		all[i].buffer->bytes = ferry_product(all[i].count, call->element->bytes);
	}
	ferry_require(call, own->x.data != own->y.data, "x and y are the same memory");
	if (!are_gradients || own->weights.bytes)
		check_weights(call, rnn, are_gradients ? "dweights" : "weights", own->weights);
}

static void check_reserve(struct ferry_call *call, struct ferry_buffer reserve)
{
	ferry_check_buffer(call, "the reserve", reserve, 1, SPACE_ALIGNMENT);
}

enum ferry_code ferry_rnn_sizes(struct ferry_stream *stream, const struct ferry_rnn *rnn,
				size_t *weights_bytes, size_t *reserve_bytes,
				struct ferry_status *why)
{
	struct ferry_rnn_call job = { 0 };
	struct ferry_call call;
	enum ferry_code code;

	begin(&call, "rnn_sizes", stream, &job.rnn, rnn);
	code = ferry_dnn_run(&call, ferry_cudnn_rnn_sizes, &job, why);
	if (!code) {
		*weights_bytes = job.weights_bytes;
		*reserve_bytes = job.reserve_bytes;
	}
	return code;
}

enum ferry_code ferry_rnn_parameter(struct ferry_stream *stream, const struct ferry_rnn *rnn,
				    struct ferry_buffer weights, int32_t layer, int32_t gate,
				    struct ferry_buffer *matrix, struct ferry_buffer *bias,
				    struct ferry_status *why)
{
	struct ferry_rnn_call job = { .values.weights = weights, .layer = layer, .gate = gate };
	struct ferry_call call;
	enum ferry_code code;

	begin(&call, "rnn_parameter", stream, &job.rnn, rnn);
	check_weights(&call, &job.rnn, "weights", weights);
	if (ferry_call_ok(&call))
		ferry_check_enum(&call, "layer", layer,
				 job.rnn.layers * ferry_rnn_directions(&job.rnn) - 1);
	ferry_check_enum(&call, "gate", gate, 2 * gates_of(job.rnn.cell) - 1);
	code = ferry_dnn_run(&call, ferry_cudnn_rnn_parameter, &job, why);
	if (!code) {
		*matrix = job.matrix;
		*bias = job.bias;
	}
	return code;
}

enum ferry_code ferry_rnn_seed(struct ferry_stream *stream, uint64_t seed, struct ferry_status *why)
{
	struct ferry_call call;

	ferry_call_begin(&call, "rnn_seed", stream);
	return ferry_dnn_run(&call, ferry_cudnn_rnn_seed, &seed, why);
}

enum ferry_code ferry_rnn_forward(struct ferry_stream *stream, const struct ferry_rnn *rnn,
				  const struct ferry_rnn_buffers *values,
				  struct ferry_buffer reserve, struct ferry_status *why)
{
	struct ferry_rnn_call job = { .reserve = reserve };
	struct ferry_call call;

	begin(&call, "rnn_forward", stream, &job.rnn, rnn);
	check_buffers(&call, &job.rnn, false, &job.values, values);
	if (reserve.bytes)
		check_reserve(&call, reserve);
	return ferry_dnn_run(&call, ferry_cudnn_rnn_forward, &job, why);
}

enum ferry_code ferry_rnn_backward(struct ferry_stream *stream, const struct ferry_rnn *rnn,
				   const struct ferry_rnn_buffers *values,
				   const struct ferry_rnn_buffers *gradients,
				   struct ferry_buffer reserve, struct ferry_status *why)
{
	struct ferry_rnn_call job = { .reserve = reserve };
	struct ferry_call call;

	begin(&call, "rnn_backward", stream, &job.rnn, rnn);
	check_buffers(&call, &job.rnn, false, &job.values, values);
	check_buffers(&call, &job.rnn, true, &job.gradients, gradients);
	check_reserve(&call, reserve);
	return ferry_dnn_run(&call, ferry_cudnn_rnn_backward, &job, why);
}
