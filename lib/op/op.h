/* SPDX-License-Identifier: MIT */
/*
 * Operations: what the application has asked for. Each kind embeds one in a struct of its own.
 *
 * Whatever can still touch an operation's buffer has a hold on it, and it completes when it is
 * draining and has no holds. Stopping it only asks for a cause: its transfer may yet succeed. Only
 * op.c writes its state, by one table of moves.
 */
#ifndef FERRY_OP_OP_H
#define FERRY_OP_OP_H

#include "base/pool.h"
#include "op/block_table.h"
#include "op/entry.h"
#include "op/order.h"
#include "transfer/transfers.h"

struct ferry_request;

enum ferry_op_state {
	FERRY_OP_DONE,
	FERRY_OP_ORDERED, /* behind its stream's work, or an earlier one under its key */
	FERRY_OP_WAITING, /* for a match or a version. A publication stays here */
	FERRY_OP_PREPARING, /* an offload allocates, pins or registers */
	FERRY_OP_MOVING,
	FERRY_OP_DRAINING, /* until it has no holds */
	FERRY_OP_STATES
};

/* For each state, a bit for each that may follow it. */
extern const unsigned int ferry_op_moves[FERRY_OP_STATES];

/* What the application knows of a receive's success. Releasing one that is unseen gives it back. */
enum ferry_op_claim {
	FERRY_OP_SEEN, /* as is every operation that cannot be given back */
	FERRY_OP_UNASKED, /* it wrote the caller's memory, so it may have been seen */
	FERRY_OP_UNSEEN,
	FERRY_OP_GIVEN_BACK,
};

struct ferry_op_kind {
	const char *verb, *preposition, *nobody; /* as in: sending "key" to a peer */
	const char *key_noun;
	size_t max_key_length;
	bool key_may_be_empty, sends, has_step;
	bool is_publication; /* it has readers; its data is the whole pool, and only its store has the list */
	uint32_t flags; /* of the options, that it takes */

	/* Its turn has come. */
	void (*start)(struct ferry_op *op);
	/* Takes it out of where it waits, and asks whatever has a hold to let go. */
	void (*stop)(struct ferry_op *op, const struct ferry_status *cause);

	/* The rest are optional. The first two are called only if it has parts. */

	/* It is about to complete. */
	void (*finish)(struct ferry_op *op);
	/* Nothing refers to it any more. */
	void (*recycle)(struct ferry_op *op);
	/* The same for one that has not begun. */
	void (*discard)(struct ferry_op *op);
	/* In place of stopping it: on ferry_op_cancel(), in any state; and at its deadline. */
	void (*cancel)(struct ferry_op *op, const struct ferry_status *cause);
	void (*expire)(struct ferry_op *op);
	const char *waits_for; /* how "its deadline passed" goes on while it is waiting */
	void (*amend_result)(const struct ferry_op *op, struct ferry_result *result);
	/* As ferry_op_give_back(). Drops the lock meanwhile. */
	enum ferry_code (*give_back)(struct ferry_op *op, const struct ferry_status *misfit,
				     struct ferry_status *why);
	/* The same for one that has succeeded and that no handle will see. Keeps the lock. */
	void (*give_back_unowned)(struct ferry_op *op);
};

/* What a node's operations share. */
struct ferry_ops {
	struct ferry_engine *engine;
	struct ferry_offloader callbacks; /* so that a slow one delays no transfer */
	struct ferry_stream_waits stream_waits;
	struct ferry_block_tables block_tables;
	struct ferry_list queues;
	struct ferry_recent_memory recent; /* of the destinations of small receives */
};

/* The structs of kinds that have the same one. */
struct ferry_op_pool {
	struct ferry_engine *engine;
	struct ferry_ops *ops;
	struct ferry_pool pool;
	/* Stacks of those whose last handle was given up: without the lock, and taken over from that. */
	_Atomic(struct ferry_op *) released;
	struct ferry_op *collected;
};

/* What Ferry has allocated or mapped for a result. */
struct ferry_op_memory {
	void *data;
	size_t mapped_bytes; /* 0 for an allocation */
};

struct ferry_op {
	const struct ferry_op_kind *kind;
	struct ferry_engine *engine;
	struct ferry_op_pool *pool;
	struct ferry_session *session; /* only while it is pending, and if it has a peer */
	uint32_t *pending; /* the count that it is one of */

	_Atomic enum ferry_op_state state;
	unsigned int holds;
	struct ferry_cause *failure; /* that was asked for; once it is done, that it ended with */
	struct ferry_cause *misfit; /* why a receive could not take this send */
	struct ferry_outcome outcome;

	/* One for the handle, one for the callback or the queue, and any of its kind's own. */
	atomic_uint references;
	_Atomic enum ferry_op_claim claim;
	bool has_parts; /* to free: a cause, a layout, a bundle, memory, or any of its kind's */
	bool past_renewal;
	bool is_composite; /* other operations move its bytes, and are counted */
	struct ferry_op *next_released;

	ferry_op_fn *callback;
	struct ferry_queue *queue;
	void *context;
	struct ferry_list in_queue, waiters;

	struct ferry_list in_scope; /* in a list of those that are stopped together */
	struct ferry_order order;
	struct ferry_alarm deadline;
	uint64_t timeout_ns;
	struct ferry_offload offload;

	struct ferry_entry entry;
	struct ferry_data data;
	struct ferry_op_memory memory;
	/* The ferry_alloc() that a receive wrote: its id, and a hold until the success is seen. */
	uint64_t allocation;
	_Atomic(struct ferry_region *) unseen_allocation;
};

