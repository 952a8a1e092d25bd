// SPDX-License-Identifier: MIT
/*
 * The driver copies pageable memory through a pinned buffer with one thread, which is several times
 * slower than the bus. Here the copy is cut into pieces, and each thread moves a piece through a
 * slot of its own. A slot's event marks the last DMA that used it. Slots are taken in turn, and
 * there are two for each thread, so that DMA has usually ended when its slot comes round again.
 */
#include "exec/staging.h"

#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/stream_copy.h"
#include "base/workers.h"

#define SLOT_BYTES (2 * MIB)
#define SMALLEST_PIECE_BYTES (256 * KIB)
/* From this size on a copy would only churn the CPU's caches, so its stores bypass them. */
#define UNCACHED_BYTES (8 * MIB)

struct slot {
	struct ferry_list link;
	char *data;
	void *event;
};

struct stage {
	struct ferry_executor *executor;
	void *pinned;
	pthread_mutex_t lock;
	pthread_cond_t returned;
	struct ferry_list idle;
	size_t count;
	struct slot slots[];
};

struct staged_copy {
	struct ferry_work job;
	struct stage *stage;
	struct ferry_stream *stream;
	const struct ferry_platform_copy *copy;
	size_t piece_bytes;
	struct ferry_pacer pacer;
	atomic_bool failed;
	struct ferry_status failure; /* written by whoever set @failed */
};

static void destroy_stage(void *resource)
{
	struct stage *stage = resource;
	struct ferry_executor *executor = stage->executor;

	for (size_t i = 0; i < stage->count && stage->slots[i].event; i++)
		executor->ops.stream->event_destroy(executor, stage->slots[i].event);
	if (stage->pinned)
		executor->ops.memory->free(executor, FERRY_BUFFER_PINNED, stage->pinned);
	pthread_mutex_destroy(&stage->lock);
	pthread_cond_destroy(&stage->returned);
	free(stage);
}

static enum ferry_code create_stage(void *owner, void **resource, struct ferry_status *why)
{
	struct ferry_executor *executor = owner;
	size_t count = 2 * executor->options.copy_threads;
	struct stage *stage = calloc(1, sizeof(*stage) + count * sizeof(*stage->slots));
	enum ferry_code code;

	if (!stage)
		return ferry_fail_no_memory(why, "staging slots");
	stage->executor = executor;
	stage->count = count;
	pthread_mutex_init(&stage->lock, NULL);
	pthread_cond_init(&stage->returned, NULL);
	ferry_list_init(&stage->idle);
	code = executor->ops.memory->alloc(executor, FERRY_SPACE_PINNED, count * SLOT_BYTES,
					   &stage->pinned, why);
	for (size_t i = 0; !code && i < count; i++) {
		stage->slots[i].data = (char *)stage->pinned + i * SLOT_BYTES;
		ferry_list_append(&stage->idle, &stage->slots[i].link);
		code = executor->ops.stream->event_create(executor, false, &stage->slots[i].event,
							  why);
	}
	if (code)
		destroy_stage(stage);
	else
		*resource = stage;
	return ferry_while(code, why, "making %zu MiB of staging slots", count * SLOT_BYTES / MIB);
}

static const struct ferry_resource_type stage_type = { sizeof(stage_type), create_stage,
						       destroy_stage };

static struct slot *take_slot(struct stage *stage, uint64_t deadline)
{
	struct slot *slot;

	pthread_mutex_lock(&stage->lock);
	do
		slot = ferry_list_pop(&stage->idle, struct slot, link);
	while (!slot && ferry_cond_wait_until(&stage->returned, &stage->lock, deadline));
	pthread_mutex_unlock(&stage->lock);
	return slot;
}

static void return_slot(struct stage *stage, struct slot *slot)
{
	pthread_mutex_lock(&stage->lock);
	ferry_list_append(&stage->idle, &slot->link);
	pthread_cond_signal(&stage->returned);
	pthread_mutex_unlock(&stage->lock);
}

static enum ferry_code await_slot(struct staged_copy *staged, struct slot *slot,
				  struct ferry_status *why)
{
	enum ferry_code code = ferry_await_event(staged->stage->executor, slot->event,
						 ferry_time_left(staged->pacer.deadline), why);

	return code == FERRY_DEADLINE_EXCEEDED ? ferry_pacer_expired(&staged->pacer, why) : code;
}

