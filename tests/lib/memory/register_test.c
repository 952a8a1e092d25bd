// SPDX-License-Identifier: GPL-2.0-only
/* Registering by hand, and asking. Only whether the module holds the memory depends on it. */
#include <pthread.h>
#include <stdatomic.h>

#include "support/memory/process.h"

#include <kselftest_harness.h>

#define BYTES (32 * PAGE)

TEST(the_check_says_what_is_missing)
{
	struct ferry_held_region region = { sizeof(region) };
	enum ferry_code code = ferry_module_check(&last);
	uint64_t cursor = 0;

	ASSERT_EQ(module_is_loaded(), !code);
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, ferry_module_list(NULL, &region, NULL));
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, ferry_module_list(&cursor, NULL, NULL));
	cursor = UINT64_MAX;
	EXPECT_EQ(code ? code : FERRY_OUT_OF_RANGE, ferry_module_list(&cursor, &region, NULL));
	if (!code)
		return;
	EXPECT_EQ(FERRY_SOURCE_MODULE, last.source);
	EXPECT_TOLD(code == FERRY_NOT_FOUND ? "modprobe ferry" : "join the group");
}

TEST(a_registration_is_known_and_pinned_until_it_ends)
{
	char *data = map_pattern(BYTES, 1) + 10;
	struct ferry_memory_info info;

	counters_mark();
	EXPECT_EQ(FERRY_MEMORY_UNKNOWN, query(data).kind);
	ASSERT_OK(ferry_register(HOST, data, PAGE, &last));
	ferry_cache_flush();
	info = query(data + PAGE - 1);
	EXPECT_EQ(FERRY_MEMORY_REGISTERED, info.kind);
	EXPECT_EQ(data, info.base);
	EXPECT_EQ(PAGE, info.bytes);
	EXPECT_EQ(module_is_loaded(), info.held_by_module);
	EXPECT_EQ(module_is_loaded(), COUNTED(PINS));
	EXPECT_EQ(module_is_loaded() ? 2 * PAGE : 0, holdings().bytes);
	EXPECT_EQ(FERRY_MEMORY_UNKNOWN, query(data - 1).kind);

	ASSERT_OK(ferry_deregister(data, &last));
	EXPECT_EQ(NULL, query(data).base);
	EXPECT_EQ(0, holdings().count);
}

TEST(memory_that_the_module_refuses_is_registered_without_it)
{
	char *data = map_private_file(BYTES, 1);

	ASSERT_OK(ferry_register(HOST, data, BYTES, &last));
	EXPECT_EQ(FERRY_MEMORY_REGISTERED, query(data).kind);
	EXPECT_FALSE(query(data).held_by_module);
}

TEST(bad_ranges_are_refused)
{
	char *data = map_pattern(BYTES, 1);

	EXPECT_EQ(FERRY_INVALID_ARGUMENT, ferry_register(HOST, NULL, 1, &last));
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, ferry_register(HOST, data, 0, &last));
	EXPECT_TOLD("0 bytes");
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, ferry_register(HOST, data, SIZE_MAX, &last));
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, ferry_register(HOST, data, INT64_MAX, &last));
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, ferry_register(HOST, MAP_FAILED, 2, &last));
	EXPECT_EQ(FERRY_INVALID_ARGUMENT,
		  ferry_register((struct ferry_device){ 77 }, data, 1, &last));
	ASSERT_EQ(0, munmap(data + PAGE, PAGE));
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, ferry_register(HOST, data, BYTES, &last));
	EXPECT_TOLD("not all mapped");
	EXPECT_EQ(FERRY_MEMORY_UNKNOWN, query(data).kind);
	EXPECT_EQ(0, holdings().count);
}

TEST(overlaps_are_refused_before_anything_is_pinned_and_neighbours_are_not)
{
	static const size_t overlaps[][2] = {
		{ 100, 100 }, { 0, 101 }, { 199, 50 }, { 150, 1 }, { 0, 300 },
	};
	char *data = map_pattern(BYTES, 1), *allocated;

	ASSERT_OK(ferry_register(HOST, data + 100, 100, &last));
	ASSERT_OK(ferry_alloc(HOST, BYTES, (void **)&allocated, &last));
	counters_mark();
	for (size_t i = 0; i < ARRAY_SIZE(overlaps); i++) {
		EXPECT_EQ(FERRY_ALREADY_EXISTS,
			  ferry_register(HOST, data + overlaps[i][0], overlaps[i][1], &last));
		EXPECT_TOLD("overlap the registration of 100 bytes");
	}
	EXPECT_EQ(FERRY_ALREADY_EXISTS, ferry_register(HOST, allocated + 1, 1, &last));
	EXPECT_TOLD("overlap the allocation");
	EXPECT_EQ(0, COUNTED(PINS));

	ASSERT_OK(ferry_register(HOST, data, 100, &last));
	ASSERT_OK(ferry_register(HOST, data + 200, 100, &last));
	EXPECT_EQ(data + 100, query(data + 199).base);
}

