// SPDX-License-Identifier: GPL-2.0-only
/* Every allocation and thread of a busy connection is refused in turn, and the peer stays. */
#include "support/node/linked.h"

#include <errno.h>
#include <stdatomic.h>

#include "support/node/published.h"
#include "support/node/scarcity.h"

#define REFUSED_IN_A_ROW 3
#define SENDS 12
#define MEDIUM (8 * KIB)
#define NEVER (1L << 40)

/* Counts down. Those calls fail that take it to just below zero. */
static atomic_long until_refusal = NEVER;

static bool is_refused(const char *call)
{
	long left = --until_refusal;

	if (left >= 0 || left < -REFUSED_IN_A_ROW)
		return false;
	errno = ENOMEM;
	return true;
}

struct traffic {
	void *source, *shareable;
	struct ferry_op *sends[SENDS];
};

static size_t size_of(unsigned int send)
{
	return send % 3 == 2 ? LARGE : send % 3 ? MEDIUM : SMALL;
}

static bool is_shortage(enum ferry_code code)
{
	return code == FERRY_RESOURCE_EXHAUSTED;
}

/* Returns whether it has the published bytes, or has failed for the shortage. */
static bool fetched(struct ferry_op *op, size_t bytes, size_t stride, const char *source)
{
	struct ferry_result result = result_of(op);
	const char *data = result.tensor.data;

	if (!data)
		return is_shortage(outcome(op));
	for (size_t i = 0; i < bytes; i++)
		if (data[i] != source[i * stride])
			return false;
	return result.bytes == bytes;
}

static bool post_all(struct nodes *nodes, struct traffic *traffic)
{
	static const struct ferry_status on_purpose = { FERRY_ABORTED, .message = "on purpose" };
	struct ferry_tensor every_other = *VECTOR(traffic->source, 0);
	struct ferry_op *whole, *gaps;

	every_other.shape = INDICES(LARGE / 2);
	every_other.strides = INDICES(2);
	for (unsigned int i = 0; i < SENDS; i++)
		traffic->sends[i] =
			post_send(nodes->to_b, "x",
				  VECTOR(i % 2 ? traffic->source : traffic->shareable, size_of(i)),
				  OPTIONS(.step = i, .note = "note", .note_bytes = 4));
	whole = publish(nodes->a, "w", 1, VECTOR(traffic->shareable, LARGE),
			OPTIONS(.flags = FERRY_OP_LEND));
	gaps = publish(nodes->a, "gaps", 1, &every_other, NULL);
	ferry_step_abort(nodes->a, SENDS, &on_purpose, NULL);
	if (gaps &&
	    !fetched(fetch(nodes->to_a, "gaps", NULL, NULL, NULL), LARGE / 2, 2, traffic->source))
		return false;
	if (!whole)
		return true;
	/* Only some transports lend. */
	outcome(borrow(nodes->to_a, "w", NULL));
	return fetched(fetch(nodes->to_a, "w", NULL, NULL, NULL), LARGE, 1, traffic->source);
}

/* Returns whether it came whole, or else its send has failed. */
static bool receive(struct nodes *nodes, struct ferry_op *send, unsigned int number)
{
	struct ferry_result result = { sizeof(result) };

	while (send && !(ferry_op_done(send) && ferry_op_wait(send, 0, NULL))) {
		const struct ferry_op_options *options = OPTIONS(.step = number);
		struct ferry_op *op = number % 4 ? post_recv(nodes->to_a, "x", NULL, options) :
						   post_recv_any(nodes->b, "", NULL, options);

		while (op && ferry_op_wait(op, NS_PER_MS, NULL) && !ferry_op_done(op) &&
		       !(ferry_op_done(send) && ferry_op_wait(send, 0, NULL)))
			;
		if (op && !ferry_op_result(op, &result, NULL))
			return !outcome(send) &&
			       pattern_holds(result.tensor.data, size_of(number), 1);
		if (ferry_peer_check(nodes->to_a, &last))
			return false;
	}
	return !send || is_shortage(outcome(send));
}

TEST_F(linked, a_shortage_fails_at_most_the_operation_that_meets_it)
{
	struct traffic traffic = { pattern_new(LARGE, 1), pattern_alloc(LARGE, 1) };
	long calls = 0, left;

	do {
		struct nodes nodes;

		ASSERT_OK(nodes_open(&nodes, NODE_OPTIONS(.transport = variant->transport)));
		if (!variant->one_process)
			nodes_act_apart(&nodes);
		ASSERT_TRUE(nodes_sync(&nodes));
		until_refusal = calls;
		ASSERT_TRUE(post_all(&nodes, &traffic))
		TH_LOG("from call %ld: %s", calls, last.message);
		for (unsigned int i = 0; i < SENDS; i++) {
			ASSERT_TRUE(receive(&nodes, traffic.sends[i], i))
			TH_LOG("from call %ld, send %u: %s", calls, i, last.message);
		}
		left = atomic_exchange(&until_refusal, NEVER);
		ASSERT_TRUE(nodes_sync(&nodes)) TH_LOG("from call %ld: %s", calls, last.message);
		nodes_close(&nodes);
		calls += REFUSED_IN_A_ROW - 1;
	} while (left < 0);
	EXPECT_GT(calls, 50);
	ferry_free(traffic.shareable);
}

TEST_HARNESS_MAIN
