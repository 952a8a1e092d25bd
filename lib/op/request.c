// SPDX-License-Identifier: MIT
/* The usual request is read in line, straight into its operation. Each rare part has its own function. */
#include "op/request.h"

#include <string.h>

#include "base/options.h"
#include "base/tensor.h"
#include "buffer/layout.h"

static const char *taker_of(uint32_t flags)
{
	if (flags & (FERRY_OP_READABLE | FERRY_OP_WRITABLE))
		return "an exposure";
	if (flags & FERRY_OP_PARTIAL)
		return "a receive or a fetch";
	return flags & FERRY_OP_CONFIRM ? "a send" : "a publication";
}

static __out_of_line enum ferry_code check_rare_options(const struct ferry_op_kind *kind,
							const struct ferry_op_options *options,
							struct ferry_status *why)
{
	uint32_t misplaced = options->flags & ~kind->flags;

	if (options->flags >= 2 * FERRY_OP_WRITABLE)
		return ferry_fail(why, FERRY_UNIMPLEMENTED, "unknown flags %#x", options->flags);
	if (misplaced)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the flags %#x are for %s",
				  misplaced, taker_of(misplaced));
	if (options->readers && !kind->is_publication)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "only a publication has readers");
	if (options->path == FERRY_PATH_BORROWED)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "only ferry_borrow() takes the path borrowed");
	if ((unsigned int)options->path >= FERRY_PATHS)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "there is no path %d",
				  options->path);
	if (options->note_bytes && (!kind->sends || !options->note))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "only a send has a note, and its note is not NULL");
	if (options->note_bytes > FERRY_MAX_NOTE_BYTES)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "the note has %zu bytes, and the limit is %d",
				  options->note_bytes, FERRY_MAX_NOTE_BYTES);
	if (options->callback && options->queue)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "it has both a callback and a queue");
	return FERRY_OK;
}

static __out_of_line enum ferry_code refuse_key(const struct ferry_op_kind *kind, const char *key,
						struct ferry_status *why)
{
	if (!key || !*key)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the %s is %s", kind->key_noun,
				  kind->key_may_be_empty ? "NULL" : "empty");
	return ferry_fail(why, FERRY_INVALID_ARGUMENT,
			  "the %s is longer than the limit of %zu bytes", kind->key_noun,
			  kind->max_key_length);
}

static __out_of_line enum ferry_code check_rare_tensor(const struct ferry_op_kind *kind,
						       const struct ferry_tensor *tensor,
						       size_t *bytes, struct ferry_status *why)
{
	enum ferry_code code = ferry_tensor_check(tensor, bytes, why);

	if (!code && tensor->flags & FERRY_TENSOR_DEAD && !kind->sends)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "a destination cannot be dead");
	return code;
}

static __always_inline enum ferry_code read_tensor(const struct ferry_request *request,
						   struct ferry_header *header,
						   struct ferry_status *why)
{
	const struct ferry_tensor *tensor = request->tensor;

	header->tensor = *tensor;
	header->tensor.strides = NULL;
	/* Neither a size nor an address in the lower half has the top bit, so their sum cannot wrap. */
	header->bytes = ferry_tensor_plain_bytes(tensor);
	if (unlikely(!header->bytes || (intptr_t)tensor->data <= 0 ||
		     !ferry_device_is_host(tensor->device)))
		return check_rare_tensor(request->kind, tensor, &header->bytes, why);
	return FERRY_OK;
}

static __always_inline enum ferry_code read_no_tensor(const struct ferry_request *request,
						      struct ferry_header *header,
						      struct ferry_status *why)
{
	header->tensor = (struct ferry_tensor){ .device = request->options->device };
	header->bytes = 0;
	if (request->options->bundle)
		return ferry_device_check(request->options->device, why);
	if (request->kind->sends)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the tensor is NULL");
	if (request->options->blocks)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "there are blocks, and no pool");
	return ferry_device_check(request->options->device, why);
}

static __always_inline enum ferry_code read_header(const struct ferry_request *request,
						   struct ferry_header *header,
						   struct ferry_status *why)
{
	const struct ferry_op_options *options = request->options;
	const struct ferry_op_kind *kind = request->kind;
	enum ferry_code code;

	if (unlikely(!request->key))
		return ferry_as_failure(refuse_key(kind, NULL, why));
	header->key = request->key;
	header->key_length = strnlen(header->key, kind->max_key_length + 1);
	if (unlikely(header->key_length > kind->max_key_length ||
		     (!header->key_length && !kind->key_may_be_empty)))
		return ferry_as_failure(refuse_key(kind, header->key, why));
	header->step = options->step;
	if (unlikely(header->step && !kind->has_step))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "what is published belongs to no step");
	header->version = header->description = header->note_bytes = 0;
	header->note = NULL;
	if (unlikely(options->flags | options->path | options->note_bytes | options->readers |
		     (uintptr_t)options->callback)) {
		code = check_rare_options(kind, options, why);
		if (code)
			return code;
	}
	return request->tensor ? read_tensor(request, header, why) :
				 read_no_tensor(request, header, why);
}

