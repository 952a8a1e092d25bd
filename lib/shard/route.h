/* SPDX-License-Identifier: MIT */
/*
 * A reader's route: its parts, cut into slabs that make up chunks, and the plan for those. It refers to
 * no memory, so it serves from one version to the next. Readers that want the same boxes get the same
 * chunks, whatever their members' order and strides.
 */
#ifndef FERRY_SHARD_ROUTE_H
#define FERRY_SHARD_ROUTE_H

#include "base/list.h"
#include "shard/cuts.h"
#include "shard/listing.h"

/* Where a chunk begins. */
struct ferry_chunk {
	size_t slab, entry;
};

struct ferry_route {
	struct ferry_list link;
	struct ferry_listing *listing; /* NULL at first */
	uint64_t signature; /* of the listing and the parts; 0 until it is cut */

	size_t slab_count, chunk_count;
	struct ferry_want *slabs;
	uint32_t *part_of; /* by slab */
	int64_t *numbers; /* of the slabs' boxes */
	struct ferry_chunk *chunks; /* and where the last ends */

	struct ferry_plan *plan; /* NULL until it is planned */
	uint64_t *entries_of; /* by owner */
	char name[];
};

/* NULL if there is no memory. */
struct ferry_route *ferry_route_new(const char *name);
void ferry_route_free(struct ferry_route *route);
/* Takes the listing over, and forgets all that followed from the last. */
void ferry_route_set_listing(struct ferry_route *route, struct ferry_listing *listing);

/* Does nothing if it has been cut for such parts. They are in the order of their tensors and boxes. */
enum ferry_code ferry_route_cut(struct ferry_route *route, const struct ferry_part *parts,
				size_t count, bool is_relayed, struct ferry_status *why);
/* @loads are as for ferry_plan_create(). A failure leaves it without a plan. */
enum ferry_code ferry_route_plan(struct ferry_route *route, uint64_t *loads,
				 struct ferry_status *why);
void ferry_route_forget_plan(struct ferry_route *route);

#endif
