// SPDX-License-Identifier: GPL-2.0-only
/* Choosing the kind of stores for a buffer that another CPU reads, from made-up timings. */
#include "base/handover.h"

#include "support/node/tensors.h"

#include <kselftest_harness.h>

#define COPIES 640

static unsigned int count_streamed(struct ferry_handover *handover, uint64_t cached_ns,
				   uint64_t streamed_ns)
{
	unsigned int count = 0;

	for (unsigned int i = 0; i < COPIES; i++) {
		bool streamed = ferry_handover_choose(handover);

		ferry_handover_record(handover, streamed, streamed ? streamed_ns : cached_ns);
		count += streamed;
	}
	return count;
}

TEST(the_choice_follows_the_cpus_as_they_part_and_meet)
{
	struct ferry_handover handover = { 0 };

	EXPECT_LT(count_streamed(&handover, 70000, 100000), COPIES / 20);
	EXPECT_GT(count_streamed(&handover, 220000, 100000), COPIES * 19 / 20);
	EXPECT_LT(count_streamed(&handover, 70000, 100000), COPIES / 8);
}

TEST(one_interrupted_copy_changes_nothing)
{
	struct ferry_handover handover = { 0 };

	count_streamed(&handover, 70000, 100000);
	ferry_handover_record(&handover, false, 4 * NS_PER_MS);
	EXPECT_LT(count_streamed(&handover, 70000, 100000), COPIES / 20);
}

TEST(either_kind_copies_exactly_its_bytes)
{
	const size_t bytes = 64 * KIB + 77;
	char *from = pattern_new(bytes, 1), *to = pattern_new(bytes + 64, 0);
	struct ferry_handover handover = { 0 };

	for (size_t at = 0; at < 64; at++) {
		pattern_fill(to, bytes + 64, 0);
		ferry_handover_copy(&handover, to + at, from, bytes);
		ASSERT_TRUE(pattern_holds(to + at, bytes, 1));
		ASSERT_TRUE(pattern_holds(to, at, 0) && pattern_holds(to + at + bytes, 64 - at, 0));
	}
	EXPECT_TRUE(handover.ns_per_mib[false] && handover.ns_per_mib[true]);
}

TEST_HARNESS_MAIN
