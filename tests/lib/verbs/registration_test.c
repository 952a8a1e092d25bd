// SPDX-License-Identifier: GPL-2.0-only
/* Registering host and GPU memory with the stand-in's NICs. */
#include <fcntl.h>
#include <ferry/counters.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "../../standins/cuda/standin.h"
#include "support/node/nodes.h"
#include "support/verbs/ends.h"

#include <kselftest_harness.h>

#define GPU_BYTES (1 * MIB)
#define TENSOR_BYTES (3 * MIB + 100)
#define GPU_OFFSET 256 /* of the region in its page */

static bool peermem_loaded;

/* The library asks sysfs whether nvidia-peermem is loaded, and gets this answer. */
int access(const char *name, int type)
{
	if (!strstr(name, "peermem") && !strstr(name, "memory_peers"))
		return syscall(SYS_faccessat, AT_FDCWD, name, type);
	return peermem_loaded ? 0 : -1;
}

FIXTURE(memory)
{
	struct standin *standin;
	struct ends ends, others;
	struct buffer host, gpu;
	char *gpu_bytes; /* as only the NIC and the test can see them */
	struct ferry_status why;
};

FIXTURE_SETUP(memory)
{
	const struct ferry_device cuda = { FERRY_PLATFORM_CUDA };
	int dmabuf = memfd_create("gpu", MFD_CLOEXEC);
	struct standin *standin = use_standin(2);

	ASSERT_EQ(0, ftruncate(dmabuf, GPU_BYTES));
	self->standin = standin;
	standin->gpu_base = mmap(NULL, GPU_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	standin->gpu_bytes = GPU_BYTES;
	self->gpu_bytes = mmap(NULL, GPU_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, dmabuf, 0);
	self->gpu_bytes += GPU_OFFSET;
	self->gpu = (struct buffer){ standin->gpu_base + GPU_OFFSET, GPU_BYTES - GPU_OFFSET };
	ASSERT_EQ(FERRY_OK, ferry_region_get_once(self->gpu.data, self->gpu.bytes, cuda,
						  &self->gpu.region, NULL));
	self->gpu.region->dmabuf = dmabuf;
	self->host = buffer_new(self->gpu.bytes, 5);
}

FIXTURE_TEARDOWN(memory)
{
	/* The last link takes the registrations with it, though their regions live on. */
	ends_close(&self->ends);
	ends_close(&self->others);
	EXPECT_EQ(0, self->standin->live_objects);
	buffer_free(&self->host);
	ferry_region_put(self->gpu.region);
}

#define CONNECT(ends) ASSERT_EQ(FERRY_OK, ends_connect(ends, ENDS_PATIENCE_NS))

static enum ferry_code register_with(FIXTURE_DATA(memory) * self, struct ferry_link *link,
				     const struct buffer *buffer, bool destination)
{
	void *registration;

	return link->ops->register_region(link, buffer->region, destination, &registration,
					  &self->why);
}

static bool move(FIXTURE_DATA(memory) * self, const struct buffer *from, const struct buffer *to,
		 size_t bytes)
{
	struct ferry_write write;

	if (ends_prepare_write(&self->ends, from, to, &write, &self->why))
		return false;
	write.bytes = bytes;
	self->ends.links[0]->ops->write(self->ends.links[0], &write);
	return ends_await(&self->ends, write.done) && write.issued;
}

static uint64_t registrations(void)
{
	return ferry_counter_read(FERRY_COUNTER_REGISTRATIONS);
}

TEST_F(memory, a_region_is_registered_once_for_each_nic_whatever_the_peer)
{
	setenv("RDMA_DEVICE", "ib0", 1);
	CONNECT(&self->ends);
	unsetenv("RDMA_DEVICE");
	CONNECT(&self->others);
	EXPECT_EQ(1, self->standin->devices[0].opened);
	EXPECT_EQ(0, registrations());

	EXPECT_EQ(FERRY_OK, register_with(self, self->ends.links[0], &self->host, true));
	EXPECT_EQ(FERRY_OK, register_with(self, self->ends.links[1], &self->host, true));
	EXPECT_EQ(1, registrations());
	EXPECT_EQ(FERRY_OK, register_with(self, self->others.links[0], &self->host, true));
	EXPECT_EQ(2, registrations());

	ends_sever(&self->others, 1);
	EXPECT_EQ(FERRY_OK, register_with(self, self->others.links[1], &self->host, false));
	EXPECT_EQ(2, registrations());
}

TEST_F(memory, a_source_gets_no_access_but_reading_here)
{
	const struct standin_device *device = self->standin->devices;

	CONNECT(&self->ends);
	EXPECT_EQ(FERRY_OK, register_with(self, self->ends.links[0], &self->host, false));
	EXPECT_EQ(IBV_ACCESS_RELAXED_ORDERING, device->last_access);
	EXPECT_EQ(FERRY_OK, register_with(self, self->ends.links[0], &self->host, true));
	EXPECT_EQ(IBV_ACCESS_RELAXED_ORDERING | IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE |
			  IBV_ACCESS_REMOTE_READ,
		  device->last_access);
}

TEST_F(memory, too_little_lockable_memory_leaves_nothing_locked)
{
	struct rlimit limit = { 64 * KIB, 64 * KIB };
	size_t locked;

	CONNECT(&self->ends);
	locked = self->standin->locked_bytes;
	self->standin->lockable_bytes = locked + self->host.bytes;
	ASSERT_EQ(0, setrlimit(RLIMIT_MEMLOCK, &limit));
	EXPECT_EQ(FERRY_RESOURCE_EXHAUSTED,
		  register_with(self, self->ends.links[0], &self->host, true));
	EXPECT_TRUE(strstr(self->why.message, "with ib1") &&
		    strstr(self->why.message, "ulimit -l"));
	EXPECT_EQ(locked, self->standin->locked_bytes);
	EXPECT_EQ(0, registrations());

	self->standin->lockable_bytes = 0;
	EXPECT_EQ(FERRY_OK, register_with(self, self->ends.links[0], &self->host, true));
}

/* The GPU's addresses fault, so inlining the eight bytes would crash. */
static void expect_gpu_round_trip(struct __test_metadata *_metadata, FIXTURE_DATA(memory) * self)
{
	CONNECT(&self->ends);
	ASSERT_TRUE(move(self, &self->host, &self->gpu, self->gpu.bytes))
	TH_LOG("%s", self->why.message);
	EXPECT_EQ(0, memcmp(self->host.data, self->gpu_bytes, self->gpu.bytes));
	memcpy(self->gpu_bytes, "from GPU", 8);
	ASSERT_TRUE(move(self, &self->gpu, &self->host, 8));
	EXPECT_EQ(0, memcmp(self->host.data, "from GPU", 8));
}

TEST_F(memory, a_gpu_goes_by_dmabuf_where_the_nic_can_and_else_by_peermem)
{
	self->standin->devices[0].takes_dmabuf = true;
	self->standin->peermem_alias = self->gpu_bytes - GPU_OFFSET;
	peermem_loaded = true;
	expect_gpu_round_trip(_metadata, self);
	EXPECT_EQ(1, self->standin->devices[0].dmabuf_registrations);
	EXPECT_EQ(0, self->standin->devices[1].dmabuf_registrations);
}

TEST_F(memory, dmabuf_needs_no_peermem)
{
	self->standin->devices[0].takes_dmabuf = true;
	self->standin->devices[1].takes_dmabuf = true;
	expect_gpu_round_trip(_metadata, self);
}

TEST_F(memory, a_gpu_that_neither_reaches_is_refused_with_both_reasons)
{
	CONNECT(&self->ends);
	EXPECT_EQ(FERRY_FAILED_PRECONDITION,
		  register_with(self, self->ends.links[0], &self->gpu, false));
	EXPECT_STREQ(
		"ib0 cannot reach GPU memory by dma-buf (its driver cannot register a dma-buf) or by nvidia-peermem (the module is not loaded)",
		self->why.message);
	peermem_loaded = true;
	EXPECT_EQ(FERRY_FAILED_PRECONDITION,
		  register_with(self, self->ends.links[0], &self->gpu, true));
	EXPECT_TRUE(strstr(self->why.message, "Bad address"));
	EXPECT_EQ(0, registrations());
}

/* The same choices as a user meets them: two nodes, and the stand-in for CUDA. */
FIXTURE(gpu)
{
	const struct cuda_standin *cuda;
	struct standin *standin;
	struct nodes nodes;
	char *from, *to; /* two halves of one allocation */
};

FIXTURE_SETUP(gpu)
{
	void *allocation = NULL;

	self->cuda = cuda_standin_select();
	if (!FERRY_WITH_CUDA)
		SKIP(return, "needs cuda-build: built with CUDA=0");
	ASSERT_OK(ferry_alloc(GPU, 2 * TENSOR_BYTES, &allocation, &last));
	self->from = allocation;
	self->to = self->from + TENSOR_BYTES;
	self->standin = use_standin(1);
	self->standin->gpu_base = allocation;
	self->standin->gpu_bytes = 2 * TENSOR_BYTES;
	pattern_fill(self->cuda->reach(self->from, TENSOR_BYTES), TENSOR_BYTES, 9);
}

FIXTURE_TEARDOWN(gpu)
{
	nodes_close(&self->nodes);
	ferry_free(self->from);
}

static void expect_path(struct __test_metadata *_metadata, FIXTURE_DATA(gpu) * self,
			enum ferry_path path, uint32_t copies)
{
	struct ferry_op *receive, *send;

	ASSERT_OK(nodes_open(&self->nodes, NODE_OPTIONS(.transport = FERRY_TRANSPORT_VERBS)));
	receive = post_recv(self->nodes.to_a, "kv", VECTOR_ON(GPU, self->to, TENSOR_BYTES), NULL);
	send = post_send(self->nodes.to_b, "kv", VECTOR_ON(GPU, self->from, TENSOR_BYTES), NULL);
	EXPECT_DONE(send);
	EXPECT_DONE(receive);
	EXPECT_TRUE(pattern_holds(self->cuda->reach(self->to, TENSOR_BYTES), TENSOR_BYTES, 9));
	EXPECT_EQ(path, result_of(receive).path);
	EXPECT_EQ(copies, result_of(receive).copies);
	EXPECT_EQ(path == FERRY_PATH_VERBS, self->cuda->calls("cuFlushGPUDirectRDMAWrites"));
}

TEST_F(gpu, goes_direct_by_dmabuf)
{
	if (access("/dev/udmabuf", F_OK))
		SKIP(return, "needs path:/dev/udmabuf: the stand-in for CUDA exports with it");
	self->standin->devices[0].takes_dmabuf = true;
	expect_path(_metadata, self, FERRY_PATH_VERBS, 0);
	EXPECT_EQ(1, self->standin->devices[0].dmabuf_registrations);
}

TEST_F(gpu, goes_direct_by_peermem_when_cuda_exports_no_dmabuf)
{
	self->standin->devices[0].takes_dmabuf = true;
	self->cuda->fail("cuMemGetHandleForAddressRange", 1, 801);
	self->standin->peermem_alias = self->cuda->reach(self->from, 2 * TENSOR_BYTES);
	peermem_loaded = true;
	expect_path(_metadata, self, FERRY_PATH_VERBS, 0);
	EXPECT_EQ(0, self->standin->devices[0].dmabuf_registrations);
}

TEST_F(gpu, is_staged_with_neither_unless_the_direct_path_is_demanded)
{
	expect_path(_metadata, self, FERRY_PATH_VERBS_STAGED, 2);
	EXPECT_OUTCOME(FERRY_FAILED_PRECONDITION,
		       post_send(self->nodes.to_b, "kv", VECTOR_ON(GPU, self->from, TENSOR_BYTES),
				 OPTIONS(.path = FERRY_PATH_VERBS)));
	EXPECT_TOLD("by nvidia-peermem (the module is not loaded)");
}

TEST_HARNESS_MAIN
