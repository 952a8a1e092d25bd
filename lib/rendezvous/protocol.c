// SPDX-License-Identifier: MIT
/*
 * What each message from a peer does, and the messages that transfers send. A message about a send
 * or a grant that has ended here crossed the news of that end, and is ignored.
 */
#include "base/log.h"
#include "rendezvous/op.h"

static struct ferry_peer *peer_of(struct ferry_route *route)
{
	return container_of(route, struct ferry_peer, route);
}

static void send_body(struct ferry_route *route, enum ferry_message_type type,
		      const union ferry_message_body *body)
{
	ferry_peer_send(peer_of(route), &(struct ferry_message){ type, body });
}

static void send_grant(struct ferry_route *route, const struct ferry_grant *grant)
{
	send_body(route, FERRY_MESSAGE_GRANT, &(union ferry_message_body){ .grant = *grant });
}

static void send_written(struct ferry_route *route, uint64_t send, uint64_t offset)
{
	send_body(route, FERRY_MESSAGE_WRITTEN,
		  &(union ferry_message_body){ .written = { send, offset } });
}

static void send_import(struct ferry_route *route, const struct ferry_import_request *request)
{
	send_body(route, FERRY_MESSAGE_IMPORT, &(union ferry_message_body){ .import = *request });
}

static void send_forget(struct ferry_route *route, uint64_t region)
{
	ferry_peer_send_number(peer_of(route), FERRY_MESSAGE_FORGET, region, NULL);
}

static void send_layout(struct ferry_route *route, const struct ferry_layout_part *part,
			const void *bytes)
{
	const union ferry_message_body body = { .layout = *part };

	ferry_peer_send(peer_of(route),
			&(struct ferry_message){ FERRY_MESSAGE_LAYOUT, &body, .bytes = bytes });
}

static void ask_layout(struct ferry_route *route, uint64_t send)
{
	ferry_peer_send_number(peer_of(route), FERRY_MESSAGE_ASK_LAYOUT, send, NULL);
}

static void ask_check(struct ferry_route *route, uint64_t send)
{
	ferry_peer_send_number(peer_of(route), FERRY_MESSAGE_CHECK, send, NULL);
}

static void receive_failed(void *owner, const struct ferry_status *why)
{
	struct ferry_op *op = owner;

	op->past_stopping = false;
	ferry_op_stop(op, why);
}

static void send_failed(struct ferry_outbound *outbound, const struct ferry_status *why)
{
	ferry_op_stop(container_of(outbound, struct ferry_op, outbound), why);
}

const struct ferry_route_hooks ferry_protocol_hooks = {
	.grant = send_grant,
	.written = send_written,
	.import = send_import,
	.forget = send_forget,
	.layout = send_layout,
	.ask_layout = ask_layout,
	.ask_check = ask_check,
	.received = ferry_recv_finished,
	.receive_failed = receive_failed,
	.receive_stopped = ferry_recv_stopped,
	.send_failed = send_failed,
	.send_stopped = ferry_send_stopped,
};

static void stop_for_peer(struct ferry_op *op, const char *context,
			  const struct ferry_status *failure)
{
	struct ferry_status cause = *failure;

	ferry_status_prefix(&cause, "%s", context);
	ferry_op_stop(op, &cause);
}

static void on_withdraw(struct ferry_peer *peer, const struct ferry_message *message)
{
	struct ferry_op *op = ferry_inbound_withdrawn(&peer->route, message->body->number);
	struct ferry_arrival *held = ferry_arrival_find_offer(peer, message->body->number);

	if (!op)
		op = ferry_borrow_find(peer, message->body->number);
	if (op)
		stop_for_peer(op, "the send failed", message->failure);
	else if (held)
		ferry_arrival_release(held);
}

static void on_misfit(struct ferry_peer *peer, const struct ferry_message *message)
{
	struct ferry_op *op = ferry_send_find(peer, message->body->number);

	ferry_log(FERRY_LOG_ERROR, "%s; the send waits for the next receive",
		  message->failure->message);
	if (op && !op->misfit)
		op->misfit = ferry_cause_keep(message->failure);
}

