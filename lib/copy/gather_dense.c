// SPDX-License-Identifier: MIT
/*
 * The kernel writes its own GPU's memory and pinned memory. To any other destination the tensor
 * goes in pieces through a pinned bounce buffer, which takes nothing from a GPU that is full.
 */
#include "copy/gather_dense.h"

#include <stdlib.h>

#include "base/clock.h"
#include "base/tensor.h"
#include "exec/stream.h"
#include "copy/gather.h"

#define BOUNCE_BYTES (8 * MIB)

/* A resource of each GPU's shared executor, which is never closed. */
struct gpu {
	pthread_mutex_t lock; /* guards the gatherer */
	struct ferry_gatherer gatherer;
	struct ferry_stream *stream; /* for the copies that block */
};

/* A table that queued work still uses. */
struct busy_table {
	struct gpu *gpu;
	struct ferry_gather_table *table;
};

static enum ferry_code create_gpu(void *executor, void **resource, struct ferry_status *why)
{
	struct gpu *gpu = calloc(1, sizeof(*gpu));
	enum ferry_code code;

	if (!gpu)
		return ferry_fail_no_memory(why, "a GPU's gather kernel");
	code = ferry_stream_create_internal(executor, 0, &gpu->stream, why);
	if (code) {
		free(gpu);
		return code;
	}
	pthread_mutex_init(&gpu->lock, NULL);
	ferry_gatherer_init(&gpu->gatherer, executor);
	*resource = gpu;
	return FERRY_OK;
}

static const struct ferry_resource_type gpu_type = { sizeof(gpu_type), create_gpu };

static void put_table(struct gpu *gpu, struct ferry_gather_table *table)
{
	pthread_mutex_lock(&gpu->lock);
	ferry_gather_table_put(&gpu->gatherer, table);
	while ((table = ferry_gatherer_take_idle(&gpu->gatherer, ferry_now())))
		ferry_gather_table_free(table);
	pthread_mutex_unlock(&gpu->lock);
}

static void put_busy_table(const struct ferry_status *failure, void *context)
{
	struct busy_table *busy = context;

	put_table(busy->gpu, busy->table);
	free(busy);
}

/* If the stream can neither tell nor be waited for, the table is never used again. */
static void put_table_after(struct gpu *gpu, struct ferry_gather_table *table,
			    struct ferry_stream *stream)
{
	struct busy_table *busy = malloc(sizeof(*busy));

	if (busy) {
		*busy = (struct busy_table){ gpu, table };
		if (!ferry_stream_notify(stream, put_busy_table, busy, NULL))
			return;
		free(busy);
	}
	if (!ferry_stream_catch_up(stream, NULL))
		put_table(gpu, table);
}

static enum ferry_code launch(struct gpu *gpu, struct ferry_stream *stream,
			      const struct ferry_copy *copy, struct ferry_status *why)
{
	struct ferry_gather_table *table;
	enum ferry_code code;

	pthread_mutex_lock(&gpu->lock);
	code = ferry_gather_launch(&gpu->gatherer, stream, copy, &table, why);
	pthread_mutex_unlock(&gpu->lock);
	if (table)
		put_table_after(gpu, table, stream);
	return code;
}

static enum ferry_code gather_piece(struct gpu *gpu, struct ferry_stream *stream, char *to,
				    bool to_gpu, const struct ferry_data_segment *from,
				    size_t offset, size_t bytes, struct ferry_status *why)
{
	const struct ferry_copy copy = {
		.to = { to },
		.from = { NULL, from, 1 },
		.offset = from->start + offset,
		.bytes = bytes,
		.to_gpu = to_gpu,
		.from_gpu = true,
	};

	return launch(gpu, stream, &copy, why);
}

enum ferry_code ferry_gather_segments(const struct ferry_data_segment *to,
				      const struct ferry_data_segment *from, uint32_t count,
				      struct ferry_stream *stream, struct ferry_status *why)
{
	const struct ferry_copy copy = {
		.to = { NULL, to, count },
		.from = { NULL, from, count },
		.bytes = ferry_data_segment_end(&to[count - 1]),
		.to_gpu = true,
		.from_gpu = true,
	};
	struct ferry_executor *executor;
	struct gpu *gpu = NULL;
	enum ferry_code code = ferry_executor_get(from->device, &executor, why);