TEST(only_the_start_of_a_registration_ends_it)
{
	char *data = map_pattern(BYTES, 1);
	void *allocated;

	ASSERT_OK(ferry_register(HOST, data, BYTES, &last));
	ASSERT_OK(ferry_alloc(HOST, BYTES, &allocated, &last));
	EXPECT_EQ(FERRY_NOT_FOUND, ferry_deregister(NULL, &last));
	EXPECT_EQ(FERRY_NOT_FOUND, ferry_deregister(allocated, &last));
	EXPECT_EQ(FERRY_NOT_FOUND, ferry_deregister(data + 1, &last));
	EXPECT_TOLD("no registration starts at");
	ASSERT_OK(ferry_deregister(data, &last));
	EXPECT_EQ(FERRY_NOT_FOUND, ferry_deregister(data, &last));
	EXPECT_TRUE(pattern_holds(data, BYTES, 1));
}

TEST(a_pending_send_keeps_a_registration)
{
	char *data = map_pattern(BYTES, 1);
	struct nodes nodes = { 0 };
	struct ferry_op *send;

	ASSERT_OK(nodes_open(&nodes, NULL));
	ASSERT_OK(ferry_register(HOST, data, BYTES, &last));
	send = post_send(nodes.to_b, "k", VECTOR(data, BYTES), NULL);
	EXPECT_EQ(FERRY_FAILED_PRECONDITION, ferry_deregister(data, &last));
	EXPECT_TOLD("pending operation");
	ferry_op_release(send);
	EXPECT_EQ(FERRY_OK, ferry_deregister(data, &last));
	nodes_close(&nodes);
}

TEST(structs_may_be_newer_but_not_cut_short)
{
	struct {
		struct ferry_memory_info info;
		uint64_t tail;
	} newer = { { sizeof(newer) }, 1 };
	struct ferry_memory_info cut = { offsetof(struct ferry_memory_info, base) };
	struct {
		struct ferry_cache_options options;
		uint64_t tail;
	} limits = { { sizeof(limits) } };
	void *data;

	ASSERT_OK(ferry_alloc(HOST, 1, &data, &last));
	ASSERT_OK(ferry_memory_query(data, &newer.info, &last));
	EXPECT_EQ(data, newer.info.base);
	EXPECT_EQ(0, newer.tail);
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, ferry_memory_query(data, &cut, &last));
	EXPECT_EQ(FERRY_INVALID_ARGUMENT,
		  ferry_memory_query(data, &(struct ferry_memory_info){ 0 }, &last));
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, ferry_memory_query(data, NULL, &last));

	EXPECT_EQ(FERRY_OK, ferry_cache_configure(NULL, &last));
	EXPECT_EQ(FERRY_OK, ferry_cache_configure(&limits.options, &last));
	limits.tail = 1;
	EXPECT_EQ(FERRY_UNIMPLEMENTED, ferry_cache_configure(&limits.options, &last));
}

static int register_again(void *data)
{
	CHILD_CHECK(query(data).kind == FERRY_MEMORY_REGISTERED);
	CHILD_CHECK(!query(data).held_by_module);
	CHILD_CHECK(!ferry_deregister(data, &last));
	CHILD_CHECK(!ferry_register(HOST, data, BYTES, &last));
	CHILD_CHECK(holdings().count == module_is_loaded());
	return 0;
}

TEST(a_child_keeps_a_registration_and_leaves_the_pin_to_its_parent)
{
	char *data = map_pattern(BYTES, 1);

	ASSERT_OK(ferry_register(HOST, data, BYTES, &last));
	EXPECT_EQ(0, in_child(register_again, data));
	EXPECT_EQ(module_is_loaded(), holdings().count);
	ASSERT_OK(ferry_deregister(data, &last));
	EXPECT_EQ(0, holdings().count);
}

#define RACES 50

static atomic_uint winners, strange;

static void *register_each_page(void *pages)
{
	for (size_t i = 0; i < RACES; i++) {
		enum ferry_code code = ferry_register(HOST, (char *)pages + i * PAGE, PAGE, NULL);

		winners += !code;
		strange += code && code != FERRY_ALREADY_EXISTS;
	}
	return NULL;
}

TEST(of_threads_that_register_one_range_one_wins)
{
	char *pages = map_pattern(RACES * PAGE, 1);
	pthread_t threads[4];

	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		ASSERT_EQ(0, pthread_create(&threads[i], NULL, register_each_page, pages));
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		pthread_join(threads[i], NULL);
	EXPECT_EQ(RACES, (unsigned int)winners);
	EXPECT_EQ(0, (unsigned int)strange);
	EXPECT_EQ(module_is_loaded() ? RACES : 0, holdings().count);
}

TEST_HARNESS_MAIN