static void on_check(struct ferry_peer *peer, uint64_t send)
{
	struct ferry_op *op = ferry_send_find(peer, send);
	struct ferry_status failure;

	if (!op || op->stopped)
		return;
	if (ferry_end_check(&op->end, &failure))
		ferry_op_stop(op, &failure);
	else
		ferry_peer_send_number(peer, FERRY_MESSAGE_CHECKED, send, NULL);
}

static enum ferry_code on_result(struct ferry_peer *peer, const struct ferry_message *message,
				 struct ferry_status *why)
{
	const struct ferry_wire_result *result = &message->body->result;
	struct ferry_op *op = ferry_send_find(peer, result->send);

	if (!message->failure && (!result->path || result->path >= FERRY_PATHS))
		return ferry_fail_protocol(why, "a result names no path");
	if (!op)
		return FERRY_OK;
	if (message->failure) {
		stop_for_peer(op, "the receive failed", message->failure);
		return FERRY_OK;
	}
	op->outcome = (struct ferry_outcome){ result->path, result->copies };
	ferry_op_stop(op, NULL);
	return FERRY_OK;
}

static enum ferry_code on_grant(struct ferry_peer *peer, const struct ferry_grant *grant,
				struct ferry_status *why)
{
	struct ferry_op *op = ferry_send_find(peer, grant->send);

	if (op && !ferry_outbound_serve(&op->outbound, grant))
		return ferry_fail_protocol(why, "a grant lies outside its tensor or its window");
	return FERRY_OK;
}

static enum ferry_code on_layout(struct ferry_peer *peer, const struct ferry_message *message,
				 struct ferry_status *why)
{
	const struct ferry_layout_part *part = &message->body->layout;
	struct ferry_op *op = ferry_send_find(peer, part->send);
	enum ferry_code code = ferry_layout_arrive(&peer->route, part, message->bytes,
						   op ? &op->outbound : NULL, why);

	return code == FERRY_RESOURCE_EXHAUSTED ? ferry_peer_starve(peer, why) : code;
}

static enum ferry_code on_ask_layout(struct ferry_peer *peer, uint64_t send,
				     struct ferry_status *why)
{
	struct ferry_op *op = ferry_send_find(peer, send);

	if (op && ferry_peer_make_room(peer, op->end.layout, NULL))
		return ferry_peer_starve(peer, why);
	if (op && !ferry_layout_answer(&op->outbound))
		return ferry_fail_protocol(why, "it asks for a layout that it has or cannot need");
	return FERRY_OK;
}

static enum ferry_code on_retracted(struct ferry_peer *peer, uint64_t id, struct ferry_status *why)
{
	struct ferry_op *op = ferry_expect_find(peer, id);

	if (!op)
		return FERRY_OK;
	if (!op->retracting)
		return ferry_fail_protocol(why, "it answers a retraction that was not made");
	ferry_expect_end(op, false);
	if (op->stopped)
		ferry_op_complete(op);
	return FERRY_OK;
}

static void on_import(struct ferry_peer *peer, const struct ferry_import_request *request)
{
	union ferry_message_body body = { .export = ferry_export_for(request) };
	struct ferry_message answer = { FERRY_MESSAGE_EXPORT, &body };
	struct ferry_op *op = ferry_send_find(peer, request->send);
	struct ferry_status failure;

	body.export.gone = !op;
	if (op && ferry_export_source(&peer->route, &op->end, &body.export, &failure))
		answer.failure = &failure;
	ferry_peer_send(peer, &answer);
}

static enum ferry_code on_credit(struct ferry_peer *peer, uint64_t amount, struct ferry_status *why)
{
	if (amount > FERRY_CREDIT_BYTES - peer->sending.credit)
		return ferry_fail_protocol(why, "it returned more credit than was spent");
	peer->sending.credit += amount;
	return FERRY_OK;
}

