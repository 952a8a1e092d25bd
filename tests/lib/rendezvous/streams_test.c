// SPDX-License-Identifier: GPL-2.0-only
/* Operations that wait for a stream, and streams that wait for a receive: host, stand-in and GPU. */
#include "support/node/nodes.h"

#include <kselftest_harness.h>
#include <stdatomic.h>

#include "../../standins/cuda/standin.h"
#include "support/node/published.h"

#define SMALL 24
#define LARGE (5 * MIB)

FIXTURE(streams)
{
	struct nodes nodes;
	struct ferry_executor *executor;
	struct ferry_stream *stream;
	struct ferry_device device;
	atomic_bool go;
};

FIXTURE_VARIANT(streams)
{
	enum ferry_transport transport;
	bool gpu, real;
};

/* clang-format off */
FIXTURE_VARIANT_ADD(streams, host_shm) { FERRY_TRANSPORT_SHM };
FIXTURE_VARIANT_ADD(streams, host_tcp) { FERRY_TRANSPORT_TCP };
FIXTURE_VARIANT_ADD(streams, verbs) { FERRY_TRANSPORT_VERBS };
FIXTURE_VARIANT_ADD(streams, standin_shm) { FERRY_TRANSPORT_SHM, true };
FIXTURE_VARIANT_ADD(streams, standin_tcp) { FERRY_TRANSPORT_TCP, true };
FIXTURE_VARIANT_ADD(streams, real_shm) { FERRY_TRANSPORT_SHM, true, true };
FIXTURE_VARIANT_ADD(streams, real_tcp) { FERRY_TRANSPORT_TCP, true, true };
/* clang-format on */

FIXTURE_SETUP(streams)
{
	if (variant->transport == FERRY_TRANSPORT_VERBS && !FERRY_WITH_VERBS)
		SKIP(return, "needs verbs-build: built with VERBS=0");
	if (variant->transport == FERRY_TRANSPORT_VERBS && !machine_has_rdma())
		SKIP(return, "needs rdma: there is no RDMA device");
	if (variant->gpu && !FERRY_WITH_CUDA)
		SKIP(return, "needs cuda-build: built with CUDA=0");
	if (variant->real && access("/dev/nvidiactl", F_OK))
		SKIP(return, "needs gpu: there is no NVIDIA device");
	if (variant->gpu && !variant->real)
		ASSERT_NE(NULL, cuda_standin_select());
	self->device = variant->gpu ? GPU : HOST;
	ASSERT_OK(ferry_executor_get(self->device, &self->executor, &last));
	ASSERT_OK(ferry_stream_create(self->executor, NULL, &self->stream, &last));
	ASSERT_OK(nodes_open(&self->nodes, NODE_OPTIONS(.transport = variant->transport)));
}

FIXTURE_TEARDOWN(streams)
{
	self->go = true;
	nodes_close(&self->nodes);
	ferry_stream_destroy(self->stream);
}

#define TO_A (self->nodes.to_a)
#define TO_B (self->nodes.to_b)
#define ON_STREAM OPTIONS(.stream = self->stream)
#define TENSOR(buffer) VECTOR_ON(self->device, (buffer).data, (buffer).bytes)
#define SYNC() ASSERT_TRUE(nodes_sync(&self->nodes))

static enum ferry_code await_go(const struct ferry_status *failure, void *go,
				struct ferry_status *why)
{
	return in_time(*(atomic_bool *)go) ? FERRY_OK : FERRY_DEADLINE_EXCEEDED;
}

/* What is queued after this runs once self->go is set. */
#define BLOCK_STREAM() ASSERT_OK(ferry_stream_call(self->stream, await_go, &self->go, &last))

/* Allocating and filling may wait for the whole GPU, so it comes before the stream is blocked. */
static struct ferry_buffer filled(FIXTURE_DATA(streams) * self, size_t bytes, unsigned int seed)
{
	struct ferry_buffer buffer = { 0 };

	if (!ferry_buffer_alloc(self->executor, FERRY_SPACE_DEVICE, bytes, &buffer, &last))
		ferry_copy_to_device(self->executor, buffer, pattern_new(bytes, seed), bytes,
				     PATIENCE_NS, &last);
	return buffer;
}

static bool holds(FIXTURE_DATA(streams) * self, struct ferry_buffer buffer, unsigned int seed)
{
	void *copy = pattern_new(buffer.bytes, 0);

	return !ferry_copy_to_host(self->executor, copy, buffer, buffer.bytes, PATIENCE_NS,
				   &last) &&
	       pattern_holds(copy, buffer.bytes, seed);
}

#define QUEUE_COPY(to, from) \
	ASSERT_OK(ferry_stream_copy_on_device(self->stream, to, from, (to).bytes, &last))

