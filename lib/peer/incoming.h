/* SPDX-License-Identifier: MIT */
/*
 * An operation that takes a tensor from a peer. If it does not suit a send, it fails alone and leaves
 * the send. Once it has taken an offer, the two succeed or fail together.
 */
#ifndef FERRY_PEER_INCOMING_H
#define FERRY_PEER_INCOMING_H

#include "peer/reception.h"
#include "peer/peer.h"

/* A send as it is met. Unless it is empty, one of @bytes, @offer and @returned is set. */
struct ferry_sent {
	const struct ferry_header *header;
	uint64_t number; /* counts a node's arrivals */
	const void *bytes;
	const struct ferry_offer *offer;
	/* A host allocation for its taker to own. A bundle lies there as ferry_bundle_pack() says. */
	void *returned;
	struct ferry_outcome so_far; /* of one that is not an offer */
};

/* For an announcement that has been decoded. */
static inline struct ferry_sent ferry_sent_of(const struct ferry_session *session,
					      const struct ferry_message *message)
{
	if (message->type == FERRY_MESSAGE_OFFER)
		return (struct ferry_sent){ message->header, .offer = &message->body->offer };
	return (struct ferry_sent){ message->header, .bytes = message->bytes,
				    .so_far = { FERRY_PATH_INLINE, session->inline_copies } };
}

static inline size_t ferry_sent_cost(const struct ferry_sent *sent)
{
	return sent->offer ? 0 : ferry_header_cost(sent->header);
}

/* Fails if the peer may not have announced it. */
static inline enum ferry_code ferry_sent_check(struct ferry_peer *peer,
					       const struct ferry_sent *sent,
					       struct ferry_status *why)
{
	if (peer->session.credit_used + ferry_sent_cost(sent) > FERRY_CREDIT_BYTES)
		return ferry_fail_protocol(why, "it sent more than its credit");
	if (sent->offer && ((uint32_t)sent->offer->send >= FERRY_MAX_PENDING ||
			    ferry_inbound_find(&peer->transfers, sent->offer->send)))
		return ferry_fail_protocol(why, "a send's number is in use or out of range");
	return FERRY_OK;
}

/* Once it has been dealt with. One that is @held keeps its credit until it is released. */
static inline void ferry_count_announcement(struct ferry_session *session, size_t cost, bool held)
{
	session->announcements_received++;
	session->credit_used += cost;
	if (!held)
		ferry_session_return_credit(session, cost);
}

enum ferry_take {
	FERRY_TAKEN,
	FERRY_REFUSED, /* the caller stops the operation */
	FERRY_PREPARING, /* the caller keeps the send until its kind's prepared() */
};

struct ferry_incoming;

struct ferry_incoming_kind {
	struct ferry_op_kind op;
	/* Has it take its send now, unless there is a @failure. */
	void (*prepared)(struct ferry_incoming *incoming, const struct ferry_status *failure);
	/*
	 * Optional. Its copy of a tensor whose send has succeeded has failed. Takes over @returned, a
	 * host allocation with that tensor, or NULL if there was no memory for one.
	 */
	void (*uncopied)(struct ferry_incoming *incoming, void *returned);
};

struct ferry_incoming {
	struct ferry_op op;
	struct ferry_peer *peer; /* NULL until a receive from any peer has met one */
	struct ferry_inbound *inbound; /* which has a hold */
	ferry_allocator_fn *allocator;
	bool allocates;
	bool prepared; /* for the send that it is about to take */
	bool needs_paths, copies_locally;
	struct ferry_cause *unprepared;
	struct ferry_bytes inline_bytes; /* on their way to a GPU */
	void *returned; /* the allocation that it copies from, if its tensor was given back */
	struct ferry_reception reception;
};

static inline void ferry_incoming_init(struct ferry_incoming *incoming, struct ferry_peer *peer,
				       const struct ferry_request *request)
{
	incoming->peer = peer;
	incoming->allocator = request->options->allocator;
	incoming->allocates = !request->tensor;
	incoming->prepared = incoming->copies_locally = false;
	if (unlikely(!request->tensor)) {
		incoming->allocates = !request->options->bundle;
		ferry_reception_init(&incoming->reception, &incoming->op, request->options);
	}
}

/* For the pool of a kind whose struct begins with one. */
void ferry_incoming_destroy(void *incoming);

/* For a kind's recycle() and discard(). */
void ferry_incoming_recycle(struct ferry_op *op);
/* For a kind's amend_result(). */
void ferry_incoming_amend_result(const struct ferry_op *op, struct ferry_result *result);

/* Gets the destination of one that has not begun ready. @peer may be NULL. May drop the lock. */
enum ferry_code ferry_incoming_prepare(struct ferry_op *op, const struct ferry_peer *peer,
				       bool stores_to_gpu, struct ferry_status *why);

/* Completes it with a send, or begins to. Its data is intact. */
enum ferry_take ferry_incoming_take(struct ferry_incoming *incoming, const struct ferry_sent *sent,
				    struct ferry_status *why);

/* The same for inline bytes that fit its destination, which is ready. */
enum ferry_take ferry_incoming_take_inline(struct ferry_incoming *incoming, const void *bytes,
					   struct ferry_status *why);

/* These three are for a window that is granted early. Returns false if there is no memory. */
bool ferry_incoming_open(struct ferry_incoming *incoming);
/* The sender is writing to it. The operation may have been stopped. */
void ferry_incoming_take_early(struct ferry_incoming *incoming, const struct ferry_offer *offer);
/* The sender will not write to it. That may complete the operation. */
void ferry_incoming_close(struct ferry_incoming *incoming);

/* For a kind's stop(), unless a window stands that was granted early. */
void ferry_incoming_stop(struct ferry_incoming *incoming, const struct ferry_status *cause);

/* fit.c */
/* Whether its destination, if it has one, has the type and shape for a send. */
bool ferry_incoming_fits(const struct ferry_incoming *incoming, const struct ferry_header *sent);
/* Gives it the shape that was sent. What only an offload can allocate is left without data. */
enum ferry_code ferry_incoming_fit(struct ferry_incoming *incoming, const struct ferry_header *sent,
				   struct ferry_status *why);
void ferry_incoming_own_destination(struct ferry_op *op, void *data);
/* For the allocation of a wrong guess, whose region cannot end while it is allocated. */
void ferry_incoming_drop_destination(struct ferry_op *op);

#endif
