// SPDX-License-Identifier: MIT
/*
 * Giving a tensor back. Its send has succeeded, or is about to, and nobody will look at the receive
 * that took it. So it is held again, in host memory and in its old place, for the next receive.
 */
#include <string.h>

#include "base/clock.h"
#include "base/tensor.h"
#include "rendezvous/op.h"

/* How long a transfer may go on writing a destination that its owner wants back. */
#define FINISH_NS NS_PER_S

static const struct ferry_device host = { FERRY_PLATFORM_HOST };

static bool owns_host_memory(const struct ferry_op *op)
{
	return op->owns_data && ferry_device_is_host(op->end.device);
}

static struct ferry_arrival *hold_again(struct ferry_op *op, struct ferry_peer *peer,
					enum ferry_arrival_kind kind)
{
	struct ferry_arrival *arrival =
		ferry_arrival_hold(peer, &op->entry.label, op->arrival_number, kind);

	if (!arrival)
		return NULL;
	ferry_list_append(&peer->receiving.returns, &arrival->in_returns);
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

static enum ferry_code save(struct ferry_op *op, struct ferry_status *why)
{
	enum ferry_code code;
	void *data = NULL;

	ferry_node_unlock(op->node);
	code = copy_out(op, &data, why);
	ferry_node_lock(op->node);
	if (!code && op->placeholder)
		fill_place(op, data, 1);
	else if (!code)
		ferry_free(data);
	return code;
}

/* The sender may write the destination of a receive that has granted early, until it has answered. */
static bool awaits_retraction(struct ferry_arrival *arrival)
{
	struct ferry_entry *entry =
		ferry_match_first(&arrival->peer->receiving.receives, &arrival->entry.label);
	struct ferry_op *op = entry ? container_of(entry, struct ferry_op, entry) : NULL;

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
	if (!ferry_op_await(op, MIN(FINISH_NS, op->node->options.grace_ns)))
		ferry_op_end_now(op);
	if (op->failure)
		return ferry_cause_tell(op->failure, why);
	return op->placeholder ? save(op, why) : FERRY_OK;
}

static enum ferry_code return_tensor(struct ferry_op *op, const struct ferry_status *misfit,
				     struct ferry_status *why)
{
	struct ferry_peer *peer = op->peer ?: op->origin;
	enum ferry_code code = FERRY_OK;

	if (!peer)
		return ferry_fail(why, FERRY_FAILED_PRECONDITION,
				  "its step has ended, or its peer was closed");
	if (!keep_place(op))
		return ferry_fail_no_memory(why, "a tensor that is given back");
	if (misfit)
		ferry_arrival_refuse(op->placeholder, misfit);
	peer->pins++;
	op->giving_back = true;
	/* Ferry's own memory is nobody else's, so that transfer goes on alone. */
	if (!owns_host_memory(op))
		code = finish_and_save(op, why);
	op->giving_back = false;
	if (!code)
		op->claim = FERRY_OP_GIVEN_BACK;
	ferry_peer_settle(peer);
	ferry_peer_unpin(peer);
	return code;
}

enum ferry_code ferry_give_back(struct ferry_op *op, const struct ferry_status *misfit,
				struct ferry_status *why)
{
	if (op->claim == FERRY_OP_GIVEN_BACK || op->giving_back)
		return ferry_fail(why, FERRY_FAILED_PRECONDITION, "it was given back before");
	if (has_met_send(op))
		return return_tensor(op, misfit, why);
	ferry_op_end_now(op);
	return ferry_cause_tell(op->failure, why);
}

void ferry_give_back_uncopied(struct ferry_op *op)
{
	struct ferry_arrival *arrival;
	void *data = op->returned;

	if (op->role > FERRY_ROLE_ANY)
		return;
	if (!data) {
		if (ferry_alloc_private(host, op->end.bytes, &data, NULL))
			return;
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
