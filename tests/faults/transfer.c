// SPDX-License-Identifier: GPL-2.0-only
/*
 * One operation and its buffer. The moment that it is seen to complete, a destination is checked, and
 * either kind of buffer is filled with poison: a late read then delivers wrong bytes, and a late
 * write spoils the poison.
 */
#include <stdlib.h>
#include <string.h>

#include "faults/round.h"

#define MAX_LISTED_BYTES (160 * KIB)

static const char *const keys[KEYS] = { "steady", "by round", "by send" };
static const char *const prefixes[KEYS] = { "s", "by r", "by send" };

/* Each byte is a block. They are rotated, which makes two long runs, or backwards, which makes none. */
static void list_bytes(struct transfer *transfer)
{
	size_t bytes = transfer->buffer.bytes, first = roll_below(&transfer->round->dice, bytes);
	bool backwards = roll_one_in(&transfer->round->dice, 3);

	transfer->indices = malloc(bytes * sizeof(*transfer->indices));
	if (!transfer->indices)
		world_fail("out of memory");
	for (size_t i = 0; i < bytes; i++)
		transfer->indices[i] = backwards ? bytes - 1 - i : (first + i) % bytes;
}

/* Moves a source's bytes to their blocks, or a destination's from theirs. */
static void permute(struct transfer *transfer)
{
	struct buffer *buffer = &transfer->buffer;
	unsigned char *before = malloc(buffer->bytes);

	if (!before)
		world_fail("out of memory");
	memcpy(before, buffer->data, buffer->bytes);
	for (size_t i = 0; i < buffer->bytes; i++) {
		if (transfer->is_send)
			buffer->data[transfer->indices[i]] = before[i];
		else
			buffer->data[i] = before[transfer->indices[i]];
	}
	free(before);
}

static enum ferry_code allocate(struct ferry_tensor *tensor, size_t bytes, void *context)
{
	struct buffer *buffer = &((struct transfer *)context)->buffer;

	if (buffer->base)
		world_fail("a receive calls its allocator twice");
	buffer_make(buffer, MEMORY_MALLOC, GUARD_BYTES, bytes);
	tensor->data = buffer->data;
	return FERRY_OK;
}

static void identify(struct transfer *transfer, struct ferry_op *op, struct ferry_result *result)
{
	const struct plan *plan = &transfer->round->incoming;
	unsigned char *kept = ferry_op_keep_data(op);

	if (kept)
		transfer->buffer =
			(struct buffer){ MEMORY_FERRY, kept, kept, result->bytes, result->bytes };
	if (result->bytes && transfer->indices) {
		permute(transfer);
		result->tensor.data = transfer->buffer.data;
	}
	if (result->bytes && result->tensor.data != transfer->buffer.data)
		world_fail("a receive's result is not in its destination");
	transfer->round->side->board->received_by[result->path]++;
	if (transfer->published) {
		fetch_check(transfer, result);
		return;
	}
	if (transfer->from_any && (ferry_op_peer(op) != transfer->round->peer ||
				   strcmp(ferry_op_key(op), keys[transfer->lane % KEYS]) != 0))
		world_fail("a receive from any peer names the wrong sender or key");
	transfer->round->side->board->received_from_any += transfer->from_any;
	for (unsigned int i = 0; i < plan->count; i++) {
		transfer->send = i;
		if (plan->sends[i].lane == transfer->lane &&
		    planned_matches(&plan->sends[i], &result->tensor))
			return;
	}
	world_fail("wrong bytes: a receive of %zu over %s succeeded with what nobody sent",
		   result->bytes, ferry_path_name(result->path));
}

static void count_completion(struct transfer *transfer)
{
	if (transfer->completions++)
		world_fail("an operation completed twice");
}

static void end(struct transfer *transfer, enum ending ending)
{
	struct board *board = transfer->round->side->board;

	buffer_poison(&transfer->buffer);
	free(transfer->indices);
	board->operations++;
	board->failures += ending == FAILED;
	transfer->ending = ending;
}

static const char *key_of(const struct transfer *transfer)
{
	if (transfer->published)
		return published_names[transfer->lane];
	return (transfer->from_any ? prefixes : keys)[transfer->lane % KEYS];
}

