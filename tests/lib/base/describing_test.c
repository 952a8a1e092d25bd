// SPDX-License-Identifier: GPL-2.0-only
/* Statuses, the log, counters' names, and tensors' descriptions. */
#include "support/node/tensors.h"

#include <dlpack/dlpack.h>
#include <errno.h>
#include <kselftest_harness.h>

#include "base/counters.h"
#include "base/log.h"

TEST(a_status_keeps_its_cause_under_added_context)
{
	struct ferry_cause *cause;

	EXPECT_EQ(FERRY_PERMISSION_DENIED, ferry_fail_errno(&last, EACCES, "opening %s", "%n"));
	ferry_status_prefix(&last, "step %d", 3);
	cause = ferry_cause_keep(&last);
	memset(&last, 0, sizeof(last));
	EXPECT_EQ(FERRY_PERMISSION_DENIED, ferry_cause_tell(cause, &last));
	EXPECT_STREQ("step 3: opening %n: Permission denied", last.message);
	EXPECT_TRUE(last.source == FERRY_SOURCE_SYSTEM && last.native == EACCES);
	EXPECT_STREQ("PERMISSION_DENIED", ferry_code_name(last.code));
	EXPECT_STREQ("UNKNOWN", ferry_code_name(-1));
	ferry_cause_free(cause);
}

TEST(a_long_message_is_cut_between_characters)
{
	ferry_fail(&last, FERRY_INTERNAL, "x");
	for (int i = 0; i < FERRY_STATUS_MESSAGE_SIZE; i++)
		ferry_status_append(&last, "€");
	EXPECT_STREQ("€...", last.message + strlen(last.message) - strlen("€..."));
}

static void keep_line(enum ferry_log_level level, const char *line, void *context)
{
	snprintf(context, 64, "%s", line);
}

TEST(the_log_escapes_what_would_forge_a_line)
{
	char line[64] = "";

	ferry_log_set(FERRY_LOG_WARNING, keep_line, line);
	ferry_log(FERRY_LOG_WARNING, "%s", "a\nb\x1b");
	ferry_log(FERRY_LOG_INFO, "too detailed");
	ferry_log_set(FERRY_LOG_OFF, NULL, NULL);
	EXPECT_STREQ("a\\x0ab\\x1b", line);
}

TEST(every_counter_has_a_name)
{
	for (int counter = 0; counter < FERRY_COUNTERS; counter++)
		EXPECT_NE(NULL, ferry_counter_name(counter));
	EXPECT_EQ(NULL, ferry_counter_name(FERRY_COUNTERS));
}

TEST(sizes_and_names_of_tensors)
{
	static const struct {
		struct ferry_dtype dtype;
		int64_t shape[2];
		size_t bytes;
		const char *text;
	} cases[] = {
		{ { FERRY_DTYPE_BFLOAT, 16 }, { 2, 3 }, 12, "bfloat16[2,3]" },
		{ { FERRY_DTYPE_FLOAT, 32, 4 }, { 1, 1 }, 16, "float32x4[1,1]" },
		{ { FERRY_DTYPE_FLOAT6_E2M3FN, 6, 1 }, { 1, 3 }, 3, "float6_e2m3fn[1,3]" },
		{ { 200, 8, 1 }, { INT64_MAX, 1 }, INT64_MAX, "code200_8[9223372036854775807,1]" },
	};
	struct ferry_tensor tensor = { .rank = 2 };
	char text[64];
	size_t bytes;

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		tensor.dtype = cases[i].dtype;
		tensor.shape = cases[i].shape;
		ASSERT_OK(ferry_tensor_bytes(&tensor, &bytes, &last));
		EXPECT_EQ(cases[i].bytes, bytes);
		EXPECT_STREQ(cases[i].text, ferry_tensor_format(&tensor, text, sizeof(text)));
	}
	EXPECT_STREQ("code", ferry_tensor_format(&tensor, text, 5));
	tensor.shape = (int64_t[]){ INT64_C(1) << 32, INT64_C(1) << 32 };
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, ferry_tensor_bytes(&tensor, &bytes, &last));
	EXPECT_TOLD("larger than 2^63 bytes");
}

TEST(dlpack_goes_both_ways_without_a_copy)
{
	int64_t shape[] = { 2, 3 }, strides[] = { 3, 1 };
	char data[64];
	DLTensor in = { data, { kDLCUDA, 1 }, 2, { kDLBfloat, 16, 1 }, shape, strides, 8 }, out;
	struct ferry_tensor tensor;

	ASSERT_OK(ferry_tensor_from_dlpack(&in, &tensor, &last));
	EXPECT_TRUE(tensor.device.platform == FERRY_PLATFORM_CUDA &&
		    tensor.dtype.code == FERRY_DTYPE_BFLOAT);
	ASSERT_OK(ferry_tensor_to_dlpack(&tensor, &out, &last));
	EXPECT_TRUE(out.data == data + 8 && !out.byte_offset && out.shape == shape &&
		    out.strides == strides);
	EXPECT_TRUE(out.device.device_type == kDLCUDA && out.device.device_id == 1 &&
		    out.ndim == 2);
	EXPECT_EQ(0, memcmp(&in.dtype, &out.dtype, sizeof(in.dtype)));
	in.device.device_type = kDLVulkan;
	EXPECT_EQ(FERRY_UNIMPLEMENTED, ferry_tensor_from_dlpack(&in, &tensor, &last));
}

TEST_HARNESS_MAIN
