// SPDX-License-Identifier: GPL-2.0-only
/* What the layers, recurrent networks, plans and draws accept and refuse. */
#include <math.h>

#include "expect.h"

/* A float32 array with all the room that it could need. */
#define A(...)                                                                        \
	(&(struct ferry_array){ floats(INT32_MAX),                                    \
				ferry_float32,                                        \
				sizeof((int64_t[]){ __VA_ARGS__ }) / sizeof(int64_t), \
				{ __VA_ARGS__ } })
#define WITH(type, ...) (&(struct ferry_##type){ sizeof(struct ferry_##type), __VA_ARGS__ })

static struct ferry_array *strided(struct ferry_array *array, int64_t first, int64_t second)
{
	array->strides[0] = first;
	array->strides[1] = second;
	return array;
}

static struct ferry_array *typed(struct ferry_array *array, struct ferry_dtype dtype)
{
	array->dtype = dtype;
	return array;
}

HOST_FIXTURE(layers)

TEST_F(layers, arrays)
{
	struct ferry_array *x = strided(A(3, 4), 10, 2);

	x->buffer.bytes = 27 * sizeof(float);
	EXPECT_VALID(dnn_activate, NULL, x, A(3, 4));
	x->buffer.bytes--;
	EXPECT_OUT_OF_RANGE("x needs 108 bytes, and its buffer has 107", dnn_activate, NULL, x,
			    A(3, 4));
	EXPECT_REFUSED("y is float32[4,3], and the other operands call for float32[3,4]",
		       dnn_activate, NULL, A(3, 4), A(4, 3));
	EXPECT_REFUSED("y is NULL", dnn_activate, NULL, A(3, 4), NULL);
	EXPECT_REFUSED("x is NULL", dnn_activate, NULL, NULL, A(3, 4));
	EXPECT_REFUSED("rank 1", dnn_activate, NULL, A(3), A(3));
	EXPECT_REFUSED("y has rank 3", dnn_activate, NULL, A(3, 4), A(3, 4, 1));
	x->rank = 6;
	EXPECT_REFUSED("rank 6", dnn_activate, NULL, x, x);
	EXPECT_REFUSED("dimension 1 of x is 0", dnn_activate, NULL, A(3, 0), A(3, 0));
	EXPECT_REFUSED("stride 1 of x is -1", dnn_activate, NULL, strided(A(3, 4), 4, -1), A(3, 4));
	EXPECT_REFUSED("y is not float32", dnn_activate, NULL, A(3, 4),
		       typed(A(3, 4), ferry_float16));
	EXPECT_REFUSED("complex64 is not", dnn_activate, NULL, typed(A(3, 4), ferry_complex64),
		       A(3, 4));
	EXPECT_VALID(dnn_activate, NULL, strided(A(3, 4), 3, 1), A(3, 4));
	EXPECT_REFUSED("overlap", dnn_activate, NULL, A(3, 4), strided(A(3, 4), 3, 1));
	EXPECT_VALID(dnn_bias_add, floats(1), A(INT32_MAX, 1));
	EXPECT_OUT_OF_RANGE("2^31", dnn_bias_add, floats(2), A(1 << 30, 2));
	EXPECT_OUT_OF_RANGE("2^31", dnn_bias_add, floats(2), A(INT64_MAX, 2, INT64_MAX));
	EXPECT_OUT_OF_RANGE("2^31", dnn_bias_add, floats(2), strided(A(3, 2), 1 << 30, 1));
}

TEST_F(layers, structs_may_be_newer_but_not_cut_short)
{
	struct {
		struct ferry_activation known;
		uint64_t later;
	} newer = { { sizeof(newer) } };
	struct ferry_activation cut = { offsetof(struct ferry_activation, coefficient) };

	EXPECT_REFUSED("ferry_activation.size is", dnn_activate, &cut, A(3, 4), A(3, 4));
	EXPECT_VALID(dnn_activate, &newer.known, A(3, 4), A(3, 4));
	newer.later = 1;
	EXPECT_FAILS(FERRY_UNIMPLEMENTED, "sets a field", dnn_activate, &newer.known, A(3, 4),
		     A(3, 4));
	cut.size = 0;
	EXPECT_REFUSED("ferry_activation.size is 0", dnn_activate, &cut, A(3, 4), A(3, 4));
}

