// SPDX-License-Identifier: GPL-2.0-only
/*
 * simulate FAULTS [SEED]: the fault test on the simulated network. It runs episodes with the seeds
 * from SEED on, each with two new nodes, until there have been that many faults.
 */
#include <inttypes.h>
#include <malloc.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "faults/actor.h"
#include "faults/census.h"
#include "rendezvous/peer.h"
#include "standins/link/link.h"

#define FAULTS_PER_SIDE 15

struct player {
	struct side side;
	struct board board;
	struct sim_process process;
};

static struct player players[2];

void world_fail(const char *format, ...)
{
	char message[1024];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(message, sizeof(message), format, arguments);
	va_end(arguments);
	sim_fail("%s", message);
}

/* A heartbeat, or the actor's next call, would end such a sleep and hide that a wake-up was lost. */
static void check_nothing_can_move(struct ferry_loop *loop)
{
	struct ferry_node *node = container_of(loop, struct ferry_node, loop);
	struct ferry_peer *peer;

	if (loop->kicked || sim_links_ready(loop, false))
		return;
	ferry_list_for_each(peer, &node->peers, in_node)
		if (ferry_route_advance(&peer->route))
			sim_fail("lost wake-up: a node sleeps with work to do");
}

void world_pause(uint64_t ns)
{
	struct sim_process *process = sim_current_process();
	struct ferry_node *node = process ? process->node : NULL;

	if (node && node->progress.sleeper)
		check_nothing_can_move(&node->loop);
	sim_sleep(ns);
}

void world_reset(uint64_t *dice)
{
	sim_links_reset();
}

void world_inject(const struct side *side, enum fault fault, uint64_t duration_ns)
{
	uint64_t until = ferry_deadline(duration_ns);

	if (fault == FAULT_CUT)
		sim_network.cut_until = MAX(sim_network.cut_until, until);
	else
		players[side->number].process.stopped_until = until;
	if (fault == FAULT_KILL) {
		side->board->must_reopen = true;
		sim_links_reset();
	}
	sim_sleep(duration_ns);
}

/* The other side shares this process, so leaks are looked for between episodes. */
void world_check_leaks(void)
{
}

static void *run_actor(void *side)
{
	act(side, roll(&sim_dice));
	return NULL;
}

static void *run_director(void *side)
{
	direct(side, roll(&sim_dice), FAULTS_PER_SIDE);
	return NULL;
}

static void *start_episode(void *unused)
{
	/* Then the timeouts are long, and nothing excuses the loss of a peer. */
	bool gentle = roll_one_in(&sim_dice, 3);

	/* When the library looks for the module again must not depend on the episode before. */
	ferry_module_check(NULL);
	sim_network = (struct sim_network){ .before_sleep = check_nothing_can_move };
	sim_network.writes_unseen = !roll_one_in(&sim_dice, 3);
	/* The large limit lets a round run out of credit, and the small ones make staging wrap. */
	sim_network.inline_limit = roll_one_in(&sim_dice, 6) ? 192 * KIB : 4 * KIB;
	sim_network.memlock_limit = roll_one_in(&sim_dice, 4) ? SIZE_MAX : 8 * MIB;
	for (int i = 0; i < 2; i++) {
		struct player *player = &players[i];

		memset(player, 0, sizeof(*player));
		player->side = (struct side){
			.number = i,
			.address = "simulated",
			.node = { sizeof(player->side.node), .copy_threads = 1,
				  .flags = roll_one_in(&sim_dice, 6) ? FERRY_NODE_FORCE_COPY : 0,
				  .peer_timeout_ns = gentle ? 60 * NS_PER_S : 100 * NS_PER_MS,
				  .grace_ns = gentle ? 60 * NS_PER_S : 30 * NS_PER_MS },
			.faults =
				gentle ? GENTLE_FAULTS : ALL_FAULTS & ~FAULT_BIT(FAULT_PACKET_LOSS),
			.max_bytes = MIB,
			.pace_ns = 2 * NS_PER_MS,
			.patience_ns = 5 * NS_PER_S,
			.board = &player->board,
		};
		sim_spawn(&player->process, run_actor, &player->side);
		sim_spawn(NULL, run_director, &player->side);
	}
	return NULL;
}

static void add_board(struct board *sum, const struct board *board)
{
	for (int i = 0; i < FAULT_KINDS; i++)
		sum->faults[i] += board->faults[i];
	for (int i = 0; i < MAX_PATHS; i++)
		sum->received_by[i] += board->received_by[i];
	sum->operations += board->operations;
	sum->failures += board->failures;
	sum->losses += board->losses;
	sum->audits += board->audits;
	sum->received_from_any += board->received_from_any;
	sum->fetched += board->fetched;
	sum->sliced += board->sliced;
	sum->interrupted += board->interrupted;
	sum->leases_ended += board->leases_ended;
	sum->rewritten += board->rewritten;
}

/* Returns a number that depends on everything that happened. */
static uint64_t run_episode(uint64_t seed, struct board *sum)
{
	const char *leak;

	sim_run(seed, start_episode, NULL);
	add_board(sum, &players[0].board);
	add_board(sum, &players[1].board);
	leak = census_take();
	if (leak)
		sim_fail("leak: %s", leak);
	return sim_dice ^ ferry_now();
}

static bool covers_everything(const struct board *sum)
{
	static const enum ferry_path paths[] = { FERRY_PATH_INLINE, FERRY_PATH_VERBS,
						 FERRY_PATH_VERBS_STAGED, FERRY_PATH_TCP };
	bool all = sum->losses && ferry_counter_read(FERRY_COUNTER_EARLY_GRANTS_USED);

	all &= sum->received_from_any && sum->sliced && sum->fetched > sum->sliced &&
	       sum->interrupted && sum->leases_ended && sum->rewritten;
	for (int i = 0; i < FAULT_PACKET_LOSS; i++)
		all &= sum->faults[i] > 0;
	for (size_t i = 0; i < ARRAY_SIZE(paths); i++)
		all &= sum->received_by[paths[i]] > 0;
	return all;
}

int main(int argc, char **argv)
{
	unsigned long count = argc > 1 ? strtoul(argv[1], NULL, 0) : 0;
	uint64_t first = argc > 2 ? strtoull(argv[2], NULL, 0) : 1, seed = first, trace;
	static struct board sum, again;
	bool repeats, covers;

	if (!count || argc > 3) {
		fprintf(stderr, "usage: %s FAULTS [SEED]\n", argv[0]);
		return 2;
	}
	printf("1..%d\n", count < 1000 ? 2 : 3);
	/* Faulting in fresh pages for each buffer would take most of the time. */
	mallopt(M_MMAP_THRESHOLD, 16 * MIB);
	mallopt(M_TRIM_THRESHOLD, 256 * MIB);
	census_begin();
	trace = run_episode(seed++, &sum);
	while (board_faults(&sum) < count)
		run_episode(seed++, &sum);
	board_print(&sum, "simulated");
	printf("ok 1 - the promises hold for the seeds %" PRIu64 " to %" PRIu64 "\n", first,
	       seed - 1);
	repeats = run_episode(first, &again) == trace;
	printf("%sok 2 - a seed repeats exactly\n", repeats ? "" : "not ");
	if (count < 1000)
		return !repeats;
	covers = covers_everything(&sum);
	printf("%sok 3 - every kind of fault and path came up\n", covers ? "" : "not ");
	return !repeats || !covers;
}
