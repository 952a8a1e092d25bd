/* SPDX-License-Identifier: MIT */
/*
 * Addresses and memory kept apart: a segment of memory is mapped into reserved addresses, and can
 * be passed to another process as a file descriptor. Addresses and sizes are multiples of
 * ferry_vmm_granularity(). Every call is thread-safe.
 */
#ifndef FERRY_VMM_H
#define FERRY_VMM_H

#include <ferry/buffer.h>

FERRY_BEGIN_DECLS

struct ferry_segment;

enum ferry_access {
	FERRY_ACCESS_READ_WRITE = 0,
	FERRY_ACCESS_READ = 1,
	FERRY_ACCESS_NONE = 2,
};

/**
 * ferry_vmm_granularity() - The unit of addresses and sizes.
 * @executor: Whose.
 * @bytes: Receives it.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_vmm_granularity(struct ferry_executor *executor, size_t *bytes,
						struct ferry_status *why);

/**
 * ferry_vmm_reserve() - Reserve addresses with no memory behind them.
 * @executor: Their owner.
 * @bytes: How many.
 * @range: Receives them. ferry_buffer_free() unmaps what is still mapped there and releases them.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_vmm_reserve(struct ferry_executor *executor, size_t bytes,
					    struct ferry_buffer *range, struct ferry_status *why);

/**
 * ferry_vmm_map() - Put a whole segment behind reserved addresses.
 * @segment: The memory. The mapping keeps it alive.
 * @range: From ferry_vmm_reserve() on the segment's executor.
 * @offset: Where in @range.
 * @access: What the executor's device may do there.
 * @why: The cause of a failure.
 *
 * Return: FERRY_ALREADY_EXISTS if part of that place is mapped.
 */
FERRY_API enum ferry_code ferry_vmm_map(struct ferry_segment *segment, struct ferry_buffer range,
					size_t offset, enum ferry_access access,
					struct ferry_status *why);

/**
 * ferry_vmm_unmap() - Remove a mapping that no queued work uses. The addresses stay reserved.
 * @executor: The owner of @range.
 * @range: As given to ferry_vmm_map().
 * @offset: Likewise.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_vmm_unmap(struct ferry_executor *executor,
					  struct ferry_buffer range, size_t offset,
					  struct ferry_status *why);

/**
 * ferry_vmm_protect() - Set what a device may do with mapped addresses.
 * @executor: An executor on that device, which may be a peer of the memory's.
 * @mapped: Whole mappings.
 * @access: The new right.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_vmm_protect(struct ferry_executor *executor,
					    struct ferry_buffer mapped, enum ferry_access access,
					    struct ferry_status *why);

/**
 * ferry_segment_create() - Allocate memory that can be exported, and reached by a NIC if any can.
 * @executor: Its owner.
 * @bytes: How much.
 * @segment: Receives it. Release it with ferry_segment_destroy().
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_segment_create(struct ferry_executor *executor, size_t bytes,
					       struct ferry_segment **segment,
					       struct ferry_status *why);

/**
 * ferry_segment_find() - Take hold of the segment behind a GPU address, whoever mapped it.
 * @executor: An executor on that GPU.
 * @address: Any address inside the mapping.
 * @segment: Receives it. Release it with ferry_segment_destroy().
 * @mapped: Receives a view of the whole mapping.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_segment_find(struct ferry_executor *executor, const void *address,
					     struct ferry_segment **segment,
					     struct ferry_buffer *mapped, struct ferry_status *why);

/**
 * ferry_segment_export() - Give a file descriptor for a segment, to pass over a Unix socket.
 * @segment: The memory. The descriptor keeps it alive.
 * @fd: Receives the descriptor, with close-on-exec set. The caller closes it.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_segment_export(struct ferry_segment *segment, int *fd,
					       struct ferry_status *why);

/**
 * ferry_segment_import() - Take hold of an exported segment.
 * @executor: Its owner here, on the same platform.
 * @fd: The descriptor, which stays the caller's.
 * @bytes: The segment's size.
 * @segment: Receives it. Release it with ferry_segment_destroy().
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_segment_import(struct ferry_executor *executor, int fd,
					       size_t bytes, struct ferry_segment **segment,
					       struct ferry_status *why);

/**
 * ferry_segment_destroy() - Let go of a segment. Its memory goes with its last mapping or holder.
 * @segment: May be NULL.
 */
FERRY_API void ferry_segment_destroy(struct ferry_segment *segment);

FERRY_END_DECLS

#endif
