// SPDX-License-Identifier: GPL-2.0-only
/* Readers that are sharded otherwise than the trainer. */
#include "support/node/sharded.h"

#include <semaphore.h>

static uint64_t plans(void)
{
	return ferry_counter_read(FERRY_COUNTER_PLANS);
}

TEST_F_TIMEOUT(sharded, only_the_wanted_bytes_travel_and_the_plan_is_kept, 300)
{
	OPEN_TRAINER(4);
	trainer_add_model(TRAINER, 4);
	share_add_model(SHARE(0), 1, 2);
	OPEN_READER(0, 3);
	for (uint64_t version = 1; version <= 2; version++) {
		struct ferry_op *op;
		uint64_t before;

		ASSERT_OK(trainer_publish(TRAINER, version));
		before = ferry_counter_read(FERRY_COUNTER_BYTES_RECEIVED);
		op = reader_fetch(READER(0), NULL, NULL);
		EXPECT_VERSION(version, 0, op);
		EXPECT_EQ(share_bytes(SHARE(0)), result_of(op).bytes);
		/* The second time, the listing stays where it is too. */
		EXPECT_LE(ferry_counter_read(FERRY_COUNTER_BYTES_RECEIVED) - before -
				  share_bytes(SHARE(0)),
			  version == 1 ? 4 * KIB : 64);
		EXPECT_EQ(1, plans());
	}
	EXPECT_EQ(4, peers_of(READER(0)->node));
}

TEST_F(sharded, other_shards_at_either_end_get_a_new_plan)
{
	OPEN_TRAINER(2);
	trainer_shard(TRAINER, WHOLE("a", 10, 10), 0, 2);
	share_add(SHARE(0), part_of(WHOLE("a", 10, 10), 1, 0, 3));
	OPEN_READER(0, 0);
	ASSERT_OK(trainer_publish(TRAINER, 1));
	EXPECT_VERSION(1, 0, reader_fetch(READER(0), NULL, NULL));
	SHARE(0)->pieces[0].offset[1] = 5;
	EXPECT_VERSION(1, 0, reader_fetch(READER(0), NULL, NULL));
	RANK(0)->share.count = RANK(1)->share.count = 0;
	trainer_shard(TRAINER, WHOLE("a", 10, 10), 1, 2);
	ASSERT_OK(trainer_publish(TRAINER, 2));
	EXPECT_VERSION(2, 0, reader_fetch(READER(0), NULL, NULL));
	EXPECT_VERSION(1, 0, reader_fetch(READER(0), SELECT(1), NULL));
	EXPECT_EQ(4, plans());
}

static struct piece split_at_random(struct piece piece, unsigned int *dice, uint32_t index,
				    uint32_t count)
{
	piece.gap = piece.rank && rand_r(dice) % 2 ? 3 : 0;
	return piece.rank ? part_of(piece, rand_r(dice) % piece.rank, index, count) : piece;
}

/* Six ranks are a mesh of 3 by 2. Its second dimension shards too, or has replicas. */
static void shard_at_random(struct trainer *trainer, struct share *reader, const char *name,
			    unsigned int *dice)
{
	struct piece whole = { name, rand_r(dice) % (PIECE_MAX_RANK + 1) };
	int mesh = rand_r(dice) % 3, cuts = rand_r(dice);

	for (uint32_t i = 0; i < whole.rank; i++)
		whole.whole[i] = whole.shape[i] = rand_r(dice) % (rand_r(dice) % 2 ? 5 : 60);
	for (uint32_t i = 0; i < trainer->size; i++) {
		unsigned int same = cuts;
		struct piece own = split_at_random(whole, &same, i / 2, 3);

		/* A pipeline's stage lacks the other's names. */
		if (mesh || i % 2)
			share_add(&trainer->ranks[i].share,
				  mesh == 2 ? split_at_random(own, &same, i % 2, 2) : own);
	}
	for (int boxes = 1 + rand_r(dice) % 2; boxes; boxes--)
		share_add(reader, split_at_random(split_at_random(whole, dice, rand_r(dice) % 2, 2),
						  dice, rand_r(dice) % 3, 3));
}

