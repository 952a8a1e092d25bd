// SPDX-License-Identifier: GPL-2.0-only
/* ferry_alloc() and ferry_free() on the host. They act alike with the module and without. */
#include <pthread.h>
#include <stdatomic.h>
#include <sys/resource.h>

#include "support/memory/process.h"

#include <kselftest_harness.h>

#include "memory/index.h"

#define BYTES (100 * KIB)

TEST(memory_is_zeroed_aligned_known_and_then_gone)
{
	static const size_t sizes[] = { 1, 4095, 4096, 4097, 3 * MIB + 1 };
	size_t descriptors = open_descriptors();

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		struct ferry_memory_info info;
		size_t bytes = sizes[i];
		char *data;

		ASSERT_OK(ferry_alloc(HOST, bytes, (void **)&data, &last));
		EXPECT_EQ(0, (uintptr_t)data % (bytes > 4 * KIB ? PAGE : 256));
		EXPECT_TRUE(pattern_holds(data, bytes, 0));
		pattern_fill(data, bytes, 1);
		info = query(data + bytes - 1);
		EXPECT_EQ(FERRY_MEMORY_ALLOCATED, info.kind);
		EXPECT_EQ(data, info.base);
		EXPECT_EQ(bytes, info.bytes);
		EXPECT_FALSE(info.held_by_module);
		EXPECT_EQ(FERRY_MEMORY_UNKNOWN, query(data + bytes).kind);

		ferry_free(data);
		EXPECT_EQ(FERRY_MEMORY_UNKNOWN, query(data).kind);
		EXPECT_FALSE(bytes > 4 * KIB && is_mapped(data));
		EXPECT_EQ(descriptors, open_descriptors());
	}
}

TEST(no_bytes_give_null)
{
	void *data = &last;

	ASSERT_OK(ferry_alloc(HOST, 0, &data, &last));
	EXPECT_EQ(NULL, data);
}

TEST(refusals_name_the_cause_and_leave_the_address_alone)
{
	void *data = &last;

	EXPECT_EQ(FERRY_RESOURCE_EXHAUSTED, ferry_alloc(HOST, SIZE_MAX, &data, &last));
	EXPECT_TOLD("more than this machine's memory");
	EXPECT_EQ(FERRY_RESOURCE_EXHAUSTED, ferry_alloc(HOST, (size_t)1 << 46, &data, NULL));
	EXPECT_EQ(FERRY_INVALID_ARGUMENT,
		  ferry_alloc((struct ferry_device){ 77 }, 1, &data, &last));
	EXPECT_TOLD("77");
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, ferry_alloc(HOST, 1, NULL, &last));
	EXPECT_TOLD("NULL");
	EXPECT_EQ(&last, data);
}

TEST(free_ignores_what_alloc_did_not_give)
{
	char *registered = map_pattern(BYTES, 1), *data;

	ASSERT_OK(ferry_alloc(HOST, BYTES, (void **)&data, &last));
	ASSERT_OK(ferry_register(HOST, registered, BYTES, &last));
	ferry_free(NULL);
	ferry_free(&last);
	ferry_free(data + 1);
	ferry_free(registered);
	EXPECT_EQ(FERRY_MEMORY_ALLOCATED, query(data).kind);
	EXPECT_EQ(FERRY_MEMORY_REGISTERED, query(registered).kind);
	EXPECT_TRUE(pattern_holds(registered, BYTES, 1));
	ferry_free(data);
	ferry_free(data);
	EXPECT_FALSE(is_mapped(data));
}

/* A memfd that grew past the limit would raise SIGXFSZ. */
TEST(a_file_size_limit_gives_private_memory)
{
	size_t descriptors = open_descriptors();
	struct rlimit before;
	enum ferry_code code;
	void *data = NULL;

	/* The test's own output may be a file. */
	ASSERT_EQ(0, getrlimit(RLIMIT_FSIZE, &before));
	ASSERT_TRUE(set_limit(RLIMIT_FSIZE, PAGE));
	code = ferry_alloc(HOST, BYTES, &data, &last);
	setrlimit(RLIMIT_FSIZE, &before);
	ASSERT_OK(code);
	EXPECT_TRUE(pattern_holds(data, BYTES, 0));
	EXPECT_EQ(descriptors, open_descriptors());
}

static int use_and_free(void *data)
{
	void *own;

	CHILD_CHECK(query(data).kind == FERRY_MEMORY_ALLOCATED);
	CHILD_CHECK(pattern_holds(data, BYTES, 1));
	pattern_fill(data, BYTES, 2);
	ferry_free(data);
	CHILD_CHECK(!is_mapped(data));
	CHILD_CHECK(!ferry_alloc(HOST, BYTES, &own, &last));
	CHILD_CHECK(pattern_holds(own, BYTES, 0));
	return 0;
}

TEST(a_child_shares_an_allocation_and_frees_only_its_own_mapping)
{
	void *data;

	ASSERT_OK(ferry_alloc(HOST, BYTES, &data, &last));
	pattern_fill(data, BYTES, 1);
	EXPECT_EQ(0, in_child(use_and_free, data));
	EXPECT_EQ(FERRY_MEMORY_ALLOCATED, query(data).kind);
	EXPECT_TRUE(pattern_holds(data, BYTES, 2));
}

static atomic_bool stop;
static atomic_uint faults;

static void *churn(void *unused)
{
	for (unsigned int turn = 1; turn < 50 || !stop; turn++) {
		size_t bytes = turn % 2 ? 100 : 2 * PAGE;
		void *data;

		if (ferry_alloc(HOST, bytes, &data, NULL) || !pattern_holds(data, bytes, 0)) {
			faults++;
			break;
		}
		pattern_fill(data, bytes, turn);
		faults += query(data).base != data;
		ferry_free(data);
	}
	return NULL;
}

