// SPDX-License-Identifier: MIT
#include "transfer/copy.h"

#include <stdlib.h>
#include <string.h>

#include "base/pool.h"
#include "base/status.h"
#include "base/stream_copy.h"
#include "base/thread.h"
#include "exec/interop.h"
#include "transfer/gather.h"
#include "base/runs.h"
#include "transfer/odometer.h"
#include "transport/shm/shm.h"

/* Copied under the node's lock, in about the time that handing it to a thread would take. */
#define AT_ONCE_BYTES (128 * KIB)
/* The piece bounds how long a waiter that helps is away from its node. */
#define MAX_PIECE_BYTES MIB
/* From here on source and destination no longer fit a cache, so the stores bypass it. */
#define STREAMING_BYTES (8 * MIB)
/* For a copy that has no node to say how many. More would only share the memory's bandwidth. */
#define MAX_BLOCKING_THREADS 8
/* An odometer ends a short copy sooner than an event, but slows a pipeline of whole slots. */
#define COUNTED_BYTES (512 * KIB)

/* A GPU copies in each direction with an engine of its own, so each direction has a stream. */
struct gpu {
	struct ferry_list link;
	int32_t ordinal;
	struct ferry_executor *executor;
	struct ferry_stream *streams[FERRY_ON_DEVICE + 1];
	struct ferry_odometer odometers[FERRY_ON_DEVICE + 1];
	struct ferry_pool marks;
	struct ferry_gatherer gatherer;
};

/* The end of a queued copy. */
struct ferry_gpu_mark {
	struct gpu *gpu;
	enum ferry_direction direction;
	/* In its stream's odometer, and in the event. With neither, the stream is asked. */
	bool counted, recorded;
	uint32_t count;
	struct ferry_event *event;
	struct ferry_gather_table *table;
};

void ferry_copier_init(struct ferry_copier *copier, struct ferry_loop *loop, unsigned int threads)
{
	*copier = (struct ferry_copier){ .loop = loop, .threads = threads };
	copier->paired_threads = MIN(threads, MAX(ferry_cpu_count() / 2, 1));
	ferry_list_init(&copier->gpus);
}

void ferry_copier_sweep(struct ferry_copier *copier, uint64_t now)
{
	struct gpu *gpu;

	ferry_list_for_each(gpu, &copier->gpus, link)
		ferry_gatherer_sweep(&gpu->gatherer, now);
}

void ferry_copier_destroy(struct ferry_copier *copier)
{
	struct gpu *gpu;

	while ((gpu = ferry_list_pop(&copier->gpus, struct gpu, link))) {
		ferry_pool_clear(&gpu->marks);
		for (size_t i = 0; i < ARRAY_SIZE(gpu->streams); i++) {
			ferry_stream_destroy(gpu->streams[i]);
			ferry_odometer_destroy(&gpu->odometers[i], gpu->executor);
		}
		ferry_gatherer_destroy(&gpu->gatherer);
		free(gpu);
	}
}

static void destroy_mark(void *mark)
{
	ferry_event_destroy(((struct ferry_gpu_mark *)mark)->event);
}

static enum ferry_code find_gpu(struct ferry_copier *copier, struct ferry_device device,
				struct gpu **found, struct ferry_status *why)
{
	struct ferry_executor *executor;
	enum ferry_code code;
	struct gpu *gpu;

	ferry_list_for_each(gpu, &copier->gpus, link)
		if (gpu->ordinal == device.ordinal)
			break;
	if (!gpu) {
		code = ferry_executor_get(device, &executor, why);
		if (code)
			return code;
		gpu = calloc(1, sizeof(*gpu));
		if (!gpu)
			return ferry_fail_no_memory(why, "a GPU's streams");
		gpu->ordinal = device.ordinal;
		gpu->executor = executor;
		ferry_pool_init(&gpu->marks, sizeof(struct ferry_gpu_mark), destroy_mark);
		ferry_gatherer_init(&gpu->gatherer, executor);
		ferry_list_append(&copier->gpus, &gpu->link);
	}
	*found = gpu;
	return FERRY_OK;
}

