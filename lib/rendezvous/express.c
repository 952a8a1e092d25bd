// SPDX-License-Identifier: MIT
#include "rendezvous/express.h"

#include <string.h>

#include "base/tensor.h"
#include "rendezvous/op.h"

#define HOT static inline __attribute__((always_inline))

#define FIXED_BYTES offsetof(struct ferry_preamble, rest)

static const struct ferry_op_options no_options = { sizeof(no_options) };

/* What the lane needs to know of a call that it can take. */
struct call {
	const char *key;
	size_t key_length, bytes;
	const struct ferry_tensor *tensor;
	const struct ferry_op_options *options;
};

HOT bool options_are_plain(const struct ferry_op_options *options)
{
	return options->size == sizeof(*options) &&
	       !(options->path | options->flags | options->note_bytes |
		 (uintptr_t)options->callback | (uintptr_t)options->queue |
		 (uintptr_t)options->blocks | (uintptr_t)options->stream);
}

/* 0 unless the tensor is small, dense and on the host. */
HOT size_t plain_bytes(const struct ferry_tensor *tensor)
{
	uint64_t bytes = tensor->dtype.bits / 8;

	if (unlikely(tensor->flags | tensor->device.platform | (tensor->dtype.bits % 8) ||
		     tensor->dtype.lanes > 1 || tensor->rank > FERRY_EXPRESS_RANK ||
		     (tensor->rank && !tensor->shape) || (intptr_t)tensor->data <= 0))
		return 0;
	for (uint32_t i = 0; i < tensor->rank; i++) {
		if (unlikely((uint64_t)tensor->shape[i] > FERRY_EXPRESS_BYTES))
			return 0;
		bytes *= tensor->shape[i];
		if (unlikely(bytes > FERRY_EXPRESS_BYTES))
			return 0;
	}
	return likely(!tensor->strides) || (bytes && ferry_tensor_is_dense(tensor)) ? bytes : 0;
}

HOT bool read_call(struct call *call, const struct ferry_peer *peer, const char *key,
		   const struct ferry_tensor *tensor, const struct ferry_op_options *options,
		   struct ferry_op **handle)
{
	if (unlikely(!peer || !key || !tensor || !handle ||
		     (options && !options_are_plain(options))))
		return false;
	*call = (struct call){ key, strnlen(key, FERRY_EXPRESS_KEY_LENGTH + 1), plain_bytes(tensor),
			       tensor, options ?: &no_options };
	return likely(call->bytes && call->key_length &&
		      call->key_length <= FERRY_EXPRESS_KEY_LENGTH &&
		      !ferry_node_inherited(peer->node));
}

/* Whether nothing is going on that an operation would have to take into account. */
HOT bool is_calm(const struct ferry_peer *peer)
{
	const struct ferry_node *node = peer->node;

	return !((uintptr_t)peer->lost | peer->leaving | peer->aborts.by_step.count |
		 node->aborts.by_step.count | node->gates.count | peer->link->writes_unseen);
}

HOT size_t preamble_size(size_t rank, size_t key_length)
{
	return FIXED_BYTES + rank * sizeof(int64_t) + key_length;
}

HOT void write_preamble(struct ferry_preamble *preamble, const struct call *call)
{
	const struct ferry_tensor *tensor = call->tensor;

	preamble->head = (struct ferry_wire_head){ FERRY_MESSAGE_INLINE, .rank = tensor->rank,
						   .key_length = call->key_length };
	preamble->label = (struct ferry_wire_label){ call->options->step, tensor->dtype };
	for (uint32_t i = 0; i < tensor->rank; i++)
		preamble->rest[i] = tensor->shape[i];
	ferry_copy_short(&preamble->rest[tensor->rank], call->key, call->key_length);
}

