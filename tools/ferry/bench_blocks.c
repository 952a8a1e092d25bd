// SPDX-License-Identifier: MIT
/* ferry bench blocks: every block of a pool, in a new random order at both ends each time. */
#include <stdlib.h>

#include <ferry/blocks.h>

#include "bench_rounds.h"
#include "cli.h"
#include "measure.h"

static void shuffle(int64_t *indices, size_t count, uint64_t seed)
{
	for (size_t i = 0; i < count; i++) {
		size_t other = random_word(seed, i) % (i + 1);

		indices[i] = other == i ? 0 : indices[other];
		indices[other] = i;
	}
}

/* The clock runs from the call to the completion. */
static enum ferry_code move_blocks(struct bench_end *end, const int64_t *indices,
				   struct bench_round *round, struct ferry_status *why)
{
	const struct slots *slots = end->leads ? &end->outgoing : &end->incoming;
	const int64_t shape[] = { end->plan.blocks, end->plan.bytes };
	const struct ferry_blocks blocks = { sizeof(blocks), 0, end->plan.blocks, indices };
	struct ferry_tensor pool = slots->first;
	struct channel *channel = end->channel;
	struct bench_clock start;
	enum ferry_code code;

	pool.rank = ARRAY_SIZE(shape);
	pool.shape = shape;
	/* One end may have slept in the first meeting. They leave the second together. */
	code = channel_exchange(channel, "shuffled", NULL, NULL, 0, why);
	if (!code)
		code = channel_exchange(channel, "awake", NULL, NULL, 0, why);
	if (code)
		return code;

	start = bench_clock_start();
	channel->data_options.blocks = &blocks;
	code = channel_post(channel, end->leads ? SENDING : RECEIVING, BENCH_DATA_KEY, &pool,
			    end->ops, why);
	channel->data_options.blocks = NULL;
	if (!code)
		code = bench_retire(end, end->ops, round, why);
	bench_clock_stop(start, round);
	return code;
}

enum ferry_code bench_blocks(struct bench_end *end, const struct bench_order *order,
			     struct bench_round *round, struct ferry_status *why)
{
	const size_t count = end->plan.blocks;
	int64_t *own = calloc(2 * count, sizeof(*own)), *leaders;
	uint64_t seed = end->leads ? order->leader_seed : order->follower_seed;
	enum ferry_code code = FERRY_OK;

	if (!own)
		return fail_errno(why, "cannot hold the indices");
	for (uint64_t i = 0; i < order->iterations && !code; i++) {
		shuffle(own, count, random_word(seed, i));
		code = move_blocks(end, own, round, why);
	}
	if (!code && !end->leads) {
		leaders = own + count;
		shuffle(leaders, count, random_word(order->leader_seed, order->iterations - 1));
		code = slots_expect_blocks(&end->incoming, count, leaders, own, why);
	}
	free(own);
	return code;
}
