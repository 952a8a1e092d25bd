/* SPDX-License-Identifier: MIT */
/* The places of a bundle's members, in the form in which a rank reports them and a reader keeps them. */
#ifndef FERRY_SHARD_PLACES_H
#define FERRY_SHARD_PLACES_H

#include <ferry/plan.h>
#include <ferry/shards.h>

#include "buffer/bundle.h"

/* It points into what it was read from. */
struct ferry_placed {
	const char *name;
	/* Only its type and its shape, which is NULL if the reader takes any. */
	struct ferry_tensor whole;
	struct ferry_box box;
	uint32_t tie; /* as in its bundle */
};

/* Checks them, and writes their count and then each. */
enum ferry_code ferry_places_write(const struct ferry_bundle *bundle,
				   const struct ferry_shard_place *places, bool is_source,
				   struct ferry_writer *to, struct ferry_status *why);
/* Reads the next of those. Returns false if it is malformed. */
bool ferry_places_read(struct ferry_reader *from, struct ferry_placed *placed);

/* As many as any box has. */
extern const int64_t ferry_origin[FERRY_MAX_RANK];

static inline uint32_t ferry_element_bits(struct ferry_dtype dtype)
{
	return dtype.bits * MAX(dtype.lanes, 1u);
}

static inline bool ferry_box_is_empty(uint32_t rank, struct ferry_box box)
{
	for (uint32_t i = 0; i < rank; i++)
		if (!box.shape[i])
			return true;
	return false;
}

/* @outer is valid, and @inner may hold anything. */
bool ferry_box_holds(uint32_t rank, struct ferry_box outer, struct ferry_box inner);
/* By their offsets, and then by their shapes. */
int ferry_box_compare(uint32_t rank, struct ferry_box a, struct ferry_box b);
/* As in "[0:4, 8:16]". */
void ferry_status_append_box(struct ferry_status *why, uint32_t rank, struct ferry_box box);

#endif
