// SPDX-License-Identifier: GPL-2.0-only
/* A tensor whose send has succeeded is received exactly once, on every transport. */
#include "support/node/linked.h"

#include "support/node/published.h"

#define B (self->nodes.b)
#define TO_A (self->to_a)
#define TO_B (self->to_b)

static struct ferry_op *send_pattern(struct ferry_peer *peer, size_t bytes, unsigned int seed)
{
	return post_send(peer, "x", VECTOR(pattern_new(bytes, seed), bytes),
			 OPTIONS(.note = &seed, .note_bytes = sizeof(seed)));
}

static bool got(struct ferry_op *op, size_t bytes, unsigned int seed)
{
	struct ferry_result result = result_of(op);

	return result.bytes == bytes && pattern_holds(result.tensor.data, bytes, seed) &&
	       result.note_bytes == sizeof(seed) && !memcmp(result.note, &seed, sizeof(seed));
}

static struct ferry_op *receive(struct ferry_peer *peer, size_t bytes, bool allocates)
{
	return post_recv(peer, "x", allocates ? NULL : VECTOR(pattern_new(bytes, 0), bytes), NULL);
}

static struct ferry_op *timed_out(struct ferry_op *op)
{
	return ferry_op_wait(op, 1, NULL) == FERRY_DEADLINE_EXCEEDED ? op : NULL;
}

TEST_F(linked, what_comes_after_a_wait_has_timed_out_goes_to_the_next_receive_in_order)
{
	for_both_sizes(bytes) {
		for (unsigned int kinds = 0; kinds < 4; kinds++) {
			struct ferry_op *first = timed_out(receive(TO_A, bytes, kinds & 1));
			struct ferry_op *second = timed_out(receive(TO_A, bytes, kinds & 1));

			ASSERT_TRUE(first && second);
			EXPECT_DONE(send_pattern(TO_B, bytes, 1));
			EXPECT_DONE(send_pattern(TO_B, bytes, 2));
			send_pattern(TO_B, bytes, 3);
			SYNC();
			ferry_op_release(kinds & 2 ? first : second);
			ferry_op_release(kinds & 2 ? second : first);
			for (unsigned int seed = 1; seed <= 3; seed++) {
				EXPECT_TRUE(got(receive(TO_A, bytes, kinds & 2), bytes, seed))
				TH_LOG("%zu bytes, %u: %s", bytes, kinds, last.message);
			}
			EXPECT_EQ(0, ferry_peer_unreceived(TO_A));
		}
	}
}

TEST_F(linked, a_receive_that_waits_already_gets_it_and_its_own_comes_next)
{
	for_both_sizes(bytes) {
		struct ferry_op *given_up = receive(TO_A, bytes, true), *waiting;

		EXPECT_DONE(send_pattern(TO_B, bytes, 1));
		SYNC();
		waiting = receive(TO_A, bytes, false);
		SYNC();
		ferry_op_release(given_up);
		EXPECT_TRUE(got(waiting, bytes, 1));
		send_pattern(TO_B, bytes, 2);
		EXPECT_TRUE(got(receive(TO_A, bytes, false), bytes, 2));
	}
}

TEST_F(linked, what_was_seen_or_may_have_been_is_not_received_again)
{
	struct ferry_op *seen = timed_out(receive(TO_A, SMALL, false));
	struct ferry_op *never_asked = receive(TO_A, SMALL, false);

	send_pattern(TO_B, SMALL, 1);
	send_pattern(TO_B, SMALL, 2);
	SYNC();
	EXPECT_TRUE(ferry_op_done(seen));
	ferry_op_release(seen);
	ferry_op_release(never_asked);
	EXPECT_EQ(0, ferry_peer_unreceived(TO_A));
}

TEST_F(linked, a_transfer_that_is_given_up_midway_still_succeeds)
{
	const size_t bytes = 8 * MIB;

	for (unsigned int allocates = 0; allocates < 2; allocates++) {
		struct ferry_op *send = send_pattern(TO_B, bytes, 1), *op;
		void *into = pattern_new(bytes, 0);

		SYNC();
		op = post_recv(TO_A, "x", allocates ? NULL : VECTOR(into, bytes), NULL);
		ASSERT_OK(ferry_op_give_back(op, NULL, &last));
		pattern_fill(into, bytes, 7);
		send_pattern(TO_B, SMALL, 2);
		EXPECT_TRUE(got(receive(TO_A, 0, true), bytes, 1));
		EXPECT_TRUE(got(receive(TO_A, 0, true), SMALL, 2));
		EXPECT_DONE(send);
		EXPECT_OUTCOME(FERRY_CANCELLED, op);
		EXPECT_TRUE(pattern_holds(into, bytes, 7));
	}
}

TEST_F(linked, blocks_and_dead_tensors_come_back_as_they_were_sent)
{
	const struct ferry_blocks blocks = { sizeof(blocks), 0, 3, INDICES(4, 0, 2) };
	struct ferry_tensor dead = *VECTOR(NULL, 9);
	char pool[] = ".....", again[] = "-----";
	struct ferry_op *op;

	dead.shape = INDICES(9);
	dead.flags = FERRY_TENSOR_DEAD;
	post_send(TO_B, "x", VECTOR("abc", 3), NULL);
	post_send(TO_B, "x", &dead, NULL);
	for (int i = 0; i < 2; i++) {
		op = post_recv(TO_A, "x", VECTOR(pool, 5), OPTIONS(.blocks = &blocks));
		EXPECT_DONE(op);
		ASSERT_OK(ferry_op_give_back(op, NULL, &last));
		op = post_recv(TO_A, "x", VECTOR(again, 5), OPTIONS(.blocks = &blocks));
		EXPECT_EQ(i ? FERRY_TENSOR_DEAD : 0, result_of(op).tensor.flags);
		EXPECT_STREQ("b-c-a", again);
	}
}