static enum ferry_code on_local_message(struct ferry_peer *peer,
					const struct ferry_message *message,
					struct ferry_status *why)
{
	if (!peer->route.shm)
		return ferry_fail_protocol(why, "it speaks of shared memory on another transport");
	if (message->type == FERRY_MESSAGE_IMPORT)
		on_import(peer, &message->body->import);
	else if (message->type == FERRY_MESSAGE_EXPORT)
		ferry_import_answered(&peer->route, &message->body->export, message->failure);
	else
		ferry_import_forget(&peer->route, message->body->number);
	return FERRY_OK;
}

static enum ferry_code dispatch(struct ferry_peer *peer, const struct ferry_message *message,
				struct ferry_status *why)
{
	const union ferry_message_body *body = message->body;

	switch (message->type) {
	case FERRY_MESSAGE_INLINE:
	case FERRY_MESSAGE_OFFER:
		return ferry_deliver_announced(peer, message, why);
	case FERRY_MESSAGE_WITHDRAW:
		on_withdraw(peer, message);
		return FERRY_OK;
	case FERRY_MESSAGE_RESULT:
		return on_result(peer, message, why);
	case FERRY_MESSAGE_GRANT:
		return on_grant(peer, &body->grant, why);
	case FERRY_MESSAGE_WRITTEN:
		if (!ferry_inbound_written(&peer->route, body->written.send, body->written.offset))
			return ferry_fail_protocol(why, "it reports a write that was not granted");
		return FERRY_OK;
	case FERRY_MESSAGE_EXPECT:
		return ferry_expectation_add(peer, message, why);
	case FERRY_MESSAGE_RETRACT:
		ferry_expectation_retract(peer, body->number);
		return FERRY_OK;
	case FERRY_MESSAGE_RETRACTED:
		return on_retracted(peer, body->number, why);
	case FERRY_MESSAGE_IMPORT:
	case FERRY_MESSAGE_EXPORT:
	case FERRY_MESSAGE_FORGET:
		return on_local_message(peer, message, why);
	case FERRY_MESSAGE_LAYOUT:
		return on_layout(peer, message, why);
	case FERRY_MESSAGE_ASK_LAYOUT:
		return on_ask_layout(peer, body->number, why);
	case FERRY_MESSAGE_CREDIT:
		return on_credit(peer, body->number, why);
	case FERRY_MESSAGE_ABORT:
		return ferry_step_aborted_by(peer, body->number, message->failure, why);
	case FERRY_MESSAGE_ABORTED:
		ferry_step_abort_answered(peer, body->number);
		return FERRY_OK;
	case FERRY_MESSAGE_FETCH:
		return ferry_reader_add(peer, message, why);
	case FERRY_MESSAGE_UNFETCH:
		ferry_reader_drop(peer, body->number);
		return FERRY_OK;
	case FERRY_MESSAGE_REFUSE:
		ferry_fetch_refused(peer, body->number, message->failure);
		return FERRY_OK;
	case FERRY_MESSAGE_MISFIT:
		on_misfit(peer, message);
		return FERRY_OK;
	case FERRY_MESSAGE_FLUSH:
		ferry_flush_answer(peer);
		return FERRY_OK;
	case FERRY_MESSAGE_FLUSHED:
		return ferry_flush_answered(peer, body->number, why);
	case FERRY_MESSAGE_CHECK:
		on_check(peer, body->number);
		return FERRY_OK;
	case FERRY_MESSAGE_CHECKED:
		ferry_inbound_checked(&peer->route, body->number);
		return FERRY_OK;
	case FERRY_MESSAGE_GOODBYE:
		return ferry_fail_with(why, message->failure);
	default:
		return FERRY_OK;
	}
}

enum ferry_code ferry_protocol_handle(struct ferry_peer *peer, const void *bytes, size_t size,
				      struct ferry_status *why)
{
	struct ferry_message_parts parts;
	struct ferry_message message;
	enum ferry_code code = ferry_message_decode(bytes, size, &message, &parts, why);

	return code ? code : dispatch(peer, &message, why);
}
