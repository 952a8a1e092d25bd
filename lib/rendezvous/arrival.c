// SPDX-License-Identifier: MIT
/* The sends that are held: their order, their credit, and what their senders are told. */
#include "rendezvous/op.h"

static void destroy_arrival(void *object)
{
	struct ferry_arrival *arrival = object;

	ferry_entry_destroy(&arrival->entry);
	ferry_bytes_free(&arrival->bytes);
}

void ferry_arrival_pool_init(struct ferry_pool *pool)
{
	ferry_pool_init(pool, sizeof(struct ferry_arrival), destroy_arrival);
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

static void send_misfit(struct ferry_peer *peer, const struct ferry_sent *sent,
			const struct ferry_status *misfit)
{
	struct ferry_status told = *misfit;

	ferry_status_prefix(&told, "%s could not take \"%.*s\"", peer->node->identity.name,
			    ferry_label_shown(sent->label), sent->label->key);
	ferry_peer_send_number(peer, FERRY_MESSAGE_MISFIT, sent->offer ? sent->offer->send : 0,
			       &told);
}

struct ferry_arrival *ferry_arrival_first(struct ferry_peer *peer, const struct ferry_label *label)
{
	struct ferry_entry *entry = ferry_match_first(&peer->receiving.arrivals, label);

	return entry ? container_of(entry, struct ferry_arrival, entry) : NULL;
}

struct ferry_arrival *ferry_arrival_find_offer(struct ferry_peer *peer, uint64_t send)
{
	return ferry_hash_find_number(&peer->receiving.offers, send, struct ferry_arrival, by_send);
}

static uint64_t number_of(struct ferry_entry *entry)
{
	return container_of(entry, struct ferry_arrival, entry)->sent.number;
}

/* @before is an older arrival, or NULL. */
static void insert_under_key(struct ferry_arrival *arrival, struct ferry_arrival *before)
{
	struct ferry_hash *table = &arrival->peer->receiving.arrivals;
	struct ferry_entry *first = ferry_match_first(table, &arrival->entry.label), *later = first;

	if (before && first && ferry_match_first(table, &before->entry.label) == first &&
	    before->peer == arrival->peer)
		later = &before->entry;
	while (later && number_of(later) < arrival->sent.number)
		later = ferry_match_next(first, later);
	ferry_match_insert(table, &arrival->entry, later);
}

/* What is given back came before nearly all that is held, except what was given back just now. */
static void insert_in_order(struct ferry_arrival *arrival)
{
	struct ferry_any *any = &arrival->peer->node->any;
	struct ferry_arrival *before = any->last_returned;
	struct ferry_list *later;

	if (before && (before->refused || before->sent.number > arrival->sent.number))
		before = NULL;
	insert_under_key(arrival, before);
	later = before ? before->in_node.next : any->held.next;
	while (later != &any->held &&
	       container_of(later, struct ferry_arrival, in_node)->sent.number <
		       arrival->sent.number)
		later = later->next;
	ferry_list_append(later, &arrival->in_node);
	any->last_returned = arrival;
}

struct ferry_arrival *ferry_arrival_hold(struct ferry_peer *peer, const struct ferry_label *label,
					 uint64_t number, enum ferry_arrival_kind kind)
{
	struct ferry_peer_receiving *receiving = &peer->receiving;
	struct ferry_list *in_step = ferry_step_list(&receiving->held, label->step);
	struct ferry_arrival *arrival = in_step ? ferry_pool_get(&peer->node->arrivals) : NULL;

	if (!arrival)
		return NULL;
	if (!ferry_entry_set(&arrival->entry, label) ||
	    (kind == FERRY_ARRIVAL_INLINE && !ferry_bytes_fit(&arrival->bytes, label->bytes))) {
		ferry_pool_put(&peer->node->arrivals, arrival);
		return NULL;
	}
	arrival->peer = peer;
	arrival->kind = kind;
	arrival->sent = (struct ferry_sent){ &arrival->entry.label, number };
	arrival->refused = false;
	arrival->refused_until = 0;
	ferry_list_init(&arrival->in_returns);
	ferry_list_append(in_step, &arrival->in_peer);
	receiving->unreceived += kind != FERRY_ARRIVAL_OFFER;
	if (kind < FERRY_ARRIVAL_RETURNING) {
		ferry_match_add(&receiving->arrivals, &arrival->entry);
		ferry_list_append(&peer->node->any.held, &arrival->in_node);
	} else {
		receiving->given_back++;
		insert_in_order(arrival);
	}
	return arrival;
}

static void release_returned(struct ferry_arrival *arrival)
{
	struct ferry_any *any = &arrival->peer->node->any;

	if (any->last_returned == arrival)
		any->last_returned = NULL;
	arrival->peer->receiving.given_back--;
	ferry_list_remove(&arrival->in_returns);
	ferry_free(arrival->sent.returned);
	if (arrival->kind == FERRY_ARRIVAL_RETURNING) {
		arrival->giver->placeholder = NULL;
		ferry_op_put(arrival->giver);
	}
	ferry_any_reconsider_later(arrival->peer->node);
}

void ferry_arrival_release(struct ferry_arrival *arrival)
{
	struct ferry_peer *peer = arrival->peer;
	struct ferry_node *node = peer->node;

	if (arrival->kind == FERRY_ARRIVAL_INLINE)
		ferry_return_credit(peer, ferry_credit_cost(&arrival->entry.label));
	else if (arrival->kind == FERRY_ARRIVAL_OFFER)
		ferry_hash_remove(&peer->receiving.offers, &arrival->by_send);
	else
		release_returned(arrival);
	if (arrival->kind != FERRY_ARRIVAL_OFFER && !--peer->receiving.unreceived && peer->lost)
		ferry_roster_wants_reaping(node);
	if (unlikely(arrival->refused)) {
		node->any.refused--;
		ferry_any_reconsider_later(node);
	}
	ferry_match_remove(&peer->receiving.arrivals, &arrival->entry);
	ferry_list_remove(&arrival->in_peer);
	ferry_list_remove(&arrival->in_node);
	ferry_pool_put(&node->arrivals, arrival);
}

void ferry_arrival_refuse(struct ferry_arrival *arrival, const struct ferry_misfit *misfit)
{
	struct ferry_node *node = arrival->peer->node;

	ferry_list_move(&node->any.held, &arrival->in_node);
	if (!misfit->of_shape)
		arrival->refused_until = node->any.started;
	if (arrival->refused)
		return;
	arrival->refused = true;
	node->any.refused++;
	ferry_any_reconsider_later(node);
	send_misfit(arrival->peer, &arrival->sent, &misfit->why);
}

void ferry_arrivals_drop(struct ferry_peer *peer, const uint64_t *step,
			 const struct ferry_status *cause)
{
	struct ferry_arrival *arrival, *next;

	ferry_for_each_step_list(list, &peer->receiving.held, step) {
		ferry_list_for_each_safe(arrival, next, list, in_peer) {
			if (arrival->kind == FERRY_ARRIVAL_OFFER && cause)
				ferry_send_result(peer, arrival->offer.send, NULL, cause);
			ferry_arrival_release(arrival);
		}
	}
}
