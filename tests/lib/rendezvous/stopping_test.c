// SPDX-License-Identifier: GPL-2.0-only
/* Cancelling, deadlines, and aborting and cleaning up steps, on every transport. */
#include "support/node/linked.h"

#include <pthread.h>

static const struct ferry_status out_of_memory = { FERRY_ABORTED, FERRY_SOURCE_APPLICATION, 42,
						   "the GPU ran out of memory" };

TEST_F(linked, a_cancelled_receive_leaves_the_send_for_the_next)
{
	for_both_sizes(bytes) {
		char *first = pattern_new(bytes, 0), *second = pattern_new(bytes, 0);
		struct ferry_op *at_once = post_recv(self->to_a, "x", VECTOR(first, bytes), NULL),
				*later;

		ferry_op_cancel(at_once);
		later = post_recv(self->to_a, "x", VECTOR(first, bytes), NULL);
		SYNC();
		ferry_op_cancel(later);
		EXPECT_OUTCOME(FERRY_CANCELLED, at_once);
		EXPECT_OUTCOME(FERRY_CANCELLED, later);
		EXPECT_TOLD("receiving \"x\" from a: it was cancelled");

		post_send(self->to_b, "x", VECTOR(pattern_new(bytes, 1), bytes), NULL);
		EXPECT_DONE(post_recv(self->to_a, "x", VECTOR(second, bytes), NULL));
		EXPECT_TRUE(pattern_holds(second, bytes, 1));
		EXPECT_TRUE(pattern_holds(first, bytes, 0));
	}
}

TEST_F(linked, of_four_receives_the_two_that_are_not_cancelled_get_the_sends)
{
	for_both_sizes(bytes) {
		struct ferry_op *receives[4];
		char *to[4];

		for (int i = 0; i < 4; i++) {
			to[i] = pattern_new(bytes, 0);
			receives[i] = post_recv(self->to_a, "x", VECTOR(to[i], bytes), NULL);
		}
		ferry_op_cancel(receives[0]);
		ferry_op_cancel(receives[2]);
		EXPECT_OUTCOME(FERRY_CANCELLED, receives[0]);
		EXPECT_OUTCOME(FERRY_CANCELLED, receives[2]);
		post_send(self->to_b, "x", VECTOR(pattern_new(bytes, 1), bytes), NULL);
		post_send(self->to_b, "x", VECTOR(pattern_new(bytes, 2), bytes), NULL);
		EXPECT_DONE(receives[1]);
		EXPECT_DONE(receives[3]);
		EXPECT_TRUE(pattern_holds(to[1], bytes, 1) && pattern_holds(to[3], bytes, 2));
	}
}

TEST_F(linked, cancelling_after_delivery_changes_nothing)
{
	char *to = pattern_new(LARGE, 0);
	struct ferry_op *send =
		post_send(self->to_b, "x", VECTOR(pattern_new(LARGE, 1), LARGE), NULL);
	struct ferry_op *recv = post_recv(self->to_a, "x", VECTOR(to, LARGE), NULL);

	EXPECT_DONE(recv);
	EXPECT_DONE(send);
	ferry_op_cancel(recv);
	ferry_op_cancel(send);
	EXPECT_DONE(recv);
	EXPECT_DONE(send);
	EXPECT_TRUE(pattern_holds(to, LARGE, 1));
}

TEST_F(linked, a_cancelled_send_is_not_received)
{
	char *to = pattern_new(LARGE, 0);
	struct ferry_op *send =
		post_send(self->to_b, "x", VECTOR(pattern_new(LARGE, 1), LARGE), NULL);

	post_send(self->to_b, "x", VECTOR(pattern_new(LARGE, 2), LARGE), NULL);
	ferry_op_cancel(send);
	EXPECT_OUTCOME(FERRY_CANCELLED, send);
	SYNC();
	EXPECT_DONE(post_recv(self->to_a, "x", VECTOR(to, LARGE), NULL));
	EXPECT_TRUE(pattern_holds(to, LARGE, 2));
}

TEST_F(linked, releasing_a_pending_receive_gives_its_buffer_back)
{
	char *to = pattern_new(LARGE, 0);

	ferry_op_release(post_recv(self->to_a, "x", VECTOR(to, LARGE), NULL));
	post_send(self->to_b, "x", VECTOR(pattern_new(LARGE, 1), LARGE), NULL);
	EXPECT_EQ(LARGE, result_of(post_recv(self->to_a, "x", NULL, NULL)).bytes);
	EXPECT_TRUE(pattern_holds(to, LARGE, 0));
}

TEST_F(linked, deadlines_fail_what_is_not_matched_and_spare_the_peer)
{
	const struct ferry_op_options *soon = OPTIONS(.timeout_ns = 20 * NS_PER_MS);
	uint64_t start = ferry_now();
	struct ferry_op *send =
		post_send(self->to_b, "x", VECTOR(pattern_new(LARGE, 1), LARGE), soon);
	struct ferry_op *recv =
		post_recv(self->to_a, "y", VECTOR(pattern_new(LARGE, 0), LARGE), soon);

	EXPECT_OUTCOME(FERRY_DEADLINE_EXCEEDED, recv);
	EXPECT_TOLD("its deadline of 0.02 s passed before the peer sent anything");
	EXPECT_GE(ferry_now() - start, soon->timeout_ns);
	EXPECT_OUTCOME(FERRY_DEADLINE_EXCEEDED, send);
	SYNC();
}

