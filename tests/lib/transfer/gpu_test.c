// SPDX-License-Identifier: GPL-2.0-only
/* GPU memory between two processes, on a real GPU and on the stand-in libcuda. */
#include "support/node/gpus.h"

#define BYTES (9 * MIB + 5)

static const struct move {
	enum kind from, to;
	size_t bytes;
	const char *shm, *tcp;
} moves[] = {
	{ FERRY_GPU, FERRY_GPU, BYTES, "cuda-ipc/0", "tcp-staged/3" },
	{ FERRY_GPU, FERRY_GPU, SMALL, "cuda-ipc/0", "tcp-staged/3" },
	{ POOL, FERRY_GPU, BYTES, "cuda-staged/1", "tcp-staged/3" },
	{ FERRY_GPU, MALLOC, BYTES, "shm-staged/1", "tcp-staged/2" },
	{ MALLOC, FERRY_GPU, BYTES, "shm-staged/1", "tcp-staged/2" },
	{ FERRY_HOST, FERRY_GPU, BYTES, "shm-map/0", "tcp-staged/2" },
	{ MALLOC, FERRY_GPU, SMALL, "inline/3", "inline/5" },
};

static int send_moves(struct ferry_peer *parent, void *argument)
{
	for (unsigned int i = 0; i < ARRAY_SIZE(moves); i++) {
		const struct move *move = &moves[i];
		void *from = memory_new(move->from, move->bytes).data;

		CHILD_CHECK(from && fill(move->from, from, move->bytes, i + 1));
		CHILD_CHECK(await_signal(parent, "posted"));
		CHILD_CHECK(!outcome(post_send(
			parent, "x", VECTOR_ON(device_of(move->from), from, move->bytes), NULL)));
	}
	CHILD_CHECK(await_signal(parent, "end"));
	return 0;
}

static void receive_moves(struct __test_metadata *_metadata, struct remote *remote,
			  enum ferry_transport transport)
{
	ASSERT_OK(remote_start(remote, NODE_OPTIONS(.transport = transport), send_moves, NULL));
	for (unsigned int i = 0; i < ARRAY_SIZE(moves); i++) {
		const struct move *move = &moves[i];
		void *to = memory_new(move->to, move->bytes).data;
		struct ferry_result got;
		struct ferry_op *recv;
		char took[64];

		ASSERT_NE(NULL, to) TH_LOG("%s", last.message);
		recv = post_recv(remote->peer, "x", VECTOR_ON(device_of(move->to), to, move->bytes),
				 NULL);
		ASSERT_TRUE(signal_peer(remote->peer, "posted"));
		ASSERT_EQ(FERRY_OK, outcome(recv)) TH_LOG("move %u: %s", i, last.message);
		got = result_of(recv);
		snprintf(took, sizeof(took), "%s/%u", ferry_path_name(got.path), got.copies);
		EXPECT_TRUE(holds(move->to, to, move->bytes, i + 1)) TH_LOG("move %u", i);
		/* Over verbs the copies depend on what the NIC can reach. */
		if (transport == FERRY_TRANSPORT_VERBS) {
			EXPECT_TRUE(move->bytes == SMALL || strstr(took, "verbs"));
			continue;
		}
		EXPECT_STREQ(transport == FERRY_TRANSPORT_SHM ? move->shm : move->tcp, took)
		TH_LOG("move %u", i);
	}
	EXPECT_TRUE(signal_peer(remote->peer, "end"));
	EXPECT_EQ(0, remote_finish(remote));
}

TEST_F(gpus, every_kind_of_memory_on_one_machine)
{
	receive_moves(_metadata, &self->remote, FERRY_TRANSPORT_SHM);
}

TEST_F(gpus, every_kind_of_memory_over_tcp)
{
	receive_moves(_metadata, &self->remote, FERRY_TRANSPORT_TCP);
}

TEST_F_TIMEOUT(gpus, every_kind_of_memory_over_verbs, 300)
{
	SKIP_WITHOUT(FERRY_TRANSPORT_VERBS);
	receive_moves(_metadata, &self->remote, FERRY_TRANSPORT_VERBS);
}

/* Sends views of an allocation, frees it behind Ferry's back, and does the same with the next. */
static int send_views_and_reallocate(struct ferry_peer *parent, void *argument)
{
	for (unsigned int round = 0; round < 3; round++) {
		struct ferry_buffer buffer;

		CHILD_CHECK(!ferry_buffer_alloc(executor(), FERRY_SPACE_DEVICE, 4 * MIB, &buffer,
						&last));
		for (unsigned int view = 0; view < 4; view++) {
			char *from = (char *)buffer.data + view * MIB;

			CHILD_CHECK(fill(MEM_ALLOC, from, MIB, 1 + 4 * round + view));
			CHILD_CHECK(
				!outcome(post_send(parent, "x", VECTOR_ON(GPU, from, MIB), NULL)));
		}
		ferry_buffer_free(executor(), buffer);
	}
	CHILD_CHECK(ferry_counter_read(FERRY_COUNTER_CACHE_MISSES) == 3);
	CHILD_CHECK(await_signal(parent, "end"));
	return 0;
}