static bool has_gaps(const struct ferry_copy *copy)
{
	return copy->to_layout || copy->from_layout;
}

static enum ferry_code start_on_gpu(struct ferry_copy *copy, struct ferry_status *why)
{
	const struct ferry_stream_options options = { sizeof(options), "ferry-transfer" };
	enum ferry_direction direction = !copy->from_gpu ? FERRY_TO_DEVICE :
					 copy->to_gpu	 ? FERRY_ON_DEVICE :
							   FERRY_TO_HOST;
	struct ferry_gpu_mark *mark;
	struct ferry_stream **stream;
	struct gpu *gpu = NULL;
	enum ferry_code code = find_gpu(copy->copier, copy->gpu, &gpu, why);

	if (code)
		return code;
	mark = ferry_pool_get(&gpu->marks);
	if (!mark)
		return ferry_fail_no_memory(why, "a GPU copy");
	stream = &gpu->streams[direction];
	if (!*stream)
		code = ferry_stream_create(gpu->executor, &options, stream, why);
	if (!code && !mark->event)
		code = ferry_event_create(gpu->executor, &mark->event, why);
	mark->table = NULL;
	if (!code && has_gaps(copy))
		code = ferry_gather_launch(&gpu->gatherer, *stream, copy, &mark->table, why);
	else if (!code && direction == FERRY_TO_DEVICE && !copy->from_pageable)
		code = ferry_gpu_upload(*stream, copy->to, copy->from, copy->bytes, why);
	else if (!code)
		code = ferry_gpu_copy(*stream, direction, copy->to, copy->from, copy->bytes, why);
	if (code) {
		ferry_pool_put(&gpu->marks, mark);
		return code;
	}
	/* The copy is queued, so it has to be waited for even without its event. */
	mark->gpu = gpu;
	mark->direction = direction;
	mark->counted = direction != FERRY_ON_DEVICE && copy->bytes < COUNTED_BYTES &&
			ferry_odometer_mark(&gpu->odometers[direction], gpu->executor, *stream,
					    &mark->count);
	mark->recorded = !mark->counted && !ferry_event_record(mark->event, *stream, NULL);
	copy->mark = mark;
	copy->copier->gpu_copies++;
	return FERRY_OK;
}

static bool bypasses_cache(const struct ferry_copy *copy)
{
	return MAX(copy->bytes, copy->whole_bytes) >= STREAMING_BYTES;
}

static void copy_runs(struct ferry_copy *copy, size_t at, size_t bytes)
{
	char *to = copy->to_layout ? copy->to : copy->to + at;
	uintptr_t from = (uintptr_t)copy->from + (copy->from_layout ? 0 : at);
	struct ferry_runs runs;
	int error = 0;

	ferry_runs_begin(&runs, copy->to_layout, copy->from_layout, copy->offset + at, bytes);
	if (copy->reader)
		error = ferry_runs_read(&runs, to, copy->reader, from);
	else
		ferry_runs_copy(&runs, to, (const char *)from, bypasses_cache(copy));
	if (error)
		copy->read_error = error;
}

static void copy_piece(struct ferry_work *job, size_t piece)
{
	struct ferry_copy *copy = container_of(job, struct ferry_copy, job);
	size_t at = piece * copy->piece_bytes, bytes = MIN(copy->piece_bytes, copy->bytes - at);

	if (has_gaps(copy)) {
		copy_runs(copy, at, bytes);
	} else if (copy->reader) {
		int error = ferry_shm_read(copy->reader, copy->to + at, (uintptr_t)copy->from + at,
					   bytes);

		if (error)
			copy->read_error = error;
	} else if (copy->for_peer) {
		ferry_handover_copy(&copy->copier->handover, copy->to + at, copy->from + at, bytes);
	} else if (bypasses_cache(copy)) {
		ferry_stream_copy(copy->to + at, copy->from + at, bytes);
	} else {
		memcpy(copy->to + at, copy->from + at, bytes);
	}
}

