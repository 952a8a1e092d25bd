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

/* What is counted, to show that a run has met it. director.c has the words for each. */
enum seen {
	SEEN_OPERATIONS,
	SEEN_FAILURES,
	SEEN_LOSSES,
	SEEN_AUDITS,
	SEEN_CALLBACKS,
	SEEN_QUEUED,
	SEEN_FROM_ANY,
	SEEN_FETCHED,
	SEEN_SLICED,
	SEEN_INTERRUPTED,
	SEEN_LEASES_ENDED,
	SEEN_REWRITTEN,
	SEEN_AFTER_STREAM,
	SEEN_ENDED_BEFORE_STREAM,
	SEEN_BUNDLES,
	SEEN_BUNDLES_ALLOCATED,
	SEEN_BUNDLES_FROM_ANY,
	SEEN_BUNDLES_REUSED,
	SEEN_BUNDLES_GIVEN_BACK,
	SEEN_BUNDLE_BLOCKS,
	SEEN_REORDERED,
	SEEN_TIED,
	SEEN_PARTIAL,
	SEEN_DIVERTED,
	SEEN_PARTS_EARLY,
	SEEN_PULLED,
	SEEN_PULLED_LISTED,
	SEEN_PULLED_MEMBER,
	SEEN_OFFERS_SATISFIED,
	SEEN_OFFERS_EXPIRED,
	SEEN_READ,
	SEEN_WRITTEN,
	SEEN_NOTIFIED,
	SEEN_REVOKED,
	SEEN_RANGES_REFUSED,
	/* These need a GPU. */
	SEEN_GPU_DENSE,
	SEEN_GPU_BLOCKS,
	SEEN_GPU_ALLOCATED,
	SEEN_GPU_FAILURES,
	SEEN_STREAM_ORDERED,
	SEEN_GPU_BUNDLES,
	SEEN_GPU_TABLES,
	SEEN_SEVERAL_PATHS,
	/* These need shared memory. */
	SEEN_BORROWED,
	SEEN_BORROWS_REFUSED,
	SEEN_KINDS
};

/* What a director and its actor share. It outlives an actor that is killed. */
struct board {
	atomic_long credit; /* how many faults the actor is to cause */
	atomic_bool playing, finishing;
	atomic_bool must_reopen; /* the node is as good as dead */

	atomic_ulong faults[FAULT_KINDS];
	atomic_ulong received_by[MAX_PATHS];
	atomic_ulong seen[SEEN_KINDS];
	atomic_ulong settled_rounds;
};

struct side {
	int number; /* 0 listens and 1 dials */
	const char *address;
	struct ferry_node_options node;
	unsigned int faults; /* a FAULT_BIT for each kind */
	unsigned int gpus; /* how many of the stand-in's it uses */
	size_t max_bytes;
	uint64_t pace_ns; /* about how long a round lasts */
	uint64_t patience_ns; /* whatever takes longer hangs */
	struct board *board;
};

static inline void count(const struct side *side, enum seen what)
{
	side->board->seen[what]++;
}

/* actor.c. Returns once both directors have finished. */
void act(const struct side *side, uint64_t seed);

/* director.c. Causes at least @faults faults, and waits for a settled round after each batch. */
void direct(const struct side *side, uint64_t seed, unsigned long faults);
unsigned long board_faults(const struct board *board);
void board_print(const struct board *board, const char *whose);
/* Names the first thing before @limit that has not come up, or returns NULL. */
const char *board_unseen(const struct board *board, enum seen limit, bool with_gpu);

FERRY_PRINTF(1) _Noreturn void world_fail(const char *format, ...);
void world_pause(uint64_t ns);
/* Breaks one of the actor's connections. */
void world_reset(uint64_t *dice);
/* Causes one of the director's faults, and returns when it is over. */
void world_inject(const struct side *side, enum fault fault, uint64_t duration_ns);
/* The actor holds nothing of Ferry's now, so whatever is left has leaked. */
void world_check_leaks(void);

#endif
