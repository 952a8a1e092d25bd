// SPDX-License-Identifier: GPL-2.0-only
/* Memory that its owner frees or moves under an operation is not used, and is no success. */
#include "support/node/linked.h"

#include <stdatomic.h>
#include <sys/mman.h>

#include "support/node/published.h"

/* The memory counts as intact for this many more checks. */
static bool lasts(void *checks)
{
	return atomic_fetch_sub((atomic_int *)checks, 1) > 0;
}

#define MOVABLE(checks) OPTIONS(.intact = lasts, .context = (checks))
#define MANY (1 << 30)
#define SMALL_COPY (64 * KIB)

/* Touching it is a crash. */
static void make_inaccessible(atomic_int *checks, void *data)
{
	*checks = 0;
	mprotect(data, LARGE, PROT_NONE);
}

static void *map_pages(void)
{
	return mmap(NULL, LARGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

TEST_F(linked, a_source_that_goes_while_it_waits_is_never_read)
{
	void *data = map_pages(), *into = pattern_new(LARGE, 5);
	atomic_int checks = MANY;
	struct ferry_op *send = post_send(self->to_b, "x", VECTOR(data, LARGE), MOVABLE(&checks));

	publish(self->nodes.a, "w", 1, VECTOR(data, LARGE), MOVABLE(&checks));
	SYNC();
	make_inaccessible(&checks, data);
	EXPECT_OUTCOME(FERRY_FAILED_PRECONDITION,
		       post_recv(self->to_a, "x", VECTOR(into, LARGE), NULL));
	EXPECT_TOLD("freed, resized or moved");
	EXPECT_OUTCOME(FERRY_FAILED_PRECONDITION, send);
	EXPECT_OUTCOME(FERRY_FAILED_PRECONDITION,
		       fetch(self->to_a, "w", NULL, VECTOR(into, LARGE), NULL));
	EXPECT_OUTCOME(FERRY_FAILED_PRECONDITION,
		       post_send(self->to_b, "x", VECTOR(data, SMALL), MOVABLE(&checks)));
	EXPECT_TRUE(pattern_holds(into, LARGE, 5));
}

TEST_F(linked, a_destination_that_goes_while_it_waits_is_never_written_and_leaves_the_send)
{
	for_both_sizes(bytes) {
		for (int from_any = 0; from_any < 2; from_any++) {
			struct ferry_tensor *into = VECTOR(map_pages(), bytes);
			atomic_int checks = MANY;
			struct ferry_op *op =
				from_any ?
					post_recv_any(self->nodes.b, "x", into, MOVABLE(&checks)) :
					post_recv(self->to_a, "x", into, MOVABLE(&checks));

			SYNC();
			make_inaccessible(&checks, into->data);
			post_send(self->to_b, "x", VECTOR(pattern_new(bytes, 1), bytes), NULL);
			EXPECT_OUTCOME(FERRY_FAILED_PRECONDITION, op);
			op = post_recv(self->to_a, "x", NULL, NULL);
			EXPECT_TRUE(pattern_holds(result_of(op).tensor.data, bytes, 1));
		}
	}
}

/* Each try lets the memory last for one check more, until it outlasts the transfer. */
TEST_F(linked, memory_that_goes_at_any_check_fails_both_ends_or_leaves_the_send)
{
	for (uint64_t step = 0, at_sender = 0; at_sender < 2; at_sender++) {
		enum ferry_code code = FERRY_UNKNOWN;

		for (int allowed = 0; code; allowed += 1 + allowed / 8, step++) {
			struct ferry_op_options plain = { sizeof(plain), step }, movable = plain;
			atomic_int checks = allowed;
			struct ferry_op *send, *recv;

			movable.intact = lasts;
			movable.context = &checks;
			send = post_send(self->to_b, "x", VECTOR(pattern_new(LARGE, 1), LARGE),
					 at_sender ? &movable : &plain);
			recv = post_recv(self->to_a, "x", VECTOR(pattern_new(LARGE, 0), LARGE),
					 at_sender ? &plain : &movable);
			code = outcome(at_sender ? send : recv);
			EXPECT_EQ(checks < 0 ? FERRY_FAILED_PRECONDITION : FERRY_OK, code);
			SYNC();
			ferry_op_cancel(at_sender ? recv : send);
			EXPECT_EQ(!code, !outcome(at_sender ? recv : send));
		}
	}
}

/* The two ends are ordered by their messages, which ThreadSanitizer does not see. */
__attribute__((no_sanitize("thread"))) static bool lasts_until_it_has_landed(void *destination)
{
	return !((const char *)destination)[SMALL_COPY - 1];
}

TEST(a_pull_has_its_source_checked_after_the_last_byte)
{
	char *source = memset(pattern_new(SMALL_COPY, 0), 1, SMALL_COPY),
	     *into = pattern_new(SMALL_COPY, 0);
	struct nodes nodes;

	ASSERT_OK(nodes_open(&nodes, NULL));
	post_send(nodes.to_b, "x", VECTOR(source, SMALL_COPY),
		  OPTIONS(.intact = lasts_until_it_has_landed, .context = into));
	EXPECT_OUTCOME(FERRY_FAILED_PRECONDITION,
		       post_recv(nodes.to_a, "x", VECTOR(into, SMALL_COPY), NULL));
	EXPECT_EQ(1, into[SMALL_COPY - 1]);
	nodes_close(&nodes);
}

TEST_HARNESS_MAIN
