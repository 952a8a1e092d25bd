// SPDX-License-Identifier: MIT
#include "rendezvous/express.h"

#include <string.h>

#include "base/tensor.h"
#include "rendezvous/op.h"

#define HOT static inline __attribute__((always_inline))

#define FIXED_BYTES offsetof(struct ferry_preamble, rest)

static const struct ferry_op_options no_options = { sizeof(no_options) };

HOT size_t preamble_size(size_t rank, size_t key_length)
{
	return FIXED_BYTES + rank * sizeof(int64_t) + key_length;
}

HOT size_t preamble_size_of(const struct ferry_op *op)
{
	return preamble_size(op->preamble.head.rank, op->preamble.head.key_length);
}

/* What can be told of a call without the lock. */
HOT bool may_take(const struct ferry_peer *peer, const char *key, const struct ferry_tensor *tensor,
		  const struct ferry_op_options *options, struct ferry_op **handle)
{
	return likely(peer && key && tensor && handle && options->size == sizeof(*options) &&
		      !(tensor->flags | tensor->device.platform) && (intptr_t)tensor->data > 0 &&
		      (tensor->shape || !tensor->rank) && !ferry_node_inherited(peer->node));
}

/* Whether nothing is going on that an operation would have to take into account. */
HOT bool is_calm(const struct ferry_peer *peer)
{
	const struct ferry_node *node = peer->node;

	return !((uintptr_t)peer->lost | peer->leaving | peer->aborts.by_step.count |
		 node->aborts.by_step.count | node->gates.count | peer->link->writes_unseen);
}

HOT bool options_are_plain(const struct ferry_op_options *options)
{
	return !(options->path | options->flags | options->note_bytes |
		 (uintptr_t)options->callback | (uintptr_t)options->queue |
		 (uintptr_t)options->blocks | (uintptr_t)options->stream);
}

/* 0 unless the tensor is small and dense. */
static size_t plain_bytes(const struct ferry_tensor *tensor)
{
	uint64_t bytes = tensor->dtype.bits / 8;

	if (tensor->dtype.bits % 8 || tensor->dtype.lanes > 1 ||
	    !ferry_dtype_is_possible(tensor->dtype) || tensor->rank > FERRY_EXPRESS_RANK)
		return 0;
	for (uint32_t i = 0; i < tensor->rank; i++) {
		if ((uint64_t)tensor->shape[i] > FERRY_EXPRESS_BYTES)
			return 0;
		bytes *= tensor->shape[i];
		if (bytes > FERRY_EXPRESS_BYTES)
			return 0;
	}
	return !tensor->strides || (bytes && ferry_tensor_is_dense(tensor)) ? bytes : 0;
}

/* Writes the preamble, and a label that points into it. Returns false if the lane has no room. */
static bool describe(struct ferry_op *op, const char *key, const struct ferry_tensor *tensor,
		     const struct ferry_op_options *options)
{
	size_t key_length = strnlen(key, FERRY_EXPRESS_KEY_LENGTH + 1), bytes = plain_bytes(tensor);
	struct ferry_preamble *preamble = &op->preamble;
	struct ferry_label *label = &op->entry.label;

	if (unlikely(!bytes || !key_length || key_length > FERRY_EXPRESS_KEY_LENGTH ||
		     !options_are_plain(options)))
		return false;
	preamble->head = (struct ferry_wire_head){ FERRY_MESSAGE_INLINE, .rank = tensor->rank,
						   .key_length = key_length };
	preamble->label = (struct ferry_wire_label){ options->step, tensor->dtype };
	for (uint32_t i = 0; i < tensor->rank; i++)
		preamble->rest[i] = tensor->shape[i];
	ferry_copy_short(&preamble->rest[tensor->rank], key, key_length + 1);

	label->step = options->step;
	label->key = (const char *)&preamble->rest[tensor->rank];
	label->key_length = key_length;
	label->hash = ferry_hash_bytes(key, key_length, options->step);
	label->tensor = (struct ferry_tensor){ NULL, tensor->device, tensor->dtype, tensor->rank,
					       preamble->rest };
	label->bytes = bytes;
	label->note = NULL;
	label->note_bytes = 0;
	label->version = 0;
	op->options = *options;
	op->end = (struct ferry_end){ .bytes = bytes,
				      .intact = options->intact,
				      .context = options->context };
	op->role = FERRY_ROLE_PLAIN;
	op->allocates = false;
	op->express = true;
	return true;
}

