// SPDX-License-Identifier: GPL-2.0-only
/* Types and shapes: destinations that do not fit, receives that allocate, dead and empty tensors. */
#include "support/node/linked.h"

static const struct ferry_dtype float32 = { FERRY_DTYPE_FLOAT, 32, 1 };

TEST_F(linked, a_destination_that_does_not_fit_is_not_written_and_the_send_stays)
{
	for_both_sizes(bytes) {
		int64_t columns = (int64_t)bytes / 8, shape[] = { 2, columns },
			turned[] = { columns, 2 };
		struct ferry_tensor sent = { pattern_new(bytes, 1), HOST, float32, 2, shape };
		struct ferry_tensor into = { pattern_new(bytes, 0), HOST, float32, 2, turned };
		struct ferry_op *early = post_recv(self->to_a, "x", &into, NULL), *send;
		char text[128];

		SYNC();
		send = post_send(self->to_b, "x", &sent, NULL);
		EXPECT_OUTCOME(FERRY_INVALID_ARGUMENT, early);
		snprintf(text, sizeof(text),
			 "float32[2,%d] was sent, and the destination is float32[%d,2]",
			 (int)columns, (int)columns);
		EXPECT_TOLD(text);

		into.shape = shape;
		into.dtype.code = FERRY_DTYPE_INT;
		EXPECT_OUTCOME(FERRY_INVALID_ARGUMENT, post_recv(self->to_a, "x", &into, NULL));
		EXPECT_TOLD("the destination is int32[2,");
		EXPECT_TRUE(pattern_holds(into.data, bytes, 0));

		into.dtype = float32;
		EXPECT_DONE(post_recv(self->to_a, "x", &into, NULL));
		EXPECT_DONE(send);
		EXPECT_TRUE(pattern_holds(into.data, columns * 8, 1));
	}
}

TEST_F(linked, a_receive_allocates_whatever_shape_comes)
{
	static const int64_t rows[] = { 300, 300, 301, 1, 0, 300, 300 };

	for (unsigned int i = 0; i < ARRAY_SIZE(rows); i++) {
		int64_t shape[] = { rows[i], 100 };
		size_t bytes = rows[i] * 400;
		struct ferry_tensor sent = { pattern_new(bytes, i + 1), HOST, float32, 2, shape };
		struct ferry_op *recv = post_recv(self->to_a, "x", NULL, OPTIONS(.step = i));
		struct ferry_result got;

		SYNC();
		EXPECT_DONE(post_send(self->to_b, "x", &sent, OPTIONS(.step = i)));
		got = result_of(recv);
		ASSERT_EQ(2, got.tensor.rank);
		EXPECT_EQ(0, memcmp(shape, got.tensor.shape, sizeof(shape)));
		EXPECT_EQ(0, memcmp(&float32, &got.tensor.dtype, sizeof(float32)));
		EXPECT_EQ(bytes, got.bytes);
		EXPECT_TRUE(pattern_holds(got.tensor.data, bytes, i + 1));
		ferry_op_release(recv);
	}
	/* Over RDMA the two that repeat a shape are written without a round trip. */
	EXPECT_EQ(variant->transport == FERRY_TRANSPORT_VERBS ? 2 : 0,
		  ferry_counter_read(FERRY_COUNTER_EARLY_GRANTS_USED));
}

TEST_F_TIMEOUT(linked, a_receive_allocates_what_is_slow_to_register, 120)
{
	const size_t bytes = 32 * MIB;
	struct ferry_op *send =
		post_send(self->to_b, "x", VECTOR(pattern_new(bytes, 1), bytes), NULL);
	struct ferry_result got = result_of(post_recv(self->to_a, "x", NULL, NULL));

	EXPECT_TRUE(got.bytes == bytes && pattern_holds(got.tensor.data, bytes, 1));
	EXPECT_EQ(got.path, result_of(send).path);
}

static enum ferry_memory_kind kind_of(const void *address)
{
	struct ferry_memory_info info = { sizeof(info) };

	ferry_memory_query(address, &info, NULL);
	return info.kind;
}

TEST_F(linked, allocated_data_goes_with_the_operation_unless_it_is_kept)
{
	struct ferry_op *dropped = post_recv(self->to_a, "x", NULL, NULL);
	struct ferry_op *kept = post_recv(self->to_a, "x", NULL, NULL);
	void *first, *second;

	EXPECT_EQ(NULL, ferry_op_keep_data(kept));
	post_send(self->to_b, "x", VECTOR(pattern_new(LARGE, 1), LARGE), NULL);
	post_send(self->to_b, "x", VECTOR(pattern_new(LARGE, 2), LARGE), NULL);
	first = result_of(dropped).tensor.data;
	EXPECT_DONE(kept);
	second = ferry_op_keep_data(kept);
	EXPECT_EQ(FERRY_MEMORY_ALLOCATED, kind_of(first));
	ferry_op_release(dropped);
	ferry_op_release(kept);
	EXPECT_EQ(FERRY_MEMORY_UNKNOWN, kind_of(first));
	EXPECT_TRUE(pattern_holds(second, LARGE, 2));
	ferry_free(second);
}

