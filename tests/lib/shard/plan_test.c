// SPDX-License-Identifier: GPL-2.0-only
/* The planner, against a count of each element. */
#include "support/node/published.h"

#include <kselftest_harness.h>

#define MAX_RANK 4
#define LENGTH 7
#define ELEMENTS (LENGTH * LENGTH * LENGTH * LENGTH)
#define MAX_SHARDS 24
#define OWNERS 6
#define ROUNDS 500

struct box {
	int64_t offset[MAX_RANK], shape[MAX_RANK];
};

struct tiling {
	struct ferry_sharding sharding;
	struct box whole, boxes[MAX_SHARDS];
	struct ferry_shard shards[MAX_SHARDS];
	uint32_t owners[MAX_SHARDS][2];
};

static unsigned int dice;

static int roll(int64_t sides)
{
	return (int)(rand_r(&dice) % sides);
}

static struct ferry_box box_of(const struct box *box)
{
	return (struct ferry_box){ box->offset, box->shape };
}

/* Splits any box anywhere, so shards may be empty and need form no grid. */
static void tile(struct tiling *tiling, uint32_t rank)
{
	size_t count = rank ? 1 + roll(MAX_SHARDS) : 1;

	*tiling = (struct tiling){ { rank, 16, tiling->shards, count } };
	for (uint32_t i = 0; i < rank; i++)
		tiling->whole.shape[i] = 1 + roll(LENGTH);
	tiling->boxes[0] = tiling->whole;
	for (size_t i = 1; i < count; i++) {
		struct box *first = &tiling->boxes[roll(i)], *second = &tiling->boxes[i];
		int axis = roll(rank), at = roll(first->shape[axis] + 1);

		*second = *first;
		first->shape[axis] = at;
		second->offset[axis] += at;
		second->shape[axis] -= at;
	}
	for (size_t i = 0; i < count; i++) {
		tiling->owners[i][0] = roll(OWNERS);
		tiling->owners[i][1] = roll(OWNERS);
		tiling->shards[i] = (struct ferry_shard){ box_of(&tiling->boxes[i]),
							  tiling->owners[i], 1 + roll(2) };
	}
}

static struct box box_within(const struct tiling *tiling)
{
	struct box box = { 0 };

	for (uint32_t i = 0; i < tiling->sharding.rank; i++) {
		box.offset[i] = roll(tiling->whole.shape[i]);
		box.shape[i] = roll(20) ? 1 + roll(tiling->whole.shape[i] - box.offset[i]) : 0;
	}
	return box;
}

/* Adds to the count of each element of a box, and returns how many it has. */
static size_t mark(int *counts, uint32_t rank, const struct box *box, int by)
{
	size_t elements = 1;

	for (uint32_t i = 0; i < rank; i++)
		elements *= box->shape[i];
	for (size_t element = 0; element < elements; element++) {
		size_t rest = element, index = 0;

		for (uint32_t i = 0; i < rank; rest /= box->shape[i++])
			index = index * LENGTH + box->offset[i] + rest % box->shape[i];
		counts[index] += by;
	}
	return elements;
}

static bool has_owner(const struct ferry_shard *shard, uint32_t owner)
{
	return shard->owners[0] == owner || shard->owners[shard->owner_count - 1] == owner;
}

TEST(each_wanted_element_comes_once_from_an_owner_that_has_it)
{
	static const int none[2][ELEMENTS];

	for (unsigned int seed = 0; seed < ROUNDS; seed++) {
		uint64_t loads[OWNERS] = { 0 }, given[OWNERS] = { 0 };
		const struct ferry_plan_entry *entries;
		int counts[2][ELEMENTS] = { 0 };
		struct ferry_want wants[2];
		struct tiling tilings[2];
		struct ferry_plan *plan;
		struct box boxes[2];
		size_t count;

		dice = seed;
		for (int i = 0; i < 2; i++) {
			tile(&tilings[i], roll(MAX_RANK + 1));
			boxes[i] = box_within(&tilings[i]);
			wants[i] = (struct ferry_want){ &tilings[i].sharding, box_of(&boxes[i]) };
			mark(counts[i], tilings[i].sharding.rank, &boxes[i], 1);
		}
		ASSERT_OK(ferry_plan_create(wants, 2, loads, OWNERS, &plan, &last));
		entries = ferry_plan_entries(plan, &count);
		for (const struct ferry_plan_entry *it = entries; it < entries + count; it++) {
			const struct ferry_want *want = &wants[it->want];
			const struct ferry_shard *shard = &want->sharding->shards[it->shard];
			uint32_t rank = want->sharding->rank;
			struct box cut;

			ASSERT_TRUE(it == entries || it[-1].want <= it->want);
			ASSERT_TRUE(has_owner(shard, it->owner));
			ASSERT_TRUE(ferry_box_intersect(rank, want->box, shard->box, cut.offset,
							cut.shape));
			given[it->owner] += 2 * mark(counts[it->want], rank, &cut, -1);
		}
		ASSERT_EQ(0, memcmp(none, counts, sizeof(counts))) TH_LOG("seed %u", seed);
		ASSERT_EQ(0, memcmp(given, loads, sizeof(loads))) TH_LOG("seed %u", seed);
		ferry_plan_destroy(plan);
	}
}

