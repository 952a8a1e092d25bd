// SPDX-License-Identifier: GPL-2.0-only
/* In the steady state a transfer allocates nothing. The linker sends the library's calls here. */
#include "support/node/linked.h"
#include "support/node/views.h"

#include <stdatomic.h>

static atomic_uint allocations;

#define COUNTED(name, parameters, arguments)    \
	void *__real_##name parameters;         \
	void *__wrap_##name parameters          \
	{                                       \
		allocations++;                  \
		return __real_##name arguments; \
	}

/* NOLINTBEGIN(bugprone-macro-parentheses) */
COUNTED(malloc, (size_t bytes), (bytes))
COUNTED(calloc, (size_t count, size_t bytes), (count, bytes))
COUNTED(realloc, (void *old, size_t bytes), (old, bytes))
COUNTED(mmap, (void *at, size_t bytes, int protection, int flags, int fd, off_t offset),
	(at, bytes, protection, flags, fd, offset))
/* NOLINTEND(bugprone-macro-parentheses) */

/* Each size in each order, with deadlines. */
static bool move_all(struct nodes *nodes, void *from, void *to)
{
	const struct ferry_op_options *options = OPTIONS(.timeout_ns = PATIENCE_NS);
	bool moved = true;

	for_both_sizes(bytes) {
		for (int send_first = 0; send_first < 2; send_first++) {
			struct ferry_op *send = NULL, *recv = NULL;

			if (send_first)
				send = post_send(nodes->to_b, "x", VECTOR(from, bytes), options);
			else
				recv = post_recv(nodes->to_a, "x", VECTOR(to, bytes), options);
			moved &= nodes_sync(nodes);
			send = send ? send :
				      post_send(nodes->to_b, "x", VECTOR(from, bytes), options);
			recv = recv ? recv :
				      post_recv(nodes->to_a, "x", VECTOR(to, bytes), options);
			moved &= !outcome(recv) && !outcome(send);
			ferry_op_release(send);
			ferry_op_release(recv);
		}
	}
	return moved;
}

/* In long runs and in short ones, which take other paths. */
static bool move_blocks(struct nodes *nodes, void *from, void *to)
{
	static const int64_t indices[] = { 9, 2, 30, 4, 17, 0 };
	const struct ferry_op_options *options = OPTIONS(.blocks = BLOCKS(1, 6, indices));
	bool moved = true;

	for (int64_t layers = 2; layers <= 32; layers *= 16) {
		int64_t block_bytes = 6 * KIB / layers;
		struct ferry_op *send =
			post_send(nodes->to_b, "x", POOL(from, layers, 32, block_bytes), options);
		struct ferry_op *recv =
			post_recv(nodes->to_a, "x", POOL(to, layers, 32, block_bytes), options);

		moved &= !outcome(recv) && !outcome(send);
		ferry_op_release(send);
		ferry_op_release(recv);
	}
	return moved;
}

TEST_F_TIMEOUT(linked, transfers_stop_allocating, 120)
{
	/* How many objects the pools need depends on timing, so they may grow now and then at first. */
	const int quiet_rounds_wanted = 10, most_rounds = 100;
	int quiet_rounds = 0;
	void *from, *to;

	ASSERT_OK(ferry_alloc(HOST, LARGE, &from, &last));
	ASSERT_OK(ferry_alloc(HOST, LARGE, &to, &last));
	EXPECT_TRUE(allocations > 0);
	for (int round = 0; round < most_rounds && quiet_rounds < quiet_rounds_wanted; round++) {
		allocations = 0;
		ASSERT_TRUE(move_all(&self->nodes, from, to));
		ASSERT_TRUE(move_blocks(&self->nodes, from, to));
		quiet_rounds = allocations ? 0 : quiet_rounds + 1;
	}
	EXPECT_EQ(quiet_rounds_wanted, quiet_rounds);
	ferry_free(from);
	ferry_free(to);
}

TEST_HARNESS_MAIN
