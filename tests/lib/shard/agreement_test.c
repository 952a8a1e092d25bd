// SPDX-License-Identifier: GPL-2.0-only
/* A version stands on all ranks or on none, and the ranks stay in step. */
#include "support/node/trainer.h"

#include <sys/eventfd.h>

#include <kselftest_harness.h>

#define RANKS 3
#define BRIEF_NS (30 * NS_PER_MS)
#define RANK(index) (&self->trainer.ranks[index])
#define PIECE(index) (&RANK(index)->share.pieces[0])

FIXTURE(job)
{
	struct trainer trainer;
	struct reader reader;
};

FIXTURE_SETUP(job)
{
	ASSERT_OK(trainer_open(&self->trainer, RANKS, FERRY_TRANSPORT_AUTO));
	trainer_shard(&self->trainer, WHOLE("a", 9, 4), 0, RANKS);
	share_add(&self->reader.share, WHOLE("a", 9, 4));
	ASSERT_OK(reader_open(&self->reader, "reader", FERRY_TRANSPORT_AUTO,
			      trainer_address(&self->trainer, 0)));
}

FIXTURE_TEARDOWN(job)
{
	reader_close(&self->reader);
	trainer_close(&self->trainer);
}

/* On how many ranks. Each is asked for none of it, so no other rank is needed. */
static int stands_on(FIXTURE_DATA(job) * self, uint64_t version)
{
	struct reader asker = self->reader;
	int count = 0;

	asker.share = (struct share){ 0 };
	if (share_make(&asker.share, 0))
		abort();
	for (uint32_t i = 0; i < RANKS; i++) {
		if (ferry_node_connect(asker.node, trainer_address(&self->trainer, i), PATIENCE_NS,
				       &asker.peer, &last))
			abort();
		count += !outcome(
			reader_fetch(&asker, SELECT(version), OPTIONS(.flags = FERRY_OP_PARTIAL)));
	}
	share_release(&asker.share);
	return count;
}

static bool reads(FIXTURE_DATA(job) * self, uint64_t version)
{
	return result_of(reader_fetch(&self->reader, NULL, NULL)).version == version &&
	       share_has(&self->reader.share, version);
}

#define EXPECT_ALL_TOLD(expected, text)                 \
	for (int rank_ = 0; rank_ < RANKS; rank_++) {   \
		EXPECT_EQ(expected, RANK(rank_)->code); \
		last = RANK(rank_)->why;                \
		EXPECT_TOLD(text);                      \
	}

/* The same call succeeds once the last rank's piece is mended. */
#define EXPECT_REFUSED(change, text)                                 \
	do {                                                         \
		struct piece sound = *PIECE(2);                      \
		uint64_t version = RANK(0)->version + 1;             \
                                                                     \
		change;                                              \
		trainer_publish(&self->trainer, version);            \
		EXPECT_ALL_TOLD(FERRY_INVALID_ARGUMENT, text);       \
		EXPECT_EQ(0, stands_on(self, version));              \
		*PIECE(2) = sound;                                   \
		ASSERT_OK(trainer_publish(&self->trainer, version)); \
		EXPECT_TRUE(reads(self, version));                   \
	} while (0)

TEST_F(job, a_refusal_names_the_tensor_and_the_ranks)
{
	EXPECT_REFUSED(
		PIECE(2)->shape[0] = 2,
		"\"a\", which is uint16[9,4]: the shards leave a gap: rank 0 has [0:3, 0:4], "
		"rank 1 has [3:6, 0:4], rank 2 has [6:8, 0:4]");
	EXPECT_REFUSED(PIECE(2)->offset[0] = 5, "rank 1 has [3:6, 0:4], rank 2 has [5:8, 0:4]");
	EXPECT_REFUSED(*PIECE(2) = WHOLE("a", 9, 4),
		       "\"a\", which is uint16[9,4]: the shards overlap");
	EXPECT_REFUSED(PIECE(2)->is_signed = true,
		       "\"a\" is uint16[9,4] on rank 0, and int16[9,4] on rank 2");
	EXPECT_REFUSED(PIECE(2)->whole[0] = 10,
		       "\"a\" is uint16[9,4] on rank 0, and uint16[10,4] on rank 2");
	EXPECT_REFUSED(PIECE(2)->offset[0] = 7, "\"a\": uint16[9,4] has no [7:10, 0:4]");
	EXPECT_NE(NULL, strstr(RANK(0)->why.message, "rank 2"));
}

