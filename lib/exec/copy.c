// SPDX-License-Identifier: MIT
/*
 * Copies and fills, blocking and queued. All go through one check, one description of a failure
 * and one span. A blocking one runs on a lane: a stream of the executor's that nothing else is
 * using, so that it waits for no other work.
 */
#include <stdio.h>

#include "base/clock.h"
#include "exec/staging.h"

/* A copy if @copy.bytes is not 0; else a fill, or nothing. */
struct work {
	struct ferry_executor *executor;
	struct ferry_stream *stream; /* NULL if it blocks */
	uint64_t timeout_ns;
	struct ferry_platform_copy copy;
	size_t to_bytes, from_bytes;
	struct ferry_fill fill;
};

static const char *const direction_names[] = {
	[FERRY_TO_DEVICE] = "host to device",
	[FERRY_TO_HOST] = "device to host",
	[FERRY_ON_DEVICE] = "device to device",
};

static enum ferry_code check_copy(const struct work *work, struct ferry_status *why)
{
	const struct ferry_platform_copy *copy = &work->copy;
	uintptr_t to = (uintptr_t)copy->to, from = (uintptr_t)copy->from;

	if (copy->bytes > work->to_bytes)
		return ferry_fail(why, FERRY_OUT_OF_RANGE, "the destination has %zu bytes",
				  work->to_bytes);
	if (copy->bytes > work->from_bytes)
		return ferry_fail(why, FERRY_OUT_OF_RANGE, "the source has %zu bytes",
				  work->from_bytes);
	if (!to || !from)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the %s is NULL",
				  to ? "source" : "destination");
	if (MAX(to, from) - MIN(to, from) < copy->bytes)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the two ranges overlap");
	return FERRY_OK;
}

static enum ferry_code check_fill(const struct ferry_fill *fill, struct ferry_status *why)
{
	if (fill->width != 1 && fill->width != 2 && fill->width != 4)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the width is %zu, not 1, 2 or 4",
				  fill->width);
	if ((uint64_t)fill->pattern >> 8 * fill->width)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "the pattern does not fit in a width of %zu", fill->width);
	if (((uintptr_t)fill->data | fill->bytes) % fill->width)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "the address or the length is no multiple of %zu", fill->width);
	if (!fill->data)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the buffer is NULL");
	return FERRY_OK;
}

static void describe(const struct work *work, struct ferry_status *why)
{
	const struct ferry_platform_copy *copy = &work->copy;

	if (copy->bytes)
		ferry_status_prefix(why, "copying %zu bytes %s, from %p to %p on %s", copy->bytes,
				    direction_names[copy->direction], copy->from, copy->to,
				    work->executor->name);
	else
		ferry_status_prefix(why, "filling %zu bytes at %p on %s with %#x", work->fill.bytes,
				    work->fill.data, work->executor->name, work->fill.pattern);
}

static enum ferry_code submit(const struct work *work, struct ferry_stream *stream,
			      struct ferry_status *why)
{
	const struct ferry_memory_ops *ops = work->executor->ops.memory;

	return work->copy.bytes ? ops->copy(stream, &work->copy, why) :
				  ops->fill(stream, &work->fill, why);
}

static enum ferry_code take_lane(struct ferry_executor *executor, struct ferry_stream **lane,
				 struct ferry_status *why)
{
	struct ferry_stream *idle;

	pthread_mutex_lock(&executor->lock);
	ferry_list_for_each(idle, &executor->idle_lanes, sibling)
		if (!idle->busy || !ferry_stream_await(idle, 0, NULL))
			break;
	if (idle)
		ferry_list_remove(&idle->sibling);
	pthread_mutex_unlock(&executor->lock);
	if (!idle)
		return ferry_stream_create_internal(executor, 0, lane, why);
	*lane = idle;
	return FERRY_OK;
}

static enum ferry_code run_on_lane(const struct work *work, struct ferry_status *why)
{
	struct ferry_executor *executor = work->executor;
	struct ferry_stream *lane;
	enum ferry_code code = take_lane(executor, &lane, why);

