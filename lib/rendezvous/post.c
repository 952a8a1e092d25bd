// SPDX-License-Identifier: MIT
/* What posting a send and posting a receive share: checking the call, and making the operation. */
#include <string.h>

#include "base/clock.h"
#include "base/options.h"
#include "base/tensor.h"
#include "rendezvous/op.h"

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
	if (options->flags)
		return ferry_fail(why, FERRY_UNIMPLEMENTED, "unknown flags %#x", options->flags);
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
	if (label->bytes && tensor->strides && !ferry_tensor_is_dense(tensor))
		return ferry_fail(why, FERRY_UNIMPLEMENTED,
				  "the tensor's strides are not row-major without gaps");
	label->tensor = *tensor;
	request->end.data = tensor->data;
	request->end.bytes = label->bytes;
	request->end.device = tensor->device;
	return FERRY_OK;
}

enum ferry_code ferry_request_read(struct ferry_request *request, struct ferry_peer *peer,
				   bool is_send, const char *key, const struct ferry_tensor *tensor,
				   const struct ferry_op_options *options, bool wants_handle,
				   struct ferry_status *why)
{
	struct ferry_label *label = &request->label;
	enum ferry_code code;

	request->peer = peer;
	request->is_send = is_send;
	request->has_tensor = tensor;
	request->end = (struct ferry_end){ 0 };
	label->key = key ? key : "";
	label->key_length = strnlen(label->key, FERRY_MAX_KEY_LENGTH + 1);
	if (!peer)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the peer is NULL");
	if (!label->key_length)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the key is empty");
	if (label->key_length > FERRY_MAX_KEY_LENGTH)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "the key is longer than the limit of %d bytes",
				  FERRY_MAX_KEY_LENGTH);
	code = ferry_node_check_process(peer->node, why);
	if (!code)
		code = read_options(request, options, wants_handle, why);
	if (code)
		return code;
	label->step = request->options.step;
	label->note_bytes = request->options.note_bytes;
	label->note = label->note_bytes ? request->options.note : NULL;
	ferry_label_hash(label);
	request->end.demand = request->options.path;
	if (tensor)
		return read_tensor(request, tensor, why);
	if (is_send)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the tensor is NULL");
	label->tensor = (struct ferry_tensor){ .device = request->options.device };
	label->bytes = 0;
	return ferry_device_check(request->options.device, why);
}

enum ferry_code ferry_request_fail(struct ferry_request *request, enum ferry_code code,
				   struct ferry_status *why)
{
	ferry_end_release(&request->end);
	ferry_status_name_op(why, request->is_send, &request->label, request->peer);
	return code;
}

static void pass_deadline(struct ferry_alarm *alarm)
{
	struct ferry_op *op = container_of(alarm, struct ferry_op, alarm);
	struct ferry_status cause;

	ferry_fail(&cause, FERRY_DEADLINE_EXCEEDED, "its deadline of %g s passed%s",
		   ferry_seconds(op->options.timeout_ns),
		   op->entry.place ? " before the peer sent anything under this key" : "");
	ferry_op_stop(op, &cause);
}

static enum ferry_code admit(const struct ferry_request *request, struct ferry_status *why)
{
	struct ferry_peer *peer = request->peer;
	uint32_t pending = request->is_send ? peer->sending.pending : peer->receiving.pending;
	enum ferry_code code = ferry_step_check(peer, request->label.step, why);

	if (code)
		return code;
	if (unlikely(peer->leaving))
		return ferry_fail(why, FERRY_CANCELLED, "the peer is being closed");
	/* What came inline before the peer was lost can still be received. */
	if (unlikely(peer->lost) &&
	    (request->is_send || !ferry_arrival_waits(peer, &request->label)))
		return ferry_cause_tell(peer->lost, why);
	if (pending == FERRY_MAX_PENDING)
		return ferry_fail(why, FERRY_RESOURCE_EXHAUSTED,
				  "%u are pending for this peer already, which is the limit",
				  pending);
	return request->options.callback ? ferry_callbacks_start(peer->node, why) : FERRY_OK;
}

enum ferry_code ferry_op_begin(struct ferry_request *request, struct ferry_op **begun,
			       struct ferry_op **handle, struct ferry_status *why)
{
	struct ferry_peer *peer = request->peer;
	struct ferry_node *node = peer->node;
	enum ferry_code code = admit(request, why);
	struct ferry_list *in_step;
	struct ferry_op *op;

	if (code)
		return code;
	in_step = ferry_step_list(&peer->ops, request->label.step);
	op = in_step ? ferry_pool_get(&node->ops) : NULL;
	if (!op)
		return ferry_fail_no_memory(why, "an operation");
	if (!ferry_entry_set(&op->entry, &request->label))
		code = ferry_fail_no_memory(why, "an operation");
	else if (request->options.queue)
		code = ferry_queue_attach(request->options.queue, node, why);
	if (code) {
		ferry_pool_put(&node->ops, op);
		return code;
	}
	op->node = node;
	op->peer = peer;
	op->options = request->options;
	op->end = request->end;
	op->outcome = (struct ferry_outcome){ FERRY_PATH_INLINE };
	/* One for being pending, and then for the callback or the queue. */
	op->references = handle ? 2 : 1;
	atomic_store_explicit(&op->done, false, memory_order_relaxed);
	op->is_send = request->is_send;
	op->stopped = op->offered = op->past_stopping = false;
	op->allocates = !request->has_tensor;
	ferry_list_init(&op->notice.link);
	ferry_list_append(in_step, &op->in_peer);
	if (op->is_send)
		peer->sending.pending++;
	else
		peer->receiving.pending++;
	if (op->options.timeout_ns)
		ferry_node_set_alarm(node, &op->alarm, op->options.timeout_ns, pass_deadline);
	if (handle)
		*handle = op;
	*begun = op;
	return FERRY_OK;
}
