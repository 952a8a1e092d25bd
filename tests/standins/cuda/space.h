/* SPDX-License-Identifier: GPL-2.0-only */
/* The stand-in's address space. */
#ifndef CUDA_STANDIN_SPACE_H
#define CUDA_STANDIN_SPACE_H

#include "inside.h"

#define VMM_UNIT (2 * MIB)

enum kind {
	DEVICE,
	OPENED,
	POOL,
	VMM,
	RESERVED,
	MANAGED,
	PINNED,
	REGISTERED
};

struct region {
	struct ferry_list link;
	enum kind kind;
	CUdeviceptr start;
	size_t bytes;
	uint64_t id;
	int ordinal;
	int fd; /* the memfd behind device memory, or -1 */
	unsigned int opens;
	bool readable, writable, shareable;
};

/* Gives a sealed memfd, or -1. */
int new_memory(size_t bytes);

/* Takes free device addresses, or else @start, and puts @fd behind them. It takes @fd. */
struct region *add_region(enum kind kind, CUdeviceptr start, size_t bytes, int fd, int ordinal);
void remove_region(struct region *region);

/* The first finds anything but a reservation; the second only that. */
struct region *region_at(CUdeviceptr address);
struct region *reservation_at(CUdeviceptr address);

struct region *opened_region(uint64_t inode);
bool overlaps_region(CUdeviceptr start, size_t bytes);
size_t used_bytes(int ordinal);
uint64_t inode_of(int fd);

#endif
