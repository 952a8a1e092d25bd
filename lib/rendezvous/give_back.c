// SPDX-License-Identifier: MIT
/*
 * Giving a tensor back. Its send has succeeded, or is about to, and nobody will look at the receive
 * that took it. So it is held again, in host memory and in its old place, for the next receive.
 */
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/tensor.h"
#include "rendezvous/op.h"

/* How long giving back waits for the peer, or for a transfer into the caller's destination. */
#define FINISH_NS NS_PER_S

static const struct ferry_device host = { FERRY_PLATFORM_HOST };

static bool owns_host_memory(const struct ferry_op *op)
{
	return op->owns_data && ferry_device_is_host(op->end.device);
}

static uint64_t patience_ns(const struct ferry_node *node)
{
	return MIN(FINISH_NS, node->options.grace_ns);
}

static void log_loss(const struct ferry_op *op, const char *reason)
{
	ferry_log(FERRY_LOG_ERROR, "\"%.*s\" is lost: its receive was given up, and %s",
		  ferry_label_shown(&op->entry.label), op->entry.label.key, reason);
}

static struct ferry_arrival *hold_again(struct ferry_op *op, struct ferry_peer *peer,
					enum ferry_arrival_kind kind)
{
	struct ferry_arrival *arrival =
		ferry_arrival_hold(peer, &op->entry.label, op->arrival_number, kind);

	if (!arrival) {
		log_loss(op, "there is no memory to keep it");
		return NULL;
	}
	ferry_list_append(&peer->receiving.returns, &arrival->in_returns);
	ferry_peer_wake(peer);
	ferry_node_rouse(op->node);
	return arrival;
}

static bool keep_place(struct ferry_op *op)
{
	op->placeholder = hold_again(op, op->peer ?: op->origin, FERRY_ARRIVAL_RETURNING);
	if (!op->placeholder)
		return false;
	op->placeholder->giver = op;
	op->references++;
	return true;
}

static void fill_place(struct ferry_op *op, void *data, uint32_t more_copies)
{
	struct ferry_arrival *arrival = op->placeholder;

	arrival->kind = FERRY_ARRIVAL_RETURNED;
	arrival->sent.returned = data;
	arrival->sent.so_far = op->outcome;
	arrival->sent.so_far.copies += more_copies;
	op->placeholder = NULL;
	ferry_op_put(op);
}

/* Needs no lock: the operation has completed, and its destination is still the caller's to keep. */
static enum ferry_code copy_out(const struct ferry_op *op, void **data, struct ferry_status *why)
{
	struct ferry_end saved = { .bytes = op->entry.label.bytes };
	enum ferry_code code = ferry_end_check(&op->end, why);

	if (!code)
		code = ferry_alloc_private(host, saved.bytes, data, why);
	if (code || !saved.bytes)
		return code;
	saved.data = *data;
	/* A host copy stays on this thread, since the node may be meant to start no others. */
	if (!ferry_device_is_host(op->end.device))
		code = ferry_end_copy(&saved, &op->end, NULL, why);
	else if (op->end.layout)
		ferry_layout_copy(saved.data, NULL, op->end.data, op->end.layout);
	else
		memcpy(saved.data, op->end.data, saved.bytes);
	if (code)
		ferry_free(saved.data);
	return code;
}

/* ferry_free() may be called on the destination of a pending receive, and takes effect at its end. */
static enum ferry_code hold_allocation(const struct ferry_op *op, struct ferry_region **region,
				       struct ferry_status *why)
{
	if (!op->allocation || !op->entry.label.bytes)
		return FERRY_OK;
	ferry_region_get(op->end.data, ferry_end_extent(&op->end), op->end.device, false, region,
			 NULL);
	if (ferry_region_allocation(*region) != op->allocation)
		return ferry_fail(why, FERRY_FAILED_PRECONDITION, "its destination was freed");
	return FERRY_OK;
}

static enum ferry_code save(struct ferry_op *op, struct ferry_status *why)
{
	struct ferry_region *region = NULL;
	struct ferry_status failure;
	enum ferry_code code;
	void *data = NULL;

	ferry_node_unlock(op->node);
	code = hold_allocation(op, &region, &failure) ?: copy_out(op, &data, &failure);
	ferry_region_put(region);
	ferry_node_lock(op->node);
	if (code) {
		log_loss(op, failure.message);
		return ferry_fail_with(why, &failure);
	}
	if (op->placeholder)
		fill_place(op, data, 1);
	else
		ferry_free(data);
	return FERRY_OK;
}

/* The sender may write the destination of a receive that has granted early, until it has answered. */
static bool awaits_retraction(struct ferry_arrival *arrival)
{
	struct ferry_op *op = ferry_recv_first(arrival->peer, &arrival->entry.label);

	if (op && op->expectation)
		ferry_expect_retract(op);
	return op && op->expectation;
}

/* Returns false if it has to wait. Otherwise the arrival may be gone. */
static bool finish_return(struct ferry_arrival *arrival)
{
	struct ferry_op *giver = arrival->kind == FERRY_ARRIVAL_RETURNING ? arrival->giver : NULL;
	struct ferry_label label = arrival->entry.label;
	struct ferry_peer *peer = arrival->peer;
	char key[FERRY_MAX_KEY_LENGTH];

	if (awaits_retraction(arrival) || (giver && (!giver->done || giver->giving_back)))
		return false;
	label.key = memcpy(key, label.key, label.key_length);
	ferry_list_remove(&arrival->in_returns);
	if (giver && !giver->failure && owns_host_memory(giver)) {
		giver->owns_data = false;
		fill_place(giver, giver->end.data, 0);
	} else if (giver && !giver->failure && !label.bytes) {
		fill_place(giver, NULL, 0);
	} else if (giver) {
		ferry_arrival_release(arrival);
	}
	ferry_deliver_held(peer, &label);
	if (peer->lost)
		ferry_peer_fail_unmatched(peer, &label);
	return true;
}

