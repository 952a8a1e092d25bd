// SPDX-License-Identifier: MIT
#include "peer/outgoing.h"

#include "base/log.h"

static struct ferry_outgoing *outgoing_of(struct ferry_op *op)
{
	return container_of(op, struct ferry_outgoing, op);
}

__out_of_line const char *ferry_inline_obstacle_of_rare(const struct ferry_session *session,
							const struct ferry_op *op, uint32_t flags)
{
	const struct ferry_bundle *bundle = ferry_header_bundle(&op->entry.header);

	if (flags & FERRY_OP_CONFIRM)
		return "the send is to be confirmed";
	/* Its receiver may have to hold the description too. */
	return bundle && bundle->weight > session->inline_limit ?
		       "the bundle has too many members, or too much metadata" :
		       NULL;
}

static void leave_backlog(struct ferry_backlog_waiter *waiter)
{
	struct ferry_op *op = &container_of(waiter, struct ferry_outgoing, in_backlog)->op;

	ferry_op_finish(op, NULL);
	ferry_op_unhold(op);
}

/* Its buffer is free already. Holding the completion back paces a sender that is ahead. */
static void await_backlog(struct ferry_outgoing *outgoing)
{
	struct ferry_backlog *backlog = &outgoing->peer->session.backlog;

	outgoing->stage = FERRY_OUTGOING_IN_BACKLOG;
	outgoing->in_backlog.number = backlog->entered;
	outgoing->in_backlog.left = leave_backlog;
	/* A message that the link's failure has dropped never leaves. */
	if (ferry_session_is_open(&outgoing->peer->session))
		ferry_list_append(&backlog->waiters, &outgoing->in_backlog.link);
	else
		ferry_list_init(&outgoing->in_backlog.link);
	ferry_op_move(&outgoing->op);
	ferry_op_hold(&outgoing->op);
}

static __always_inline void encode_inline(struct ferry_op *op, char *to, unsigned int copies)
{
	to = ferry_entry_encode_inline(&op->entry, to);
	if (likely(op->data.bytes)) {
		ferry_data_pack(&op->data, to);
		op->outcome.copies = copies;
	}
}

static __always_inline void count_inline(struct ferry_peer *peer, const struct ferry_op *op,
					 size_t cost)
{
	struct ferry_session *session = &peer->session;

	session->credit -= cost;
	session->last_inline = ++session->announced;
	if (unlikely(ferry_list_empty(&peer->in_unconfirmed)))
		ferry_list_append(peer->unconfirmed, &peer->in_unconfirmed);
	if (ferry_session_can(session, FERRY_LINK_REMOTE_WRITE))
		ferry_early_grant_take(peer, &op->entry.header, 0, NULL);
}

static __out_of_line void send_through_backlog(struct ferry_outgoing *outgoing, size_t size,
					       size_t cost)
{
	struct ferry_session *session = &outgoing->peer->session;
	char *room = ferry_session_extend_backlog(session, size);

	if (room)
		encode_inline(&outgoing->op, room, session->inline_copies + 1);
	count_inline(outgoing->peer, &outgoing->op, cost);
	await_backlog(outgoing);
}

static __always_inline void send_inline(struct ferry_outgoing *outgoing, size_t size, size_t cost)
{
	struct ferry_peer *peer = outgoing->peer;
	struct ferry_session *session = &peer->session;
	char *room = ferry_session_reserve(session, size);

	if (unlikely(!room)) {
		send_through_backlog(outgoing, size, cost);
		return;
	}
	encode_inline(&outgoing->op, room, session->inline_copies);
	ferry_session_commit(session, size);
	count_inline(peer, &outgoing->op, cost);
	ferry_op_succeed(&outgoing->op);
}

static void end_transfer(struct ferry_outbound *outbound, const struct ferry_status *failure)
{
	struct ferry_op *op = &container_of(outbound, struct ferry_outgoing, outbound)->op;

	op->outcome = outbound->outcome;
	ferry_op_finish(op, failure);
	ferry_op_unhold(op);
}

static enum ferry_code describe(struct ferry_outgoing *outgoing, struct ferry_status *why)
{
	struct ferry_op *op = &outgoing->op;

	if (!op->data.members)
		return FERRY_OK;
	return ferry_describe(&outgoing->peer->transfers.descriptions, &op->data, false,
			      &op->entry.header.description, why);
}

static enum ferry_code send_offer(struct ferry_outgoing *outgoing, struct ferry_status *why)
{
	struct ferry_peer *peer = outgoing->peer;
	struct ferry_op *op = &outgoing->op;
	struct ferry_grant grant = { .bytes = op->data.bytes };
	union ferry_message_body body;
	enum ferry_code code;

	outgoing->outbound.done = end_transfer;
	code = describe(outgoing, why) ?:
		       ferry_outbound_start(&outgoing->outbound, &peer->transfers, &op->data,
					    &body.offer, why);
	if (code)
		return code;
	outgoing->stage = FERRY_OUTGOING_OFFERED;
	ferry_op_move(op);
	ferry_op_hold(op);
	peer->session.announced++;
	if (outgoing->lends)
		body.offer.flags |= FERRY_OFFER_LENT;
	if (ferry_session_can(&peer->session, FERRY_LINK_REMOTE_WRITE))
		body.offer.early_grant = ferry_early_grant_take(
			peer, &op->entry.header, op->data.members ? 0 : ferry_data_paths(&op->data),
			&grant.window);
	ferry_session_send(&peer->session, &(struct ferry_message){ FERRY_MESSAGE_OFFER, &body,
								    &op->entry.header });
	grant.from.send = body.offer.send;
	if (body.offer.early_grant)
		ferry_outbound_serve(&outgoing->outbound, &grant);
	return FERRY_OK;
}