static inline enum ferry_op_state ferry_op_state(const struct ferry_op *op)
{
	return atomic_load_explicit(&op->state, memory_order_acquire);
}

/* Needs no lock. */
static inline bool ferry_op_is_done(const struct ferry_op *op)
{
	return ferry_op_state(op) == FERRY_OP_DONE;
}

/* Whether it has been stopped or has finished. */
static inline bool ferry_op_is_ending(const struct ferry_op *op)
{
	return ferry_op_is_done(op) || ferry_op_state(op) == FERRY_OP_DRAINING;
}

/* ops.c. Neither needs the lock. */
void ferry_ops_init(struct ferry_ops *ops, struct ferry_engine *engine);
void ferry_ops_destroy(struct ferry_ops *ops);

/* op.c. An operation may be gone after any call that can complete it, unless it has a reference. */

/* Makes the operation of a request pending. It is ordered until it has its turn. */
enum ferry_code ferry_op_begin(struct ferry_op *op, const struct ferry_request *request,
			       uint32_t *pending, struct ferry_status *why);
/*
 * Returns true if the caller is to start it now. Otherwise its kind's start() is called once its
 * stream is ready and its turn has come among those in @turns, which may be NULL.
 */
bool ferry_op_take_turn(struct ferry_op *op, struct ferry_hash *turns);
/* For one whose turn has come. */
void ferry_op_resume(struct ferry_op *op);

/* These two are for one that is not ending. */
void ferry_op_move(struct ferry_op *op);
/* Has a hold while @work runs. @done must drop that. */
void ferry_op_prepare(struct ferry_op *op, void (*work)(struct ferry_offload *offload),
		      void (*done)(struct ferry_offload *offload));

/* Does nothing if it is ending already. */
void ferry_op_stop(struct ferry_op *op, const struct ferry_status *cause);
/* Gives it its outcome, whatever was asked for: @failure, or success if that is NULL. */
void ferry_op_finish(struct ferry_op *op, const struct ferry_status *failure);

/* The same for the success of one that has started and is not ending. */
void ferry_op_succeed(struct ferry_op *op);

static inline void ferry_op_hold(struct ferry_op *op)
{
	op->holds++;
}

void ferry_op_unhold(struct ferry_op *op);

/* Visits each that a list has by in_scope. @visit may complete any of them, and adds none. */
void ferry_ops_visit(struct ferry_list *ops,
		     void (*visit)(struct ferry_op *op, const struct ferry_status *cause),
		     const struct ferry_status *cause);

/* Sets the deadline to its timeout from now. */
void ferry_op_set_deadline(struct ferry_op *op);

/* Puts "sending KEY to PEER" or the like in front of a failure. Needs no lock. */
void ferry_status_name_op(struct ferry_status *why, const struct ferry_op_kind *kind,
			  const struct ferry_header *header, const struct ferry_session *session);
void ferry_op_append_misfit(const struct ferry_op *op, struct ferry_status *why);

/* pool.c */

/* The struct of @size begins with an operation. @destroy ends with ferry_op_destroy(). */
void ferry_op_pool_init(struct ferry_op_pool *pool, struct ferry_ops *ops, size_t size,
			void (*destroy)(void *op));
void ferry_op_pool_trim(struct ferry_op_pool *pool);
void ferry_op_destroy(void *object);

/* NULL if there is no memory. */
struct ferry_op *ferry_op_pool_get(struct ferry_op_pool *pool);
/* For one that has not begun, and holds no regions. */
void ferry_op_discard(struct ferry_op *op);

/* For one that is done, and has no references. */
void ferry_op_recycle(struct ferry_op *op);

static inline void ferry_op_get(struct ferry_op *op)
{
	op->references++;
}

static inline void ferry_op_put(struct ferry_op *op)
{
	if (!--op->references && ferry_op_is_done(op))
		ferry_op_recycle(op);
}

/* Frees what Ferry has allocated or mapped for it, by an offload. */
void ferry_op_drop_memory(struct ferry_op *op);
/* The same here and now. It takes no lock, and suits ferry_dispose(). */
void ferry_op_memory_free(void *data, size_t mapped_bytes);

/* handle.c. Returns whether it has completed in time. These two drop the lock meanwhile. */
bool ferry_op_await(struct ferry_op *op, uint64_t timeout_ns);
/* Cancels it, and waits until it has completed. */
void ferry_op_end_now(struct ferry_op *op);
/* The caller is told that it may be pending, so it cannot know of a success until it asks again. */
void ferry_op_note_pending(struct ferry_op *op);
/* Leaves the engine, which drops the lock, and tells how the operation has ended or that it has not. */
enum ferry_code ferry_op_end_wait(struct ferry_op *op, uint64_t timeout_ns,
				  struct ferry_status *why);

/*
 * As ferry_op_wait() until @deadline. The thread's cancel descriptor ends it too, as FERRY_CANCELLED.
 * Takes the lock itself.
 */
enum ferry_code ferry_op_wait_until(struct ferry_op *op, uint64_t deadline,
				    struct ferry_status *why);

/* queue.c */
enum ferry_code ferry_queue_attach(struct ferry_queue *queue, const struct ferry_ops *ops,
				   struct ferry_status *why);
void ferry_queue_push(struct ferry_queue *queue, struct ferry_op *op);
/* Takes the lock itself. */
enum ferry_code ferry_queue_create(struct ferry_ops *ops, struct ferry_queue **created,
				   struct ferry_status *why);
/* The node is closing. */
void ferry_queues_wake(struct ferry_ops *ops);
void ferry_queues_destroy(struct ferry_ops *ops);

#endif