static void note_failure(struct transfer *transfer, const struct ferry_status *why)
{
	struct board *board = transfer->round->side->board;
	const char *quoted = strchr(why->message, '"');

	if (!quoted || strncmp(quoted + 1, key_of(transfer), strlen(key_of(transfer))) != 0)
		world_fail("a failure does not name its key: %s", why->message);
	if (why->code == FERRY_INVALID_ARGUMENT && !transfer->is_send &&
	    !buffer_is_blank(&transfer->buffer))
		world_fail("a destination that did not fit was written");
	if (transfer->published) {
		published_check_failure(transfer, why);
	} else if (why->code == FERRY_DEADLINE_EXCEEDED && transfer->timeout_ns) {
		board->faults[FAULT_DEADLINE]++;
		board->credit--;
	}
	end(transfer, FAILED);
}

static void complete(struct transfer *transfer, struct ferry_op *op)
{
	struct ferry_result result = { sizeof(result) };
	struct ferry_status why;

	count_completion(transfer);
	transfer->code = ferry_op_result(op, &result, &why);
	if (transfer->code) {
		note_failure(transfer, &why);
		return;
	}
	if (!transfer->is_send)
		identify(transfer, op, &result);
	else if (transfer->published)
		world_fail("a publication has ended as a success");
	end(transfer,
	    transfer->is_send && result.path == FERRY_PATH_INLINE ? SENT_INLINE : SUCCEEDED);
}

static void call_back(struct ferry_op *op, const struct ferry_status *failure, void *context)
{
	struct transfer *transfer = context;
	struct ferry_queue *empty_queue = transfer->round->empty_queue;
	uint64_t linger_ns = transfer->linger_ns;

	complete(transfer, op);
	/* So that two of the application's threads drive the node at once. */
	if (linger_ns && !ferry_queue_next(empty_queue, linger_ns, &op, NULL))
		world_fail("an operation is in a queue that it did not name");
}

void transfer_abandon(struct transfer *transfer, enum ending ending)
{
	transfer->op = NULL;
	if (transfer->ending != PENDING)
		return;
	if (transfer->style == STYLE_CALLBACK)
		world_fail("lost completion: a callback has not run, and its node is closed");
	count_completion(transfer);
	end(transfer, ending);
}

void round_flush(struct round *round, uint64_t ns)
{
	struct transfer *sent[MAX_SENDS];
	unsigned int count = 0;

	for_each_transfer(transfer, round) if (transfer->ending == SENT_INLINE) sent[count++] =
		transfer;
	if (ferry_peer_flush(round->peer, ns, NULL))
		return;
	while (count)
		sent[--count]->ending = FLUSHED;
}

struct transfer *transfer_add(struct round *round, bool is_send, unsigned int lane,
			      uint64_t timeout_ns)
{
	struct transfer *transfer = &round->transfers[round->count++];

	*transfer =
		(struct transfer){ round, NULL, is_send, .lane = lane, .timeout_ns = timeout_ns };
	transfer->told_to_end = timeout_ns;
	return transfer;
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
	struct round *round = transfer->round;
	struct ferry_op **op = &transfer->op;
	const char *key = key_of(transfer);

	if (transfer->published && transfer->is_send)
		return ferry_publish(round->node, key, transfer->version, tensor, options, op, why);
	if (transfer->published)
		return ferry_fetch(round->peer, key, &transfer->wish.selection, tensor, options, op,
				   why);
	if (transfer->from_any)
		return ferry_recv_any(round->node, key, tensor, options, op, why);
	return (transfer->is_send ? ferry_send : ferry_recv)(round->peer, key, tensor, options, op,
							     why);
}

static bool can_be_listed(const struct transfer *transfer, const struct planned *form)
{
	return form && form->bytes && form->bytes <= MAX_LISTED_BYTES && form->shape[0] == 1 &&
	       !(transfer->published && transfer->is_send);
}

