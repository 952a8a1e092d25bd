/* SPDX-License-Identifier: MIT */
/*
 * Receives from any peer. Each waits at its node under its prefix, and becomes an ordinary receive
 * of a peer's when it meets a send.
 */
#ifndef FERRY_RENDEZVOUS_ANY_H
#define FERRY_RENDEZVOUS_ANY_H

#include "rendezvous/by_step.h"
#include "rendezvous/match.h"

struct ferry_node;
struct ferry_op;
struct ferry_peer;
struct ferry_status;

struct ferry_any {
	struct ferry_by_step ops; /* every one that has met no send */
	uint32_t pending;
	struct ferry_hash gated, receives;
	struct ferry_list oldest_first; /* those in @receives */
	uint64_t started;
	/* The lengths that their prefixes have, so that a key is looked up once for each. */
	struct ferry_bytes lengths;
	size_t length_count;
	bool used; /* the application has posted one */
	bool reconsider;
	size_t refused; /* how many of those that are held some receive could not take */
	struct ferry_list held; /* every peer's arrivals, the oldest first */
	struct ferry_arrival *last_returned; /* of those, or NULL */
};

void ferry_any_init(struct ferry_any *any);
void ferry_any_destroy(struct ferry_any *any);

void ferry_any_start(struct ferry_op *op);
void ferry_any_stop(struct ferry_op *op);
/* Stops those of one step, or of all if @step is NULL. */
void ferry_any_stop_all(struct ferry_node *node, const uint64_t *step,
			const struct ferry_status *cause);

/* The oldest whose prefix begins this key, or NULL. */
struct ferry_op *ferry_any_find(struct ferry_node *node, const struct ferry_label *sent);
/* Makes it the receive of this peer and key. Returns false if it has failed instead. */
bool ferry_any_meet(struct ferry_op *op, struct ferry_peer *peer, const struct ferry_label *sent);

/* Sends that were held back may be free now. The next pass offers them again. */
void ferry_any_reconsider_later(struct ferry_node *node);
void ferry_any_reconsider(struct ferry_node *node);

#endif
