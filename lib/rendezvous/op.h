/* SPDX-License-Identifier: MIT */
/*
 * Operations. One that cannot succeed is first stopped, which fixes its cause, and completes when
 * nothing can touch its buffer any more. ferry_op_complete() is the only way to complete.
 */
#ifndef FERRY_RENDEZVOUS_OP_H
#define FERRY_RENDEZVOUS_OP_H

#include "rendezvous/arrival.h"
#include "rendezvous/fetch.h"
#include "rendezvous/peer.h"

#define FERRY_MAX_GUESSED_RANK 8

/* What an operation is besides a send or a receive. Those from FETCH on belong to no step. */
enum ferry_role {
	FERRY_ROLE_PLAIN,
	FERRY_ROLE_ANY,
	FERRY_ROLE_FETCH,
	FERRY_ROLE_BORROW,
	FERRY_ROLE_SERVING, /* a send that answers a fetch */
	FERRY_ROLE_PUBLICATION,
};

/* What the application knows of a receive's success. Releasing one that is unseen gives it back. */
enum ferry_op_claim {
	FERRY_OP_SEEN, /* or it may have been, since it wrote the caller's memory */
	FERRY_OP_UNSEEN,
	FERRY_OP_GIVEN_BACK,
};

struct ferry_op {
	/* Kept from one use of the struct to the next. */
	struct ferry_entry entry;
	struct ferry_bytes inline_bytes; /* on their way to a GPU */
	struct ferry_fetch *fetch;
	struct ferry_preamble preamble;

	struct ferry_node *node;
	struct ferry_peer *peer; /* only while it is pending, and if it has one */
	struct ferry_list in_peer; /* or in its node, without a peer */
	struct ferry_list in_line; /* at a gate, for a send from any peer, or for a mapping */
	struct ferry_notice notice; /* its link also serves the throttled list and a queue */
	struct ferry_alarm alarm; /* the deadline, and once it is stopped the grace time */
	struct ferry_op_options options;
	struct ferry_end end;
	struct ferry_outcome outcome;
	struct ferry_cause *failure;
	struct ferry_gate *gate; /* NULL once its stream has got there */
	struct ferry_region *held; /* its memory, if its end is not prepared */
	unsigned int references;
	enum ferry_role role;
	atomic_bool done;
	atomic_bool reported; /* the application has been told that it is done */
	bool is_send, gated, stopped;
	bool offered; /* it has made or taken an offer */
	bool past_stopping; /* it has taken a tensor whose send has succeeded already */
	bool orphaned; /* its step has ended or its peer was closed, though it was past stopping */

	/* A send. */
	struct ferry_outbound outbound;
	uint64_t backlog_number; /* of its inline message, while that waits there */
	struct ferry_cause *misfit; /* why a receive could not take it */
	struct ferry_reader *reader;
	bool fits_inline;

	/* A receive. */
	bool retracting; /* its early grant */
	bool allocates, owns_data;
	bool express; /* its preamble and label agree, and its end is not prepared */
	bool shares_hold;
	struct ferry_inbound *inbound;
	uint64_t matched_send;
	uint64_t expectation; /* of its early grant while that stands, or 0 */
	struct ferry_hash_node by_expectation;
	void *returned; /* the allocation that it copies from, if its tensor was given back */

	/* A receive that has succeeded stays in its step's list, for as long as it can be given back. */
	struct ferry_peer *origin;
	uint64_t arrival_number;
	uint64_t allocation; /* the id of the ferry_alloc() that it wrote, or 0 */
	struct ferry_arrival *placeholder;
	_Atomic enum ferry_op_claim claim;
	bool giving_back;

	/* A receive from any peer. */
	uint64_t turn;
	struct ferry_peer *sender;

	/* A publication. */
	struct ferry_list readers;
	struct ferry_cause *withdrawal; /* while it waits for its readers to finish */
	bool froze, visiting_readers;
};

/* A send or a receive as the caller describes it, once that has been checked. */
struct ferry_request {
	struct ferry_node *node;
	struct ferry_peer *peer; /* NULL for those that have none */
	enum ferry_role role;
	struct ferry_op_options options;
	struct ferry_label label;
	struct ferry_end end;
	struct ferry_gate *gate;
	struct ferry_region *held;
	bool is_send, has_tensor, fits_inline;
	int64_t shape[FERRY_MAX_RANK]; /* of a list of blocks */
};

/* What an operation counts against. Without a peer it is a publication or a receive from any. */
static inline uint32_t *ferry_pending_count(struct ferry_node *node, struct ferry_peer *peer,
					    bool is_send)
{
	if (likely(peer))
		return is_send ? &peer->sending.pending : &peer->receiving.pending;
	return is_send ? &node->shelf.pending : &node->any.pending;
}

