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
	printf("\n# %s: %lu operations, %lu failed, %lu peers lost, %lu audits; received:", whose,
	       board->operations, board->failures, board->losses, board->audits);
	for (int i = 0; i < MAX_PATHS; i++)
		if (board->received_by[i])
			printf(" %s %lu", ferry_path_name(i), board->received_by[i]);
	printf("\n# %s: %lu received from any peer, %lu fetched, %lu of those in part, %lu fetches interrupted, %lu leases ended, %lu updates in place\n",
	       whose, board->received_from_any, board->fetched, board->sliced, board->interrupted,
	       board->leases_ended, board->rewritten);
	fflush(stdout);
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

void direct(const struct side *side, uint64_t seed, unsigned long count)
{
	struct board *board = side->board;
	uint64_t dice = seed;

	while (board_faults(board) < count) {
		enum fault fault = FAULT_STOP + roll_below(&dice, FAULT_KINDS - FAULT_STOP);

		board->credit = 1 + roll_below(&dice, 4);
		if (side->faults & FAULT_BIT(fault))
			inject(side, fault, &dice);
		await_recovery(side);
	}
	board->finishing = true;
}
