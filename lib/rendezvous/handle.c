// SPDX-License-Identifier: MIT
/* What the application does with an operation's handle. */
#include "base/clock.h"
#include "base/options.h"
#include "base/tensor.h"
#include "rendezvous/op.h"

static bool is_done(void *op)
{
	return atomic_load_explicit(&((struct ferry_op *)op)->done, memory_order_acquire);
}

inline bool ferry_op_await(struct ferry_op *op, uint64_t timeout_ns)
{
	const struct ferry_wait wait = { is_done, op, timeout_ns,
					 op->gated || !ferry_device_is_host(op->end.device),
					 op->peer };

	return ferry_node_wait(op->node, &wait);
}

static void move_claim(struct ferry_op *op, enum ferry_op_claim from, enum ferry_op_claim to)
{
	if (unlikely(atomic_load_explicit(&op->claim, memory_order_relaxed) == from))
		atomic_compare_exchange_strong(&op->claim, &from, to);
}

/* The caller is told that it is pending, so it cannot know of a success until it asks again. */
static void note_pending(struct ferry_op *op)
{
	if (ferry_op_can_be_given_back(op))
		move_claim(op, FERRY_OP_SEEN, FERRY_OP_UNSEEN);
}

static void note_reported(struct ferry_op *op)
{
	atomic_store_explicit(&op->reported, true, memory_order_relaxed);
	move_claim(op, FERRY_OP_UNSEEN, FERRY_OP_SEEN);
}

__attribute__((noinline)) static enum ferry_code fail_given_back(const struct ferry_op *op,
								 struct ferry_status *why)
{
	return ferry_fail(
		why, FERRY_CANCELLED,
		"receiving \"%.*s\": it was given up, and left its tensor to the next receive",
		ferry_label_shown(&op->entry.label), op->entry.label.key);
}

inline enum ferry_code ferry_op_report(struct ferry_op *op, struct ferry_status *why)
{
	if (unlikely(op->failure))
		return ferry_cause_tell(op->failure, why);
	note_reported(op);
	return unlikely(op->claim == FERRY_OP_GIVEN_BACK) ? fail_given_back(op, why) : FERRY_OK;
}

enum ferry_code ferry_op_fail_wait(struct ferry_op *op, uint64_t timeout_ns,
				   struct ferry_status *why)
{
	note_pending(op);
	ferry_fail(why, FERRY_DEADLINE_EXCEEDED, "still pending after a wait of %g s",
		   ferry_seconds(timeout_ns));
	ferry_op_append_misfit(op, why);
	ferry_status_name_op(why, op->role, op->is_send, &op->entry.label, op->peer);
	return FERRY_DEADLINE_EXCEEDED;
}

enum ferry_code ferry_op_wait(struct ferry_op *op, uint64_t timeout_ns, struct ferry_status *why)
{
	enum ferry_code code;

	if (!op)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the operation is NULL");
	if (is_done(op))
		return ferry_op_report(op, why);
	code = ferry_node_check_process(op->node, why);
	if (code)
		return code;
	ferry_node_enter(op->node);
	code = ferry_op_await(op, timeout_ns) ? ferry_op_report(op, why) :
						ferry_op_fail_wait(op, timeout_ns, why);
	ferry_node_leave(op->node);
	return code;
}

bool ferry_op_done(struct ferry_op *op)
{
	/* In a forked child it is over: waiting gives the error at once. */
	bool done = is_done(op) || ferry_node_inherited(op->node);

	if (!done) {
		ferry_node_lock(op->node);
		done = ferry_op_await(op, 0);
		if (!done)
			note_pending(op);
		ferry_node_unlock(op->node);
	}
	if (done)
		note_reported(op);
	return done;
}

enum ferry_code ferry_op_misfit(struct ferry_op *op, struct ferry_status *why)
{
	enum ferry_code code = FERRY_OK;

	if (ferry_node_inherited(op->node))
		return FERRY_OK;
	ferry_node_lock(op->node);
	if (op->misfit)
		code = ferry_cause_tell(op->misfit, why);
	ferry_node_unlock(op->node);
	return code;
}

static const struct ferry_status cancelled = { FERRY_CANCELLED, .message = "it was cancelled" };

static void cancel_locked(struct ferry_op *op)
{
	struct ferry_peer *peer = op->peer;

	if (is_done(op))
		return;
	ferry_op_stop(op, &cancelled);
	if (peer)
		ferry_peer_settle(peer);
}

void ferry_op_end_now(struct ferry_op *op)
{
	cancel_locked(op);
	ferry_op_await(op, FERRY_FOREVER);
}

