// SPDX-License-Identifier: GPL-2.0-only
/* A checksum depends on a tensor's elements, and not on where or how they lie. */
#include "copy/checksum.h"

#include "support/node/gpus.h"

static uint64_t checksum_of(const struct ferry_tensor *tensor, uint64_t seed)
{
	struct ferry_checksum checksum = { 0 };
	uint64_t sum = 0;

	if (ferry_checksum_add(&checksum, tensor, seed, &last) ||
	    ferry_checksum_end(&checksum, &sum, &last)) {
		fprintf(stderr, "# %s\n", last.message);
		abort();
	}
	return sum;
}

TEST(any_changed_byte_is_noticed)
{
	unsigned char *data = pattern_new(67, 1);
	uint64_t sum = checksum_of(VECTOR(data, 67), 5);

	for (size_t at = 0; at < 67; at++) {
		for (unsigned int flipped = 1; flipped < 256; flipped++) {
			data[at] ^= flipped;
			ASSERT_NE(sum, checksum_of(VECTOR(data, 67), 5));
			data[at] ^= flipped;
		}
	}
	EXPECT_EQ(sum, checksum_of(VECTOR(data, 67), 5));
}

TEST(so_are_words_in_another_order_or_place)
{
	uint64_t words[] = { 1, 2 }, swapped[] = { 2, 1 }, zeros[2] = { 0 };

	EXPECT_NE(checksum_of(VECTOR(words, 16), 0), checksum_of(VECTOR(swapped, 16), 0));
	EXPECT_NE(checksum_of(VECTOR(words, 16), 0), checksum_of(VECTOR(words, 16), 1));
	EXPECT_NE(checksum_of(VECTOR(zeros, 16), 1), checksum_of(VECTOR(zeros, 8), 1));
}

/* The largest has more words than the kernel has threads. */
TEST_F(gpus, every_size_and_alignment_gives_the_hosts)
{
	static const size_t sizes[] = {
		0, 1, 7, 8, 9, 255, 2047, 2048, 2049, 70001, 2 * MIB + 4099
	};
	char *host = pattern_new(3 * MIB, 1), *gpu = memory_new(FERRY_GPU, 3 * MIB).data;

	ASSERT_TRUE(gpu && fill(FERRY_GPU, gpu, 3 * MIB, 1));
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		for (size_t start = 0; start <= 8; start += sizes[i] < MIB ? 1 : 5) {
			uint64_t seed = UINT64_MAX - start;

			ASSERT_EQ(checksum_of(VECTOR(host + start, sizes[i]), seed),
				  checksum_of(VECTOR_ON(GPU, gpu + start, sizes[i]), seed))
			TH_LOG("%zu bytes from %zu", sizes[i], start);
		}
	}
}

TEST_F(gpus, strides_do_not_matter)
{
	static const int64_t shape[] = { 5, 33, 17 };
	static const int64_t strides[][3] = {
		{ 1, 5, 165 }, { 700, 21, 1 }, { -700, 1, -35 }, { 0, 2, 70 }
	};
	const size_t bytes = 32 * KIB, middle = bytes / 4;
	uint16_t *host = pattern_new(bytes, 1), *gpu = (void *)memory_new(FERRY_GPU, bytes).data;
	uint16_t dense[5 * 33 * 17];

	ASSERT_TRUE(gpu && fill(FERRY_GPU, gpu, bytes, 1));
	for (size_t i = 0; i < ARRAY_SIZE(strides); i++) {
		struct ferry_tensor view = {
			host + middle, HOST, { FERRY_DTYPE_UINT, 16, 1 }, 3, shape, strides[i]
		};
		uint64_t expected;

		for (int64_t at = 0; at < ARRAY_SIZE(dense); at++)
			dense[at] = host[middle + at / 17 / 33 * strides[i][0] +
					 at / 17 % 33 * strides[i][1] + at % 17 * strides[i][2]];
		expected = checksum_of(VECTOR(dense, sizeof(dense)), 3);
		EXPECT_EQ(expected, checksum_of(&view, 3));
		view.data = gpu + middle;
		view.device = GPU;
		EXPECT_EQ(expected, checksum_of(&view, 3));
	}
}

/* Those that are not aligned take turns in one buffer, which grows meanwhile. */
TEST_F(gpus, tensors_on_both_devices_add_up)
{
	static const size_t sizes[] = { 100, 5000, MIB + 1, 33, 4096 };
	char *host = pattern_new(2 * MIB, 1), *gpu = memory_new(FERRY_GPU, 2 * MIB).data;
	struct ferry_checksum checksum = { 0 };
	uint64_t expected = 0, sum;

	ASSERT_TRUE(gpu && fill(FERRY_GPU, gpu, 2 * MIB, 1));
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		expected += 2 * checksum_of(VECTOR(host + i, sizes[i]), i);
		ASSERT_OK(
			ferry_checksum_add(&checksum, VECTOR_ON(GPU, gpu + i, sizes[i]), i, &last));
		ASSERT_OK(ferry_checksum_add(&checksum, VECTOR(host + i, sizes[i]), i, &last));
	}
	ASSERT_OK(ferry_checksum_end(&checksum, &sum, &last));
	EXPECT_EQ(expected, sum);
}

TEST_HARNESS_MAIN
