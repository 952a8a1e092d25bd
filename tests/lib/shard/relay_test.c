// SPDX-License-Identifier: GPL-2.0-only
/* Readers that pass on what they get, and what the others do when one stops. */
#include "support/node/sharded.h"

/* All want the same half. */
#define OPEN_RELAYS(count)                                                      \
	do {                                                                    \
		OPEN_TRAINER(2);                                                \
		trainer_add_model(TRAINER, 2);                                  \
		ASSERT_OK(trainer_publish(TRAINER, 1));                         \
		for (int i_ = 0; i_ < (count); i_++) {                          \
			share_add_model(SHARE(i_), 0, 2);                       \
			OPEN_READER(i_, i_ % 2);                                \
			ASSERT_OK(ferry_relay_open(&READER(i_)->relay, &last)); \
		}                                                               \
	} while (0)

#define ALL share_bytes(SHARE(0))

/* That reader fetches a version, of which so many bytes come from relays. */
#define EXPECT_RELAYED(bytes, index, version)                                              \
	do {                                                                               \
		struct ferry_op *op_ = reader_fetch(READER(index), SELECT(version), NULL); \
                                                                                           \
		EXPECT_VERSION(version, index, op_);                                       \
		EXPECT_EQ(bytes, result_of(op_).relayed_bytes);                            \
	} while (0)

static uint64_t given_up(void)
{
	return ferry_counter_read(FERRY_COUNTER_RELAYS_GIVEN_UP);
}

TEST_F(sharded, readers_that_come_at_once_take_one_copy_from_the_owners)
{
	OPEN_RELAYS(READERS);
	READER(1)->flags = FERRY_SHARDS_ATOMIC;
	for (uint64_t version = 2; version <= 3; version++) {
		struct ferry_op *ops[READERS];
		size_t relayed = 0;

		for (int i = 0; i < READERS; i++)
			ops[i] = reader_fetch(READER(i), SELECT(version, FERRY_SELECT_WAIT), NULL);
		ASSERT_OK(trainer_publish(TRAINER, version));
		for (int i = 0; i < READERS; i++) {
			EXPECT_VERSION(version, i, ops[i]);
			EXPECT_EQ(NULL, result_of(ops[i]).relay_note);
			relayed += result_of(ops[i]).relayed_bytes;
		}
		EXPECT_EQ((READERS - 1) * ALL, relayed);
	}
	EXPECT_EQ(0, given_up());
}

TEST_F(sharded, a_later_reader_takes_the_same_boxes_whatever_their_order_strides_and_device)
{
	struct piece *pieces = SHARE(1)->pieces;

	OPEN_RELAYS(3);
	READER(0)->flags = FERRY_SHARDS_ATOMIC;
	pieces[0] = SHARE(0)->pieces[1];
	pieces[1] = SHARE(0)->pieces[0];
	pieces[0].gap = 5;
	SHARE(1)->kind = MALLOC;
	ASSERT_OK(share_make(SHARE(1), 0));
	SHARE(2)->pieces[0].offset[1]++;
	EXPECT_RELAYED(0, 0, 1);
	EXPECT_RELAYED(ALL, 1, 1);
	EXPECT_RELAYED(0, 2, 1);
	EXPECT_EQ(0, given_up());
}

TEST_F(sharded, one_changed_element_costs_only_the_rest_of_the_relay)
{
	struct share element = { 1, { { "changed" } } };
	struct ferry_op *op;

	OPEN_RELAYS(2);
	EXPECT_RELAYED(0, 0, 1);
	element.kind = variant->kind;
	element.data[0] = SHARE(0)->data[1] + 500002;
	share_write(&element, 0);
	op = reader_fetch(READER(1), NULL, NULL);
	EXPECT_VERSION(1, 1, op);
	EXPECT_GT(result_of(op).relayed_bytes, ALL / 2);
	EXPECT_LT(result_of(op).relayed_bytes, ALL);
	EXPECT_EQ(1, given_up());
}

TEST_F(sharded, relays_that_have_moved_on_closed_or_left_are_passed_over)
{
	OPEN_RELAYS(READERS);
	EXPECT_RELAYED(0, 0, 1);
	EXPECT_RELAYED(ALL, 1, 1);
	EXPECT_RELAYED(ALL, 2, 1);
	ASSERT_OK(trainer_publish(TRAINER, 2));
	EXPECT_RELAYED(0, 0, 2);
	ferry_relay_close(READER(1)->relay);
	READER(1)->relay = NULL;
	reader_close(READER(2));
	EXPECT_RELAYED(0, 3, 1);
	EXPECT_EQ(3, given_up());
	EXPECT_RELAYED(ALL, 3, 2);
}

static void *close_relay(void *relay)
{
	ferry_relay_close(relay);
	return NULL;
}

struct closer {
	struct ferry_relay *relay;
	pthread_t thread;
};

static void begin_closing(void *context)
{
	struct closer *closer = context;

	if (pthread_create(&closer->thread, NULL, close_relay, closer->relay))
		abort();
}