/* In a loop, the struct that was released last has just been used for the same. */
HOT bool is_described(const struct ferry_op *op, const char *key, const struct ferry_tensor *tensor,
		      const struct ferry_op_options *options)
{
	const struct ferry_tensor *own = &op->entry.label.tensor;

	/* ferry_queue_add() may have put a queue among the options that it was described with. */
	if (unlikely(!op->express || options->queue || tensor->strides ||
		     tensor->rank != own->rank || tensor->device.ordinal != own->device.ordinal ||
		     memcmp(&tensor->dtype, &own->dtype, sizeof(own->dtype)) != 0 ||
		     memcmp(options, &op->options, sizeof(*options)) != 0))
		return false;
	for (uint32_t i = 0; i < tensor->rank; i++)
		if (unlikely(tensor->shape[i] != op->preamble.rest[i]))
			return false;
	return !strcmp(key, op->entry.label.key);
}

/* NULL if the lane cannot take the call. */
HOT struct ferry_op *get_op(struct ferry_node *node, const char *key,
			    const struct ferry_tensor *tensor,
			    const struct ferry_op_options *options)
{
	struct ferry_op *op = ferry_op_get(node);

	if (unlikely(!op))
		return NULL;
	if (!is_described(op, key, tensor, options) &&
	    unlikely(!describe(op, key, tensor, options))) {
		ferry_pool_put(&node->ops, op);
		return NULL;
	}
	op->node = node;
	op->entry.label.tensor.data = op->end.data = tensor->data;
	return op;
}

HOT bool send_op(struct ferry_peer *peer, struct ferry_op *op)
{
	size_t preamble = preamble_size_of(op), size = preamble + op->end.bytes;
	size_t cost = ferry_inline_cost(size - FIXED_BYTES);
	struct ferry_link *link = peer->link;
	char *room = likely(peer->sending.credit >= cost) && ferry_end_is_intact(&op->end) ?
			     link->ops->reserve(link, size) :
			     NULL;

	if (unlikely(!room))
		return false;
	ferry_copy_short(room, &op->preamble, preamble);
	ferry_copy_short(room + preamble, op->end.data, op->end.bytes);
	link->ops->commit(link, size);

	peer->sending.credit -= cost;
	peer->sending.last_inline = ++peer->sending.announcements;
	peer->receiving.streak = 0;
	op->is_send = true;
	op->references = 1;
	op->outcome = (struct ferry_outcome){ FERRY_PATH_INLINE, link->inline_copies };
	ferry_op_count_success(op);
	atomic_store_explicit(&op->done, true, memory_order_relaxed);
	link->ops->flush(link);
	if (unlikely(link->failure.code))
		ferry_node_rouse(peer->node);
	return true;
}

/* Ends either call. */
HOT bool hand_out(struct ferry_node *node, struct ferry_op *op, bool taken,
		  struct ferry_op **handle)
{
	if (likely(taken))
		*handle = op;
	else if (op)
		ferry_pool_put(&node->ops, op);
	ferry_node_unlock(node);
	return taken;
}

