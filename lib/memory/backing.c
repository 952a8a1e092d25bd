// SPDX-License-Identifier: MIT
/*
 * The segments under a region of VMM memory. Their owner can unmap any of them and map other memory
 * in its place, which then has another buffer id.
 */
#include <stdlib.h>

#include "base/status.h"
#include "exec/interop.h"
#include "memory/index.h"

static bool append(struct ferry_region *region, const struct ferry_pointer *pointer)
{
	uint32_t count = region->backing ? region->backing->count : 0;
	struct ferry_backing *backing = region->backing;

	/* The room doubles whenever the count is a power of two. */
	if (!(count & (count - 1)))
		backing = realloc(backing, sizeof(*backing) + MAX(2 * (size_t)count, 1) *
								      sizeof(*backing->segments));
	if (!backing)
		return false;
	backing->reservation = pointer->base;
	backing->reservation_bytes = pointer->bytes;
	backing->segments[count] =
		(struct ferry_backing_segment){ pointer->segment, pointer->segment_bytes,
						pointer->buffer_id };
	backing->count = count + 1;
	region->backing = backing;
	return true;
}

enum ferry_code ferry_backing_list(struct ferry_region *region, const struct ferry_pointer *first,
				   struct ferry_status *why)
{
	struct ferry_pointer pointer = *first;
	char *at = region->base, *end = at + region->bytes;
	enum ferry_code code;

	region->ipc_capable = true;
	for (;;) {
		if (!pointer.segment_bytes)
			return ferry_fail(
				why, FERRY_INVALID_ARGUMENT,
				"%zu bytes at %p are not all mapped: there is no segment at %p",
				region->bytes, region->base, at);
		if (!append(region, &pointer))
			return ferry_fail_no_memory(why, "a list of segments");
		region->ipc_capable &= pointer.shareable_fd;
		at = (char *)pointer.segment + pointer.segment_bytes;
		if (at >= end)
			break;
		code = ferry_pointer_describe(at, &pointer, why);
		if (code)
			return code;
	}
	/* An entry takes in its segments whole, to serve the tensor's neighbours too. */
	if (region->kind == FERRY_MEMORY_CACHED) {
		region->base = first->segment;
		region->bytes = at - region->base;
	}
	return FERRY_OK;
}

static bool still_mapped(const struct ferry_backing_segment *segment)
{
	return ferry_pointer_buffer_id(segment->base) == segment->buffer_id;
}

bool ferry_backing_intact(const struct ferry_backing *backing)
{
	for (uint32_t i = 0; i < backing->count; i++)
		if (!still_mapped(&backing->segments[i]))
			return false;
	return true;
}

enum ferry_code ferry_region_share_segment(const struct ferry_region *region, uint32_t index,
					   int *fd, struct ferry_status *why)
{
	const struct ferry_backing_segment *listed = &region->backing->segments[index];
	struct ferry_executor *executor;
	struct ferry_segment *segment;
	struct ferry_buffer mapped;
	enum ferry_code code = ferry_executor_get(region->device, &executor, why);

	if (!code)
		code = ferry_segment_find(executor, listed->base, &segment, &mapped, why);
	if (code)
		return code;
	/* Asked last, so that other memory never leaves under the id of what was there before. */
	if (still_mapped(listed))
		code = ferry_segment_export(segment, fd, why);
	else
		code = ferry_fail(why, FERRY_FAILED_PRECONDITION,
				  "the segment at %p was remapped while it was in use",
				  listed->base);
	ferry_segment_destroy(segment);
	return code;
}
