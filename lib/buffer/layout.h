/* SPDX-License-Identifier: MIT */
/* Making layouts, and checking what they are made from. Every call is thread-safe. */
#ifndef FERRY_BUFFER_LAYOUT_H
#define FERRY_BUFFER_LAYOUT_H

#include <ferry/blocks.h>

#include "base/hash.h"
#include "base/layout.h"
#include "base/list.h"

/* A list of blocks that has been checked. */
struct ferry_picks {
	uint32_t axis; /* FERRY_NO_AXIS if there is no list */
	size_t count;
	uint64_t pool_blocks; /* every index is below this */
	const uint32_t *indices;
	size_t successors; /* indices that follow the one before */
	bool is_known; /* the indices may be looked at, and a row of successors needs none */
};

/* Room for one layout, and for the indices of any number that share them. */
struct ferry_layout_store {
	/* For whoever keeps it. */
	struct ferry_list link;
	struct ferry_hash_node by_send;
	uint64_t idle_since;
	unsigned int size_class;

	struct ferry_picks picks;
	struct ferry_layout layout;
	struct ferry_dimension dimensions[FERRY_MAX_RANK];
	int64_t strides[FERRY_MAX_RANK]; /* as the caller gave them, for a result */
	uint32_t indices[];
};

/* layout_pool.c. With room for so many indices, and no picks. NULL if there is no memory. */
struct ferry_layout_store *ferry_layout_store_get(size_t index_count);
/* Accepts NULL. */
void ferry_layout_store_put(struct ferry_layout_store *store);
/* Frees the spare ones that have been idle for too long, or all if @now is 0. True if any remain. */
bool ferry_layout_stores_sweep(uint64_t now);

/* layout.c. Works out bytes, span and origin. False if one is above INT64_MAX. */
bool ferry_layout_measure(struct ferry_layout *layout);

/* Checks a tensor as a caller gave it, apart from its strides. */
enum ferry_code ferry_tensor_check(const struct ferry_tensor *tensor, size_t *bytes,
				   struct ferry_status *why);

/* Gives the shape that travels, which may be put in @shape, in place of a pool's own. */
enum ferry_code ferry_tensor_pick(struct ferry_tensor *tensor, uint32_t axis, size_t count,
				  int64_t *shape, struct ferry_status *why);

/*
 * Lays out what is picked from a valid pool, which has bytes. @layout has its dimensions, and is left
 * with a rank of 0 if there are no gaps. Sets *@lowest to the lowest byte.
 */
enum ferry_code ferry_layout_make(struct ferry_layout *layout, const struct ferry_tensor *pool,
				  const struct ferry_picks *picks, char **lowest,
				  struct ferry_status *why);

/*
 * The same for a lone tensor, with a store's picks and layout. Fills in the segment's data, bytes and
 * layout. @tensor becomes what travels, whose shape may be put in @shape.
 */
enum ferry_code ferry_data_segment_lay_out(struct ferry_data_segment *segment,
					   struct ferry_tensor *tensor,
					   struct ferry_layout_store *store, int64_t *shape,
					   struct ferry_status *why);

/* Makes a store's layout that of its bare indices, which is how those cross the wire. */
void ferry_layout_of_picks(struct ferry_layout_store *store);

/* layout_overlap.c. Refuses a measured layout of which two runs, anywhere in its pool, share a byte. */
enum ferry_code ferry_layout_check_disjoint(const struct ferry_layout *layout,
					    struct ferry_status *why);
/* Whether two segments without indices are known to share a byte. */
bool ferry_segments_overlap(const struct ferry_data_segment *a, const struct ferry_data_segment *b);

/* indices.c. Reads and checks a caller's struct. */
enum ferry_code ferry_blocks_read(struct ferry_blocks *blocks, const struct ferry_blocks *given,
				  struct ferry_status *why);
/* Checks that a pool has an axis, and lowers *@pool_blocks to its length. */
enum ferry_code ferry_pool_check(const struct ferry_tensor *pool, uint32_t axis,
				 uint64_t *pool_blocks, struct ferry_status *why);
/* A store whose picks are those of @blocks, with the indices unless those are in a table. */
enum ferry_code ferry_blocks_pick(const struct ferry_blocks *blocks, uint64_t pool_blocks,
				  bool distinct, struct ferry_layout_store **made,
				  struct ferry_status *why);
/* Copies and checks the indices for a store's picks. */
enum ferry_code ferry_indices_read(struct ferry_layout_store *store, const int64_t *indices,
				   bool distinct, struct ferry_status *why);
size_t ferry_indices_count_successors(const uint32_t *indices, size_t count);
/* Copies a peer's, and returns whether all are below @pool_blocks. */
bool ferry_indices_take(uint32_t *to, const void *from, size_t count, uint64_t pool_blocks);

#endif
