// SPDX-License-Identifier: GPL-2.0-only
/* GPU memory in the memory layer, on the stand-in libcuda. It needs no module. */
#include "support/memory/gpu.h"

#include <kselftest_harness.h>

#define BYTES (2 * GPU_PAGE)

FIXTURE(gpu)
{
	struct gpu gpu;
	struct nodes nodes;
};

FIXTURE_SETUP(gpu)
{
	GPU_SETUP(&self->gpu);
	ASSERT_OK(nodes_open(&self->nodes, NODE_OPTIONS(.transport = FERRY_TRANSPORT_TCP,
							.flags = FERRY_NODE_MAP_GPU)));
	counters_mark();
}

FIXTURE_TEARDOWN(gpu)
{
	nodes_close(&self->nodes);
}

static bool sends_pattern(FIXTURE_DATA(gpu) * self, void *data, size_t bytes, unsigned int seed)
{
	void *into = pattern_new(bytes, 0);

	return move_tensor(&self->nodes, VECTOR_ON(GPU, data, bytes), VECTOR(into, bytes), 0)
		       .bytes &&
	       pattern_holds(into, bytes, seed);
}

TEST_F(gpu, an_allocation_is_known_until_it_is_freed)
{
	size_t live = self->gpu.standin->live();
	struct ferry_memory_info info;
	char *data;

	ASSERT_OK(ferry_alloc(GPU, BYTES, (void **)&data, &last));
	info = query(data + 1);
	EXPECT_EQ(FERRY_MEMORY_ALLOCATED, info.kind);
	EXPECT_EQ(FERRY_PLATFORM_CUDA, info.device.platform);
	EXPECT_EQ(data, info.base);
	ferry_free(data);
	EXPECT_EQ(FERRY_MEMORY_UNKNOWN, query(data).kind);
	EXPECT_EQ(FERRY_RESOURCE_EXHAUSTED,
		  ferry_alloc(GPU, (size_t)1 << 46, (void **)&data, &last));
	EXPECT_TOLD("OUT_OF_MEMORY");
	EXPECT_EQ(live, self->gpu.standin->live());
}

TEST_F(gpu, a_registration_must_lie_in_one_allocation_of_its_device)
{
	const struct ferry_device other = { FERRY_PLATFORM_CUDA, 1 };
	char *data = gpu_new(&self->gpu, BYTES, 0);

	EXPECT_EQ(FERRY_INVALID_ARGUMENT, ferry_register(GPU, data + 1, BYTES, &last));
	EXPECT_TOLD("run past their allocation");
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, ferry_register(other, data, BYTES, &last));
	EXPECT_TOLD("is on cuda:0, not on cuda:1");
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, ferry_register(HOST, data, BYTES, &last));
	EXPECT_TOLD("is on cuda:0, not on the host");
	EXPECT_EQ(FERRY_INVALID_ARGUMENT, ferry_register(GPU, &last, 1, &last));
	EXPECT_TOLD("is not GPU memory");
	ASSERT_OK(ferry_register(GPU, data, BYTES, &last));
	EXPECT_EQ(FERRY_MEMORY_REGISTERED, query(data).kind);
	ASSERT_OK(ferry_deregister(data, &last));
}

TEST_F(gpu, an_entry_serves_its_whole_allocation_and_not_the_next_at_its_address)
{
	char *data = gpu_new(&self->gpu, BYTES, 1);

	EXPECT_TRUE(sends_pattern(self, data, GPU_PAGE, 1));
	EXPECT_TRUE(sends_pattern(self, data, BYTES, 1));
	EXPECT_EQ(1, COUNTED(CACHE_MISSES));
	EXPECT_EQ(1, COUNTED(CACHE_HITS));

	ferry_gpu_free(self->gpu.executor, data);
	ASSERT_EQ(data, gpu_new(&self->gpu, BYTES, 2));
	EXPECT_EQ(FERRY_MEMORY_UNKNOWN, query(data).kind);
	EXPECT_TRUE(sends_pattern(self, data, BYTES, 2));
	EXPECT_EQ(2, COUNTED(CACHE_MISSES));
	EXPECT_EQ(1, COUNTED(CACHE_INVALIDATIONS));
}

TEST_F(gpu, a_tensor_is_cached_beside_a_registration_in_its_allocation)
{
	char *data = gpu_new(&self->gpu, BYTES, 1);

	ASSERT_OK(ferry_register(GPU, data + GPU_PAGE, GPU_PAGE, &last));
	EXPECT_TRUE(sends_pattern(self, data, GPU_PAGE, 1));
	EXPECT_TRUE(sends_pattern(self, data, GPU_PAGE, 1));
	EXPECT_EQ(1, COUNTED(CACHE_MISSES));
	EXPECT_EQ(GPU_PAGE, query(data).bytes);
}

static int find_nothing(void *data)
{
	return query(data).kind != FERRY_MEMORY_UNKNOWN;
}

TEST_F(gpu, a_child_forgets_gpu_memory)
{
	void *data;

	ASSERT_OK(ferry_alloc(GPU, BYTES, &data, &last));
	EXPECT_EQ(0, in_child(find_nothing, data));
	EXPECT_EQ(FERRY_MEMORY_ALLOCATED, query(data).kind);
}

TEST_F(gpu, with_no_driver_to_map_it_a_small_tensor_is_copied)
{
	char *data = gpu_new(&self->gpu, BYTES, 0);

	EXPECT_EQ(FERRY_PATH_INLINE, move_tensor(&self->nodes, VECTOR(pattern_new(100, 1), 100),
						 VECTOR_ON(GPU, data, 100), 0)
					     .path);
	EXPECT_TRUE(gpu_holds(&self->gpu, data, 100, 1));
}

TEST_HARNESS_MAIN
