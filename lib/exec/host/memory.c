// SPDX-License-Identifier: MIT
/* Host memory, copies and fills. Every space is the heap, and the heap is its own pool. */
#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "exec/host/host.h"

#define ALIGNMENT 256

struct memory_work {
	struct ferry_host_work work;
	union {
		struct ferry_platform_copy copy;
		struct ferry_fill fill;
		void *to_free;
	};
};

static enum ferry_code host_alloc(struct ferry_executor *executor, enum ferry_space space,
				  size_t bytes, void **data, struct ferry_status *why)
{
	/* The kernel would promise more than it has, and kill the process later. */
	if (bytes > executor->info.memory_bytes || posix_memalign(data, ALIGNMENT, bytes))
		return ferry_fail_errno(why, ENOMEM, "the heap");
	return FERRY_OK;
}

/* There is nothing to pin it for, so it only has to be mapped. */
static enum ferry_code host_pin(struct ferry_executor *executor, void *data, size_t bytes,
				uint32_t flags, struct ferry_status *why)
{
	size_t into_page = (uintptr_t)data % sysconf(_SC_PAGESIZE);

	if (msync((char *)data - into_page, bytes + into_page, MS_ASYNC))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "not all of it is mapped");
	return FERRY_OK;
}

static void host_free(struct ferry_executor *executor, enum ferry_buffer_kind kind, void *data)
{
	if (kind != FERRY_BUFFER_REGISTERED)
		free(data);
}

static enum ferry_code host_locate(struct ferry_buffer buffer, enum ferry_space *space,
				   struct ferry_status *why)
{
	*space = FERRY_SPACE_DEVICE;
	return FERRY_OK;
}

static enum ferry_code host_free_bytes(struct ferry_executor *executor, uint64_t *bytes,
				       struct ferry_status *why)
{
	*bytes = ferry_host_available_bytes();
	return FERRY_OK;
}

static enum ferry_code host_pool_alloc(struct ferry_stream *stream, size_t bytes, void **data,
				       struct ferry_status *why)
{
	return host_alloc(ferry_owner(stream), FERRY_SPACE_DEVICE, bytes, data, why);
}

static void run_free(const struct ferry_host_work *work)
{
	free(((const struct memory_work *)work)->to_free);
}

static enum ferry_code host_pool_free(struct ferry_stream *stream, void *data,
				      struct ferry_status *why)
{
	struct memory_work queued = { .work.run = run_free, .to_free = data };

	return ferry_host_queue(stream, &queued.work, sizeof(queued), why);
}

static enum ferry_code host_pool_trim(struct ferry_executor *executor, struct ferry_status *why)
{
	malloc_trim(0);
	return FERRY_OK;
}

static void copy_now(const struct ferry_platform_copy *copy)
{
	memcpy(copy->to, copy->from, copy->bytes);
}

static void run_copy(const struct ferry_host_work *work)
{
	copy_now(&((const struct memory_work *)work)->copy);
}

static enum ferry_code host_copy(struct ferry_stream *stream,
				 const struct ferry_platform_copy *copy, struct ferry_status *why)
{
	struct memory_work queued = { .work.run = run_copy, .copy = *copy };

	return ferry_host_queue(stream, &queued.work, sizeof(queued), why);
}

static void fill_now(const struct ferry_fill *fill)
{
	size_t count = fill->bytes / fill->width;
	uint32_t pattern = fill->pattern;
	uint32_t *words = fill->data;
	uint16_t *halves = fill->data;

	if (fill->width == 1 || !pattern)
		memset(fill->data, pattern, fill->bytes);
	else if (fill->width == sizeof(*halves))
		for (size_t i = 0; i < count; i++)
			halves[i] = pattern;
	else
		for (size_t i = 0; i < count; i++)
			words[i] = pattern;
}

static void run_fill(const struct ferry_host_work *work)
{
	fill_now(&((const struct memory_work *)work)->fill);
}

static enum ferry_code host_fill(struct ferry_stream *stream, const struct ferry_fill *fill,
				 struct ferry_status *why)
{
	struct memory_work queued = { .work.run = run_fill, .fill = *fill };

	return ferry_host_queue(stream, &queued.work, sizeof(queued), why);
}

const struct ferry_memory_ops ferry_host_memory = {
	.alloc = host_alloc,
	.pin = host_pin,
	.free = host_free,
	.locate = host_locate,
	.free_bytes = host_free_bytes,
	.pool_alloc = host_pool_alloc,
	.pool_free = host_pool_free,
	.pool_trim = host_pool_trim,
	.copy = host_copy,
	.fill = host_fill,
	.copy_now = copy_now,
	.fill_now = fill_now,
};