void ferry_op_cancel(struct ferry_op *op)
{
	if (!op || ferry_node_inherited(op->node))
		return;
	ferry_node_lock(op->node);
	/* Whoever cancels without having heard of its end takes it for pending. */
	if (!op->reported)
		note_pending(op);
	if (is_done(op))
		ferry_fetch_unhold(op);
	else if (op->role == FERRY_ROLE_PUBLICATION)
		ferry_publication_withdraw(op, &cancelled);
	else if (!op->placeholder)
		cancel_locked(op);
	ferry_node_unlock(op->node);
}

enum ferry_code ferry_op_renew(struct ferry_op *op, uint64_t timeout_ns, struct ferry_status *why)
{
	enum ferry_code code;

	if (!op)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the operation is NULL");
	code = ferry_node_check_process(op->node, why);
	if (code)
		return code;
	ferry_node_lock(op->node);
	if (is_done(op) || op->stopped || op->withdrawal) {
		code = ferry_fail(why, FERRY_FAILED_PRECONDITION,
				  "\"%s\" has ended, so it cannot be renewed", op->entry.label.key);
	} else {
		op->options.timeout_ns = timeout_ns;
		ferry_op_set_deadline(op);
	}
	ferry_node_unlock(op->node);
	return code;
}

enum ferry_code ferry_op_give_back(struct ferry_op *op, const struct ferry_status *misfit,
				   struct ferry_status *why)
{
	enum ferry_code code;

	if (!op || !ferry_op_can_be_given_back(op) || (misfit && !misfit->code))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "only a receive can be given back, and a misfit has a code");
	code = ferry_node_check_process(op->node, why);
	if (code)
		return code;
	if (op->options.callback && !is_done(op))
		return ferry_fail(
			why, FERRY_FAILED_PRECONDITION,
			"a receive with a callback can be given back only once it has completed");
	ferry_node_enter(op->node);
	code = ferry_give_back(op, misfit, why);
	ferry_node_leave(op->node);
	return code;
}

/* For a handle that is released while it is pending, or with a success that nobody has seen. */
static void abandon(struct ferry_op *op)
{
	if (ferry_op_can_be_given_back(op) && !op->options.callback && !op->options.queue)
		ferry_give_back(op, NULL, NULL);
	else if (op->claim != FERRY_OP_GIVEN_BACK)
		ferry_op_end_now(op);
}

/* With neither callback nor queue, a completed operation has no reference but this handle. */
static bool leave_for_reuse(struct ferry_op *op)
{
	struct ferry_op *none = NULL;

	return is_done(op) && !op->options.callback && !op->options.queue &&
	       !ferry_op_has_parts(op) &&
	       atomic_compare_exchange_strong(&op->node->released, &none, op);
}

void ferry_op_release(struct ferry_op *op)
{
	struct ferry_node *node = op ? op->node : NULL;

	if (!node || ferry_node_inherited(node) || likely(leave_for_reuse(op)))
		return;
	ferry_node_lock(node);
	if (unlikely(op->claim || !is_done(op)))
		abandon(op);
	ferry_op_put(op);
	ferry_node_unlock(node);
}

enum ferry_code ferry_op_result(struct ferry_op *op, struct ferry_result *result,
				struct ferry_status *why)
{
	struct ferry_result own = { 0 };
	enum ferry_code code;

	if (!op)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the operation is NULL");
	if (!is_done(op)) {
		note_pending(op);
		return ferry_fail(why, FERRY_FAILED_PRECONDITION, "the operation is still pending");
	}
	code = ferry_op_report(op, why);
	if (code)
		return code;
	own.path = op->outcome.path;
	own.copies = op->outcome.copies;
	own.bytes = op->entry.label.bytes;
	own.tensor = op->entry.label.tensor;
	own.version = op->entry.label.version;
	if (own.path == FERRY_PATH_BORROWED) {
		own.tensor = op->fetch->view.tensor;
		ferry_tensor_bytes(&own.tensor, &own.bytes, NULL);
	}
	own.note = op->entry.label.note;
	own.note_bytes = op->entry.label.note_bytes;
	return ferry_options_write(result, &own, sizeof(own), "ferry_result", why);
}

void *ferry_op_keep_data(struct ferry_op *op)
{
	void *data = NULL;

	if (!is_done(op) || ferry_node_inherited(op->node) || ferry_op_report(op, NULL))
		return NULL;
	ferry_node_lock(op->node);
	if (op->owns_data)
		data = op->entry.label.tensor.data;
	op->owns_data = false;
	ferry_node_unlock(op->node);
	return data;
}

const char *ferry_op_key(const struct ferry_op *op)
{
	return op->entry.label.key;
}

void *ferry_op_context(const struct ferry_op *op)
{
	return op->options.context;
}
