/* SPDX-License-Identifier: MIT */
/* Cuts: boxes of tensors, as views of the members of a bundle that hold them. */
#ifndef FERRY_SHARD_CUTS_H
#define FERRY_SHARD_CUTS_H

#include "shard/places.h"

/* Which part of which tensor a member is. */
struct ferry_part {
	uint32_t tensor, member;
	struct ferry_box box;
};

/* With its bundle and the rest zero, it is an empty list. */
struct ferry_cuts {
	struct ferry_bundle *bundle;
	size_t count;
	struct ferry_writer views, seeds;
	struct ferry_writer numbers; /* each view's shape and strides */
};

/* @box lies in the part's. */
enum ferry_code ferry_cuts_add(struct ferry_cuts *cuts, const struct ferry_part *part,
			       struct ferry_box box, struct ferry_status *why);
/* Each of these two empties the list, also when it fails. The second may block. */
enum ferry_code ferry_cuts_bundle(struct ferry_cuts *cuts, struct ferry_bundle **made,
				  struct ferry_status *why);
enum ferry_code ferry_cuts_checksum(struct ferry_cuts *cuts, uint64_t *sum,
				    struct ferry_status *why);
void ferry_cuts_clear(struct ferry_cuts *cuts);

#endif
