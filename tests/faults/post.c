// SPDX-License-Identifier: GPL-2.0-only
/* Posting one operation, with a random choice of its memory, its layout and how it completes. */
#include <stdlib.h>
#include <string.h>

#include "faults/access.h"

#define MAX_BLOCKS (160 * KIB)
/* The stand-in's kernel is slow. */
#define MAX_GPU_BLOCKS (4 * KIB)
/* Of each member in an allocation. */
#define ALIGNMENT 256

static const char *const prefixes[KEYS] = { "s", "by r", "by send" };

struct transfer *transfer_add(struct round *round, bool is_send, unsigned int lane,
			      uint64_t timeout_ns)
{
	struct transfer *transfer = &round->transfers[round->count++];

	*transfer =
		(struct transfer){ round, NULL, is_send, .lane = lane, .timeout_ns = timeout_ns };
	transfer->told_to_end = timeout_ns;
	return transfer;
}

const char *transfer_key(const struct transfer *transfer)
{
	if (transfer->role)
		return transfer->role == LISTENS ? NOTIFICATION_KEY : "#";
	if (transfer->published)
		return *transfer->wish.name ? transfer->wish.name : published_names[transfer->lane];
	return (transfer->from_any ? prefixes : lane_keys)[transfer->lane % KEYS];
}

static bool is_publication(const struct transfer *transfer)
{
	return transfer->published && !transfer->role && transfer->is_send;
}

bool transfer_picks_gpu(const struct transfer *transfer)
{
	struct round *round = transfer->round;

	if (is_publication(transfer))
		return round->outgoing.names[transfer->lane].on_gpu;
	return round->uses_gpu && !roll_one_in(&round->dice, 3);
}

void transfer_make_buffer(struct transfer *transfer, struct buffer *buffer, size_t bytes,
			  bool on_gpu)
{
	struct round *round = transfer->round;
	enum memory memory = roll_below(&round->dice, MEMORY_PINNED);
	bool shares = round->side->node.transport == FERRY_TRANSPORT_SHM;
	int32_t gpu = roll_below(&round->dice, round->side->gpus);

	if (on_gpu)
		memory += MEMORY_GPU;
	else if (round->uses_gpu && roll_one_in(&round->dice, 4))
		memory = MEMORY_PINNED;
	else if (shares && is_publication(transfer) && roll_one_in(&round->dice, 2))
		memory = MEMORY_FERRY; /* which can be lent */
	else if (!shares && memory == MEMORY_FERRY && !roll_one_in(&round->dice, 4))
		memory = MEMORY_REGISTERED; /* which is much cheaper, and takes the same paths */
	if (bytes && !buffer->base)
		buffer_make(buffer, memory, gpu, roll_below(&round->dice, GUARD_BYTES), bytes);
}

static void make_buffer(struct transfer *transfer, size_t bytes)
{
	transfer_make_buffer(transfer, &transfer->buffer, bytes, transfer_picks_gpu(transfer));
}

static size_t most_allocated(const struct planned *planned)
{
	return planned->bytes + (size_t)planned->member_count * ALIGNMENT;
}

static size_t most_to_receive(const struct transfer *transfer)
{
	const struct plan *plan = &transfer->round->incoming;
	size_t most = 0;

	if (transfer->published)
		return most_allocated(plan->versions[transfer->lane]);
	for (unsigned int i = 0; i < plan->count; i++)
		if (plan->sends[i].lane == transfer->lane)
			most = MAX(most, most_allocated(&plan->sends[i]));
	return most;
}

/* An allocator must be quick, so it has its memory already. */
static enum ferry_code allocate(struct ferry_tensor *tensor, size_t bytes, void *context)
{
	struct transfer *transfer = context;

	if (transfer->allocated)
		world_fail("a receive calls its allocator twice");
	if (bytes > transfer->buffer.bytes)
		world_fail("an allocator is asked for more than anybody sent");
	transfer->allocated = true;
	transfer->buffer.bytes = bytes;
	tensor->data = transfer->buffer.address;
	tensor->device = transfer->buffer.device;
	return FERRY_OK;
}

static void pick_allocation(struct transfer *transfer, struct ferry_op_options *options)
{
	struct round *round = transfer->round;

	if (!transfer->members && roll_one_in(&round->dice, 3)) {
		make_buffer(transfer, most_to_receive(transfer));
		options->allocator = allocate;
	} else if (transfer_picks_gpu(transfer)) {
		options->device.platform = FERRY_PLATFORM_CUDA;
		options->device.ordinal = roll_below(&round->dice, round->side->gpus);
	}
}

static bool picks_blocks(const struct transfer *transfer)
{
	bool on_gpu = buffer_on_gpu(&transfer->buffer);

	return transfer->form.bytes && !transfer->members && !is_publication(transfer) &&
	       (size_t)transfer->form.shape[0] <= (on_gpu ? MAX_GPU_BLOCKS : MAX_BLOCKS) &&
	       roll_one_in(&transfer->round->dice, on_gpu ? 4 : 8);
}

/* Each row is a block. They are rotated, which makes two long runs, or backwards, which makes none. */
static struct ferry_blocks list_rows(struct transfer *transfer)
{
	size_t rows = transfer->form.shape[0], first = roll_below(&transfer->round->dice, rows);
	bool backwards = roll_one_in(&transfer->round->dice, 3);

	transfer->indices = malloc(rows * sizeof(*transfer->indices));
	if (!transfer->indices)
		world_fail("out of memory");
	for (size_t i = 0; i < rows; i++)
		transfer->indices[i] = backwards ? rows - 1 - i : (first + i) % rows;
	return (struct ferry_blocks){ sizeof(struct ferry_blocks), 0, rows, transfer->indices };
}