TEST_F(sharded, random_meshes_with_uneven_and_empty_shards_arrive)
{
	static const char *const names[] = { "a", "b/1", "c", "d", "e", "f.weight" };

	OPEN_TRAINER(6);
	OPEN_READER(0, 4);
	for (unsigned int seed = 1; seed <= 10; seed++) {
		unsigned int dice = seed;

		SHARE(0)->count = 0;
		for (int i = 0; i < 6; i++)
			RANK(i)->share.count = 0;
		for (size_t i = 0; i < ARRAY_SIZE(names); i++)
			shard_at_random(TRAINER, SHARE(0), names[i], &dice);
		READER(0)->flags = seed % 3 ? 0 : FERRY_SHARDS_ATOMIC;
		SHARE(0)->kind = seed % 4 ? variant->kind : MALLOC;
		ASSERT_OK(share_make(SHARE(0), 0));
		ASSERT_OK(trainer_publish(TRAINER, seed));
		EXPECT_VERSION(seed, 0, reader_fetch(READER(0), NULL, NULL));
	}
}

TEST_F(sharded, a_rank_may_have_several_boxes_of_a_tensor_or_nothing_and_may_read_too)
{
	struct reader own = { .flags = FERRY_SHARDS_ATOMIC };

	OPEN_TRAINER(3);
	for (int i = 0; i < 8; i++)
		share_add(&RANK(1 + i % 2)->share, part_of(WHOLE("a", 40, 300), 0, i, 8));
	ASSERT_OK(trainer_publish(TRAINER, 1));
	share_add(&own.share, part_of(WHOLE("a", 40, 300), 1, 1, 2));
	for (int peer = 0; peer < 2; peer++) {
		ASSERT_OK(share_make(&own.share, 0));
		ASSERT_OK(ferry_job_peer(RANK(1)->job, peer, PATIENCE_NS, &own.peer, &last));
		EXPECT_DONE(reader_fetch(&own, NULL, NULL));
		EXPECT_TRUE(share_has(&own.share, 1));
	}
	share_release(&own.share);
}

TEST_F(sharded, replicas_share_the_load_and_stand_in_for_each_other)
{
	struct moment served[2] = { 0 };

	OPEN_TRAINER(3);
	for (int i = 0; i < 2; i++) {
		share_add_model(&RANK(i + 1)->share, 0, 1);
		share_watch(&RANK(i + 1)->share, &served[i]);
	}
	share_add_model(SHARE(0), 0, 2);
	OPEN_READER(0, 0);
	ASSERT_OK(trainer_publish(TRAINER, 1));
	served[0].asked = served[1].asked = 0;
	EXPECT_VERSION(1, 0, reader_fetch(READER(0), NULL, NULL));
	EXPECT_TRUE(served[0].asked && served[1].asked);

	share_write(SHARE(0), 0);
	ferry_op_release(RANK(1)->op);
	EXPECT_VERSION(1, 0, reader_fetch(READER(0), SELECT(1), NULL));
	ferry_op_release(RANK(2)->op);
	EXPECT_OUTCOME(FERRY_NOT_FOUND, reader_fetch(READER(0), SELECT(1), NULL));
	EXPECT_TOLD("fetching \"w\" from rank0: rank ");
	EXPECT_TOLD("): nothing is published under this name; nothing was written");
}

TEST_F(sharded, a_plain_fetch_gets_whole_tensors_with_their_ties_note_and_metadata)
{
	const struct ferry_bundle_member *members;
	struct ferry_result result;
	size_t count;

	OPEN_TRAINER(2);
	trainer_shard(TRAINER, WHOLE("e.in", 101, 300), 0, 2);
	trainer_shard(TRAINER, WHOLE("e.out", 101, 300), 0, 2);
	trainer_shard(TRAINER, (struct piece){ "scalar" }, 0, 1);
	RANK(0)->share.pieces[1].is_tied = RANK(1)->share.pieces[1].is_tied = true;
	RANK(0)->share.options = (struct ferry_bundle_options){ 0, "meta", 5 };
	RANK(1)->options = *OPTIONS(.note = "note", .note_bytes = 5);
	OPEN_READER(0, 1);
	ASSERT_OK(trainer_publish(TRAINER, 3));
	result = result_of(fetch(READER(0)->peer, "w", NULL, NULL, NULL));
	ASSERT_EQ(3, result.version) TH_LOG("%s", last.message);
	EXPECT_STREQ("meta", result.metadata);
	EXPECT_STREQ("note", result.note);
	EXPECT_EQ(2 * (101 * 300 + 1), result.bytes);
	members = ferry_bundle_members(result.bundle, &count);
	ASSERT_EQ(3, count);
	EXPECT_EQ(members[0].tensor.data, members[1].tensor.data);
	for (size_t i = 0; i < count; i++)
		EXPECT_TRUE(whole_has(&members[i], 3));

	/* By name and in another order, and then as tied parts. */
	share_add(SHARE(0), (struct piece){ "scalar" });
	share_add(SHARE(0), WHOLE("e.out", 101, 300));
	share_add(SHARE(0), WHOLE("e.in", 101, 300))->is_tied = true;
	for (int named = 1; named >= 0; named--) {
		SHARE(0)->has_names = named;
		ASSERT_OK(share_make(SHARE(0), 0));
		EXPECT_EQ(result.bytes, result_of(reader_fetch(READER(0), NULL, NULL)).bytes);
		EXPECT_TRUE(share_has(SHARE(0), 3));
	}
}

