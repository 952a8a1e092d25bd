// SPDX-License-Identifier: GPL-2.0-only
/* Allocations of every kind but VMM, and questions about pointers. */
#include <sys/mman.h>

#include "space.h"

struct CUmemPoolHandle_st {
	int ordinal;
};

static struct CUmemPoolHandle_st any_pool;

static CUresult allocate(enum kind kind, size_t bytes, int ordinal, CUdeviceptr *address)
{
	struct region *region;
	int fd;

	REQUIRE(bytes, INVALID_VALUE);
	REQUIRE(bytes <= GPU_BYTES - used_bytes(ordinal), OUT_OF_MEMORY);
	fd = new_memory(bytes);
	REQUIRE(fd >= 0, OUT_OF_MEMORY);
	region = add_region(kind, 0, bytes, fd, ordinal);
	REQUIRE(region, OUT_OF_MEMORY);
	*address = region->start;
	return CUDA_SUCCESS;
}

static CUresult allocate_on_host(enum kind kind, size_t bytes, CUdeviceptr *address)
{
	void *memory;

	REQUIRE(bytes, INVALID_VALUE);
	REQUIRE(bytes <= GPU_BYTES, OUT_OF_MEMORY);
	memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	REQUIRE(memory != MAP_FAILED, OUT_OF_MEMORY);
	*address =
		add_region(kind, (uintptr_t)memory, bytes, -1, current_context()->ordinal)->start;
	return CUDA_SUCCESS;
}

/* @kinds has a bit for each kind that the call frees. */
static bool release(CUdeviceptr address, unsigned int kinds)
{
	struct region *region;

	if (!driver.paused)
		drain_all();
	region = region_at(address);
	if (!region || region->start != address || !(kinds & 1u << region->kind))
		return false;
	remove_region(region);
	return true;
}

CUresult allocate_global(size_t bytes, CUdeviceptr *address)
{
	return allocate(DEVICE, bytes, current_context()->ordinal, address);
}

void free_global(CUdeviceptr address)
{
	release(address, 1u << DEVICE);
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes)
{
	CALL(NEEDS_CONTEXT);
	return allocate_global(bytes, address);
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t bytes, unsigned int flags)
{
	CALL(NEEDS_CONTEXT);
	return allocate_on_host(MANAGED, bytes, address);
}

CUresult cuMemFree(CUdeviceptr address)
{
	RELEASE_CALL();
	REQUIRE(release(address, 1u << DEVICE | 1u << MANAGED | 1u << POOL), INVALID_VALUE);
	return entered;
}

CUresult cuMemHostAlloc(void **memory, size_t bytes, unsigned int flags)
{
	CALL(NEEDS_CONTEXT);
	CUdeviceptr address = 0;
	CUresult result = allocate_on_host(PINNED, bytes, &address);

	*memory = (void *)address;
	return result;
}

CUresult cuMemFreeHost(void *memory)
{
	RELEASE_CALL();
	REQUIRE(release((uintptr_t)memory, 1u << PINNED), INVALID_VALUE);
	return entered;
}

/* Pinning faults the pages in, and fails if it may not. */
CUresult cuMemHostRegister(void *memory, size_t bytes, unsigned int flags)
{
	CALL(NEEDS_CONTEXT);
	size_t into_page = (uintptr_t)memory % getpagesize();
	bool writable = !(flags & CU_MEMHOSTREGISTER_READ_ONLY);
	struct region *region;

	REQUIRE(memory && bytes, INVALID_VALUE);
	REQUIRE(!overlaps_region((uintptr_t)memory, bytes), HOST_MEMORY_ALREADY_REGISTERED);
	REQUIRE(!madvise((char *)memory - into_page, bytes + into_page,
			 writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ),
		INVALID_VALUE);
	region = add_region(REGISTERED, (uintptr_t)memory, bytes, -1, current_context()->ordinal);
	region->writable = writable;
	return CUDA_SUCCESS;
}

CUresult cuMemHostUnregister(void *memory)
{
	RELEASE_CALL();
	REQUIRE(release((uintptr_t)memory, 1u << REGISTERED), HOST_MEMORY_NOT_REGISTERED);
	return entered;
}

