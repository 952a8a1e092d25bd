// SPDX-License-Identifier: MIT
/* What the application does with an operation's handle. */
#include "base/cancel.h"
#include "base/clock.h"
#include "base/options.h"
#include "op/op.h"

static const struct ferry_status cancelled = { FERRY_CANCELLED, .message = "it was cancelled" };

static bool is_done(void *op)
{
	return ferry_op_is_done(op);
}

__always_inline bool ferry_op_await(struct ferry_op *op, uint64_t timeout_ns)
{
	const struct ferry_wait wait = {
		.ready = is_done,
		.argument = op,
		.waiters = &op->waiters,
		.timeout_ns = timeout_ns,
		.poller = op->session ? &op->session->poller : NULL,
		.on_gpu = ferry_op_state(op) == FERRY_OP_ORDERED || !ferry_data_on_host(&op->data),
	};

	return ferry_engine_wait(op->engine, &wait);
}

void ferry_op_note_pending(struct ferry_op *op)
{
	enum ferry_op_claim unasked = FERRY_OP_UNASKED;

	if (atomic_load_explicit(&op->claim, memory_order_relaxed) == unasked)
		atomic_compare_exchange_strong(&op->claim, &unasked, FERRY_OP_UNSEEN);
}

/* For the thread that has changed its claim, or has its only handle. NULL if it has none. */
static inline struct ferry_region *take_unseen_allocation(struct ferry_op *op)
{
	struct ferry_region *region =
		atomic_load_explicit(&op->unseen_allocation, memory_order_relaxed);

	atomic_store_explicit(&op->unseen_allocation, NULL, memory_order_relaxed);
	return region;
}

/* Tells the caller how it has ended. The caller puts *@region, which may block. */
static __always_inline enum ferry_code tell_outcome(struct ferry_op *op,
						    struct ferry_region **region,
						    struct ferry_status *why)
{
	enum ferry_op_claim claim = atomic_load_explicit(&op->claim, memory_order_relaxed);

	if (unlikely(op->failure))
		return ferry_cause_tell(op->failure, why);
	while (claim != FERRY_OP_SEEN) {
		if (unlikely(claim == FERRY_OP_GIVEN_BACK))
			return ferry_fail(
				why, FERRY_CANCELLED,
				"receiving \"%.*s\": it was given up, and left its tensor to the next receive",
				ferry_header_shown(&op->entry.header), op->entry.header.key);
		if (atomic_compare_exchange_weak(&op->claim, &claim, FERRY_OP_SEEN)) {
			*region = take_unseen_allocation(op);
			break;
		}
	}
	return FERRY_OK;
}

/* A forked child has none of its parent's holds. Accepts NULL. */
static __always_inline void put_allocation(const struct ferry_engine *engine,
					   struct ferry_region *region)
{
	if (region && !ferry_engine_inherited(engine) && !ferry_region_put_quickly(region))
		ferry_region_put(region);
}

/* As tell_outcome(), without the lock. */
static __always_inline enum ferry_code report(struct ferry_op *op, struct ferry_status *why)
{
	struct ferry_region *region = NULL;
	enum ferry_code code = tell_outcome(op, &region, why);

	put_allocation(op->engine, region);
	return code;
}

static __out_of_line enum ferry_code tell_pending(struct ferry_op *op, uint64_t timeout_ns,
						  struct ferry_status *why)
{
	ferry_op_note_pending(op);
	ferry_fail(why, FERRY_DEADLINE_EXCEEDED, "still pending after a wait of %g s",
		   ferry_seconds(timeout_ns));
	ferry_op_append_misfit(op, why);
	ferry_status_name_op(why, op->kind, &op->entry.header, op->session);
	return FERRY_DEADLINE_EXCEEDED;
}

/* Once the call has left, a node that is closing may free the operation. */
__always_inline enum ferry_code ferry_op_end_wait(struct ferry_op *op, uint64_t timeout_ns,
						  struct ferry_status *why)
{
	struct ferry_region *region = NULL;
	enum ferry_code code = ferry_op_is_done(op) ? tell_outcome(op, &region, why) :
						      tell_pending(op, timeout_ns, why);

