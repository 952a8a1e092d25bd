// SPDX-License-Identifier: GPL-2.0-only
/* A fetch of shards is stopped in every way, at moments that are spread over its life. */
#include "support/node/sharded.h"

#include <limits.h>
#include <semaphore.h>

#include "node/node.h"

#define MOMENTS 5

enum way {
	CANCEL,
	RELEASE,
	DEADLINE,
	CLOSE_PEER,
	CLOSE_NODE,
	WITHDRAW,
};

struct trial {
	struct trainer *trainer;
	struct reader *reader;
	struct moment moment;
	sem_t has_come;
	bool relays;
	long questions; /* of a whole fetch */
	unsigned int failures;
};

/* The test's thread gets a little time to overtake the node. */
static void tell_moment(void *context)
{
	sem_post(&((struct trial *)context)->has_come);
	usleep(300);
}

static void tell_end(struct ferry_op *op, const struct ferry_status *failure, void *context)
{
	sem_post(&((struct trial *)context)->has_come);
}

static void stop(struct trial *trial, enum way way, struct ferry_op *op)
{
	if (way == CANCEL)
		ferry_op_cancel(op);
	else if (way == DEADLINE)
		ferry_op_renew(op, 1, NULL);
	else if (way == CLOSE_PEER)
		ferry_peer_close(trial->reader->peer);
	else if (way == CLOSE_NODE)
		ferry_node_shutdown(trial->reader->node);
	else if (way == WITHDRAW)
		ferry_op_release(trial->trainer->ranks[1].op);
	else
		ferry_op_release(op);
}

static void check_end(struct __test_metadata *_metadata, struct trial *trial, enum way way,
		      struct ferry_op *op, uint64_t version)
{
	const struct share *share = &trial->reader->share;
	bool is_atomic = trial->reader->flags;
	enum ferry_code code = way == RELEASE ? FERRY_CANCELLED : outcome(op);

	trial->failures += code && !share_has(share, version);
	if (way == RELEASE) {
		EXPECT_TRUE(!is_atomic || share_has(share, 0) || share_has(share, version));
	} else if (!code) {
		EXPECT_TRUE(share_has(share, version));
	} else if (strstr(last.message, "; nothing was written")) {
		EXPECT_TRUE(share_has(share, 0));
	} else {
		EXPECT_TOLD("; part of the destination may have been written");
		EXPECT_TRUE(!is_atomic || way == CLOSE_NODE) TH_LOG("%s", last.message);
	}
	if (code && way == WITHDRAW) {
		EXPECT_TOLD("rank 1 (rank1): ");
	} else if (code) {
		EXPECT_EQ(way == DEADLINE ? FERRY_DEADLINE_EXCEEDED : FERRY_CANCELLED, code)
		TH_LOG("%s", last.message);
	}
}

static void open_reader(struct __test_metadata *_metadata, struct trial *trial)
{
	struct reader *reader = trial->reader;

	reader_close(reader);
	ASSERT_OK(reader_open(reader, "reader", trial->trainer->node.transport,
			      trainer_address(trial->trainer, 0)));
	if (trial->relays)
		ASSERT_OK(ferry_relay_open(&reader->relay, &last));
}

static void stop_at(struct __test_metadata *_metadata, struct trial *trial, enum way way, long at)
{
	uint64_t version = trial->trainer->ranks[0].version;
	struct reader *reader = trial->reader;
	struct ferry_op *op;

	open_reader(_metadata, trial);
	sem_init(&trial->has_come, 0, 0);
	trial->moment.asked = 0;
	trial->moment.at = at;
	op = reader_fetch(reader, SELECT(version), OPTIONS(.callback = tell_end, .context = trial));
	ASSERT_NE(NULL, op) TH_LOG("%s", last.message);
	sem_wait(&trial->has_come);
	stop(trial, way, op);
	check_end(_metadata, trial, way, op, version);

	/* Whatever is still on its way arrives before the owners have answered this. */
	share_write(&reader->share, 0);
	if (way != CLOSE_PEER && way != CLOSE_NODE)
		outcome(reader_fetch(reader, SELECT(version + 1), NULL));
	ferry_node_shutdown(reader->node);
	EXPECT_TRUE(share_has(&reader->share, 0));
	if (way == WITHDRAW)
		ASSERT_OK(trainer_publish(trial->trainer, version + 1));
}

/* Each moment has its own mix of atomic and relayed fetches. */
static void stop_at_each_moment(struct __test_metadata *_metadata, FIXTURE_DATA(sharded) * self,
				const FIXTURE_VARIANT(sharded) * variant, enum way way)
{
	static struct trial trial;
	const char *more = getenv("MOMENTS");
	long moments = more ? strtol(more, NULL, 10) : MOMENTS;

	trial = (struct trial){ TRAINER, READER(0), { .act = tell_moment, .context = &trial } };
	OPEN_TRAINER(2);
	trainer_add_model(TRAINER, 2);
	ASSERT_OK(trainer_publish(TRAINER, 1));
	share_add_model(SHARE(0), 0, 2);
	share_watch(SHARE(0), &trial.moment);
	open_reader(_metadata, &trial);
	EXPECT_VERSION(1, 0, reader_fetch(READER(0), NULL, NULL));
	trial.questions = trial.moment.asked;
	share_add_model(SHARE(1), 0, 2);
	OPEN_READER(1, 1);
	ASSERT_OK(ferry_relay_open(&READER(1)->relay, &last));
	EXPECT_VERSION(1, 1, reader_fetch(READER(1), NULL, NULL));
	for (long i = 0; i < moments; i++) {
		READER(0)->flags = (i + way) % 3 ? 0 : FERRY_SHARDS_ATOMIC;
		trial.relays = i % 2;
		/* An atomic fetch asks only when it begins, and when it commits. */
		stop_at(_metadata, &trial, way,
			READER(0)->flags ? 1 + i % 4 : 1 + trial.questions * i / moments);
	}
	EXPECT_GT(trial.failures, 0);
}

