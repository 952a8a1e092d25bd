// SPDX-License-Identifier: MIT
/*
 * Receives. One that does not suit a send fails alone and leaves the send for the next. Once it has
 * taken an offer, the two succeed or fail together.
 */
#include <string.h>

#include "base/tensor.h"
#include "rendezvous/op.h"
#include "base/runs.h"

static void drop_allocation(struct ferry_op *op)
{
	ferry_end_release(&op->end);
	if (op->owns_data)
		ferry_free(op->end.data);
	op->owns_data = false;
	op->entry.label.tensor.data = NULL;
}

static enum ferry_code call_allocator(struct ferry_op *op, struct ferry_status *why)
{
	struct ferry_label *own = &op->entry.label;
	struct ferry_tensor tensor = own->tensor;
	enum ferry_code code = op->options.allocator(&tensor, own->bytes, op->options.context);

	if (code)
		return ferry_fail_from(why, code > FERRY_UNAUTHENTICATED ? FERRY_UNKNOWN : code,
				       FERRY_SOURCE_APPLICATION, 0,
				       "the allocator refused %zu bytes", own->bytes);
	if (!tensor.data)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the allocator gave no memory");
	own->tensor.data = tensor.data;
	own->tensor.device = tensor.device;
	return ferry_device_check(tensor.device, why);
}

enum ferry_code ferry_recv_prepare_late(struct ferry_op *op, struct ferry_status *why)
{
	if (op->peer->link->ops->register_region &&
	    ferry_end_extent(&op->end) >= FERRY_SLOW_REGISTRATION_BYTES)
		return FERRY_OK;
	return ferry_end_prepare(&op->peer->route, &op->end, true, why);
}

static enum ferry_code allocate(struct ferry_op *op, struct ferry_status *why)
{
	struct ferry_label *own = &op->entry.label;
	enum ferry_code code;

	if (op->options.allocator) {
		code = call_allocator(op, why);
	} else {
		code = ferry_alloc_private(own->tensor.device, own->bytes, &own->tensor.data, why);
		op->owns_data = !code;
	}
	if (code)
		return code;
	op->end = (struct ferry_end){ own->tensor.data, own->bytes, own->tensor.device,
				      .demand = op->options.path, .fetched = op->end.fetched };
	return ferry_recv_prepare_late(op, why);
}

bool ferry_recv_fits(const struct ferry_op *op, const struct ferry_label *sent)
{
	return op->allocates || sent->tensor.flags & FERRY_TENSOR_DEAD ||
	       ferry_tensor_same_form(&op->entry.label.tensor, &sent->tensor);
}

/* Gives the receive a destination for what was sent, or says why the one that it has will not do. */
static enum ferry_code fit(struct ferry_op *op, const struct ferry_label *sent,
			   struct ferry_status *why)
{
	char sent_text[FERRY_TENSOR_TEXT_SIZE], own_text[FERRY_TENSOR_TEXT_SIZE];
	const struct ferry_tensor *own = &op->entry.label.tensor;
	bool dead = sent->tensor.flags & FERRY_TENSOR_DEAD;

	if (op->allocates && op->role == FERRY_ROLE_PLAIN)
		ferry_form_remember(op->peer, sent);
	if (likely(!dead && ferry_tensor_same_form(own, &sent->tensor)))
		return FERRY_OK;
	if (!ferry_recv_fits(op, sent))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "%s was sent, and the destination is %s",
				  ferry_tensor_format(&sent->tensor, sent_text, sizeof(sent_text)),
				  ferry_tensor_format(own, own_text, sizeof(own_text)));
	if (op->allocates)
		drop_allocation(op);
	if (!ferry_entry_set_form(&op->entry, sent))
		return ferry_fail_no_memory(why, "a shape");
	return sent->bytes ? allocate(op, why) : FERRY_OK;
}

static enum ferry_code need_inbound(struct ferry_op *op, struct ferry_status *why)
{
	if (!op->inbound)
		op->inbound = ferry_inbound_new(&op->peer->route, &op->end, op);
	return op->inbound ? FERRY_OK : ferry_fail_no_memory(why, "a transfer");
}

/* Mapping a page costs more than a copy, and Ferry's own destinations are written only once. */
static bool store_to_gpu(struct ferry_op *op, const void *bytes)
{
	return op->peer->node->options.flags & FERRY_NODE_MAP_GPU && !op->owns_data &&
	       !op->end.layout &&
	       ferry_region_store_to_gpu(op->end.region, op->end.data, bytes, op->end.bytes);
}