/* Fills in what every operation has. The label points into the preamble. */
HOT void describe(struct ferry_op *op, struct ferry_node *node, const struct call *call)
{
	const struct ferry_tensor *tensor = call->tensor;
	struct ferry_preamble *preamble = &op->preamble;
	struct ferry_label *label = &op->entry.label;
	char *key = (char *)&preamble->rest[tensor->rank];

	write_preamble(preamble, call);
	key[call->key_length] = '\0';
	label->step = call->options->step;
	label->key = key;
	label->key_length = call->key_length;
	label->tensor = *tensor;
	label->tensor.shape = preamble->rest;
	label->tensor.strides = NULL;
	label->bytes = call->bytes;
	label->note = NULL;
	label->note_bytes = 0;
	label->version = 0;
	op->node = node;
	op->options = *call->options;
	op->role = FERRY_ROLE_PLAIN;
}

HOT bool send_locked(struct ferry_peer *peer, const struct call *call, struct ferry_op **handle)
{
	size_t preamble = preamble_size(call->tensor->rank, call->key_length);
	size_t size = preamble + call->bytes, cost = ferry_inline_cost(size - FIXED_BYTES);
	struct ferry_node *node = peer->node;
	struct ferry_link *link = peer->link;
	struct ferry_op *op;
	char *room;

	if (unlikely(!is_calm(peer) || link->failure.code || ferry_peer_has_backlog(peer) ||
		     peer->sending.credit < cost))
		return false;
	op = ferry_op_get(node);
	room = op ? link->ops->reserve(link, size) : NULL;
	if (unlikely(!room)) {
		if (op)
			ferry_pool_put(&node->ops, op);
		return false;
	}
	write_preamble((struct ferry_preamble *)room, call);
	ferry_copy_short(room + preamble, call->tensor->data, call->bytes);
	link->ops->commit(link, size);

	describe(op, node, call);
	peer->sending.credit -= cost;
	peer->receiving.streak = 0;
	op->is_send = true;
	op->references = 1;
	op->outcome = (struct ferry_outcome){ FERRY_PATH_INLINE, link->inline_copies };
	ferry_op_count_success(op);
	atomic_store_explicit(&op->done, true, memory_order_relaxed);
	*handle = op;
	link->ops->flush(link);
	if (unlikely(link->failure.code))
		ferry_node_rouse(node);
	return true;
}

bool ferry_express_send(struct ferry_peer *peer, const char *key, const struct ferry_tensor *tensor,
			const struct ferry_op_options *options, struct ferry_op **handle)
{
	struct call call;
	bool taken;

	if (unlikely(!read_call(&call, peer, key, tensor, options, handle)))
		return false;
	ferry_node_lock(peer->node);
	ferry_peer_collect_credit(peer);
	taken = send_locked(peer, &call, handle);
	ferry_node_unlock(peer->node);
	return taken;
}

void ferry_shared_hold_drop(struct ferry_shared_hold *hold)
{
	if (hold->users)
		return;
	ferry_region_put(hold->region);
	*hold = (struct ferry_shared_hold){ 0 };
}

/* Returns false if the memory will not do. */
static bool take_hold(struct ferry_op *op, struct ferry_shared_hold *hold, const struct call *call)
{
	const struct ferry_tensor *into = call->tensor;
	struct ferry_region *region = NULL;
	enum ferry_code code =
		ferry_region_get(into->data, call->bytes, into->device, false, &region, NULL);

	if ((code && code != FERRY_NOT_FOUND) || ferry_region_check_writable(region, NULL)) {
		ferry_region_put(region);
		return false;
	}
	if (hold->users) {
		op->held = region;
		return true;
	}
	ferry_shared_hold_drop(hold);
	*hold = (struct ferry_shared_hold){ 1, region,
					    (uintptr_t)(region ? region->base : into->data) };
	hold->end = hold->start + (region ? region->bytes : call->bytes);
	hold->lingers =
		region && region->kind == FERRY_MEMORY_ALLOCATED && region->bytes <= 4 * KIB;
	op->shares_hold = true;
	return true;
}

HOT bool hold_memory(struct ferry_op *op, struct ferry_shared_hold *hold, const struct call *call)
{
	uintptr_t start = (uintptr_t)call->tensor->data;

	if (unlikely(start < hold->start || start + call->bytes > hold->end ||
		     ferry_region_check_writable(hold->region, NULL)))
		return take_hold(op, hold, call);
	hold->users++;
	op->shares_hold = true;
	return true;
}