TEST_F(streams, a_send_reads_what_its_stream_wrote)
{
	struct ferry_buffer made[] = { filled(self, SMALL, 1), filled(self, LARGE, 2) };
	struct ferry_buffer from[] = { filled(self, SMALL, 0), filled(self, LARGE, 0) };
	struct ferry_buffer to[] = { filled(self, SMALL, 0), filled(self, LARGE, 0) };
	struct ferry_op *sends[2], *receives[2];

	BLOCK_STREAM();
	for (int i = 0; i < 2; i++) {
		QUEUE_COPY(from[i], made[i]);
		receives[i] = post_recv(TO_A, "x", TENSOR(to[i]), NULL);
		sends[i] = post_send(TO_B, "x", TENSOR(from[i]), ON_STREAM);
	}
	SYNC();
	EXPECT_FALSE(ferry_op_done(sends[0]) || ferry_op_done(receives[0]));
	self->go = true;
	for (int i = 0; i < 2; i++) {
		EXPECT_DONE(receives[i]);
		EXPECT_DONE(sends[i]);
		EXPECT_TRUE(holds(self, to[i], i + 1));
	}
}

TEST_F(streams, a_receive_writes_only_when_its_stream_has_read)
{
	struct ferry_buffer from = filled(self, LARGE, 2), to = filled(self, LARGE, 1);
	struct ferry_buffer read = filled(self, LARGE, 0);
	struct ferry_op *recv;

	BLOCK_STREAM();
	QUEUE_COPY(read, to);
	post_send(TO_B, "x", TENSOR(from), NULL);
	recv = post_recv(TO_A, "x", TENSOR(to), ON_STREAM);
	EXPECT_EQ(FERRY_DEADLINE_EXCEEDED, ferry_op_wait(recv, 20 * NS_PER_MS, NULL));
	self->go = true;
	EXPECT_DONE(recv);
	EXPECT_TRUE(holds(self, read, 1));
	EXPECT_TRUE(holds(self, to, 2));
}

static unsigned int first_byte(struct ferry_op *recv)
{
	const char *data = result_of(recv).tensor.data;

	return data ? *data : 0;
}

TEST_F(streams, later_operations_keep_their_turn_and_other_keys_pass)
{
	struct ferry_op *gated, *behind, *anyones, *cancelled;

	BLOCK_STREAM();
	post_send(TO_B, "sent", VECTOR("1", 1), ON_STREAM);
	cancelled = post_send(TO_B, "sent", VECTOR("2", 1), NULL);
	post_send(TO_B, "sent", VECTOR("3", 1), NULL);
	ferry_op_cancel(cancelled);
	EXPECT_OUTCOME(FERRY_CANCELLED, cancelled);

	anyones = post_recv_any(self->nodes.b, "received", NULL, NULL);
	gated = post_recv(TO_A, "received", NULL, ON_STREAM);
	behind = post_recv(TO_A, "received", NULL, NULL);
	for (const char *text = "456"; *text; text++)
		post_send(TO_B, "received", VECTOR((char *)text, 1), NULL);
	SYNC();
	self->go = true;
	EXPECT_EQ('1', first_byte(post_recv(TO_A, "sent", NULL, NULL)));
	EXPECT_EQ('3', first_byte(post_recv(TO_A, "sent", NULL, NULL)));
	EXPECT_EQ('4', first_byte(gated));
	EXPECT_EQ('5', first_byte(behind));
	EXPECT_EQ('6', first_byte(anyones));
}

TEST_F(streams, one_that_waits_for_a_stuck_stream_can_be_stopped)
{
	struct ferry_op *cancelled, *behind, *closed;

	BLOCK_STREAM();
	cancelled = post_send(TO_B, "x", VECTOR("1", 1), ON_STREAM);
	behind = post_send(TO_B, "x", VECTOR("2", 1), NULL);
	ferry_op_cancel(cancelled);
	EXPECT_OUTCOME(FERRY_CANCELLED, cancelled);
	EXPECT_EQ('2', first_byte(post_recv(TO_A, "x", NULL, NULL)));
	EXPECT_DONE(behind);
	EXPECT_OUTCOME(FERRY_DEADLINE_EXCEEDED,
		       post_recv(TO_A, "x", NULL,
				 OPTIONS(.stream = self->stream, .timeout_ns = NS_PER_MS)));
	EXPECT_TOLD("before its stream had done its earlier work");
	closed = post_recv_any(self->nodes.b, "x", NULL, ON_STREAM);
	ferry_node_shutdown(self->nodes.b);
	EXPECT_OUTCOME(FERRY_CANCELLED, closed);
}

