// SPDX-License-Identifier: MIT
/*
 * Trains a small network that is split over two processes. The front has a convolution, its bias, a
 * ReLU and a pooling; the back has a linear layer and the loss. At each step the front sends
 * "activations" from its GPU memory, and the back answers with "gradients".
 *
 *     train back unix:/tmp/train.sock &
 *     train front unix:/tmp/train.sock
 */
#include <ferry/ferry.h>
#include <ferry/math/math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define STEPS 10
#define RATE 0.05
#define TIMEOUT_NS 60000000000u

#define BATCH 16
#define COLOURS 3
#define SIDE 12
#define FILTERS 8
#define FEATURES (FILTERS * SIDE / 2 * SIDE / 2)
#define OUTPUTS 4

static struct ferry_executor *gpu;
static struct ferry_stream *stream;
static struct ferry_status why;

static void must(enum ferry_code code)
{
	if (code) {
		fprintf(stderr, "train: %s\n", why.message);
		exit(EXIT_FAILURE);
	}
}

/* All of an array's elements. */
static struct ferry_vector flat(const struct ferry_array *array)
{
	return (struct ferry_vector){ array->buffer, array->buffer.bytes / sizeof(float) };
}

static struct ferry_array new_array(uint32_t rank, const int64_t *shape)
{
	struct ferry_array array = { .dtype = ferry_float32, .rank = rank };
	size_t bytes = sizeof(float);

	for (uint32_t i = 0; i < rank; i++) {
		array.shape[i] = shape[i];
		bytes *= shape[i];
	}
	must(ferry_buffer_alloc(gpu, FERRY_SPACE_DEVICE, bytes, &array.buffer, &why));
	return array;
}

static struct ferry_array like(const struct ferry_array *array)
{
	return new_array(array->rank, array->shape);
}

/* Filled from -scale to scale, by a generator that is easy to repeat in any framework. */
static struct ferry_array random_array(uint32_t seed, float scale, uint32_t rank,
				       const int64_t *shape)
{
	struct ferry_array array = new_array(rank, shape);
	float *values = malloc(array.buffer.bytes);

	if (!values)
		abort();
	for (int64_t i = 0; i < flat(&array).length; i++) {
		seed = seed * 1664525 + 1013904223;
		values[i] = scale * ((float)(seed >> 8) / (1 << 23) - 1);
	}
	must(ferry_copy_to_device(gpu, array.buffer, values, array.buffer.bytes, TIMEOUT_NS, &why));
	free(values);
	return array;
}

static struct ferry_array transposed(const struct ferry_array *matrix)
{
	return (struct ferry_array){ matrix->buffer,
				     matrix->dtype,
				     2,
				     { matrix->shape[1], matrix->shape[0] },
				     { 1, matrix->shape[1] } };
}

static void add(double factor, const struct ferry_array *from, const struct ferry_array *to)
{
	must(ferry_blas_axpy(stream, ferry_float32, (struct ferry_scalar){ factor }, flat(from),
			     flat(to), &why));
}

/* Sends or receives one row of features for each sample. */
static void transfer(__typeof__(ferry_send) *post, struct ferry_peer *peer, const char *key,
		     uint64_t step, const struct ferry_array *array)
{
	const struct ferry_op_options options = { .size = sizeof(options), .step = step };
	const int64_t shape[] = { BATCH, FEATURES };
	const struct ferry_tensor tensor = { array->buffer.data, ferry_executor_device(gpu),
					     array->dtype, 2, shape };
	struct ferry_op *op;

	/* The bytes must be ready to be sent, or free to be overwritten. */
	must(ferry_stream_wait(stream, TIMEOUT_NS, &why));
	must(post(peer, key, &tensor, &options, &op, &why));
	must(ferry_op_wait(op, TIMEOUT_NS, &why));
	ferry_op_release(op);
}

