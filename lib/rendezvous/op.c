// SPDX-License-Identifier: MIT
/* Stopping and completing an operation, and what the application does with its handle. */
#include "rendezvous/op.h"

#include "base/clock.h"
#include "base/options.h"
#include "base/tensor.h"

#define KEY_SHOWN 200

void ferry_status_name_op(struct ferry_status *why, bool is_send, const struct ferry_label *label,
			  const struct ferry_peer *peer)
{
	int shown = MIN(label->key_length, KEY_SHOWN);

	while (shown && (size_t)shown < label->key_length && (label->key[shown] & 0xc0) == 0x80)
		shown--;
	ferry_status_prefix(why, "%s \"%.*s%s\" %s %s", is_send ? "sending" : "receiving", shown,
			    label->key, (size_t)shown < label->key_length ? "..." : "",
			    is_send ? "to" : "from", peer ? peer->identity.name : "a peer");
}

/* Only destroying the queue pairs can stop a NIC whose peer does not answer. */
static void end_grace(struct ferry_alarm *alarm)
{
	struct ferry_op *op = container_of(alarm, struct ferry_op, alarm);
	struct ferry_status cause;

	ferry_fail(&cause, FERRY_UNAVAILABLE,
		   "it did not let go of a stopped transfer within the grace time of %g s",
		   ferry_seconds(op->node->options.grace_ns));
	ferry_peer_lose(op->peer, &cause);
}

void ferry_op_stop(struct ferry_op *op, const struct ferry_status *cause)
{
	struct ferry_node *node = op->node;

	if (op->stopped || op->past_stopping)
		return;
	op->stopped = true;
	op->failure = cause ? ferry_cause_keep(cause) : NULL;
	if (op->peer->link->writes_unseen && !op->peer->lost)
		ferry_node_set_alarm(node, &op->alarm, node->options.grace_ns, end_grace);
	else
		ferry_alarm_cancel(&node->alarms, &op->alarm);
	if (op->is_send)
		ferry_send_stop(op);
	else
		ferry_recv_stop(op);
}

static void free_data(struct ferry_op *op)
{
	if (op->owns_data)
		ferry_free(op->entry.label.tensor.data);
	op->owns_data = false;
}

void ferry_op_put(struct ferry_op *op)
{
	if (--op->references)
		return;
	free_data(op);
	ferry_cause_free(op->failure);
	op->failure = NULL;
	ferry_pool_put(&op->node->ops, op);
}

void ferry_op_destroy(void *object)
{
	struct ferry_op *op = object;

	free_data(op);
	ferry_cause_free(op->failure);
	ferry_entry_destroy(&op->entry);
	ferry_bytes_free(&op->inline_bytes);
}

static void run_callback(struct ferry_notice *notice)
{
	struct ferry_op *op = container_of(notice, struct ferry_op, notice);
	struct ferry_status failure;

	ferry_node_unlock(op->node);
	if (op->failure)
		ferry_cause_tell(op->failure, &failure);
	op->options.callback(op, op->failure ? &failure : NULL, op->options.context);
	ferry_node_lock(op->node);
	ferry_op_put(op);
}

static void record_failure(struct ferry_op *op)
{
	struct ferry_status failure;

	ferry_cause_tell(op->failure, &failure);
	ferry_status_name_op(&failure, op->is_send, &op->entry.label, op->peer);
	ferry_cause_free(op->failure);
	op->failure = ferry_cause_keep(&failure);
	free_data(op);
	ferry_tally_add(&op->node->tally, FERRY_COUNTER_FAILURES, 1);
}

static void record_success(struct ferry_op *op)
{
	struct ferry_tally *tally = &op->node->tally;

	ferry_tally_add(tally, op->is_send ? FERRY_COUNTER_SENDS : FERRY_COUNTER_RECEIVES, 1);
	ferry_tally_add(tally,
			op->is_send ? FERRY_COUNTER_BYTES_SENT : FERRY_COUNTER_BYTES_RECEIVED,
			op->entry.label.bytes);
	ferry_tally_add(tally, FERRY_COUNTER_COPIES, op->outcome.copies);
}

void ferry_op_complete(struct ferry_op *op)
{
	struct ferry_node *node = op->node;

	if (op->alarm.ring)
		ferry_alarm_cancel(&node->alarms, &op->alarm);
	if (op->end.region)
		ferry_end_release(&op->end);
	if (unlikely(op->failure))
		record_failure(op);
	else
		record_success(op);
	if (op->is_send)
		op->peer->sending.pending--;
	else
		op->peer->receiving.pending--;
	ferry_list_remove(&op->in_peer);
	op->peer = NULL;
	atomic_store_explicit(&op->done, true, memory_order_release);
	ferry_node_changed(node);

	if (op->options.callback)
		ferry_callbacks_post(node, &op->notice, run_callback);
	else if (op->options.queue)
		ferry_queue_push(op->options.queue, op);
	else
		ferry_op_put(op);
}

static bool is_done(void *op)
{
	return atomic_load_explicit(&((struct ferry_op *)op)->done, memory_order_acquire);
}

static bool wait_locked(struct ferry_op *op, uint64_t timeout_ns)
{
	const struct ferry_wait wait = { is_done, op, timeout_ns,
					 !ferry_device_is_host(op->end.device) };

	return ferry_node_wait(op->node, &wait);
}

static enum ferry_code outcome_of(const struct ferry_op *op, struct ferry_status *why)
{
	return unlikely(op->failure) ? ferry_cause_tell(op->failure, why) : FERRY_OK;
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
	if (wait_locked(op, timeout_ns)) {
		code = outcome_of(op, why);
	} else {
		code = ferry_fail(why, FERRY_DEADLINE_EXCEEDED,
				  "still pending after a wait of %g s", ferry_seconds(timeout_ns));
		ferry_status_name_op(why, op->is_send, &op->entry.label, op->peer);
	}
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

static void cancel_locked(struct ferry_op *op)
{
	static const struct ferry_status cancelled = { FERRY_CANCELLED,
						       .message = "it was cancelled" };
	struct ferry_peer *peer = op->peer;

	if (!peer)
		return;
	ferry_op_stop(op, &cancelled);
	ferry_peer_settle(peer);
}

void ferry_op_cancel(struct ferry_op *op)
{
	if (!op || ferry_node_inherited(op->node))
		return;
	ferry_node_lock(op->node);
	cancel_locked(op);
	ferry_node_unlock(op->node);
}

void ferry_op_release(struct ferry_op *op)
{
	struct ferry_node *node = op ? op->node : NULL;

	if (!node || ferry_node_inherited(node))
		return;
	ferry_node_lock(node);
	if (unlikely(op->peer)) {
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