CUresult cuMemGetInfo(size_t *available, size_t *total)
{
	CALL(NEEDS_CONTEXT);
	*total = GPU_BYTES;
	*available = GPU_BYTES - used_bytes(current_context()->ordinal);
	return CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties)
{
	CALL(NEEDS_HEALTH);
	*pool = zeroed(sizeof(**pool));
	(*pool)->ordinal = properties->location.id;
	driver.live++;
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device)
{
	CALL(NEEDS_INIT);
	*pool = &any_pool;
	return CUDA_SUCCESS;
}

CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
	RELEASE_CALL();
	free(pool);
	driver.live--;
	return entered;
}

/* A pool keeps nothing and every GPU reaches it, so these have nothing to change. */
CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
	CALL(NEEDS_HEALTH);
	return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAccess(CUmemoryPool pool, const CUmemAccessDesc *rights, size_t count)
{
	CALL(NEEDS_HEALTH);
	return CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t bytes)
{
	CALL(NEEDS_HEALTH);
	return CUDA_SUCCESS;
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t bytes, CUmemoryPool pool,
				 CUstream stream)
{
	CALL(NEEDS_CONTEXT);
	return allocate(POOL, bytes, pool->ordinal, address);
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t bytes, CUstream stream)
{
	CALL(NEEDS_CONTEXT);
	return allocate(POOL, bytes, current_context()->ordinal, address);
}

static void run_free(const struct work *work)
{
	struct region *region = region_at(work->value);

	if (region)
		remove_region(region);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
	CALL(NEEDS_CONTEXT);
	struct region *region = region_at(address);
	struct work *work;

	REQUIRE(region && region->start == address && region->kind == POOL, INVALID_VALUE);
	work = new_work(run_free, 0);
	work->value = address;
	return queue_work(stream, work);
}

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *bytes, CUdeviceptr address)
{
	CALL(NEEDS_CONTEXT);
	struct region *region = region_at(address);

	REQUIRE(region, NOT_FOUND);
	*base = region->start;
	*bytes = region->bytes;
	return CUDA_SUCCESS;
}

static CUresult answer(const struct region *region, CUpointer_attribute question, void *value)
{
	const struct region *range = region->kind == VMM ? reservation_at(region->start) : region;
	bool in_context = region->kind != VMM && region->kind != POOL;

	switch (question) {
	case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
		*(unsigned int *)value =
			region->kind >= PINNED ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
		break;
	case CU_POINTER_ATTRIBUTE_CONTEXT:
		*(CUcontext *)value = in_context ? &driver.contexts[region->ordinal] : NULL;
		break;
	case CU_POINTER_ATTRIBUTE_IS_MANAGED:
		*(unsigned int *)value = region->kind == MANAGED;
		break;
	case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
		*(CUmemoryPool *)value = region->kind == POOL ? &any_pool : NULL;
		break;
	case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
		*(unsigned int *)value = region->kind == DEVICE;
		break;
	case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
		*(uint64_t *)value =
			region->shareable ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0;
		break;
	case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
		*(int *)value = region->ordinal;
		break;
	case CU_POINTER_ATTRIBUTE_BUFFER_ID:
		*(uint64_t *)value = region->id;
		break;
	case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
		*(uint64_t *)value = range->start;
		break;
	case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
		*(size_t *)value = range->bytes;
		break;
	case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
		*(uint64_t *)value = region->start;
		break;
	case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
		*(size_t *)value = region->bytes;
		break;
	default:
		return CUDA_ERROR_INVALID_VALUE;
	}
	return CUDA_SUCCESS;
}

CUresult cuPointerGetAttributes(unsigned int count, CUpointer_attribute *questions, void **values,
				CUdeviceptr address)
{
	CALL(NEEDS_INIT);
	struct region *region = region_at(address);

	for (unsigned int i = 0; i < count; i++) {
		if (region)
			REQUIRE(!answer(region, questions[i], values[i]), INVALID_VALUE);
		else if (questions[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
			*(unsigned int *)values[i] = 0;
	}
	return CUDA_SUCCESS;
}

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute,
			       CUdeviceptr address)
{
	CALL(NEEDS_CONTEXT);
	struct region *region = region_at(address);

	REQUIRE(region && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, INVALID_VALUE);
	REQUIRE(region->kind != VMM, NOT_SUPPORTED);
	return CUDA_SUCCESS;
}