	code = code ?: ferry_executor_resource(executor, &gpu_type, (void **)&gpu, why);
	return code ?: launch(gpu, stream, &copy, why);
}

static enum ferry_code empty_bounce(struct ferry_stream *stream,
				    const struct ferry_data_segment *to, char *bounce,
				    size_t offset, size_t bytes, struct ferry_status *why)
{
	enum ferry_code code;

	if (!ferry_device_is_host(to->device))
		return ferry_gpu_copy(stream, FERRY_TO_DEVICE, to->data + offset, bounce, bytes,
				      why);
	code = ferry_stream_catch_up(stream, why);
	if (!code)
		ferry_copy_on_host(&(struct ferry_copy){
			.to = { to->data + offset },
			.from = { bounce },
			.bytes = bytes,
			.whole_bytes = to->bytes,
		});
	return code;
}

static enum ferry_code gather_through_bounce(struct gpu *gpu, struct ferry_stream *stream,
					     const struct ferry_data_segment *to,
					     const struct ferry_data_segment *from,
					     struct ferry_status *why)
{
	struct ferry_gather_table *bounce;
	enum ferry_code code;

	pthread_mutex_lock(&gpu->lock);
	code = ferry_gather_table_get(&gpu->gatherer, MIN(from->bytes, BOUNCE_BYTES), false,
				      &bounce, why);
	pthread_mutex_unlock(&gpu->lock);
	if (code)
		return code;
	for (size_t at = 0; !code && at < from->bytes; at += BOUNCE_BYTES) {
		size_t bytes = MIN(from->bytes - at, BOUNCE_BYTES);

		code = gather_piece(gpu, stream, bounce->buffer.data, false, from, at, bytes, why);
		if (!code)
			code = empty_bounce(stream, to, bounce->buffer.data, at, bytes, why);
	}
	if (!code && ferry_device_is_host(to->device))
		put_table(gpu, bounce);
	else
		put_table_after(gpu, bounce, stream);
	return code;
}

/* The driver refuses a copy with a bad address, but a kernel that meets one ruins the context. */
static enum ferry_code check_on_gpu(const struct ferry_data_segment *end, const char *role,
				    struct ferry_status *why)
{
	struct ferry_pointer pointer;
	enum ferry_code code = ferry_pointer_describe(end->data, &pointer, why);

	if (code ||
	    (pointer.on_device &&
	     ferry_pointer_holds(&pointer, end->data, ferry_data_segment_span(end)) &&
	     (pointer.kind == FERRY_POINTER_MANAGED || pointer.ordinal == end->device.ordinal)))
		return code;
	return ferry_fail(why, FERRY_INVALID_ARGUMENT,
			  "the %s's %zu bytes at %p are not within an allocation on cuda:%d", role,
			  ferry_data_segment_span(end), (void *)end->data, end->device.ordinal);
}

static bool kernel_reaches(const struct ferry_data_segment *to,
			   const struct ferry_data_segment *from)
{
	return ferry_device_is_host(to->device) ? ferry_gpu_knows(to->data, to->bytes) :
						  to->device.ordinal == from->device.ordinal;
}

enum ferry_code ferry_gather_dense(const struct ferry_data_segment *to,
				   const struct ferry_data_segment *from,
				   struct ferry_stream *stream, struct ferry_status *why)
{
	struct ferry_executor *executor;
	enum ferry_code code = ferry_executor_get(from->device, &executor, why);
	struct gpu *gpu;

	if (!code)
		code = check_on_gpu(from, "source", why);
	if (!code && !ferry_device_is_host(to->device))
		code = check_on_gpu(to, "destination", why);
	if (!code)
		code = ferry_executor_resource(executor, &gpu_type, (void **)&gpu, why);
	if (code)
		return code;
	if (kernel_reaches(to, from))
		code = gather_piece(gpu, stream ?: gpu->stream, to->data,
				    !ferry_device_is_host(to->device), from, 0, from->bytes, why);
	else
		code = gather_through_bounce(gpu, stream ?: gpu->stream, to, from, why);
	if (stream)
		return code;
	/* After a failure too, because earlier pieces may still be on their way. */
	if (!code)
		return ferry_stream_catch_up(gpu->stream, why);
	if (code != FERRY_DEADLINE_EXCEEDED)
		ferry_stream_catch_up(gpu->stream, NULL);
	return code;
}