bool ferry_express_send(struct ferry_peer *peer, const char *key, const struct ferry_tensor *tensor,
			const struct ferry_op_options *options, struct ferry_op **handle)
{
	struct ferry_op *op = NULL;

	options = options ?: &no_options;
	if (!may_take(peer, key, tensor, options, handle))
		return false;
	ferry_node_lock(peer->node);
	ferry_peer_collect_credit(peer);
	if (likely(is_calm(peer) && !peer->link->failure.code && !ferry_peer_has_backlog(peer)))
		op = get_op(peer->node, key, tensor, options);
	return hand_out(peer->node, op, likely(op) && send_op(peer, op), handle);
}

void ferry_shared_hold_drop(struct ferry_shared_hold *hold)
{
	if (hold->users)
		return;
	ferry_region_put(hold->region);
	*hold = (struct ferry_shared_hold){ 0 };
}

/* Returns false if the memory will not do. */
static bool take_hold(struct ferry_op *op, struct ferry_shared_hold *hold)
{
	const struct ferry_end *end = &op->end;
	struct ferry_region *region = NULL;
	enum ferry_code code =
		ferry_region_get(end->data, end->bytes, end->device, false, &region, NULL);

	if ((code && code != FERRY_NOT_FOUND) || ferry_region_check_writable(region, NULL)) {
		ferry_region_put(region);
		return false;
	}
	if (hold->users) {
		op->held = region;
		return true;
	}
	ferry_shared_hold_drop(hold);
	hold->users = 1;
	hold->region = region;
	hold->start = (uintptr_t)(region ? region->base : end->data);
	hold->end = hold->start + (region ? region->bytes : end->bytes);
	hold->allocation = ferry_region_allocation(region);
	hold->lingers = region && hold->allocation && region->bytes <= 4 * KIB;
	op->shares_hold = true;
	return true;
}

HOT bool hold_memory(struct ferry_op *op, struct ferry_shared_hold *hold)
{
	uintptr_t start = (uintptr_t)op->end.data;

	if (unlikely(start < hold->start || start + op->end.bytes > hold->end ||
		     ferry_region_check_writable(hold->region, NULL)))
		return take_hold(op, hold);
	hold->users++;
	op->shares_hold = true;
	return true;
}

HOT bool recv_op(struct ferry_peer *peer, struct ferry_op *op)
{
	struct ferry_peer_receiving *receiving = &peer->receiving;
	struct ferry_list *in_step = ferry_step_list(&peer->ops, op->options.step);

	if (unlikely(!in_step || !hold_memory(op, &receiving->hold)))
		return false;
	op->is_send = false;
	ferry_op_make_pending(op, peer, in_step, true);
	if (unlikely(receiving->arrivals.count) && ferry_deliver_to(op))
		ferry_peer_settle(peer);
	else
		ferry_match_add(&receiving->receives, &op->entry);
	return true;
}

bool ferry_express_recv(struct ferry_peer *peer, const char *key, const struct ferry_tensor *into,
			const struct ferry_op_options *options, struct ferry_op **handle)
{
	struct ferry_op *op = NULL;

	options = options ?: &no_options;
	if (!may_take(peer, key, into, options, handle))
		return false;
	ferry_node_lock(peer->node);
	if (likely(is_calm(peer) && peer->receiving.pending < FERRY_MAX_PENDING))
		op = get_op(peer->node, key, into, options);
	return hand_out(peer->node, op, likely(op) && recv_op(peer, op), handle);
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
	if (unlikely(!op || peer->unanswered.by_step.count || receiving->given_back ||
		     !ferry_end_is_intact(&op->end) ||
		     receiving->credit_used + cost > FERRY_CREDIT_BYTES))
		return false;
	ferry_copy_short(op->end.data, (const char *)message + preamble_size_of(op), op->end.bytes);
	op->outcome.copies = peer->link->inline_copies;
	op->arrival_number = ++peer->node->arrived;
	ferry_match_remove(&receiving->receives, &op->entry);
	ferry_op_complete(op);
	receiving->announcements++;
	receiving->streak++;
	receiving->credit_used += cost;
	ferry_return_credit(peer, cost);
	return true;
}