TEST_F(job, a_tensor_that_no_rank_has_any_of_is_a_gap)
{
	share_add(&RANK(1)->share, part_of(WHOLE("b", 1), 0, 1, 2));
	trainer_publish(&self->trainer, 1);
	EXPECT_ALL_TOLD(FERRY_INVALID_ARGUMENT, "rank 1 has none of it, nor has any other");
}

TEST_F(job, versions_have_to_be_equal_and_new)
{
	for (int i = 0; i < RANKS; i++)
		rank_start(RANK(i), i == 1 ? 8 : 7);
	for (int i = 0; i < RANKS; i++)
		rank_finish(RANK(i));
	EXPECT_ALL_TOLD(FERRY_INVALID_ARGUMENT, "it publishes version 8, and rank 0 version 7");
	EXPECT_EQ(0, stands_on(self, 7) + stands_on(self, 8));
	ASSERT_OK(trainer_publish(&self->trainer, 7));
	trainer_publish(&self->trainer, 7);
	EXPECT_ALL_TOLD(FERRY_ALREADY_EXISTS, "version 7 stands already");
	EXPECT_TRUE(reads(self, 7));
}

TEST_F(job, bad_options_on_one_rank_fail_all)
{
	RANK(1)->options.readers = 1;
	trainer_publish(&self->trainer, 1);
	EXPECT_ALL_TOLD(FERRY_INVALID_ARGUMENT, "shards have no blocks or readers");
	RANK(1)->options.readers = 0;
	ASSERT_OK(ferry_queue_open(ferry_job_node(RANK(1)->job), &RANK(1)->options.queue, &last));
	trainer_publish(&self->trainer, 1);
	EXPECT_ALL_TOLD(FERRY_INVALID_ARGUMENT, "shards take no callback or queue");
}

TEST_F(job, any_rank_may_decline)
{
	static const struct ferry_status cause = { FERRY_UNIMPLEMENTED,
						   .message = "100%s partial" };

	for (int decliner = 0; decliner < RANKS; decliner++) {
		struct rank *others[] = { RANK((decliner + 1) % RANKS),
					  RANK((decliner + 2) % RANKS) };
		char name[] = { 'r', 'a', 'n', 'k', ' ', '0' + decliner, 0 };

		rank_start(others[0], 1);
		rank_start(others[1], 1);
		ferry_job_decline(RANK(decliner)->job, "w", &cause, PATIENCE_NS);
		for (int i = 0; i < 2; i++) {
			EXPECT_EQ(FERRY_UNIMPLEMENTED, rank_finish(others[i]));
			EXPECT_TOLD(cause.message);
			EXPECT_TOLD(name);
		}
	}
	EXPECT_EQ(0, stands_on(self, 1));
	ASSERT_OK(trainer_publish(&self->trainer, 1));
}

TEST_F(job, nothing_stands_until_the_last_rank_has_come)
{
	struct ferry_op *waiting = reader_fetch(&self->reader, SELECT(1, FERRY_SELECT_WAIT), NULL);

	rank_start(RANK(0), 1);
	rank_start(RANK(1), 1);
	EXPECT_EQ(FERRY_DEADLINE_EXCEEDED, ferry_op_wait(waiting, BRIEF_NS, NULL));
	EXPECT_EQ(0, stands_on(self, 1));
	rank_start(RANK(2), 1);
	EXPECT_DONE(waiting);
	EXPECT_TRUE(share_has(&self->reader.share, 1));
	for (int i = 0; i < RANKS; i++)
		ASSERT_OK(rank_finish(RANK(i)));
	EXPECT_EQ(RANKS, stands_on(self, 1));
}

TEST_F(job, a_rank_that_is_late_is_named_and_the_call_can_be_made_again)
{
	ASSERT_OK(trainer_publish(&self->trainer, 1));
	RANK(0)->timeout_ns = 10 * BRIEF_NS;
	rank_start(RANK(1), 2);
	rank_start(RANK(0), 2);
	for (int i = 0; i < 2; i++) {
		EXPECT_EQ(FERRY_DEADLINE_EXCEEDED, rank_finish(RANK(i)));
		EXPECT_TOLD("rank 2");
		EXPECT_TOLD("it has not made this call");
	}
	RANK(0)->timeout_ns = PATIENCE_NS;
	ASSERT_OK(trainer_publish(&self->trainer, 2));
	EXPECT_TRUE(reads(self, 2));
}

