// SPDX-License-Identifier: MIT
/* Starting, stopping and completing an operation. */
#include "rendezvous/op.h"

#include "base/clock.h"

void ferry_status_name_op(struct ferry_status *why, enum ferry_role role, bool is_send,
			  const struct ferry_label *label, const struct ferry_peer *peer)
{
	const char *verb = is_send ? "sending" : "receiving", *link = is_send ? " to " : " from ";
	const char *other = peer ? peer->identity.name : "a peer";
	int shown = ferry_label_shown(label);

	if (role == FERRY_ROLE_FETCH || role == FERRY_ROLE_BORROW)
		verb = role == FERRY_ROLE_FETCH ? "fetching" : "borrowing";
	if (role == FERRY_ROLE_ANY && !peer)
		other = "any peer";
	if (role == FERRY_ROLE_PUBLICATION) {
		verb = "publishing";
		link = other = "";
	}
	ferry_status_prefix(why, "%s \"%.*s%s\"%s%s", verb, shown, label->key,
			    (size_t)shown < label->key_length ? "..." : "", link, other);
}

void ferry_op_start(struct ferry_op *op)
{
	if (op->role == FERRY_ROLE_PUBLICATION)
		ferry_publication_start(op);
	else if (op->is_send)
		ferry_send_start(op);
	else if (op->role == FERRY_ROLE_PLAIN)
		ferry_recv_start(op);
	else if (op->role == FERRY_ROLE_ANY)
		ferry_any_start(op);
	else
		ferry_fetch_start(op);
}

static const char *what_it_waits_for(const struct ferry_op *op)
{
	if (op->gated)
		return op->gate ? " before its stream had done its earlier work" :
				  " while an earlier one under this key waited for its stream";
	if (op->role == FERRY_ROLE_FETCH || op->role == FERRY_ROLE_BORROW)
		return op->fetch->asked ? " before the peer had such a version to give" : "";
	if (op->role == FERRY_ROLE_ANY && op->entry.place)
		return " before any peer sent anything under this prefix";
	return op->entry.place ? " before the peer sent anything under this key" : "";
}

static void pass_deadline(struct ferry_alarm *alarm)
{
	struct ferry_op *op = container_of(alarm, struct ferry_op, alarm);
	double seconds = ferry_seconds(op->options.timeout_ns);
	struct ferry_status cause;

	if (op->role == FERRY_ROLE_PUBLICATION) {
		ferry_fail(&cause, FERRY_DEADLINE_EXCEEDED, "its lease of %g s ran out", seconds);
		ferry_publication_withdraw(op, &cause);
		return;
	}
	ferry_fail(&cause, FERRY_DEADLINE_EXCEEDED, "its deadline of %g s passed%s", seconds,
		   what_it_waits_for(op));
	ferry_op_stop(op, &cause);
}

void ferry_op_set_deadline(struct ferry_op *op)
{
	if (op->options.timeout_ns)
		ferry_node_set_alarm(op->node, &op->alarm, op->options.timeout_ns, pass_deadline);
	else
		ferry_alarm_cancel(&op->node->alarms, &op->alarm);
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
	if (op->peer && op->peer->link->writes_unseen && !op->peer->lost)
		ferry_node_set_alarm(node, &op->alarm, node->options.grace_ns, end_grace);
	else
		ferry_alarm_cancel(&node->alarms, &op->alarm);
	if (op->gated)
		ferry_gate_leave(op);
	if (op->role == FERRY_ROLE_PUBLICATION)
		ferry_publication_stop(op);
	else if (!op->peer)
		ferry_any_stop(op);
	else if (op->is_send)
		ferry_send_stop(op);
	else
		ferry_recv_stop(op);
}

static void free_data(struct ferry_op *op)
{
	if (op->owns_data)
		ferry_free(op->entry.label.tensor.data);
	op->owns_data = false;
	if (unlikely(op->end.layout))
		ferry_layout_put(op->end.layout);
	op->end.layout = NULL;
}

void ferry_op_free_parts(struct ferry_op *op)
{
	free_data(op);
	ferry_borrow_release(op);
	ferry_fetch_unhold(op);
	if (op->sender)
		ferry_peer_unpin(op->sender);
	op->sender = NULL;
	ferry_cause_free(op->failure);
	op->failure = NULL;
	op->claim = FERRY_OP_SEEN;
}

void ferry_op_destroy(void *object)
{
	struct ferry_op *op = object;

	free_data(op);
	ferry_cause_free(op->failure);
	ferry_borrow_release(op);
	free(op->fetch);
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

void ferry_op_append_misfit(const struct ferry_op *op, struct ferry_status *why)
{
	struct ferry_status misfit;

	if (!op->misfit)
		return;
	ferry_cause_tell(op->misfit, &misfit);
	ferry_status_append(why, "; earlier, %s", misfit.message);
}

static void record_failure(struct ferry_op *op)
{
	struct ferry_status failure;

	ferry_cause_tell(op->failure, &failure);
	ferry_status_name_op(&failure, op->role, op->is_send, &op->entry.label, op->peer);
	ferry_cause_free(op->failure);
	op->failure = ferry_cause_keep(&failure);
	free_data(op);
	/* That is how every publication ends. */
	if (op->role != FERRY_ROLE_PUBLICATION)
		ferry_tally_add(&op->node->tally, FERRY_COUNTER_FAILURES, 1);
}

static void let_go(struct ferry_op *op)
{
	ferry_alarm_cancel(&op->node->alarms, &op->alarm);
	op->allocation = ferry_region_allocation(op->end.region ?: op->held);
	ferry_end_release(&op->end);
	ferry_region_put(op->held);
	op->held = NULL;
	if (op->role == FERRY_ROLE_SERVING)
		ferry_reader_served(op);
	else if (op->role == FERRY_ROLE_FETCH || op->role == FERRY_ROLE_BORROW)
		ferry_fetch_end(op);
}

void ferry_op_complete(struct ferry_op *op)
{
	struct ferry_node *node = op->node;

	op->allocation = 0;
	if ((uintptr_t)op->alarm.ring | (uintptr_t)op->end.region | (uintptr_t)op->held | op->role)
		let_go(op);
	if (op->shares_hold) {
		op->allocation = op->peer->receiving.hold.allocation;
		ferry_shared_hold_put(&op->peer->receiving.hold);
	}
	op->shares_hold = false;
	if (unlikely(op->failure))
		record_failure(op);
	else
		ferry_op_count_success(op);
	--*ferry_pending_count(node, op->peer, op->is_send);
	if (ferry_op_can_be_given_back(op) && !op->failure && !op->orphaned)
		op->origin = op->peer;
	else
		ferry_list_remove(&op->in_peer);
	op->peer = NULL;
	atomic_store_explicit(&op->done, true, memory_order_release);
	ferry_node_changed(node);

	if (op->options.callback)
		ferry_callbacks_post(&node->callbacks, &op->notice, run_callback);
	else if (op->options.queue)
		ferry_queue_push(op->options.queue, op);
	else
		ferry_op_put(op);
}