TEST_F(sharded, a_relay_may_close_under_its_own_fetch_and_its_readers)
{
	struct closer closer;
	struct moment moment = { .at = 12, .act = begin_closing, .context = &closer };
	struct ferry_op *ops[2];

	share_watch(SHARE(0), &moment);
	OPEN_RELAYS(2);
	closer.relay = READER(0)->relay;
	for (int i = 0; i < 2; i++)
		ops[i] = reader_fetch(READER(i), NULL, NULL);
	READER(0)->relay = NULL;
	for (int i = 0; i < 2; i++)
		EXPECT_VERSION(1, i, ops[i]);
	ASSERT_GE((long)moment.asked, (long)moment.at);
	pthread_join(closer.thread, NULL);
}

TEST_F(sharded, a_reader_that_cannot_be_dialled_only_takes_and_says_so)
{
	struct reader *deaf = READER(1);
	struct ferry_op *op;

	OPEN_RELAYS(3);
	ferry_node_close(deaf->node);
	ASSERT_OK(
		ferry_node_open(NODE_OPTIONS(.transport = variant->transport), &deaf->node, &last));
	ASSERT_OK(ferry_node_connect(deaf->node, trainer_address(TRAINER, 0), PATIENCE_NS,
				     &deaf->peer, &last));
	op = reader_fetch(deaf, NULL, NULL);
	EXPECT_VERSION(1, 1, op);
	EXPECT_STREQ("its node does not listen, so no reader can dial it",
		     result_of(op).relay_note ?: "");
	EXPECT_RELAYED(0, 0, 1);
	EXPECT_RELAYED(ALL, 1, 1);
	EXPECT_EQ(0, given_up());
}

TEST_F(sharded, what_ferry_allocates_is_taken_from_a_relay_and_not_passed_on)
{
	struct ferry_shard_options shards = { sizeof(shards) };
	struct ferry_result result;
	struct ferry_op *op = NULL;
	size_t count;

	OPEN_RELAYS(2);
	SHARE(0)->count = 0;
	share_add_model(SHARE(0), 0, 1);
	SHARE(0)->has_names = true;
	ASSERT_OK(share_make(SHARE(0), 0));
	EXPECT_RELAYED(0, 0, 1);
	shards.relay = READER(1)->relay;
	ASSERT_OK(ferry_fetch_shards(READER(1)->peer, "w", NULL, &shards, NULL, &op, &last));
	result = result_of(op);
	ASSERT_EQ(ALL, result.relayed_bytes);
	EXPECT_TRUE(whole_has(ferry_bundle_members(result.bundle, &count) + 1, 1));
	EXPECT_NE(NULL, strstr(result.relay_note ?: "", "do not arrive straight in a bundle"));
}

TEST_F(sharded, a_relay_uses_a_destination_until_it_has_another)
{
	struct share first;

	OPEN_RELAYS(1);
	EXPECT_FALSE(ferry_relay_uses(READER(0)->relay, SHARE(0)->bundle));
	EXPECT_RELAYED(0, 0, 1);
	first = *SHARE(0);
	SHARE(0)->bundle = NULL;
	ASSERT_OK(share_make(SHARE(0), 0));
	EXPECT_OUTCOME(FERRY_NOT_FOUND, reader_fetch(READER(0), SELECT(2), NULL));
	EXPECT_TRUE(ferry_relay_uses(READER(0)->relay, first.bundle));
	EXPECT_RELAYED(0, 0, 1);
	EXPECT_FALSE(ferry_relay_uses(READER(0)->relay, first.bundle));
	share_release(&first);
}

TEST_F(sharded, a_plan_with_a_relay_is_not_taken_for_the_next_tensors_without)
{
	OPEN_TRAINER(2);
	share_add(&RANK(0)->share, WHOLE("a", 8));
	share_add(&RANK(1)->share, WHOLE("b", 8));
	ASSERT_OK(trainer_publish(TRAINER, 1));
	share_add(SHARE(0), WHOLE("a", 8));
	OPEN_READER(0, 0);
	ASSERT_OK(ferry_relay_open(&READER(0)->relay, &last));
	EXPECT_VERSION(1, 0, reader_fetch(READER(0), NULL, OPTIONS(.flags = FERRY_OP_PARTIAL)));
	ferry_relay_close(READER(0)->relay);
	READER(0)->relay = NULL;
	SHARE(0)->pieces[0].name = SHARE(0)->places[0].name = "b";
	EXPECT_VERSION(1, 0, reader_fetch(READER(0), NULL, OPTIONS(.flags = FERRY_OP_PARTIAL)));
}

TEST_F(sharded, without_the_rank_that_knows_the_relays_its_replica_serves)
{
	struct ferry_op *op;

	OPEN_TRAINER(2);
	trainer_add_model(TRAINER, 1);
	ASSERT_OK(trainer_publish(TRAINER, 1));
	ferry_job_shutdown(RANK(0)->job);
	share_add_model(SHARE(0), 0, 2);
	OPEN_READER(0, 1);
	ASSERT_OK(ferry_relay_open(&READER(0)->relay, &last));
	op = reader_fetch(READER(0), NULL, NULL);
	EXPECT_VERSION(1, 0, op);
	snprintf(last.message, sizeof(last.message), "%s", result_of(op).relay_note ?: "");
	EXPECT_TOLD("the rank that knows the relays");
	EXPECT_TOLD("nobody listens there");
	EXPECT_EQ(NULL, strstr(last.message, "timed out"));
}

TEST_HARNESS_MAIN