static enum ferry_code take_inline(struct ferry_op *op, const void *bytes, struct ferry_status *why)
{
	struct ferry_end *end = &op->end;
	enum ferry_code code;

	if (likely(ferry_device_is_host(end->device))) {
		if (unlikely(end->layout))
			ferry_layout_copy(end->data, end->layout, bytes, NULL);
		else
			memcpy(end->data, bytes, end->bytes);
		ferry_op_complete(op);
		return FERRY_OK;
	}
	if (store_to_gpu(op, bytes)) {
		ferry_op_complete(op);
		return FERRY_OK;
	}
	if (!ferry_bytes_fit(&op->inline_bytes, end->bytes))
		return ferry_fail_no_memory(why, "a small tensor");
	code = need_inbound(op, why);
	if (code)
		return code;
	memcpy(op->inline_bytes.data, bytes, end->bytes);
	/* Ours, and the driver's from pageable memory. */
	op->outcome.copies += 2;
	op->past_stopping = true;
	ferry_inbound_start_inline(op->inbound, op->inline_bytes.data);
	return FERRY_OK;
}

static enum ferry_code copy_returned(struct ferry_op *op, void *data, struct ferry_status *why)
{
	enum ferry_code code = need_inbound(op, why);

	if (code)
		return code;
	op->returned = data;
	op->outcome.copies++;
	op->past_stopping = true;
	ferry_inbound_start_inline(op->inbound, data);
	return FERRY_OK;
}

static bool can_adopt(const struct ferry_op *op)
{
	return op->allocates && !op->options.allocator && ferry_device_is_host(op->options.device);
}

/* Takes over the memory of a tensor that was given back. */
static enum ferry_code adopt(struct ferry_op *op, const struct ferry_sent *sent,
			     struct ferry_status *why)
{
	drop_allocation(op);
	if (!ferry_entry_set_form(&op->entry, sent->label) ||
	    !ferry_entry_set_note(&op->entry, sent->label))
		return ferry_fail_no_memory(why, "a shape");
	op->end = (struct ferry_end){ sent->returned, sent->label->bytes };
	op->entry.label.tensor.data = sent->returned;
	op->owns_data = true;
	ferry_op_complete(op);
	return FERRY_OK;
}

static enum ferry_code check_demand(const struct ferry_op *op, enum ferry_path taken,
				    struct ferry_status *why)
{
	if (likely(!op->options.path || op->options.path == taken))
		return FERRY_OK;
	return ferry_fail(
		why, FERRY_FAILED_PRECONDITION,
		"the path %s is not available: the tensor came %s%s, because the sender did not demand that path too",
		ferry_path_name(op->options.path), taken == FERRY_PATH_INLINE ? "" : "by ",
		ferry_path_name(taken));
}

static enum ferry_code take_offer(struct ferry_op *op, const struct ferry_offer *offer,
				  bool unprepared, struct ferry_status *why)
{
	enum ferry_code code = unprepared ? ferry_recv_prepare_late(op, why) : FERRY_OK;

	if (!code && op->peer->link->writes_unseen)
		code = ferry_peer_make_room(op->peer, op->end.layout, why);
	if (!code)
		code = need_inbound(op, why);
	if (code)
		return code;
	op->matched_send = offer->send;
	op->offered = true;
	ferry_inbound_start(op->inbound, offer);
	return FERRY_OK;
}

static enum ferry_code take(struct ferry_op *op, const struct ferry_sent *sent,
			    struct ferry_status *why)
{
	const struct ferry_label *label = sent->label;
	bool unprepared = op->express;
	enum ferry_code code = FERRY_OK;

	op->express = false;
	op->arrival_number = sent->number;
	if (label->bytes && !sent->offer) {
		op->outcome = sent->so_far;
		code = check_demand(op, sent->so_far.path, why);
	}
	if (!code && unlikely(sent->returned) && can_adopt(op))
		return adopt(op, sent, why);
	if (!code)
		code = fit(op, label, why);
	if (code)
		return code;
	if (!ferry_entry_set_note(&op->entry, label))
		return ferry_fail_no_memory(why, "a note");
	if (!label->bytes) {
		if (sent->offer)
			ferry_send_result(op->peer, sent->offer->send, &op->outcome, NULL);
		ferry_op_complete(op);
		return FERRY_OK;
	}
	if (sent->offer)
		return take_offer(op, sent->offer, unprepared, why);
	return sent->returned ? copy_returned(op, sent->returned, why) :
				take_inline(op, sent->bytes, why);
}

bool ferry_recv_match(struct ferry_op *op, const struct ferry_sent *sent,
		      struct ferry_misfit *misfit)
{
	struct ferry_status why;

