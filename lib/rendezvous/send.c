// SPDX-License-Identifier: MIT
/*
 * Sends. A small one leaves inside its announcement, for credit. Any other is offered, and ends
 * with the receiver's result or with a withdrawal, which follows its last write.
 */
#include "base/tensor.h"
#include "rendezvous/op.h"

#define NO_SLOT UINT32_MAX

static struct ferry_send_slot *slot_at(struct ferry_peer *peer, uint32_t index)
{
	return (struct ferry_send_slot *)peer->sending.slots.data + index;
}

/* The free slots are a stack, so a busy peer keeps touching the same few tickets. */
static bool reserve_slot(struct ferry_peer *peer)
{
	struct ferry_peer_sending *sending = &peer->sending;

	if (sending->first_free < sending->slot_count)
		return true;
	if (!ferry_bytes_fit(&sending->slots,
			     (sending->slot_count + 1) * sizeof(struct ferry_send_slot)))
		return false;
	sending->first_free = sending->slot_count++;
	*slot_at(peer, sending->first_free) = (struct ferry_send_slot){ .next_free = NO_SLOT };
	return true;
}

static uint64_t take_slot(struct ferry_peer *peer, struct ferry_op *op)
{
	uint32_t index = peer->sending.first_free;
	struct ferry_send_slot *slot = slot_at(peer, index);

	peer->sending.first_free = slot->next_free;
	slot->op = op;
	return (uint64_t)++slot->generation << 32 | index;
}

static void free_slot(struct ferry_peer *peer, uint32_t index)
{
	slot_at(peer, index)->op = NULL;
	slot_at(peer, index)->next_free = peer->sending.first_free;
	peer->sending.first_free = index;
}

struct ferry_op *ferry_send_find(struct ferry_peer *peer, uint64_t send)
{
	uint32_t index = send;

	if (index >= peer->sending.slot_count || slot_at(peer, index)->generation != send >> 32)
		return NULL;
	return slot_at(peer, index)->op;
}

/* Returns what keeps a tensor from going inside a message, or NULL. */
static const char *inline_obstacle(const struct ferry_request *request)
{
	const struct ferry_message message = { FERRY_MESSAGE_INLINE, .label = &request->label };
	const struct ferry_link *link = request->peer->link;

	if (!request->end.bytes)
		return NULL;
	if (request->end.demand && request->end.demand != FERRY_PATH_INLINE)
		return "another path is demanded";
	if (!ferry_device_is_host(request->end.device))
		return "the tensor is on a GPU";
	if (request->end.bytes > link->inline_limit ||
	    ferry_message_size(&message) > link->max_message)
		return "the tensor is too large for a message";
	return NULL;
}

static void send_inline(struct ferry_op *op)
{
	const struct ferry_label *label = &op->entry.label;
	const struct ferry_message message = { FERRY_MESSAGE_INLINE, .label = label,
					       .bytes = op->end.data, .gaps = op->end.layout };
	struct ferry_peer *peer = op->peer;
	bool left;

	peer->sending.credit -= ferry_credit_cost(label);
	peer->sending.last_inline = ++peer->sending.announcements;
	if (peer->link->writes_unseen)
		ferry_expectation_take(peer, label, 0, NULL);
	left = ferry_peer_send(peer, &message);
	op->outcome.copies = label->bytes ? peer->link->inline_copies + !left : 0;
	/* Its buffer is free either way. Holding the completion back paces a sender that is ahead. */
	if (left) {
		ferry_op_complete(op);
		return;
	}
	op->backlog_number = peer->backlog.entered;
	ferry_list_append(&peer->sending.throttled, &op->notice.link);
}

void ferry_sends_unthrottle(struct ferry_peer *peer)
{
	struct ferry_op *op;

	while ((op = ferry_list_first(&peer->sending.throttled, struct ferry_op, notice.link)) &&
	       op->backlog_number <= peer->backlog.left) {
		ferry_list_remove(&op->notice.link);
		ferry_op_complete(op);
	}
}

static void send_offer(struct ferry_op *op)
{
	const struct ferry_label *label = &op->entry.label;
	struct ferry_peer *peer = op->peer;
	struct ferry_grant grant = { .send = take_slot(peer, op), .bytes = label->bytes };
	union ferry_message_body body;

	op->offered = true;
	peer->sending.announcements++;
	ferry_outbound_start(&op->outbound, &peer->route, &op->end, grant.send, &body.offer.offer);
	if (op->role == FERRY_ROLE_SERVING && ferry_reader_borrows(op->reader))
		body.offer.offer.flags |= FERRY_OFFER_LENT;
	body.offer.expectation = 0;
	if (peer->link->writes_unseen)
		body.offer.expectation =
			ferry_expectation_take(peer, label, op->end.paths, &grant.window);
	ferry_peer_send(peer, &(struct ferry_message){ FERRY_MESSAGE_OFFER, &body, label });
	if (body.offer.expectation)
		ferry_outbound_serve(&op->outbound, &grant);
}

