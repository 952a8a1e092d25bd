// SPDX-License-Identifier: GPL-2.0-only
/* Memory that leaves the process: IPC handles, VMM and dma-bufs. All pass a memfd along. */
#include <fcntl.h>
#include <linux/udmabuf.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

#include "space.h"

#define MAX_DMABUF_SEGMENTS 64

struct ipc_handle {
	int32_t pid, fd;
	uint64_t inode, bytes;
};

struct segment {
	int fd, ordinal;
	size_t bytes;
	bool shareable;
};

static int duplicate(int fd)
{
	return fcntl(fd, F_DUPFD_CLOEXEC, 0);
}

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address)
{
	CALL(NEEDS_CONTEXT);
	struct region *region = region_at(address);

	REQUIRE(region && region->kind == DEVICE, INVALID_VALUE);
	memcpy(handle,
	       &(struct ipc_handle){ getpid(), region->fd, inode_of(region->fd), region->bytes },
	       sizeof(struct ipc_handle));
	return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle(CUdeviceptr *address, CUipcMemHandle given, unsigned int flags)
{
	CALL(NEEDS_CONTEXT);
	struct ipc_handle handle;
	struct region *region;
	char path[64];
	int fd;

	memcpy(&handle, &given, sizeof(handle));
	REQUIRE(handle.pid != getpid(), INVALID_CONTEXT);
	region = opened_region(handle.inode);
	if (region) {
		region->opens++;
	} else {
		struct stat info;

		snprintf(path, sizeof(path), "/proc/%d/fd/%d", handle.pid, handle.fd);
		REQUIRE(!stat(path, &info) && info.st_ino == handle.inode, INVALID_HANDLE);
		fd = open(path, O_RDWR | O_CLOEXEC);
		REQUIRE(fd >= 0, INVALID_HANDLE);
		region = add_region(OPENED, 0, handle.bytes, fd, current_context()->ordinal);
		REQUIRE(region, OUT_OF_MEMORY);
	}
	*address = region->start;
	return CUDA_SUCCESS;
}

static struct region *idle_region_from(CUdeviceptr address, enum kind kind)
{
	struct region *region;

	if (!driver.paused)
		drain_all();
	region = region_at(address);
	return region && region->start == address && region->kind == kind ? region : NULL;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address)
{
	RELEASE_CALL();
	struct region *region = idle_region_from(address, OPENED);

	REQUIRE(region, INVALID_VALUE);
	if (!--region->opens)
		remove_region(region);
	return entered;
}

/* Only VMM mappings join up into one range. */
static bool list_pages(struct udmabuf_create_list *list, CUdeviceptr address, size_t bytes)
{
	for (CUdeviceptr end = address + bytes; address < end;) {
		struct region *region = region_at(address);
		size_t part;

		if (!region || region->fd < 0 || (list->count && region->kind != VMM) ||
		    list->count == MAX_DMABUF_SEGMENTS)
			return false;
		part = MIN(end, region->start + ALIGN_UP(region->bytes, getpagesize())) - address;
		list->list[list->count++] = (struct udmabuf_create_item){
			.memfd = region->fd, .offset = address - region->start, .size = part
		};
		address += part;
	}
	return true;
}

CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr address, size_t bytes,
				       CUmemRangeHandleType type, unsigned long long flags)
{
	CALL(NEEDS_CONTEXT);
	union {
		struct udmabuf_create_list list;
		struct udmabuf_create_item room[MAX_DMABUF_SEGMENTS + 1];
	} request = { .list.flags = UDMABUF_FLAGS_CLOEXEC };
	int device, fd;

	REQUIRE(bytes && !((address | bytes) % getpagesize()) &&
			list_pages(&request.list, address, bytes),
		INVALID_VALUE);
	device = open("/dev/udmabuf", O_RDWR | O_CLOEXEC);
	REQUIRE(device >= 0, NOT_SUPPORTED);
	fd = ioctl(device, UDMABUF_CREATE_LIST, &request);
	close(device);
	REQUIRE(fd >= 0, OPERATING_SYSTEM);
	*(int *)handle = fd;
	return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t *bytes, const CUmemAllocationProp *properties,
				       CUmemAllocationGranularity_flags option)
{
	CALL(NEEDS_INIT);
	*bytes = VMM_UNIT;
	return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t bytes, size_t alignment, CUdeviceptr hint,
			     unsigned long long flags)
{
	CALL(NEEDS_HEALTH);
	struct region *region;

	REQUIRE(bytes && !(bytes % VMM_UNIT), INVALID_VALUE);
	region = add_region(RESERVED, 0, bytes, -1, 0);
	REQUIRE(region, OUT_OF_MEMORY);
	*address = region->start;
	return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes)
{
	RELEASE_CALL();
	struct region *region = reservation_at(address);

	REQUIRE(region && region->start == address && region->bytes == bytes &&
			!overlaps_region(address, bytes),
		INVALID_VALUE);
	remove_region(region);
	return entered;
}

