// SPDX-License-Identifier: GPL-2.0-only
/* Alarms, hash tables, pools and the copy threads. */
#include "support/node/tensors.h"

#include <kselftest_harness.h>

#include "base/alarm.h"
#include "base/hash.h"
#include "base/pool.h"
#include "base/stream_copy.h"
#include "base/workers.h"

#define ITEMS 500

static uint64_t latest_rung;
static unsigned int rung, out_of_order;

static void note_ring(struct ferry_alarm *alarm)
{
	out_of_order += alarm->time < latest_rung;
	latest_rung = alarm->time;
	rung++;
}

TEST(alarms_ring_in_order_however_they_are_moved_and_cancelled)
{
	static struct ferry_alarm items[ITEMS];
	struct ferry_alarms alarms = { 0 };
	unsigned int seed = 1;

	for (uint64_t now = 0; now < 20000; now++) {
		struct ferry_alarm *alarm = &items[rand_r(&seed) % ITEMS];
		uint64_t first = FERRY_FOREVER;
		unsigned int due = 0;

		if (rand_r(&seed) % 4)
			ferry_alarm_set(&alarms, alarm, now + rand_r(&seed) % 700, note_ring);
		else
			ferry_alarm_cancel(&alarms, alarm);
		for (int i = 0; i < ITEMS; i++) {
			first = items[i].ring ? MIN(first, items[i].time) : first;
			due += items[i].ring && items[i].time <= now;
		}
		ASSERT_EQ(first, ferry_alarms_next(&alarms));
		rung = 0;
		ferry_alarms_ring(&alarms, now);
		ASSERT_EQ(due, rung);
	}
	EXPECT_EQ(0, out_of_order);
}

TEST(a_hash_table_finds_what_it_holds_as_it_grows)
{
	static struct item {
		struct ferry_hash_node node;
	} items[ITEMS];
	struct ferry_hash table = { 0 };

	for (uint64_t i = 0; i < ITEMS; i++)
		ferry_hash_add(&table, &items[i].node, ferry_hash_number(i << 32));
	for (uint64_t i = 0; i < ITEMS; i += 2)
		ferry_hash_remove(&table, &items[i].node);
	for (uint64_t i = 0; i < ITEMS; i++)
		ASSERT_EQ(i % 2 ? &items[i] : NULL,
			  ferry_hash_find_number(&table, i << 32, struct item, node));
	EXPECT_EQ(ITEMS / 2, table.count);
	ferry_hash_clear(&table);
}

static unsigned int destroyed;

static void note_destroy(void *object)
{
	destroyed++;
}

TEST(a_pool_reuses_its_objects_and_frees_those_that_stay_spare)
{
	struct ferry_pool pool;
	int *objects[ITEMS];

	ferry_pool_init(&pool, sizeof(int), note_destroy);
	for (int i = 0; i < ITEMS; i++)
		objects[i] = ferry_pool_get(&pool);
	for (int i = 0; i < ITEMS; i++)
		ferry_pool_put(&pool, objects[i]);
	EXPECT_EQ(objects[ITEMS - 1], ferry_pool_get(&pool));
	ferry_pool_trim(&pool);
	EXPECT_EQ(0, destroyed);
	ferry_pool_trim(&pool);
	EXPECT_EQ(ITEMS - 1 - 64, destroyed);
	ferry_pool_clear(&pool);
	EXPECT_EQ(ITEMS, destroyed);
}

static atomic_uint runs[ITEMS];

static void note_piece(struct ferry_work *job, size_t piece)
{
	runs[piece]++;
}

TEST(each_piece_of_a_job_runs_once_and_a_cancelled_one_not_at_all)
{
	struct ferry_work shared = { note_piece, .pieces = ITEMS, .workers = 3 };
	struct ferry_work alone = { note_piece, .pieces = ITEMS };

	ferry_work_submit(&shared);
	ferry_work_finish(&shared);
	ferry_work_submit(&alone);
	EXPECT_TRUE(ferry_workers_help());
	EXPECT_FALSE(ferry_work_done(&alone));
	ferry_work_cancel(&alone);
	EXPECT_TRUE(ferry_work_done(&alone));
	EXPECT_FALSE(ferry_workers_help());
	for (int i = 0; i < ITEMS; i++)
		ASSERT_EQ(i ? 1 : 2, (unsigned int)runs[i]);
}

TEST(a_streaming_copy_is_exact_at_any_alignment)
{
	char *from = pattern_new(400, 1), to[600];

	for (size_t offset = 0; offset < 70; offset++) {
		for (size_t bytes = 0; bytes < 300; bytes += 7) {
			memset(to, 0, sizeof(to));
			ferry_stream_copy(to + offset, from, bytes);
			ASSERT_TRUE(pattern_holds(to, offset, 0) &&
				    pattern_holds(to + offset, bytes, 1) &&
				    pattern_holds(to + offset + bytes, 100, 0));
		}
	}
}

TEST_HARNESS_MAIN
