// SPDX-License-Identifier: GPL-2.0-only
/* Ferry's declarations of PMIx's ABI against PMIx's own header. */
#include "cluster/pmix_abi.h"

#if __has_include(<pmix.h>)
#include <pmix.h>
#endif

#include <kselftest_harness.h>

#define EXPECT_SAME_PLACE(theirs, their_field, ours, our_field) \
	EXPECT_EQ(offsetof(theirs, their_field), offsetof(struct ours, our_field))

TEST(layouts_and_constants_agree)
{
#if __has_include(<pmix.h>)
	EXPECT_EQ(sizeof(pmix_proc_t), sizeof(struct ferry_pmix_proc));
	EXPECT_EQ(sizeof(pmix_value_t), sizeof(struct ferry_pmix_value));
	EXPECT_EQ(sizeof(pmix_info_t), sizeof(struct ferry_pmix_info));
	EXPECT_EQ(sizeof(pmix_key_t), sizeof(ferry_pmix_key));
	EXPECT_EQ(sizeof(pmix_data_type_t), sizeof(uint16_t));
	EXPECT_EQ(sizeof(pmix_scope_t), sizeof(uint8_t));
	EXPECT_SAME_PLACE(pmix_proc_t, rank, ferry_pmix_proc, rank);
	EXPECT_SAME_PLACE(pmix_value_t, data, ferry_pmix_value, string);
	EXPECT_SAME_PLACE(pmix_info_t, flags, ferry_pmix_info, flags);
	EXPECT_SAME_PLACE(pmix_info_t, value, ferry_pmix_info, value);

	EXPECT_EQ(PMIX_ERR_NOT_FOUND, FERRY_PMIX_ERR_NOT_FOUND);
	EXPECT_EQ(PMIX_RANK_WILDCARD, FERRY_PMIX_RANK_WILDCARD);
	EXPECT_EQ(PMIX_GLOBAL, FERRY_PMIX_GLOBAL);
	EXPECT_EQ(PMIX_BOOL, FERRY_PMIX_BOOL);
	EXPECT_EQ(PMIX_STRING, FERRY_PMIX_STRING);
	EXPECT_EQ(PMIX_UINT32, FERRY_PMIX_UINT32);
	EXPECT_STREQ(PMIX_JOB_SIZE, FERRY_PMIX_JOB_SIZE);
	EXPECT_STREQ(PMIX_LOCAL_SIZE, FERRY_PMIX_LOCAL_SIZE);
	EXPECT_STREQ(PMIX_LOCAL_PEERS, FERRY_PMIX_LOCAL_PEERS);
	EXPECT_STREQ(PMIX_COLLECT_DATA, FERRY_PMIX_COLLECT_DATA);
	EXPECT_STREQ(PMIX_IMMEDIATE, FERRY_PMIX_IMMEDIATE);
#else
	SKIP(return, "needs path:/usr/share/doc/libpmix-dev: PMIx's header is not installed");
#endif
}

TEST_HARNESS_MAIN
