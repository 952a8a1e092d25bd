// SPDX-License-Identifier: MIT
/* Planning. It may go through tens of millions of shards, so it looks at each once and sorts nothing. */
#include <ferry/plan.h>

#include "base/bytes.h"
#include "base/hash.h"
#include "base/status.h"

#define PRIME ((UINT64_C(1) << 61) - 1)

struct ferry_plan {
	struct ferry_bytes entries;
	size_t count;
};

/* What some boxes add up to. */
struct tally {
	uint64_t elements, fingerprint;
};

static __always_inline bool intersect(uint32_t rank, struct ferry_box a, struct ferry_box b,
				      int64_t *offset, int64_t *shape)
{
	for (uint32_t i = 0; i < rank; i++) {
		uint64_t start = MAX((uint64_t)a.offset[i], (uint64_t)b.offset[i]);
		uint64_t end =
			MIN((uint64_t)a.offset[i] + a.shape[i], (uint64_t)b.offset[i] + b.shape[i]);

		if (end <= start)
			return false;
		offset[i] = start;
		shape[i] = end - start;
	}
	return true;
}

bool ferry_box_intersect(uint32_t rank, struct ferry_box a, struct ferry_box b, int64_t *offset,
			 int64_t *shape)
{
	return intersect(rank, a, b, offset, shape);
}

/* The same number modulo PRIME, in at most 62 bits. */
static uint64_t fold(unsigned __int128 number)
{
	uint64_t sum = (number & PRIME) + (uint64_t)(number >> 61);

	return (sum & PRIME) + (sum >> 61);
}

static uint64_t weight_before(uint64_t index, uint32_t dimension)
{
	return ferry_hash_pair(index, dimension) >> 4;
}

/*
 * Give each index of each dimension a random weight, and each element the product of its indices'. Boxes
 * then weigh as much as another only if they cover each of its elements once, which spares comparing
 * them in pairs.
 */
static __always_inline struct tally weigh(uint32_t rank, struct ferry_box box)
{
	struct tally tally = { 1, 1 };

	for (uint32_t i = 0; i < rank; i++) {
		uint64_t weight = PRIME + weight_before(box.offset[i] + box.shape[i], i) -
				  weight_before(box.offset[i], i);

		tally.elements *= box.shape[i];
		tally.fingerprint = fold((unsigned __int128)tally.fingerprint * weight);
	}
	return tally;
}

static enum ferry_code check_want(const struct ferry_want *want, struct ferry_status *why)
{
	int64_t elements = 1, end;

	if (!want->sharding || want->sharding->rank > FERRY_MAX_RANK ||
	    want->sharding->count > UINT32_MAX)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "it has no sharding, or one with too many dimensions or shards");
	for (uint32_t i = 0; i < want->sharding->rank; i++)
		if (want->box.offset[i] < 0 || want->box.shape[i] < 0 ||
		    __builtin_add_overflow(want->box.offset[i], want->box.shape[i], &end) ||
		    __builtin_mul_overflow(elements, want->box.shape[i], &elements))
			return ferry_fail(why, FERRY_INVALID_ARGUMENT,
					  "its box is negative or too large in dimension %u", i);
	return FERRY_OK;
}

static __always_inline enum ferry_code choose_owner(const struct ferry_shard *shard,
						    const uint64_t *loads, size_t owner_count,
						    uint32_t *chosen, struct ferry_status *why)
{
	uint64_t least = FERRY_OWNER_GONE;

	for (size_t i = 0; i < shard->owner_count; i++) {
		uint32_t owner = shard->owners[i];

		if (unlikely(owner >= owner_count))
			return ferry_fail(why, FERRY_INVALID_ARGUMENT,
					  "a shard has owner %u, and there are %zu", owner,
					  owner_count);
		if (loads[owner] < least) {
			least = loads[owner];
			*chosen = owner;
		}
	}
	if (unlikely(least == FERRY_OWNER_GONE))
		return ferry_fail(why, FERRY_UNAVAILABLE, "all owners of a shard are gone");
	return FERRY_OK;
}

static enum ferry_code plan_want(struct ferry_plan *plan, const struct ferry_want *want,
				 uint32_t index, uint64_t *loads, size_t owner_count,
				 struct ferry_status *why)
{
	const struct ferry_sharding *sharding = want->sharding;
	const struct tally wanted = weigh(sharding->rank, want->box);
	int64_t offset[FERRY_MAX_RANK], shape[FERRY_MAX_RANK];
	struct ferry_plan_entry *entries;
	struct tally found = { 0 };

	if (!ferry_bytes_fit(&plan->entries, (plan->count + sharding->count) * sizeof(*entries)))
		return ferry_fail_no_memory(why, "a plan");
	entries = plan->entries.data;
	for (uint32_t i = 0; i < sharding->count; i++) {
		const struct ferry_shard *shard = &sharding->shards[i];
		enum ferry_code code;
		struct tally part;
		uint32_t owner = 0;

		if (!intersect(sharding->rank, want->box, shard->box, offset, shape))
			continue;
		code = choose_owner(shard, loads, owner_count, &owner, why);
		if (code)
			return code;
		part = weigh(sharding->rank, (struct ferry_box){ offset, shape });
		found.elements += part.elements;
		found.fingerprint = fold(found.fingerprint + part.fingerprint);
		loads[owner] += part.elements * sharding->element_bits / 8;
		entries[plan->count++] = (struct ferry_plan_entry){ index, i, owner };
	}
	if (found.elements < wanted.elements)
		return ferry_fail(why, FERRY_OUT_OF_RANGE, "the shards leave a gap");
	if (found.fingerprint % PRIME != wanted.fingerprint % PRIME)
		return ferry_fail(why, FERRY_OUT_OF_RANGE, "the shards overlap");
	return FERRY_OK;
}

enum ferry_code ferry_plan_create(const struct ferry_want *wants, size_t count, uint64_t *loads,
				  size_t owner_count, struct ferry_plan **created,
				  struct ferry_status *why)
{
	enum ferry_code code = FERRY_OK;
	struct ferry_plan *plan;

	if (!created || (count && !wants) || (owner_count && !loads) || count > UINT32_MAX)
		return ferry_fail(
			why, FERRY_INVALID_ARGUMENT,
			"the wants, the loads or the plan's place is NULL, or there are too many wants");
	plan = calloc(1, sizeof(*plan));
	if (!plan)
		return ferry_fail_no_memory(why, "a plan");
	for (uint32_t i = 0; !code && i < count; i++) {
		code = check_want(&wants[i], why) ?:
			       plan_want(plan, &wants[i], i, loads, owner_count, why);
		/* A caller that plans one want knows better what to call it. */
		if (code && count > 1)
			ferry_status_prefix(why, "want %u", i);
	}
	if (code)
		ferry_plan_destroy(plan);
	else
		*created = plan;
	return code;
}

const struct ferry_plan_entry *ferry_plan_entries(const struct ferry_plan *plan, size_t *count)
{
	*count = plan->count;
	return plan->entries.data;
}

void ferry_plan_destroy(struct ferry_plan *plan)
{
	if (plan)
		free(plan->entries.data);
	free(plan);
}
