/* SPDX-License-Identifier: MIT */
/*
 * Queries. A query is a fetch that carries a request. It finds its publication as any fetch does, and
 * the layer above then works out the answer: some bytes, or views of the publication's members. That
 * layer also takes over a fetch that one peer cannot answer alone.
 */
#ifndef FERRY_PUBLISH_QUERY_H
#define FERRY_PUBLISH_QUERY_H

#include "base/words.h"
#include "publish/publish.h"

struct ferry_assembly;
struct ferry_fetch;
struct ferry_served_fetch;

/* Every query has this flag. */
#define FERRY_QUERY_ASKS 0x1u
/* Once answered, it keeps its version for later queries until ferry_query_let_go(). */
#define FERRY_QUERY_KEEPS 0x2u
/* It counts among the publication's readers. */
#define FERRY_QUERY_COUNTS 0x4u
/* Its version has stood at another rank, so it may take one whose agreement is still on its way here. */
#define FERRY_QUERY_AGREED 0x8u

/* A query at the end that asks. */
struct ferry_question {
	uint32_t flags;
	uint64_t kept; /* the number of an earlier one whose version it takes; or 0 */
	const void *request;
	size_t request_bytes;
};

/* A query at the publisher. */
struct ferry_query {
	struct ferry_publication *publication; /* which has a bundle */
	struct ferry_reader request;
	/* The answer is @views if that is set, and otherwise @reply. */
	struct ferry_bundle *views;
	struct ferry_writer reply;

	/* Only query.c uses the rest. */
	struct ferry_offload offload;
	struct ferry_served_fetch *served; /* NULL if that has ended while the offload runs */
	void (*worked_out)(struct ferry_served_fetch *served, const struct ferry_status *failure);
	bool is_running;
	void *parcel;
	struct ferry_cause *failure;
	int64_t reply_bytes;
	struct ferry_tensor reply_tensor;
};

struct ferry_shard_hooks {
	/* Runs in an offload. */
	enum ferry_code (*answer)(struct ferry_query *query, struct ferry_status *why);
	/* Frees a publication's holdings. */
	void (*forget)(struct ferry_holdings *holdings);

	/* Takes a hold on a waiting fetch, and later finishes it. Makes its assembly if it has none. */
	void (*assemble)(struct ferry_fetch *fetch);
	void (*stop)(struct ferry_assembly *assembly);
	/* Frees one that has not begun. */
	void (*discard)(struct ferry_assembly *assembly);
};

/* query.c. For a served fetch that has its publication. It calls back unless it is ended first. */
void ferry_query_begin(struct ferry_served_fetch *served,
		       void (*worked_out)(struct ferry_served_fetch *served,
					  const struct ferry_status *failure));
/* Accepts one that has no query. */
void ferry_query_end(struct ferry_served_fetch *served);

/* fetch.c. These take the lock themselves. The first two are as ferry_fetch(). */
enum ferry_code ferry_query_post(struct ferry_peer *peer, const char *name,
				 const struct ferry_selection *selection,
				 const struct ferry_question *question,
				 const struct ferry_op_options *options, struct ferry_op **op,
				 struct ferry_status *why);
/* Takes @assembly over, also when it fails. */
enum ferry_code ferry_fetch_assembled(struct ferry_peer *peer, const char *name,
				      const struct ferry_selection *selection,
				      struct ferry_assembly *assembly,
				      const struct ferry_op_options *options, struct ferry_op **op,
				      struct ferry_status *why);
void ferry_query_let_go(struct ferry_peer *peer, uint64_t number);

static inline uint64_t ferry_query_number(const struct ferry_op *op)
{
	return op->entry.header.step;
}

#endif