void transfer_permute(struct transfer *transfer)
{
	struct buffer *buffer = &transfer->buffer;
	unsigned char *before = malloc(buffer->bytes);
	size_t width = transfer->form.shape[1];

	if (!before)
		world_fail("out of memory");
	memcpy(before, buffer->data, buffer->bytes);
	for (int64_t row = 0; row < transfer->form.shape[0]; row++) {
		size_t in_order = row * width, listed = transfer->indices[row] * width;

		if (transfer->is_send)
			memcpy(buffer->data + listed, before + in_order, width);
		else
			memcpy(buffer->data + in_order, before + listed, width);
	}
	free(before);
}

void transfer_fill(struct transfer *transfer)
{
	if (transfer->members) {
		members_fill(transfer);
		return;
	}
	pattern_fill(transfer->form.pattern, transfer->buffer.data, transfer->form.bytes);
	if (transfer->indices)
		transfer_permute(transfer);
}

/* Having to ask costs a transfer more round trips, in which it can be stopped. */
static bool is_intact(void *context)
{
	return true;
}

static void pick_completion(struct transfer *transfer, struct ferry_op_options *options)
{
	struct round *round = transfer->round;

	transfer->style = roll_below(&round->dice, STYLES);
	/* It reads the exposure's memory, so it completes on the thread that poisons that. */
	if (transfer->role == LISTENS)
		transfer->style = round->exposure->style;
	if (roll_one_in(&round->dice, 4))
		transfer->linger_ns = roll_below(&round->dice, round->side->pace_ns / 4);
	options->callback = transfer->style == STYLE_CALLBACK ? transfer_call_back : NULL;
	options->queue = transfer->style == STYLE_QUEUE ? round->queue : NULL;
}

/* A named receive overtakes one from any peer, so the two mix only where every send fits both. */
static bool picks_any(const struct transfer *transfer)
{
	struct round *round = transfer->round;

	return !transfer->is_send && !transfer->published &&
	       round->open_lanes >> transfer->lane & 1 &&
	       (transfer->lane % KEYS == KEYS - 1 || roll_one_in(&round->dice, 2));
}

static enum ferry_code call(struct transfer *transfer, const struct ferry_tensor *tensor,
			    const struct ferry_op_options *options, struct ferry_status *why)
{
	const struct ferry_selection *selection = &transfer->wish.selection;
	struct round *round = transfer->round;
	struct ferry_op **op = &transfer->op;
	const char *key = transfer_key(transfer);

	if (transfer->role)
		return access_call(transfer, tensor, *options, why);
	if (is_publication(transfer))
		return ferry_publish(round->node, key, transfer->version, tensor, options, op, why);
	if (transfer->wish.borrows)
		return ferry_borrow(round->peer, key, selection, options, op, why);
	if (transfer->published)
		return ferry_fetch(round->peer, key, selection, tensor, options, op, why);
	if (transfer->from_any)
		return ferry_recv_any(round->node, key, tensor, options, op, why);
	return (transfer->is_send ? ferry_send : ferry_recv)(round->peer, key, tensor, options, op,
							     why);
}

static bool picks_stream(const struct transfer *transfer)
{
	struct round *round = transfer->round;

	if (!round->uses_streams || transfer->wish.borrows || transfer->role == LISTENS)
		return false;
	return transfer->role == EXPOSES || roll_one_in(&round->dice, 3);
}

/* The kernel before the operation writes its source, and any table of its blocks. */
static struct ferry_stream *queue_work(struct transfer *transfer, struct ferry_blocks *blocks)
{
	struct round *round = transfer->round;
	bool on_gpu = round->side->gpus && !roll_one_in(&round->dice, 3);

	if (on_gpu && transfer->members && blocks->count && !roll_one_in(&round->dice, 4))
		members_use_table(transfer, blocks);
	return work_queue(transfer, on_gpu);
}

void transfer_post(struct transfer *transfer, const struct planned *form)
{
	struct round *round = transfer->round;
	struct ferry_op_options options = { sizeof(options),
					    transfer->published ? 0 : step_of(transfer->lane),
					    transfer->timeout_ns, .context = transfer };
	struct ferry_blocks blocks = { 0 };
	struct ferry_tensor tensor;
	struct ferry_status why;

	transfer->from_any = picks_any(transfer);
	pick_completion(transfer, &options);
	if (form) {
		transfer->form = *form;
		options.intact = roll_one_in(&round->dice, 8) ? is_intact : NULL;
	}
	if (form && form->member_count) {
		members_make(transfer, &options, &blocks, &tensor);
	} else if (form) {
		make_buffer(transfer, form->bytes);
		tensor = planned_tensor(form, transfer->buffer.address);
		tensor.device = transfer->buffer.device;
	}
	if (!transfer->is_send && (!form || options.bundle) && !transfer->wish.borrows &&
	    !transfer->role)
		pick_allocation(transfer, &options);
	if (is_publication(transfer)) {
		options.flags = round->outgoing.names[transfer->lane].flags;
		options.readers = round->outgoing.names[transfer->lane].readers;
	}
	if (picks_blocks(transfer)) {
		blocks = list_rows(transfer);
		options.blocks = &blocks;
	}
	if (picks_stream(transfer))
		options.stream = queue_work(transfer, &blocks);
	else if (transfer->is_send)
		transfer_fill(transfer);
	if (call(transfer, form && !options.bundle ? &tensor : NULL, &options, &why))
		transfer_refuse(transfer, &why);
	/* Its operation goes on without it. */
	if (options.bundle && roll_one_in(&round->dice, 3)) {
		ferry_bundle_release(options.bundle);
		transfer->members->bundle = NULL;
	}
}