static inline bool ferry_op_can_be_given_back(const struct ferry_op *op)
{
	return !op->is_send && op->role <= FERRY_ROLE_ANY;
}

/* The oldest that waits in a table under a step and key, or NULL. */
static inline struct ferry_op *ferry_op_first(struct ferry_hash *table,
					      const struct ferry_label *label)
{
	struct ferry_entry *entry = ferry_match_first(table, label);

	return entry ? container_of(entry, struct ferry_op, entry) : NULL;
}

static inline struct ferry_op *ferry_recv_first(struct ferry_peer *peer,
						const struct ferry_label *label)
{
	return ferry_op_first(&peer->receiving.receives, label);
}

/* ferry_gate_enter(), for where it is seldom true. */
static inline bool ferry_op_must_wait(struct ferry_op *op, struct ferry_request *request)
{
	return unlikely(request->gate || op->node->gates.count) && ferry_gate_enter(op, request);
}

/* op.c. Sets the deadline to its options' timeout from now. */
void ferry_op_set_deadline(struct ferry_op *op);

/* For an operation that has its label, options, end and direction. */
static inline void ferry_op_make_pending(struct ferry_op *op, struct ferry_peer *peer,
					 struct ferry_list *list, bool has_handle)
{
	op->peer = peer;
	op->outcome = (struct ferry_outcome){ FERRY_PATH_INLINE };
	/* One for being pending, and then for the callback or the queue. */
	op->references = has_handle ? 2 : 1;
	atomic_store_explicit(&op->done, false, memory_order_relaxed);
	atomic_store_explicit(&op->reported, false, memory_order_relaxed);
	op->stopped = op->offered = op->past_stopping = op->orphaned = false;
	ferry_list_init(&op->notice.link);
	ferry_list_init(&op->in_line);
	ferry_list_append(list, &op->in_peer);
	++*ferry_pending_count(op->node, peer, op->is_send);
	if (unlikely(op->options.timeout_ns))
		ferry_op_set_deadline(op);
}

static inline void ferry_op_count_success(const struct ferry_op *op)
{
	struct ferry_tally *tally = &op->node->tally;

	ferry_tally_add(tally, op->is_send ? FERRY_COUNTER_SENDS : FERRY_COUNTER_RECEIVES, 1);
	ferry_tally_add(tally,
			op->is_send ? FERRY_COUNTER_BYTES_SENT : FERRY_COUNTER_BYTES_RECEIVED,
			op->entry.label.bytes);
	ferry_tally_add(tally, FERRY_COUNTER_COPIES, op->outcome.copies);
}

/* post.c */

/* Takes a node or a peer. If both are NULL, ferry_request_read() says so. */
void ferry_request_init(struct ferry_request *request, struct ferry_node *node,
			struct ferry_peer *peer, enum ferry_role role, bool is_send);
/* Needs no lock, and takes it if there is a stream. @tensor may be NULL for a receive. */
enum ferry_code ferry_request_read(struct ferry_request *request, const char *key,
				   const struct ferry_tensor *tensor,
				   const struct ferry_op_options *options, bool wants_handle,
				   struct ferry_status *why);
/* For one without a peer: checks its memory, and keeps ferry_free() from pulling it away. */
enum ferry_code ferry_request_hold_memory(struct ferry_request *request, struct ferry_status *why);
/* Lets go of its memory. */
void ferry_request_release(struct ferry_request *request);
/* The same, and says which call failed. Without the lock. Returns @code. */
enum ferry_code ferry_request_fail(struct ferry_request *request, enum ferry_code code,
				   struct ferry_status *why);
/* Makes the request a pending operation, and gives the caller's handle if @handle is not NULL. */
enum ferry_code ferry_op_begin(struct ferry_request *request, struct ferry_op **begun,
			       struct ferry_op **handle, struct ferry_status *why);

/* op.c */

/* Puts "send KEY to PEER" or the like in front of a failure. */
void ferry_status_name_op(struct ferry_status *why, enum ferry_role role, bool is_send,
			  const struct ferry_label *label, const struct ferry_peer *peer);
/* Does what posting held back for a gate. */
void ferry_op_start(struct ferry_op *op);
/* The first cause wins; NULL is a send's success. It may have completed when this returns. */
void ferry_op_stop(struct ferry_op *op, const struct ferry_status *cause);
void ferry_op_complete(struct ferry_op *op);
void ferry_op_free_parts(struct ferry_op *op);
void ferry_op_append_misfit(const struct ferry_op *op, struct ferry_status *why);

/* From now on it cannot be given back. */
static inline void ferry_op_forget_origin(struct ferry_op *op)
{
	if (op->origin)
		ferry_list_remove(&op->in_peer);
	op->origin = NULL;
}