TEST_F(linked, a_wait_that_times_out_leaves_the_operation_pending)
{
	struct ferry_op *recv = post_recv(self->to_a, "x", NULL, NULL);
	struct ferry_result result = { sizeof(result) };

	EXPECT_EQ(FERRY_DEADLINE_EXCEEDED, ferry_op_wait(recv, 0, &last));
	EXPECT_EQ(FERRY_DEADLINE_EXCEEDED, ferry_op_wait(recv, 5 * NS_PER_MS, &last));
	EXPECT_TOLD("still pending");
	EXPECT_EQ(FERRY_FAILED_PRECONDITION, ferry_op_result(recv, &result, &last));
	post_send(self->to_b, "x", VECTOR(NULL, 0), NULL);
	EXPECT_DONE(recv);
}

TEST_F(linked, an_abort_fails_its_step_on_both_nodes_with_its_status)
{
	const struct ferry_op_options *doomed = OPTIONS(.step = 7), *spared = OPTIONS(.step = 8);
	struct ferry_op *ops[] = {
		post_recv(self->to_a, "r", VECTOR(pattern_new(LARGE, 0), LARGE), doomed),
		post_recv(self->to_b, "r", NULL, doomed),
		post_send(self->to_a, "s", VECTOR(pattern_new(LARGE, 1), LARGE), doomed),
		post_send(self->to_b, "s", VECTOR(pattern_new(LARGE, 1), LARGE), doomed),
	};
	struct ferry_op *other = post_recv(self->to_a, "r", NULL, spared);

	ASSERT_OK(ferry_step_abort(self->nodes.a, 7, &out_of_memory, &last));
	for (size_t i = 0; i < ARRAY_SIZE(ops); i++) {
		EXPECT_OUTCOME(FERRY_ABORTED, ops[i]);
		EXPECT_TOLD("a aborted step 7: the GPU ran out of memory");
		EXPECT_TRUE(last.source == FERRY_SOURCE_APPLICATION && last.native == 42);
	}
	post_send(self->to_b, "r", VECTOR(NULL, 0), spared);
	EXPECT_DONE(other);
}

TEST_F(linked, after_an_abort_calls_fail_with_the_first_cause_until_clean_up)
{
	const struct ferry_op_options *step = OPTIONS(.step = 7);
	struct ferry_peer *peers[] = { self->to_a, self->to_b };
	char *to = pattern_new(SMALL, 0);

	post_send(self->to_b, "x", VECTOR(pattern_new(SMALL, 1), SMALL), step);
	ASSERT_OK(ferry_step_abort(self->nodes.a, 7, &out_of_memory, &last));
	SYNC();
	ASSERT_OK(ferry_step_abort(self->nodes.a, 7, &(struct ferry_status){ FERRY_INTERNAL },
				   &last));
	ASSERT_OK(ferry_step_abort(self->nodes.b, 7, &(struct ferry_status){ FERRY_INTERNAL },
				   &last));
	SYNC();
	for (int i = 0; i < 2; i++) {
		EXPECT_OUTCOME(FERRY_ABORTED, post_send(peers[i], "x", VECTOR(to, SMALL), step));
		EXPECT_OUTCOME(FERRY_ABORTED, post_recv(peers[i], "x", VECTOR(to, SMALL), step));
	}
	ferry_step_cleanup(self->nodes.a, 7);
	ferry_step_cleanup(self->nodes.b, 7);
	post_send(self->to_b, "x", VECTOR(pattern_new(SMALL, 2), SMALL), step);
	EXPECT_DONE(post_recv(self->to_a, "x", VECTOR(to, SMALL), step));
	EXPECT_TRUE(pattern_holds(to, SMALL, 2));
}

TEST_F(linked, a_send_that_crosses_an_abort_does_not_outlive_the_clean_up)
{
	const struct ferry_op_options *step = OPTIONS(.step = 7);
	char *to = pattern_new(SMALL, 0);

	for (int round = 0; round < 20; round++) {
		post_send(self->to_b, "x", VECTOR(pattern_new(SMALL, 1), SMALL), step);
		ASSERT_OK(ferry_step_abort(self->nodes.b, 7, &out_of_memory, &last));
		ferry_step_cleanup(self->nodes.b, 7);
		SYNC();
		ferry_step_cleanup(self->nodes.a, 7);
		post_send(self->to_b, "x", VECTOR(pattern_new(SMALL, 2), SMALL), step);
		EXPECT_DONE(post_recv(self->to_a, "x", VECTOR(to, SMALL), step));
		ASSERT_TRUE(pattern_holds(to, SMALL, 2));
	}
}

