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

static bool wait_locked(struct ferry_op *op, uint64_t timeout_ns)
{
	const struct ferry_wait wait = { is_done, op, timeout_ns,
					 op->gated || !ferry_device_is_host(op->end.device),
					 op->peer };

	return ferry_node_wait(op->node, &wait);
}

static enum ferry_code outcome_of(const struct ferry_op *op, struct ferry_status *why)
{
	return unlikely(op->failure) ? ferry_cause_tell(op->failure, why) : FERRY_OK;
}

enum ferry_code ferry_op_fail_wait(const struct ferry_op *op, uint64_t timeout_ns,
				   struct ferry_status *why)
{
	ferry_fail(why, FERRY_DEADLINE_EXCEEDED, "still pending after a wait of %g s",
		   ferry_seconds(timeout_ns));
	ferry_status_name_op(why, op->role, op->is_send, &op->entry.label, op->peer);
	return FERRY_DEADLINE_EXCEEDED;
}

enum ferry_code ferry_op_wait(struct ferry_op *op, uint64_t timeout_ns, struct ferry_status *why)
{
	enum ferry_code code;

	if (!op)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the operation is NULL");
	if (is_done(op))
		return outcome_of(op, why);
	code = ferry_node_check_process(op->node, why);
	if (code)
		return code;
	ferry_node_enter(op->node);
	code = wait_locked(op, timeout_ns) ? outcome_of(op, why) :
					     ferry_op_fail_wait(op, timeout_ns, why);
	ferry_node_leave(op->node);
	return code;
}

bool ferry_op_done(struct ferry_op *op)
{
	/* In a forked child it is over: waiting gives the error at once. */
	if (is_done(op) || ferry_node_inherited(op->node))
		return true;
	ferry_node_lock(op->node);
	wait_locked(op, 0);
	ferry_node_unlock(op->node);
	return is_done(op);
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

void ferry_op_cancel(struct ferry_op *op)
{
	if (!op || ferry_node_inherited(op->node))
		return;
	ferry_node_lock(op->node);
	if (is_done(op))
		ferry_fetch_unhold(op);
	else if (op->role == FERRY_ROLE_PUBLICATION)
		ferry_publication_withdraw(op, &cancelled);
	else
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
	if (unlikely(!is_done(op))) {
		cancel_locked(op);
		wait_locked(op, FERRY_FOREVER);
	}
	ferry_op_put(op);
	ferry_node_unlock(node);
}

enum ferry_code ferry_op_result(struct ferry_op *op, struct ferry_result *result,
				struct ferry_status *why)
{
	struct ferry_result own = { 0 };

	if (!op)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the operation is NULL");
	if (!is_done(op))
		return ferry_fail(why, FERRY_FAILED_PRECONDITION, "the operation is still pending");
	if (op->failure)
		return outcome_of(op, why);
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

	if (!is_done(op) || ferry_node_inherited(op->node))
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
