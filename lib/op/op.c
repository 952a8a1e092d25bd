// SPDX-License-Identifier: MIT
/* An operation's states, from its beginning to its completion. */
#include "op/op.h"

#include "base/clock.h"
#include "op/request.h"

#define TO(state) (1u << FERRY_OP_##state)

/* tests/model has the same table. */
const unsigned int ferry_op_moves[FERRY_OP_STATES] = {
	[FERRY_OP_ORDERED] = TO(WAITING) | TO(DRAINING),
	[FERRY_OP_WAITING] = TO(PREPARING) | TO(MOVING) | TO(DRAINING),
	[FERRY_OP_PREPARING] = TO(MOVING) | TO(DRAINING),
	[FERRY_OP_MOVING] = TO(DRAINING),
	[FERRY_OP_DRAINING] = TO(DONE),
	[FERRY_OP_DONE] = TO(ORDERED), /* as another operation */
};

static __always_inline void advance(struct ferry_op *op, enum ferry_op_state state)
{
	ferry_assert(ferry_op_moves[ferry_op_state(op)] & 1u << state);
	ferry_assert(state != FERRY_OP_DONE || !op->holds);
	atomic_store_explicit(&op->state, state, memory_order_release);
}

void ferry_status_name_op(struct ferry_status *why, const struct ferry_op_kind *kind,
			  const struct ferry_header *header, const struct ferry_session *session)
{
	int shown = ferry_header_shown(header);

	ferry_status_prefix(why, "%s \"%.*s%s\"%s%s", kind->verb, shown, header->key,
			    (size_t)shown < header->key_length ? "..." : "", kind->preposition,
			    session ? session->identity.name : kind->nobody);
}

void ferry_op_append_misfit(const struct ferry_op *op, struct ferry_status *why)
{
	struct ferry_status misfit;

	if (!op->misfit)
		return;
	ferry_cause_tell(op->misfit, &misfit);
	ferry_status_append(why, "; earlier, %s", misfit.message);
}

static const char *what_it_waits_for(const struct ferry_op *op)
{
	if (ferry_op_state(op) == FERRY_OP_ORDERED)
		return op->order.stream_wait ?
			       " before its stream had done its earlier work" :
			       " while an earlier one under this key waited for its stream";
	return ferry_op_state(op) == FERRY_OP_WAITING ? op->kind->waits_for : NULL;
}

static void pass_deadline(struct ferry_alarm *alarm)
{
	struct ferry_op *op = container_of(alarm, struct ferry_op, deadline);
	struct ferry_status cause;

	if (op->kind->expire) {
		op->kind->expire(op);
		return;
	}
	ferry_fail(&cause, FERRY_DEADLINE_EXCEEDED, "its deadline of %g s passed%s",
		   ferry_seconds(op->timeout_ns), what_it_waits_for(op) ?: "");
	ferry_op_stop(op, &cause);
}

void ferry_op_set_deadline(struct ferry_op *op)
{
	if (op->timeout_ns)
		ferry_engine_set_alarm(op->engine, &op->deadline, op->timeout_ns, pass_deadline);
	else
		ferry_alarm_cancel(&op->engine->alarms, &op->deadline);
}

static __always_inline enum ferry_op_claim first_claim(const struct ferry_request *request)
{
	if (!request->kind->give_back)
		return FERRY_OP_SEEN;
	return request->tensor || request->options->bundle || request->options->allocator ?
		       FERRY_OP_UNASKED :
		       FERRY_OP_UNSEEN;
}