TEST(a_shard_that_has_moved_is_refused_if_it_leaves_a_gap_or_overlaps_in_the_want)
{
	unsigned int refused = 0;

	for (unsigned int seed = 0; seed < ROUNDS; seed++) {
		int wanted[ELEMENTS] = { 0 }, held[ELEMENTS] = { 0 };
		uint64_t loads[OWNERS] = { 0 };
		struct ferry_plan *plan = NULL;
		struct tiling tiling;
		struct box want, *moved;
		bool is_exact = true;
		uint32_t rank, axis;

		dice = seed;
		rank = 1 + roll(MAX_RANK);
		axis = roll(rank);
		tile(&tiling, rank);
		want = roll(2) ? tiling.whole : box_within(&tiling);
		moved = &tiling.boxes[roll(tiling.sharding.count)];
		moved->offset[axis] = roll(LENGTH - moved->shape[axis] + 1);
		mark(wanted, rank, &want, 1);
		for (size_t i = 0; i < tiling.sharding.count; i++)
			mark(held, rank, &tiling.boxes[i], 1);
		for (int i = 0; i < ELEMENTS; i++)
			is_exact &= !wanted[i] || held[i] == 1;
		ASSERT_EQ(is_exact ? FERRY_OK : FERRY_OUT_OF_RANGE,
			  ferry_plan_create(&(struct ferry_want){ &tiling.sharding, box_of(&want) },
					    1, loads, OWNERS, &plan, &last))
		TH_LOG("seed %u", seed);
		refused += !is_exact;
		ferry_plan_destroy(plan);
	}
	EXPECT_GT(refused, ROUNDS / 10);
}

/* Two halves of a vector of 8 bytes, each with two replicas. */
FIXTURE(halves)
{
	int64_t offsets[2], length;
	struct ferry_shard shards[2];
	struct ferry_sharding sharding;
	struct ferry_want wants[100];
	uint64_t loads[4];
};

FIXTURE_SETUP(halves)
{
	static const uint32_t owners[] = { 0, 2, 1, 3 };
	static const int64_t origin, whole = 8;

	self->offsets[1] = self->length = 4;
	for (size_t i = 0; i < 2; i++)
		self->shards[i] = (struct ferry_shard){ { &self->offsets[i], &self->length },
							&owners[2 * i],
							2 };
	self->sharding = (struct ferry_sharding){ 1, 8, self->shards, 2 };
	for (size_t i = 0; i < ARRAY_SIZE(self->wants); i++)
		self->wants[i] = (struct ferry_want){ &self->sharding, { &origin, &whole } };
}

FIXTURE_TEARDOWN(halves)
{
}

static enum ferry_code plan_all(FIXTURE_DATA(halves) * self, size_t owner_count)
{
	struct ferry_plan *plan = NULL;
	enum ferry_code code = ferry_plan_create(self->wants, ARRAY_SIZE(self->wants), self->loads,
						 owner_count, &plan, &last);

	ferry_plan_destroy(plan);
	return code;
}

TEST_F(halves, replicas_end_with_equal_loads)
{
	self->loads[3] = 200;
	ASSERT_OK(plan_all(self, 4));
	EXPECT_EQ(0, memcmp((uint64_t[]){ 200, 300, 200, 300 }, self->loads, sizeof(self->loads)));
}

TEST_F(halves, an_owner_that_is_gone_gives_nothing)
{
	self->loads[0] = FERRY_OWNER_GONE;
	ASSERT_OK(plan_all(self, 4));
	EXPECT_EQ(FERRY_OWNER_GONE, self->loads[0]);
	EXPECT_EQ(400, self->loads[2]);
	self->loads[2] = FERRY_OWNER_GONE;
	EXPECT_EQ(FERRY_UNAVAILABLE, plan_all(self, 4));
	for (size_t i = 0; i < ARRAY_SIZE(self->wants); i++)
		self->wants[i].box = self->shards[1].box;
	ASSERT_OK(plan_all(self, 4));
}

TEST_F(halves, a_gap_and_an_overlap_are_told_apart)
{
	self->offsets[1] = 5;
	EXPECT_EQ(FERRY_OUT_OF_RANGE, plan_all(self, 4));
	EXPECT_TOLD("want 0: the shards leave a gap");
	self->length = 6;
	EXPECT_EQ(FERRY_OUT_OF_RANGE, plan_all(self, 4));
	EXPECT_TOLD("want 0: the shards overlap");
}

TEST_F(halves, bad_input_is_refused)
{
	const struct ferry_want bad[] = {
		{ NULL },
		{ &(struct ferry_sharding){ FERRY_MAX_RANK + 1 } },
		{ &self->sharding, { INDICES(-1), INDICES(1) } },
		{ &self->sharding, { INDICES(1), INDICES(-1) } },
		{ &self->sharding, { INDICES(INT64_MAX), INDICES(1) } },
		{ &(struct ferry_sharding){ 2 }, { INDICES(0, 0), INDICES(1L << 32, 1L << 32) } },
	};
	struct ferry_plan *plan;

	EXPECT_EQ(FERRY_INVALID_ARGUMENT, plan_all(self, 3));
	EXPECT_TOLD("a shard has owner 3, and there are 3");
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++) {
		self->wants[7] = bad[i];
		EXPECT_EQ(FERRY_INVALID_ARGUMENT, plan_all(self, 4));
		EXPECT_TOLD("want 7: ");
	}
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, ferry_plan_create(NULL, 1, self->loads, 4, &plan, NULL));
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, ferry_plan_create(self->wants, 1, NULL, 4, &plan, NULL));
	EXPECT_EQ(FERRY_INVALID_ARGUMENT,
		  ferry_plan_create(self->wants, 1, self->loads, 4, NULL, NULL));
}

TEST_HARNESS_MAIN
