// SPDX-License-Identifier: MIT
/* What posting a send and posting a receive share: checking the call, and making the operation. */
#include <ferry/publish.h>
#include <string.h>

#include "base/options.h"
#include "base/tensor.h"
#include "rendezvous/op.h"

void ferry_request_init(struct ferry_request *request, struct ferry_node *node,
			struct ferry_peer *peer, enum ferry_role role, bool is_send)
{
	request->node = peer ? peer->node : node;
	request->peer = peer;
	request->role = role;
	request->is_send = is_send;
	request->fits_inline = false;
	request->end = (struct ferry_end){ 0 };
	request->gate = NULL;
	request->held = NULL;
}

static enum ferry_code read_options(struct ferry_request *request,
				    const struct ferry_op_options *given, bool wants_handle,
				    struct ferry_status *why)
{
	struct ferry_op_options *options = &request->options;
	enum ferry_code code = FERRY_OK;

	if (given)
		code = ferry_options_read(options, sizeof(*options), given, "ferry_op_options",
					  why);
	else
		*options = (struct ferry_op_options){ 0 };
	if (code)
		return code;
	if (options->flags & ~(FERRY_OP_NO_LENDING | FERRY_OP_LEND | FERRY_OP_FINISH_FETCHES))
		return ferry_fail(why, FERRY_UNIMPLEMENTED, "unknown flags %#x", options->flags);
	if (options->flags && request->role != FERRY_ROLE_PUBLICATION)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "the flags %#x are for a publication", options->flags);
	if (options->step && request->role >= FERRY_ROLE_FETCH &&
	    request->role != FERRY_ROLE_SERVING)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "what is published belongs to no step");
	if (options->path == FERRY_PATH_BORROWED)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "only ferry_borrow() takes the path borrowed");
	if ((unsigned int)options->path >= FERRY_PATHS)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "there is no path %d",
				  options->path);
	if (options->note_bytes && (!request->is_send || !options->note))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "only a send has a note, and its note is not NULL");
	if (options->note_bytes > FERRY_MAX_NOTE_BYTES)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "the note has %zu bytes, and the limit is %d",
				  options->note_bytes, FERRY_MAX_NOTE_BYTES);
	if (options->callback && options->queue)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "it has both a callback and a queue");
	if (!wants_handle && !options->callback && !options->queue)
		return ferry_fail(
			why, FERRY_INVALID_ARGUMENT,
			"without a handle, a callback or a queue, nobody would learn that it has completed");
	return FERRY_OK;
}

static enum ferry_code read_tensor(struct ferry_request *request, const struct ferry_tensor *tensor,
				   struct ferry_status *why)
{
	struct ferry_label *label = &request->label;
	enum ferry_code code = ferry_tensor_bytes(tensor, &label->bytes, why);

	if (!code)
		code = ferry_device_check(tensor->device, why);
	if (code)
		return code;
	if (!request->is_send && tensor->flags & FERRY_TENSOR_DEAD)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "a destination cannot be dead");
	if (label->bytes && (!tensor->data || label->bytes > UINTPTR_MAX - (uintptr_t)tensor->data))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the tensor has %zu bytes at %p",
				  label->bytes, tensor->data);
	label->tensor = *tensor;
	request->end.data = tensor->data;
	request->end.intact = label->bytes ? request->options.intact : NULL;
	request->end.context = request->options.context;
	request->end.bytes = label->bytes;
	request->end.device = tensor->device;
	if (likely(!request->options.blocks &&
		   (!tensor->strides || !label->bytes || ferry_tensor_is_dense(tensor))))
		return FERRY_OK;
	code = ferry_end_lay_out(&request->end, &label->tensor, request->options.blocks,
				 !request->is_send, request->shape, why);
	label->bytes = request->end.bytes;
	return code;
}

static enum ferry_code read_key(struct ferry_request *request, const char *key,
				struct ferry_status *why)
{
	bool is_name = request->role >= FERRY_ROLE_FETCH,
	     is_prefix = request->role == FERRY_ROLE_ANY;
	size_t limit = is_name ? FERRY_MAX_PUBLISHED_NAME_LENGTH : FERRY_MAX_KEY_LENGTH;
	const char *noun = is_name ? "name" : is_prefix ? "prefix" : "key";
	struct ferry_label *label = &request->label;

	label->key = key ? key : "";
	label->key_length = strnlen(label->key, limit + 1);
	if (!request->node)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the %s is NULL",
				  is_prefix || request->role == FERRY_ROLE_PUBLICATION ? "node" :
											 "peer");
	if (!label->key_length && !(is_prefix && key))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the %s is %s", noun,
				  is_prefix ? "NULL" : "empty");
	if (label->key_length > limit)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "the %s is longer than the limit of %zu bytes", noun, limit);
	return FERRY_OK;
}

static enum ferry_code read_no_tensor(struct ferry_request *request, struct ferry_status *why)
{
	if (request->is_send)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the tensor is NULL");
	if (request->options.blocks)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "there are blocks, and no pool");
	request->label.tensor = (struct ferry_tensor){ .device = request->options.device };
	request->label.bytes = 0;
	return ferry_device_check(request->options.device, why);
}

enum ferry_code ferry_request_read(struct ferry_request *request, const char *key,
				   const struct ferry_tensor *tensor,
				   const struct ferry_op_options *options, bool wants_handle,
				   struct ferry_status *why)
{
	struct ferry_label *label = &request->label;
	enum ferry_code code = read_key(request, key, why);

