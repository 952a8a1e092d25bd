// SPDX-License-Identifier: GPL-2.0-only
/* The GPUs' description: small ones, with the limits of compute capability 9.0. */
#include "inside.h"

#define DEVICE_CALL(device) \
	CALL(NEEDS_INIT);   \
	REQUIRE((device) >= 0 && (device) < driver.gpus, INVALID_DEVICE)

#define IS(name, value) [CU_DEVICE_ATTRIBUTE_##name] = (value)

static const int attributes[CU_DEVICE_ATTRIBUTE_MAX] = {
	IS(COMPUTE_CAPABILITY_MAJOR, 9),
	IS(MULTIPROCESSOR_COUNT, 4),
	IS(CLOCK_RATE, 1000000),
	IS(MAX_GRID_DIM_X, INT32_MAX),
	IS(MAX_GRID_DIM_Y, 65535),
	IS(MAX_GRID_DIM_Z, 65535),
	IS(MAX_BLOCK_DIM_X, 1024),
	IS(MAX_BLOCK_DIM_Y, 1024),
	IS(MAX_BLOCK_DIM_Z, 64),
	IS(MAX_THREADS_PER_BLOCK, 1024),
	IS(MAX_THREADS_PER_MULTIPROCESSOR, 2048),
	IS(WARP_SIZE, 32),
	IS(MAX_BLOCKS_PER_MULTIPROCESSOR, 32),
	IS(MAX_REGISTERS_PER_MULTIPROCESSOR, 65536),
	IS(MAX_REGISTERS_PER_BLOCK, 65536),
	IS(MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 228 * 1024),
	IS(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 227 * 1024),
	IS(RESERVED_SHARED_MEMORY_PER_BLOCK, 1024),
	IS(MEMORY_POOLS_SUPPORTED, 1),
	IS(VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED, 1),
	IS(MANAGED_MEMORY, 1),
	IS(GPU_DIRECT_RDMA_SUPPORTED, 1),
	IS(GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED, 1),
	IS(GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS, CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST),
	IS(CLUSTER_LAUNCH, 1),
	IS(COOPERATIVE_LAUNCH, 1),
	IS(READ_ONLY_HOST_REGISTER_SUPPORTED, 1),
};

static int serial_of(CUdevice device)
{
	return setting("CUDA_STANDIN_FIRST_GPU", 0) + device;
}

CUresult cuDeviceGetCount(int *count)
{
	CALL(NEEDS_INIT);
	*count = driver.gpus;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
	DEVICE_CALL(ordinal);
	*device = ordinal;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
	DEVICE_CALL(device);
	snprintf(name, size, "Stand-in GPU");
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device)
{
	DEVICE_CALL(device);
	snprintf(uuid->bytes, sizeof(uuid->bytes), "stand-in %06d", serial_of(device) & 0xff);
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetPCIBusId(char *address, int size, CUdevice device)
{
	DEVICE_CALL(device);
	snprintf(address, size, "FEED:%02X:00.0", serial_of(device) & 0xff);
	return CUDA_SUCCESS;
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device)
{
	DEVICE_CALL(device);
	*bytes = GPU_BYTES;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
	DEVICE_CALL(device);
	REQUIRE(attribute > 0 && attribute < CU_DEVICE_ATTRIBUTE_MAX, INVALID_VALUE);
	if (attribute == CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED)
		*value = !access("/dev/udmabuf", R_OK | W_OK);
	else
		*value = attributes[attribute];
	return CUDA_SUCCESS;
}

/* GPUs are linked in pairs: 0 with 1, and 2 with 3. */
CUresult cuDeviceCanAccessPeer(int *can, CUdevice device, CUdevice peer)
{
	DEVICE_CALL(device);
	*can = (device ^ peer) == 1;
	return CUDA_SUCCESS;
}

CUresult cuFlushGPUDirectRDMAWrites(CUflushGPUDirectRDMAWritesTarget target,
				    CUflushGPUDirectRDMAWritesScope scope)
{
	CALL(NEEDS_CONTEXT);
	return CUDA_SUCCESS;
}