TEST_F(job, a_rank_that_has_left_is_named)
{
	ASSERT_OK(trainer_publish(&self->trainer, 1));
	ferry_job_close(RANK(1)->job);
	RANK(1)->job = NULL;
	rank_start(RANK(0), 2);
	rank_start(RANK(2), 2);
	for (int i = 0; i < RANKS; i += 2) {
		EXPECT_EQ(FERRY_UNAVAILABLE, rank_finish(RANK(i)));
		EXPECT_TOLD("rank 1");
		EXPECT_TOLD("it has left the job or died");
	}
}

TEST_F(job, a_cancel_or_a_shutdown_ends_the_wait)
{
	struct ferry_op *op = NULL;
	int fd = eventfd(1, EFD_CLOEXEC);

	ASSERT_OK(trainer_publish(&self->trainer, 1));
	ferry_set_cancel_fd(fd);
	EXPECT_EQ(FERRY_CANCELLED, ferry_job_publish(RANK(1)->job, "w", 2, RANK(1)->share.places,
						     OPTIONS(.bundle = RANK(1)->share.bundle),
						     PATIENCE_NS, &op, &last));
	ferry_set_cancel_fd(-1);
	close(fd);
	rank_start(RANK(0), 2);
	usleep(BRIEF_NS / NS_PER_US);
	ferry_job_shutdown(RANK(0)->job);
	EXPECT_NE(FERRY_OK, rank_finish(RANK(0)));
}

#define VERSIONS 12

struct impatient {
	struct rank *rank;
	unsigned int dice, failures;
};

/* It comes late at random, and mostly gives up before the others have come. */
static void *publish_impatiently(void *argument)
{
	struct impatient *own = argument;
	uint64_t give_up = ferry_deadline(PATIENCE_NS / 3);

	for (uint64_t version = 1; version <= VERSIONS && ferry_time_left(give_up);) {
		usleep(rand_r(&own->dice) % 3000);
		own->rank->timeout_ns = rand_r(&own->dice) % (4 * NS_PER_MS);
		rank_start(own->rank, version);
		if (rank_finish(own->rank))
			own->failures++;
		else
			version++;
	}
	return NULL;
}

TEST_F_TIMEOUT(job, ranks_that_time_out_at_random_and_retry_stay_in_step, 120)
{
	struct impatient impatient[RANKS];
	pthread_t threads[RANKS];
	unsigned int failures = 0;

	ASSERT_OK(trainer_publish(&self->trainer, VERSIONS + 1));
	trainer_withdraw(&self->trainer);
	for (int i = 0; i < RANKS; i++) {
		impatient[i] = (struct impatient){ RANK(i), i + 1 };
		ASSERT_EQ(0, pthread_create(&threads[i], NULL, publish_impatiently, &impatient[i]));
	}
	for (int i = 0; i < RANKS; i++) {
		pthread_join(threads[i], NULL);
		failures += impatient[i].failures;
	}
	EXPECT_GT(failures, 0);
	for (uint64_t version = 1; version <= VERSIONS; version++)
		EXPECT_EQ(RANKS, stands_on(self, version));
	EXPECT_TRUE(reads(self, VERSIONS));
}

TEST_F(job, a_lease_begins_once_the_version_stands)
{
	for (int i = 0; i < RANKS; i++) {
		RANK(i)->options.timeout_ns = BRIEF_NS;
		rank_start(RANK(i), 1);
		usleep(2 * BRIEF_NS / NS_PER_US);
	}
	for (int i = 0; i < RANKS; i++) {
		ASSERT_OK(rank_finish(RANK(i)));
		EXPECT_OUTCOME(FERRY_DEADLINE_EXCEEDED, RANK(i)->op);
		EXPECT_TOLD("its lease of 0.03 s ran out");
	}
	EXPECT_EQ(0, stands_on(self, 1));
}

TEST_HARNESS_MAIN
