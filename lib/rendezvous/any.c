// SPDX-License-Identifier: MIT
#include "rendezvous/any.h"

#include "base/tensor.h"
#include "rendezvous/op.h"

struct prefix_length {
	size_t length, users;
};

void ferry_any_init(struct ferry_any *any)
{
	ferry_by_step_init(&any->ops);
	ferry_list_init(&any->oldest_first);
	ferry_list_init(&any->held);
}

void ferry_any_destroy(struct ferry_any *any)
{
	ferry_by_step_clear(&any->ops);
	ferry_hash_clear(&any->gated);
	ferry_hash_clear(&any->receives);
	ferry_bytes_free(&any->lengths);
}

/* NULL if it is new and there is no memory. */
static struct prefix_length *length_record(struct ferry_any *any, size_t length)
{
	struct prefix_length *lengths = any->lengths.data;

	for (size_t i = 0; i < any->length_count; i++)
		if (lengths[i].length == length)
			return &lengths[i];
	if (!ferry_bytes_fit(&any->lengths, (any->length_count + 1) * sizeof(*lengths)))
		return NULL;
	lengths = any->lengths.data;
	lengths[any->length_count] = (struct prefix_length){ length };
	return &lengths[any->length_count++];
}

void ferry_any_start(struct ferry_op *op)
{
	struct ferry_any *any = &op->node->any;
	struct prefix_length *length;
	struct ferry_status failure;

	any->used = true;
	if (any->reconsider)
		ferry_any_reconsider(op->node);
	op->turn = ++any->started;
	/* If one with this prefix waits, only what did not fit that one can be held for this one. */
	if ((any->refused || !ferry_match_first(&any->receives, &op->entry.label)) &&
	    ferry_deliver_to_any(op))
		return;
	length = length_record(any, op->entry.label.key_length);
	if (!length) {
		ferry_fail_no_memory(&failure, "a prefix");
		ferry_op_stop(op, &failure);
		return;
	}
	length->users++;
	ferry_match_add(&any->receives, &op->entry);
	ferry_list_append(&any->oldest_first, &op->in_line);
}

static void stop_waiting(struct ferry_op *op)
{
	struct ferry_any *any = &op->node->any;
	struct prefix_length *length;

	if (op->entry.place == FERRY_ENTRY_LOOSE)
		return;
	ferry_match_remove(&any->receives, &op->entry);
	ferry_list_remove(&op->in_line);
	length = length_record(any, op->entry.label.key_length);
	if (!--length->users)
		*length = ((struct prefix_length *)any->lengths.data)[--any->length_count];
}

void ferry_any_stop(struct ferry_op *op)
{
	stop_waiting(op);
	ferry_op_complete(op);
}

void ferry_any_stop_all(struct ferry_node *node, const uint64_t *step,
			const struct ferry_status *cause)
{
	struct ferry_op *op, *next;

	ferry_for_each_step_list(list, &node->any.ops, step)
		ferry_list_for_each_safe(op, next, list, in_peer)
			ferry_op_stop(op, cause);
}

struct ferry_op *ferry_any_find(struct ferry_node *node, const struct ferry_label *sent)
{
	const struct prefix_length *lengths = node->any.lengths.data;
	struct ferry_label prefix = { sent->step, sent->key };
	struct ferry_op *oldest = NULL;

	for (size_t i = 0; i < node->any.length_count; i++) {
		struct ferry_op *op;

		if (lengths[i].length > sent->key_length)
			continue;
		prefix.key_length = lengths[i].length;
		ferry_label_hash(&prefix);
		op = ferry_op_first(&node->any.receives, &prefix);
		if (op && (!oldest || op->turn < oldest->turn))
			oldest = op;
	}
	return oldest;
}

static enum ferry_code join_peer(struct ferry_op *op, struct ferry_peer *peer,
				 const struct ferry_label *sent, struct ferry_status *why)
{
	struct ferry_list *in_step = ferry_step_list(&peer->ops, sent->step);

	if (!in_step || !ferry_entry_set_key(&op->entry, sent))
		return ferry_fail_no_memory(why, "a key");
	op->node->any.pending--;
	op->peer = op->sender = peer;
	ferry_peer_wake(peer);
	peer->pins++;
	peer->receiving.pending++;
	ferry_list_move(in_step, &op->in_peer);
	return op->end.bytes ? ferry_recv_prepare_late(op, why) : FERRY_OK;
}

bool ferry_any_meet(struct ferry_op *op, struct ferry_peer *peer, const struct ferry_label *sent)
{
	struct ferry_status failure;

	stop_waiting(op);
	if (!join_peer(op, peer, sent, &failure))
		return true;
	ferry_op_stop(op, &failure);
	return false;
}

void ferry_any_reconsider_later(struct ferry_node *node)
{
	if (!node->any.receives.count)
		return;
	node->any.reconsider = true;
	ferry_node_rouse(node);
}

void ferry_any_reconsider(struct ferry_node *node)
{
	struct ferry_op *op, *next;

	node->any.reconsider = false;
	/* The transfers that begin here are stepped by the next pass. */
	ferry_node_rouse(node);
	ferry_list_for_each_safe(op, next, &node->any.oldest_first, in_line)
		if (op->entry.place == FERRY_ENTRY_FIRST || node->any.refused)
			ferry_deliver_to_any(op);
}

enum ferry_code ferry_recv_any(struct ferry_node *node, const char *prefix,
			       const struct ferry_tensor *into,
			       const struct ferry_op_options *options, struct ferry_op **handle,
			       struct ferry_status *why)
{
	struct ferry_request request;
	struct ferry_peer *sender;
	enum ferry_code code;
	struct ferry_op *op;

	ferry_request_init(&request, node, NULL, FERRY_ROLE_ANY, false);
	code = ferry_request_read(&request, prefix, into, options, handle, why);
	if (!code)
		code = ferry_request_hold_memory(&request, why);
	if (code)
		return ferry_request_fail(&request, code, why);
	ferry_node_lock(node);
	code = ferry_op_begin(&request, &op, handle, why);
	if (!code && !ferry_gate_enter(op, &request)) {
		op->references++;
		ferry_any_start(op);
		sender = op->sender;
		if (sender)
			ferry_peer_settle(sender);
		ferry_op_put(op);
	}
	ferry_node_unlock(node);
	return code ? ferry_request_fail(&request, code, why) : FERRY_OK;
}

struct ferry_peer *ferry_op_peer(const struct ferry_op *op)
{
	return atomic_load_explicit(&op->done, memory_order_acquire) ? op->sender : NULL;
}
