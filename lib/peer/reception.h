/* SPDX-License-Identifier: MIT */
/* What an operation that takes a bundle does besides: finding each member a place, and telling of it. */
#ifndef FERRY_PEER_RECEPTION_H
#define FERRY_PEER_RECEPTION_H

#include "op/op.h"

/* All zeros if its destination is a tensor. */
struct ferry_reception {
	uint32_t terms;
	struct ferry_device device; /* for what it allocates */
	struct ferry_bundle *posted; /* a user of its destination, if that is a bundle */
	struct ferry_bundle_view sent; /* a user of what it has met */
	/* Unless each member of its destination takes the one in its position. */
	bool needs_binding, is_diverted, allocates_all;
	struct ferry_data *bound; /* from its offload, to become its data */
};

/* For a request that has no tensor. */
void ferry_reception_init(struct ferry_reception *reception, struct ferry_op *op,
			  const struct ferry_op_options *options);
void ferry_reception_destroy(struct ferry_reception *reception, struct ferry_engine *engine);

/* Gives the operation's header that of a bundle. Returns false if there is no memory. */
bool ferry_reception_meet(struct ferry_reception *reception, struct ferry_op *op,
			  const struct ferry_header *sent);

/*
 * For an offload. Sets reception->bound, which holds no regions yet, unless the operation's own data
 * fits. What has no place goes into @block, or if that is NULL into memory of the operation's.
 */
enum ferry_code ferry_reception_bind(struct ferry_reception *reception, struct ferry_op *op,
				     char *block, struct ferry_status *why);
/* Once that offload has ended, well or not. */
void ferry_reception_adopt(struct ferry_reception *reception, struct ferry_op *op);

/* A host allocation with an inline bundle, as ferry_bundle_pack() has it; or NULL if there is no memory. */
void *ferry_reception_repack(const struct ferry_reception *reception, const char *bytes);

/* How much of what travels holds the first members of its destination; SIZE_MAX if none is written. */
size_t ferry_reception_extent_of(const struct ferry_reception *reception, const struct ferry_op *op,
				 uint32_t members);

void ferry_reception_amend_result(const struct ferry_reception *reception,
				  const struct ferry_op *op, struct ferry_result *result);

#endif