TEST_F(gpus, views_share_a_handle_and_a_freed_allocation_is_never_read_again)
{
	ASSERT_OK(remote_start(&self->remote, NULL, send_views_and_reallocate, NULL));
	for (unsigned int seed = 1; seed <= 12; seed++) {
		struct ferry_op *recv =
			post_recv(self->remote.peer, "x", NULL, OPTIONS(.device = GPU));
		struct ferry_result got = result_of(recv);

		ASSERT_EQ(FERRY_PATH_CUDA_IPC, got.path) TH_LOG("%s", last.message);
		EXPECT_TRUE(holds(FERRY_GPU, got.tensor.data, MIB, seed));
		ferry_op_release(recv);
	}
	EXPECT_EQ(3, ferry_counter_read(FERRY_COUNTER_IMPORTS));
	EXPECT_TRUE(in_time(ferry_counter_read(FERRY_COUNTER_IMPORTS_CLOSED) == 3));
	EXPECT_TRUE(signal_peer(self->remote.peer, "end"));
	EXPECT_EQ(0, remote_finish(&self->remote));
}

TEST_F(gpus, within_one_process)
{
	static const enum kind pairs[][2] = { { MEM_ALLOC, FERRY_GPU },
					      { FERRY_GPU, MALLOC },
					      { MALLOC, MEM_ALLOC } };
	struct ferry_peer *own;

	ASSERT_OK(node_open(&self->nodes.a, "a", NULL));
	ASSERT_OK(ferry_node_connect(self->nodes.a, NULL, 0, &own, &last));
	for (unsigned int i = 0; i < ARRAY_SIZE(pairs); i++) {
		void *from = memory_new(pairs[i][0], BYTES).data,
		     *to = memory_new(pairs[i][1], BYTES).data;

		ASSERT_TRUE(from && to && fill(pairs[i][0], from, BYTES, i + 1));
		post_send(own, "x", VECTOR_ON(device_of(pairs[i][0]), from, BYTES), NULL);
		EXPECT_EQ(i ? FERRY_PATH_SHM_STAGED : FERRY_PATH_LOCAL,
			  result_of(post_recv(own, "x",
					      VECTOR_ON(device_of(pairs[i][1]), to, BYTES), NULL))
				  .path);
		EXPECT_TRUE(holds(pairs[i][1], to, BYTES, i + 1));
	}
}

TEST_F(gpus, a_tensor_that_is_not_where_it_says_is_refused)
{
	void *on_gpu = memory_new(FERRY_GPU, 2 * MIB).data;

	ASSERT_OK(nodes_open(&self->nodes, NULL));
	EXPECT_OUTCOME(
		FERRY_INVALID_ARGUMENT,
		post_send(self->nodes.to_b, "x", VECTOR_ON(GPU, pattern_new(MIB, 0), MIB), NULL));
	EXPECT_TOLD("is not GPU memory");
	EXPECT_OUTCOME(FERRY_INVALID_ARGUMENT,
		       post_recv(self->nodes.to_a, "x", VECTOR_ON(GPU, on_gpu, 64 * MIB), NULL));
	EXPECT_TOLD("run past their allocation");
	EXPECT_OUTCOME(FERRY_INVALID_ARGUMENT,
		       post_recv(self->nodes.to_a, "x", VECTOR(on_gpu, MIB), NULL));
	EXPECT_TOLD("is on cuda:0");
}

TEST(a_cancelled_copy_keeps_both_buffers_until_the_gpu_has_finished_it)
{
	const struct cuda_standin *standin = cuda_standin_select();
	struct ferry_op *send, *recv;
	struct nodes nodes = { 0 };
	uint64_t calls;

	if (!FERRY_WITH_CUDA)
		SKIP(return, "needs cuda-build: built with CUDA=0");
	ASSERT_OK(nodes_open(&nodes, NULL));
	send = post_send(nodes.to_b, "x", VECTOR_ON(GPU, memory_new(FERRY_GPU, MIB).data, MIB),
			 NULL);
	calls = standin->calls("cuEventRecord");
	standin->pause(true);
	recv = post_recv(nodes.to_a, "x", VECTOR_ON(GPU, memory_new(FERRY_GPU, MIB).data, MIB),
			 NULL);
	ASSERT_TRUE(in_time(standin->calls("cuEventRecord") > calls));
	ferry_op_cancel(recv);
	ferry_op_cancel(send);
	ASSERT_TRUE(nodes_sync(&nodes));
	EXPECT_FALSE(ferry_op_done(recv) || ferry_op_done(send));
	standin->pause(false);
	EXPECT_OUTCOME(FERRY_CANCELLED, recv);
	EXPECT_OUTCOME(FERRY_CANCELLED, send);
	nodes_close(&nodes);
}

TEST(a_gpus_fault_reaches_both_ends_with_the_drivers_code)
{
	const struct cuda_standin *standin = cuda_standin_select();
	const int illegal_address = 700;
	struct ferry_op *ops[2];
	struct nodes nodes = { 0 };

	if (!FERRY_WITH_CUDA)
		SKIP(return, "needs cuda-build: built with CUDA=0");
	ASSERT_OK(nodes_open(&nodes, NODE_OPTIONS(.transport = FERRY_TRANSPORT_TCP)));
	ops[0] = post_send(nodes.to_b, "x", VECTOR_ON(GPU, memory_new(FERRY_GPU, MIB).data, MIB),
			   NULL);
	standin->fault(illegal_address);
	ops[1] = post_recv(nodes.to_a, "x", NULL, NULL);
	for (int i = 0; i < 2; i++) {
		EXPECT_NE(FERRY_OK, outcome(ops[i]));
		EXPECT_TRUE(last.source == FERRY_SOURCE_CUDA && last.native == illegal_address)
		TH_LOG("%s", last.message);
	}
	EXPECT_TRUE(nodes_sync(&nodes));
	nodes_close(&nodes);
}

TEST_HARNESS_MAIN
