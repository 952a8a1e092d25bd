// SPDX-License-Identifier: MIT
/* Ordering a caller's stream behind a receive. The stream only ever waits for a copy that is queued. */
#include <ferry/event.h>
#include <ferry/graph.h>

#include "base/clock.h"
#include "base/tensor.h"
#include "rendezvous/op.h"

static struct ferry_event *last_event(const struct ferry_op *op)
{
	return op->inbound && !op->stopped ? ferry_inbound_last_event(op->inbound) : NULL;
}

static bool can_follow(void *argument)
{
	const struct ferry_op *op = argument;

	return op->done || last_event(op);
}

enum ferry_code ferry_op_order_stream(struct ferry_op *op, struct ferry_stream *stream,
				      uint64_t timeout_ns, struct ferry_status *why)
{
	enum ferry_code code;

	if (!op || !stream)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "the operation or the stream is NULL");
	if (op->is_send)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "a stream can be ordered only behind a receive");
	if (ferry_stream_capturing(stream))
		return ferry_fail(
			why, FERRY_FAILED_PRECONDITION,
			"the stream is being captured, and a transfer cannot be part of a graph");
	/* A stream of the host's cannot wait for a GPU's event. */
	if (ferry_device_is_host(ferry_executor_device(ferry_stream_executor(stream))))
		return ferry_op_wait(op, timeout_ns, why);
	code = ferry_node_check_process(op->node, why);
	if (code)
		return code;
	ferry_node_enter(op->node);
	if (!ferry_node_wait(op->node, &(struct ferry_wait){ can_follow, op, timeout_ns, true }))
		code = ferry_op_fail_wait(op, timeout_ns, why);
	else if (!op->done)
		code = ferry_stream_follow_event(stream, last_event(op), why);
	else
		code = ferry_op_report(op, why);
	ferry_node_leave(op->node);
	return code;
}
