// SPDX-License-Identifier: MIT
/*
 * Moves a file's tensors through a ring in Ferry's own memory, which every path reaches without a
 * copy. Both ends cut the file into the same pieces and post them in the same order, so keys that
 * come out alike still match: repeats queue in order.
 */
#include "pipeline.h"

#include <string.h>

#include <ferry/memory.h>

#include "cli.h"
#include "text.h"
#include "units.h"

#define MAX_IN_FLIGHT 64
#define ALIGNMENT 256
/* Room beside the largest tensor. More would only touch more fresh pages. */
#define SPARE_BYTES (64 * MIB)
/* Keeps pieces aligned, and holds a whole number of 6-bit values. */
#define PIECE_MULTIPLE (3 * ALIGNMENT)

/* A whole tensor, or a flat part of one that is larger than the buffer. */
struct piece {
	const struct safetensors_entry *entry;
	uint64_t begin, bytes; /* among the file's tensors */
	uint64_t place; /* in the ring */
	struct ferry_op *op;
};

struct flow {
	struct pipeline *pipeline;
	const struct safetensors *contents;
	chunk_fn *access_file;
	void *file;
	uint64_t whole_limit, piece_bytes; /* as both ends have agreed */
	char *ring;
	uint64_t ring_bytes, ring_head;
	size_t next_entry;
	uint64_t next_begin;
	struct piece pieces[MAX_IN_FLIGHT];
	uint64_t posted, retired;
	uint64_t accessed_begin; /* of the piece that is being read or written */
};

static uint64_t piece_size(const struct flow *flow, const struct safetensors_entry *entry,
			   uint64_t begin)
{
	if (entry->end - entry->begin <= flow->whole_limit)
		return entry->end - begin;
	return MIN(entry->end - begin, flow->piece_bytes);
}

static enum ferry_code make_ring(struct flow *flow, struct ferry_status *why)
{
	const struct pipeline_options *options = &flow->pipeline->options;
	const struct safetensors *contents = flow->contents;
	uint64_t largest = 0, peers_buffer;
	enum ferry_code code;

	code = channel_exchange(&flow->pipeline->channel, "buffer", &options->buffer_bytes,
				&peers_buffer, sizeof(peers_buffer), why);
	if (code)
		return code;
	flow->whole_limit = MIN(options->buffer_bytes, peers_buffer);
	flow->piece_bytes = MIN(flow->whole_limit, SPARE_BYTES) / 4;
	flow->piece_bytes -= flow->piece_bytes % PIECE_MULTIPLE;
	if (!flow->piece_bytes)
		return fail(why, FERRY_OUT_OF_RANGE, "the other end's buffer is too small");

	for (size_t i = 0; i < contents->count; i++) {
		const struct safetensors_entry *entry = &contents->entries[i];

		largest = MAX(largest, piece_size(flow, entry, entry->begin));
	}
	flow->ring_bytes = MIN(largest + SPARE_BYTES, options->buffer_bytes);
	flow->ring_bytes =
		MIN(flow->ring_bytes, contents->data_bytes + contents->count * ALIGNMENT);
	code = ferry_alloc(options->device, flow->ring_bytes, (void **)&flow->ring, why);
	if (code)
		return fail_within(why, code, "no memory for tensors (--buffer can ask for less)");
	return FERRY_OK;
}

/* The next piece, if there is one and it has room beside those in flight. */
static bool next_piece(const struct flow *flow, struct piece *next)
{
	if (flow->next_entry == flow->contents->count ||
	    flow->posted - flow->retired == MAX_IN_FLIGHT)
		return false;
	*next = (struct piece){ &flow->contents->entries[flow->next_entry], flow->next_begin };
	next->bytes = piece_size(flow, next->entry, next->begin);
	next->place = flow->ring_head + next->bytes <= flow->ring_bytes ? flow->ring_head : 0;
	for (uint64_t i = flow->retired; i < flow->posted; i++) {
		const struct piece *held = &flow->pieces[i % MAX_IN_FLIGHT];

		if (next->place < held->place + held->bytes &&
		    held->place < next->place + next->bytes)
			return false;
	}
	return true;
}

static enum ferry_code access_chunk(void *chunk, size_t bytes, uint64_t offset, void *context,
				    struct ferry_status *why)
{
	struct flow *flow = context;

	return channel_check(&flow->pipeline->channel, why) ?:
		       flow->access_file(chunk, bytes, flow->accessed_begin + offset, flow->file,
					 why);
}

