// SPDX-License-Identifier: GPL-2.0-only
/* The barrier, in a job that is large enough for a tree of two levels. */
#include "table.h"

#include <kselftest_harness.h>

#include "cluster/job.h"

#define RANKS (FERRY_BARRIER_FANOUT + 4)
#define GRANDCHILD (RANKS - 1)
#define JOB(rank) (self->table.jobs[rank])

FIXTURE(tree)
{
	struct table table;
	struct aside callers[RANKS];
};

FIXTURE_SETUP(tree)
{
	table_open(&self->table, RANKS);
	ASSERT_OK(table_join_all(&self->table));
}

FIXTURE_TEARDOWN(tree)
{
	table_close(&self->table);
}

/* @except has a bit for each rank that stays out. */
static void arrive(FIXTURE_DATA(tree) * self, uint64_t except)
{
	for (uint32_t rank = 0; rank < RANKS; rank++)
		if (!(except >> rank & 1))
			aside_start(&self->callers[rank], call_barrier, JOB(rank), rank);
}

/* How many end with @code, and with @told in their message. */
static unsigned int depart(FIXTURE_DATA(tree) * self, uint64_t except, enum ferry_code code,
			   const char *told)
{
	unsigned int count = 0;

	for (uint32_t rank = 0; rank < RANKS; rank++)
		if (!(except >> rank & 1))
			count += aside_finish(&self->callers[rank]) == code &&
				 strstr(last.message, told);
	return count;
}

TEST_F(tree, nobody_passes_before_the_last_arrives_and_a_timeout_can_be_resumed)
{
	const uint64_t except = 1 << 1 | 1ull << GRANDCHILD;
	struct ferry_op *greedy;

	ASSERT_OK(ferry_recv_any(ferry_job_node(JOB(0)), "", NULL, NULL, &greedy, &last));
	for (int round = 0; round < 2; round++) {
		arrive(self, except);
		EXPECT_TRUE(in_time(ferry_job_barrier(JOB(1), BRIEF_NS, &last) !=
					    FERRY_DEADLINE_EXCEEDED ||
				    strstr(last.message, "35: timed out: it has not arrived")));
		EXPECT_TOLD("the barrier: rank 35: timed out: it has not arrived");
		for (uint32_t rank = 0; rank < RANKS; rank++)
			EXPECT_FALSE(!(except >> rank & 1) && self->callers[rank].done);
		arrive(self, ~except);
		EXPECT_EQ(RANKS, depart(self, 0, FERRY_OK, ""));
	}
	EXPECT_FALSE(ferry_op_done(greedy));
}

static enum ferry_code pass_and_close(struct aside *aside)
{
	enum ferry_code code = call_barrier(aside);

	ferry_job_close(aside->job);
	return code;
}

TEST_F(tree, a_rank_may_close_the_moment_it_has_passed)
{
	for (uint32_t rank = 0; rank < RANKS; rank++) {
		aside_start(&self->callers[rank], pass_and_close, JOB(rank), rank);
		JOB(rank) = NULL;
	}
	EXPECT_EQ(RANKS, depart(self, 0, FERRY_OK, ""));
	/* Each of the tree's edges is looked up from at most both ends, and seldom twice. */
	EXPECT_LT((unsigned int)self->table.gets, RANKS * RANKS / 4);
}

TEST_F(tree, all_learn_which_rank_is_lost_and_pass_once_it_is_back)
{
	static const uint32_t victims[] = { GRANDCHILD, 1, 0 };

	arrive(self, 0);
	ASSERT_EQ(RANKS, depart(self, 0, FERRY_OK, ""));
	for (size_t i = 0; i < ARRAY_SIZE(victims); i++) {
		uint32_t victim = victims[i];
		struct ferry_peer *peer;
		char told[64];

		snprintf(told, sizeof(told), "rank %u: it has left the job or died", victim);
		table_leave(&self->table, victim);
		arrive(self, 1ull << victim);
		EXPECT_EQ(RANKS - 1, depart(self, 1ull << victim, FERRY_UNAVAILABLE, told));

		ASSERT_OK(table_join(&self->table, victim, NULL, PATIENCE_NS));
		for (uint32_t rank = 0; rank < RANKS; rank++)
			ASSERT_OK(
				ferry_job_reconnect(JOB(rank), victim, PATIENCE_NS, &peer, &last));
		arrive(self, 0);
		ASSERT_EQ(RANKS, depart(self, 0, FERRY_OK, "")) TH_LOG("%s", last.message);
	}
}

TEST(a_second_thread_is_refused_and_a_job_of_one_passes_at_once)
{
	struct aside first;
	struct table table;

	table_open(&table, 2);
	ASSERT_OK(table_join(&table, 0, NULL, PATIENCE_NS));
	aside_start(&first, call_barrier, table.jobs[0], 0);
	ASSERT_TRUE(in_time(table.gets));
	EXPECT_EQ(FERRY_FAILED_PRECONDITION, ferry_job_barrier(table.jobs[0], 0, &last));
	table_close(&table);
	EXPECT_EQ(FERRY_CANCELLED, aside_finish(&first));

	table_open(&table, 1);
	ASSERT_OK(table_join_all(&table));
	EXPECT_EQ(FERRY_OK, ferry_job_barrier(table.jobs[0], 0, &last));
	table_close(&table);
}

TEST_HARNESS_MAIN
