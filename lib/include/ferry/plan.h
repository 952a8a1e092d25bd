/* SPDX-License-Identifier: MIT */
/*
 * Planning who gives which part of a sharded tensor to a reader. It knows only boxes and owners, touches
 * no memory and needs no node. <ferry/shards.h> carries such plans out. Every call is thread-safe.
 */
#ifndef FERRY_PLAN_H
#define FERRY_PLAN_H

#include <ferry/tensor.h>

FERRY_BEGIN_DECLS

struct ferry_plan;

/**
 * struct ferry_box - The elements of a tensor that have a range of indices in each dimension.
 * @offset: The first index in each.
 * @shape: How many indices in each.
 */
struct ferry_box {
	const int64_t *offset;
	const int64_t *shape;
};

/**
 * struct ferry_shard - A box, and who has it.
 * @box: Which elements.
 * @owners: Numbers from 0. Each has all of the box.
 * @owner_count: How many.
 */
struct ferry_shard {
	struct ferry_box box;
	const uint32_t *owners;
	size_t owner_count;
};

/**
 * struct ferry_sharding - How a tensor is spread over its owners. Tensors may share one.
 * @rank: The tensor's, and so the length of each box's offset and shape.
 * @element_bits: The size of an element, by which loads are counted.
 * @shards: No two overlap.
 * @count: How many.
 */
struct ferry_sharding {
	uint32_t rank;
	uint32_t element_bits;
	const struct ferry_shard *shards;
	size_t count;
};

/**
 * struct ferry_want - A box that the reader needs.
 * @sharding: Of its tensor.
 * @box: Which elements.
 */
struct ferry_want {
	const struct ferry_sharding *sharding;
	struct ferry_box box;
};

/**
 * struct ferry_plan_entry - One owner gives what a want and a shard have in common.
 * @want: Its index among the wants.
 * @shard: Its index in that want's sharding.
 * @owner: One of that shard's.
 */
struct ferry_plan_entry {
	uint32_t want;
	uint32_t shard;
	uint32_t owner;
};

/* The load of an owner that is to give nothing. */
#define FERRY_OWNER_GONE UINT64_MAX

/**
 * ferry_plan_create() - Find an owner for each element that a reader wants.
 * @wants: They are not used after the call.
 * @count: How many, at most UINT32_MAX.
 * @loads: For each owner, the bytes that it gives. The plan adds its own, and of a shard's owners it
 *         takes the one that has least. So start an owner high to spare it. A failure leaves them higher.
 * @owner_count: How many there are.
 * @plan: Receives the plan, for ferry_plan_destroy().
 * @why: The cause of a failure, which names the want.
 *
 * The time grows with the sum of the wants' numbers of shards.
 *
 * Return: FERRY_OUT_OF_RANGE if the shards leave a gap in a want or overlap there. FERRY_UNAVAILABLE
 * if all owners of a shard that is needed are gone.
 */
FERRY_API enum ferry_code ferry_plan_create(const struct ferry_want *wants, size_t count,
					    uint64_t *loads, size_t owner_count,
					    struct ferry_plan **plan, struct ferry_status *why);

/**
 * ferry_plan_entries() - A plan's entries, in the order of their wants. They last as long as it does.
 * @plan: The plan.
 * @count: Receives how many there are.
 */
FERRY_API const struct ferry_plan_entry *ferry_plan_entries(const struct ferry_plan *plan,
							    size_t *count);

/**
 * ferry_plan_destroy() - Free a plan.
 * @plan: May be NULL.
 */
FERRY_API void ferry_plan_destroy(struct ferry_plan *plan);

/**
 * ferry_box_intersect() - The elements that two boxes have in common, such as those of an entry.
 * @rank: Of both.
 * @a: One box.
 * @b: The other.
 * @offset: Receives @rank numbers.
 * @shape: Receives as many.
 *
 * Return: Whether there are any. Otherwise the two results mean nothing.
 */
FERRY_API bool ferry_box_intersect(uint32_t rank, struct ferry_box a, struct ferry_box b,
				   int64_t *offset, int64_t *shape);

FERRY_END_DECLS

#endif
