/* SPDX-License-Identifier: MIT */
/*
 * Bundles. One is the caller's, or a peer's as it was described, or is bound: it has the members of a
 * peer's, each in the memory that is to receive it. Every call is thread-safe.
 */
#ifndef FERRY_BUFFER_BUNDLE_H
#define FERRY_BUFFER_BUNDLE_H

#include <ferry/bundle.h>
#include <pthread.h>

#include "base/slots.h"
#include "base/words.h"
#include "buffer/layout.h"
#include "memory/area.h"

#define FERRY_NO_MEMBER UINT32_MAX
#define FERRY_STORAGE_MOVED "the tensor's storage was freed, resized or moved after it was posted"

struct ferry_engine;

/* What is known of a member, besides what the caller said. */
struct ferry_member_facts {
	size_t bytes;
	uint32_t area;
	uint32_t tie; /* the first member that is the same view, which may be itself */
	uint32_t origin; /* its index for the intact function, or FERRY_NO_MEMBER */
	bool like_previous; /* in all but its address and device, so the two share a layout */
	bool stays; /* nothing travels into it, which leaves a gap between segments */
};

/* A bundle's segments, for all of each member or for a list of blocks. */
struct ferry_arrangement {
	size_t bytes; /* with those of the members that stay */
	size_t bytes_on[2], runs_on[2]; /* of the segments: on the host, and on GPUs */
	struct ferry_device device; /* the first GPU, if there is any */
	bool on_several_gpus;
	uint32_t count, layout_count;
	struct ferry_layout *layouts;
	struct ferry_data_segment segments[];
};

struct ferry_bundle {
	/* Without users it has ended, and only this struct is left for the other references. */
	atomic_uint users, references;
	uint64_t id; /* never reused in this process */

	uint32_t count;
	bool has_names, has_ties;
	struct ferry_bundle_member *members;
	struct ferry_member_facts *facts;
	struct ferry_bundle_options options;
	size_t weight; /* what FERRY_MAX_DESCRIPTION_BYTES limits */
	struct ferry_arrangement *whole;
	struct ferry_slots by_name;

	uint32_t area_count;
	struct ferry_area *areas; /* of this process, without regions */
	struct ferry_remote_area *remote_areas; /* of a peer */
	/* For each area, a region that no cache would keep, and that is registered for this bundle. */
	_Atomic(struct ferry_region *) *kept;
	atomic_bool keeps_regions, is_disjoint;
	_Atomic uint64_t last_fitted; /* the id of a peer's whose whole members it takes in order */

	/* One whose members are views of another's, which keeps the regions for it. */
	struct ferry_bundle *parent;
	uint32_t *parent_areas;

	/* A bound one. */
	uint64_t bound_to; /* the id of the peer's */
	uint32_t terms;
	/* For the destination's first n + 1 members, how many of its own hold them. */
	uint32_t *reach;

	pthread_mutex_t lock;
	struct ferry_bundle *last_bound; /* from this destination, under that lock */
};

/* What an operation moves of a bundle. */
struct ferry_bundle_view {
	struct ferry_bundle *bundle;
	uint32_t axis; /* FERRY_NO_AXIS for all of each member */
	uint32_t blocks;
};

/* bundle.c */

/* Copies and checks the members. None is tied or stays, and it has no areas and no segments yet. */
enum ferry_code ferry_bundle_new(const struct ferry_bundle_member *members, size_t count,
				 const struct ferry_bundle_options *options,
				 struct ferry_bundle **made, struct ferry_status *why);

static inline struct ferry_bundle *ferry_bundle_get(struct ferry_bundle *bundle)
{
	bundle->users++;
	return bundle;
}

/* As ferry_bundle_release(), but what could block is left to @engine, whose lock is held. */
void ferry_bundle_dispose(struct ferry_bundle *bundle, struct ferry_engine *engine);
/* Drops a reference that is no user's. */
void ferry_bundle_forget(struct ferry_bundle *bundle);

/* Refuses a name that it has twice. */
enum ferry_code ferry_bundle_index_names(struct ferry_bundle *bundle, struct ferry_status *why);
/* For one whose names are indexed, as the caller's are. FERRY_NO_MEMBER if it has no such name. */
uint32_t ferry_bundle_find(const struct ferry_bundle *bundle, const char *name);
/* Puts the member's name or number in front of a failure, and returns its code. */
enum ferry_code ferry_fail_at_member(const struct ferry_bundle *bundle, uint32_t index,
				     enum ferry_code code, struct ferry_status *why);
