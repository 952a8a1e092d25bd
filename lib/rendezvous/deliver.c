// SPDX-License-Identifier: MIT
/* Deciding which receive gets a send, whichever of the two comes first. */
#include <string.h>

#include "base/tensor.h"
#include "rendezvous/op.h"

/* A receive that names the peer and the key comes first, even while it waits for its stream. */
static bool is_for_anyone(struct ferry_peer *peer, const struct ferry_label *label)
{
	return !peer->leaving && !ferry_match_first(&peer->receiving.gated, label) &&
	       !ferry_recv_first(peer, label);
}

/* Returns true if a receive has taken it. Otherwise @misfit has a code if one could not. */
static bool offer_to_receives(struct ferry_peer *peer, const struct ferry_sent *sent,
			      struct ferry_misfit *misfit)
{
	const struct ferry_label *label = sent->label;
	struct ferry_op *op = ferry_recv_first(peer, label);

	/* Any announcement under its key has used up or outrun an early grant. */
	if (op && op->expectation)
		ferry_expect_end(op, false);
	if (ferry_arrival_first(peer, label))
		return false;
	for (; op; op = ferry_recv_first(peer, label))
		if (ferry_recv_match(op, sent, misfit))
			return true;
	if (!peer->node->any.receives.count || !is_for_anyone(peer, label))
		return false;
	/* A misfit fails one receive from any peer, which names it, and no more. */
	while ((op = ferry_any_find(peer->node, label))) {
		if (ferry_any_meet(op, peer, label) && ferry_recv_match(op, sent, misfit))
			return true;
		if (misfit->why.code)
			break;
	}
	return false;
}

static enum ferry_code hold(struct ferry_peer *peer, const struct ferry_sent *sent,
			    const struct ferry_misfit *misfit, struct ferry_status *why)
{
	struct ferry_arrival *arrival =
		ferry_arrival_hold(peer, sent->label, sent->number,
				   sent->offer ? FERRY_ARRIVAL_OFFER : FERRY_ARRIVAL_INLINE);

	if (!arrival)
		return ferry_peer_starve(peer, why);
	if (sent->offer) {
		arrival->offer = *sent->offer;
		arrival->sent.offer = &arrival->offer;
		ferry_hash_add(&peer->receiving.offers, &arrival->by_send,
			       ferry_hash_number(sent->offer->send));
	} else {
		arrival->sent.bytes = memcpy(arrival->bytes.data, sent->bytes, sent->label->bytes);
		arrival->sent.so_far = sent->so_far;
		arrival->sent.so_far.copies++;
	}
	if (unlikely(misfit->why.code))
		ferry_arrival_refuse(arrival, misfit);
	return FERRY_OK;
}

static enum ferry_code deliver(struct ferry_peer *peer, const struct ferry_sent *sent,
			       struct ferry_status *why)
{
	struct ferry_misfit misfit;

	misfit.why.code = FERRY_OK;
	if (unlikely(sent->label->version)) {
		ferry_fetch_answered(peer, sent);
	} else if (unlikely(ferry_step_check_arrival(peer, sent->label->step, &misfit.why))) {
		if (sent->offer)
			ferry_send_result(peer, sent->offer->send, NULL, &misfit.why);
	} else if (!offer_to_receives(peer, sent, &misfit)) {
		return hold(peer, sent, &misfit, why);
	}
	if (!sent->offer)
		ferry_return_credit(peer, ferry_credit_cost(sent->label));
	return FERRY_OK;
}

static enum ferry_code deliver_inline(struct ferry_peer *peer, const struct ferry_sent *sent,
				      struct ferry_status *why)
{
	size_t cost = ferry_credit_cost(sent->label);
	enum ferry_code code;

	peer->receiving.credit_used += cost;
	if (peer->receiving.credit_used > FERRY_CREDIT_BYTES)
		return ferry_fail_protocol(why, "it sent more than its credit");
	code = deliver(peer, sent, why);
	if (code)
		peer->receiving.credit_used -= cost;
	return code;
}