#define TEST_WAY(name, way)                                         \
	TEST_F_TIMEOUT(sharded, name, 300)                          \
	{                                                           \
		stop_at_each_moment(_metadata, self, variant, way); \
	}

TEST_WAY(a_cancel, CANCEL)
TEST_WAY(a_release, RELEASE)
TEST_WAY(a_deadline, DEADLINE)
TEST_WAY(closing_the_peer, CLOSE_PEER)
TEST_WAY(closing_the_node, CLOSE_NODE)
TEST_WAY(a_withdrawal_on_one_rank, WITHDRAW)

/* The owner asks about its own memory, so the failure comes once some chunks have arrived. */
static bool is_intact_so_far(void *left, size_t index)
{
	return --*(atomic_long *)left > 0;
}

TEST_F(sharded, a_failure_midway_spares_an_atomic_destination_and_another_fetch_mends_any_other)
{
	static atomic_long left;
	long questions;

	OPEN_TRAINER(2);
	trainer_add_model(TRAINER, 2);
	RANK(1)->share.options =
		(struct ferry_bundle_options){ .intact = is_intact_so_far, .context = &left };
	left = LONG_MAX;
	ASSERT_OK(trainer_publish(TRAINER, 1));
	share_add_model(SHARE(0), 0, 1);
	OPEN_READER(0, 0);
	left = LONG_MAX;
	EXPECT_VERSION(1, 0, reader_fetch(READER(0), NULL, NULL));
	questions = LONG_MAX - left;
	ASSERT_OK(trainer_publish(TRAINER, 2));

	left = questions * 3 / 4;
	READER(0)->flags = FERRY_SHARDS_ATOMIC;
	EXPECT_OUTCOME(FERRY_FAILED_PRECONDITION, reader_fetch(READER(0), NULL, NULL));
	EXPECT_TOLD("rank 1 (rank1): ");
	EXPECT_TOLD("; nothing was written");
	EXPECT_TRUE(share_has(SHARE(0), 1));

	left = questions * 3 / 4;
	READER(0)->flags = 0;
	EXPECT_OUTCOME(FERRY_FAILED_PRECONDITION, reader_fetch(READER(0), NULL, NULL));
	EXPECT_TOLD("; part of the destination may have been written");
	left = LONG_MAX;
	EXPECT_VERSION(2, 0, reader_fetch(READER(0), NULL, NULL));
}

static enum ferry_code allocate(struct ferry_tensor *tensor, size_t bytes, void *has_listing)
{
	tensor->data = pattern_new(bytes, 0);
	sem_post(has_listing);
	return FERRY_OK;
}

struct hold {
	struct ferry_node *node;
	sem_t has_begun, may_end;
};

static void *hold_node(void *argument)
{
	struct hold *hold = argument;

	ferry_engine_lock(&hold->node->engine);
	sem_post(&hold->has_begun);
	sem_wait(&hold->may_end);
	ferry_engine_unlock(&hold->node->engine);
	return NULL;
}

TEST_F(sharded, a_deadline_says_whether_the_version_was_missing)
{
	struct ferry_op *op;
	sem_t has_listing;
	struct hold hold;
	pthread_t holder;

	OPEN_TRAINER(2);
	trainer_shard(TRAINER, WHOLE("a", 100), 0, 2);
	OPEN_READER(0, 0);
	EXPECT_OUTCOME(FERRY_DEADLINE_EXCEEDED,
		       reader_fetch(READER(0), SELECT(1, FERRY_SELECT_WAIT),
				    OPTIONS(.timeout_ns = NS_PER_MS)));
	EXPECT_TOLD("before the peer had such a version to give; nothing was written");
	ASSERT_OK(trainer_publish(TRAINER, 1));
	sem_init(&has_listing, 0, 0);
	sem_init(&hold.has_begun, 0, 0);
	sem_init(&hold.may_end, 0, 0);
	hold.node = ferry_job_node(RANK(1)->job);
	ASSERT_EQ(0, pthread_create(&holder, NULL, hold_node, &hold));
	sem_wait(&hold.has_begun);
	op = fetch(READER(0)->peer, "w", NULL, NULL,
		   OPTIONS(.allocator = allocate, .context = &has_listing));
	sem_wait(&has_listing);
	ferry_op_renew(op, 1, NULL);
	EXPECT_OUTCOME(FERRY_DEADLINE_EXCEEDED, op);
	sem_post(&hold.may_end);
	pthread_join(holder, NULL);
	EXPECT_EQ(NULL, strstr(last.message, "such a version")) TH_LOG("%s", last.message);
}

TEST_HARNESS_MAIN