struct lender {
	void *data;
	size_t asked;
};

static enum ferry_code lend(struct ferry_tensor *tensor, size_t bytes, void *context)
{
	struct lender *lender = context;

	lender->asked = tensor->shape[0] == (int64_t)bytes ? bytes : 0;
	tensor->data = lender->data;
	return lender->data ? FERRY_OK : FERRY_RESOURCE_EXHAUSTED;
}

TEST_F(linked, the_callers_allocator_gives_the_destination_or_refuses)
{
	for_both_sizes(bytes) {
		struct lender lender = { 0 };
		const struct ferry_op_options *options =
			OPTIONS(.allocator = lend, .context = &lender);
		struct ferry_op *send =
			post_send(self->to_b, "x", VECTOR(pattern_new(bytes, 1), bytes), NULL);

		EXPECT_OUTCOME(FERRY_RESOURCE_EXHAUSTED, post_recv(self->to_a, "x", NULL, options));
		EXPECT_TOLD("the allocator refused");
		lender.data = pattern_new(bytes, 0);
		EXPECT_EQ(lender.data,
			  result_of(post_recv(self->to_a, "x", NULL, options)).tensor.data);
		EXPECT_EQ(bytes, lender.asked);
		EXPECT_TRUE(pattern_holds(lender.data, bytes, 1));
		EXPECT_DONE(send);
	}
}

TEST_F(linked, a_dead_tensor_fits_any_destination_and_writes_nothing)
{
	struct ferry_tensor dead = {
		NULL, HOST, float32, 1, (int64_t[]){ 5 }, NULL, FERRY_TENSOR_DEAD
	};
	char *to = pattern_new(LARGE, 3);
	struct ferry_op *recv = post_recv(self->to_a, "x", VECTOR(to, LARGE), NULL);
	struct ferry_result got;

	SYNC();
	EXPECT_DONE(post_send(self->to_b, "x", &dead, NULL));
	got = result_of(recv);
	ASSERT_EQ(FERRY_TENSOR_DEAD, got.tensor.flags);
	EXPECT_EQ(5, got.tensor.shape[0]);
	EXPECT_EQ(0, got.bytes);
	EXPECT_TRUE(pattern_holds(to, LARGE, 3));

	post_send(self->to_b, "x", VECTOR(pattern_new(LARGE, 4), LARGE), NULL);
	got = result_of(post_recv(self->to_a, "x", VECTOR(to, LARGE), NULL));
	EXPECT_EQ(0, got.tensor.flags);
	EXPECT_TRUE(pattern_holds(to, LARGE, 4));
}

TEST_F(linked, scalars_empty_tensors_and_packed_types_arrive)
{
	float value = 1.5f;
	struct ferry_tensor scalar = { &value, HOST, float32 };
	struct ferry_tensor empty = { NULL, HOST, float32, 3,
				      (int64_t[]){ INT64_MAX, 0, INT64_MAX } };
	struct ferry_tensor packed = {
		pattern_new(3, 1), HOST, { FERRY_DTYPE_FLOAT4_E2M1FN, 4 }, 1, (int64_t[]){ 5 }
	};
	struct ferry_result got;

	post_send(self->to_b, "scalar", &scalar, NULL);
	post_send(self->to_b, "empty", &empty, NULL);
	post_send(self->to_b, "packed", &packed, NULL);
	got = result_of(post_recv(self->to_a, "scalar", NULL, NULL));
	ASSERT_EQ(sizeof(value), got.bytes);
	EXPECT_TRUE(!got.tensor.rank && *(float *)got.tensor.data == 1.5f);
	got = result_of(post_recv(self->to_a, "empty", NULL, NULL));
	ASSERT_EQ(3, got.tensor.rank);
	EXPECT_TRUE(!got.bytes && got.tensor.shape[2] == INT64_MAX);
	got = result_of(post_recv(self->to_a, "packed", NULL, NULL));
	ASSERT_EQ(3, got.bytes);
	EXPECT_TRUE(pattern_holds(got.tensor.data, 3, 1));
}

TEST_F(linked, the_longest_key_and_the_highest_rank_pass)
{
	char key[FERRY_MAX_KEY_LENGTH + 1] = "";
	int64_t shape[FERRY_MAX_RANK];

	memset(key, 'k', FERRY_MAX_KEY_LENGTH);
	for (int i = 0; i < FERRY_MAX_RANK; i++)
		shape[i] = 1;
	for (size_t bytes = 4; bytes <= 64 * KIB; bytes *= 4) {
		struct ferry_tensor sent = { pattern_new(bytes, 1), HOST, float32, FERRY_MAX_RANK,
					     shape };
		struct ferry_tensor into = sent;
		struct ferry_op *recv;

		shape[17] = (int64_t)bytes / 4;
		into.data = pattern_new(bytes, 0);
		recv = post_recv(self->to_a, key, &into, NULL);
		EXPECT_DONE(post_send(self->to_b, key, &sent, NULL));
		EXPECT_DONE(recv);
		EXPECT_STREQ(key, ferry_op_key(recv));
		EXPECT_TRUE(pattern_holds(into.data, bytes, 1));
	}
}

TEST_HARNESS_MAIN