/* A list of blocks may be long, checking a destination for overlap slow, and a stream a GPU's. */
static __out_of_line enum ferry_code read_rare_parts(struct ferry_op *op,
						     const struct ferry_request *request,
						     struct ferry_status *why)
{
	const struct ferry_op_options *options = request->options;
	const struct ferry_tensor *tensor = request->tensor;
	bool has_gaps =
		options->bundle || options->blocks || request->picked ||
		(tensor && tensor->strides && op->data.bytes && !ferry_tensor_is_dense(tensor));
	bool takes_long = options->blocks || options->stream ||
			  (has_gaps && !op->kind->sends && !request->keeps_lock);
	enum ferry_code code = FERRY_OK;

	if (tensor && options->bundle)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "it has both a tensor and a bundle");
	op->has_parts |= has_gaps;
	if (takes_long)
		ferry_engine_unlock(op->engine);
	if (has_gaps)
		code = ferry_request_lay_out(op, request, why);
	if (!code && options->stream)
		code = ferry_stream_wait_make(&op->pool->ops->stream_waits, options->stream,
					      &op->order.stream_wait, why);
	if (takes_long)
		ferry_engine_lock(op->engine);
	if (!code && !op->order.stream_wait)
		code = ferry_order_read_table(op, why);
	if (!code && !ferry_entry_set_note(&op->entry, options->note, options->note_bytes))
		return ferry_fail_no_memory(why, "a note");
	return code;
}

__always_inline enum ferry_code ferry_request_read(const struct ferry_request *request,
						   struct ferry_op **made, struct ferry_status *why)
{
	const struct ferry_op_options *options = request->options;
	const struct ferry_tensor *tensor = request->tensor;
	struct ferry_op *op = *made = ferry_op_pool_get(request->pool);
	struct ferry_header *header;
	enum ferry_code code;

	if (unlikely(!op)) {
		ferry_layout_store_put(request->picked);
		return ferry_fail_no_memory(why, "an operation");
	}
	op->kind = request->kind;
	op->data.store = request->picked;
	header = &op->entry.header;
	code = read_header(request, header, why);
	if (unlikely(code))
		return code;
	ferry_data_init(&op->data, header->tensor.data, header->bytes, header->tensor.device);
	op->data.demand = options->path;
	op->data.intact = options->intact;
	op->data.movable = options->intact && header->bytes;
	op->data.context = options->context;
	if (unlikely(!ferry_entry_own(&op->entry)))
		return ferry_fail_no_memory(why, "an operation");
	if (unlikely((uintptr_t)options->blocks | (uintptr_t)options->stream | options->note_bytes |
		     (uintptr_t)options->bundle | (uintptr_t)request->picked |
		     (uintptr_t)(tensor ? tensor->strides : NULL)))
		return read_rare_parts(op, request, why);
	return FERRY_OK;
}

static __out_of_line enum ferry_code name_call(const struct ferry_op_kind *kind, const char *key,
					       const struct ferry_session *session,
					       enum ferry_code code, struct ferry_status *why)
{
	struct ferry_header header = { .key = key ?: "" };

	header.key_length = strnlen(header.key, kind->max_key_length + 1);
	ferry_status_name_op(why, kind, &header, session);
	return code;
}

enum ferry_code ferry_request_refuse(const struct ferry_op_kind *kind, const char *key,
				     const char *what, struct ferry_status *why)
{
	return name_call(kind, key, NULL,
			 ferry_fail(why, FERRY_INVALID_ARGUMENT, "the %s is NULL", what), why);
}

static __out_of_line void leave_without(struct ferry_engine *engine, struct ferry_op *op)
{
	if (op) {
		ferry_engine_unlock(engine);
		ferry_data_release(&op->data);
		ferry_engine_lock(engine);
		ferry_op_discard(op);
	}
	ferry_engine_unlock(engine);
}

__always_inline enum ferry_code ferry_request_leave(const struct ferry_request *request,
						    struct ferry_op *op, enum ferry_code code,
						    struct ferry_status *why)
{
	if (likely(!code)) {
		ferry_engine_unlock(request->pool->engine);
		return FERRY_OK;
	}
	leave_without(request->pool->engine, op);
	return ferry_as_failure(
		name_call(request->kind, request->key, request->session, code, why));
}

static __always_inline enum ferry_code check_call(struct ferry_request *request,
						  struct ferry_op_options *room,
						  struct ferry_status *why)
{
	static const struct ferry_op_options defaults = { sizeof(defaults) };
	enum ferry_code code;

	if (!request->options) {
		request->options = &defaults;
	} else if (unlikely(request->options->size != sizeof(*room))) {
		code = ferry_options_read(room, sizeof(*room), request->options, "ferry_op_options",
					  why);
		if (code)
			return code;
		request->options = room;
	}
	if (unlikely(!request->handle && !request->options->callback && !request->options->queue))
		return ferry_fail(
			why, FERRY_INVALID_ARGUMENT,
			"without a handle, a callback or a queue, nobody would learn that it has completed");
	return ferry_engine_check_process(request->pool->engine, why);
}

__always_inline enum ferry_code ferry_request_enter(struct ferry_request *request,
						    struct ferry_op_options *room,
						    struct ferry_op **op, struct ferry_status *why)
{
	enum ferry_code code = check_call(request, room, why);

	if (unlikely(code))
		return ferry_as_failure(
			name_call(request->kind, request->key, request->session, code, why));
	ferry_engine_lock(request->pool->engine);
	code = ferry_request_read(request, op, why);
	return unlikely(code) ? ferry_request_leave(request, *op, code, why) : FERRY_OK;
}
