/* SPDX-License-Identifier: MIT */
/*
 * Fetches and borrows, at the reader. Each is a receive that first asks for its send. The answer is
 * an ordinary announcement, with a version, and with the fetch's number in place of a step.
 */
#ifndef FERRY_RENDEZVOUS_FETCH_H
#define FERRY_RENDEZVOUS_FETCH_H

#include "rendezvous/arrival.h"
#include "rendezvous/slice.h"

struct ferry_op;
struct ferry_peer;

/* It stays with its operation's struct from one use to the next. */
struct ferry_fetch {
	struct ferry_op *op;
	struct ferry_wire_fetch wanted;
	struct ferry_slice slice;
	bool asked; /* and not yet answered */
	struct ferry_hash_node by_number;
	struct ferry_peer *keeper; /* the publisher, pinned, while it keeps the version for this */

	/* A borrow. */
	struct ferry_offer offer;
	struct ferry_import *import;
	void *mapping;
	size_t mapped_bytes;
	struct ferry_view view;
};

/* fetch.c */
void ferry_fetch_start(struct ferry_op *op);
/* Deals with the send, whether or not its fetch is still there. */
void ferry_fetch_answered(struct ferry_peer *peer, const struct ferry_sent *sent);
void ferry_fetch_refused(struct ferry_peer *peer, uint64_t number,
			 const struct ferry_status *failure);
/* As it completes. */
void ferry_fetch_end(struct ferry_op *op);
/* Ends what FERRY_SELECT_HOLD began. Accepts any operation. */
void ferry_fetch_unhold(struct ferry_op *op);

/* borrow.c. Returns false if it has failed instead. */
bool ferry_borrow_begin(struct ferry_op *op, const struct ferry_label *label,
			const struct ferry_offer *offer);
/* Returns whether anything moved. */
bool ferry_borrows_advance(struct ferry_peer *peer);
/* The one that waits for the memory of this send, or NULL. */
struct ferry_op *ferry_borrow_find(struct ferry_peer *peer, uint64_t send);
void ferry_borrow_end(struct ferry_op *op);
/* Gives the memory back. Accepts any operation. */
void ferry_borrow_release(struct ferry_op *op);

#endif