TEST_F(layers, convolutions)
{
	const struct ferry_conv *conv = WITH(conv, .padding = { 1, 0 }, .stride = { 2, 1 },
					     .dilation = { 1, 3 }, .groups = 2);
	struct ferry_array *x = A(2, 4, 9, 9), *w = A(6, 2, 3, 3), *y = A(2, 6, 5, 3),
			   *same = A(1, 1, 1);
	struct ferry_array last = { floats(99), ferry_float64, 3, { 2, 2, 2 }, { 4, 1, 2 } };
	size_t count = 0;

	EXPECT_VALID(dnn_conv, conv, x, w, y);
	EXPECT_VALID(dnn_conv_backward_data, conv, w, y, x);
	EXPECT_VALID(dnn_conv_backward_filter, conv, x, y, w);
	EXPECT_VALID(dnn_conv_profile, conv, FERRY_CONV_FORWARD, x, w, y, NULL, &count);
	EXPECT_REFUSED("pass is 3", dnn_conv_profile, conv, 3, x, w, y, NULL, &count);
	EXPECT_REFUSED("dy is float32[2,6,5,4], and the other operands call for float32[2,6,5,3]",
		       dnn_conv_backward_data, conv, w, A(2, 6, 5, 4), x);
	EXPECT_REFUSED("4 channels, and the filter takes 2 in each of 1", dnn_conv, NULL, x, w, y);
	EXPECT_REFUSED("do not make 2 groups", dnn_conv, conv, x, A(5, 2, 3, 3), y);
	EXPECT_REFUSED("a window of 10 does not fit", dnn_conv, conv, x, A(6, 2, 3, 4), y);
	EXPECT_REFUSED("negative padding or stride", dnn_conv, WITH(conv, .stride = { -1 }), same,
		       A(1, 1, 1), A(1, 1, 1));
	EXPECT_REFUSED("padded past", dnn_conv, WITH(conv, .padding = { INT32_MAX }), same,
		       A(1, 1, 1), A(1, 1, 1));
	EXPECT_REFUSED("flags 0x4", dnn_conv, WITH(conv, .flags = 5), x, w, y);
	EXPECT_REFUSED("no spatial", dnn_conv, NULL, A(1, 1), A(1, 1), A(1, 1));
	EXPECT_REFUSED("also an input", dnn_conv, NULL, same, A(1, 1, 1), same);
	EXPECT_FAILS(FERRY_UNIMPLEMENTED, "use row-major", dnn_conv, NULL, &last,
		     typed(A(2, 2, 2), ferry_float64), typed(A(2, 2, 1), ferry_float64));
	last.dtype = ferry_float32;
	last.strides[0] = 5;
	EXPECT_REFUSED("filter is neither", dnn_conv, NULL, A(2, 2, 2), &last, A(2, 2, 1));
}

TEST_F(layers, layers_without_weights)
{
	const struct ferry_pooling *pooling = WITH(pooling, .window = { 3 }, .padding = { 1 });
	struct ferry_array *half = typed(A(2, 3), ferry_bfloat16);

	EXPECT_VALID(dnn_pool, pooling, A(2, 3, 9), A(2, 3, 3));
	EXPECT_VALID(dnn_pool_backward, pooling, A(2, 3, 9), A(2, 3, 3), A(2, 3, 3), A(2, 3, 9));
	EXPECT_REFUSED("call for float32[2,3,4]", dnn_pool, pooling, A(2, 3, 10), A(2, 3, 3));
	EXPECT_REFUSED("dx is float32[2,3,8]", dnn_pool_backward, pooling, A(2, 3, 9), A(2, 3, 3),
		       A(2, 3, 3), A(2, 3, 8));
	EXPECT_REFUSED("window 1 is 0", dnn_pool, pooling, A(2, 3, 9, 9), A(2, 3, 3, 3));
	EXPECT_VALID(dnn_lrn, NULL, A(2, 3), A(2, 3));
	EXPECT_REFUSED("window is 17", dnn_lrn, WITH(lrn, .window = 17), A(2, 3), A(2, 3));
	EXPECT_REFUSED("not finite", dnn_lrn, WITH(lrn, .alpha = NAN), A(2, 3), A(2, 3));
	EXPECT_FAILS(FERRY_UNIMPLEMENTED, "in bfloat16", dnn_lrn, NULL, half, half);
	EXPECT_REFUSED("dy is not laid out as y", dnn_lrn_backward, NULL, A(2, 3), A(2, 3),
		       strided(A(2, 3), 1, 2), A(2, 3));
	EXPECT_REFUSED("kind is 5", dnn_activate, WITH(activation, .kind = 5), A(2, 3), A(2, 3));
}

