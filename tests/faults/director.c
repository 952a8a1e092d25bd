// SPDX-License-Identifier: GPL-2.0-only
/* Deciding when faults happen, and counting them. The two sides' directors know nothing of each other. */
#include <stdio.h>

#include "faults/actor.h"

static const char *const fault_names[FAULT_KINDS] = {
	[FAULT_CANCEL] = "cancel",
	[FAULT_DEADLINE] = "deadline",
	[FAULT_RELEASE] = "release",
	[FAULT_ABORT] = "abort",
	[FAULT_CLEANUP] = "clean-up",
	[FAULT_CLOSE_PEER] = "close-peer",
	[FAULT_CLOSE_NODE] = "close-node",
	[FAULT_RESET] = "reset",
	[FAULT_STOP] = "stop",
	[FAULT_KILL] = "kill",
	[FAULT_CUT] = "cut",
	[FAULT_PACKET_LOSS] = "packet-loss",
};

static const char *const seen_names[SEEN_KINDS] = {
	[SEEN_OPERATIONS] = "operations",
	[SEEN_FAILURES] = "failed",
	[SEEN_LOSSES] = "peers lost",
	[SEEN_AUDITS] = "audits",
	[SEEN_CALLBACKS] = "called back",
	[SEEN_QUEUED] = "queued",
	[SEEN_FROM_ANY] = "received from any peer",
	[SEEN_FETCHED] = "fetched",
	[SEEN_SLICED] = "fetched in part",
	[SEEN_INTERRUPTED] = "fetches interrupted",
	[SEEN_LEASES_ENDED] = "leases ended",
	[SEEN_REWRITTEN] = "updates in place",
	[SEEN_AFTER_STREAM] = "succeeded after a stream's work",
	[SEEN_ENDED_BEFORE_STREAM] = "ended before it",
	[SEEN_BUNDLES] = "bundles received in place",
	[SEEN_BUNDLES_ALLOCATED] = "bundles allocated",
	[SEEN_BUNDLES_FROM_ANY] = "bundles from any peer",
	[SEEN_BUNDLES_REUSED] = "bundles used again",
	[SEEN_BUNDLES_GIVEN_BACK] = "bundles given back",
	[SEEN_BUNDLE_BLOCKS] = "bundles into blocks",
	[SEEN_REORDERED] = "bundles in another order",
	[SEEN_TIED] = "bundles with ties",
	[SEEN_PARTIAL] = "partial destinations",
	[SEEN_DIVERTED] = "diverted",
	[SEEN_PARTS_EARLY] = "parts in place early",
	[SEEN_PULLED] = "pulls of blocks",
	[SEEN_PULLED_LISTED] = "pulls of listed positions",
	[SEEN_PULLED_MEMBER] = "pulls of one member",
	[SEEN_OFFERS_SATISFIED] = "offers that had their readers",
	[SEEN_OFFERS_EXPIRED] = "offers that expired",
	[SEEN_READ] = "reads",
	[SEEN_WRITTEN] = "writes",
	[SEEN_NOTIFIED] = "notifications",
	[SEEN_REVOKED] = "accesses revoked under way",
	[SEEN_RANGES_REFUSED] = "ranges refused",
	[SEEN_GPU_DENSE] = "dense on a GPU",
	[SEEN_GPU_BLOCKS] = "blocks on a GPU",
	[SEEN_GPU_ALLOCATED] = "allocated on a GPU",
	[SEEN_GPU_FAILURES] = "failed on a GPU",
	[SEEN_STREAM_ORDERED] = "waited for by a stream",
	[SEEN_GPU_BUNDLES] = "bundles on a GPU",
	[SEEN_GPU_TABLES] = "tables of blocks",
	[SEEN_SEVERAL_PATHS] = "bundles by several paths",
	[SEEN_BORROWED] = "borrowed",
	[SEEN_BORROWS_REFUSED] = "borrows refused",
};

unsigned long board_faults(const struct board *board)
{
	unsigned long sum = 0;

	for (int i = 0; i < FAULT_KINDS; i++)
		sum += board->faults[i];
	return sum;
}

void board_print(const struct board *board, const char *whose)
{
	printf("# %s: %lu faults:", whose, board_faults(board));
	for (int i = 0; i < FAULT_KINDS; i++)
		if (board->faults[i])
			printf(" %s %lu", fault_names[i], board->faults[i]);
	printf("\n# %s: received:", whose);
	for (int i = 0; i < MAX_PATHS; i++)
		if (board->received_by[i])
			printf(" %s %lu", ferry_path_name(i), board->received_by[i]);
	printf("\n# %s:", whose);
	for (int i = 0; i < SEEN_KINDS; i++)
		printf("%s %lu %s", i ? "," : "", board->seen[i], seen_names[i]);
	printf("\n");
	fflush(stdout);
}

const char *board_unseen(const struct board *board, enum seen limit, bool with_gpu)
{
	for (enum seen what = 0; what < limit; what++)
		if (!board->seen[what] &&
		    (with_gpu || what < SEEN_GPU_DENSE || what >= SEEN_BORROWED))
			return seen_names[what];
	return NULL;
}

/* The actor notices a hang first, and says more about it, unless it hangs inside a call. */
static void pause_until(const struct side *side, uint64_t deadline)
{
	if (!ferry_time_left(deadline))
		world_fail("hang: side %d has stopped playing rounds", side->number);
	world_pause(side->pace_ns / 4);
}

static void inject(const struct side *side, enum fault fault, uint64_t *dice)
{
	uint64_t deadline = ferry_deadline(3 * side->patience_ns);
	uint64_t timeout_ns = side->node.peer_timeout_ns;
	/* A third outlast the peer timeout. The rest may or may not outlast the grace time. */
	uint64_t duration_ns = roll_one_in(dice, 3) ?
				       timeout_ns * 3 / 2 :
				       roll_scale(dice, timeout_ns / 100, timeout_ns);

	do {
		pause_until(side, deadline);
		world_pause(roll_below(dice, side->pace_ns));
	} while (!side->board->playing);
	world_inject(side, fault, duration_ns);
	side->board->faults[fault]++;
}

static void await_recovery(const struct side *side)
{
	struct board *board = side->board;
	/* The round under way may have been over already, so it proves nothing. */
	unsigned long enough = board->settled_rounds + 2;

	while (board->credit > 0 || board->settled_rounds < enough) {
		uint64_t deadline = ferry_deadline(3 * side->patience_ns);
		unsigned long seen = board->settled_rounds;

		while (board->settled_rounds == seen)
			pause_until(side, deadline);
	}
}

void direct(const struct side *side, uint64_t seed, unsigned long faults)
{
	struct board *board = side->board;
	uint64_t dice = seed;

	while (board_faults(board) < faults) {
		enum fault fault = FAULT_STOP + roll_below(&dice, FAULT_KINDS - FAULT_STOP);

		board->credit = 1 + roll_below(&dice, 4);
		if (side->faults & FAULT_BIT(fault))
			inject(side, fault, &dice);
		await_recovery(side);
	}
	board->finishing = true;
}
