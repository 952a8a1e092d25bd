/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A fault test has two sides. On each an actor moves tensors through the public interface, and a
 * director decides when something goes wrong. The same two run in the simulator and in real
 * processes; the world_ functions are what differs.
 */
#ifndef FERRY_FAULTS_ACTOR_H
#define FERRY_FAULTS_ACTOR_H

#include <ferry/ferry.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/status.h"
#include "standins/link/dice.h"

enum fault {
	/* The actor's own. Each counts only if it finds an operation pending. */
	FAULT_CANCEL,
	FAULT_DEADLINE,
	FAULT_RELEASE,
	FAULT_ABORT,
	FAULT_CLEANUP,
	FAULT_CLOSE_PEER,
	FAULT_CLOSE_NODE,
	FAULT_RESET,
	/* The director's. */
	FAULT_STOP,
	FAULT_KILL,
	FAULT_CUT,
	FAULT_PACKET_LOSS,
	FAULT_KINDS
};

#define FAULT_BIT(fault) (1u << (fault))
#define ALL_FAULTS (FAULT_BIT(FAULT_KINDS) - 1)
/* Those that give no reason to lose the peer. */
#define GENTLE_FAULTS (FAULT_BIT(FAULT_CLOSE_PEER) - 1)

#define MAX_PATHS 32

/* What a director and its actor share. It outlives an actor that is killed. */
struct board {
	atomic_long credit; /* how many faults the actor is to cause */
	atomic_bool playing, finishing;
	atomic_bool must_reopen; /* the node is as good as dead */

	atomic_ulong faults[FAULT_KINDS];
	atomic_ulong received_by[MAX_PATHS];
	atomic_ulong operations, failures, settled_rounds, losses, audits;
	atomic_ulong received_from_any, fetched, sliced, interrupted, leases_ended, rewritten;
};

struct side {
	int number; /* 0 listens and 1 dials */
	const char *address;
	struct ferry_node_options node;
	unsigned int faults; /* a FAULT_BIT for each kind */
	size_t max_bytes;
	uint64_t pace_ns; /* about how long a round lasts */
	uint64_t patience_ns; /* whatever takes longer hangs */
	struct board *board;
};

/* actor.c. Returns once both directors have finished. */
void act(const struct side *side, uint64_t seed);

/* director.c. Causes at least @count faults, and waits for a settled round after each batch. */
void direct(const struct side *side, uint64_t seed, unsigned long count);
unsigned long board_faults(const struct board *board);
void board_print(const struct board *board, const char *whose);

FERRY_PRINTF(1) _Noreturn void world_fail(const char *format, ...);
void world_pause(uint64_t ns);
/* Breaks one of the actor's connections. */
void world_reset(uint64_t *dice);
/* Causes one of the director's faults, and returns when it is over. */
void world_inject(const struct side *side, enum fault fault, uint64_t duration_ns);
/* The actor holds nothing of Ferry's now, so whatever is left has leaked. */
void world_check_leaks(void);

#endif
