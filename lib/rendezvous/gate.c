// SPDX-License-Identifier: MIT
#include "rendezvous/gate.h"

#include <ferry/event.h>

#include "exec/interop.h"
#include "rendezvous/op.h"

struct ferry_gate {
	struct ferry_executor *executor; /* of the event */
	struct ferry_event *event;
	struct ferry_stream
		*stream; /* observed: an event does not tell that a host function failed */
};

static void destroy_gate(void *gate)
{
	ferry_event_destroy(((struct ferry_gate *)gate)->event);
}

void ferry_gates_init(struct ferry_gates *gates)
{
	ferry_by_step_init(&gates->by_stream);
	ferry_list_init(&gates->open);
	ferry_pool_init(&gates->pool, sizeof(struct ferry_gate), destroy_gate);
}

void ferry_gates_destroy(struct ferry_gates *gates)
{
	ferry_by_step_clear(&gates->by_stream);
	ferry_pool_clear(&gates->pool);
}

static enum ferry_code record(struct ferry_gate *gate, struct ferry_stream *stream,
			      struct ferry_status *why)
{
	struct ferry_executor *executor;
	/* The shared executor, because the stream's own may be destroyed before the node. */
	enum ferry_code code = ferry_executor_get(
		ferry_executor_device(ferry_stream_executor(stream)), &executor, why);

	if (!code && gate->executor != executor) {
		destroy_gate(gate);
		gate->event = NULL;
		gate->executor = NULL;
		code = ferry_event_create(executor, &gate->event, why);
	}
	if (code)
		return code;
	gate->executor = executor;
	return ferry_event_record(gate->event, stream, why);
}

static enum ferry_code poll_gate(struct ferry_gate *gate, bool *reached, struct ferry_status *why)
{
	return ferry_event_poll(gate->event, reached, why) ?: ferry_stream_check(gate->stream, why);
}

static void put_gate(struct ferry_node *node, struct ferry_gate *gate)
{
	ferry_stream_unobserve(gate->stream);
	ferry_pool_put(&node->gates.pool, gate);
}

enum ferry_code ferry_gate_make(struct ferry_request *request, struct ferry_status *why)
{
	bool reached = false;
	enum ferry_code code;

	ferry_node_lock(request->node);
	request->gate = ferry_pool_get(&request->node->gates.pool);
	ferry_node_unlock(request->node);
	if (!request->gate)
		return ferry_fail_no_memory(why, "an event");
	request->gate->stream = request->options.stream;
	ferry_stream_observe(request->gate->stream);
	code = record(request->gate, request->options.stream, why);
	if (!code)
		code = poll_gate(request->gate, &reached, why);
	if (code || reached)
		ferry_gate_discard(request);
	return code;
}

void ferry_gate_discard(struct ferry_request *request)
{
	ferry_node_lock(request->node);
	put_gate(request->node, request->gate);
	ferry_node_unlock(request->node);
	request->gate = NULL;
}

static bool keeps_turn(const struct ferry_op *op)
{
	return op->role == FERRY_ROLE_PLAIN || op->role == FERRY_ROLE_ANY;
}

/* NULL for those that have no turn to keep. */
static struct ferry_hash *table_of(struct ferry_op *op)
{
	if (op->role == FERRY_ROLE_ANY)
		return &op->node->any.gated;
	if (!keeps_turn(op))
		return NULL;
	return op->is_send ? &op->peer->sending.gated : &op->peer->receiving.gated;
}

static void open_if_due(struct ferry_op *op)
{
	if (!op->gate && (!keeps_turn(op) || op->entry.place == FERRY_ENTRY_FIRST)) {
		ferry_list_move(&op->node->gates.open, &op->in_line);
		ferry_node_rouse(op->node);
	}
}

bool ferry_gate_enter(struct ferry_op *op, struct ferry_request *request)
{
	struct ferry_gates *gates = &op->node->gates;
	struct ferry_hash *table = table_of(op);
	struct ferry_status failure;
	struct ferry_list *line;

	if (!request->gate && !(table && ferry_match_first(table, &op->entry.label)))
		return false;
	op->gate = request->gate;
	request->gate = NULL;
	op->gated = true;
	gates->count++;
	if (table)
		ferry_match_add(table, &op->entry);
	ferry_node_rouse(op->node);
	if (!op->gate)
		return true;
	line = ferry_step_list(&gates->by_stream, ferry_stream_id(op->gate->stream));
	if (line) {
		ferry_list_append(line, &op->in_line);
	} else {
		ferry_fail_no_memory(&failure, "a stream's operations");
		ferry_op_stop(op, &failure);
	}
	return true;
}

static void drop_gate(struct ferry_op *op)
{
	ferry_list_remove(&op->in_line);
	if (op->gate)
		put_gate(op->node, op->gate);
	op->gate = NULL;
}

void ferry_gate_leave(struct ferry_op *op)
{
	struct ferry_hash *table = table_of(op);
	struct ferry_entry *next;

	drop_gate(op);
	op->gated = false;
	op->node->gates.count--;
	if (!table)
		return;
	ferry_match_remove(table, &op->entry);
	next = ferry_match_first(table, &op->entry.label);
	if (next)
		open_if_due(container_of(next, struct ferry_op, entry));
	else if (op->peer && !op->is_send)
		ferry_any_reconsider_later(op->node);
}

/* Returns whether the first in a stream's line has left it. */
static bool poll_first(struct ferry_list *line)
{
	struct ferry_op *op = ferry_list_first(line, struct ferry_op, in_line);
	struct ferry_status failure;
	bool reached = false;

	if (!op || !op->gate)
		return false;
	if (poll_gate(op->gate, &reached, &failure)) {
		ferry_status_prefix(&failure, "the work before it on its stream failed");
		ferry_op_stop(op, &failure);
		return true;
	}
	if (reached) {
		drop_gate(op);
		open_if_due(op);
	}
	return reached;
}

bool ferry_gates_advance(struct ferry_node *node)
{
	struct ferry_op *op;
	bool moved = false;

	ferry_for_each_step_list(line, &node->gates.by_stream, NULL)
		while (poll_first(line))
			moved = true;
	while ((op = ferry_list_first(&node->gates.open, struct ferry_op, in_line))) {
		ferry_gate_leave(op);
		ferry_op_start(op);
		moved = true;
	}
	return moved;
}
