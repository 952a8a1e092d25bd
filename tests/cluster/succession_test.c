// SPDX-License-Identifier: GPL-2.0-only
/* A job that follows another with the same list or store keys, while a rank is slow to leave. */
#include "table.h"

#include <kselftest_harness.h>

#include "cluster/job.h"

#define JOB(rank) (self->table.jobs[rank])
#define DEEP (FERRY_BARRIER_FANOUT + 1)

FIXTURE(jobs)
{
	struct table table;
	struct aside callers[DEEP + 1];
	char directory[32], list[32 * (DEEP + 1)];
	bool listed;
};

FIXTURE_VARIANT(jobs)
{
	bool listed;
};

FIXTURE_VARIANT_ADD(jobs, list){ true };
FIXTURE_VARIANT_ADD(jobs, store){ false };

FIXTURE_SETUP(jobs)
{
	self->listed = variant->listed;
	table_open(&self->table, 0);
	strcpy(self->directory, "/tmp/ferry-jobs-XXXXXX");
	ASSERT_NE(NULL, mkdtemp(self->directory));
	ASSERT_EQ(0, chdir(self->directory));
}

FIXTURE_TEARDOWN(jobs)
{
	table_close(&self->table);
	EXPECT_EQ(0, rmdir(self->directory));
}

static enum ferry_code join_next(FIXTURE_DATA(jobs) * self, uint32_t rank)
{
	char digits[16];

	table_leave(&self->table, rank);
	if (!self->listed)
		return table_join(&self->table, rank, NULL, PATIENCE_NS);
	snprintf(digits, sizeof(digits), "%u", rank);
	return ferry_job_join(JOB_OPTIONS(.members = self->list, .self = digits), PATIENCE_NS,
			      &JOB(rank), &last);
}

static enum ferry_code join_all(FIXTURE_DATA(jobs) * self, uint32_t ranks)
{
	enum ferry_code code = FERRY_OK;
	char *end = self->list;

	self->table.store.ranks = ranks;
	for (uint32_t rank = 0; rank < ranks; rank++)
		end += snprintf(end, 32, "unix:%u ", rank);
	for (uint32_t rank = 0; !code && rank < ranks; rank++)
		code = join_next(self, rank);
	return code;
}

static bool pass_barrier(FIXTURE_DATA(jobs) * self, uint32_t ranks)
{
	bool passed = true;

	for (uint32_t rank = 0; rank < ranks; rank++)
		aside_start(&self->callers[rank], call_barrier, JOB(rank), rank);
	for (uint32_t rank = 0; rank < ranks; rank++)
		passed &= !aside_finish(&self->callers[rank]);
	return passed;
}

static bool is_turned_down(struct ferry_job *job, uint32_t rank)
{
	enum ferry_code code = FERRY_OK;
	struct ferry_peer *peer;

	return in_time((code = ferry_job_peer(job, rank, BRIEF_NS, &peer, &last)) !=
			       FERRY_DEADLINE_EXCEEDED ||
		       strstr(last.message, "is still in the job")) &&
	       code == FERRY_DEADLINE_EXCEEDED;
}

TEST_F(jobs, a_fast_rank_waits_for_the_slow_ones_next_job)
{
	ASSERT_OK(join_all(self, 2));
	for (uint32_t turn = 0; turn < 4; turn++) {
		uint32_t fast = turn % 2, slow = !fast;
		void *got = pattern_new(8, 0);

		ASSERT_TRUE(can_tell(JOB(fast), JOB(slow)));
		EXPECT_DONE(post_send(peer_of(JOB(fast), slow), "last",
				      VECTOR(pattern_new(8, 1), 8), NULL));
		ASSERT_OK(join_next(self, fast));
		EXPECT_TRUE(is_turned_down(JOB(fast), slow));
		EXPECT_DONE(post_recv(peer_of(JOB(slow), fast), "last", VECTOR(got, 8), NULL));
		ASSERT_OK(join_next(self, slow));
	}
}

TEST_F(jobs, ranks_that_shared_only_a_barrier_are_kept_apart_both_ways)
{
	ASSERT_OK(join_all(self, DEEP + 1));
	ASSERT_TRUE(pass_barrier(self, DEEP + 1));
	ASSERT_OK(join_next(self, 2));
	EXPECT_TRUE(is_turned_down(JOB(2), 3));
	EXPECT_TRUE(is_turned_down(JOB(DEEP), 2));
	ASSERT_OK(join_next(self, DEEP));
	EXPECT_TRUE(can_tell(JOB(2), JOB(DEEP)));
}

TEST_F(jobs, a_rank_that_has_yet_to_hear_of_the_barriers_end_is_kept_apart)
{
	ASSERT_OK(join_all(self, DEEP + 1));
	ASSERT_TRUE(
		in_time(ferry_job_barrier(JOB(DEEP), BRIEF_NS, &last) && JOB(DEEP)->barrier.move));
	ASSERT_TRUE(pass_barrier(self, DEEP));
	ASSERT_OK(join_next(self, 2));
	EXPECT_TRUE(is_turned_down(JOB(2), DEEP));
	EXPECT_EQ(FERRY_OK, ferry_job_barrier(JOB(DEEP), PATIENCE_NS, &last));
}

TEST_F(jobs, reconnecting_returns_to_the_job_that_was_left)
{
	struct ferry_peer *peer;

	ASSERT_OK(join_all(self, 3));
	ASSERT_TRUE(pass_barrier(self, 3));
	ASSERT_OK(join_next(self, 1));
	ASSERT_OK(ferry_job_reconnect(JOB(1), 0, PATIENCE_NS, &peer, &last));
	EXPECT_TRUE(can_tell(JOB(1), JOB(2)));
}

TEST_HARNESS_MAIN
