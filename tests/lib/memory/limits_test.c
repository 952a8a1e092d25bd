// SPDX-License-Identifier: GPL-2.0-only
/*
 * An ordinary user under the common memlock limit. Both nodes are in this process, so that they
 * compete for verbs' count of locked memory as well as for the module's.
 */
#include <sys/resource.h>

#include "support/memory/process.h"

#include <kselftest_harness.h>

#define LIMIT (8 * MIB)

__attribute__((constructor)) static void prepare(void)
{
	preload_verbs();
}

FIXTURE(limited)
{
	struct nodes nodes;
};

FIXTURE_VARIANT(limited)
{
	enum ferry_transport transport;
	enum ferry_path direct;
};

/* clang-format off */
FIXTURE_VARIANT_ADD(limited, shm) { FERRY_TRANSPORT_SHM, FERRY_PATH_SHM_SHARE };
FIXTURE_VARIANT_ADD(limited, verbs) { FERRY_TRANSPORT_VERBS, FERRY_PATH_VERBS };
/* clang-format on */

FIXTURE_SETUP(limited)
{
	NEEDS_MODULE();
	NEEDS_ROOT();
	NEEDS_TRANSPORT(variant->transport);
	ASSERT_TRUE(become_unprivileged(LIMIT));
	ASSERT_OK(nodes_open(&self->nodes, NODE_OPTIONS(.transport = variant->transport)));
	nodes_act_apart(&self->nodes);
	counters_mark();
}

FIXTURE_TEARDOWN(limited)
{
	nodes_close(&self->nodes);
}

/* The path on which new memory has arrived in new memory, or 0. */
static enum ferry_path move_pattern(struct nodes *nodes, size_t bytes)
{
	char *from = pattern_new(bytes, 1), *into = pattern_new(bytes, 0);
	struct ferry_result result =
		move_tensor(nodes, VECTOR(from, bytes), VECTOR(into, bytes), 0);

	return pattern_holds(into, bytes, 1) ? result.path : 0;
}

#define EXPECT_IDLE_WITHIN_HALF() EXPECT_TRUE(in_time(holdings().bytes <= LIMIT / 2))

TEST_F_TIMEOUT(limited, sizes_up_to_the_limit_arrive, 300)
{
	static const size_t sizes[] = { 1, 20 * KIB, 3 * MIB, 5 * MIB, LIMIT - 4 * KIB };

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		EXPECT_NE(0, move_pattern(&self->nodes, sizes[i]))
		TH_LOG("%zu bytes: %s", sizes[i], last.message);
		EXPECT_IDLE_WITHIN_HALF();
	}
	EXPECT_EQ(variant->direct, move_pattern(&self->nodes, MIB));
}

TEST_F_TIMEOUT(limited, eight_times_the_limit_arrives, 300)
{
	EXPECT_NE(0, move_pattern(&self->nodes, 8 * LIMIT)) TH_LOG("%s", last.message);
}

/* The first of them take all that may be locked, before any staging buffer has been needed. */
TEST_F_TIMEOUT(limited, many_at_once_arrive_in_both_directions, 300)
{
	struct ferry_peer *peers[] = { self->nodes.to_a, self->nodes.to_b };
	struct ferry_op *sends[48], *receives[ARRAY_SIZE(sends)];
	size_t bytes = 256 * KIB - PAGE;
	char *into[ARRAY_SIZE(sends)];

	for (unsigned int i = 0; i < ARRAY_SIZE(sends); i++) {
		into[i] = pattern_new(bytes, 0);
		receives[i] = post_recv(peers[i % 2], "k", VECTOR(into[i], bytes), NULL);
	}
	for (unsigned int i = 0; i < ARRAY_SIZE(sends); i++)
		sends[i] = post_send(peers[1 - i % 2], "k",
				     VECTOR(pattern_new(bytes, 1 + i), bytes), NULL);
	for (unsigned int i = 0; i < ARRAY_SIZE(sends); i++) {
		ASSERT_OK(outcome(receives[i]));
		ASSERT_OK(outcome(sends[i]));
		EXPECT_TRUE(pattern_holds(into[i], bytes, 1 + i));
	}
	EXPECT_IDLE_WITHIN_HALF();
}

TEST_F(limited, a_refused_pin_evicts_as_much_as_it_needs)
{
	char *idle = map_pattern(4 * MIB, 0), *wanted = map_pattern(5 * MIB, 0);

	/* A send that is cancelled leaves an entry that no peer has mapped. */
	for (size_t i = 0; i < 4; i++)
		ferry_op_release(
			post_send(self->nodes.to_b, "k", VECTOR(idle + i * MIB, MIB), NULL));
	ASSERT_EQ(4 * MIB, holdings().bytes);
	ASSERT_OK(ferry_register(HOST, wanted, 4 * MIB, &last));
	EXPECT_EQ(0, COUNTED(CACHE_EVICTIONS));

	ASSERT_OK(ferry_register(HOST, wanted + 4 * MIB, MIB, &last));
	EXPECT_TRUE(query(wanted + 4 * MIB).held_by_module);
	EXPECT_EQ(1, COUNTED(CACHE_EVICTIONS));
	EXPECT_EQ(FERRY_MEMORY_UNKNOWN, query(idle).kind);

	/* This could never fit, so it is no reason to evict. */
	ASSERT_OK(ferry_register(HOST, map_pattern(LIMIT + PAGE, 0), LIMIT + PAGE, &last));
	EXPECT_EQ(1, COUNTED(CACHE_EVICTIONS));
}

TEST_F(limited, a_registration_of_most_of_the_limit_is_pinned_again_after_a_change)
{
	char *data = map_pattern(6 * MIB, 0);

	ASSERT_OK(ferry_register(HOST, data, 6 * MIB, &last));
	ASSERT_EQ(0, madvise(data, PAGE, MADV_DONTNEED));
	ferry_op_release(post_send(self->nodes.to_b, "k", VECTOR(data, MIB), NULL));
	EXPECT_TRUE(query(data).held_by_module);
	EXPECT_EQ(2, COUNTED(PINS));
}

/* It has CAP_IPC_LOCK in its own user namespace, where the kernel does not look. */
TEST(the_root_of_a_rootless_container_is_limited_too)
{
	struct nodes nodes = { 0 };

	NEEDS_MODULE();
	NEEDS_ROOT();
	NEEDS_TRANSPORT(FERRY_TRANSPORT_VERBS);
	ASSERT_TRUE(set_limit(RLIMIT_MEMLOCK, LIMIT));
	ASSERT_TRUE(become_root_of_user_namespace());
	ASSERT_OK(nodes_open(&nodes, NODE_OPTIONS(.transport = FERRY_TRANSPORT_VERBS)));
	EXPECT_EQ(FERRY_PATH_VERBS_STAGED, move_pattern(&nodes, LIMIT)) TH_LOG("%s", last.message);
	nodes_close(&nodes);
}

TEST_HARNESS_MAIN
