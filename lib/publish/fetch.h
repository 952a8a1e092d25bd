/* SPDX-License-Identifier: MIT */
/*
 * Fetches and borrows, at the reader. Each asks for its send. The answer is an ordinary announcement,
 * with a version, and with the fetch's number in place of a step.
 */
#ifndef FERRY_PUBLISH_FETCH_H
#define FERRY_PUBLISH_FETCH_H

#include "peer/incoming.h"
#include "publish/query.h"
#include "publish/slice.h"

/* What a read or a write has, at the end that asks for it. */
struct ferry_access_state {
	struct ferry_wire_access asked;
	struct ferry_byte_range *ranges;
	struct ferry_op *notification; /* which has not begun; or NULL */
};

struct ferry_fetch {
	struct ferry_incoming incoming;
	struct ferry_fetches *fetches;
	struct ferry_wire_fetch wanted;
	struct ferry_slice slice;
	struct ferry_bytes parcel; /* the positions of its blocks, or a query's request */
	size_t parcel_bytes;
	enum {
		FERRY_FETCH_UNLISTED,
		FERRY_FETCH_ASKED,
		FERRY_FETCH_UNSTARTED, /* it has an offer, and prepares for that or maps it */
	} listed;
	struct ferry_hash_node node;

	/* Its answer, while it cannot take that yet. */
	struct ferry_sent sent;
	struct ferry_offer offer;
	struct ferry_bytes bytes;

	struct ferry_access_state access; /* a read's */

	/* One that is put together from several peers' answers. */
	struct ferry_assembly *assembly; /* until that has ended */
	size_t relayed_bytes;
	char *relay_note; /* for free() */
	struct ferry_bytes unpublished; /* members' indices */
	size_t unpublished_count;

	/* A peer's write, at its target. */
	struct ferry_publication *exposure; /* on which it has a hold */
	struct ferry_list in_exposure;
	bool waits_for_stream; /* the exposure's */
	struct ferry_header postponed; /* its answer's meanwhile, with a user of the bundle */

	/* A borrow. */
	struct ferry_list in_borrowing;
	struct ferry_import *import;
	struct ferry_view view;
};

static inline struct ferry_fetch *ferry_fetch_of(const struct ferry_op *op)
{
	return container_of(op, struct ferry_fetch, incoming.op);
}

/* selection.c. Reads a caller's, which may be NULL, into a fetch's slice, parcel and what it wants. */
enum ferry_code ferry_fetch_select(struct ferry_fetch *fetch, const struct ferry_selection *given,
				   struct ferry_status *why);

/* fetch.c. As ferry_op_begin(), under a number or, with 0, the next. It is started when its turn comes. */
enum ferry_code ferry_fetch_begin(struct ferry_fetch *fetch, const struct ferry_request *request,
				  uint64_t number, struct ferry_status *why);
/* These three are for a kind's start(), stop() and prepared(). */
void ferry_fetch_await_answer(struct ferry_fetch *fetch);
void ferry_fetch_stop(struct ferry_op *op, const struct ferry_status *cause);
void ferry_fetch_prepared(struct ferry_incoming *incoming, const struct ferry_status *failure);
/* For one that waits for a stream, once that has done its work. */
void ferry_fetch_resume(struct ferry_fetch *fetch);

void ferry_fetch_pool_init(struct ferry_op_pool *pool, struct ferry_ops *ops);
/* Deals with the send, whether or not its fetch is still there. */
enum ferry_code ferry_fetch_answered(struct ferry_fetches *fetches,
				     const struct ferry_message *message, struct ferry_status *why);
/* These three are for a SHARDED, a REFUSE and a WITHDRAW. */
void ferry_fetch_sharded(struct ferry_fetches *fetches, uint64_t number);
void ferry_fetch_refused(struct ferry_fetches *fetches, const struct ferry_message *message);
void ferry_fetch_withdrawn(struct ferry_fetches *fetches, const struct ferry_message *message);

static inline void ferry_fetch_unlist(struct ferry_fetch *fetch)
{
	struct ferry_fetches *fetches = fetch->fetches;

	if (fetch->listed)
		ferry_hash_remove(fetch->listed == FERRY_FETCH_ASKED ? &fetches->asked :
								       &fetches->unstarted,
				  &fetch->node);
	fetch->listed = FERRY_FETCH_UNLISTED;
}

/* borrow.c. For one that has an offer of a loan. */
enum ferry_code ferry_borrow_begin(struct ferry_fetch *fetch, const struct ferry_sent *sent,
				   struct ferry_status *why);
/* Accepts any fetch. */
void ferry_borrow_end(struct ferry_fetch *fetch);

#endif
