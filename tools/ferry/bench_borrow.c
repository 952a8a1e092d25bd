// SPDX-License-Identifier: MIT
/* ferry bench borrow: the follower publishes a tensor, which the leader borrows again and again. */
#include <ferry/publish.h>

#include "bench_rounds.h"
#include "cli.h"

#define VERSION 1

static enum ferry_code borrow(struct bench_end *end, struct ferry_op **op, struct ferry_status *why)
{
	const struct ferry_selection selection = { sizeof(selection), .flags = FERRY_SELECT_WAIT };

	return ferry_borrow(end->channel->peer, BENCH_DATA_KEY, &selection, NULL, op, why);
}

/* Reads every byte of a first borrow, which stands for all rounds. */
static enum ferry_code map(struct bench_end *end, uint64_t seed, struct ferry_status *why)
{
	struct ferry_result result = { .size = sizeof(result) };
	struct slots borrowed = { .view = end->view, .count = 1, .bytes = end->plan.bytes };
	enum ferry_code code = borrow(end, &end->standing, why);

	if (!code)
		code = channel_wait(end->channel, end->standing, why);
	if (!code)
		code = ferry_op_result(end->standing, &result, why);
	if (code)
		return code;
	if (result.bytes != borrowed.bytes)
		return fail(why, FERRY_DATA_LOSS, "borrowed %zu bytes in place of %zu",
			    result.bytes, borrowed.bytes);
	borrowed.data = result.tensor.data;
	return slots_check(&borrowed, seed, 1, why);
}

static enum ferry_code publish(struct bench_end *end, uint64_t seed, struct ferry_status *why)
{
	const struct ferry_op_options lent = { sizeof(lent), .flags = FERRY_OP_LEND };

	return slots_fill(&end->outgoing, seed, why) ?:
		       ferry_publish(end->channel->node, BENCH_DATA_KEY, VERSION,
				     &end->outgoing.first, &lent, &end->standing, why);
}

enum ferry_code bench_borrow_prepare(struct bench_end *end, const struct bench_order *order,
				     struct ferry_status *why)
{
	/* What has been borrowed can never be written again, so all rounds share it. */
	if (end->standing)
		return FERRY_OK;
	return (end->leads ? map : publish)(end, order->follower_seed, why);
}

enum ferry_code bench_borrow(struct bench_end *end, const struct bench_order *order,
			     struct bench_round *round, struct ferry_status *why)
{
	enum ferry_code code = FERRY_OK;

	if (!end->leads)
		return channel_get(end->channel, "done", NULL, 0, why);
	for (uint64_t left = order->iterations; left && !code; left--)
		code = borrow(end, end->ops, why) ?:
			       bench_retire(end, end->ops, left > 1 ? NULL : round, why);
	return code ?: channel_put(end->channel, "done", NULL, 0, why);
}
