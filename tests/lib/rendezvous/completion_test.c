// SPDX-License-Identifier: GPL-2.0-only
/* Learning that an operation has completed: by polling, by callback, and from a queue. */
#include "support/node/linked.h"

#include <poll.h>
#include <stdatomic.h>

struct witness {
	atomic_uint calls;
	enum ferry_code code;
	size_t bytes;
	struct ferry_peer *reply_to;
	pthread_t thread;
};

static void bear_witness(struct ferry_op *op, const struct ferry_status *failure, void *context)
{
	struct witness *witness = context;

	witness->code = failure ? failure->code : FERRY_OK;
	witness->bytes = result_of(op).bytes;
	witness->thread = pthread_self();
	if (witness->reply_to)
		signal_peer(witness->reply_to, "reply");
	witness->calls++;
}

#define WITNESSED(witness) OPTIONS(.callback = bear_witness, .context = (witness))

TEST_F(linked, polling_sees_a_transfer_through)
{
	char *to = pattern_new(LARGE, 0);
	struct ferry_op *send =
		post_send(self->to_b, "x", VECTOR(pattern_new(LARGE, 1), LARGE), NULL);
	struct ferry_op *recv = post_recv(self->to_a, "x", VECTOR(to, LARGE), NULL);

	EXPECT_TRUE(in_time(ferry_op_done(recv) && ferry_op_done(send)));
	EXPECT_TRUE(pattern_holds(to, LARGE, 1));
}

TEST_F(linked, callbacks_run_once_with_nobody_waiting_and_may_call_the_node)
{
	for_both_sizes(bytes) {
		struct witness sent = { 0 }, received = { .reply_to = self->to_a };
		char *to = pattern_new(bytes, 0);

		ASSERT_OK(ferry_recv(self->to_a, "x", VECTOR(to, bytes), WITNESSED(&received), NULL,
				     &last));
		ASSERT_OK(ferry_send(self->to_b, "x", VECTOR(pattern_new(bytes, 1), bytes),
				     WITNESSED(&sent), NULL, &last));
		ASSERT_TRUE(in_time(sent.calls && received.calls));
		EXPECT_TRUE(await_signal(self->to_b, "reply"));
		EXPECT_TRUE(pattern_holds(to, bytes, 1));
		EXPECT_TRUE(sent.calls == 1 && received.calls == 1);
		EXPECT_TRUE(sent.bytes == bytes && received.bytes == bytes);
		EXPECT_FALSE(pthread_equal(sent.thread, pthread_self()));
	}
}

static void copy_note(struct ferry_op *op, const struct ferry_status *failure, void *context)
{
	struct ferry_result got = result_of(op);

	*(atomic_int *)context = got.note_bytes == FERRY_MAX_NOTE_BYTES &&
						 pattern_holds(got.note, got.note_bytes, 9) ?
					 1 :
					 -1;
}

TEST_F(linked, the_senders_note_reaches_the_receives_callback)
{
	for_both_sizes(bytes) {
		const struct ferry_tensor *tensor = VECTOR(pattern_new(bytes, 1), bytes);
		const struct ferry_tensor *into = VECTOR(pattern_new(bytes, 0), bytes);

		for (int receive_first = 0; receive_first < 2; receive_first++) {
			char *note = pattern_new(FERRY_MAX_NOTE_BYTES, 9);
			atomic_int verdict = 0;
			const struct ferry_op_options *options =
				OPTIONS(.callback = copy_note, .context = &verdict);

			if (receive_first)
				post_recv(self->to_a, "x", into, options);
			SYNC();
			post_send(self->to_b, "x", tensor,
				  OPTIONS(.note = note, .note_bytes = FERRY_MAX_NOTE_BYTES));
			memset(note, 0, FERRY_MAX_NOTE_BYTES);
			SYNC();
			if (!receive_first)
				post_recv(self->to_a, "x", into, options);
			ASSERT_TRUE(in_time(verdict));
			EXPECT_TRUE(verdict == 1);
		}
		post_send(self->to_b, "x", tensor, NULL);
		EXPECT_EQ(NULL, result_of(post_recv(self->to_a, "x", into, NULL)).note);
	}
}

TEST_F(linked, a_deadline_passes_with_nobody_waiting)
{
	struct witness witness = { 0 };

	ASSERT_OK(ferry_recv(
		self->to_a, "x", NULL,
		OPTIONS(.timeout_ns = NS_PER_MS, .callback = bear_witness, .context = &witness),
		NULL, &last));
	ASSERT_TRUE(in_time(witness.calls));
	EXPECT_EQ(FERRY_DEADLINE_EXCEEDED, witness.code);
}

TEST_F(linked, closing_the_node_runs_the_callbacks_of_what_is_pending)
{
	struct witness received = { 0 }, sent = { 0 };

	ASSERT_OK(ferry_recv(self->to_a, "x", VECTOR(pattern_new(LARGE, 0), LARGE),
			     WITNESSED(&received), NULL, &last));
	ASSERT_OK(ferry_send(self->to_a, "y", VECTOR(pattern_new(LARGE, 1), LARGE),
			     WITNESSED(&sent), NULL, &last));
	ferry_node_close(self->nodes.b);
	self->nodes.b = NULL;
	EXPECT_TRUE(received.calls == 1 && received.code == FERRY_CANCELLED);
	EXPECT_TRUE(sent.calls == 1 && sent.code == FERRY_CANCELLED);
}

