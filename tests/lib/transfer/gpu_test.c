// SPDX-License-Identifier: GPL-2.0-only
/* GPU memory between two processes, on a real GPU and on the stand-in libcuda. */
#include "support/node/linked.h"

#include "../../standins/cuda/standin.h"

#define BYTES (9 * MIB + 5)

enum kind {
	MALLOC,
	FERRY_HOST,
	FERRY_GPU,
	VIEW,
	VMM,
	POOL,
	MANAGED
};

static struct ferry_executor *executor(void)
{
	struct ferry_executor *found = NULL;

	ferry_executor_get(GPU, &found, &last);
	return found;
}

static struct ferry_device device_of(enum kind kind)
{
	return kind < FERRY_GPU ? HOST : GPU;
}

static void *new_vmm(size_t bytes)
{
	struct ferry_segment *segment;
	struct ferry_buffer range;

	bytes = ALIGN_UP(bytes, 2 * MIB);
	if (ferry_vmm_reserve(executor(), bytes, &range, &last) ||
	    ferry_segment_create(executor(), bytes, &segment, &last))
		return NULL;
	if (ferry_vmm_map(segment, range, 0, FERRY_ACCESS_READ_WRITE, &last))
		range.data = NULL;
	ferry_segment_destroy(segment);
	return range.data;
}

static void *new_pooled(size_t bytes)
{
	struct ferry_buffer buffer = { 0 };
	struct ferry_stream *stream;

	if (ferry_stream_create(executor(), NULL, &stream, &last))
		return NULL;
	if (!ferry_stream_alloc(stream, bytes, &buffer, &last))
		ferry_stream_wait(stream, PATIENCE_NS, &last);
	ferry_stream_destroy(stream);
	return buffer.data;
}

static void *new_memory(enum kind kind, size_t bytes)
{
	struct ferry_buffer buffer = { 0 };

	switch (kind) {
	case MALLOC:
		return pattern_new(bytes, 0);
	case VIEW:
		ferry_buffer_alloc(executor(), FERRY_SPACE_DEVICE, bytes + 2 * MIB, &buffer, &last);
		return buffer.data ? (char *)buffer.data + MIB + 3 : NULL;
	case VMM:
		return new_vmm(bytes);
	case POOL:
		return new_pooled(bytes);
	case MANAGED:
		ferry_buffer_alloc(executor(), FERRY_SPACE_MANAGED, bytes, &buffer, &last);
		return buffer.data;
	default:
		ferry_alloc(device_of(kind), bytes, &buffer.data, &last);
		return buffer.data;
	}
}

static bool fill(enum kind kind, void *data, size_t bytes, unsigned int seed)
{
	if (kind >= FERRY_GPU)
		return !ferry_copy_to_device(executor(), (struct ferry_buffer){ data, bytes },
					     pattern_new(bytes, seed), bytes, PATIENCE_NS, &last);
	pattern_fill(data, bytes, seed);
	return true;
}

static bool holds(enum kind kind, void *data, size_t bytes, unsigned int seed)
{
	void *copy = kind < FERRY_GPU ? data : pattern_new(bytes, 0);

	return (copy == data ||
		!ferry_copy_to_host(executor(), copy, (struct ferry_buffer){ data, bytes }, bytes,
				    PATIENCE_NS, &last)) &&
	       pattern_holds(copy, bytes, seed);
}

FIXTURE(gpus)
{
	struct remote remote;
	struct nodes nodes;
	const struct cuda_standin *standin;
};

FIXTURE_VARIANT(gpus)
{
	bool real;
};

/* clang-format off */
FIXTURE_VARIANT_ADD(gpus, standin) { false };
FIXTURE_VARIANT_ADD(gpus, real) { true };
/* clang-format on */

FIXTURE_SETUP(gpus)
{
	if (!FERRY_WITH_CUDA)
		SKIP(return, "needs cuda-build: built with CUDA=0");
	if (variant->real && access("/dev/nvidiactl", F_OK))
		SKIP(return, "needs gpu: there is no NVIDIA device");
	if (!variant->real) {
		self->standin = cuda_standin_select();
		ASSERT_NE(NULL, self->standin);
	}
}

FIXTURE_TEARDOWN(gpus)
{
	remote_end(&self->remote);
	nodes_close(&self->nodes);
}

static const struct move {
	enum kind from, to;
	size_t bytes;
	const char *shm, *tcp;
} moves[] = {
	{ FERRY_GPU, FERRY_GPU, BYTES, "cuda-ipc/0", "tcp-staged/3" },
	{ FERRY_GPU, FERRY_GPU, SMALL, "cuda-ipc/0", "tcp-staged/3" },
	{ VIEW, VIEW, BYTES, "cuda-ipc/0", "tcp-staged/3" },
	{ VIEW, VMM, BYTES, "cuda-ipc/0", "tcp-staged/3" },
	{ VIEW, POOL, BYTES, "cuda-ipc/0", "tcp-staged/3" },
	{ VIEW, MANAGED, BYTES, "cuda-ipc/0", "tcp-staged/3" },
	{ VMM, FERRY_GPU, BYTES, "shm-staged/1", "tcp-staged/3" },
	{ POOL, FERRY_GPU, BYTES, "shm-staged/1", "tcp-staged/3" },
	{ MANAGED, FERRY_GPU, BYTES, "shm-staged/1", "tcp-staged/3" },
	{ FERRY_GPU, MALLOC, BYTES, "shm-staged/1", "tcp-staged/2" },
	{ MALLOC, FERRY_GPU, BYTES, "shm-staged/1", "tcp-staged/2" },
	{ FERRY_HOST, FERRY_GPU, BYTES, "shm-map/0", "tcp-staged/2" },
	{ MALLOC, FERRY_GPU, SMALL, "inline/3", "inline/5" },
};

static int send_moves(struct ferry_peer *parent, void *argument)
{
	for (unsigned int i = 0; i < ARRAY_SIZE(moves); i++) {
		const struct move *move = &moves[i];
		void *from = new_memory(move->from, move->bytes);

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
		void *to = new_memory(move->to, move->bytes);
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

			CHILD_CHECK(fill(VIEW, from, MIB, 1 + 4 * round + view));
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
	static const enum kind pairs[][2] = { { VIEW, FERRY_GPU },
					      { FERRY_GPU, MALLOC },
					      { MALLOC, VIEW } };
	struct ferry_peer *own;

	ASSERT_OK(node_open(&self->nodes.a, "a", NULL));
	ASSERT_OK(ferry_node_connect(self->nodes.a, NULL, 0, &own, &last));
	for (unsigned int i = 0; i < ARRAY_SIZE(pairs); i++) {
		void *from = new_memory(pairs[i][0], BYTES), *to = new_memory(pairs[i][1], BYTES);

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
	void *on_gpu = new_memory(FERRY_GPU, 2 * MIB);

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
	send = post_send(nodes.to_b, "x", VECTOR_ON(GPU, new_memory(FERRY_GPU, MIB), MIB), NULL);
	calls = standin->calls("cuEventRecord");
	standin->pause(true);
	recv = post_recv(nodes.to_a, "x", VECTOR_ON(GPU, new_memory(FERRY_GPU, MIB), MIB), NULL);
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
	ops[0] = post_send(nodes.to_b, "x", VECTOR_ON(GPU, new_memory(FERRY_GPU, MIB), MIB), NULL);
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