/* As much of the name as a key can hold. The header carries all of it. */
static const char *key_of(const struct safetensors_entry *entry, char key[FERRY_MAX_KEY_LENGTH + 1])
{
	size_t length = text_valid_length(entry->name, strnlen(entry->name, FERRY_MAX_KEY_LENGTH));

	memcpy(key, entry->name, length);
	key[length] = '\0';
	return length ? key : "(no name)";
}

static enum ferry_code post(struct flow *flow, struct piece piece, struct ferry_status *why)
{
	const struct safetensors_entry *entry = piece.entry;
	const bool flat = entry->flat || piece.bytes < entry->end - entry->begin;
	const int64_t elements = piece.bytes * 8 / entry->type->dtype.bits;
	struct pipeline *pipeline = flow->pipeline;
	const struct ferry_tensor tensor = {
		.data = flow->ring + piece.place,
		.device = pipeline->options.device,
		.dtype = entry->type->dtype,
		.rank = flat ? 1 : entry->rank,
		.shape = flat ? &elements : entry->shape,
	};
	char key[FERRY_MAX_KEY_LENGTH + 1];
	enum ferry_code code = FERRY_OK;

	flow->accessed_begin = piece.begin;
	if (pipeline->direction == SENDING)
		code = host_view_write(&pipeline->view, tensor.data, piece.bytes, access_chunk,
				       flow, why);
	if (!code)
		code = channel_post(&pipeline->channel, pipeline->direction, key_of(entry, key),
				    &tensor, &piece.op, why);
	if (code)
		return code;
	flow->pieces[flow->posted++ % MAX_IN_FLIGHT] = piece;
	flow->ring_head = roundup(piece.place + piece.bytes, ALIGNMENT);
	flow->next_begin += piece.bytes;
	flow->next_entry += flow->next_begin == entry->end;
	return FERRY_OK;
}

static enum ferry_code retire_oldest(struct flow *flow, struct ferry_status *why)
{
	const struct piece *piece = &flow->pieces[flow->retired % MAX_IN_FLIGHT];
	struct ferry_result result = { .size = sizeof(result) };
	struct pipeline *pipeline = flow->pipeline;
	enum ferry_code code;

	code = channel_wait(&pipeline->channel, piece->op, why) ?:
		       ferry_op_result(piece->op, &result, why);
	if (code)
		return code;
	if (result.bytes != piece->bytes)
		return fail(why, FERRY_DATA_LOSS, "tensor %s came without its bytes",
			    QUOTED(piece->entry->name, piece->entry->name_length));
	tally_add(&pipeline->tally, &result);
	ferry_op_release(piece->op);
	flow->retired++;
	if (pipeline->direction == SENDING)
		return FERRY_OK;
	flow->accessed_begin = piece->begin;
	return host_view_read(&pipeline->view, flow->ring + piece->place, piece->bytes,
			      access_chunk, flow, why);
}

enum ferry_code pipeline_run(struct pipeline *pipeline, const struct safetensors *contents,
			     chunk_fn *access_file, void *file, struct ferry_status *why)
{
	struct flow flow = { pipeline, contents, access_file, file };
	enum ferry_code code;
	struct piece next;

	tally_start(&pipeline->tally, contents);
	code = make_ring(&flow, why);
	while (!code && (flow.next_entry < contents->count || flow.retired < flow.posted))
		code = next_piece(&flow, &next) ? post(&flow, next, why) :
						  retire_oldest(&flow, why);

	if (code)
		channel_tell_failure(&pipeline->channel, why);
	for (uint64_t i = flow.retired; i < flow.posted; i++)
		ferry_op_cancel(flow.pieces[i % MAX_IN_FLIGHT].op);
	for (uint64_t i = flow.retired; i < flow.posted; i++)
		ferry_op_release(flow.pieces[i % MAX_IN_FLIGHT].op);
	ferry_free(flow.ring);
	return code;
}

enum ferry_code pipeline_open(struct pipeline *pipeline, const struct pipeline_options *options,
			      enum direction direction, struct ferry_status *why)
{
	*pipeline = (struct pipeline){ *options, direction };
	return host_view_open(&pipeline->view, options->device, options->channel.timeout_ns, why) ?:
		       channel_open(&pipeline->channel, &options->channel, why);
}

void pipeline_close(struct pipeline *pipeline, enum ferry_code code, const struct ferry_status *why)
{
	tally_clear_progress(&pipeline->tally);
	if (!code)
		tally_print(&pipeline->tally, &pipeline->channel, pipeline->direction,
			    pipeline->options.json);
	channel_close(&pipeline->channel, code, why);
	host_view_close(&pipeline->view);
}