__always_inline enum ferry_code ferry_op_begin(struct ferry_op *op,
					       const struct ferry_request *request,
					       uint32_t *pending, struct ferry_status *why)
{
	const struct ferry_op_options *options = request->options;
	unsigned int references = !!request->handle;
	enum ferry_code code;

	if (unlikely(*pending >= FERRY_MAX_PENDING))
		return ferry_fail(why, FERRY_RESOURCE_EXHAUSTED,
				  "%u are pending for this %s already, which is the limit",
				  FERRY_MAX_PENDING, request->session ? "peer" : "node");
	op->callback = options->callback;
	op->queue = options->queue;
	op->context = options->context;
	if (op->callback || op->queue) {
		code = op->queue ? ferry_queue_attach(op->queue, op->pool->ops, why) :
				   ferry_offloader_start(&op->pool->ops->callbacks, why);
		if (unlikely(code))
			return code;
		references++;
	}
	op->session = request->session;
	op->pending = pending;
	++*pending;
	op->outcome = (struct ferry_outcome){ FERRY_PATH_INLINE };
	op->timeout_ns = options->timeout_ns;
	if (unlikely(op->timeout_ns))
		ferry_op_set_deadline(op);
	if (request->handle)
		*request->handle = op;
	atomic_store_explicit(&op->claim, first_claim(request), memory_order_relaxed);
	atomic_store_explicit(&op->references, references, memory_order_relaxed);
	advance(op, FERRY_OP_ORDERED);
	return FERRY_OK;
}

void ferry_op_resume(struct ferry_op *op)
{
	advance(op, FERRY_OP_WAITING);
	op->kind->start(op);
}

__always_inline bool ferry_op_take_turn(struct ferry_op *op, struct ferry_hash *turns)
{
	if (unlikely(op->order.stream_wait || (turns && turns->count)) &&
	    ferry_order_enter(op, turns))
		return false;
	advance(op, FERRY_OP_WAITING);
	return true;
}

void ferry_op_move(struct ferry_op *op)
{
	advance(op, FERRY_OP_MOVING);
}

void ferry_op_prepare(struct ferry_op *op, void (*work)(struct ferry_offload *offload),
		      void (*done)(struct ferry_offload *offload))
{
	advance(op, FERRY_OP_PREPARING);
	ferry_op_hold(op);
	ferry_offload(&op->engine->blocking, &op->offload, work, done);
}

static void release_regions(struct ferry_offload *offload)
{
	ferry_data_release(&container_of(offload, struct ferry_op, offload)->data);
}

static void finish_releasing(struct ferry_offload *offload)
{
	ferry_op_unhold(container_of(offload, struct ferry_op, offload));
}

/* ferry_free() on a pending receive's destination must not keep its tensor from being given back. */
static void keep_allocation(struct ferry_op *op)
{
	struct ferry_area *area = &op->data.area;

	if (!op->kind->give_back || op->failure || op->memory.data ||
	    !ferry_region_allocation(area->region))
		return;
	op->allocation = area->region->id;
	if (op->callback || op->queue)
		return;
	atomic_store_explicit(&op->unseen_allocation, area->region, memory_order_relaxed);
	area->region = NULL;
}

/* Returns false if that takes an offload, which has a hold. */
static bool let_go_of_regions(struct ferry_op *op)
{
	keep_allocation(op);
	if (ferry_data_try_release(&op->data))
		return true;
	ferry_op_hold(op);
	ferry_offload(&op->engine->blocking, &op->offload, release_regions, finish_releasing);
	return false;
}

static void set_failure(struct ferry_op *op, const struct ferry_status *failure)
{
	ferry_cause_free(op->failure);
	op->failure = failure ? ferry_cause_keep(failure) : NULL;
	op->has_parts = true;
}

static void record_failure(struct ferry_op *op)
{
	struct ferry_status failure;

	ferry_cause_tell(op->failure, &failure);
	ferry_op_append_misfit(op, &failure);
	ferry_status_name_op(&failure, op->kind, &op->entry.header, op->session);
	set_failure(op, &failure);
	ferry_op_drop_memory(op);
	/* What has a lease mostly ends that way, and its answers are counted. */
	if (!op->kind->expire)
		ferry_tally_add(&op->engine->tally, FERRY_COUNTER_FAILURES, 1);
}

static __always_inline void count_success(const struct ferry_op *op)
{
	struct ferry_tally *tally = &op->engine->tally;

	if (op->kind->sends) {
		ferry_tally_add(tally, FERRY_COUNTER_SENDS, 1);
		ferry_tally_add(tally, FERRY_COUNTER_BYTES_SENT, op->entry.header.bytes);
	} else {
		ferry_tally_add(tally, FERRY_COUNTER_RECEIVES, 1);
		ferry_tally_add(tally, FERRY_COUNTER_BYTES_RECEIVED, op->entry.header.bytes);
	}
	ferry_tally_add(tally, FERRY_COUNTER_COPIES, op->outcome.copies);
}

