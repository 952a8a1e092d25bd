// SPDX-License-Identifier: GPL-2.0-only
/* Which send meets which receive, and what arrives, on every transport. */
#include "support/node/linked.h"

#include <pthread.h>

TEST_F(linked, a_send_waits_for_its_receive)
{
	for_both_sizes(bytes) {
		char *to = pattern_new(bytes, 0);
		struct ferry_op *send =
			post_send(self->to_b, "x", VECTOR(pattern_new(bytes, 1), bytes), NULL);

		SYNC();
		EXPECT_EQ(bytes == SMALL, ferry_op_done(send));
		EXPECT_DONE(post_recv(self->to_a, "x", VECTOR(to, bytes), NULL));
		EXPECT_DONE(send);
		EXPECT_TRUE(pattern_holds(to, bytes, 1));
	}
}

TEST_F(linked, a_receive_waits_for_its_send)
{
	for_both_sizes(bytes) {
		char *to = pattern_new(bytes, 0);
		struct ferry_op *recv = post_recv(self->to_a, "x", VECTOR(to, bytes), NULL);

		SYNC();
		EXPECT_FALSE(ferry_op_done(recv));
		EXPECT_DONE(post_send(self->to_b, "x", VECTOR(pattern_new(bytes, 1), bytes), NULL));
		EXPECT_DONE(recv);
		EXPECT_TRUE(pattern_holds(to, bytes, 1));
	}
}

TEST_F(linked, a_value_is_relayed_back_under_another_key)
{
	char *relay = pattern_new(LARGE, 0), *back = pattern_new(LARGE, 0);
	struct ferry_op *pong = post_recv(self->to_b, "pong", VECTOR(back, LARGE), NULL);

	post_send(self->to_b, "ping", VECTOR(pattern_new(LARGE, 7), LARGE), NULL);
	EXPECT_DONE(post_recv(self->to_a, "ping", VECTOR(relay, LARGE), NULL));
	EXPECT_DONE(post_send(self->to_a, "pong", VECTOR(relay, LARGE), NULL));
	EXPECT_DONE(pong);
	EXPECT_TRUE(pattern_holds(back, LARGE, 7));
}

TEST_F(linked, every_size_arrives_and_nothing_around_it_is_written)
{
	static const size_t sizes[] = { 1,     4095,   4097,   16384,	   16385,
					32769, 131073, 524288, 9 * MIB + 1 };
	const size_t margin = 67;

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		size_t bytes = sizes[i];
		char *to = (char *)pattern_new(bytes + 2 * margin, 0) + margin;
		struct ferry_op *send =
			post_send(self->to_b, "x", VECTOR(pattern_new(bytes, i + 1), bytes), NULL);

		EXPECT_EQ(bytes,
			  result_of(post_recv(self->to_a, "x", VECTOR(to, bytes), NULL)).bytes);
		EXPECT_EQ(bytes, result_of(send).bytes);
		EXPECT_TRUE(pattern_holds(to, bytes, i + 1));
		EXPECT_TRUE(pattern_holds(to - margin, margin, 0) &&
			    pattern_holds(to + bytes, margin, 0));
	}
}

static size_t size_of_repeat(unsigned int number)
{
	return number % 3 ? SMALL : 40 * KIB;
}

TEST_F(linked, repeats_on_a_key_queue_in_order)
{
	struct ferry_op *receives[100];
	char *to[100];

	for (unsigned int i = 0; i < 100; i++)
		to[i] = pattern_new(size_of_repeat(i), 0);
	for (unsigned int i = 0; i < 50; i++)
		receives[i] = post_recv(self->to_a, "x", VECTOR(to[i], size_of_repeat(i)), NULL);
	for (unsigned int i = 0; i < 100; i++)
		post_send(self->to_b, "x",
			  VECTOR(pattern_new(size_of_repeat(i), i + 1), size_of_repeat(i)), NULL);
	for (unsigned int i = 50; i < 100; i++)
		receives[i] = post_recv(self->to_a, "x", VECTOR(to[i], size_of_repeat(i)), NULL);
	for (unsigned int i = 0; i < 100; i++) {
		EXPECT_DONE(receives[i]);
		EXPECT_TRUE(pattern_holds(to[i], size_of_repeat(i), i + 1));
	}
}

TEST_F(linked, steps_and_directions_keep_a_key_apart)
{
	char *to = pattern_new(SMALL, 0);

	post_send(self->to_b, "x", VECTOR(pattern_new(SMALL, 1), SMALL), OPTIONS(.step = 1));
	post_send(self->to_b, "x", VECTOR(pattern_new(SMALL, 2), SMALL), OPTIONS(.step = 2));
	post_send(self->to_a, "x", VECTOR(pattern_new(SMALL, 3), SMALL), OPTIONS(.step = 2));
	EXPECT_DONE(post_recv(self->to_a, "x", VECTOR(to, SMALL), OPTIONS(.step = 2)));
	EXPECT_TRUE(pattern_holds(to, SMALL, 2));
	EXPECT_DONE(post_recv(self->to_b, "x", VECTOR(to, SMALL), OPTIONS(.step = 2)));
	EXPECT_TRUE(pattern_holds(to, SMALL, 3));
	EXPECT_DONE(post_recv(self->to_a, "x", VECTOR(to, SMALL), OPTIONS(.step = 1)));
	EXPECT_TRUE(pattern_holds(to, SMALL, 1));
}