bool ferry_returns_advance(struct ferry_peer *peer)
{
	struct ferry_list left = FERRY_LIST_INIT(left), *returns = &peer->receiving.returns;
	struct ferry_arrival *arrival;
	bool moved = false;

	while (!ferry_list_empty(returns))
		ferry_list_move(&left, returns->next);
	/* Delivering one may release any other, which then leaves whichever list it is in. */
	while ((arrival = ferry_list_first(&left, struct ferry_arrival, in_returns))) {
		ferry_list_move(returns, &arrival->in_returns);
		moved |= finish_return(arrival);
	}
	return moved;
}

static bool has_met_send(const struct ferry_op *op)
{
	return op->done ? !op->failure : !op->stopped && (op->offered || op->past_stopping);
}

/* Lets it finish if it can, so that its send succeeds, and keeps what it got. */
static enum ferry_code finish_and_save(struct ferry_op *op, struct ferry_status *why)
{
	if (!ferry_op_await(op, patience_ns(op->node)))
		ferry_op_end_now(op);
	if (op->failure)
		return ferry_cause_tell(op->failure, why);
	return op->placeholder ? save(op, why) : FERRY_OK;
}

struct queue_head {
	struct ferry_peer *peer;
	const struct ferry_label *label;
};

static bool has_no_grant(void *argument)
{
	const struct queue_head *head = argument;
	const struct ferry_op *first = ferry_recv_first(head->peer, head->label);

	return !first || !first->retracting;
}

/* Waits for the answer if the first receive under this one's key is retracting its early grant. */
static void await_retraction(struct ferry_op *op, struct ferry_peer *peer)
{
	struct queue_head head = { peer, &op->entry.label };

	peer->pins++;
	ferry_peer_settle(peer);
	ferry_node_wait(op->node,
			&(struct ferry_wait){ has_no_grant, &head, patience_ns(op->node) });
	ferry_peer_unpin(peer);
}

static enum ferry_code return_tensor(struct ferry_op *op, const struct ferry_status *misfit,
				     struct ferry_status *why)
{
	struct ferry_peer *peer = op->peer ?: op->origin;
	enum ferry_code code = FERRY_OK;

	if (!peer || op->orphaned)
		return ferry_fail(why, FERRY_FAILED_PRECONDITION,
				  "its step has ended, or its peer was closed");
	if (!keep_place(op))
		return ferry_fail_no_memory(why, "a tensor that is given back");
	if (misfit)
		ferry_arrival_refuse(op->placeholder, &(struct ferry_misfit){ *misfit });
	peer->pins++;
	op->giving_back = true;
	/* Ferry's own memory is nobody else's, so that transfer goes on alone. */
	if (!owns_host_memory(op))
		code = finish_and_save(op, why);
	op->giving_back = false;
	/* A send that is made after this has returned must not use a later receive's grant. */
	await_retraction(op, peer);
	ferry_peer_unpin(peer);
	return code;
}

enum ferry_code ferry_give_back(struct ferry_op *op, const struct ferry_status *misfit,
				struct ferry_status *why)
{
	/* At once, so that no other thread is told of a success while the lock is dropped. */
	enum ferry_op_claim before = atomic_exchange(&op->claim, FERRY_OP_GIVEN_BACK);
	enum ferry_code code = FERRY_OK;

	if (before == FERRY_OP_GIVEN_BACK)
		return ferry_fail(why, FERRY_FAILED_PRECONDITION, "it was given back before");
	/* A send may be on its way to the early grant, and stopping the receive would fail it. */
	if (op->expectation && !op->stopped) {
		ferry_expect_retract(op);
		await_retraction(op, op->peer);
	}
	if (has_met_send(op)) {
		code = return_tensor(op, misfit, why);
		if (!code)
			return FERRY_OK;
	}
	ferry_op_end_now(op);
	op->claim = before;
	return code ?: ferry_cause_tell(op->failure, why);
}

void ferry_give_back_unowned(struct ferry_op *op)
{
	if (!op->origin)
		return;
	if (!owns_host_memory(op) && op->entry.label.bytes)
		log_loss(op, "its queue was closed before it reached the GPU");
	else if (keep_place(op))
		op->claim = FERRY_OP_GIVEN_BACK;
}

void ferry_give_back_uncopied(struct ferry_op *op)
{
	struct ferry_arrival *arrival;
	void *data = op->returned;

	if (!ferry_op_can_be_given_back(op) || op->orphaned) {
		ferry_free(data);
		op->returned = NULL;
		return;
	}
	if (!data) {
		if (ferry_alloc_private(host, op->end.bytes, &data, NULL)) {
			log_loss(op, "there is no memory to keep it");
			return;
		}
		memcpy(data, op->inline_bytes.data, op->end.bytes);
	}
	op->returned = NULL;
	arrival = hold_again(op, op->peer, FERRY_ARRIVAL_RETURNED);
	if (!arrival) {
		ferry_free(data);
		return;
	}
	arrival->sent.returned = data;
	arrival->sent.so_far = op->outcome;
}
