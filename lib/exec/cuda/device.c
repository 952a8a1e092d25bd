// SPDX-License-Identifier: MIT
/* GPUs: their description, their primary context, and access between them. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "dso/nvidia.h"
#include "exec/cuda/driver.h"

#define NUMBER(attribute, field)                                                           \
	{                                                                                  \
		CU_DEVICE_ATTRIBUTE_##attribute, offsetof(struct ferry_device_info, field) \
	}
#define FEATURE(attribute, feature)                                         \
	{                                                                   \
		CU_DEVICE_ATTRIBUTE_##attribute, 0, FERRY_FEATURE_##feature \
	}

static const struct {
	CUdevice_attribute attribute;
	size_t offset;
	uint64_t feature;
} attributes[] = {
	NUMBER(MULTIPROCESSOR_COUNT, multiprocessors),
	NUMBER(CLOCK_RATE, clock_khz),
	NUMBER(MEMORY_CLOCK_RATE, memory_clock_khz),
	NUMBER(GLOBAL_MEMORY_BUS_WIDTH, memory_bus_bits),
	NUMBER(L2_CACHE_SIZE, l2_cache_bytes),
	NUMBER(MAX_GRID_DIM_X, max_grid.x),
	NUMBER(MAX_GRID_DIM_Y, max_grid.y),
	NUMBER(MAX_GRID_DIM_Z, max_grid.z),
	NUMBER(MAX_BLOCK_DIM_X, max_block.x),
	NUMBER(MAX_BLOCK_DIM_Y, max_block.y),
	NUMBER(MAX_BLOCK_DIM_Z, max_block.z),
	NUMBER(MAX_THREADS_PER_BLOCK, threads_per_block),
	NUMBER(MAX_THREADS_PER_MULTIPROCESSOR, threads_per_multiprocessor),
	NUMBER(WARP_SIZE, threads_per_warp),
	NUMBER(MAX_BLOCKS_PER_MULTIPROCESSOR, blocks_per_multiprocessor),
	NUMBER(MAX_REGISTERS_PER_MULTIPROCESSOR, registers_per_multiprocessor),
	NUMBER(MAX_REGISTERS_PER_BLOCK, registers_per_block),
	NUMBER(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, shared_bytes_per_multiprocessor),
	NUMBER(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, shared_bytes_per_block),
	NUMBER(RESERVED_SHARED_MEMORY_PER_BLOCK, shared_bytes_reserved),
	FEATURE(ECC_ENABLED, ECC),
	FEATURE(MEMORY_POOLS_SUPPORTED, POOLS),
	FEATURE(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, VMM),
	FEATURE(MANAGED_MEMORY, MANAGED),
	FEATURE(DMA_BUF_SUPPORTED, DMA_BUF),
	FEATURE(GPU_DIRECT_RDMA_SUPPORTED, GPUDIRECT_RDMA),
	FEATURE(CLUSTER_LAUNCH, CLUSTERS),
	FEATURE(COOPERATIVE_LAUNCH, COOPERATIVE),
	FEATURE(READ_ONLY_HOST_REGISTER_SUPPORTED, READ_ONLY_REGISTER),
};

#define ATTRIBUTE(why, value, name, device) \
	CUDA_ASK(why, DeviceGetAttribute, value, CU_DEVICE_ATTRIBUTE_##name, device)

static enum ferry_code cuda_count(int32_t *count, struct ferry_status *why)
{
	enum ferry_code code = ferry_cuda_start(why);
	int devices = 0;

	if (!code)
		code = CUDA_ASK(why, DeviceGetCount, &devices);
	if (code)
		return code;
	if (!devices)
		return ferry_fail_from(why, FERRY_FAILED_PRECONDITION, FERRY_SOURCE_LOADER,
				       FERRY_LOAD_NO_DEVICE, "the CUDA driver has found no GPU");
	*count = devices;
	return FERRY_OK;
}

static int32_t numa_node_of(const char *pci_address)
{
	char path[64], text[16] = "-1";
	FILE *file;

	snprintf(path, sizeof(path), "/sys/bus/pci/devices/%s/numa_node", pci_address);
	file = fopen(path, "re");
	if (!file)
		return -1;
	if (!fgets(text, sizeof(text), file))
		snprintf(text, sizeof(text), "-1");
	fclose(file);
	return strtol(text, NULL, 10);
}

static enum ferry_code read_identity(CUdevice device, struct ferry_device_info *info,
				     struct ferry_status *why)
{
	enum ferry_code code = CUDA_ASK(why, DeviceGetName, info->name, sizeof(info->name), device);

	if (!code)
		code = CUDA_ASK(why, DeviceGetUuid, (CUuuid *)info->uuid, device);
	if (!code)
		code = CUDA_ASK(why, DeviceGetPCIBusId, info->pci_address,
				sizeof(info->pci_address), device);
	if (!code)
		code = CUDA_ASK(why, DriverGetVersion, (int *)&info->platform_version);
	if (code)
		return code;
	for (char *at = info->pci_address; *at; at++)
		*at = tolower((unsigned char)*at);
	snprintf(info->vendor, sizeof(info->vendor), "NVIDIA");
	ferry_nvidia_module_version("", info->driver_version, sizeof(info->driver_version));
	info->build_version = CUDA_VERSION;
	info->numa_node = numa_node_of(info->pci_address);
	return FERRY_OK;
}

static enum ferry_code read_limits(CUdevice device, struct ferry_device_info *info,
				   struct ferry_status *why)
{
	int major = 0, minor = 0, value = 0;
	size_t bytes = 0;
	enum ferry_code code = CUDA_ASK(why, DeviceTotalMem, &bytes, device);

	for (size_t i = 0; !code && i < ARRAY_SIZE(attributes); i++) {
		code = CUDA_ASK(why, DeviceGetAttribute, &value, attributes[i].attribute, device);
		if (attributes[i].offset)
			*(uint32_t *)((char *)info + attributes[i].offset) = value;
		else if (value)
			info->features |= attributes[i].feature;
	}
	if (!code)
		code = ATTRIBUTE(why, &major, COMPUTE_CAPABILITY_MAJOR, device);
	if (!code)
		code = ATTRIBUTE(why, &minor, COMPUTE_CAPABILITY_MINOR, device);
	info->memory_bytes = bytes;
	info->address_bits = 64;
	info->compute_capability = 10 * major + minor;
	/* The driver has no query for these. They are those of the toolkit's cuda_occupancy.h. */
	info->registers_per_thread = 255;
	info->register_granularity = 256;
	info->warp_granularity = info->compute_capability == 60 ? 2 : 4;
	info->shared_granularity = major < 8 ? 256 : 128;
	return code;
}

