// SPDX-License-Identifier: GPL-2.0-only
/*
 * GPU memory on its way to a NIC: the stand-in libcuda exports a udmabuf, the module holds it, and
 * the stand-in libibverbs moves bytes through the descriptor that it is given.
 */
#include "support/memory/gpu.h"

#include <kselftest_harness.h>

#if FERRY_WITH_VERBS
#include <sys/resource.h>

#include "support/node/gpu_memory.h"
#include "support/verbs/ends.h"

#define BYTES (2 * GPU_PAGE)
#define ALL_DMABUFS "/sys/kernel/debug/dma_buf/bufinfo"

FIXTURE(dmabuf)
{
	struct gpu gpu;
	struct standin_device *nic;
	struct nodes nodes;
	void *host;
};

FIXTURE_SETUP(dmabuf)
{
	NEEDS_MODULE();
	NEEDS_ROOT();
	NEEDS(!access("/dev/udmabuf", F_OK), "path:/dev/udmabuf: a dma-buf exporter");
	NEEDS(!access(ALL_DMABUFS, F_OK), "path:" ALL_DMABUFS ": to count dma-bufs");
	GPU_SETUP(&self->gpu);
	self->nic = &use_standin(1)->devices[0];
	self->nic->takes_dmabuf = true;
	ASSERT_OK(nodes_open(&self->nodes, NODE_OPTIONS(.transport = FERRY_TRANSPORT_VERBS)));
	ASSERT_OK(ferry_alloc(HOST, BYTES, &self->host, &last));
	counters_mark();
}

FIXTURE_TEARDOWN(dmabuf)
{
	nodes_close(&self->nodes);
}

/* On the whole machine. While there is one, the module's and the NIC's are the same. */
static long dmabufs(void)
{
	FILE *list = fopen(ALL_DMABUFS, "re");
	char line[256];
	long count = -1;

	if (!list)
		return -1;
	while (fgets(line, sizeof(line), list))
		if (strstr(line, " objects, "))
			count = strtol(line + strlen("Total "), NULL, 10);
	fclose(list);
	return count;
}

/* Each gives the path on which the pattern has arrived, or 0. */
static enum ferry_path write_gpu(FIXTURE_DATA(dmabuf) * self, void *data, size_t bytes,
				 unsigned int seed)
{
	struct ferry_result result;

	pattern_fill(self->host, bytes, seed);
	result = move_tensor(&self->nodes, VECTOR(self->host, bytes), VECTOR_ON(GPU, data, bytes),
			     0);
	return gpu_holds(&self->gpu, data, bytes, seed) ? result.path : 0;
}

static enum ferry_path read_gpu(FIXTURE_DATA(dmabuf) * self, void *data, size_t bytes,
				unsigned int seed)
{
	struct ferry_result result;

	pattern_fill(self->host, bytes, 0);
	result = move_tensor(&self->nodes, VECTOR_ON(GPU, data, bytes), VECTOR(self->host, bytes),
			     0);
	return pattern_holds(self->host, bytes, seed) ? result.path : 0;
}

#define EXPECT_ONE_DMABUF(length)                                   \
	do {                                                        \
		EXPECT_EQ(1, dmabufs());                            \
		EXPECT_EQ(1, holdings().count);                     \
		EXPECT_EQ(FERRY_HELD_DMABUF, holdings().last.kind); \
		EXPECT_EQ(length, holdings().bytes);                \
	} while (0)

#define EXPECT_NO_DMABUF() EXPECT_TRUE(in_time(!dmabufs() && !holdings().count))

TEST_F(dmabuf, an_allocation_reaches_the_nic_through_the_module_and_goes_on_free)
{
	void *data;

	ASSERT_OK(ferry_alloc(GPU, BYTES, &data, &last));
	for (unsigned int seed = 1; seed <= 2; seed++) {
		EXPECT_EQ(FERRY_PATH_VERBS, write_gpu(self, data, BYTES, seed))
		TH_LOG("%s", last.message);
		EXPECT_EQ(FERRY_PATH_VERBS, read_gpu(self, data, BYTES, seed));
	}
	EXPECT_EQ(0, COUNTED(COPIES));
	EXPECT_EQ(1, self->nic->dmabuf_registrations);
	EXPECT_TRUE(query(data).held_by_module);
	EXPECT_ONE_DMABUF(BYTES);

	ferry_free(data);
	EXPECT_NO_DMABUF();
}