static enum ferry_code deliver_offer(struct ferry_peer *peer, const struct ferry_sent *sent,
				     uint64_t expectation, struct ferry_status *why)
{
	const struct ferry_label *label = sent->label;
	uint64_t send = sent->offer->send;
	struct ferry_op *op;

	if ((uint32_t)send >= FERRY_MAX_PENDING ||
	    peer->receiving.offers.count == FERRY_MAX_PENDING ||
	    ferry_arrival_find_offer(peer, send) || ferry_inbound_exists(&peer->route, send))
		return ferry_fail_protocol(why, "a send's number is in use or out of range");
	if (!expectation)
		return deliver(peer, sent, why);
	op = ferry_expect_find(peer, expectation);
	if (!op || label->version || op->entry.label.hash != label->hash ||
	    op->entry.label.bytes != label->bytes ||
	    !ferry_tensor_same_form(&op->entry.label.tensor, &label->tensor))
		return ferry_fail_protocol(
			why, "it uses an early grant that was not made for this send");
	if (!ferry_entry_set_note(&op->entry, label))
		return ferry_peer_starve(peer, why);
	ferry_recv_take_expected(op, sent);
	return FERRY_OK;
}

enum ferry_code ferry_deliver_announced(struct ferry_peer *peer,
					const struct ferry_message *message,
					struct ferry_status *why)
{
	struct ferry_sent sent = { message->label, ++peer->node->arrived, message->bytes };
	enum ferry_code code;

	if (message->type == FERRY_MESSAGE_INLINE) {
		sent.so_far =
			(struct ferry_outcome){ FERRY_PATH_INLINE, peer->link->inline_copies };
		code = deliver_inline(peer, &sent, why);
	} else {
		sent.offer = &message->body->offer.offer;
		code = deliver_offer(peer, &sent, message->body->offer.expectation, why);
	}
	peer->receiving.announcements += !code;
	return code;
}

static bool is_dead(const struct ferry_arrival *arrival)
{
	return arrival->kind == FERRY_ARRIVAL_OFFER && unlikely(arrival->peer->lost);
}

static void hand_over(struct ferry_arrival *arrival, struct ferry_op *op)
{
	struct ferry_misfit misfit;

	misfit.why.code = FERRY_OK;
	if (is_dead(arrival)) {
		/* It keeps its place, so that what was sent behind it is not taken for it. */
		ferry_cause_tell(arrival->peer->lost, &misfit.why);
		ferry_op_stop(op, &misfit.why);
		ferry_any_reconsider_later(op->node);
	} else if (ferry_recv_match(op, &arrival->sent, &misfit)) {
		arrival->sent.returned = NULL;
	} else {
		if (misfit.why.code)
			ferry_arrival_refuse(arrival, &misfit);
		return;
	}
	ferry_arrival_release(arrival);
}

void ferry_deliver_held(struct ferry_peer *peer, const struct ferry_label *label)
{
	struct ferry_arrival *arrival;
	struct ferry_op *op;

	while ((arrival = ferry_arrival_first(peer, label)) &&
	       arrival->kind != FERRY_ARRIVAL_RETURNING && (op = ferry_recv_first(peer, label)))
		hand_over(arrival, op);
	ferry_any_reconsider_later(peer->node);
}

bool ferry_deliver_to(struct ferry_op *op)
{
	struct ferry_arrival *arrival = ferry_arrival_first(op->peer, &op->entry.label);

	if (!arrival || arrival->kind == FERRY_ARRIVAL_RETURNING ||
	    ferry_recv_first(op->peer, &op->entry.label))
		return false;
	hand_over(arrival, op);
	return true;
}

static bool suits(const struct ferry_arrival *arrival, const struct ferry_op *op)
{
	const struct ferry_label *label = &arrival->entry.label, *prefix = &op->entry.label;

	return arrival->entry.place == FERRY_ENTRY_FIRST && label->step == prefix->step &&
	       label->key_length >= prefix->key_length &&
	       !memcmp(label->key, prefix->key, prefix->key_length) &&
	       arrival->kind != FERRY_ARRIVAL_RETURNING &&
	       (!arrival->refused ||
		(op->turn > arrival->refused_until && ferry_recv_fits(op, label))) &&
	       is_for_anyone(arrival->peer, label);
}

bool ferry_deliver_to_any(struct ferry_op *op)
{
	struct ferry_list *held = &op->node->any.held;
	struct ferry_arrival *arrival, *next;

	ferry_list_for_each_safe(arrival, next, held, in_node) {
		if (!suits(arrival, op))
			continue;
		/* Its send has failed, and a receive from any peer waits for no send in particular. */
		if (is_dead(arrival)) {
			bool was_moved = arrival->refused;

			ferry_arrival_release(arrival);
			/* Refusing it has put those that it held up in front of it. */
			if (was_moved)
				next = ferry_list_first(held, struct ferry_arrival, in_node);
			continue;
		}
		if (ferry_any_meet(op, arrival->peer, &arrival->entry.label))
			hand_over(arrival, op);
		return true;
	}
	return false;
}
