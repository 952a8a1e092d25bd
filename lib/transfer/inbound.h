/* SPDX-License-Identifier: MIT */
/* The receiver's side of a transfer, for the files that share it. */
#ifndef FERRY_TRANSFER_INBOUND_H
#define FERRY_TRANSFER_INBOUND_H

#include "transfer/transfer.h"

/* How many of a route's inbounds run at once. The others wait their turn. */
#define FERRY_MAX_RECEIVING 32

_Static_assert(FERRY_MAX_RECEIVING + FERRY_MAX_EXPECTED + FERRY_STAGING_SLOTS <= FERRY_MAX_WINDOWS,
	       "a link has too few windows");

enum ferry_inbound_phase {
	FERRY_INBOUND_NEW,
	FERRY_INBOUND_WAITING,
	FERRY_INBOUND_CHOOSING,
	FERRY_INBOUND_PREPARING,
	FERRY_INBOUND_CHECKING, /* the sender looks at its source before a pull */
	FERRY_INBOUND_ASKING, /* for the source's layout */
	FERRY_INBOUND_IMPORTING,
	FERRY_INBOUND_PULLING,
	FERRY_INBOUND_PULLED, /* and the sender looks again */
	FERRY_INBOUND_WITHDRAWN, /* a pull found its ticket gone; the sender's reason is on its way */
	FERRY_INBOUND_WINDOW,
	FERRY_INBOUND_STAGING,
};

struct ferry_inbound {
	struct ferry_list link;
	struct ferry_hash_node by_send;
	struct ferry_route *route;
	void *owner; /* NULL once it has let go of the destination */
	struct ferry_end *destination;
	struct ferry_offer offer;
	struct ferry_outcome outcome;
	enum ferry_inbound_phase phase;
	bool findable, stopping;
	bool sender_done; /* it has withdrawn, and writes no more */

	struct {
		pthread_t thread;
		atomic_bool done;
		struct ferry_cause *failure;
	} preparer;

	/* Pulls. */
	struct ferry_layout *source_layout;
	struct ferry_import *import;
	struct ferry_copy copy;
	bool holds_ticket;
	bool awaits_check;

	/* Pushes. */
	struct ferry_window window;
	bool window_open, written;
	struct ferry_list pieces;
	size_t granted, queued, landed; /* bytes; the second have begun to leave their slots */
	size_t last_queued; /* the offset of that piece */
};

/* What one step did. A failure is described in the status that the step was given. */
enum ferry_step {
	FERRY_STEP_IDLE,
	FERRY_STEP_MOVED,
	FERRY_STEP_DONE,
	FERRY_STEP_FAILED,
};

/* inbound.c. Steps them all, and returns whether anything moved. */
bool ferry_inbounds_advance(struct ferry_route *route);
struct ferry_inbound *ferry_inbound_find(struct ferry_route *route, uint64_t send);

/* pull.c */
/* Enters a phase whose step waits until the sender has checked its source, if that can move. */
enum ferry_step ferry_pull_check(struct ferry_inbound *inbound, enum ferry_inbound_phase phase);
enum ferry_step ferry_pull_begin(struct ferry_inbound *inbound, struct ferry_status *why);
/* Also for cuda-staged, which goes on with ferry_grant_begin() once its slots are mapped. */
enum ferry_step ferry_pull_begin_import(struct ferry_inbound *inbound, struct ferry_status *why);
enum ferry_step ferry_pull_import(struct ferry_inbound *inbound, struct ferry_status *why);
enum ferry_step ferry_pull_copy(struct ferry_inbound *inbound, struct ferry_status *why);
enum ferry_step ferry_pull_commit(struct ferry_inbound *inbound);
/* Returns true once a stopped pull has let go of everything. */
bool ferry_pull_drain(struct ferry_inbound *inbound);

/* grant.c */
void ferry_window_open(struct ferry_inbound *inbound);
void ferry_window_close(struct ferry_inbound *inbound);
enum ferry_step ferry_grant_begin(struct ferry_inbound *inbound, struct ferry_status *why);
enum ferry_step ferry_grant_window(struct ferry_inbound *inbound, struct ferry_status *why);
enum ferry_step ferry_grant_staging(struct ferry_inbound *inbound, struct ferry_status *why);
bool ferry_grant_written(struct ferry_inbound *inbound, uint64_t offset);
/* Frees what a stopped push can. Returns true once nothing can write its destination. */
bool ferry_grant_drain(struct ferry_inbound *inbound);

#endif