	ferry_engine_leave(op->engine);
	if (unlikely(region))
		ferry_region_put(region);
	return code;
}

static enum ferry_code check_call(const struct ferry_op *op, struct ferry_status *why)
{
	if (!op)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the operation is NULL");
	return ferry_engine_check_process(op->engine, why);
}

/* Apart, so that asking about one that has completed sets up no frame. */
static __out_of_line enum ferry_code wait_for(struct ferry_op *op, uint64_t timeout_ns,
					      struct ferry_status *why)
{
	enum ferry_code code = check_call(op, why);

	if (code)
		return code;
	ferry_engine_enter(op->engine);
	ferry_op_await(op, timeout_ns);
	return ferry_op_end_wait(op, timeout_ns, why);
}

enum ferry_code ferry_op_wait(struct ferry_op *op, uint64_t timeout_ns, struct ferry_status *why)
{
	return op && ferry_op_is_done(op) ? report(op, why) : wait_for(op, timeout_ns, why);
}

enum ferry_code ferry_op_wait_until(struct ferry_op *op, uint64_t deadline,
				    struct ferry_status *why)
{
	for (;;) {
		enum ferry_code code = ferry_op_wait(op, ferry_cancel_slice_ns(deadline), why);

		if (ferry_op_is_done(op))
			return report(op, why);
		if (!ferry_time_left(deadline))
			return code;
		if (ferry_check_cancel(why))
			return FERRY_CANCELLED;
	}
}

bool ferry_op_done(struct ferry_op *op)
{
	bool done = ferry_op_is_done(op);

	/* In a forked child it is over: waiting gives the error at once. */
	if (ferry_engine_inherited(op->engine))
		return true;
	if (!done) {
		ferry_engine_lock(op->engine);
		done = ferry_op_await(op, 0);
		if (!done)
			ferry_op_note_pending(op);
		ferry_engine_unlock(op->engine);
	}
	if (done)
		report(op, NULL);
	return done;
}

enum ferry_code ferry_op_misfit(struct ferry_op *op, struct ferry_status *why)
{
	enum ferry_code code = FERRY_OK;

	if (ferry_engine_inherited(op->engine))
		return FERRY_OK;
	ferry_engine_lock(op->engine);
	if (op->misfit)
		code = ferry_cause_tell(op->misfit, why);
	ferry_engine_unlock(op->engine);
	return code;
}

void ferry_op_end_now(struct ferry_op *op)
{
	ferry_op_stop(op, &cancelled);
	ferry_op_await(op, FERRY_FOREVER);
}

void ferry_op_cancel(struct ferry_op *op)
{
	if (check_call(op, NULL))
		return;
	ferry_engine_lock(op->engine);
	/* Whoever cancels without having heard of its end takes it for pending. */
	ferry_op_note_pending(op);
	(op->kind->cancel ?: ferry_op_stop)(op, &cancelled);
	ferry_engine_unlock(op->engine);
}

enum ferry_code ferry_op_renew(struct ferry_op *op, uint64_t timeout_ns, struct ferry_status *why)
{
	enum ferry_code code = check_call(op, why);

	if (code)
		return code;
	ferry_engine_lock(op->engine);
	if (ferry_op_is_ending(op) || op->past_renewal) {
		code = ferry_fail(why, FERRY_FAILED_PRECONDITION,
				  "\"%s\" has ended, so it cannot be renewed",
				  op->entry.header.key);
	} else {
		op->timeout_ns = timeout_ns;
		ferry_op_set_deadline(op);
	}
	ferry_engine_unlock(op->engine);
	return code;
}

enum ferry_code ferry_op_give_back(struct ferry_op *op, const struct ferry_status *misfit,
				   struct ferry_status *why)
{
	enum ferry_code code;

