/* SPDX-License-Identifier: MIT */
/* A publication and the fetches that it serves, for the files that share them. */
#ifndef FERRY_PUBLISH_SERVE_H
#define FERRY_PUBLISH_SERVE_H

#include "peer/outgoing.h"
#include "publish/query.h"
#include "publish/slice.h"

struct ferry_publication {
	struct ferry_op op;
	struct ferry_publisher *publisher;
	uint32_t flags;
	struct ferry_tree_node in_standing;
	struct ferry_list readers; /* served fetches, each of which has a hold */
	struct ferry_cause *withdrawal; /* while it waits for them to finish */
	bool is_frozen; /* its memory that can be lent is */
	uint64_t readers_left; /* until it succeeds; 0 if it never will */
	bool is_satisfied;
	bool is_sharded, is_unagreed;
	struct ferry_holdings *_Atomic holdings; /* what the layer above keeps for its queries */

	/* An exposure. */
	struct ferry_wire_token token; /* its id is 0 in any other */
	struct ferry_hash_node by_token;
	struct ferry_list writers; /* fetches, each of which has a hold */
};

/* A peer's fetch. */
struct ferry_served_fetch {
	struct ferry_entry entry; /* the name */
	struct ferry_fetches *fetches;
	uint64_t number;
	struct ferry_wire_fetch wanted;
	struct ferry_slice slice;
	void *parcel; /* the positions of its blocks, a read's ranges or a query's request; or NULL */
	size_t parcel_bytes;
	struct ferry_query *query;
	struct ferry_wire_access read; /* its token's id is 0 for a fetch */
	struct ferry_hash_node by_number;
	struct ferry_tree_node in_waiting;
	struct ferry_list in_peer, in_publication;

	enum {
		FERRY_SERVED_WAITING, /* for a version, or for its publication's stream */
		FERRY_SERVED_WORKING_OUT, /* a query's answer */
		FERRY_SERVED_ANSWERING,
		FERRY_SERVED_KEEPING, /* its version, for later queries */
	} state;
	struct ferry_publication *publication;
	uint32_t member; /* of that one's bundle, if it takes only one; or FERRY_NO_MEMBER */
	struct ferry_answer *answer;
};

/* The send that answers one. */
struct ferry_answer {
	struct ferry_outgoing outgoing;
	struct ferry_served_fetch *served;
};

/* The versions of a name from @oldest to @newest. */
struct ferry_versions {
	const struct ferry_header *name;
	uint64_t oldest, newest;
};

/* publish.c. The newest that stands, or NULL. It may still wait for its stream. */
struct ferry_publication *ferry_publication_find(struct ferry_publisher *publisher,
						 const struct ferry_versions *versions);
/* The same among those that wait for the other ranks. */
struct ferry_publication *ferry_publication_find_unagreed(struct ferry_publisher *publisher,
							  const struct ferry_versions *versions);
/* One of its readers, which has a hold, has succeeded. */
void ferry_publication_count_reader(struct ferry_publication *publication);
/* Whether an area of its data is lent. */
bool ferry_publication_lends(const struct ferry_publication *publication,
			     const struct ferry_area *area);
/* One of its readers has ended. That may complete it. */
void ferry_publication_unhold(struct ferry_publication *publication);

/* These are for the kind of an exposure too. */
enum ferry_code ferry_publication_begin(struct ferry_publisher *publisher, struct ferry_op *op,
					const struct ferry_request *request,
					struct ferry_status *why);
void ferry_publication_finish(struct ferry_op *op);
void ferry_publication_end_lease(struct ferry_op *op);

/* token.c. Fails unless a token stands, and has the flag that is @needed. */
enum ferry_code ferry_exposure_find(struct ferry_publisher *publisher,
				    const struct ferry_wire_token *token, uint32_t needed,
				    struct ferry_publication **found, struct ferry_status *why);
enum ferry_code ferry_exposure_ranges(const struct ferry_publication *exposure,
				      const struct ferry_byte_range *ranges, size_t count,
				      struct ferry_bundle **made, struct ferry_status *why);

/* answer.c. Begins the send for one that has its publication. The caller starts it. */
enum ferry_code ferry_answer_begin(struct ferry_served_fetch *served,
				   const struct ferry_op_kind *kind, struct ferry_status *why);

/* serve.c */
void ferry_served_pool_init(struct ferry_pool *pool);
enum ferry_code ferry_served_add(struct ferry_fetches *fetches, const struct ferry_message *message,
				 struct ferry_status *why);
enum ferry_code ferry_served_add_read(struct ferry_fetches *fetches,
				      const struct ferry_wire_access *read,
				      struct ferry_status *why);
/* Drops one that waits. One that is being answered ends with its send. */
void ferry_served_drop(struct ferry_served_fetch *served);
/* Gives a new publication the fetches that have waited for its version. */
void ferry_serve_waiting(struct ferry_publication *publication);
/* Answers those that have waited for its stream. */
void ferry_serve_readers(struct ferry_publication *publication);
/* Stops those of a publication that has been stopped. */
void ferry_stop_readers(struct ferry_publication *publication, const struct ferry_status *cause);

#endif