#define EXPECT_MISFIT(piece, options, text)                                                     \
	do {                                                                                    \
		SHARE(0)->pieces[0] = piece;                                                    \
		ASSERT_OK(share_make(SHARE(0), 0));                                             \
		EXPECT_OUTCOME(FERRY_INVALID_ARGUMENT, reader_fetch(READER(0), NULL, options)); \
		EXPECT_TOLD(text "; nothing was written");                                      \
		EXPECT_TRUE(share_has(SHARE(0), 0));                                            \
	} while (0)

TEST_F(sharded, a_misfit_names_the_member_and_writes_nothing)
{
	const struct ferry_op_options *partly = OPTIONS(.flags = FERRY_OP_PARTIAL);
	struct piece other_type = WHOLE("a", 6, 4);

	OPEN_TRAINER(2);
	trainer_shard(TRAINER, WHOLE("a", 6, 4), 0, 2);
	trainer_shard(TRAINER, WHOLE("b", 5), 0, 2);
	ASSERT_OK(trainer_publish(TRAINER, 1));
	share_add(SHARE(0), WHOLE("a", 6, 4));
	OPEN_READER(0, 0);
	other_type.is_signed = true;
	EXPECT_MISFIT(WHOLE("a", 6, 4), NULL,
		      "\"b\": it was published, and the destination has no part of it");
	EXPECT_MISFIT(WHOLE("c", 6), NULL, "\"c\": the destination has it, and none was published");
	EXPECT_MISFIT(WHOLE("a", 24), partly, "the destination is a part of uint16[24]");
	EXPECT_MISFIT(
		other_type, partly,
		"\"a\": uint16[6,4] was published, and the destination is a part of int16[6,4]");

	SHARE(0)->pieces[0] = part_of(WHOLE("a", 8, 4), 0, 1, 2);
	ASSERT_OK(share_make(SHARE(0), 0));
	SHARE(0)->places[0].shape = NULL;
	EXPECT_OUTCOME(FERRY_INVALID_ARGUMENT, reader_fetch(READER(0), NULL, partly));
	EXPECT_TOLD("uint16[6,4] was published, which has no [4:8, 0:4]");
	SHARE(0)->pieces[0].offset[0] = 2;
	EXPECT_VERSION(1, 0, reader_fetch(READER(0), NULL, partly));
}

TEST_F(sharded, what_cannot_take_shards_is_refused)
{
	struct ferry_op *op = NULL;
	struct ferry_peer *peer;

	OPEN_TRAINER(1);
	trainer_shard(TRAINER, WHOLE("a", 6), 0, 1);
	ASSERT_OK(trainer_publish(TRAINER, 1));
	OPEN_READER(0, 0);
	peer = READER(0)->peer;
	EXPECT_OUTCOME(FERRY_INVALID_ARGUMENT,
		       fetch(peer, "w", NULL, VECTOR(pattern_new(12, 0), 12), NULL));
	EXPECT_TOLD("it is published in shards");
	EXPECT_OUTCOME(FERRY_INVALID_ARGUMENT,
		       reader_fetch(READER(0), SELECT(.flags = FERRY_SELECT_BLOCKS), NULL));
	READER(0)->flags = 2;
	EXPECT_OUTCOME(FERRY_UNIMPLEMENTED, reader_fetch(READER(0), NULL, NULL));
	publish(ferry_job_node(RANK(0)->job), "plain", 1, VECTOR(NULL, 0), NULL);
	ASSERT_OK(ferry_fetch_shards(peer, "plain", NULL, NULL, NULL, &op, &last));
	EXPECT_OUTCOME(FERRY_INVALID_ARGUMENT, op);
	EXPECT_TOLD("only a whole bundle is fetched in shards");
	EXPECT_EQ(FERRY_INVALID_ARGUMENT,
		  ferry_fetch_shards(NULL, "w", NULL, NULL, NULL, &op, NULL));
	EXPECT_EQ(FERRY_INVALID_ARGUMENT,
		  ferry_fetch_shards(peer, NULL, NULL, NULL, NULL, &op, NULL));
}

