/* SPDX-License-Identifier: MIT */
/* Host pages: their arithmetic, shareable ones, and how many may be locked. */
#ifndef FERRY_MEMORY_PAGES_H
#define FERRY_MEMORY_PAGES_H

#include <ferry/status.h>
#include <unistd.h>

#include "base/macros.h"

static inline size_t ferry_page_offset(const void *address)
{
	return (uintptr_t)address & (getpagesize() - 1);
}

/* The size of the whole pages that hold a range. */
static inline size_t ferry_page_span(const void *data, size_t bytes)
{
	return ALIGN_UP(ferry_page_offset(data) + bytes, getpagesize());
}

/*
 * Maps a new memfd of a fixed size, so that whoever else maps it never gets SIGBUS. With
 * @others_write false, the mapping made here is the only writable one there can be.
 */
enum ferry_code ferry_pages_create(const char *name, size_t bytes, bool others_write, void **data,
				   int *fd, struct ferry_status *why);

/* Maps the first @bytes of a peer's memfd or module share, if it has them and cannot shrink. */
enum ferry_code ferry_pages_map(int fd, size_t bytes, bool writable, void **data,
				struct ferry_status *why);

/* Maps whole pages of such a descriptor copy-on-write: a write changes only this process's copy. */
enum ferry_code ferry_pages_map_private(int fd, size_t offset, size_t bytes, void **data,
					struct ferry_status *why);

/* Regions may keep half of RLIMIT_NOFILE open. The rest is the application's. */
enum ferry_code ferry_descriptor_reserve(struct ferry_status *why);
void ferry_descriptor_unreserve(void);

/* RLIMIT_MEMLOCK, or SIZE_MAX if it does not bind this process. */
size_t ferry_memlock_limit(void);

/* What verbs has charged this process against that limit, or 0 if it cannot be told. */
size_t ferry_memlock_used(void);

#endif
