/* SPDX-License-Identifier: MIT */
/*
 * Publications, and fetches at both ends. A publication is an operation that is pending for as long
 * as it stands. A peer's fetch waits for a version that suits it, then has a hold on that, and is
 * served by an ordinary send, so that it holds up no other. With FERRY_OP_FINISH_FETCHES, withdrawing
 * only hides a publication, which is stopped once its stream and its fetches are done with it.
 */
#ifndef FERRY_PUBLISH_PUBLISH_H
#define FERRY_PUBLISH_PUBLISH_H

#include <ferry/access.h>
#include <ferry/publish.h>

#include "base/tree.h"
#include "peer/peer.h"

struct ferry_holdings;
struct ferry_publication;

/* A node's. */
struct ferry_publisher {
	struct ferry_ops *ops;
	struct ferry_op_pool publications, fetches, answers, writes;
	struct ferry_pool served;
	bool force_copy;
	const struct ferry_shard_hooks *hooks;

	struct ferry_list all; /* every pending publication */
	uint32_t pending;
	struct ferry_tree standing; /* by name and version */
	struct ferry_tree unagreed; /* the same, for shards that wait for the other ranks' */
	struct ferry_tree waiting; /* peers' fetches, by name and the version that they want */
	uint64_t arrived; /* of those */
	struct ferry_hash exposures; /* by their tokens' ids */
	_Atomic uint64_t last_exposure;
};

/* One peer's. */
struct ferry_fetches {
	struct ferry_peer *peer;
	struct ferry_publisher *publisher;
	struct ferry_list ops; /* this end's fetches, and its answers to the peer's */

	struct ferry_hash asked; /* this end's that wait for their answer, by number */
	struct ferry_hash unstarted; /* those that have an offer and no transfer, by its send */
	uint64_t last_number;
	struct ferry_list borrowing; /* those that wait for their mapping */

	struct ferry_hash served; /* the peer's, by number */
	struct ferry_list served_list;
	/* The last write that has failed before its offer came, and why; or NULL. */
	uint64_t refused_write;
	struct ferry_cause *write_refusal;
};

static inline bool ferry_fetch_is_exact(const struct ferry_wire_fetch *wanted)
{
	return wanted->version && !(wanted->flags & FERRY_SELECT_OR_NEWER);
}

/* publisher.c */
void ferry_publisher_init(struct ferry_publisher *publisher, struct ferry_ops *ops, bool force_copy,
			  const struct ferry_shard_hooks *hooks);
void ferry_publisher_trim(struct ferry_publisher *publisher);
/* Stops every publication. The engine's waiters hear when the last has completed. */
void ferry_publisher_stop(struct ferry_publisher *publisher, const struct ferry_status *cause);
/* Needs no lock. */
void ferry_publisher_destroy(struct ferry_publisher *publisher);

void ferry_fetches_init(struct ferry_fetches *fetches, struct ferry_publisher *publisher,
			struct ferry_peer *peer);
/* The peer is lost, or is being closed. */
void ferry_fetches_stop(struct ferry_fetches *fetches, const struct ferry_status *cause);
void ferry_fetches_destroy(struct ferry_fetches *fetches);
/* A failure means that the peer has broken the protocol, unless it is ferry_session_starve()'s. */
enum ferry_code ferry_fetches_handle(struct ferry_fetches *fetches,
				     const struct ferry_message *message, struct ferry_status *why);

/* publish.c. As ferry_publish(). Takes the lock itself. @publisher is NULL if the node is. */
enum ferry_code ferry_publisher_publish(struct ferry_publisher *publisher, const char *name,
					uint64_t version, const struct ferry_tensor *tensor,
					const struct ferry_op_options *options,
					struct ferry_op **handle, struct ferry_status *why);

/* The same for one rank's shards. Only a query that has FERRY_QUERY_AGREED finds them so far. */
enum ferry_code ferry_publisher_publish_shards(struct ferry_publisher *publisher, const char *name,
					       uint64_t version,
					       const struct ferry_op_options *options,
					       struct ferry_op **handle, struct ferry_status *why);
/* Lets those stand, unless they have ended. Takes the lock itself. */
void ferry_publication_agree(struct ferry_op *op);

/* exposure.c. As ferry_expose(). Takes the lock itself. */
enum ferry_code ferry_publisher_expose(struct ferry_publisher *publisher,
				       const struct ferry_tensor *memory,
				       const struct ferry_op_options *given,
				       struct ferry_token *made, struct ferry_op **handle,
				       struct ferry_status *why);

/* borrow.c. Returns whether anything moved. */
bool ferry_borrows_advance(struct ferry_fetches *fetches);

#endif
