// SPDX-License-Identifier: MIT
/* Sends that have been announced: matching them, holding those that come first, and their credit. */
#include <string.h>

#include "base/tensor.h"
#include "rendezvous/op.h"

struct arrival {
	struct ferry_entry entry;
	struct ferry_peer *peer;
	struct ferry_list in_peer, in_node;
	bool is_inline;
	struct ferry_bytes bytes;
	struct ferry_offer offer;
	struct ferry_hash_node by_send;
};

static void destroy_arrival(void *object)
{
	struct arrival *arrival = object;

	ferry_entry_destroy(&arrival->entry);
	ferry_bytes_free(&arrival->bytes);
}

void ferry_arrival_pool_init(struct ferry_pool *pool)
{
	ferry_pool_init(pool, sizeof(struct arrival), destroy_arrival);
}

void ferry_send_result(struct ferry_peer *peer, uint64_t send, const struct ferry_outcome *outcome,
		       const struct ferry_status *failure)
{
	union ferry_message_body body;

	body.result = (struct ferry_wire_result){ send, outcome ? outcome->path : 0,
						  outcome ? outcome->copies : 0 };
	ferry_peer_send(peer,
			&(struct ferry_message){ FERRY_MESSAGE_RESULT, &body, .failure = failure });
}

static struct arrival *find_offer(struct ferry_peer *peer, uint64_t send)
{
	return ferry_hash_find_number(&peer->receiving.offers, send, struct arrival, by_send);
}

static enum ferry_code hold(struct ferry_peer *peer, const struct ferry_label *label,
			    const void *bytes, const struct ferry_offer *offer,
			    struct ferry_status *why)
{
	struct ferry_peer_receiving *receiving = &peer->receiving;
	struct ferry_list *held = ferry_step_list(&receiving->held, label->step);
	struct arrival *arrival = held ? ferry_pool_get(&peer->node->arrivals) : NULL;

	if (!arrival || !ferry_entry_set(&arrival->entry, label) ||
	    (!offer && !ferry_bytes_fit(&arrival->bytes, label->bytes))) {
		if (arrival)
			ferry_pool_put(&peer->node->arrivals, arrival);
		return ferry_fail_no_memory(why, "a tensor that it sent");
	}
	arrival->is_inline = !offer;
	if (offer) {
		arrival->offer = *offer;
		ferry_hash_add(&receiving->offers, &arrival->by_send,
			       ferry_hash_number(offer->send));
	} else {
		memcpy(arrival->bytes.data, bytes, label->bytes);
	}
	ferry_match_add(&receiving->arrivals, &arrival->entry);
	arrival->peer = peer;
	ferry_list_append(held, &arrival->in_peer);
	ferry_list_append(&peer->node->any.held, &arrival->in_node);
	return FERRY_OK;
}

static void release(struct ferry_peer *peer, struct arrival *arrival)
{
	if (arrival->is_inline)
		ferry_return_credit(peer, ferry_credit_cost(&arrival->entry.label));
	else
		ferry_hash_remove(&peer->receiving.offers, &arrival->by_send);
	ferry_match_remove(&peer->receiving.arrivals, &arrival->entry);
	ferry_list_remove(&arrival->in_peer);
	ferry_list_remove(&arrival->in_node);
	ferry_pool_put(&peer->node->arrivals, arrival);
}

/* A receive that names the peer and the key comes first, even while it waits for its stream. */
static bool is_for_anyone(struct ferry_peer *peer, const struct ferry_label *label)
{
	return !peer->leaving && !ferry_match_first(&peer->receiving.gated, label);
}

static bool deliver_to_any(struct ferry_peer *peer, const struct ferry_label *label,
			   const void *bytes, const struct ferry_offer *offer)
{
	struct ferry_op *op;

	if (!is_for_anyone(peer, label) || ferry_arrival_waits(peer, label))
		return false;
	while ((op = ferry_any_find(peer->node, label)))
		if (ferry_any_meet(op, peer, label) &&
		    ferry_recv_match(op, label, bytes, offer, false))
			return true;
	return false;
}

/* Returns true if the send is dealt with, and false if it has to be held. */
static bool deliver(struct ferry_peer *peer, const struct ferry_label *label, const void *bytes,
		    const struct ferry_offer *offer)
{
	struct ferry_status refusal;
	struct ferry_entry *entry;

	if (unlikely(label->version)) {
		ferry_fetch_answered(peer, label, bytes, offer);
		return true;
	}
	if (unlikely(ferry_step_check_arrival(peer, label->step, &refusal))) {
		if (offer)
			ferry_send_result(peer, offer->send, NULL, &refusal);
		return true;
	}
	while ((entry = ferry_match_first(&peer->receiving.receives, label))) {
		struct ferry_op *op = container_of(entry, struct ferry_op, entry);

		/* Any announcement under its key has used up or outrun an early grant. */
		if (op->expectation)
			ferry_expect_end(op, false);
		if (ferry_recv_match(op, label, bytes, offer, false))
			return true;
	}
	return peer->node->any.receives.count && deliver_to_any(peer, label, bytes, offer);
}

