// SPDX-License-Identifier: GPL-2.0-only
/* Strided tensors and lists of blocks in host memory, on every transport. */
#include "support/node/linked.h"
#include "support/node/views.h"

#define ROUNDS 90

TEST_F_TIMEOUT(linked, random_views_arrive_as_a_plain_loop_would_copy_them, 300)
{
	/* Inline, in one piece, and on the copy threads or through several staging slots. */
	static const size_t sizes[] = { 300, 6 * KIB, 60 * KIB, 300 * KIB, 1300 * KIB };

	for (unsigned int seed = 0; seed < ROUNDS; seed++) {
		size_t bytes = sizes[seed % ARRAY_SIZE(sizes)];
		bool whole_rows = bytes > 32 * KIB && seed % 3;
		struct form form = form_at_random(seed, bytes, whole_rows ? KIB : 0);
		struct ferry_op *send = NULL, *recv;
		struct view from, to;

		ASSERT_TRUE(view_at_random(&from, form, seed / 5 % 2, false, whole_rows));
		ASSERT_TRUE(view_at_random(&to, form, seed / 10 % 2, true, whole_rows));
		if (seed % 4 < 2)
			send = post_send(self->to_b, "x", &from.tensor, &from.options);
		recv = post_recv(self->to_a, "x", &to.tensor, &to.options);
		if (seed % 4 >= 2) {
			SYNC();
			send = post_send(self->to_b, "x", &from.tensor, &from.options);
		}
		ASSERT_EQ(FERRY_OK, outcome(recv)) TH_LOG("seed %u: %s", seed, last.message);
		EXPECT_DONE(send);
		EXPECT_TRUE(view_has_received(&to, whole_rows))
		TH_LOG("seed %u, over %s", seed, ferry_path_name(result_of(recv).path));
		ferry_op_release(send);
		ferry_op_release(recv);
		view_free(&from);
		view_free(&to);
	}
}

TEST_HARNESS_MAIN
