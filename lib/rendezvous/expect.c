// SPDX-License-Identifier: MIT
/*
 * Early grants, at the receiver. Over RDMA a receive that knows its shape names its destination
 * before the send is announced, so the sender can write at once. One that allocates guesses the
 * shape that its key had last time.
 */
#include <string.h>

#include "rendezvous/op.h"

#define KNOWN_FORMS 256

/* By key alone, whatever the step. A collision is only a wrong guess. */
struct ferry_known_form {
	uint64_t key_hash;
	size_t bytes;
	struct ferry_dtype dtype;
	uint32_t rank;
	int64_t shape[FERRY_MAX_GUESSED_RANK];
};

void ferry_expect_grant(struct ferry_op *op)
{
	struct ferry_peer *peer = op->peer;
	struct ferry_peer_receiving *receiving = &peer->receiving;
	union ferry_message_body body;

	/* Only the first in a key's queue knows which send will be its own. A layout names a send. */
	if (op->entry.place != FERRY_ENTRY_FIRST || !ferry_paths_are_direct(op->end.paths) ||
	    op->end.layout || !ferry_route_may_expect(&peer->route, receiving->expecting.count))
		return;
	/* Memory that may move is checked at the match, and what is given back comes first. */
	if (op->end.intact || ferry_arrival_first(peer, &op->entry.label))
		return;
	op->inbound = ferry_inbound_new(&peer->route, &op->end, op);
	if (!op->inbound)
		return;
	op->expectation = ++receiving->last_expectation;
	ferry_hash_add(&receiving->expecting, &op->by_expectation,
		       ferry_hash_number(op->expectation));
	body.expect = (struct ferry_wire_expect){
		.id = op->expectation,
		.announcements_seen = receiving->announcements,
		.window = *ferry_inbound_expect(op->inbound),
		.paths = op->end.paths,
	};
	ferry_peer_send(peer,
			&(struct ferry_message){ FERRY_MESSAGE_EXPECT, &body, &op->entry.label });
}

void ferry_expect_retract(struct ferry_op *op)
{
	if (!op->retracting)
		ferry_peer_send_number(op->peer, FERRY_MESSAGE_RETRACT, op->expectation, NULL);
	op->retracting = true;
}

struct ferry_op *ferry_expect_find(struct ferry_peer *peer, uint64_t id)
{
	return ferry_hash_find_number(&peer->receiving.expecting, id, struct ferry_op,
				      by_expectation);
}

void ferry_expect_end(struct ferry_op *op, bool used)
{
	if (!op->expectation)
		return;
	ferry_hash_remove(&op->peer->receiving.expecting, &op->by_expectation);
	op->expectation = 0;
	if (op->retracting)
		ferry_node_changed(op->node);
	op->retracting = false;
	if (used) {
		ferry_tally_add(&op->node->tally, FERRY_COUNTER_EARLY_GRANTS_USED, 1);
		return;
	}
	ferry_inbound_discard(op->inbound);
	op->inbound = NULL;
}

static uint64_t key_hash(const struct ferry_label *label)
{
	return ferry_hash_bytes(label->key, label->key_length, 0);
}

void ferry_form_remember(struct ferry_peer *peer, const struct ferry_label *label)
{
	const struct ferry_tensor *tensor = &label->tensor;
	struct ferry_known_form *form;
	uint64_t hash;

	if (!peer->link->writes_unseen || tensor->rank > FERRY_MAX_GUESSED_RANK)
		return;
	if (!peer->receiving.forms)
		peer->receiving.forms = calloc(KNOWN_FORMS, sizeof(*form));
	if (!peer->receiving.forms)
		return;
	hash = key_hash(label);
	form = &peer->receiving.forms[hash % KNOWN_FORMS];
	*form = (struct ferry_known_form){ hash, label->bytes, tensor->dtype, tensor->rank };
	memcpy(form->shape, tensor->shape, tensor->rank * sizeof(*form->shape));
}

static bool recall(const struct ferry_request *request, struct ferry_known_form *form)
{
	struct ferry_peer *peer = request->peer;
	uint64_t hash = key_hash(&request->label);
	bool known;

	ferry_node_lock(peer->node);
	known = peer->receiving.forms && !ferry_arrival_first(peer, &request->label);
	if (known)
		*form = peer->receiving.forms[hash % KNOWN_FORMS];
	ferry_node_unlock(peer->node);
	return known && form->key_hash == hash && form->bytes > peer->link->inline_limit;
}

void ferry_form_guess(struct ferry_request *request, int64_t *shape)
{
	struct ferry_end end = { .device = request->options.device,
				 .demand = request->options.path };
	struct ferry_tensor *tensor = &request->label.tensor;
	struct ferry_known_form form;
	void *data;

	/* A caller's allocator cannot take a wrong guess back. */
	if (request->options.allocator || !recall(request, &form) ||
	    ferry_alloc_private(end.device, form.bytes, &data, NULL))
		return;
	end.data = data;
	end.bytes = form.bytes;
	if (ferry_end_prepare(&request->peer->route, &end, true, NULL)) {
		ferry_free(data);
		return;
	}
	memcpy(shape, form.shape, sizeof(form.shape));
	*tensor = (struct ferry_tensor){ data, end.device, form.dtype, form.rank, shape };
	request->label.bytes = form.bytes;
	request->end = end;
}