static enum ferry_code announce_inline(struct ferry_peer *peer, const struct ferry_label *label,
				       const void *bytes, struct ferry_status *why)
{
	size_t cost = ferry_credit_cost(label);

	peer->receiving.credit_used += cost;
	if (peer->receiving.credit_used > FERRY_CREDIT_BYTES)
		return ferry_fail_protocol(why, "it sent more than its credit");
	if (!deliver(peer, label, bytes, NULL))
		return hold(peer, label, bytes, NULL, why);
	ferry_return_credit(peer, cost);
	return FERRY_OK;
}

static enum ferry_code announce_offer(struct ferry_peer *peer, const struct ferry_label *label,
				      const struct ferry_wire_offer *body, struct ferry_status *why)
{
	const struct ferry_offer *offer = &body->offer;
	struct ferry_op *op;

	if ((uint32_t)offer->send >= FERRY_MAX_PENDING ||
	    peer->receiving.offers.count == FERRY_MAX_PENDING || find_offer(peer, offer->send) ||
	    ferry_inbound_exists(&peer->route, offer->send))
		return ferry_fail_protocol(why, "a send's number is in use or out of range");
	if (!body->expectation)
		return deliver(peer, label, NULL, offer) ? FERRY_OK :
							   hold(peer, label, NULL, offer, why);
	op = ferry_expect_find(peer, body->expectation);
	if (!op || label->version || op->entry.label.hash != label->hash ||
	    op->entry.label.bytes != label->bytes ||
	    !ferry_tensor_same_form(&op->entry.label.tensor, &label->tensor))
		return ferry_fail_protocol(
			why, "it uses an early grant that was not made for this send");
	if (!ferry_entry_set_note(&op->entry, label))
		return ferry_fail_no_memory(why, "a note that it sent");
	ferry_recv_take_expected(op, offer);
	return FERRY_OK;
}

enum ferry_code ferry_arrival_announce(struct ferry_peer *peer, const struct ferry_message *message,
				       struct ferry_status *why)
{
	peer->receiving.announcements++;
	if (message->type == FERRY_MESSAGE_INLINE)
		return announce_inline(peer, message->label, message->bytes, why);
	return announce_offer(peer, message->label, &message->body->offer, why);
}

bool ferry_arrival_waits(struct ferry_peer *peer, const struct ferry_label *label)
{
	return ferry_match_first(&peer->receiving.arrivals, label);
}

static void hand_over(struct arrival *arrival, struct ferry_op *op)
{
	if (ferry_recv_match(op, &arrival->entry.label, arrival->bytes.data,
			     arrival->is_inline ? NULL : &arrival->offer, true))
		release(arrival->peer, arrival);
}

bool ferry_arrival_claim(struct ferry_op *op)
{
	struct ferry_peer *peer = op->peer;
	struct ferry_entry *entry = ferry_match_first(&peer->receiving.arrivals, &op->entry.label);
	struct ferry_status lost;
	struct arrival *arrival;

	if (!entry)
		return false;
	arrival = container_of(entry, struct arrival, entry);
	/* A lost peer's offer keeps its place, so that what was sent behind it is not taken for it. */
	if (unlikely(peer->lost) && !arrival->is_inline) {
		ferry_cause_tell(peer->lost, &lost);
		ferry_op_stop(op, &lost);
		release(peer, arrival);
		ferry_any_reconsider_later(peer->node);
		return true;
	}
	hand_over(arrival, op);
	return true;
}

static bool suits(const struct arrival *arrival, const struct ferry_label *prefix)
{
	const struct ferry_label *label = &arrival->entry.label;

	/* A lost peer's offer holds up what was sent behind it, as it does for a named receive. */
	return arrival->entry.place == FERRY_ENTRY_FIRST && label->step == prefix->step &&
	       label->key_length >= prefix->key_length &&
	       !memcmp(label->key, prefix->key, prefix->key_length) &&
	       (arrival->is_inline || !arrival->peer->lost) && is_for_anyone(arrival->peer, label);
}

bool ferry_arrival_claim_any(struct ferry_op *op)
{
	struct arrival *arrival;

	ferry_list_for_each(arrival, &op->node->any.held, in_node) {
		if (!suits(arrival, &op->entry.label))
			continue;
		if (ferry_any_meet(op, arrival->peer, &arrival->entry.label))
			hand_over(arrival, op);
		return true;
	}
	return false;
}

void ferry_arrival_withdraw(struct ferry_peer *peer, uint64_t send)
{
	struct arrival *arrival = find_offer(peer, send);

	if (arrival)
		release(peer, arrival);
}

void ferry_arrivals_drop(struct ferry_peer *peer, const uint64_t *step,
			 const struct ferry_status *cause)
{
	struct arrival *arrival, *next;

	ferry_for_each_step_list(list, &peer->receiving.held, step) {
		ferry_list_for_each_safe(arrival, next, list, in_peer) {
			if (!arrival->is_inline && cause)
				ferry_send_result(peer, arrival->offer.send, NULL, cause);
			release(peer, arrival);
		}
	}
}