	if (code)
		return code;
	/* Whatever its size, because the driver would block on it with no timeout. */
	if (ferry_copy_is_pageable(executor, &work->copy)) {
		code = ferry_staging_copy(lane, &work->copy, work->timeout_ns, why);
	} else {
		code = submit(work, lane, why);
		if (!code)
			code = ferry_stream_await(lane, work->timeout_ns, why);
	}
	pthread_mutex_lock(&executor->lock);
	lane->busy = code;
	ferry_list_prepend(&executor->idle_lanes, &lane->sibling);
	pthread_mutex_unlock(&executor->lock);
	return code;
}

static enum ferry_code run_blocking(const struct work *work, struct ferry_status *why)
{
	const struct ferry_memory_ops *ops = work->executor->ops.memory;

	if (!ops->copy_now)
		return run_on_lane(work, why);
	if (work->copy.bytes)
		ops->copy_now(&work->copy);
	else
		ops->fill_now(&work->fill);
	return FERRY_OK;
}

static enum ferry_code run_queued(const struct work *work, struct ferry_status *why)
{
	uint64_t timeout_ns = work->executor->options.stall_timeout_ns;
	enum ferry_code code;

	if (work->copy.bytes < FERRY_STAGING_PAYS_BYTES || ferry_capture_of(work->stream) ||
	    !ferry_copy_is_pageable(work->executor, &work->copy))
		return submit(work, work->stream, why);
	/* Slots are shared, so none may be left waiting behind this stream's earlier work. */
	code = ferry_stream_await(work->stream, timeout_ns, why);
	return code ? code : ferry_staging_copy(work->stream, &work->copy, timeout_ns, why);
}

static enum ferry_code check_and_run(const struct work *work, struct ferry_status *why)
{
	enum ferry_code code = work->stream ? ferry_stream_usable(work->stream, why) : FERRY_OK;
	bool queued = false;

	if (code || (!work->copy.bytes && !work->fill.bytes))
		return code;
	code = work->copy.bytes ? check_copy(work, why) : check_fill(&work->fill, why);
	if (!code) {
		queued = work->stream;
		code = queued ? run_queued(work, why) : run_blocking(work, why);
	}
	if (likely(!code))
		return FERRY_OK;
	describe(work, why);
	return queued ? ferry_stream_broke(work->stream, why, why) : code;
}

static struct ferry_span span_of(const struct work *work)
{
	struct ferry_span span = ferry_executor_span(work->executor, work->stream, "copy",
						     direction_names[work->copy.direction]);

	if (work->fill.width)
		span.category = span.name = "fill";
	span.detail = work->stream ? "queued" : "blocking";
	span.bytes = work->copy.bytes + work->fill.bytes;
	return span;
}

static enum ferry_code run(const struct work *work, struct ferry_status *why)
{
	struct ferry_status cause;

	return ferry_traced(span_of(work), cause, why, check_and_run(work, &cause));
}

static struct work blocking(struct ferry_executor *executor, uint64_t timeout_ns)
{
	return (struct work){ .executor = executor, .timeout_ns = timeout_ns };
}

static struct work queued_on(struct ferry_stream *stream)
{
	return (struct work){ .executor = ferry_owner(stream), .stream = stream };
}

/* Host memory, whose length only the caller knows, up to the end of the address space. */
static struct ferry_buffer host_memory(const void *data)
{
	return (struct ferry_buffer){ (void *)data, UINTPTR_MAX - (uintptr_t)data };
}

static enum ferry_code run_copy(struct work work, enum ferry_direction direction,
				struct ferry_buffer to, struct ferry_buffer from, size_t bytes,
				struct ferry_status *why)
{
	work.copy = (struct ferry_platform_copy){ direction, to.data, from.data, bytes };
	work.to_bytes = to.bytes;
	work.from_bytes = from.bytes;
	return run(&work, why);
}

