// SPDX-License-Identifier: GPL-2.0-only
/* A struct's size and a type's width that a caller got wrong are refused on every way in. */
#include "support/node/tensors.h"

#include <dlpack/dlpack.h>
#include <kselftest_harness.h>

#include "base/options.h"

#define EXPECT_INVALID(text, call)                       \
	do {                                             \
		EXPECT_EQ(FERRY_INVALID_ARGUMENT, call); \
		EXPECT_TOLD(text);                       \
	} while (0)

FIXTURE(alone)
{
	struct ferry_node *node;
	struct ferry_peer *me;
};

FIXTURE_SETUP(alone)
{
	ASSERT_OK(ferry_node_open(NULL, &self->node, &last));
	ASSERT_OK(ferry_node_connect(self->node, NULL, 0, &self->me, &last));
}

FIXTURE_TEARDOWN(alone)
{
	ferry_node_close(self->node);
}

TEST(only_a_released_size_or_a_later_one_is_taken)
{
	/* Stands for a later library's struct, which has grown by two fields since 0.1. */
	struct {
		struct ferry_cache_options released;
		uint64_t added[2];
	} own;
	size_t given[16];

	for (size_t size = 0; size <= sizeof(given); size++) {
		const bool possible = size == sizeof(own.released) ||
				      (size >= sizeof(own) && size % _Alignof(size_t) == 0);
		const enum ferry_code expected = possible ? FERRY_OK : FERRY_INVALID_ARGUMENT;

		memset(given, 0xff, sizeof(given));
		memset(given, 0, size);
		given[0] = size;
		EXPECT_EQ(expected, ferry_options_read(&own, sizeof(own), given,
						       "ferry_cache_options", &last));
		EXPECT_EQ(0, own.added[0] | own.added[1]);
		EXPECT_EQ(expected, ferry_options_write(given, &own, sizeof(own),
							"ferry_cache_options", &last));
	}
}

TEST_F(alone, the_size_of_a_pointer)
{
	const struct ferry_op_options options = { sizeof(void *), .timeout_ns = 1 };
	const struct ferry_node_options node_options = { sizeof(void *), .name = "lost" };
	const struct ferry_selection selection = { sizeof(void *), .version = 3 };
	const struct ferry_blocks blocks = { sizeof(void *) };
	struct ferry_result result = { sizeof(void *) };
	struct ferry_node *node;
	struct ferry_op *op;
	char byte = 0;

	EXPECT_INVALID("set it to sizeof(struct ferry_op_options)",
		       ferry_recv(self->me, "x", VECTOR(&byte, 1), &options, &op, &last));
	EXPECT_INVALID("ferry_blocks.size", ferry_send(self->me, "x", VECTOR(&byte, 1),
						       OPTIONS(.blocks = &blocks), &op, &last));
	EXPECT_INVALID("ferry_selection.size",
		       ferry_fetch(self->me, "x", &selection, NULL, NULL, &op, &last));
	EXPECT_INVALID("ferry_node_options.size", ferry_node_open(&node_options, &node, &last));
	op = post_send(self->me, "x", VECTOR(&byte, 1), NULL);
	ASSERT_OK(outcome(op));
	EXPECT_INVALID("ferry_result.size", ferry_op_result(op, &result, &last));
	ferry_op_release(op);
}

static void count_span(const struct ferry_span *span, void *count)
{
	++*(int *)count;
}

TEST(a_span_of_the_wrong_size_reaches_no_listener)
{
	int count = 0;
	const struct ferry_listener_options options = { sizeof(options), count_span, NULL, &count };
	struct ferry_listener *listener;

	ASSERT_OK(ferry_trace_listen(&options, &listener, &last));
	ferry_trace_emit(&(struct ferry_span){ sizeof(void *) });
	ferry_trace_begin(&(struct ferry_span){ sizeof(void *) });
	ferry_trace_emit(&(struct ferry_span){ sizeof(struct ferry_span) });
	ferry_listener_remove(listener);
	EXPECT_EQ(1, count);
}

static bool exists(unsigned int code, unsigned int bits)
{
	static const uint8_t widths[][8] = {
		[kDLInt] = { 1, 2, 4, 8, 16, 32, 64, 128 },
		[kDLUInt] = { 1, 2, 4, 8, 16, 32, 64, 128 },
		[kDLFloat] = { 16, 32, 64, 128 },
		[kDLBfloat] = { 16 },
		[kDLComplex] = { 32, 64, 128 },
		[FERRY_DTYPE_BOOL... FERRY_DTYPE_FLOAT8_E8M0FNU] = { 8 },
		[FERRY_DTYPE_FLOAT6_E2M3FN] = { 6 },
		[FERRY_DTYPE_FLOAT6_E3M2FN] = { 6 },
		[FERRY_DTYPE_FLOAT4_E2M1FN] = { 4 },
	};

	return bits && (code == kDLOpaqueHandle || code >= ARRAY_SIZE(widths) ||
			memchr(widths[code], bits, sizeof(widths[code])));
}

TEST_F(alone, every_width_of_every_code)
{
	static char from[256], to[256];
	int64_t length = 8;

	for (unsigned int code = 0; code <= FERRY_DTYPE_FLOAT4_E2M1FN + 1; code++) {
		for (unsigned int bits = 0; bits <= UINT8_MAX; bits++) {
			struct ferry_tensor source = { from, HOST, { code, bits, 1 }, 1, &length };
			DLTensor dl = { from, { kDLCPU }, 1, { code, bits, 1 }, &length };
			struct ferry_tensor into = source;
			struct ferry_op *send, *recv;

			into.data = to;
			send = post_send(self->me, "x", &source, NULL);
			recv = post_recv(self->me, "x", &into, NULL);
			ASSERT_EQ(exists(code, bits), !!send)
			TH_LOG("code %u, %u bits", code, bits);
			ASSERT_EQ(!send, !recv);
			ASSERT_EQ(!send, !!ferry_tensor_from_dlpack(&dl, &into, &last));
			ASSERT_EQ(!send, !!ferry_tensor_to_dlpack(&source, &dl, &last));
			if (send)
				ASSERT_OK(outcome(recv));
			ferry_op_release(send);
			ferry_op_release(recv);
		}
	}
}

TEST_F(alone, bytes_for_bits)
{
	float value = 1;
	const struct ferry_tensor tensor = { &value, HOST, { FERRY_DTYPE_FLOAT, sizeof(value) } };
	struct ferry_op *op;

	EXPECT_INVALID("there is no type float4: dtype.bits is 4",
		       ferry_publish(self->node, "x", 1, &tensor, NULL, &op, &last));
	EXPECT_INVALID("float4", ferry_fetch(self->me, "x", NULL, &tensor, NULL, &op, &last));
	EXPECT_INVALID("float4", ferry_recv_any(self->node, "", &tensor, NULL, &op, &last));
}

TEST_HARNESS_MAIN