static enum ferry_code queue_dma(struct staged_copy *staged, struct slot *slot,
				 const struct ferry_platform_copy *dma, struct ferry_status *why)
{
	const struct ferry_platform_ops *ops = &staged->stage->executor->ops;
	enum ferry_code code = ops->memory->copy(staged->stream, dma, why);

	if (code)
		return code;
	code = ops->stream->record(staged->stream, slot->event, why);
	/* Nothing tells the slot's next user about this DMA, so it has to end first. */
	if (code)
		ferry_stream_await(staged->stream, ferry_time_left(staged->pacer.deadline), NULL);
	return code;
}

static void move_bytes(const struct ferry_platform_copy *copy, void *to, const void *from,
		       size_t bytes)
{
	if (copy->bytes < UNCACHED_BYTES)
		memcpy(to, from, bytes);
	else
		ferry_stream_copy(to, from, bytes);
}

static enum ferry_code move_piece(struct staged_copy *staged, struct slot *slot, size_t offset,
				  struct ferry_status *why)
{
	const struct ferry_platform_copy *copy = staged->copy;
	size_t bytes = MIN(staged->piece_bytes, copy->bytes - offset);
	const char *from = (const char *)copy->from + offset;
	char *to = (char *)copy->to + offset;
	enum ferry_code code = await_slot(staged, slot, why);

	if (code)
		return code;
	if (copy->direction == FERRY_TO_DEVICE) {
		move_bytes(copy, slot->data, from, bytes);
		return queue_dma(
			staged, slot,
			&(struct ferry_platform_copy){ FERRY_TO_DEVICE, to, slot->data, bytes },
			why);
	}
	code = queue_dma(staged, slot,
			 &(struct ferry_platform_copy){ FERRY_TO_HOST, slot->data, from, bytes },
			 why);
	if (!code)
		code = await_slot(staged, slot, why);
	if (!code)
		move_bytes(copy, to, slot->data, bytes);
	return code;
}

static void run_piece(struct ferry_work *job, size_t piece)
{
	struct staged_copy *staged = container_of(job, struct staged_copy, job);
	struct ferry_status cause;
	enum ferry_code code;
	struct slot *slot;

	if (staged->failed)
		return;
	slot = take_slot(staged->stage, staged->pacer.deadline);
	if (slot) {
		code = move_piece(staged, slot, piece * staged->piece_bytes, &cause);
		return_slot(staged->stage, slot);
	} else {
		code = ferry_pacer_expired(&staged->pacer, &cause);
	}
	if (code && !atomic_exchange(&staged->failed, true))
		staged->failure = cause;
}

bool ferry_copy_is_pageable(struct ferry_executor *executor, const struct ferry_platform_copy *copy)
{
	struct ferry_buffer host = { copy->to, copy->bytes };
	enum ferry_space space;

	if (!copy->bytes || copy->direction == FERRY_ON_DEVICE)
		return false;
	if (copy->direction == FERRY_TO_DEVICE)
		host.data = (void *)copy->from;
	return !executor->ops.memory->locate(host, &space, NULL) && space == FERRY_SPACE_PAGEABLE;
}

enum ferry_code ferry_staging_copy(struct ferry_stream *stream,
				   const struct ferry_platform_copy *copy, uint64_t timeout_ns,
				   struct ferry_status *why)
{
	struct ferry_executor *executor = ferry_owner(stream);
	unsigned int threads = executor->options.copy_threads;
	struct staged_copy staged = {
		.job = { .run = run_piece },
		.stream = stream,
		.copy = copy,
		.pacer = ferry_pacer_start(executor, timeout_ns),
	};
	size_t share = ALIGN_UP(DIV_ROUND_UP(copy->bytes, 4 * threads), SMALLEST_PIECE_BYTES);
	void *stage;
	enum ferry_code code = ferry_executor_resource(executor, &stage_type, &stage, why);

	if (code)
		return code;
	staged.stage = stage;
	staged.piece_bytes = MIN(share, SLOT_BYTES);
	staged.job.pieces = DIV_ROUND_UP(copy->bytes, staged.piece_bytes);
	staged.job.workers = MIN(threads, staged.job.pieces) - 1;
	ferry_work_submit(&staged.job);
	ferry_work_finish(&staged.job);
	code = ferry_stream_await(stream, ferry_time_left(staged.pacer.deadline), why);
	if (staged.failed)
		return ferry_fail_with(why, &staged.failure);
	return code == FERRY_DEADLINE_EXCEEDED ? ferry_pacer_expired(&staged.pacer, why) : code;
}