	ferry_match_remove(&op->peer->receiving.receives, &op->entry);
	if (likely(!ferry_end_check(&op->end, &why))) {
		if (likely(!take(op, sent, &why)))
			return true;
		if (misfit)
			*misfit = (struct ferry_misfit){ why, !ferry_recv_fits(op, sent->label) };
	}
	ferry_op_stop(op, &why);
	return false;
}

void ferry_recv_take_expected(struct ferry_op *op, const struct ferry_sent *sent)
{
	ferry_match_remove(&op->peer->receiving.receives, &op->entry);
	ferry_expect_end(op, true);
	op->arrival_number = sent->number;
	op->matched_send = sent->offer->send;
	op->offered = true;
	ferry_inbound_start(op->inbound, sent->offer);
	if (op->stopped)
		ferry_recv_stop(op);
}

void ferry_recv_finished(void *owner, struct ferry_outcome outcome)
{
	struct ferry_op *op = owner;

	op->inbound = NULL;
	if (op->offered) {
		op->outcome = outcome;
		ferry_send_result(op->peer, op->matched_send, &outcome, NULL);
	}
	ferry_free(op->returned);
	op->returned = NULL;
	ferry_op_complete(op);
}

void ferry_recv_stop(struct ferry_op *op)
{
	struct ferry_peer *peer = op->peer;
	struct ferry_status failure;

	ferry_match_remove(&peer->receiving.receives, &op->entry);
	if (op->expectation && !peer->lost) {
		/* The sender may be writing already. Its answer follows the offer, if there is one. */
		ferry_expect_retract(op);
		return;
	}
	ferry_expect_end(op, false);
	if (op->offered) {
		ferry_cause_tell(op->failure, &failure);
		ferry_send_result(peer, op->matched_send, NULL, &failure);
	}
	if (op->inbound)
		ferry_inbound_stop(op->inbound);
	else
		ferry_op_complete(op);
}

void ferry_recv_stopped(void *owner)
{
	struct ferry_op *op = owner;

	op->inbound = NULL;
	if (!op->offered)
		ferry_give_back_uncopied(op);
	ferry_op_complete(op);
}

void ferry_recv_start(struct ferry_op *op)
{
	struct ferry_peer *peer = op->peer;
	struct ferry_status lost;

	if (ferry_deliver_to(op))
		return;
	if (unlikely(peer->lost) && !ferry_arrival_first(peer, &op->entry.label)) {
		ferry_cause_tell(peer->lost, &lost);
		ferry_op_stop(op, &lost);
		return;
	}
	ferry_match_add(&peer->receiving.receives, &op->entry);
	if (peer->link->writes_unseen)
		ferry_expect_grant(op);
}

static enum ferry_code begin(struct ferry_request *request, struct ferry_op **handle,
			     struct ferry_status *why)
{
	struct ferry_op *op;
	enum ferry_code code = ferry_op_begin(request, &op, handle, why);

	if (code)
		return code;
	op->owns_data = op->allocates && request->end.data;
	if (!ferry_op_must_wait(op, request)) {
		ferry_recv_start(op);
		ferry_peer_settle(request->peer);
	}
	return FERRY_OK;
}

static enum ferry_code post(struct ferry_peer *peer, const char *key,
			    const struct ferry_tensor *into, const struct ferry_op_options *options,
			    struct ferry_op **op, struct ferry_status *why)
{
	struct ferry_request request;
	int64_t guessed_shape[FERRY_MAX_GUESSED_RANK];
	enum ferry_code code;

	ferry_request_init(&request, NULL, peer, FERRY_ROLE_PLAIN, false);
	code = ferry_request_read(&request, key, into, options, op, why);
	if (code)
		return ferry_request_fail(&request, code, why);
	if (request.end.bytes)
		code = ferry_end_prepare(&peer->route, &request.end, true, why);
	else if (!into && peer->link->writes_unseen)
		ferry_form_guess(&request, guessed_shape);
	if (!code) {
		ferry_node_lock(peer->node);
		code = begin(&request, op, why);
		ferry_node_unlock(peer->node);
	}
	if (code && !into)
		ferry_free(request.end.data);
	return code ? ferry_request_fail(&request, code, why) : FERRY_OK;
}

enum ferry_code ferry_recv(struct ferry_peer *peer, const char *key,
			   const struct ferry_tensor *into, const struct ferry_op_options *options,
			   struct ferry_op **op, struct ferry_status *why)
{
	if (ferry_express_recv(peer, key, into, options, op))
		return FERRY_OK;
	return post(peer, key, into, options, op, why);
}
