// SPDX-License-Identifier: GPL-2.0-only
/* Receiving from any peer by a key's prefix, on every transport. */
#include "support/node/linked.h"

#include "support/node/published.h"

#define B (self->nodes.b)

static bool got(struct ferry_op *op, const char *sender, const char *key, unsigned int seed)
{
	struct ferry_result result = result_of(op);

	return result.bytes && !strcmp(ferry_peer_name(ferry_op_peer(op)), sender) &&
	       !strcmp(ferry_op_key(op), key) &&
	       pattern_holds(result.tensor.data, result.bytes, seed);
}

static struct ferry_op *send_pattern(struct ferry_peer *peer, const char *key, size_t bytes,
				     unsigned int seed)
{
	return post_send(peer, key, VECTOR(pattern_new(bytes, seed), bytes), NULL);
}

TEST_F(linked, it_tells_the_sender_and_the_key_whichever_comes_first)
{
	for_both_sizes(bytes) {
		struct ferry_op *early =
			post_recv_any(B, "grad/", VECTOR(pattern_new(bytes, 0), bytes), NULL);
		struct ferry_op *send = send_pattern(self->to_b, "grad/layer0", bytes, 1);

		EXPECT_TRUE(got(early, "a", "grad/layer0", 1)) TH_LOG("%s", last.message);
		EXPECT_DONE(send);
		EXPECT_EQ(self->to_a, ferry_op_peer(early));

		send = send_pattern(self->to_b, "grad/", bytes, 2);
		SYNC();
		EXPECT_TRUE(got(post_recv_any(B, "grad/", NULL, NULL), "a", "grad/", 2));
		EXPECT_DONE(send);
	}
}

TEST_F(linked, held_sends_of_all_peers_go_in_the_order_in_which_they_came)
{
	struct ferry_peer *from_c, *to_c;
	struct ferry_node *c;

	ASSERT_OK(node_open(&c, "c", NODE_OPTIONS(.transport = variant->transport)));
	ASSERT_OK(ferry_node_connect(c, ferry_node_address(B), PATIENCE_NS, &from_c, &last));
	ASSERT_OK(ferry_node_accept(B, PATIENCE_NS, &to_c, &last));
	send_pattern(self->to_b, "gra", SMALL, 9);
	send_pattern(self->to_b, "grad/2", LARGE, 1);
	SYNC();
	send_pattern(from_c, "grad/2", SMALL, 2);
	ASSERT_TRUE(signal_peer(from_c, "sent") && await_signal(to_c, "sent"));
	send_pattern(self->to_b, "grad/1", SMALL, 3);
	EXPECT_TRUE(got(post_recv_any(B, "grad", NULL, NULL), "a", "grad/2", 1));
	EXPECT_TRUE(got(post_recv_any(B, "grad", NULL, NULL), "c", "grad/2", 2));
	EXPECT_TRUE(got(post_recv_any(B, "grad", NULL, NULL), "a", "grad/1", 3));
	EXPECT_TRUE(got(post_recv_any(B, "", NULL, NULL), "a", "gra", 9));
	ferry_node_close(c);
}

TEST_F(linked, a_named_receive_comes_first_and_then_the_oldest_prefix)
{
	struct ferry_op *other = post_recv_any(B, "x/z", NULL, NULL);
	struct ferry_op *in_a_step = post_recv_any(B, "x", NULL, OPTIONS(.step = 4));
	struct ferry_op *first = post_recv_any(B, "x/", NULL, NULL);
	struct ferry_op *second = post_recv_any(B, "x/y", NULL, NULL);
	struct ferry_op *third = post_recv_any(B, "x/", NULL, NULL);
	struct ferry_op *named = post_recv(self->to_a, "x/y", NULL, NULL);

	for (unsigned int seed = 1; seed <= 4; seed++)
		send_pattern(self->to_b, "x/y", seed % 2 ? SMALL : LARGE, seed);
	EXPECT_TRUE(got(first, "a", "x/y", 2));
	EXPECT_TRUE(got(second, "a", "x/y", 3));
	EXPECT_TRUE(got(third, "a", "x/y", 4));
	EXPECT_TRUE(pattern_holds(result_of(named).tensor.data, SMALL, 1));
	EXPECT_EQ(NULL, ferry_op_peer(named));
	EXPECT_FALSE(ferry_op_done(other) || ferry_op_done(in_a_step));
	post_send(self->to_b, "x/y", VECTOR("", 0), OPTIONS(.step = 4));
	EXPECT_DONE(in_a_step);
}