static void wake_node(struct ferry_work *job)
{
	ferry_loop_kick(container_of(job, struct ferry_copy, job)->copier->loop);
}

/* The calling thread is one of @threads. */
static void share_among(struct ferry_copy *copy, unsigned int threads)
{
	size_t share = ALIGN_UP(copy->bytes / threads, 4 * KIB);

	copy->piece_bytes = MIN(MAX(share, AT_ONCE_BYTES), MAX_PIECE_BYTES);
	copy->job.run = copy_piece;
	copy->job.pieces = DIV_ROUND_UP(copy->bytes, copy->piece_bytes);
	copy->job.workers = threads - 1;
	ferry_work_submit(&copy->job);
}

static void copy_at_once(struct ferry_copy *copy)
{
	copy->piece_bytes = copy->bytes;
	copy_piece(&copy->job, 0);
}

enum ferry_code ferry_copy_start(struct ferry_copier *copier, struct ferry_copy *copy,
				 struct ferry_status *why)
{
	copy->copier = copier;
	if (copy->to_gpu || copy->from_gpu)
		return start_on_gpu(copy, why);
	if (copy->bytes <= AT_ONCE_BYTES) {
		copy_at_once(copy);
		return FERRY_OK;
	}
	copy->on_threads = true;
	copy->job.finished = wake_node;
	share_among(copy, copy->paired ? copier->paired_threads : copier->threads);
	return FERRY_OK;
}

void ferry_copy_on_host(struct ferry_copy *copy)
{
	if (copy->bytes <= AT_ONCE_BYTES) {
		copy_at_once(copy);
		return;
	}
	share_among(copy, MIN(ferry_cpu_count(), MAX_BLOCKING_THREADS));
	ferry_work_finish(&copy->job);
}

static bool done_on_gpu(struct ferry_copy *copy, enum ferry_code *code, struct ferry_status *why)
{
	struct ferry_gpu_mark *mark = copy->mark;
	struct ferry_stream *stream = mark->gpu->streams[mark->direction];
	bool reached = false;

	if (mark->counted)
		*code = ferry_odometer_poll(&mark->gpu->odometers[mark->direction], stream,
					    mark->count, &reached, why);
	else if (mark->recorded)
		*code = ferry_event_poll(mark->event, &reached, why);
	else
		*code = ferry_stream_poll(stream, &reached, why);
	if (!*code && !reached)
		return false;
	ferry_gather_table_put(&mark->gpu->gatherer, mark->table);
	ferry_pool_put(&mark->gpu->marks, mark);
	copy->mark = NULL;
	copy->copier->gpu_copies--;
	return true;
}

bool ferry_copy_done(struct ferry_copy *copy, enum ferry_code *code, struct ferry_status *why)
{
	*code = FERRY_OK;
	if (copy->mark)
		return done_on_gpu(copy, code, why);
	if (copy->on_threads && !ferry_work_done(&copy->job))
		return false;
	copy->on_threads = false;
	if (copy->read_error)
		*code = ferry_fail_errno(why, copy->read_error,
					 "reading %zu bytes at %p in process %d", copy->bytes,
					 copy->from, copy->reader->peer_pid);
	return true;
}

struct ferry_event *ferry_copy_event(const struct ferry_copy *copy)
{
	struct ferry_gpu_mark *mark = copy->mark;

	/* Recorded this late, it also follows the copies that were queued since. */
	if (mark && !mark->recorded)
		mark->recorded =
			!ferry_event_record(mark->event, mark->gpu->streams[mark->direction], NULL);
	return mark && mark->recorded ? mark->event : NULL;
}

void ferry_copy_cancel(struct ferry_copy *copy)
{
	if (copy->on_threads)
		ferry_work_cancel(&copy->job);
}