static inline bool ferry_op_has_parts(const struct ferry_op *op)
{
	return op->owns_data | op->role | (uintptr_t)op->failure | (uintptr_t)op->end.layout |
	       atomic_load_explicit(&op->claim, memory_order_relaxed);
}

/* NULL if there is no memory. */
static inline struct ferry_op *ferry_op_get(struct ferry_node *node)
{
	struct ferry_op *op = atomic_load_explicit(&node->released, memory_order_acquire);

	if (!op)
		return ferry_pool_get(&node->ops);
	atomic_store_explicit(&node->released, NULL, memory_order_relaxed);
	ferry_op_forget_origin(op);
	return op;
}

static inline void ferry_op_put(struct ferry_op *op)
{
	if (--op->references)
		return;
	ferry_op_forget_origin(op);
	if (unlikely(ferry_op_has_parts(op)))
		ferry_op_free_parts(op);
	ferry_pool_put(&op->node->ops, op);
}

/* For the node's pool. */
void ferry_op_destroy(void *object);

/* handle.c */
/* Returns whether it has completed in time. These two drop the lock meanwhile. */
bool ferry_op_await(struct ferry_op *op, uint64_t timeout_ns);
/* Cancels it, and waits until it has completed. */
void ferry_op_end_now(struct ferry_op *op);
/* These two tell the caller that it is pending, and how it has ended. */
enum ferry_code ferry_op_fail_wait(struct ferry_op *op, uint64_t timeout_ns,
				   struct ferry_status *why);
enum ferry_code ferry_op_report(struct ferry_op *op, struct ferry_status *why);

/* send.c */
/* Pins and registers what it needs. May block, and needs no lock. */
enum ferry_code ferry_send_prepare(struct ferry_request *request, struct ferry_status *why);
/* Announces it, or stops it. */
void ferry_send_start(struct ferry_op *op);
void ferry_send_stop(struct ferry_op *op);
void ferry_send_stopped(struct ferry_outbound *outbound, const struct ferry_outcome *taken);
/* NULL if that send has ended. */
struct ferry_op *ferry_send_find(struct ferry_peer *peer, uint64_t send);
void ferry_sends_unthrottle(struct ferry_peer *peer);

/* recv.c */
void ferry_recv_start(struct ferry_op *op);
/* Prepares a destination that is known only now, unless that would take long. */
enum ferry_code ferry_recv_prepare_late(struct ferry_op *op, struct ferry_status *why);
/* Whether its destination, if it has one, has the type and shape for a send. */
bool ferry_recv_fits(const struct ferry_op *op, const struct ferry_label *sent);
/*
 * Completes a receive with a send, or begins to. Returns false if it has failed instead, and then
 * fills @misfit, which may be NULL, unless the send had no part in that.
 */
bool ferry_recv_match(struct ferry_op *op, const struct ferry_sent *sent,
		      struct ferry_misfit *misfit);
/* The same for a send that is being written to the receive's early grant. */
void ferry_recv_take_expected(struct ferry_op *op, const struct ferry_sent *sent);
void ferry_recv_stop(struct ferry_op *op);
void ferry_recv_finished(void *owner, struct ferry_outcome outcome);
void ferry_recv_stopped(void *owner);

/* expect.c: the receiver's side of early grants. */
void ferry_expect_grant(struct ferry_op *op);
/* Asks the sender, once, to drop the grant. */
void ferry_expect_retract(struct ferry_op *op);
struct ferry_op *ferry_expect_find(struct ferry_peer *peer, uint64_t id);
/* The grant no longer stands. Unless the sender has @used it, its window is closed. */
void ferry_expect_end(struct ferry_op *op, bool used);
void ferry_form_remember(struct ferry_peer *peer, const struct ferry_label *label);
/* Gives a receive without a destination one of the shape that its key had last. Takes the lock. */
void ferry_form_guess(struct ferry_request *request, int64_t *shape);

/* expectation.c: the sender's side. */
void ferry_expectations_init(struct ferry_peer *peer);
enum ferry_code ferry_expectation_add(struct ferry_peer *peer, const struct ferry_message *message,
				      struct ferry_status *why);
void ferry_expectation_retract(struct ferry_peer *peer, uint64_t id);
/* Notes an announcement. Returns the id of an early grant that it can use, with the window, or 0. */
uint64_t ferry_expectation_take(struct ferry_peer *peer, const struct ferry_label *label,
				uint32_t paths, struct ferry_window_name *window);

/* queue.c */
enum ferry_code ferry_queue_attach(struct ferry_queue *queue, struct ferry_node *node,
				   struct ferry_status *why);
void ferry_queue_push(struct ferry_queue *queue, struct ferry_op *op);
void ferry_queues_destroy(struct ferry_node *node);

#endif