static void run_callback(struct ferry_offload *offload)
{
	struct ferry_op *op = container_of(offload, struct ferry_op, offload);
	struct ferry_status failure;

	if (op->failure)
		ferry_cause_tell(op->failure, &failure);
	op->callback(op, op->failure ? &failure : NULL, op->context);
}

static void finish_callback(struct ferry_offload *offload)
{
	ferry_op_put(container_of(offload, struct ferry_op, offload));
}

/* For one that has regions or parts, such as a failure. Returns false if it has a hold again. */
static __out_of_line bool wind_up(struct ferry_op *op)
{
	if (!let_go_of_regions(op))
		return false;
	if (op->failure)
		record_failure(op);
	else if (!op->kind->expire && !op->is_composite)
		count_success(op);
	ferry_cause_free(op->misfit);
	op->misfit = NULL;
	return true;
}

static __always_inline void complete(struct ferry_op *op)
{
	bool referenced;

	if (unlikely((uintptr_t)op->data.area.region | op->has_parts)) {
		if (!wind_up(op))
			return;
	} else {
		count_success(op);
	}
	/* One that can be given back stays, so that the end of its step or peer finds it. */
	if (!op->kind->give_back || unlikely(op->failure))
		ferry_list_remove(&op->in_scope);
	--*op->pending;
	if (unlikely(op->has_parts) && op->kind->finish)
		op->kind->finish(op);
	if (likely(op->session))
		ferry_session_review_if_lost(op->session);
	op->session = NULL;
	/* Read first: once it is done, a handle is released without the lock. */
	referenced = atomic_load_explicit(&op->references, memory_order_relaxed);
	advance(op, FERRY_OP_DONE);
	ferry_engine_wake_all(op->engine, &op->waiters);
	if (op->queue)
		ferry_queue_push(op->queue, op);
	else if (op->callback)
		ferry_offload(&op->pool->ops->callbacks, &op->offload, run_callback,
			      finish_callback);
	else if (!referenced)
		ferry_op_recycle(op);
}

__out_of_line void ferry_op_unhold(struct ferry_op *op)
{
	if (!--op->holds && ferry_op_state(op) == FERRY_OP_DRAINING)
		complete(op);
}

static void drain(struct ferry_op *op)
{
	if (unlikely(ferry_op_state(op) == FERRY_OP_ORDERED))
		ferry_order_leave(op);
	if (unlikely(op->deadline.ring))
		ferry_alarm_cancel(&op->engine->alarms, &op->deadline);
	advance(op, FERRY_OP_DRAINING);
}

void ferry_op_stop(struct ferry_op *op, const struct ferry_status *cause)
{
	if (ferry_op_is_ending(op))
		return;
	set_failure(op, cause);
	drain(op);
	ferry_op_hold(op);
	op->kind->stop(op, cause);
	ferry_op_unhold(op);
}

void ferry_op_finish(struct ferry_op *op, const struct ferry_status *failure)
{
	if (failure || op->failure)
		set_failure(op, failure);
	if (ferry_op_state(op) != FERRY_OP_DRAINING)
		drain(op);
	ferry_op_hold(op);
	ferry_op_unhold(op);
}

__always_inline void ferry_op_succeed(struct ferry_op *op)
{
	if (unlikely(op->holds | (uintptr_t)op->deadline.ring)) {
		ferry_op_finish(op, NULL);
		return;
	}
	advance(op, FERRY_OP_DRAINING);
	complete(op);
}

void ferry_ops_visit(struct ferry_list *ops,
		     void (*visit)(struct ferry_op *op, const struct ferry_status *cause),
		     const struct ferry_status *cause)
{
	struct ferry_list left = FERRY_LIST_INIT(left);
	struct ferry_op *op;

	ferry_list_splice(&left, ops);
	while ((op = ferry_list_first(&left, struct ferry_op, in_scope))) {
		ferry_list_move(ops, &op->in_scope);
		visit(op, cause);
	}
}