TEST_F(layers, channels)
{
	struct ferry_batch_norm *norm = WITH(batch_norm, .scale = floats(3), .bias = floats(3));
	struct ferry_array parts[] = { *A(2, 1, 4), *A(2, 2, 4) };

	EXPECT_VALID(dnn_batch_norm_train, norm, typed(A(2, 3), ferry_float16),
		     typed(A(2, 3), ferry_float16));
	EXPECT_OUT_OF_RANGE("scale needs 24", dnn_batch_norm_train, norm,
			    typed(A(2, 3), ferry_float64), typed(A(2, 3), ferry_float64));
	EXPECT_OUT_OF_RANGE("mean needs 12", dnn_batch_norm, norm, A(2, 3), A(2, 3));
	EXPECT_REFUSED("no variance", dnn_batch_norm_train, norm, A(1, 3), A(1, 3));
	EXPECT_VALID(dnn_batch_norm_backward, norm, A(2, 3), A(2, 3), A(2, 3), floats(3),
		     floats(3));
	EXPECT_OUT_OF_RANGE("dbias needs 12", dnn_batch_norm_backward, norm, A(2, 3), A(2, 3),
			    A(2, 3), floats(3), floats(2));
	norm->saved_mean = floats(3);
	EXPECT_OUT_OF_RANGE("saved_inverse_deviation", dnn_batch_norm_train, norm, A(2, 3),
			    A(2, 3));
	EXPECT_OUT_OF_RANGE("bias needs 12", dnn_bias_add, floats(2), A(2, 3));
	EXPECT_OUT_OF_RANGE("dbias needs 12", dnn_bias_backward, A(2, 3), floats(2));
	EXPECT_VALID(dnn_concat, parts, 2, A(2, 3, 4));
	EXPECT_REFUSED("3 channels, and the whole 4", dnn_concat, parts, 2, A(2, 4, 4));
	EXPECT_REFUSED("part 0 is", dnn_split, A(2, 3, 5), parts, 2);
	EXPECT_REFUSED("cannot make", dnn_concat, parts, SIZE_MAX, A(2, 3, 4));
}

TEST_F(layers, matmul)
{
	EXPECT_VALID(dnn_matmul, strided(A(2, 3), 1, 2), A(3, 4), A(2, 4));
	EXPECT_REFUSED("b is float32[4,4]", dnn_matmul, A(2, 3), A(4, 4), A(2, 4));
	EXPECT_REFUSED("y is float32[2,3]", dnn_matmul, A(2, 3), A(3, 4), A(2, 3));
	EXPECT_REFUSED("a is neither", dnn_matmul, strided(A(2, 3), 6, 2), A(3, 4), A(2, 4));
	EXPECT_REFUSED("y is not row-major", dnn_matmul, A(2, 3), A(3, 4), strided(A(2, 4), 1, 2));
}

