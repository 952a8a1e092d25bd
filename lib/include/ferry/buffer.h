/* SPDX-License-Identifier: MIT */
/* An executor's memory, and the copies and fills that block. Every call is thread-safe. */
#ifndef FERRY_BUFFER_H
#define FERRY_BUFFER_H

#include <ferry/executor.h>

FERRY_BEGIN_DECLS

/**
 * struct ferry_buffer - A range of memory that a device can reach. Pass it by value.
 * @data: Its address on the device.
 * @bytes: Its length. No call reaches past it.
 * @id: Names the allocation for the executor that made it. 0 is a view, which is never freed: a
 *      slice, or memory from elsewhere, written as { data, bytes }.
 */
struct ferry_buffer {
	void *data;
	size_t bytes;
	uint64_t id;
};

enum ferry_space {
	FERRY_SPACE_DEVICE = 0,
	FERRY_SPACE_PINNED = 1, /* host memory that every GPU reaches directly */
	FERRY_SPACE_MANAGED = 2, /* moves between the host and the device on demand */
	FERRY_SPACE_PAGEABLE = 3, /* ordinary host memory; only ever an answer */
};

/**
 * ferry_buffer_alloc() - Allocate memory, aligned to 256 bytes and not cleared.
 * @executor: Its owner.
 * @space: Where.
 * @bytes: How much. 0 gives an empty view.
 * @buffer: Receives it. Release it with ferry_buffer_free().
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_buffer_alloc(struct ferry_executor *executor,
					     enum ferry_space space, size_t bytes,
					     struct ferry_buffer *buffer, struct ferry_status *why);

/* The device only reads the memory, which may then be a read-only mapping. */
#define FERRY_PIN_READ_ONLY 0x1u

/**
 * ferry_buffer_pin() - Register the caller's host memory, so that copies reach it directly.
 * @executor: Its owner. Every GPU can use the registration.
 * @data: The memory, which must stay mapped until it is released.
 * @bytes: Its length.
 * @flags: FERRY_PIN_READ_ONLY or 0.
 * @buffer: Receives it. ferry_buffer_free() ends the registration and leaves the memory.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_buffer_pin(struct ferry_executor *executor, void *data,
					   size_t bytes, uint32_t flags,
					   struct ferry_buffer *buffer, struct ferry_status *why);

/**
 * ferry_buffer_free() - Release a buffer that no queued work uses.
 * @executor: Its owner.
 * @buffer: A view, or a buffer that is already free, is left alone.
 */
FERRY_API void ferry_buffer_free(struct ferry_executor *executor, struct ferry_buffer buffer);

/**
 * ferry_buffer_slice() - View part of a buffer.
 * @buffer: The whole.
 * @offset: Where the part starts.
 * @bytes: Its length.
 * @slice: Receives the view.
 * @why: The cause of a failure.
 *
 * Return: FERRY_OUT_OF_RANGE if the part does not lie inside the whole.
 */
FERRY_API enum ferry_code ferry_buffer_slice(struct ferry_buffer buffer, size_t offset,
					     size_t bytes, struct ferry_buffer *slice,
					     struct ferry_status *why);

/**
 * ferry_buffer_locate() - Ask the driver what kind of memory a buffer is, and check its bounds.
 * @executor: Who asks. To the host platform all memory is FERRY_SPACE_DEVICE.
 * @buffer: Any range.
 * @space: Receives the kind.
 * @why: The cause of a failure.
 *
 * Return: FERRY_OUT_OF_RANGE if it starts in one of the driver's allocations and ends outside it.
 */
FERRY_API enum ferry_code ferry_buffer_locate(struct ferry_executor *executor,
					      struct ferry_buffer buffer, enum ferry_space *space,
					      struct ferry_status *why);

/**
 * struct ferry_memory_usage - How much of a device's memory is in use.
 * @size: Set by the caller to the size of this struct.
 * @total_bytes: All of it.
 * @free_bytes: What no process holds.
 * @held_bytes: What this executor's device, managed and pool buffers hold.
 * @peak_bytes: The most that they have held.
 * @buffers: This executor's live buffers of every kind.
 * @streams: Its live streams.
 */
struct ferry_memory_usage {
	size_t size;
	uint64_t total_bytes;
	uint64_t free_bytes;
	uint64_t held_bytes;
	uint64_t peak_bytes;
	uint64_t buffers;
	uint64_t streams;
};

/**
 * ferry_executor_usage() - Say how much memory is in use.
 * @executor: Whose.
 * @usage: Receives the answer.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_executor_usage(struct ferry_executor *executor,
					       struct ferry_memory_usage *usage,
					       struct ferry_status *why);

/**
 * ferry_executor_trim() - Give the pool's unused memory back to the device.
 * @executor: Whose pool.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_executor_trim(struct ferry_executor *executor,
					      struct ferry_status *why);

/*
 * The calls below are ordered behind no stream, and the bytes are in place when they succeed. They
 * give FERRY_OUT_OF_RANGE if @bytes exceeds a buffer. After FERRY_DEADLINE_EXCEEDED the device may
 * use the buffers, and pinned host memory, until ferry_executor_wait() succeeds.
 */

/**
 * ferry_copy_to_device() - Copy from the host. Large pageable memory is staged by several threads.
 * @executor: Who copies.
 * @to: The destination.
 * @from: Any host memory.
 * @bytes: How much.
 * @timeout_ns: How long to wait.
 * @why: Direction, addresses, size and the driver's error.
 */
FERRY_API enum ferry_code ferry_copy_to_device(struct ferry_executor *executor,
					       struct ferry_buffer to, const void *from,
					       size_t bytes, uint64_t timeout_ns,
					       struct ferry_status *why);

/**
 * ferry_copy_to_host() - Copy to the host. Large pageable memory is staged by several threads.
 * @executor: Who copies.
 * @to: Any host memory.
 * @from: The source.
 * @bytes: How much.
 * @timeout_ns: How long to wait.
 * @why: Direction, addresses, size and the driver's error.
 */
FERRY_API enum ferry_code ferry_copy_to_host(struct ferry_executor *executor, void *to,
					     struct ferry_buffer from, size_t bytes,
					     uint64_t timeout_ns, struct ferry_status *why);

/**
 * ferry_copy_on_device() - Copy between buffers, which may be on two GPUs and must not overlap.
 * @executor: Who copies.
 * @to: The destination.
 * @from: The source.
 * @bytes: How much.
 * @timeout_ns: How long to wait.
 * @why: Direction, addresses, size and the driver's error.
 */
FERRY_API enum ferry_code ferry_copy_on_device(struct ferry_executor *executor,
					       struct ferry_buffer to, struct ferry_buffer from,
					       size_t bytes, uint64_t timeout_ns,
					       struct ferry_status *why);

/**
 * ferry_fill() - Fill a whole buffer with a pattern.
 * @executor: Who fills.
 * @buffer: Its address and length are multiples of @width.
 * @pattern: The value, which must fit in @width bytes.
 * @width: 1, 2 or 4.
 * @timeout_ns: How long to wait.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_fill(struct ferry_executor *executor, struct ferry_buffer buffer,
				     uint32_t pattern, size_t width, uint64_t timeout_ns,
				     struct ferry_status *why);

FERRY_END_DECLS

#endif