TEST_F(dmabuf, a_registration_is_held_at_once_from_the_page_where_it_starts)
{
	char *data = gpu_new(&self->gpu, BYTES, 0) + PAGE + 100;

	ASSERT_OK(ferry_register(GPU, data, GPU_PAGE, &last));
	EXPECT_TRUE(query(data).held_by_module);
	EXPECT_EQ(FERRY_PATH_VERBS, write_gpu(self, data, GPU_PAGE, 1));
	EXPECT_TRUE(gpu_holds(&self->gpu, data - 100, 100, 0));
	EXPECT_ONE_DMABUF(GPU_PAGE + PAGE);

	ASSERT_OK(ferry_deregister(data, &last));
	EXPECT_NO_DMABUF();
}

TEST_F(dmabuf, a_reused_address_gets_a_new_dmabuf_and_freed_memory_is_let_go)
{
	char *data = gpu_new(&self->gpu, BYTES, 1);

	EXPECT_EQ(FERRY_PATH_VERBS, read_gpu(self, data, BYTES, 1));
	ferry_gpu_free(self->gpu.executor, data);
	ASSERT_EQ(data, gpu_new(&self->gpu, BYTES, 2));
	EXPECT_EQ(FERRY_PATH_VERBS, read_gpu(self, data, BYTES, 2));
	EXPECT_EQ(2, COUNTED(CACHE_MISSES));
	EXPECT_EQ(2, self->nic->dmabuf_registrations);
	EXPECT_TRUE(in_time(dmabufs() == 1));
	EXPECT_ONE_DMABUF(BYTES);

	ASSERT_OK(CONFIGURE_CACHE(.idle_timeout_ns = FERRY_FOREVER));
	ferry_gpu_free(self->gpu.executor, data);
	EXPECT_NO_DMABUF();
}

TEST_F(dmabuf, vmm_segments_are_registered_once_and_again_after_a_remap)
{
	struct memory memory = memory_new(VMM, 2 * SEGMENT);
	char *across = memory.data + SEGMENT - GPU_PAGE - 3;

	for (unsigned int round = 0; round < 3; round++) {
		EXPECT_EQ(FERRY_PATH_VERBS, write_gpu(self, across, BYTES, round + 1));
		EXPECT_EQ(FERRY_PATH_VERBS, read_gpu(self, across, BYTES, round + 1));
		EXPECT_EQ(round + 1, self->nic->dmabuf_registrations);
		ASSERT_OK(ferry_vmm_unmap(executor(), memory.buffer, round % 2 * SEGMENT, &last));
		ASSERT_TRUE(segment_map(memory.buffer, round % 2 * SEGMENT, SEGMENT));
	}
	EXPECT_NO_DMABUF();
}

TEST_F(dmabuf, a_child_keeps_none_alive)
{
	struct remote child;
	void *data;

	data = gpu_new(&self->gpu, BYTES, 0);
	ASSERT_OK(ferry_register(GPU, data, BYTES, &last));
	child = (struct remote){ fork() };
	if (!child.pid)
		_exit(pause());
	EXPECT_EQ(FERRY_OK, ferry_deregister(data, &last));
	EXPECT_NO_DMABUF();
	remote_end(&child);
}

TEST_F(dmabuf, with_no_descriptor_to_spare_the_tensor_is_staged)
{
	size_t limit = 2 * open_descriptors() + 20;
	char *data = gpu_new(&self->gpu, BYTES, 1);
	void *other;

	ASSERT_TRUE(set_limit(RLIMIT_NOFILE, limit));
	for (size_t i = 0; i < limit / 2; i++)
		ASSERT_OK(ferry_alloc(HOST, 2 * PAGE, &other, &last));
	EXPECT_EQ(FERRY_PATH_VERBS_STAGED, read_gpu(self, data, BYTES, 1))
	TH_LOG("%s", last.message);
	EXPECT_EQ(0, dmabufs());
}

#else

TEST(dmabuf)
{
	SKIP(return, "needs verbs-build: built with VERBS=0");
}

#endif

TEST_HARNESS_MAIN