TEST_F(linked, it_does_not_come_back_into_a_step_that_has_ended)
{
	struct ferry_op *op = post_recv(TO_A, "x", NULL, OPTIONS(.step = 3));

	post_send(TO_B, "x", VECTOR("old", 4), OPTIONS(.step = 3));
	SYNC();
	ferry_step_cleanup(B, 3);
	EXPECT_EQ(FERRY_FAILED_PRECONDITION, ferry_op_give_back(op, NULL, &last));
	EXPECT_STREQ("old", result_of(op).tensor.data);
	EXPECT_EQ(0, ferry_peer_unreceived(TO_A));
}

TEST_F(linked, it_comes_back_after_its_sender_has_gone)
{
	struct ferry_op *op = receive(TO_A, 0, true);

	EXPECT_DONE(send_pattern(TO_B, LARGE, 1));
	ferry_node_shutdown(self->nodes.a);
	ASSERT_TRUE(in_time(ferry_peer_check(TO_A, NULL)));
	ferry_op_release(op);
	ferry_op_release(post_recv_any(B, "", NULL, NULL));
	EXPECT_TRUE(got(receive(TO_A, LARGE, false), LARGE, 1));
	EXPECT_OUTCOME(FERRY_UNAVAILABLE, receive(TO_A, 0, true));
}

TEST_F(linked, departed_peers_keep_what_they_sent_and_go_with_the_last_of_it)
{
	const unsigned int workers = 4, each = 3;

	for (unsigned int i = 0; i < workers; i++) {
		struct ferry_peer *server;
		struct ferry_node *worker;

		ASSERT_OK(node_open(&worker, "w", NODE_OPTIONS(.transport = variant->transport)));
		ASSERT_OK(ferry_node_connect(worker, ferry_node_address(B), PATIENCE_NS, &server,
					     &last));
		for (unsigned int n = 0; n < each; n++)
			EXPECT_DONE(send_pattern(server, SMALL, 1 + i));
		ASSERT_OK(ferry_peer_flush(server, PATIENCE_NS, &last));
		ferry_node_close(worker);
	}
	for (unsigned int n = 0; n < workers * each; n++) {
		struct ferry_op *op = post_recv_any(B, "", NULL, NULL);
		struct ferry_peer *sender;

		ASSERT_TRUE(got(op, SMALL, 1 + n / each)) TH_LOG("%u: %s", n, last.message);
		sender = ferry_op_peer(op);
		ferry_peer_hold(sender);
		ferry_op_release(op);
		ASSERT_TRUE(in_time(ferry_peer_check(sender, NULL)));
		ferry_peer_close(sender);
	}
	EXPECT_TRUE(in_time(peers_of(B) == 1));
}

TEST_F(linked, a_misfit_fails_one_receive_from_any_peer_and_lets_the_others_pass)
{
	for_both_sizes(bytes) {
		struct ferry_tensor *into = VECTOR(pattern_new(bytes, 0), bytes);
		struct ferry_op *first = post_recv_any(B, "", into, NULL);
		struct ferry_op *second = post_recv_any(B, "", into, NULL), *third;

		post_send(TO_B, "bad", VECTOR(pattern_new(bytes + 1, 9), bytes + 1), NULL);
		EXPECT_OUTCOME(FERRY_INVALID_ARGUMENT, first);
		EXPECT_STREQ("bad", ferry_op_key(first));
		send_pattern(TO_B, bytes, 1);
		EXPECT_TRUE(got(second, bytes, 1));
		third = post_recv_any(B, "", into, NULL);
		EXPECT_EQ(bytes + 1, result_of(post_recv_any(B, "", NULL, NULL)).bytes);
		send_pattern(TO_B, bytes, 2);
		EXPECT_TRUE(got(third, bytes, 2));
	}
}

static void keep_line(enum ferry_log_level level, const char *line, void *kept)
{
	snprintf(kept, KIB, "%s", line);
}

TEST_F(linked, the_sender_hears_of_a_misfit_at_once_and_with_each_later_failure)
{
	static const char shapes[] = "uint8[204803] was sent, and the destination is uint8[24]";
	struct ferry_op *send = send_pattern(TO_B, LARGE, 1);
	char line[KIB] = "";

	ferry_log_set(FERRY_LOG_ERROR, keep_line, line);
	EXPECT_OUTCOME(FERRY_INVALID_ARGUMENT, receive(TO_A, SMALL, false));
	SYNC();
	ferry_log_set(FERRY_LOG_OFF, NULL, NULL);
	EXPECT_NE(NULL, strstr(line, shapes)) TH_LOG("%s", line);
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, ferry_op_misfit(send, &last));
	EXPECT_EQ(FERRY_DEADLINE_EXCEEDED, ferry_op_wait(send, 1, &last));
	EXPECT_TOLD(shapes);
	ferry_op_cancel(send);
	EXPECT_OUTCOME(FERRY_CANCELLED, send);
	EXPECT_TOLD(shapes);
}

TEST_HARNESS_MAIN
