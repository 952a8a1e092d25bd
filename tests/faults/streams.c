// SPDX-License-Identifier: GPL-2.0-only
/*
 * The application's streams, on the host and on a GPU. An operation that names one comes after a slow
 * kernel there, which fills a source or makes sure that a destination is untouched.
 */
#include <sched.h>

#include "faults/gpu.h"
#include "faults/members.h"

#define KERNEL_NAME "work_before"

static void work_before(const struct ferry_host_block *block)
{
	struct transfer *transfer = *(struct transfer **)block->arguments[0];
	enum work queued = WORK_QUEUED;

	world_pause(transfer->work_ns);
	if (!atomic_compare_exchange_strong(&transfer->work, &queued, WORK_RUNNING))
		return;
	if (transfer->table.base)
		members_write_table(transfer);
	if (transfer->is_send)
		transfer_fill(transfer);
	else if (!transfer_is_blank(transfer))
		world_fail("early write: a destination changed before its stream's work");
	transfer->work = WORK_DONE;
}

static const struct ferry_host_kernel twin = { sizeof(twin), KERNEL_NAME, work_before,
					       (const size_t[]){ sizeof(struct transfer *) }, 1 };

static enum ferry_code load_on_gpu(struct ferry_executor *executor, struct ferry_program **program,
				   struct ferry_status *why)
{
	/* The stand-in looks only for the name. */
	static const struct ferry_image image = {
		sizeof(image), .data = ".version 7.0\n.target sm_75\n.entry " KERNEL_NAME "\n"
	};
	static bool added;

	if (!added)
		standin->add_kernel(&twin);
	added = true;
	return ferry_program_load(executor, &image, 1, program, why);
}

static void open_on(struct stream *stream, struct ferry_device device)
{
	struct ferry_executor *executor;
	struct ferry_status why;

	if (ferry_executor_get(device, &executor, &why) ||
	    (device.platform == FERRY_PLATFORM_HOST ?
		     ferry_program_from_functions(executor, &twin, 1, &stream->program, &why) :
		     load_on_gpu(executor, &stream->program, &why)) ||
	    ferry_program_kernel(stream->program, KERNEL_NAME, &stream->kernel, &why) ||
	    ferry_stream_create(executor, NULL, &stream->handle, &why))
		world_fail("%s", why.message);
}

static struct stream *pick_stream(struct round *round, bool on_gpu)
{
	struct stream *stream = &round->streams->each[on_gpu];

	if (!stream->handle)
		open_on(stream, (struct ferry_device){ on_gpu ? FERRY_PLATFORM_CUDA :
								FERRY_PLATFORM_HOST });
	return stream;
}

static void await(const struct stream *stream, const struct side *side)
{
	struct ferry_status why;

	if (stream->handle && ferry_stream_wait(stream->handle, side->patience_ns, &why))
		world_fail("%s", why.message);
}

void streams_await(struct streams *streams, const struct side *side)
{
	for (size_t i = 0; i < ARRAY_SIZE(streams->each); i++)
		await(&streams->each[i], side);
}

void streams_close(struct streams *streams)
{
	for (size_t i = 0; i < ARRAY_SIZE(streams->each); i++) {
		ferry_stream_destroy(streams->each[i].handle);
		ferry_program_unload(streams->each[i].program);
	}
	*streams = (struct streams){ 0 };
}

struct ferry_stream *work_queue(struct transfer *transfer, bool on_gpu)
{
	struct round *round = transfer->round;
	struct stream *stream = pick_stream(round, on_gpu);
	const struct ferry_argument argument = { &transfer, sizeof(struct transfer *) };
	const struct ferry_launch launch = { sizeof(launch), .grid = { 1 }, .block = { 1 },
					     .arguments = &argument, .count = 1 };
	struct ferry_status why;

	transfer->work_ns = roll_scale(&round->dice, NS_PER_US, round->side->pace_ns / 2);
	/* The token has to get to the other side before anything can wait for this work. */
	if (transfer->role == EXPOSES)
		transfer->work_ns = roll_below(&round->dice, 2 * round->side->pace_ns);
	transfer->work = WORK_QUEUED;
	if (ferry_kernel_launch(stream->kernel, stream->handle, &launch, &why))
		world_fail("%s", why.message);
	return stream->handle;
}

void work_end(struct transfer *transfer, bool succeeded)
{
	enum work queued = WORK_QUEUED;

	if (transfer->work == WORK_NONE)
		return;
	if (succeeded && transfer->work != WORK_DONE)
		world_fail("a %s succeeded before its stream's work",
			   transfer->is_send ? "send" : "receive");
	if (atomic_compare_exchange_strong(&transfer->work, &queued, WORK_NONE))
		count(transfer->round->side, SEEN_ENDED_BEFORE_STREAM);
	else if (succeeded)
		count(transfer->round->side, SEEN_AFTER_STREAM);
	while (transfer->work == WORK_RUNNING)
		sched_yield();
}

void work_after(struct transfer *receive, uint64_t ns)
{
	struct stream *stream = pick_stream(receive->round, true);

	if (ferry_op_order_stream(receive->op, stream->handle, ns, NULL))
		return;
	await(stream, receive->round->side);
	receive->seen_by_stream = transfer_digest(receive);
}