static CUresult new_segment(struct segment segment, CUmemGenericAllocationHandle *handle)
{
	REQUIRE(segment.fd >= 0, OUT_OF_MEMORY);
	*handle = (uintptr_t)memcpy(zeroed(sizeof(segment)), &segment, sizeof(segment));
	driver.live++;
	return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes,
		     const CUmemAllocationProp *properties, unsigned long long flags)
{
	CALL(NEEDS_HEALTH);
	int ordinal = properties->location.id;

	REQUIRE(bytes && !(bytes % VMM_UNIT), INVALID_VALUE);
	REQUIRE(bytes <= GPU_BYTES - used_bytes(ordinal), OUT_OF_MEMORY);
	return new_segment((struct segment){ new_memory(bytes), ordinal, bytes,
					     properties->requestedHandleTypes },
			   handle);
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
	CALL(NEEDS_HEALTH);
	struct region *region = region_at((uintptr_t)address);

	REQUIRE(region && region->kind == VMM, INVALID_VALUE);
	return new_segment((struct segment){ duplicate(region->fd), region->ordinal, region->bytes,
					     region->shareable },
			   handle);
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *shared,
					CUmemAllocationHandleType type)
{
	CALL(NEEDS_CONTEXT);
	int fd = (intptr_t)shared;
	struct stat info;

	REQUIRE(fcntl(fd, F_GET_SEALS) == F_SEAL_SHRINK && !fstat(fd, &info), INVALID_VALUE);
	return new_segment(
		(struct segment){ duplicate(fd), current_context()->ordinal, info.st_size },
		handle);
}

CUresult cuMemExportToShareableHandle(void *shared, CUmemGenericAllocationHandle handle,
				      CUmemAllocationHandleType type, unsigned long long flags)
{
	CALL(NEEDS_HEALTH);
	const struct segment *segment = (struct segment *)handle;

	REQUIRE(segment->shareable, INVALID_VALUE);
	*(int *)shared = dup(segment->fd);
	REQUIRE(*(int *)shared >= 0, OPERATING_SYSTEM);
	return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
	RELEASE_CALL();
	close(((struct segment *)handle)->fd);
	free((struct segment *)handle);
	driver.live--;
	return entered;
}

CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset,
		  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
	CALL(NEEDS_HEALTH);
	const struct segment *segment = (struct segment *)handle;
	struct region *region = reservation_at(address);
	int fd;

	REQUIRE(region && region == reservation_at(address + bytes - 1) && !(address % VMM_UNIT) &&
			!overlaps_region(address, bytes),
		INVALID_VALUE);
	REQUIRE(!offset && bytes == segment->bytes, NOT_SUPPORTED);
	fd = duplicate(segment->fd);
	region = fd < 0 ? NULL : add_region(VMM, address, bytes, fd, segment->ordinal);
	REQUIRE(region, OUT_OF_MEMORY);
	region->shareable = segment->shareable;
	return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t bytes)
{
	RELEASE_CALL();
	for (CUdeviceptr end = address + bytes; address < end;) {
		struct region *region = idle_region_from(address, VMM);

		REQUIRE(region && region->bytes <= end - address, INVALID_VALUE);
		address += region->bytes;
		remove_region(region);
	}
	return entered;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc *rights,
			size_t count)
{
	CALL(NEEDS_HEALTH);
	for (CUdeviceptr end = address + bytes; address < end;) {
		struct region *region = region_at(address);

		REQUIRE(region && region->kind == VMM && region->start == address, INVALID_VALUE);
		region->readable = rights->flags != CU_MEM_ACCESS_FLAGS_PROT_NONE;
		region->writable = rights->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
		address += region->bytes;
	}
	return CUDA_SUCCESS;
}
