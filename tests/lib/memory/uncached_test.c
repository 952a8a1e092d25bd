// SPDX-License-Identifier: GPL-2.0-only
/* Without the module: nothing that could go stale is kept. */
#include "support/memory/partner.h"

#include <kselftest_harness.h>

#define TURNS 2
#define SMALL (64 * KIB)
#define LARGE (256 * KIB)

__attribute__((constructor)) static void prepare(void)
{
	preload_verbs();
}

FIXTURE(uncached)
{
	struct remote partner;
};

FIXTURE_VARIANT(uncached)
{
	enum ferry_transport transport;
	bool verbs;
};

/* clang-format off */
FIXTURE_VARIANT_ADD(uncached, shm) { FERRY_TRANSPORT_SHM };
FIXTURE_VARIANT_ADD(uncached, verbs) { FERRY_TRANSPORT_VERBS, true };
/* clang-format on */

FIXTURE_SETUP(uncached)
{
	NEEDS_TRANSPORT(variant->transport);
	if (module_is_loaded()) {
		NEEDS_ROOT();
		ASSERT_TRUE(hide_module());
	}
	ASSERT_NE(FERRY_OK, ferry_module_check(NULL));
	ASSERT_OK(partner_start(&self->partner, variant->transport));
	counters_mark();
}

FIXTURE_TEARDOWN(uncached)
{
	remote_end(&self->partner);
}

/* Receives and sends back TURNS times. Gives the most copies, or -1 if a transfer went wrong. */
static int exchange(struct remote *partner, void *data, size_t bytes)
{
	uint32_t copies = 0;

	for (unsigned int seed = 1; seed <= TURNS; seed++) {
		struct ferry_result in = take(partner, data, bytes, seed);
		struct ferry_result out = give(partner, data, bytes, seed);

		if (!in.bytes || !out.bytes)
			return -1;
		copies = MAX(copies, MAX(in.copies, out.copies));
	}
	return copies;
}

TEST_F(uncached, an_allocation_is_registered_once)
{
	void *data;

	ASSERT_OK(ferry_alloc(HOST, SMALL, &data, &last));
	EXPECT_EQ(0, exchange(&self->partner, data, SMALL));
	EXPECT_EQ(variant->verbs, COUNTED(REGISTRATIONS));
	EXPECT_EQ(!variant->verbs, partner_imports(&self->partner));
}

TEST_F(uncached, a_registration_serves_all_its_views)
{
	char *data = pattern_new(2 * SMALL, 0);

	ASSERT_OK(ferry_register(HOST, data, 2 * SMALL, &last));
	EXPECT_LE(0, exchange(&self->partner, data, SMALL));
	EXPECT_LE(0, exchange(&self->partner, data + SMALL, SMALL));
	EXPECT_EQ(variant->verbs, COUNTED(REGISTRATIONS));
	EXPECT_TRUE(!variant->verbs || exchange(&self->partner, data + 1, SMALL) == 0);
}

TEST_F(uncached, other_large_memory_is_registered_for_each_transfer)
{
	char *data = pattern_new(LARGE, 0);
	int copies = exchange(&self->partner, data, LARGE);

	/* On one machine it is read in place, or staged where the peer may not do that. */
	EXPECT_TRUE(copies == 0 || (copies == 1 && !variant->verbs));
	EXPECT_EQ(variant->verbs ? 2 * TURNS : 0, COUNTED(REGISTRATIONS));
	EXPECT_EQ(0, COUNTED(CACHE_HITS));
	EXPECT_EQ(FERRY_MEMORY_UNKNOWN, query(data).kind);
}

TEST_F(uncached, other_small_memory_is_not_registered)
{
	char *data = pattern_new(SMALL, 0);
	int copies = exchange(&self->partner, data, SMALL);

	EXPECT_TRUE(copies == 1 || (copies == 0 && !variant->verbs));
	/* A staging buffer for each direction. */
	EXPECT_EQ(variant->verbs ? 2 : 0, COUNTED(REGISTRATIONS));
	EXPECT_EQ(FERRY_MEMORY_UNKNOWN, query(data).kind);
}

TEST_F(uncached, new_pages_at_an_old_address_are_used)
{
	char *data = map_pattern(LARGE, 0);

	EXPECT_LE(0, exchange(&self->partner, data, LARGE));
	ASSERT_EQ(data,
		  mmap(data, LARGE, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0));
	EXPECT_EQ(LARGE, give(&self->partner, data, LARGE, 0).bytes);
	EXPECT_LE(0, exchange(&self->partner, data, LARGE));
}

TEST_HARNESS_MAIN