static bool readable(struct ferry_queue *queue, int timeout_ms)
{
	return poll(&(struct pollfd){ ferry_queue_fd(queue), POLLIN }, 1, timeout_ms) == 1;
}

TEST_F(linked, a_queue_gives_operations_as_they_complete_and_its_descriptor_follows)
{
	static const char *const keys[] = { "first", "second" };
	struct ferry_queue *queue;
	struct ferry_op *op;

	ASSERT_OK(ferry_queue_open(self->nodes.b, &queue, &last));
	for (int i = 2; i--;)
		ASSERT_OK(ferry_recv(self->to_a, keys[i], NULL,
				     OPTIONS(.queue = queue, .context = (void *)keys[i]), NULL,
				     &last));
	EXPECT_FALSE(readable(queue, 0));
	EXPECT_EQ(FERRY_DEADLINE_EXCEEDED, ferry_queue_next(queue, NS_PER_MS, &op, &last));
	for (int i = 0; i < 2; i++)
		EXPECT_DONE(
			post_send(self->to_b, keys[i], VECTOR(pattern_new(LARGE, 1), LARGE), NULL));
	for (int i = 0; i < 2; i++) {
		EXPECT_TRUE(readable(queue, PATIENCE_NS / NS_PER_MS));
		ASSERT_OK(ferry_queue_next(queue, 0, &op, &last));
		EXPECT_EQ(keys[i], ferry_op_context(op));
		EXPECT_TRUE(pattern_holds(result_of(op).tensor.data, LARGE, 1));
		ferry_op_release(op);
	}
	EXPECT_FALSE(readable(queue, 0));
	ferry_queue_close(queue);
}

TEST_F(linked, an_operation_outlives_its_queue)
{
	struct ferry_queue *queue;
	struct ferry_op *recv;

	ASSERT_OK(ferry_queue_open(self->nodes.b, &queue, &last));
	EXPECT_OUTCOME(FERRY_INVALID_ARGUMENT,
		       post_recv(self->to_b, "x", NULL, OPTIONS(.queue = queue)));
	EXPECT_TOLD("another node");
	recv = post_recv(self->to_a, "x", NULL, OPTIONS(.queue = queue));
	ferry_queue_close(queue);
	post_send(self->to_b, "x", VECTOR(NULL, 0), NULL);
	EXPECT_DONE(recv);
}

TEST_F(linked, a_queue_takes_an_operation_after_it_was_posted)
{
	struct ferry_op *pending = post_recv(self->to_a, "later", NULL, NULL), *next = NULL;
	struct ferry_op *done = post_send(self->to_a, "x", VECTOR("", 0), NULL);
	struct ferry_queue *queue;

	ASSERT_OK(ferry_queue_open(self->nodes.b, &queue, &last));
	EXPECT_DONE(done);
	ASSERT_OK(ferry_queue_add(queue, pending, &last));
	ASSERT_OK(ferry_queue_add(queue, done, &last));
	EXPECT_EQ(FERRY_FAILED_PRECONDITION, ferry_queue_add(queue, done, &last));
	EXPECT_EQ(
		FERRY_INVALID_ARGUMENT,
		ferry_queue_add(queue, post_send(self->to_b, "later", VECTOR("", 0), NULL), &last));
	for (int i = 0; i < 2; i++) {
		ASSERT_OK(ferry_queue_next(queue, PATIENCE_NS, &next, &last));
		EXPECT_EQ(i ? pending : done, next);
		ferry_op_release(next);
		EXPECT_STREQ(i ? "later" : "x", ferry_op_key(next));
	}
}

TEST_F(linked, a_node_that_is_shut_down_refuses_work_and_keeps_its_results)
{
	struct ferry_op *done = post_recv(self->to_a, "x", NULL, NULL);
	struct ferry_op *pending = post_recv(self->to_a, "y", NULL, NULL);
	struct ferry_node *node = self->nodes.b, *successor;
	struct ferry_peer *peer;

	post_send(self->to_b, "x", VECTOR(pattern_new(LARGE, 1), LARGE), NULL);
	EXPECT_DONE(done);
	ferry_node_shutdown(node);
	ferry_node_shutdown(node);
	EXPECT_OUTCOME(FERRY_CANCELLED, pending);
	EXPECT_TRUE(pattern_holds(result_of(done).tensor.data, LARGE, 1));
	EXPECT_OUTCOME(FERRY_CANCELLED,
		       post_send(self->to_a, "x", VECTOR(pattern_new(LARGE, 1), LARGE), NULL));
	EXPECT_EQ(FERRY_CANCELLED, ferry_node_accept(node, PATIENCE_NS, &peer, &last));
	EXPECT_EQ(FERRY_CANCELLED, ferry_node_connect(node, NULL, PATIENCE_NS, &peer, &last));
	EXPECT_EQ(FERRY_CANCELLED, ferry_node_connect(node, ferry_node_address(self->nodes.a),
						      PATIENCE_NS, &peer, &last));
	ferry_peer_close(self->to_a);
	ASSERT_OK(ferry_node_open(NODE_OPTIONS(.listen = ferry_node_address(node)), &successor,
				  &last));
	ferry_node_close(successor);
}

TEST_HARNESS_MAIN