TEST_F(layers, recurrent_networks)
{
	/* PyTorch's GRU(3, 4, 2, bidirectional=True) has 552 parameters. */
	struct ferry_rnn *rnn = WITH(rnn, FERRY_RNN_GRU, ferry_float32, FERRY_RNN_BIDIRECTIONAL,
				     .inputs = 3, .hidden = 4, .layers = 2, .steps = 5, .batch = 2);
	struct ferry_rnn_buffers *good = WITH(rnn_buffers, floats(552), floats(30), floats(80),
					      floats(32)),
				 bad;
	struct ferry_buffer none = { 0 }, view;
	size_t size;

	EXPECT_VALID(rnn_forward, rnn, good, none);
	EXPECT_VALID(rnn_backward, rnn, good, good, bytes(64));
	EXPECT_OUT_OF_RANGE("the reserve", rnn_backward, rnn, good, good, none);
	bad = *good, bad.weights.bytes--;
	EXPECT_OUT_OF_RANGE(" weights needs 2208", rnn_forward, rnn, &bad, none);
	bad = *good, bad.y.bytes--;
	EXPECT_OUT_OF_RANGE("dy needs 320", rnn_backward, rnn, good, &bad, bytes(64));
	bad = *good, bad.hy = floats(31);
	EXPECT_OUT_OF_RANGE(" hy needs 128", rnn_forward, rnn, &bad, none);
	bad = *good, bad.cx = floats(32);
	EXPECT_REFUSED("only an LSTM", rnn_forward, rnn, &bad, none);
	EXPECT_VALID(rnn_parameter, rnn, good->weights, 3, 5, &view, &view);
	EXPECT_REFUSED("layer is 4", rnn_parameter, rnn, good->weights, 4, 5, &view, &view);
	EXPECT_REFUSED("gate is 6", rnn_parameter, rnn, good->weights, 3, 6, &view, &view);
	rnn->lengths = (int32_t[]){ 5, 6 };
	EXPECT_REFUSED("sequence 1 has 6 steps", rnn_forward, rnn, good, none);
	rnn->hidden = rnn->layers = INT32_MAX;
	EXPECT_OUT_OF_RANGE("2^31", rnn_sizes, rnn, &size, &size);
	rnn->dropout = 1;
	EXPECT_REFUSED("dropout is 1", rnn_sizes, rnn, &size, &size);
	EXPECT_VALID(rnn_seed, 1);
}

#define PLAN(...) fft_plan_create, WITH(fft_options, ferry_float32, __VA_ARGS__), &plan

TEST_F(layers, plans)
{
	const int64_t big = INT64_C(1) << 32;
	struct ferry_fft_plan *plan = NULL;

	EXPECT_VALID(PLAN(3, { 4, 5, 6 }, .flags = FERRY_FFT_IN_PLACE));
	EXPECT_REFUSED("rank is 4", PLAN(4, { 4, 5, 6 }));
	EXPECT_REFUSED("dimension 1 is 0", PLAN(2, { 4 }));
	EXPECT_REFUSED("batch is negative", PLAN(1, { 4 }, -1));
	EXPECT_VALID(PLAN(1, { 8 }, .spectrum.storage = { 5 }));
	EXPECT_REFUSED("5 elements, and storage for 4", PLAN(1, { 8 }, .spectrum.storage = { 4 }));
	EXPECT_REFUSED("negative stride", PLAN(1, { 8 }, .signal.stride = -1));
	EXPECT_REFUSED("laid out alike",
		       PLAN(1, { 8 }, 2, .signal.distance = 8, .flags = FERRY_FFT_IN_PLACE));
	EXPECT_OUT_OF_RANGE("overflows", PLAN(2, { big, 2 * big }));
	EXPECT_OUT_OF_RANGE("overflows", PLAN(1, { INT64_MAX }, .flags = FERRY_FFT_IN_PLACE));
	EXPECT_OUT_OF_RANGE("overflows", PLAN(1, { 8 }, big + 1, .signal.distance = big));
	EXPECT_EQ(NULL, plan);
	EXPECT_REFUSED("plan is NULL", fft_forward, plan, floats(8), floats(10));
}

TEST_F(layers, draws)
{
	EXPECT_VALID(rng_seed, 1);
	EXPECT_VALID(rng_gaussian, ferry_complex64, 0, 0, floats(6), 3);
	EXPECT_OUT_OF_RANGE("needs 24", rng_uniform, ferry_complex64, floats(5), 3);
	EXPECT_OUT_OF_RANGE("overflows", rng_uniform, ferry_float32, floats(1), SIZE_MAX / 4 + 2);
	EXPECT_REFUSED("float16 is not", rng_uniform, ferry_float16, floats(1), 1);
	EXPECT_REFUSED("deviation is -1", rng_gaussian, ferry_float32, 0, -1, floats(1), 1);
	EXPECT_REFUSED("mean is inf", rng_gaussian, ferry_float32, INFINITY, 1, floats(1), 1);
}

TEST_HARNESS_MAIN
