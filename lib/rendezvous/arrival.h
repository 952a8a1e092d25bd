/* SPDX-License-Identifier: MIT */
/*
 * Sends at the receiver, until a receive takes them. Under one key either sends wait or receives do,
 * except while the first send is one that is being given back.
 */
#ifndef FERRY_RENDEZVOUS_ARRIVAL_H
#define FERRY_RENDEZVOUS_ARRIVAL_H

#include "rendezvous/wire.h"

struct ferry_op;
struct ferry_peer;

/* A send as a receive meets it. Unless it is empty, one of @bytes, @offer and @returned is set. */
struct ferry_sent {
	const struct ferry_label *label;
	uint64_t number; /* counts a node's arrivals */
	const void *bytes;
	const struct ferry_offer *offer;
	void *returned; /* a host allocation, which the receive that takes it owns */
	struct ferry_outcome so_far; /* of one that is not an offer */
};

/* Why a receive could not take a send. */
struct ferry_misfit {
	struct ferry_status why;
	bool of_shape; /* or type: then it is plain which other receives can take it */
};

enum ferry_arrival_kind {
	FERRY_ARRIVAL_INLINE,
	FERRY_ARRIVAL_OFFER,
	FERRY_ARRIVAL_RETURNING, /* keeps the place of a tensor that a receive is giving back */
	FERRY_ARRIVAL_RETURNED,
};

/* A send that is held. */
struct ferry_arrival {
	struct ferry_entry entry;
	struct ferry_peer *peer;
	struct ferry_list in_peer, in_node;
	struct ferry_list in_returns; /* until the receives that wait have been offered it */
	enum ferry_arrival_kind kind;
	struct ferry_sent sent;
	bool refused; /* some receive could not take it */
	uint64_t refused_until; /* the last turn of the receives from any peer that it passes by */

	struct ferry_bytes bytes;
	struct ferry_offer offer;
	struct ferry_hash_node by_send;
	struct ferry_op *giver; /* while it is returning */
};

/* arrival.c */
void ferry_arrival_pool_init(struct ferry_pool *pool);
/* In the place that @number gives it among the others. NULL if there is no memory. */
struct ferry_arrival *ferry_arrival_hold(struct ferry_peer *peer, const struct ferry_label *label,
					 uint64_t number, enum ferry_arrival_kind kind);
void ferry_arrival_release(struct ferry_arrival *arrival);
/* Tells its sender, once, and lets other senders' tensors pass it. */
void ferry_arrival_refuse(struct ferry_arrival *arrival, const struct ferry_misfit *misfit);
/* The oldest under a step and key, or NULL. */
struct ferry_arrival *ferry_arrival_first(struct ferry_peer *peer, const struct ferry_label *label);
struct ferry_arrival *ferry_arrival_find_offer(struct ferry_peer *peer, uint64_t send);
/* Drops those of one step, or of all if @step is NULL, and fails their sends with @cause. */
void ferry_arrivals_drop(struct ferry_peer *peer, const uint64_t *step,
			 const struct ferry_status *cause);
/* Ends a send for its sender: a success with @outcome, or else @failure. */
void ferry_send_result(struct ferry_peer *peer, uint64_t send, const struct ferry_outcome *outcome,
		       const struct ferry_status *failure);

/* deliver.c */
/* Hands an announced send to the first receive that takes it, or holds it. */
enum ferry_code ferry_deliver_announced(struct ferry_peer *peer,
					const struct ferry_message *message,
					struct ferry_status *why);
/* Offers what is held under a key to the receives that wait there, none of which has granted. */
void ferry_deliver_held(struct ferry_peer *peer, const struct ferry_label *label);
/* Offers a new receive the oldest send that is held for it. Returns false if it has to wait. */
bool ferry_deliver_to(struct ferry_op *op);
/* The same for a receive from any peer. */
bool ferry_deliver_to_any(struct ferry_op *op);

/* give_back.c */
/* As ferry_op_give_back(). Drops the lock meanwhile. */
enum ferry_code ferry_give_back(struct ferry_op *op, const struct ferry_status *misfit,
				struct ferry_status *why);
/* For a success that no handle will see, where the lock cannot be dropped. */
void ferry_give_back_unowned(struct ferry_op *op);
/* For a receive that has failed while it copied a tensor whose sender can no longer be told. */
void ferry_give_back_uncopied(struct ferry_op *op);
/* Offers what has been given back to the receives that wait. Returns whether anything moved. */
bool ferry_returns_advance(struct ferry_peer *peer);

#endif