static enum ferry_code prepare_offer(struct ferry_peer *peer, struct ferry_end *end,
				     const char *obstacle, struct ferry_status *why)
{
	if (!end->bytes)
		return FERRY_OK;
	if (end->demand == FERRY_PATH_INLINE)
		return ferry_fail(why, FERRY_FAILED_PRECONDITION,
				  "the path inline is not available: %s", obstacle);
	return ferry_end_prepare(&peer->route, end, false, why);
}

enum ferry_code ferry_send_prepare(struct ferry_request *request, struct ferry_status *why)
{
	const char *obstacle = inline_obstacle(request);

	request->fits_inline = !obstacle;
	return obstacle ? prepare_offer(request->peer, &request->end, obstacle, why) : FERRY_OK;
}

static enum ferry_code announce(struct ferry_op *op, struct ferry_status *why)
{
	struct ferry_peer *peer = op->peer;
	enum ferry_code code =
		ferry_end_check(&op->end, why) ?: ferry_peer_make_room(peer, op->end.layout, why);

	if (code)
		return code;
	if (op->fits_inline &&
	    likely(peer->sending.credit >= ferry_credit_cost(&op->entry.label))) {
		send_inline(op);
		return FERRY_OK;
	}
	if (op->fits_inline)
		code = prepare_offer(peer, &op->end,
				     "the receiver holds as much as its credit allows", why);
	if (code)
		return code;
	if (!reserve_slot(peer))
		return ferry_fail_no_memory(why, "a send");
	send_offer(op);
	return FERRY_OK;
}

void ferry_send_start(struct ferry_op *op)
{
	struct ferry_status failure;

	if (unlikely(announce(op, &failure)))
		ferry_op_stop(op, &failure);
}

static enum ferry_code post(struct ferry_peer *peer, const char *key,
			    const struct ferry_tensor *tensor,
			    const struct ferry_op_options *options, struct ferry_op **handle,
			    struct ferry_status *why)
{
	struct ferry_request request;
	enum ferry_code code;
	struct ferry_op *op;

	ferry_request_init(&request, NULL, peer, FERRY_ROLE_PLAIN, true);
	code = ferry_request_read(&request, key, tensor, options, handle, why);
	if (!code)
		code = ferry_send_prepare(&request, why);
	if (code)
		return ferry_request_fail(&request, code, why);
	ferry_node_lock(request.node);
	ferry_peer_collect_credit(peer);
	code = ferry_op_begin(&request, &op, handle, why);
	if (!code && !ferry_op_must_wait(op, &request)) {
		ferry_send_start(op);
		ferry_peer_settle(peer);
	}
	ferry_node_unlock(request.node);
	return code ? ferry_request_fail(&request, code, why) : FERRY_OK;
}

enum ferry_code ferry_send(struct ferry_peer *peer, const char *key,
			   const struct ferry_tensor *tensor,
			   const struct ferry_op_options *options, struct ferry_op **op,
			   struct ferry_status *why)
{
	if (ferry_express_send(peer, key, tensor, options, op))
		return FERRY_OK;
	return post(peer, key, tensor, options, op, why);
}

static void succeed_after_all(struct ferry_op *op)
{
	ferry_cause_free(op->failure);
	op->failure = NULL;
}

void ferry_send_stop(struct ferry_op *op)
{
	if (op->offered) {
		ferry_outbound_stop(&op->outbound);
		return;
	}
	/* If its message is in the backlog, that leaves unless the link is cut. */
	if (!ferry_list_empty(&op->notice.link) && !op->peer->lost &&
	    !op->peer->link->failure.code && !op->peer->link->ending)
		succeed_after_all(op);
	ferry_list_remove(&op->notice.link);
	ferry_op_complete(op);
}

/* A failure repeats it. */
static void end_misfit(struct ferry_op *op)
{
	struct ferry_status failure;

	if (op->failure) {
		ferry_cause_tell(op->failure, &failure);
		ferry_op_append_misfit(op, &failure);
		ferry_cause_free(op->failure);
		op->failure = ferry_cause_keep(&failure);
	}
	ferry_cause_free(op->misfit);
	op->misfit = NULL;
}

void ferry_send_stopped(struct ferry_outbound *outbound, const struct ferry_outcome *taken)
{
	struct ferry_op *op = container_of(outbound, struct ferry_op, outbound);
	struct ferry_status failure;

	if (taken && op->failure) {
		succeed_after_all(op);
		op->outcome = *taken;
	} else if (op->failure) {
		ferry_cause_tell(op->failure, &failure);
		ferry_peer_send_number(op->peer, FERRY_MESSAGE_WITHDRAW, outbound->send, &failure);
	}
	if (unlikely(op->misfit))
		end_misfit(op);
	free_slot(op->peer, outbound->send);
	ferry_op_complete(op);
}