/* It hangs if the fork came while another thread held the index's lock. */
static int look_up(void *data)
{
	return query(data).base != data;
}

TEST(threads_allocate_while_another_forks)
{
	size_t descriptors = open_descriptors();
	pthread_t threads[3];
	void *data;

	ASSERT_OK(ferry_alloc(HOST, 1, &data, &last));
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		ASSERT_EQ(0, pthread_create(&threads[i], NULL, churn, NULL));
	for (int i = 0; i < 10; i++)
		EXPECT_EQ(0, in_child(look_up, data));
	stop = true;
	for (size_t i = 0; i < ARRAY_SIZE(threads); i++)
		pthread_join(threads[i], NULL);
	EXPECT_EQ(0, (unsigned int)faults);
	EXPECT_EQ(descriptors, open_descriptors());
}

FIXTURE(apart)
{
	struct nodes nodes;
	void *into;
};

FIXTURE_SETUP(apart)
{
	ASSERT_OK(nodes_open(&self->nodes, NODE_OPTIONS(.transport = FERRY_TRANSPORT_SHM)));
	nodes_act_apart(&self->nodes);
	self->into = pattern_new(BYTES, 0);
	counters_mark();
}

FIXTURE_TEARDOWN(apart)
{
	nodes_close(&self->nodes);
}

/* The path on which the pattern has arrived, or 0. */
static enum ferry_path send_pattern(FIXTURE_DATA(apart) * self, void *data, unsigned int seed)
{
	struct ferry_result result;

	pattern_fill(data, BYTES, seed);
	result = move_tensor(&self->nodes, VECTOR(data, BYTES), VECTOR(self->into, BYTES), 0);
	return pattern_holds(self->into, BYTES, seed) ? result.path : 0;
}

TEST_F(apart, free_waits_for_a_pending_send_and_then_the_peer_unmaps)
{
	struct ferry_op *send;
	void *data;

	ASSERT_OK(ferry_alloc(HOST, BYTES, &data, &last));
	pattern_fill(data, BYTES, 1);
	send = post_send(self->nodes.to_b, "k", VECTOR(data, BYTES), NULL);
	ferry_free(data);
	EXPECT_TRUE(is_mapped(data));
	EXPECT_DONE(post_recv(self->nodes.to_a, "k", VECTOR(self->into, BYTES), NULL));
	EXPECT_EQ(FERRY_PATH_SHM_MAP, result_of(send).path);
	EXPECT_TRUE(pattern_holds(self->into, BYTES, 1));
	EXPECT_TRUE(in_time(COUNTED(IMPORTS_CLOSED) == 1));
	EXPECT_TRUE(in_time(!is_mapped(data)));
}

TEST_F(apart, allocations_leave_half_of_the_descriptors)
{
	size_t before = open_descriptors(), limit = 2 * before + 20;
	void *data[200];

	ASSERT_LT(limit, ARRAY_SIZE(data));
	ASSERT_TRUE(set_limit(RLIMIT_NOFILE, limit));
	for (size_t i = 0; i < ARRAY_SIZE(data); i++)
		ASSERT_OK(ferry_alloc(HOST, BYTES, &data[i], &last));
	EXPECT_LE(open_descriptors(), before + limit / 2);
	EXPECT_EQ(FERRY_PATH_SHM_MAP, send_pattern(self, data[limit / 2 - 1], 1));
	EXPECT_GT(send_pattern(self, data[limit / 2], 2), FERRY_PATH_SHM_MAP);

	ferry_free(data[1]);
	ASSERT_OK(ferry_alloc(HOST, BYTES, &data[1], &last));
	EXPECT_EQ(FERRY_PATH_SHM_MAP, send_pattern(self, data[1], 3));
}

TEST_F(apart, with_no_descriptor_left_memory_is_allocated_and_sent)
{
	void *unshareable, *shareable;
	struct rlimit before;

	ASSERT_EQ(0, getrlimit(RLIMIT_NOFILE, &before));
	ASSERT_TRUE(set_limit(RLIMIT_NOFILE, STDERR_FILENO + 1));
	ASSERT_OK(ferry_alloc(HOST, BYTES, &unshareable, &last));
	ASSERT_EQ(0, setrlimit(RLIMIT_NOFILE, &before));
	ASSERT_OK(ferry_alloc(HOST, BYTES, &shareable, &last));
	EXPECT_GT(send_pattern(self, unshareable, 1), FERRY_PATH_SHM_MAP);

	/* Handing it to the peer takes a descriptor too. */
	ASSERT_TRUE(set_limit(RLIMIT_NOFILE, STDERR_FILENO + 1));
	EXPECT_GT(send_pattern(self, shareable, 2), FERRY_PATH_SHM_MAP) TH_LOG("%s", last.message);
	setrlimit(RLIMIT_NOFILE, &before);
}

static void *hold_the_index(void *barrier)
{
	ferry_index_lock();
	pthread_barrier_wait(barrier);
	pthread_barrier_wait(barrier);
	ferry_index_unlock();
	return NULL;
}

TEST(fork_does_not_wait_for_ever_for_a_thread_that_holds_the_index)
{
	struct remote child = { 0 };
	pthread_barrier_t barrier;
	pthread_t thread;
	void *data;

	pthread_barrier_init(&barrier, NULL, 2);
	ASSERT_EQ(0, pthread_create(&thread, NULL, hold_the_index, &barrier));
	pthread_barrier_wait(&barrier);
	child.pid = fork();
	if (!child.pid)
		_exit(ferry_alloc(HOST, MIB, &data, NULL));
	EXPECT_EQ(0, remote_finish(&child));
	pthread_barrier_wait(&barrier);
	pthread_join(thread, NULL);
}

TEST_HARNESS_MAIN