enum ferry_code ferry_bundle_check_member(const struct ferry_bundle *bundle, uint32_t index,
					  struct ferry_status *why);

/* bundle_memory.c. Gives one of this process its segments and its areas. May block. */
enum ferry_code ferry_bundle_locate(struct ferry_bundle *bundle, struct ferry_status *why);
/* Refuses it as a destination if it has members that overlap. Slow the first time. */
enum ferry_code ferry_bundle_check_disjoint(struct ferry_bundle *bundle, struct ferry_status *why);

/* arrange.c. Checks that each member has an axis, and gives the least number of blocks on it. */
enum ferry_code ferry_bundle_check_pools(const struct ferry_bundle *bundle, uint32_t axis,
					 uint64_t *pool_blocks, struct ferry_status *why);
/* How many bytes travel. */
enum ferry_code ferry_bundle_measure(struct ferry_bundle_view view, size_t *total,
				     struct ferry_status *why);
/* *@made is for free(). The indices of @given are not looked at. */
enum ferry_code ferry_bundle_arrange(const struct ferry_bundle *bundle,
				     const struct ferry_picks *given,
				     struct ferry_arrangement **made, struct ferry_status *why);

/* views.c */

/* Some of a parent's member. */
struct ferry_member_view {
	struct ferry_tensor tensor;
	uint32_t member; /* which does not stay; it counts only if the tensor has bytes */
};

/* Looks no memory up, so it cannot block. @parent has no parent. */
enum ferry_code ferry_bundle_of_views(struct ferry_bundle *parent,
				      const struct ferry_member_view *views, size_t count,
				      struct ferry_bundle **made, struct ferry_status *why);

/* ranges.c. It crosses the wire. */
struct ferry_byte_range {
	uint64_t offset, bytes;
};

/* Refuses one that has a member with gaps. */
enum ferry_code ferry_bundle_check_dense(const struct ferry_bundle *bundle,
					 struct ferry_status *why);
/* Has a member for each range of such a bundle's bytes. One outside is FERRY_OUT_OF_RANGE. */
enum ferry_code ferry_bundle_of_ranges(struct ferry_bundle *parent,
				       const struct ferry_byte_range *ranges, size_t count,
				       struct ferry_bundle **made, struct ferry_status *why);

/* bind.c */

/* Either may have names that the other lacks; and those that were sent are passed over. */
#define FERRY_BIND_PARTLY 0x1u
#define FERRY_BIND_SKIPPING 0x2u

/* Where each member that was sent is to go. */
struct ferry_binding {
	struct ferry_bundle_view sent, destination; /* the second may have no bundle */
	uint32_t terms;

	struct ferry_bundle *bound; /* if one that was made earlier serves */
	struct ferry_member_binding *members;
	size_t block_bytes; /* of the one allocation for those that have no place */
	bool is_diverted, allocates_all;
};

/* Whether each member of @own takes the one that was sent in its position. */
bool ferry_bundle_fits_in_order(struct ferry_bundle_view sent, struct ferry_bundle_view own);

/* The caller fills in the first group, and zeroes the rest. A misfit is FERRY_INVALID_ARGUMENT. */
enum ferry_code ferry_binding_plan(struct ferry_binding *binding, struct ferry_status *why);
/* Makes the bound bundle, with @block for what is allocated. May block. */
enum ferry_code ferry_binding_apply(struct ferry_binding *binding, char *block,
				    struct ferry_device device, struct ferry_bundle **made,
				    struct ferry_status *why);
/* Accepts one whose plan has failed. May block. */
void ferry_binding_destroy(struct ferry_binding *binding);

/*
 * The segments of a host block that holds all that was sent, as a receive would allocate it. They are
 * for free(), and their addresses count from 0. NULL if there is no memory.
 */
struct ferry_arrangement *ferry_bundle_pack(struct ferry_bundle_view sent, size_t *block_bytes);

static inline void ferry_arrangement_move(struct ferry_arrangement *packed, const char *block)
{
	for (uint32_t i = 0; i < packed->count; i++)
		packed->segments[i].data += (uintptr_t)block;
}

/* description.c: a bundle on the wire. Without @areas the addresses are left out. */
void ferry_bundle_encode(const struct ferry_bundle *bundle, const struct ferry_remote_area *areas,
			 struct ferry_writer *to);
/* @from is 8-byte aligned, and does not change. */
enum ferry_code ferry_bundle_decode(const void *from, size_t size, struct ferry_bundle **decoded,
				    struct ferry_status *why);

#endif
