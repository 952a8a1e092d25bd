// SPDX-License-Identifier: GPL-2.0-only
/*
 * Device addresses lie in an arena that is never accessible. The memory behind them is mapped at
 * the same offset of a second arena, which only the stand-in uses.
 */
#include "space.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define ARENA_BYTES (4 * GPU_BYTES)
#define GPU_PAGE (64 * KIB)
#define NOTHING (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

static struct ferry_list regions = FERRY_LIST_INIT(regions); /* by address */
static CUdeviceptr arena;
static uint64_t last_id;

static bool in_arena(CUdeviceptr address)
{
	return arena && address - arena < ARENA_BYTES;
}

static void *behind(CUdeviceptr address)
{
	return (void *)(in_arena(address) ? address + ARENA_BYTES : address);
}

uint64_t inode_of(int fd)
{
	struct stat info;

	return fstat(fd, &info) ? 0 : info.st_ino;
}

int new_memory(size_t bytes)
{
	int fd = memfd_create("stand-in-gpu", MFD_CLOEXEC | MFD_ALLOW_SEALING);

	if (fd >= 0 &&
	    (ftruncate(fd, ALIGN_UP(bytes, GPU_PAGE)) || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK))) {
		close(fd);
		return -1;
	}
	return fd;
}

static CUdeviceptr lowest_free(size_t bytes, size_t alignment)
{
	struct region *region;
	CUdeviceptr start;

	if (!arena) {
		void *both = mmap(NULL, 2 * ARENA_BYTES + VMM_UNIT, PROT_NONE, NOTHING, -1, 0);

		if (both == MAP_FAILED)
			return 0;
		arena = ALIGN_UP((uintptr_t)both, VMM_UNIT);
	}
	start = arena;
	ferry_list_for_each(region, &regions, link) {
		if (!in_arena(region->start) || region->kind == VMM)
			continue;
		if (start + bytes <= region->start)
			break;
		start = ALIGN_UP(region->start + region->bytes, alignment);
	}
	return bytes <= arena + ARENA_BYTES - start ? start : 0;
}

struct region *add_region(enum kind kind, CUdeviceptr start, size_t bytes, int fd, int ordinal)
{
	struct region *region, *next;

	if (!start && bytes <= ARENA_BYTES)
		start = lowest_free(bytes, kind == RESERVED ? VMM_UNIT : GPU_PAGE);
	if (!start ||
	    (fd >= 0 && mmap(behind(start), ALIGN_UP(bytes, GPU_PAGE), PROT_READ | PROT_WRITE,
			     MAP_SHARED | MAP_FIXED, fd, 0) == MAP_FAILED)) {
		if (fd >= 0)
			close(fd);
		return NULL;
	}
	region = zeroed(sizeof(*region));
	*region = (struct region){ .kind = kind, start, bytes, ++last_id, ordinal, fd, 1 };
	region->readable = region->writable = kind != VMM;
	ferry_list_for_each(next, &regions, link)
		if (next->start > start)
			break;
	ferry_list_append(next ? &next->link : &regions, &region->link);
	driver.live++;
	return region;
}

void remove_region(struct region *region)
{
	if (region->fd >= 0) {
		if (mmap(behind(region->start), ALIGN_UP(region->bytes, GPU_PAGE), PROT_NONE,
			 NOTHING | MAP_FIXED, -1, 0) == MAP_FAILED)
			abort();
		close(region->fd);
	}
	if (region->kind == MANAGED || region->kind == PINNED)
		munmap((void *)region->start, region->bytes);
	ferry_list_remove(&region->link);
	free(region);
	driver.live--;
}

static struct region *find(CUdeviceptr start, size_t bytes, bool reservation)
{
	struct region *region;

	ferry_list_for_each(region, &regions, link)
		if ((region->kind == RESERVED) == reservation && region->start < start + bytes &&
		    start < region->start + region->bytes)
			break;
	return region;
}

struct region *region_at(CUdeviceptr address)
{
	return find(address, 1, false);
}

struct region *reservation_at(CUdeviceptr address)
{
	return find(address, 1, true);
}

bool overlaps_region(CUdeviceptr start, size_t bytes)
{
	return find(start, bytes, false);
}

struct region *opened_region(uint64_t inode)
{
	struct region *region;

	ferry_list_for_each(region, &regions, link)
		if (region->kind == OPENED && inode_of(region->fd) == inode)
			break;
	return region;
}

/* Another process's memory counts too, since a mapping keeps it from being freed. */
size_t used_bytes(int ordinal)
{
	struct region *region;
	size_t bytes = 0;

	ferry_list_for_each(region, &regions, link)
		if (region->ordinal == ordinal && region->fd >= 0)
			bytes += ALIGN_UP(region->bytes, GPU_PAGE);
	return MIN(bytes, GPU_BYTES);
}

bool is_pageable(const void *address)
{
	return !in_arena((uintptr_t)address) && !region_at((uintptr_t)address);
}

/* Only VMM mappings join up into one range. */
void *translate(const void *address, size_t bytes, bool write)
{
	CUdeviceptr start = (uintptr_t)address, at = start;

	do {
		struct region *region = region_at(at);

		if (!region || !(write ? region->writable : region->readable) ||
		    (at != start && region->kind != VMM))
			return NULL;
		at = region->start + region->bytes;
	} while (at - start < bytes);
	return behind(start);
}

void *translate_or_fault(const void *address, size_t bytes, bool write)
{
	void *found = translate(address, bytes, write);

	if (!found && !driver.fault)
		driver.fault = CUDA_ERROR_ILLEGAL_ADDRESS;
	return found;
}