void transfer_post(struct transfer *transfer, const struct planned *form)
{
	struct round *round = transfer->round;
	struct ferry_op_options options = { sizeof(options),
					    transfer->published ? 0 : step_of(transfer->lane),
					    transfer->timeout_ns, .context = transfer };
	enum memory memory = roll_below(&round->dice, MEMORY_KINDS);
	bool is_send = transfer->is_send;
	struct ferry_blocks blocks;
	struct ferry_tensor tensor;
	struct ferry_status why;

	transfer->from_any = picks_any(transfer);
	transfer->style = roll_below(&round->dice, STYLES);
	if (roll_one_in(&round->dice, 4))
		transfer->linger_ns = roll_below(&round->dice, round->side->pace_ns / 4);
	options.callback = transfer->style == STYLE_CALLBACK ? call_back : NULL;
	options.queue = transfer->style == STYLE_QUEUE ? round->queue : NULL;
	options.allocator = !form && roll_one_in(&round->dice, 3) ? allocate : NULL;
	if (form && form->bytes && !transfer->buffer.base)
		buffer_make(&transfer->buffer, memory, roll_below(&round->dice, GUARD_BYTES),
			    form->bytes);
	if (form)
		tensor = planned_tensor(form, transfer->buffer.data);
	if (form && is_send)
		planned_fill(form, transfer->buffer.data);
	if (can_be_listed(transfer, form) && roll_one_in(&round->dice, 8)) {
		list_bytes(transfer);
		if (is_send)
			permute(transfer);
		blocks = (struct ferry_blocks){ sizeof(blocks), 1, form->bytes, transfer->indices };
		options.blocks = &blocks;
	}
	if (call(transfer, form ? &tensor : NULL, &options, &why)) {
		count_completion(transfer);
		transfer->code = why.code;
		note_failure(transfer, &why);
	}
}

void transfer_cancel(struct transfer *transfer)
{
	transfer->told_to_end = true;
	ferry_op_cancel(transfer->op);
}

static void drain_queue(struct round *round, uint64_t ns)
{
	struct ferry_op *op;

	for (; !ferry_queue_next(round->queue, ns, &op, NULL); ns = 0) {
		complete(ferry_op_context(op), op);
		ferry_op_release(op);
	}
}

static bool is_polled(const struct transfer *transfer)
{
	return transfer->style == STYLE_POLLED && transfer->ending == PENDING;
}

void round_collect(struct round *round, uint64_t ns)
{
	struct transfer *one = &round->transfers[roll_below(&round->dice, round->count)];
	struct ferry_result result = { sizeof(result) };

	/* While this thread pauses, only the node's own makes progress. */
	if (roll_one_in(&round->dice, 3))
		world_pause(ns);
	else if (one->op && one->ending == PENDING)
		ferry_op_wait(one->op, ns, NULL);
	else
		drain_queue(round, ns);
	for_each_transfer(transfer, round) if (is_polled(transfer) &&
					       (ferry_op_result(transfer->op, &result, NULL) !=
							FERRY_FAILED_PRECONDITION ||
						(transfer == one && ferry_op_done(transfer->op))))
		complete(transfer, transfer->op);
	if (roll_one_in(&round->dice, 2))
		drain_queue(round, 0);
}

unsigned int round_record(struct round *round)
{
	struct record *record = &round->record;
	unsigned int pending = 0;

	record->send_count = 0;
	record->receive_count = 0;
	record->overdue = false;
	memset(record->names, 0, sizeof(record->names));
	for_each_transfer(transfer, round)
	{
		struct entry entry = { transfer->lane, transfer->ending,
				       .from_any = transfer->from_any };

		if (entry.ending == SUCCEEDED)
			entry.send = transfer->send;
		if (transfer->published)
			published_record(transfer, entry.ending, record);
		else if (transfer->is_send)
			record->sends[record->send_count++] = entry;
		else
			record->receives[record->receive_count++] = entry;
		if (entry.ending == FAILED && !transfer->published &&
		    transfer->code == FERRY_INVALID_ARGUMENT)
			record->misfits |= 1u << transfer->lane;
		pending += entry.ending == PENDING;
		record->overdue |= entry.ending == PENDING && transfer->told_to_end;
	}
	return pending;
}

void round_release_handles(struct round *round)
{
	for_each_transfer(transfer, round)
	{
		if (transfer->op && ferry_op_wait(transfer->op, 0, NULL) != transfer->code)
			world_fail("an operation's outcome changed after its completion");
		ferry_op_release(transfer->op);
		transfer->op = NULL;
	}
}

void round_free(struct round *round)
{
	if (!round)
		return;
	for_each_transfer(transfer, round) buffer_free(&transfer->buffer);
	free(round);
}