#define THREADS 16
#define KEYS 1000

struct mover {
	pthread_t thread;
	struct ferry_peer *peer;
	unsigned int number, right;
};

/* Half the threads send and half receive, each with a share of the keys. */
static void *move_keys(void *argument)
{
	struct mover *mover = argument;
	unsigned int seed = mover->number;
	bool sends = mover->number % 2;
	char key[16], *data = pattern_new(40 * KIB, 0);

	for (unsigned int i = mover->number / 2; i < KEYS; i += THREADS / 2) {
		size_t bytes = i % 5 ? SMALL : 40 * KIB;
		struct ferry_op *op;

		snprintf(key, sizeof(key), "key%u", i);
		usleep(rand_r(&seed) % 200);
		pattern_fill(data, bytes, sends ? i + 1 : 0);
		op = (sends ? post_send : post_recv)(mover->peer, key, VECTOR(data, bytes), NULL);
		mover->right += !outcome(op) && pattern_holds(data, bytes, i + 1);
		ferry_op_release(op);
	}
	return NULL;
}

TEST_F_TIMEOUT(linked, sixteen_threads_move_a_thousand_keys, 120)
{
	struct mover movers[THREADS];
	unsigned int right = 0;

	for (unsigned int i = 0; i < THREADS; i++) {
		movers[i] = (struct mover){ .peer = i % 2 ? self->to_b : self->to_a, .number = i };
		ASSERT_EQ(0, pthread_create(&movers[i].thread, NULL, move_keys, &movers[i]));
	}
	for (unsigned int i = 0; i < THREADS; i++) {
		pthread_join(movers[i].thread, NULL);
		right += movers[i].right;
	}
	EXPECT_EQ(2 * KEYS, right);
}

TEST_F_TIMEOUT(linked, ten_thousand_receives_wait_at_once, 120)
{
	static struct ferry_op *receives[10000];
	static uint32_t values[ARRAY_SIZE(receives)];
	unsigned int right = 0;
	char key[16];

	for (uint32_t i = 0; i < ARRAY_SIZE(receives); i++) {
		snprintf(key, sizeof(key), "key%u", i);
		receives[i] = post_recv(self->to_a, key, VECTOR(&values[i], sizeof(i)), NULL);
	}
	for (uint32_t i = ARRAY_SIZE(receives); i--;) {
		snprintf(key, sizeof(key), "key%u", i);
		ferry_op_release(post_send(self->to_b, key, VECTOR(&i, sizeof(i)), NULL));
	}
	for (uint32_t i = 0; i < ARRAY_SIZE(receives); i++)
		right += !outcome(receives[i]) && values[i] == i;
	EXPECT_EQ(ARRAY_SIZE(receives), right);
}

TEST_F_TIMEOUT(linked, a_slow_receiver_holds_only_its_credit, 120)
{
	static struct ferry_op *sends[2000];
	const size_t bytes = 4000;
	char *to = pattern_new(bytes, 0);
	size_t held = 0, right = 0;

	for (unsigned int i = 0; i < ARRAY_SIZE(sends); i++)
		sends[i] =
			post_send(self->to_b, "x", VECTOR(pattern_new(bytes, i + 1), bytes), NULL);
	SYNC();
	for (unsigned int i = 0; i < ARRAY_SIZE(sends); i++)
		held += ferry_op_done(sends[i]) ? bytes : 0;
	EXPECT_LE(held, 4 * MIB);
	EXPECT_GT(held, 3 * MIB);
	EXPECT_OUTCOME(FERRY_FAILED_PRECONDITION, post_send(self->to_b, "y", VECTOR(to, bytes),
							    OPTIONS(.path = FERRY_PATH_INLINE)));
	EXPECT_TOLD("credit");

	for (unsigned int i = 0; i < ARRAY_SIZE(sends); i++)
		right += !outcome(post_recv(self->to_a, "x", VECTOR(to, bytes), NULL)) &&
			 pattern_holds(to, bytes, i + 1) && !outcome(sends[i]);
	EXPECT_EQ(ARRAY_SIZE(sends), right);
	SYNC();
	EXPECT_EQ(FERRY_PATH_INLINE,
		  result_of(post_send(self->to_b, "x", VECTOR(to, bytes), NULL)).path);
}

TEST_HARNESS_MAIN
