// SPDX-License-Identifier: GPL-2.0-only
/* No stale registration: each way that an address gets new pages, and alarms where it did not. */
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>

#include "support/memory/cached.h"

#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS)

struct mapping {
	char *data;
	int fd;
};

static struct mapping from_mmap(void)
{
	return (struct mapping){ map_pattern(BYTES, 0), -1 };
}

static struct mapping from_memfd(void)
{
	int fd = memfd_create("changing", MFD_CLOEXEC);

	if (ftruncate(fd, BYTES))
		abort();
	return (struct mapping){ mmap(NULL, BYTES, READ_WRITE, MAP_SHARED, fd, 0), fd };
}

static struct mapping from_brk(void)
{
	void *volatile slack;

	/* Gives malloc() room below, so that it leaves the break alone. */
	mallopt(M_MMAP_THRESHOLD, 8 * MIB);
	mallopt(M_TRIM_THRESHOLD, 64 * MIB);
	slack = malloc(4 * MIB);
	free(slack);
	sbrk(-(uintptr_t)sbrk(0) % PAGE);
	return (struct mapping){ sbrk(BYTES), -1 };
}

static bool map_at(char *address, size_t bytes, int fixed)
{
	return mmap(address, bytes, READ_WRITE, ANONYMOUS | fixed, -1, 0) == address;
}

static bool unmap_and_map(struct mapping it)
{
	return !munmap(it.data, BYTES) && map_at(it.data, BYTES, MAP_FIXED_NOREPLACE);
}

static bool map_over_last_page(struct mapping it)
{
	return map_at(it.data + BYTES - PAGE, PAGE, MAP_FIXED);
}

static bool discard_one_page(struct mapping it)
{
	return !madvise(it.data + PAGE, PAGE, MADV_DONTNEED);
}

static bool move(char *from, char *to)
{
	return mremap(from, BYTES, BYTES, MREMAP_MAYMOVE | MREMAP_FIXED, to) == to;
}

static bool move_away(struct mapping it)
{
	return move(it.data, map_pattern(BYTES, 0)) && map_at(it.data, BYTES, MAP_FIXED_NOREPLACE);
}

static bool move_another_here(struct mapping it)
{
	return move(map_pattern(BYTES, 0), it.data);
}

static bool shrink_and_grow_heap(struct mapping it)
{
	return sbrk(0) == it.data + BYTES && !brk(it.data) && !brk(it.data + BYTES);
}

static bool punch_hole(struct mapping it)
{
	return !fallocate(it.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, PAGE);
}

static bool truncate_and_extend(struct mapping it)
{
	return !ftruncate(it.fd, 0) && !ftruncate(it.fd, BYTES);
}

static const struct change {
	const char *name;
	struct mapping (*make)(void);
	bool (*replace_pages)(struct mapping it);
} changes[] = {
	{ "munmap and mmap", from_mmap, unmap_and_map },
	{ "MAP_FIXED", from_mmap, map_over_last_page },
	{ "MADV_DONTNEED", from_mmap, discard_one_page },
	{ "mremap away", from_mmap, move_away },
	{ "mremap onto", from_mmap, move_another_here },
	{ "brk", from_brk, shrink_and_grow_heap },
	{ "a hole punch", from_memfd, punch_hole },
	{ "truncation", from_memfd, truncate_and_extend },
};

#define for_each_change(change)                                                                 \
	for (const struct change *(change) = changes; (change) < changes + ARRAY_SIZE(changes); \
	     (change)++)
#define AFTER(change) TH_LOG("after %s: %s", (change)->name, last.message)

TEST_F(cached, new_bytes_are_sent_from_an_old_address)
{
	for_each_change(change)
	{
		struct mapping it = change->make();

		counters_mark();
		for (unsigned int seed = 1; seed <= 2; seed++) {
			pattern_fill(it.data, BYTES, seed);
			EXPECT_GIVEN(it.data, BYTES, seed);
		}
		EXPECT_EQ(1, COUNTED(CACHE_HITS)) AFTER(change);

		ASSERT_TRUE(change->replace_pages(it)) AFTER(change);
		EXPECT_EQ(FERRY_MEMORY_UNKNOWN, query(it.data).kind) AFTER(change);
		pattern_fill(it.data, BYTES, 3);
		EXPECT_EQ(variant->path, give(&self->partner, it.data, BYTES, 3).path)
		AFTER(change);
		EXPECT_EQ(1, COUNTED(CACHE_INVALIDATIONS)) AFTER(change);
		EXPECT_EQ(2, COUNTED(PINS)) AFTER(change);
		EXPECT_EQ(2 * variant->registrations, COUNTED(REGISTRATIONS)) AFTER(change);
	}
}

/* On one machine a receiver writes with the CPU, so it pins nothing. */
TEST_F(cached, new_bytes_are_received_at_an_old_address)
{
	for_each_change(change)
	{
		struct mapping it = change->make();

		counters_mark();
		EXPECT_EQ(BYTES, take(&self->partner, it.data, BYTES, 1).bytes) AFTER(change);
		ASSERT_TRUE(change->replace_pages(it)) AFTER(change);
		for (unsigned int seed = 2; seed <= 3; seed++) {
			struct ferry_result result = take(&self->partner, it.data, BYTES, seed);

			EXPECT_EQ(BYTES, result.bytes) AFTER(change);
			EXPECT_EQ(0, result.copies) AFTER(change);
		}
		EXPECT_EQ(2 * variant->registrations, COUNTED(PINS)) AFTER(change);
		EXPECT_EQ(2 * variant->registrations, COUNTED(REGISTRATIONS)) AFTER(change);
	}
}