TEST_F(linked, memory_that_is_freed_under_an_operation_lasts_until_it_completes)
{
	for_both_sizes(bytes) {
		struct ferry_op *send, *recv;
		void *from, *to;

		ASSERT_OK(ferry_alloc(HOST, bytes, &from, &last));
		ASSERT_OK(ferry_alloc(HOST, bytes, &to, &last));
		pattern_fill(from, bytes, 1);
		recv = post_recv(self->to_a, "x", VECTOR(to, bytes), NULL);
		send = post_send(self->to_b, "y", VECTOR(from, bytes), NULL);
		ferry_free(from);
		ferry_free(to);
		post_send(self->to_b, "x", VECTOR(pattern_new(bytes, 1), bytes), NULL);
		EXPECT_DONE(recv);
		EXPECT_TRUE(pattern_holds(
			result_of(post_recv(self->to_a, "y", NULL, NULL)).tensor.data, bytes, 1));
		EXPECT_DONE(send);
	}
}

static void *abort_soon(void *node)
{
	usleep(20000);
	ferry_step_abort(node, 7, &out_of_memory, NULL);
	return NULL;
}

static void *clean_up_soon(void *node)
{
	usleep(20000);
	ferry_step_cleanup(node, 8);
	return NULL;
}

TEST_F(linked, abort_and_clean_up_wake_a_blocked_receive)
{
	struct ferry_op *aborted = post_recv(self->to_a, "x", NULL, OPTIONS(.step = 7));
	struct ferry_op *cleaned = post_recv(self->to_a, "x", NULL, OPTIONS(.step = 8));
	pthread_t thread;

	ASSERT_EQ(0, pthread_create(&thread, NULL, abort_soon, self->nodes.b));
	EXPECT_OUTCOME(FERRY_ABORTED, aborted);
	pthread_join(thread, NULL);
	ASSERT_EQ(0, pthread_create(&thread, NULL, clean_up_soon, self->nodes.b));
	EXPECT_OUTCOME(FERRY_ABORTED, cleaned);
	EXPECT_TOLD("b cleaned up its step");
	pthread_join(thread, NULL);
}

TEST_F(linked, cleaning_up_everything_drops_what_has_arrived)
{
	struct ferry_op *send = post_send(self->to_b, "x", VECTOR(pattern_new(LARGE, 1), LARGE),
					  OPTIONS(.step = 1));

	post_send(self->to_b, "x", VECTOR(pattern_new(SMALL, 1), SMALL), OPTIONS(.step = 2));
	SYNC();
	ferry_step_cleanup(self->nodes.b, 99);
	EXPECT_FALSE(ferry_op_done(send));
	ferry_step_cleanup_all(self->nodes.b);
	EXPECT_OUTCOME(FERRY_ABORTED, send);
	EXPECT_OUTCOME(
		FERRY_DEADLINE_EXCEEDED,
		post_recv(self->to_a, "x", NULL, OPTIONS(.step = 2, .timeout_ns = NS_PER_MS)));
}

TEST_F(linked, an_abort_reaches_a_later_peer_and_does_not_spread_from_one)
{
	struct ferry_peer *c_to_a, *c_to_b, *b_to_c;
	struct ferry_node *c;

	ASSERT_OK(ferry_step_abort(self->nodes.a, 7, &out_of_memory, &last));
	SYNC();
	ASSERT_OK(node_open(&c, "c", NULL));
	ASSERT_OK(ferry_node_connect(c, ferry_node_address(self->nodes.a), PATIENCE_NS, &c_to_a,
				     &last));
	ASSERT_OK(ferry_node_connect(c, ferry_node_address(self->nodes.b), PATIENCE_NS, &c_to_b,
				     &last));
	ASSERT_OK(ferry_node_accept(self->nodes.b, PATIENCE_NS, &b_to_c, &last));
	EXPECT_OUTCOME(FERRY_ABORTED, post_recv(c_to_a, "x", NULL, OPTIONS(.step = 7)));
	post_send(c_to_b, "x", VECTOR(NULL, 0), OPTIONS(.step = 7));
	EXPECT_DONE(post_recv(b_to_c, "x", NULL, OPTIONS(.step = 7)));
	ferry_node_close(c);
}

TEST_F(linked, cleaning_up_every_step_spares_a_jobs_own)
{
	struct ferry_op *own = post_recv(self->to_a, "x", NULL, OPTIONS(.step = FERRY_JOB_STEP));
	struct ferry_op *other = post_recv(self->to_a, "x", NULL, OPTIONS(.step = 3));

	post_send(self->to_b, "held", VECTOR("", 0), OPTIONS(.step = FERRY_JOB_STEP));
	SYNC();
	ferry_step_cleanup_all(self->nodes.b);
	EXPECT_OUTCOME(FERRY_ABORTED, other);
	EXPECT_FALSE(ferry_op_done(own));
	EXPECT_DONE(post_recv(self->to_a, "held", NULL, OPTIONS(.step = FERRY_JOB_STEP)));
}

TEST_HARNESS_MAIN