TEST_F(linked, a_send_that_does_not_fit_is_named_and_stays)
{
	char to[8];
	struct ferry_op *narrow = post_recv_any(B, "x", VECTOR(to, sizeof(to)), NULL);

	send_pattern(self->to_b, "x1", LARGE, 1);
	EXPECT_OUTCOME(FERRY_INVALID_ARGUMENT, narrow);
	EXPECT_TOLD("receiving \"x1\" from a: uint8[204803] was sent");
	EXPECT_DONE(post_recv(ferry_op_peer(narrow), ferry_op_key(narrow), NULL, NULL));
}

TEST_F(linked, it_can_be_cancelled_timed_out_aborted_and_closed)
{
	static const struct ferry_status cause = { FERRY_INTERNAL, .message = "a bad batch" };
	struct ferry_op *cancelled = post_recv_any(B, "x", NULL, NULL);
	struct ferry_op *aborted = post_recv_any(B, "x", NULL, OPTIONS(.step = 1));
	struct ferry_op *cleaned = post_recv_any(B, "x", NULL, OPTIONS(.step = 2));
	struct ferry_op *closed = post_recv_any(B, "x", NULL, OPTIONS(.step = 3));

	ferry_op_cancel(cancelled);
	EXPECT_OUTCOME(FERRY_CANCELLED, cancelled);
	EXPECT_EQ(NULL, ferry_op_peer(cancelled));
	EXPECT_OUTCOME(FERRY_DEADLINE_EXCEEDED,
		       post_recv_any(B, "x", NULL, OPTIONS(.timeout_ns = NS_PER_MS)));
	EXPECT_TOLD(
		"receiving \"x\" from any peer: its deadline of 0.001 s passed before any peer");
	ASSERT_OK(ferry_step_abort(B, 1, &cause, &last));
	EXPECT_OUTCOME(FERRY_INTERNAL, aborted);
	EXPECT_OUTCOME(FERRY_INTERNAL, post_recv_any(B, "x", NULL, OPTIONS(.step = 1)));
	ferry_step_cleanup(B, 2);
	EXPECT_OUTCOME(FERRY_ABORTED, cleaned);
	/* One peer cannot end what waits for all of them. */
	ASSERT_OK(ferry_step_abort(self->nodes.a, 3, &cause, &last));
	SYNC();
	EXPECT_FALSE(ferry_op_done(closed));
	ferry_node_shutdown(B);
	EXPECT_OUTCOME(FERRY_CANCELLED, closed);
	EXPECT_OUTCOME(FERRY_CANCELLED, post_recv_any(B, "x", NULL, NULL));
	EXPECT_OUTCOME(FERRY_INVALID_ARGUMENT, post_recv_any(B, NULL, NULL, NULL));
	EXPECT_OUTCOME(FERRY_INVALID_ARGUMENT, post_recv_any(NULL, "x", NULL, NULL));
}

TEST_F(linked, a_peer_that_was_never_accepted_can_be_answered_and_can_go)
{
	struct ferry_op *request = post_recv_any(B, "ask", NULL, NULL), *farewell, *waiting;
	struct ferry_peer *from_c, *to_c;
	struct ferry_node *c;

	ASSERT_OK(node_open(&c, "c", NODE_OPTIONS(.transport = variant->transport)));
	ASSERT_OK(ferry_node_connect(c, ferry_node_address(B), PATIENCE_NS, &from_c, &last));
	send_pattern(from_c, "ask", LARGE, 1);
	ASSERT_TRUE(got(request, "c", "ask", 1));
	to_c = ferry_op_peer(request);
	EXPECT_TRUE(signal_peer(to_c, "answer") && await_signal(from_c, "answer"));

	waiting = post_recv_any(B, "ask", NULL, NULL);
	send_pattern(from_c, "bye/large", LARGE, 2);
	EXPECT_DONE(send_pattern(from_c, "bye/small", SMALL, 3));
	ferry_node_close(c);
	EXPECT_TRUE(in_time(ferry_peer_check(to_c, NULL)));
	farewell = post_recv_any(B, "bye", NULL, NULL);
	EXPECT_TRUE(got(farewell, "c", "bye/small", 3)) TH_LOG("%s", last.message);
	EXPECT_FALSE(ferry_op_done(waiting));

	ferry_peer_hold(to_c);
	ferry_op_release(request);
	ferry_op_release(farewell);
	SYNC();
	EXPECT_STREQ("c", ferry_peer_name(to_c));
	ferry_peer_close(to_c);
}

TEST_HARNESS_MAIN
