/* SPDX-License-Identifier: MIT */
/*
 * A fetch that is put together from several peers' answers. It dials and it checksums, so it has a
 * thread of its own, which has a hold on the fetch and makes ordinary fetches and queries. Only that
 * thread calls what is declared here. Its cancel descriptor ends its waits once the fetch is stopped.
 */
#ifndef FERRY_SHARD_ASSEMBLY_H
#define FERRY_SHARD_ASSEMBLY_H

#include "base/clock.h"
#include "publish/fetch.h"
#include "shard/assembler.h"
#include "shard/requests.h"

/* Memory that parts go into. */
struct ferry_target {
	struct ferry_bundle *bundle;
	struct ferry_part *parts;
};

/* An owner, as one assembly sees it. */
struct ferry_supplier {
	struct ferry_peer *peer;
	uint64_t kept; /* the query that keeps the version there; 0 until that is posted */
	struct ferry_cause *failure; /* nothing more is asked of it */
};

struct ferry_assembly {
	/* From the call. */
	struct ferry_writer places; /* empty for whole tensors */
	struct ferry_relay *relay;
	bool is_atomic;

	struct ferry_fetch *fetch;
	struct ferry_peer *peer; /* the fetch's */
	struct ferry_assembler *assembler;
	int cancel_fd;
	uint64_t id, machine;

	struct ferry_route *route;
	uint64_t version, stamp;
	uint64_t kept; /* the query that keeps that version at the fetch's peer */
	struct ferry_supplier *suppliers;
	const struct ferry_cause *last_failure; /* of theirs */

	size_t part_count;
	struct ferry_target destination;
	struct ferry_target staging; /* of an atomic one; otherwise zero */
	void *staging_block;
	bool has_begun; /* to move chunks, so it stays with its version */
	bool has_written; /* the destination, perhaps */

	struct ferry_join join; /* its id is 0 until it has joined */
	struct ferry_peer *upstream; /* NULL while it pulls from the owners */
	uint64_t upstream_id;
	bool passes_on;
	char *relay_note;

	size_t relayed_bytes, bytes_by_path[FERRY_PATHS];
	unsigned int copies;
};

static inline struct ferry_op *ferry_assembly_op(const struct ferry_assembly *assembly)
{
	return &assembly->fetch->incoming.op;
}

/* Where chunks arrive. */
static inline const struct ferry_target *ferry_assembly_target(
	const struct ferry_assembly *assembly)
{
	return assembly->staging.bundle ? &assembly->staging : &assembly->destination;
}

/* For a fetch or a query that writes @bundle, which has views of the target. */
static inline struct ferry_op_options ferry_assembly_options(const struct ferry_assembly *assembly,
							     struct ferry_bundle *bundle)
{
	const struct ferry_data *data = &ferry_assembly_op(assembly)->data;

	return (struct ferry_op_options){ sizeof(struct ferry_op_options), .path = data->demand,
					  .context = data->context, .intact = data->intact,
					  .bundle = bundle };
}

/* suppliers.c */

/*
 * These two give and take back a contact's peer. They take no handle on the fetch's own, because closing the
 * last would wait for the fetch. The second accepts NULL.
 */
enum ferry_code ferry_assembly_reach(struct ferry_assembly *assembly,
				     const struct ferry_contact *contact, uint64_t timeout_ns,
				     struct ferry_peer **peer, struct ferry_status *why);
void ferry_assembly_let_go(struct ferry_assembly *assembly, struct ferry_peer *peer);

/* Finds the version, keeps it at the fetch's peer, and gives the route its listing. */
enum ferry_code ferry_suppliers_ask_listing(struct ferry_assembly *assembly,
					    struct ferry_status *why);
/* Plans the route if it has to, and keeps the version at each owner of that plan. */
enum ferry_code ferry_suppliers_open(struct ferry_assembly *assembly, struct ferry_status *why);
/* Posts a query to one that is open. @options may be NULL. */
enum ferry_code ferry_supplier_ask(struct ferry_assembly *assembly, uint32_t owner, uint32_t flags,
				   const struct ferry_writer *request,
				   const struct ferry_op_options *options, struct ferry_op **op,
				   struct ferry_status *why);
/* Gives up on one. The route then needs ferry_suppliers_open() again. */
void ferry_supplier_fail(struct ferry_assembly *assembly, uint32_t owner,
			 const struct ferry_status *cause);
void ferry_suppliers_close(struct ferry_assembly *assembly);
/* Waits for a query that has no destination. The reply lasts as long as @op. */
enum ferry_code ferry_await_reply(struct ferry_op *op, uint64_t deadline,
				  struct ferry_reader *reply, struct ferry_status *why);

/* parts.c. Meets the destination with the listing. A misfit is FERRY_INVALID_ARGUMENT. */
enum ferry_code ferry_parts_find(struct ferry_assembly *assembly, struct ferry_status *why);

/* staging.c */
enum ferry_code ferry_staging_make(struct ferry_assembly *assembly, struct ferry_status *why);
/* Copies it into the destination. Cancelling does not end that. */
enum ferry_code ferry_staging_commit(struct ferry_assembly *assembly, struct ferry_status *why);
void ferry_staging_free(struct ferry_assembly *assembly);

/* chain.c. What goes wrong here costs only time, so none of it fails. */

/* Begins to pass on, if it can, and finds an upstream, if there is one. */
void ferry_chain_join(struct ferry_assembly *assembly);
/* Gives its upstream up, and finds another. */
void ferry_chain_rejoin(struct ferry_assembly *assembly, const struct ferry_status *complaint);
/* The chunk is in the target. */
void ferry_chain_pass_on(struct ferry_assembly *assembly, size_t chunk);
void ferry_chain_leave(struct ferry_assembly *assembly, bool has_failed);
/* Fails if its upstream has stalled or has moved on. */
enum ferry_code ferry_chain_check_upstream(struct ferry_assembly *assembly,
					   struct ferry_status *why);
/* A bundle with each slab of a chunk, in the target. */
enum ferry_code ferry_chunk_bundle(const struct ferry_assembly *assembly, size_t chunk,
				   struct ferry_bundle **made, struct ferry_status *why);

/* pump.c. Brings every chunk into the target. */
enum ferry_code ferry_pump(struct ferry_assembly *assembly, struct ferry_status *why);

#endif