TEST_F(cached, a_registration_follows_its_pages)
{
	struct mapping it = from_mmap();

	ASSERT_OK(ferry_register(HOST, it.data, BYTES, &last));
	EXPECT_GIVEN(it.data, BYTES, 0);
	ASSERT_TRUE(discard_one_page(it));
	EXPECT_FALSE(query(it.data).held_by_module);
	pattern_fill(it.data, BYTES, 1);
	EXPECT_GIVEN(it.data, BYTES, 1);
	EXPECT_GIVEN(it.data, BYTES, 1);
	EXPECT_EQ(2, COUNTED(PINS));
	EXPECT_EQ(FERRY_MEMORY_REGISTERED, query(it.data).kind);
	EXPECT_TRUE(query(it.data).held_by_module);
	ASSERT_OK(ferry_deregister(it.data, &last));
	EXPECT_TRUE(in_time(!holdings().count));
}

/* A shared mapping finds the same pages again, but the module cannot know that. */
static bool raise_false_alarm(struct mapping it)
{
	return discard_one_page(it);
}

TEST_F(cached, a_false_alarm_does_not_fail_a_pending_operation)
{
	struct mapping it = from_memfd();
	struct ferry_op *op;

	pattern_fill(it.data, BYTES, 1);
	op = post_send(self->partner.peer, "data", VECTOR(it.data, BYTES),
		       OPTIONS(.path = variant->path));
	ASSERT_TRUE(raise_false_alarm(it));
	EXPECT_EQ(FERRY_HELD_CHANGED, holdings().last.state);
	EXPECT_TRUE(partner_receives(&self->partner, BYTES, 1));
	EXPECT_DONE(op);

	op = post_recv(self->partner.peer, "data", VECTOR(it.data, BYTES), NULL);
	ASSERT_TRUE(raise_false_alarm(it));
	EXPECT_TRUE(partner_sends(&self->partner, BYTES, 2));
	EXPECT_DONE(op);
	EXPECT_TRUE(pattern_holds(it.data, BYTES, 2));
}

TEST_F(cached, a_send_from_before_an_alarm_still_keeps_the_registration)
{
	struct mapping it = from_memfd();
	struct ferry_op *early;

	ASSERT_OK(ferry_register(HOST, it.data, BYTES, &last));
	early = post_send(self->partner.peer, "early", VECTOR(it.data, BYTES), NULL);
	ASSERT_TRUE(raise_false_alarm(it));
	EXPECT_GIVEN(it.data, BYTES, 0);
	EXPECT_EQ(FERRY_FAILED_PRECONDITION, ferry_deregister(it.data, &last));
	ferry_op_release(early);
	EXPECT_EQ(FERRY_OK, ferry_deregister(it.data, &last));
	EXPECT_TRUE(in_time(!holdings().count));
}

static atomic_bool calm;

static void *raise_alarms(void *mapping)
{
	while (!calm) {
		raise_false_alarm(*(struct mapping *)mapping);
		ferry_cache_flush();
		pause_briefly();
	}
	return NULL;
}

TEST_F(cached, transfers_go_on_through_a_storm_of_alarms_and_flushes)
{
	struct mapping it = from_memfd();
	pthread_t thread;

	ASSERT_EQ(0, pthread_create(&thread, NULL, raise_alarms, &it));
	for (unsigned int seed = 1; seed <= 20; seed++) {
		EXPECT_EQ(BYTES, take(&self->partner, it.data, BYTES, seed).bytes);
		EXPECT_EQ(BYTES, give(&self->partner, it.data, BYTES, seed).bytes);
		if (seed == 10)
			EXPECT_EQ(FERRY_OK, ferry_register(HOST, it.data, BYTES, &last));
	}
	calm = true;
	pthread_join(thread, NULL);
	EXPECT_EQ(FERRY_OK, ferry_deregister(it.data, &last));
	EXPECT_TRUE(in_time(!holdings().count));
}

static int scribble(void *data)
{
	CHILD_CHECK(query(data).kind == FERRY_MEMORY_UNKNOWN);
	pattern_fill(data, BYTES, 9);
	ferry_cache_flush();
	return 0;
}

TEST_F(cached, a_fork_leaves_the_parent_its_pages_and_the_child_no_entry)
{
	char *data = map_pattern(BYTES, 1);

	EXPECT_GIVEN(data, BYTES, 1);
	EXPECT_EQ(0, in_child(scribble, data));
	EXPECT_GIVEN(data, BYTES, 1);
	pattern_fill(data, BYTES, 2);
	EXPECT_GIVEN(data, BYTES, 2);
	EXPECT_EQ(BYTES, take(&self->partner, data, BYTES, 3).bytes);
}

TEST_HARNESS_MAIN