HOT bool recv_locked(struct ferry_peer *peer, const struct call *call, struct ferry_op **handle)
{
	struct ferry_peer_receiving *receiving = &peer->receiving;
	struct ferry_node *node = peer->node;
	struct ferry_list *in_step;
	struct ferry_op *op;

	if (unlikely(!is_calm(peer) || receiving->pending >= FERRY_MAX_PENDING))
		return false;
	in_step = ferry_step_list(&peer->ops, call->options->step);
	op = in_step ? ferry_op_get(node) : NULL;
	if (unlikely(!op))
		return false;
	if (unlikely(!hold_memory(op, &receiving->hold, call))) {
		ferry_pool_put(&node->ops, op);
		return false;
	}
	describe(op, node, call);
	op->entry.label.hash = ferry_hash_bytes(call->key, call->key_length, call->options->step);
	op->end = (struct ferry_end){ call->tensor->data, call->bytes };
	op->is_send = op->allocates = false;
	ferry_op_make_pending(op, peer, in_step, true);
	op->express = true;
	*handle = op;
	if (unlikely(receiving->arrivals.count) && ferry_arrival_claim(op))
		ferry_peer_settle(peer);
	else
		ferry_match_add(&receiving->receives, &op->entry);
	return true;
}

bool ferry_express_recv(struct ferry_peer *peer, const char *key, const struct ferry_tensor *into,
			const struct ferry_op_options *options, struct ferry_op **handle)
{
	struct call call;
	bool taken;

	if (unlikely(!read_call(&call, peer, key, into, options, handle)))
		return false;
	ferry_node_lock(peer->node);
	taken = recv_locked(peer, &call, handle);
	ferry_node_unlock(peer->node);
	return taken;
}

HOT size_t preamble_size_of(const struct ferry_op *op)
{
	return preamble_size(op->preamble.head.rank, op->preamble.head.key_length);
}

/* The first receive under a hash, if the message is just what that expects. */
HOT struct ferry_op *expecting(struct ferry_peer *peer, uint64_t hash, const void *message,
			       size_t size)
{
	struct ferry_hash_node *first = ferry_hash_find(&peer->receiving.receives, hash, NULL);
	struct ferry_op *op = first ? container_of(first, struct ferry_op, entry.node) : NULL;

	if (unlikely(!op || !op->express || size != preamble_size_of(op) + op->end.bytes ||
		     !ferry_same_short(message, &op->preamble, preamble_size_of(op))))
		return NULL;
	return op;
}

/* The peer may be able to change the message meanwhile, so its lengths are read once. */
static struct ferry_op *find_receive(struct ferry_peer *peer, const struct ferry_preamble *message,
				     size_t size)
{
	const volatile struct ferry_wire_head *head = &message->head;
	size_t rank, key_length;

	if (size <= FIXED_BYTES || head->type != FERRY_MESSAGE_INLINE)
		return NULL;
	rank = head->rank;
	key_length = head->key_length;
	if (preamble_size(rank, key_length) >= size)
		return NULL;
	peer->receiving.last_hash = ferry_hash_bytes((const char *)message + preamble_size(rank, 0),
						     key_length, message->label.step);
	return expecting(peer, peer->receiving.last_hash, message, size);
}

bool ferry_express_deliver(struct ferry_peer *peer, const void *message, size_t size)
{
	struct ferry_peer_receiving *receiving = &peer->receiving;
	struct ferry_op *op = expecting(peer, receiving->last_hash, message, size) ?:
				      find_receive(peer, message, size);
	size_t cost = ferry_inline_cost(size - FIXED_BYTES);

	/* An abort has stopped the receives of its step, unless the step was cleaned up since. */
	if (unlikely(!op || peer->unanswered.by_step.count ||
		     receiving->credit_used + cost > FERRY_CREDIT_BYTES))
		return false;
	ferry_copy_short(op->end.data, (const char *)message + preamble_size_of(op), op->end.bytes);
	op->outcome.copies = peer->link->inline_copies;
	ferry_match_remove(&receiving->receives, &op->entry);
	ferry_op_complete(op);
	receiving->announcements++;
	receiving->streak++;
	receiving->credit_used += cost;
	ferry_return_credit(peer, cost);
	return true;
}