TEST_F(streams, what_came_before_the_peer_left_is_still_received)
{
	struct ferry_op *served, *unserved;

	BLOCK_STREAM();
	served = post_recv(TO_A, "x", NULL, ON_STREAM);
	unserved = post_recv(TO_A, "y", NULL, ON_STREAM);
	EXPECT_DONE(post_send(TO_B, "x", VECTOR("1", 1), NULL));
	ferry_node_shutdown(self->nodes.a);
	EXPECT_OUTCOME(FERRY_UNAVAILABLE, unserved);
	self->go = true;
	EXPECT_EQ('1', first_byte(served)) TH_LOG("%s", last.message);
}

TEST_F(streams, a_fetch_waits_for_the_publishers_stream)
{
	struct ferry_buffer made = filled(self, LARGE, 1), from = filled(self, LARGE, 0);
	struct ferry_buffer to = filled(self, LARGE, 0);
	struct ferry_op *fetched, *orphan, *withdrawn;

	BLOCK_STREAM();
	QUEUE_COPY(from, made);
	publish(self->nodes.a, "w", 1, TENSOR(from), ON_STREAM);
	withdrawn = publish(self->nodes.a, "gone", 1, TENSOR(from), ON_STREAM);
	fetched = fetch(TO_A, "w", NULL, TENSOR(to), NULL);
	orphan = fetch(TO_A, "gone", NULL, NULL, NULL);
	SYNC();
	ferry_op_release(withdrawn);
	EXPECT_OUTCOME(FERRY_NOT_FOUND, orphan);
	EXPECT_FALSE(ferry_op_done(fetched));
	self->go = true;
	EXPECT_DONE(fetched);
	EXPECT_TRUE(holds(self, to, 1));
}

static enum ferry_code break_stream(const struct ferry_status *failure, void *go,
				    struct ferry_status *why)
{
	await_go(failure, go, why);
	return FERRY_INTERNAL;
}

TEST_F(streams, a_stream_that_fails_fails_the_send)
{
	struct ferry_op *send;

	ASSERT_OK(ferry_stream_call(self->stream, break_stream, &self->go, &last));
	send = post_send(TO_B, "x", VECTOR("1", 1), ON_STREAM);
	self->go = true;
	EXPECT_OUTCOME(FERRY_INTERNAL, send);
	EXPECT_OUTCOME(FERRY_INTERNAL, post_send(TO_B, "x", VECTOR("1", 1), ON_STREAM));
}

TEST_F(streams, a_stream_is_ordered_behind_a_receive)
{
	const size_t bytes = variant->real ? 256 * MIB : LARGE;
	struct ferry_buffer from = filled(self, bytes, 1), to = filled(self, bytes, 0);
	/* The end, which is copied last. */
	struct ferry_buffer end = { (char *)to.data + bytes - SMALL, SMALL };
	struct ferry_buffer read = filled(self, SMALL, 0);
	struct ferry_op *recv = post_recv(TO_A, "x", TENSOR(to), NULL), *send;
	char seen[SMALL];

	EXPECT_EQ(FERRY_DEADLINE_EXCEEDED, ferry_op_order_stream(recv, self->stream, 0, &last));
	send = post_send(TO_B, "x", TENSOR(from), NULL);
	ASSERT_OK(ferry_op_order_stream(recv, self->stream, PATIENCE_NS, &last));
	QUEUE_COPY(read, end);
	ASSERT_OK(ferry_stream_wait(self->stream, PATIENCE_NS, &last));
	ASSERT_OK(ferry_copy_to_host(self->executor, seen, read, SMALL, PATIENCE_NS, &last));
	EXPECT_EQ(0, memcmp(seen, (char *)pattern_new(bytes, 1) + bytes - SMALL, SMALL));
	EXPECT_DONE(recv);
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, ferry_op_order_stream(send, self->stream, 0, &last));

	/* A wait that has timed out here leaves the tensor, as any other does. */
	recv = post_recv(TO_A, "x", TENSOR(to), NULL);
	EXPECT_EQ(FERRY_DEADLINE_EXCEEDED, ferry_op_order_stream(recv, self->stream, 0, &last));
	EXPECT_DONE(post_send(TO_B, "x", TENSOR(from), NULL));
	ferry_op_release(recv);
	EXPECT_DONE(post_recv(TO_A, "x", TENSOR(to), NULL));

	recv = post_recv(TO_A, "x", TENSOR(to), NULL);
	ferry_op_cancel(recv);
	EXPECT_EQ(FERRY_CANCELLED, ferry_op_order_stream(recv, self->stream, PATIENCE_NS, &last));
}

TEST_HARNESS_MAIN