	if (!code)
		code = ferry_node_check_process(request->node, why);
	if (!code)
		code = read_options(request, options, wants_handle, why);
	if (code)
		return code;
	label->step = request->options.step;
	label->version = 0;
	label->note_bytes = request->options.note_bytes;
	label->note = label->note_bytes ? request->options.note : NULL;
	ferry_label_hash(label);
	request->has_tensor = tensor;
	request->end.demand = request->options.path;
	code = tensor ? read_tensor(request, tensor, why) : read_no_tensor(request, why);
	if (!code && unlikely(request->options.stream))
		code = ferry_gate_make(request, why);
	return code;
}

enum ferry_code ferry_request_hold_memory(struct ferry_request *request, struct ferry_status *why)
{
	const struct ferry_end *end = &request->end;
	enum ferry_code code;

	if (!end->bytes)
		return FERRY_OK;
	code = ferry_end_check(end, why) ?:
		       ferry_region_get(end->data, ferry_end_extent(end), end->device, false,
					&request->held, why);
	if (code == FERRY_NOT_FOUND && ferry_device_is_host(end->device))
		return FERRY_OK;
	return code || request->is_send ? code : ferry_region_check_writable(request->held, why);
}

void ferry_request_release(struct ferry_request *request)
{
	ferry_end_release(&request->end);
	ferry_layout_put(request->end.layout);
	ferry_region_put(request->held);
}

enum ferry_code ferry_request_fail(struct ferry_request *request, enum ferry_code code,
				   struct ferry_status *why)
{
	if (request->gate)
		ferry_gate_discard(request);
	ferry_request_release(request);
	ferry_status_name_op(why, request->role, request->is_send, &request->label, request->peer);
	return code;
}

static enum ferry_code admit_to_peer(const struct ferry_request *request, struct ferry_status *why)
{
	struct ferry_peer *peer = request->peer;
	bool plain = request->role == FERRY_ROLE_PLAIN;
	enum ferry_code code = plain ? ferry_step_check(peer, request->label.step, why) : FERRY_OK;

	if (code)
		return code;
	if (unlikely(peer->leaving))
		return ferry_fail(why, FERRY_CANCELLED, "the peer is being closed");
	/* What came inline before the peer was lost can still be received. */
	if (unlikely(peer->lost) &&
	    (request->is_send || !plain || !ferry_arrival_first(peer, &request->label)))
		return ferry_cause_tell(peer->lost, why);
	return FERRY_OK;
}

static enum ferry_code admit_to_node(const struct ferry_request *request, struct ferry_status *why)
{
	if (request->node->closing)
		return ferry_fail_closing(request->node, why);
	return request->is_send ? FERRY_OK :
				  ferry_step_check_node(request->node, request->label.step, why);
}

static enum ferry_code admit(const struct ferry_request *request, struct ferry_status *why)
{
	struct ferry_peer *peer = request->peer;
	struct ferry_node *node = request->node;
	enum ferry_code code = peer ? admit_to_peer(request, why) : admit_to_node(request, why);

	if (code)
		return code;
	if (*ferry_pending_count(node, peer, request->is_send) >= FERRY_MAX_PENDING)
		return ferry_fail(why, FERRY_RESOURCE_EXHAUSTED,
				  "%u are pending for this %s already, which is the limit",
				  FERRY_MAX_PENDING, peer ? "peer" : "node");
	return request->options.callback ? ferry_callbacks_start(&node->callbacks, why) : FERRY_OK;
}

/* NULL if there is no memory. */
static struct ferry_list *list_for(const struct ferry_request *request)
{
	switch (request->role) {
	case FERRY_ROLE_PLAIN:
		return ferry_step_list(&request->peer->ops, request->label.step);
	case FERRY_ROLE_ANY:
		return ferry_step_list(&request->node->any.ops, request->label.step);
	case FERRY_ROLE_PUBLICATION:
		return &request->node->shelf.ops;
	default:
		return &request->peer->stepless;
	}
}

enum ferry_code ferry_op_begin(struct ferry_request *request, struct ferry_op **begun,
			       struct ferry_op **handle, struct ferry_status *why)
{
	struct ferry_peer *peer = request->peer;
	struct ferry_node *node = request->node;
	enum ferry_code code = admit(request, why);
	struct ferry_list *in_step;
	struct ferry_op *op;

	if (code)
		return code;
	in_step = list_for(request);
	op = in_step ? ferry_op_get(node) : NULL;
	if (!op)
		return ferry_fail_no_memory(why, "an operation");
	op->express = false;
	if (!ferry_entry_set(&op->entry, &request->label))
		code = ferry_fail_no_memory(why, "an operation");
	else if (request->options.queue)
		code = ferry_queue_attach(request->options.queue, node, why);
	if (code) {
		ferry_pool_put(&node->ops, op);
		return code;
	}
	op->node = node;
	op->options = request->options;
	op->end = request->end;
	if (unlikely(op->end.layout))
		op->entry.label.tensor.strides = request->label.tensor.strides;
	op->role = request->role;
	op->is_send = request->is_send;
	op->fits_inline = request->fits_inline;
	op->held = request->held;
	op->allocates = !request->has_tensor;
	if (op->allocates && !op->options.allocator && op->role <= FERRY_ROLE_ANY)
		op->claim = FERRY_OP_UNSEEN;
	ferry_op_make_pending(op, peer, in_step, handle);
	if (handle)
		*handle = op;
	*begun = op;
	return FERRY_OK;
}