	if (!op || !op->kind->give_back || (misfit && !misfit->code))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "only a receive can be given back, and a misfit has a code");
	code = ferry_engine_check_process(op->engine, why);
	if (code)
		return code;
	if (op->callback && !ferry_op_is_done(op))
		return ferry_fail(
			why, FERRY_FAILED_PRECONDITION,
			"a receive with a callback can be given back only once it has completed");
	ferry_engine_enter(op->engine);
	code = op->kind->give_back(op, misfit, why);
	ferry_engine_leave(op->engine);
	return code;
}

/* For a handle that is released while it is pending, or with a success that nobody has seen. */
static void abandon(struct ferry_op *op)
{
	if (op->kind->give_back && !op->callback && !op->queue)
		op->kind->give_back(op, NULL, NULL);
	else if (op->claim != FERRY_OP_GIVEN_BACK)
		ferry_op_end_now(op);
}

/* What it owns is freed by the caller, who then finds the memory free again. */
static __out_of_line void release_with_lock(struct ferry_op *op)
{
	struct ferry_engine *engine = op->engine;
	struct ferry_op_memory memory = { 0 };
	struct ferry_region *unseen = NULL;

	ferry_engine_lock(engine);
	if (op->claim >= FERRY_OP_UNSEEN || !ferry_op_is_done(op))
		abandon(op);
	if (op->references == 1 && ferry_op_is_done(op)) {
		unseen = take_unseen_allocation(op);
		memory = op->memory;
		op->memory = (struct ferry_op_memory){ 0 };
	}
	ferry_op_put(op);
	ferry_engine_unlock(engine);
	ferry_region_put(unseen);
	if (memory.data)
		ferry_op_memory_free(memory.data, memory.mapped_bytes);
}

void ferry_op_release(struct ferry_op *op)
{
	if (!op || ferry_engine_inherited(op->engine))
		return;
	if (unlikely(!ferry_op_is_done(op) || op->has_parts ||
		     atomic_load_explicit(&op->claim, memory_order_relaxed) >= FERRY_OP_UNSEEN ||
		     atomic_load_explicit(&op->unseen_allocation, memory_order_relaxed))) {
		release_with_lock(op);
		return;
	}
	if (atomic_load_explicit(&op->references, memory_order_acquire) != 1 && --op->references)
		return;
	op->next_released = atomic_load_explicit(&op->pool->released, memory_order_relaxed);
	while (!atomic_compare_exchange_weak_explicit(&op->pool->released, &op->next_released, op,
						      memory_order_release, memory_order_relaxed))
		;
}

enum ferry_code ferry_op_result(struct ferry_op *op, struct ferry_result *result,
				struct ferry_status *why)
{
	const struct ferry_header *header;
	struct ferry_result own;
	enum ferry_code code;

	if (!op)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the operation is NULL");
	if (!ferry_op_is_done(op)) {
		ferry_op_note_pending(op);
		return ferry_fail(why, FERRY_FAILED_PRECONDITION, "the operation is still pending");
	}
	code = report(op, why);
	if (code)
		return code;
	header = &op->entry.header;
	own = (struct ferry_result){
		.path = op->outcome.path,
		.copies = op->outcome.copies,
		.bytes = header->bytes,
		.tensor = header->tensor,
		.note = header->note,
		.note_bytes = header->note_bytes,
		.version = header->version,
	};
	if (op->kind->amend_result)
		op->kind->amend_result(op, &own);
	return ferry_options_write(result, &own, sizeof(own), "ferry_result", why);
}

void *ferry_op_keep_data(struct ferry_op *op)
{
	void *data = NULL;

	if (!ferry_op_is_done(op) || ferry_engine_inherited(op->engine) || report(op, NULL))
		return NULL;
	ferry_engine_lock(op->engine);
	if (!op->memory.mapped_bytes) {
		data = op->memory.data;
		op->memory.data = NULL;
	}
	ferry_engine_unlock(op->engine);
	return data;
}

const char *ferry_op_key(const struct ferry_op *op)
{
	return op->entry.header.key;
}

void *ferry_op_context(const struct ferry_op *op)
{
	return op->context;
}