static enum ferry_code cuda_describe(int32_t ordinal, struct ferry_device_info *info,
				     struct ferry_status *why)
{
	CUdevice device;
	enum ferry_code code = CUDA_ASK(why, DeviceGet, &device, ordinal);

	if (!code)
		code = read_identity(device, info, why);
	return code ? code : read_limits(device, info, why);
}

static enum ferry_code cuda_can_access(int32_t ordinal, int32_t peer, bool *can,
				       struct ferry_status *why)
{
	CUdevice device, peer_device;
	enum ferry_code code = CUDA_ASK(why, DeviceGet, &device, ordinal);
	int answer;

	if (!code)
		code = CUDA_ASK(why, DeviceGet, &peer_device, peer);
	if (!code)
		code = CUDA_ASK(why, DeviceCanAccessPeer, &answer, device, peer_device);
	if (!code)
		*can = answer;
	return code;
}

static enum ferry_code cuda_enable_peer(struct ferry_executor *executor,
					struct ferry_executor *peer, struct ferry_status *why)
{
	CUmemAccessDesc access = { ferry_cuda_location(executor),
				   CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
	CUresult result =
		CUDA_RESULT(executor, CtxEnablePeerAccess, ferry_cuda_of(peer)->context, 0);
	enum ferry_code code;
	CUmemoryPool pool;

	if (result && result != CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED)
		return ferry_cuda_check(result, "cuCtxEnablePeerAccess", why);
	if (!(peer->info.features & FERRY_FEATURE_POOLS))
		return FERRY_OK;
	/* A pool does not follow its context in this. */
	code = ferry_cuda_pool(peer, &pool, why);
	return code ? code : CUDA_CALL(peer, why, MemPoolSetAccess, pool, &access, 1);
}

static void cuda_close(struct ferry_executor *executor)
{
	struct ferry_cuda *cuda = ferry_cuda_of(executor);

	if (cuda->hold_module)
		CUDA_RELEASE(executor, ModuleUnload, cuda->hold_module);
	if (cuda->pool)
		CUDA_RELEASE(executor, MemPoolDestroy, cuda->pool);
	if (cuda->context)
		ferry_cuda_note(CUDA_RELAXED(DevicePrimaryCtxRelease, cuda->device),
				"cuDevicePrimaryCtxRelease");
	pthread_mutex_destroy(&cuda->lock);
	free(cuda);
}

static enum ferry_code cuda_open(struct ferry_executor *executor, struct ferry_status *why)
{
	struct ferry_cuda *cuda = calloc(1, sizeof(*cuda));
	int lowest, ordering = 0, flush_options = 0;
	enum ferry_code code;

	if (!cuda)
		return ferry_fail_no_memory(why, "an executor");
	pthread_mutex_init(&cuda->lock, NULL);
	executor->native = cuda;
	code = CUDA_ASK(why, DeviceGet, &cuda->device, executor->device.ordinal);
	if (!code)
		code = ATTRIBUTE(why, &ordering, GPU_DIRECT_RDMA_WRITES_ORDERING, cuda->device);
	if (!code)
		code = ATTRIBUTE(why, &flush_options, GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS,
				 cuda->device);
	cuda->flush_rdma_writes = ordering < CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER &&
				  (flush_options & CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST);
	if (!code)
		code = CUDA_ASK(why, DevicePrimaryCtxRetain, &cuda->context, cuda->device);
	if (!code)
		code = CUDA_CALL(executor, why, CtxGetStreamPriorityRange, &lowest,
				 &cuda->highest_priority);
	/* CUDA counts downwards from 0. */
	cuda->highest_priority = -cuda->highest_priority;
	if (code)
		cuda_close(executor);
	return code;
}

static enum ferry_code cuda_enter(struct ferry_executor *executor, struct ferry_status *why)
{
	enum ferry_code code = CUDA_ASK(why, CtxPushCurrent, ferry_cuda_of(executor)->context);

	/* A CUDA library allocates and loads kernels in its calls. */
	if (!code)
		ferry_cuda_relax();
	return code;
}

static void cuda_leave(struct ferry_executor *executor)
{
	ferry_cuda_unrelax();
	ferry_cuda_pop();
}

static const struct ferry_device_ops devices = {
	.count = cuda_count,
	.describe = cuda_describe,
	.can_access = cuda_can_access,
	.enable_peer = cuda_enable_peer,
	.open = cuda_open,
	.close = cuda_close,
	.enter = cuda_enter,
	.leave = cuda_leave,
};

const struct ferry_platform_ops ferry_cuda_platform = {
	.spin_ns = NS_PER_MS / 2,
	.device = &devices,
	.memory = &ferry_cuda_memory,
	.stream = &ferry_cuda_streams,
	.program = &ferry_cuda_programs,
	.graph = &ferry_cuda_graphs,
	.vmm = &ferry_cuda_vmm,
};
