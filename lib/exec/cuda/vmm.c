// SPDX-License-Identifier: MIT
/* CUDA's virtual memory management. */
#include "exec/vmm.h"

#include <fcntl.h>

#include "exec/cuda/driver.h"

#define AS_FD CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR

static CUmemAllocationProp properties_of(const struct ferry_executor *executor)
{
	return (CUmemAllocationProp){
		.type = CU_MEM_ALLOCATION_TYPE_PINNED,
		.requestedHandleTypes = AS_FD,
		.location = ferry_cuda_location(executor),
	};
}

static enum ferry_code cuda_granularity(struct ferry_executor *executor, size_t *bytes,
					struct ferry_status *why)
{
	CUmemAllocationProp properties = properties_of(executor);

	return CUDA_CALL(executor, why, MemGetAllocationGranularity, bytes, &properties,
			 CU_MEM_ALLOC_GRANULARITY_MINIMUM);
}

static enum ferry_code cuda_reserve(struct ferry_executor *executor, size_t bytes, void **data,
				    struct ferry_status *why)
{
	CUdeviceptr address = 0;
	enum ferry_code code =
		CUDA_CALL(executor, why, MemAddressReserve, &address, bytes, 0, 0, 0);

	*data = (void *)address;
	return code;
}

static void cuda_unreserve(struct ferry_executor *executor, void *data, size_t bytes)
{
	CUDA_RELEASE(executor, MemAddressFree, ferry_cuda_address(data), bytes);
}

static enum ferry_code cuda_map(struct ferry_segment *segment, void *data, struct ferry_status *why)
{
	return CUDA_CALL(segment->object.executor, why, MemMap, ferry_cuda_address(data),
			 segment->bytes, 0, segment->handle, 0);
}

static enum ferry_code cuda_unmap(struct ferry_executor *executor, void *data, size_t bytes,
				  struct ferry_status *why)
{
	return CUDA_UNDO(executor, why, MemUnmap, ferry_cuda_address(data), bytes);
}

static enum ferry_code cuda_protect(struct ferry_executor *executor, void *data, size_t bytes,
				    enum ferry_access access, struct ferry_status *why)
{
	static const CUmemAccess_flags rights[] = {
		[FERRY_ACCESS_READ_WRITE] = CU_MEM_ACCESS_FLAGS_PROT_READWRITE,
		[FERRY_ACCESS_READ] = CU_MEM_ACCESS_FLAGS_PROT_READ,
		[FERRY_ACCESS_NONE] = CU_MEM_ACCESS_FLAGS_PROT_NONE,
	};
	CUmemAccessDesc right = { ferry_cuda_location(executor), rights[access] };

	return CUDA_CALL(executor, why, MemSetAccess, ferry_cuda_address(data), bytes, &right, 1);
}

static enum ferry_code cuda_create(struct ferry_segment *segment, struct ferry_status *why)
{
	struct ferry_executor *executor = segment->object.executor;
	CUmemAllocationProp properties = properties_of(executor);
	CUmemGenericAllocationHandle handle = 0;
	int for_nics = 0;
	enum ferry_code code = CUDA_ASK(why, DeviceGetAttribute, &for_nics,
					CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED,
					ferry_cuda_of(executor)->device);

	properties.allocFlags.gpuDirectRDMACapable = for_nics;
	if (!code)
		code = CUDA_CALL(executor, why, MemCreate, &handle, segment->bytes, &properties, 0);
	segment->handle = handle;
	return code;
}

static enum ferry_code cuda_import(struct ferry_segment *segment, int fd, struct ferry_status *why)
{
	CUmemGenericAllocationHandle handle = 0;
	enum ferry_code code =
		CUDA_CALL(segment->object.executor, why, MemImportFromShareableHandle, &handle,
			  (void *)(intptr_t)fd, AS_FD);

	segment->handle = handle;
	return code;
}

static enum ferry_code cuda_find(struct ferry_segment *segment, const void *address,
				 struct ferry_buffer *mapped, struct ferry_status *why)
{
	struct ferry_executor *executor = segment->object.executor;
	CUmemGenericAllocationHandle handle = 0;
	CUdeviceptr base = 0;
	enum ferry_code code = CUDA_CALL(executor, why, MemGetAddressRange, &base, &mapped->bytes,
					 ferry_cuda_address(address));

	mapped->data = (void *)base;
	if (!code)
		code = CUDA_CALL(executor, why, MemRetainAllocationHandle, &handle, mapped->data);
	segment->handle = handle;
	return code;
}

static enum ferry_code cuda_export(struct ferry_segment *segment, int *fd, struct ferry_status *why)
{
	enum ferry_code code = CUDA_CALL(segment->object.executor, why, MemExportToShareableHandle,
					 fd, segment->handle, AS_FD, 0);

	if (!code)
		fcntl(*fd, F_SETFD, FD_CLOEXEC);
	return code;
}

static void cuda_release(struct ferry_segment *segment)
{
	CUDA_RELEASE(segment->object.executor, MemRelease, segment->handle);
}

const struct ferry_vmm_ops ferry_cuda_vmm = {
	.granularity = cuda_granularity,
	.reserve = cuda_reserve,
	.unreserve = cuda_unreserve,
	.map = cuda_map,
	.unmap = cuda_unmap,
	.protect = cuda_protect,
	.create = cuda_create,
	.import = cuda_import,
	.find = cuda_find,
	.export = cuda_export,
	.release = cuda_release,
};