TEST_F(sharded, what_one_node_has_published_is_cut_too_and_counts_its_readers)
{
	struct share *source = SHARE(1);
	struct ferry_op *offer;

	OPEN_TRAINER(1);
	share_add_model(source, 0, 1);
	source->has_names = true;
	ASSERT_OK(share_make(source, 4));
	offer = publish(ferry_job_node(RANK(0)->job), "w", 4, NULL,
			OPTIONS(.bundle = source->bundle, .readers = 2));
	share_add_model(SHARE(0), 2, 3);
	OPEN_READER(0, 0);
	EXPECT_VERSION(4, 0, reader_fetch(READER(0), NULL, NULL));
	EXPECT_FALSE(ferry_op_done(offer));
	EXPECT_VERSION(4, 0, reader_fetch(READER(0), NULL, NULL));
	EXPECT_DONE(offer);
}

/* Holds a reader up while the trainer goes on. */
struct pause {
	sem_t has_begun, may_end;
};

static void hold_up(void *context)
{
	struct pause *pause = context;

	sem_post(&pause->has_begun);
	sem_wait(&pause->may_end);
}

static enum ferry_code allocate_slowly(struct ferry_tensor *tensor, size_t bytes, void *pause)
{
	hold_up(pause);
	tensor->data = pattern_new(bytes, 0);
	return FERRY_OK;
}

/* Its fetch has the listing of one rank, and has not asked the other yet. */
static struct ferry_op *overtake(FIXTURE_DATA(sharded) * self, uint64_t version)
{
	static struct pause pause;
	struct ferry_op *op;

	sem_init(&pause.has_begun, 0, 0);
	sem_init(&pause.may_end, 0, 0);
	RANK(0)->options.flags = RANK(1)->options.flags = FERRY_OP_FINISH_FETCHES;
	trainer_shard(TRAINER, WHOLE("a", 100), 0, 2);
	if (trainer_publish(TRAINER, 1))
		return NULL;
	op = fetch(READER(0)->peer, "w", NULL, NULL,
		   OPTIONS(.allocator = allocate_slowly, .context = &pause));
	sem_wait(&pause.has_begun);
	trainer_withdraw(TRAINER);
	trainer_publish(TRAINER, version);
	sem_post(&pause.may_end);
	return op;
}

TEST_F(sharded, a_reader_that_is_overtaken_before_it_begins_takes_the_next_version)
{
	struct ferry_result result;
	size_t count;

	OPEN_TRAINER(2);
	OPEN_READER(0, 0);
	result = result_of(overtake(self, 2));
	ASSERT_EQ(2, result.version) TH_LOG("%s", last.message);
	EXPECT_TRUE(whole_has(ferry_bundle_members(result.bundle, &count), 2));
}

TEST_F(sharded, two_publications_under_one_number_are_not_mixed)
{
	OPEN_TRAINER(2);
	OPEN_READER(0, 0);
	EXPECT_OUTCOME(FERRY_NOT_FOUND, overtake(self, 1));
	EXPECT_TOLD("rank 1 (rank1): it has withdrawn version 1, and published another");
}

TEST_F(sharded, a_reader_that_has_begun_keeps_its_version_and_lets_it_go)
{
	struct pause pause;
	struct moment moment = { .act = hold_up, .context = &pause };
	struct ferry_op *op, *old[2];

	sem_init(&pause.has_begun, 0, 0);
	sem_init(&pause.may_end, 0, 0);
	OPEN_TRAINER(2);
	trainer_add_model(TRAINER, 2);
	RANK(0)->options.flags = RANK(1)->options.flags = FERRY_OP_FINISH_FETCHES;
	share_add_model(SHARE(0), 0, 1);
	share_watch(SHARE(0), &moment);
	OPEN_READER(0, 0);
	ASSERT_OK(trainer_publish(TRAINER, 1));
	/* Posting asks about each member. */
	moment.at = SHARE(0)->count + 1;
	op = reader_fetch(READER(0), NULL, NULL);
	sem_wait(&pause.has_begun);
	old[0] = RANK(0)->op;
	old[1] = RANK(1)->op;
	trainer_withdraw(TRAINER);
	EXPECT_EQ(FERRY_OK, trainer_publish(TRAINER, 2));
	EXPECT_FALSE(ferry_op_done(old[0]) || ferry_op_done(old[1]));
	sem_post(&pause.may_end);
	EXPECT_VERSION(1, 0, op);
	EXPECT_OUTCOME(FERRY_CANCELLED, old[0]);
	EXPECT_OUTCOME(FERRY_CANCELLED, old[1]);
}

TEST_HARNESS_MAIN