/* A small tensor can do without whatever only blocking would give it. */
static enum ferry_code prepare_for_lack_of_credit(struct ferry_outgoing *outgoing,
						  struct ferry_status *why)
{
	struct ferry_data *data = &outgoing->op.data;
	bool whole;

	if (!data->bytes)
		return FERRY_OK;
	return ferry_check_not_inline(data, "the receiver holds as much as its credit allows", why) ?:
		       ferry_transfers_prepare_now(&outgoing->peer->transfers, data, false, &whole,
						   why);
}

/* Apart, so that an inline send sets up no frame for it. */
static __out_of_line void offer_or_fail(struct ferry_outgoing *outgoing)
{
	struct ferry_status why;

	if (ferry_data_check(&outgoing->op.data, &why) ||
	    ferry_session_make_room(&outgoing->peer->session, 0, &why) ||
	    (outgoing->fits_inline && prepare_for_lack_of_credit(outgoing, &why)) ||
	    send_offer(outgoing, &why))
		ferry_op_stop(&outgoing->op, &why);
}

static __always_inline bool can_go_inline(struct ferry_outgoing *outgoing, size_t cost)
{
	struct ferry_session *session = &outgoing->peer->session;

	return outgoing->fits_inline && session->credit >= cost &&
	       !ferry_data_check(&outgoing->op.data, NULL) &&
	       !ferry_session_make_room(session, 0, NULL);
}

static __out_of_line void announce_bundle(struct ferry_outgoing *outgoing, size_t size)
{
	size_t cost = ferry_header_cost(&outgoing->op.entry.header);

	if (can_go_inline(outgoing, cost) && !describe(outgoing, NULL))
		send_inline(outgoing, size, cost);
	else
		offer_or_fail(outgoing);
}

__always_inline void ferry_outgoing_announce(struct ferry_op *op)
{
	struct ferry_outgoing *outgoing = outgoing_of(op);
	size_t size = ferry_entry_inline_size(&op->entry);

	if (unlikely(op->data.members))
		announce_bundle(outgoing, size);
	else if (likely(can_go_inline(outgoing, ferry_credit_cost(size))))
		send_inline(outgoing, size, ferry_credit_cost(size));
	else
		offer_or_fail(outgoing);
}

static void prepare(struct ferry_offload *offload)
{
	struct ferry_op *op = container_of(offload, struct ferry_op, offload);
	struct ferry_status why;

	if (ferry_transfers_prepare(&outgoing_of(op)->peer->transfers, &op->data, false, &why))
		outgoing_of(op)->unprepared = ferry_cause_keep(&why);
}

static void finish_preparing(struct ferry_offload *offload)
{
	struct ferry_op *op = container_of(offload, struct ferry_op, offload);
	struct ferry_outgoing *outgoing = outgoing_of(op);
	struct ferry_status why;

	if (outgoing->unprepared) {
		ferry_cause_tell(outgoing->unprepared, &why);
		ferry_cause_free(outgoing->unprepared);
		outgoing->unprepared = NULL;
		ferry_op_stop(op, &why);
	} else if (!ferry_op_is_ending(op)) {
		ferry_outgoing_announce(op);
	}
	ferry_op_unhold(op);
}

void ferry_outgoing_prepare_and_announce(struct ferry_op *op)
{
	struct ferry_outgoing *outgoing = outgoing_of(op);
	enum ferry_code code = FERRY_OK;
	struct ferry_status why;
	bool whole = true;

	if (!outgoing->fits_inline)
		code = ferry_transfers_prepare_now(&outgoing->peer->transfers, &op->data, false,
						   &whole, &why);
	if (!whole)
		ferry_op_prepare(op, prepare, finish_preparing);
	else if (code)
		ferry_op_stop(op, &why);
	else
		ferry_outgoing_announce(op);
}

void ferry_outgoing_stop(struct ferry_op *op, const struct ferry_status *cause)
{
	struct ferry_outgoing *outgoing = outgoing_of(op);
	struct ferry_session *session = &outgoing->peer->session;

	if (outgoing->stage == FERRY_OUTGOING_OFFERED)
		ferry_outbound_stop(&outgoing->outbound, cause);
	if (outgoing->stage != FERRY_OUTGOING_IN_BACKLOG)
		return;
	ferry_list_remove(&outgoing->in_backlog.link);
	/* Its message leaves all the same, unless the link is cut. */
	if (ferry_session_is_open(session) && !session->link->ending)
		ferry_op_finish(op, NULL);
	ferry_op_unhold(op);
}

void ferry_outgoing_misfit(struct ferry_peer *peer, uint64_t send,
			   const struct ferry_status *misfit)
{
	struct ferry_outbound *outbound = ferry_outbound_find(&peer->transfers, send);
	struct ferry_op *op =
		outbound ? &container_of(outbound, struct ferry_outgoing, outbound)->op : NULL;

	ferry_log(FERRY_LOG_ERROR, "%s; it stays for the next receive", misfit->message);
	if (op && !op->misfit) {
		op->misfit = ferry_cause_keep(misfit);
		op->has_parts = true;
	}
}