static enum ferry_code run_fill(struct work work, struct ferry_buffer buffer, uint32_t pattern,
				size_t width, struct ferry_status *why)
{
	work.fill = (struct ferry_fill){ buffer.data, buffer.bytes, width, pattern };
	return run(&work, why);
}

enum ferry_code ferry_copy_to_device(struct ferry_executor *executor, struct ferry_buffer to,
				     const void *from, size_t bytes, uint64_t timeout_ns,
				     struct ferry_status *why)
{
	return run_copy(blocking(executor, timeout_ns), FERRY_TO_DEVICE, to, host_memory(from),
			bytes, why);
}

enum ferry_code ferry_copy_to_host(struct ferry_executor *executor, void *to,
				   struct ferry_buffer from, size_t bytes, uint64_t timeout_ns,
				   struct ferry_status *why)
{
	return run_copy(blocking(executor, timeout_ns), FERRY_TO_HOST, host_memory(to), from, bytes,
			why);
}

enum ferry_code ferry_copy_on_device(struct ferry_executor *executor, struct ferry_buffer to,
				     struct ferry_buffer from, size_t bytes, uint64_t timeout_ns,
				     struct ferry_status *why)
{
	return run_copy(blocking(executor, timeout_ns), FERRY_ON_DEVICE, to, from, bytes, why);
}

enum ferry_code ferry_fill(struct ferry_executor *executor, struct ferry_buffer buffer,
			   uint32_t pattern, size_t width, uint64_t timeout_ns,
			   struct ferry_status *why)
{
	return run_fill(blocking(executor, timeout_ns), buffer, pattern, width, why);
}

enum ferry_code ferry_stream_copy_to_device(struct ferry_stream *stream, struct ferry_buffer to,
					    const void *from, size_t bytes,
					    struct ferry_status *why)
{
	return run_copy(queued_on(stream), FERRY_TO_DEVICE, to, host_memory(from), bytes, why);
}

enum ferry_code ferry_stream_copy_to_host(struct ferry_stream *stream, void *to,
					  struct ferry_buffer from, size_t bytes,
					  struct ferry_status *why)
{
	return run_copy(queued_on(stream), FERRY_TO_HOST, host_memory(to), from, bytes, why);
}

enum ferry_code ferry_stream_copy_on_device(struct ferry_stream *stream, struct ferry_buffer to,
					    struct ferry_buffer from, size_t bytes,
					    struct ferry_status *why)
{
	return run_copy(queued_on(stream), FERRY_ON_DEVICE, to, from, bytes, why);
}

enum ferry_code ferry_stream_fill(struct ferry_stream *stream, struct ferry_buffer buffer,
				  uint32_t pattern, size_t width, struct ferry_status *why)
{
	return run_fill(queued_on(stream), buffer, pattern, width, why);
}

static enum ferry_code submit_alone(const struct work *work, struct ferry_status *why)
{
	enum ferry_code code = ferry_stream_usable(work->stream, why);

	if (code || !work->copy.bytes)
		return code;
	code = submit(work, work->stream, why);
	if (unlikely(code))
		describe(work, why);
	return code;
}

static enum ferry_code copy_alone(struct ferry_stream *stream, struct ferry_platform_copy copy,
				  struct ferry_status *why)
{
	struct work work = queued_on(stream);
	struct ferry_status cause;

	work.copy = copy;
	return ferry_traced(span_of(&work), cause, why, submit_alone(&work, &cause));
}

enum ferry_code ferry_gpu_copy(struct ferry_stream *stream, enum ferry_direction direction,
			       void *to, const void *from, size_t bytes, struct ferry_status *why)
{
	return copy_alone(stream, (struct ferry_platform_copy){ direction, to, from, bytes }, why);
}

enum ferry_code ferry_gpu_upload(struct ferry_stream *stream, void *to, const void *from,
				 size_t bytes, struct ferry_status *why)
{
	return copy_alone(stream,
			  (struct ferry_platform_copy){ FERRY_TO_DEVICE, to, from, bytes, true },
			  why);
}
