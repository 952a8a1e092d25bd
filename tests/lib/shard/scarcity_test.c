// SPDX-License-Identifier: GPL-2.0-only
/* Every allocation and thread of an agreement, and of a fetch of shards, is refused in turn. */
#include "support/node/scarcity.h"

#include "support/node/sharded.h"

#define NEVER (1L << 40)
#define RANK_COUNT 3

/* Counts down. That call fails which takes it to just below zero. */
static atomic_long until_refusal = NEVER;
/* The test's own thread, except in the call under test. */
static _Thread_local bool is_spared;
/* That rank's next calloc() takes longer than the others' timeouts and grace. */
static struct rank *_Atomic straggler;

static bool is_refused(const char *call)
{
	struct rank *slow = straggler;

	if (slow && !strcmp(call, "calloc") && pthread_equal(slow->thread, pthread_self())) {
		straggler = NULL;
		sleep(3);
	}
	if (is_spared || --until_refusal != -1)
		return false;
	errno = ENOMEM;
	return true;
}

static void add_small_model(struct trainer *trainer)
{
	trainer_shard(trainer, WHOLE("a", 90, 700), 0, RANK_COUNT);
	trainer_shard(trainer, WHOLE("b", 7), 0, 1);
}

TEST_F_TIMEOUT(sharded, a_fetch_succeeds_or_fails_for_the_shortage_and_the_next_succeeds, 300)
{
	unsigned int failures = 0;
	long calls = 0, left;

	is_spared = true;
	OPEN_TRAINER(RANK_COUNT);
	add_small_model(TRAINER);
	for (int i = 0; i < 2; i++) {
		share_add(SHARE(i), part_of(WHOLE("a", 90, 700), 1, 0, 2));
		share_add(SHARE(i), WHOLE("b", 7));
		OPEN_READER(i, i);
		ASSERT_OK(ferry_relay_open(&READER(i)->relay, &last));
	}
	READER(1)->flags = FERRY_SHARDS_ATOMIC;
	do {
		uint64_t version = RANK(0)->version + 1;

		/* The listing is new each time, and so is the plan. */
		RANK(0)->share.options =
			(struct ferry_bundle_options){ 0, &version, sizeof(version) };
		ASSERT_OK(trainer_publish(TRAINER, version));
		until_refusal = calls;
		for (int i = 0; i < 2; i++) {
			struct ferry_op *op;
			enum ferry_code code;

			is_spared = false;
			op = reader_fetch(READER(i), NULL, NULL);
			code = outcome(op);
			is_spared = true;
			ferry_op_release(op);
			failures += !!code;
			ASSERT_TRUE(code ? code == FERRY_RESOURCE_EXHAUSTED :
					   share_has(SHARE(i), version))
			TH_LOG("call %ld: %s", calls, last.message);
			if (code && strstr(last.message, "nothing was written"))
				ASSERT_TRUE(share_has(SHARE(i), version - 1));
		}
		left = atomic_exchange(&until_refusal, NEVER);
		for (int i = 0; i < 2; i++)
			EXPECT_VERSION(version, i, reader_fetch(READER(i), NULL, NULL));
		trainer_withdraw(TRAINER);
		calls += getenv("EVERY") ? 1 : 7;
	} while (left < 0);
	EXPECT_GT(failures, 10);
}

TEST_F_TIMEOUT(sharded, slowly_a_version_stands_on_all_ranks_or_on_none, 300)
{
	unsigned int failures = 0;
	long calls = 0, left;

	is_spared = true;
	OPEN_TRAINER(RANK_COUNT);
	add_small_model(TRAINER);
	ASSERT_OK(trainer_publish(TRAINER, 1));
	do {
		uint64_t version = RANK(0)->version + 1;
		enum ferry_code code;

		/* Every other listing is new. */
		RANK(0)->share.options =
			(struct ferry_bundle_options){ 0, &version,
						       calls % 2 ? sizeof(version) : 0 };
		/* The first may meet a message that the last has only just given up. */
		if (trainer_publish(TRAINER, version))
			ASSERT_OK(trainer_publish(TRAINER, version));
		version++;
		for (int i = 0; i < RANK_COUNT; i++)
			RANK(i)->timeout_ns = 300 * NS_PER_MS;
		until_refusal = calls / 2;
		code = trainer_publish(TRAINER, version);
		left = atomic_exchange(&until_refusal, NEVER);
		failures += !!code;
		for (int i = 0; i < RANK_COUNT; i++) {
			ASSERT_EQ(!code, !RANK(i)->code)
			TH_LOG("call %ld: %s", calls, last.message);
			RANK(i)->timeout_ns = PATIENCE_NS;
		}
	} while (++calls % 2 || left < 0);
	EXPECT_GT(failures, 10);
}

TEST_F(sharded, slowly_a_rank_that_is_ready_waits_past_its_timeout_for_the_verdict)
{
	OPEN_TRAINER(RANK_COUNT);
	add_small_model(TRAINER);
	ASSERT_OK(trainer_publish(TRAINER, 1));
	ASSERT_OK(trainer_publish(TRAINER, 2));
	rank_start(RANK(2), 3);
	rank_start(RANK(0), 3);
	/* It has reported by then, and next allocates for its holdings. */
	usleep(300000);
	straggler = RANK(2);
	RANK(1)->timeout_ns = 500 * NS_PER_MS;
	rank_start(RANK(1), 3);
	for (int i = 0; i < RANK_COUNT; i++)
		ASSERT_OK(rank_finish(RANK(i)));
	EXPECT_EQ(NULL, (struct rank *)straggler);
}

TEST_HARNESS_MAIN
