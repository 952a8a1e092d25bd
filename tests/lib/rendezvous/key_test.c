// SPDX-License-Identifier: GPL-2.0-only
/* Five-part keys. */
#include "support/node/tensors.h"

#include <kselftest_harness.h>

#define CPU "/job:mnist/replica:1/task:2/CPU:0"
#define CARD "/job:mnist/replica:1/task:2/device:GPU:0"
#define KEY CPU ";0000000000001ed2;" CARD ";var0;3:-1"

TEST(parts_make_a_key_and_come_back)
{
	struct ferry_key_parts parts = { CPU, 7890, CARD, "var0", 3, -1 }, parsed;
	char key[sizeof(KEY)], storage[sizeof(KEY)];

	ASSERT_OK(ferry_key_make(&parts, key, sizeof(key), &last));
	EXPECT_STREQ(KEY, key);
	ASSERT_OK(ferry_key_parse(key, &parsed, storage, sizeof(storage), &last));
	EXPECT_STREQ(CPU, parsed.source);
	EXPECT_STREQ(CARD, parsed.destination);
	EXPECT_STREQ("var0", parsed.name);
	EXPECT_TRUE(parsed.incarnation == 7890 && parsed.frame == 3 && parsed.iteration == -1);

	EXPECT_EQ(FERRY_OUT_OF_RANGE, ferry_key_make(&parts, key, sizeof(key) - 1, &last));
	EXPECT_EQ(FERRY_OUT_OF_RANGE,
		  ferry_key_parse(key, &parsed, storage, sizeof(key) - 1, &last));
	parts.name = "a;b";
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, ferry_key_make(&parts, key, sizeof(key), &last));
}

TEST(malformed_keys_are_refused_with_the_reason)
{
	static const struct {
		const char *key, *reason;
	} cases[] = {
		{ "foo;bar;baz", "five parts" },
		{ CPU ";" CARD ";var0;0:0", "five parts" },
		{ KEY ";" KEY, "five parts" },
		{ KEY ";", "five parts" },
		{ "/job:mnist/cpu:0;1;" CARD ";var0;0:0",
		  "\"/job:mnist/cpu:0\" is not a device name" },
		{ CPU ";1;" CARD "x;var0;0:0", "is not a device name" },
		{ CPU ";1;" CARD ";;0:0", "name is empty" },
		{ CPU ";0x1;" CARD ";var0;0:0", "hexadecimal" },
		{ CPU ";10000000000000000;" CARD ";var0;0:0", "64 bits" },
		{ CPU ";1;" CARD ";var0;0", "FRAME:ITERATION" },
	};
	struct ferry_key_parts parts;
	char storage[512];

	for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
		EXPECT_EQ(FERRY_INVALID_ARGUMENT,
			  ferry_key_parse(cases[i].key, &parts, storage, sizeof(storage), &last));
		EXPECT_TOLD(cases[i].reason);
	}
}

TEST_HARNESS_MAIN