static void train_front(struct ferry_peer *back)
{
	const struct ferry_conv conv = { .size = sizeof(conv), .padding = { 1, 1 } };
	const struct ferry_pooling pooling = { .size = sizeof(pooling), .window = { 2, 2 } };
	struct ferry_array images =
		random_array(1, 1, 4, (int64_t[]){ BATCH, COLOURS, SIDE, SIDE });
	struct ferry_array filter = random_array(2, 0.2f, 4, (int64_t[]){ FILTERS, COLOURS, 3, 3 });
	struct ferry_array bias = random_array(3, 0.1f, 1, (int64_t[]){ FILTERS });
	struct ferry_array sums = new_array(4, (int64_t[]){ BATCH, FILTERS, SIDE, SIDE });
	struct ferry_array pooled = new_array(4, (int64_t[]){ BATCH, FILTERS, SIDE / 2, SIDE / 2 });
	struct ferry_array active = like(&sums), d_active = like(&sums), d_sums = like(&sums);
	struct ferry_array d_pooled = like(&pooled), d_filter = like(&filter), d_bias = like(&bias);

	for (uint64_t step = 1; step <= STEPS; step++) {
		must(ferry_dnn_conv(stream, &conv, &images, &filter, &sums, &why));
		must(ferry_dnn_bias_add(stream, bias.buffer, &sums, &why));
		must(ferry_dnn_activate(stream, NULL, &sums, &active, &why));
		must(ferry_dnn_pool(stream, &pooling, &active, &pooled, &why));

		transfer(ferry_send, back, "activations", step, &pooled);
		transfer(ferry_recv, back, "gradients", step, &d_pooled);

		must(ferry_dnn_pool_backward(stream, &pooling, &active, &pooled, &d_pooled,
					     &d_active, &why));
		must(ferry_dnn_activate_backward(stream, NULL, &sums, &active, &d_active, &d_sums,
						 &why));
		must(ferry_dnn_bias_backward(stream, &d_sums, d_bias.buffer, &why));
		must(ferry_dnn_conv_backward_filter(stream, &conv, &images, &d_sums, &d_filter,
						    &why));
		add(-RATE, &d_filter, &filter);
		add(-RATE, &d_bias, &bias);
	}
}

static void train_back(struct ferry_peer *front)
{
	struct ferry_array weights = random_array(4, 0.05f, 2, (int64_t[]){ FEATURES, OUTPUTS });
	struct ferry_array targets = random_array(5, 1, 2, (int64_t[]){ BATCH, OUTPUTS });
	struct ferry_array features = new_array(2, (int64_t[]){ BATCH, FEATURES });
	struct ferry_array errors = like(&targets), d_features = like(&features),
			   d_weights = like(&weights);
	struct ferry_array weights_t = transposed(&weights), features_t = transposed(&features);
	struct ferry_array sum = new_array(1, (int64_t[]){ 1 });
	const struct ferry_scalar slope = { 2.0 / (BATCH * OUTPUTS) };
	float squares;

	for (uint64_t step = 1; step <= STEPS; step++) {
		transfer(ferry_recv, front, "activations", step, &features);

		/* The loss is the mean of the squared errors. */
		must(ferry_dnn_matmul(stream, &features, &weights, &errors, &why));
		add(-1, &targets, &errors);
		must(ferry_blas_dot(stream, ferry_float32, flat(&errors), flat(&errors), sum.buffer,
				    &why));
		must(ferry_blas_scal(stream, ferry_float32, slope, flat(&errors), &why));
		must(ferry_dnn_matmul(stream, &errors, &weights_t, &d_features, &why));

		transfer(ferry_send, front, "gradients", step, &d_features);

		must(ferry_dnn_matmul(stream, &features_t, &errors, &d_weights, &why));
		add(-RATE, &d_weights, &weights);
		must(ferry_copy_to_host(gpu, &squares, sum.buffer, sizeof(squares), TIMEOUT_NS,
					&why));
		printf("step %d: loss %.7f\n", (int)step, squares / (BATCH * OUTPUTS));
	}
}

int main(int argc, char **argv)
{
	struct ferry_node_options options = { .size = sizeof(options) };
	bool is_back = argc == 3 && !strcmp(argv[1], "back");
	struct ferry_node *node;
	struct ferry_peer *peer;

	if (argc != 3 || (!is_back && strcmp(argv[1], "front") != 0)) {
		fprintf(stderr, "usage: train front|back ADDRESS\n");
		return 2;
	}
	options.name = argv[1];
	options.listen = is_back ? argv[2] : NULL;
	must(ferry_executor_get((struct ferry_device){ FERRY_PLATFORM_CUDA, 0 }, &gpu, &why));
	must(ferry_stream_create(gpu, NULL, &stream, &why));
	must(ferry_node_open(&options, &node, &why));
	if (is_back) {
		must(ferry_node_accept(node, TIMEOUT_NS, &peer, &why));
		train_back(peer);
	} else {
		must(ferry_node_connect(node, argv[2], TIMEOUT_NS, &peer, &why));
		train_front(peer);
	}
	must(ferry_stream_wait(stream, TIMEOUT_NS, &why));
	ferry_node_close(node);
	ferry_stream_destroy(stream);
	return EXIT_SUCCESS;
}
