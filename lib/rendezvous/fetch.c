// SPDX-License-Identifier: MIT
#include "rendezvous/fetch.h"

#include <ferry/publish.h>
#include <inttypes.h>

#include "base/options.h"
#include "base/tensor.h"
#include "rendezvous/op.h"

void ferry_fetch_start(struct ferry_op *op)
{
	struct ferry_fetch *fetch = op->fetch;
	struct ferry_label label = op->entry.label;
	union ferry_message_body body = { .fetch = fetch->wanted };
	const int64_t shape[] = { fetch->slice.rank, 2 };
	struct ferry_status failure;

	if (ferry_peer_make_room(op->peer, NULL, &failure)) {
		ferry_op_stop(op, &failure);
		return;
	}
	label.tensor = (struct ferry_tensor){ .dtype = { FERRY_DTYPE_INT, 64, 1 },
					      .rank = ARRAY_SIZE(shape),
					      .shape = shape };
	label.bytes = fetch->slice.rank * sizeof(struct ferry_range);
	fetch->asked = true;
	ferry_hash_add(&op->peer->receiving.fetches, &fetch->by_number,
		       ferry_hash_number(label.step));
	ferry_peer_send(op->peer, &(struct ferry_message){ FERRY_MESSAGE_FETCH, &body, &label,
							   fetch->slice.ranges });
}

static struct ferry_op *take_asked(struct ferry_peer *peer, uint64_t number)
{
	struct ferry_fetch *fetch = ferry_hash_find_number(&peer->receiving.fetches, number,
							   struct ferry_fetch, by_number);

	if (!fetch)
		return NULL;
	ferry_hash_remove(&peer->receiving.fetches, &fetch->by_number);
	fetch->asked = false;
	return fetch->op;
}

static bool take_answer(struct ferry_op *op, const struct ferry_sent *sent)
{
	op->entry.label.version = sent->label->version;
	if (op->role == FERRY_ROLE_BORROW && sent->offer && sent->offer->flags & FERRY_OFFER_LENT)
		return ferry_borrow_begin(op, sent->label, sent->offer);
	return ferry_recv_match(op, sent, NULL);
}

void ferry_fetch_answered(struct ferry_peer *peer, const struct ferry_sent *sent)
{
	static const struct ferry_status ended = { FERRY_CANCELLED,
						   .message = "the fetch has ended" };
	struct ferry_op *op = take_asked(peer, sent->label->step);

	if (!(op && take_answer(op, sent)) && sent->offer)
		ferry_send_result(peer, sent->offer->send, NULL, &ended);
}

void ferry_fetch_refused(struct ferry_peer *peer, uint64_t number,
			 const struct ferry_status *failure)
{
	struct ferry_op *op = take_asked(peer, number);

	if (op)
		ferry_op_stop(op, failure);
}

void ferry_fetch_end(struct ferry_op *op)
{
	uint64_t number = op->entry.label.step;
	bool holds = op->fetch && op->fetch->wanted.flags & FERRY_SELECT_HOLD;

	if (op->role == FERRY_ROLE_BORROW && op->fetch)
		ferry_borrow_end(op);
	if (take_asked(op->peer, number) || (holds && op->failure)) {
		ferry_peer_send_number(op->peer, FERRY_MESSAGE_UNFETCH, number, NULL);
	} else if (holds) {
		op->fetch->keeper = op->peer;
		op->peer->pins++;
	}
}

void ferry_fetch_unhold(struct ferry_op *op)
{
	struct ferry_peer *keeper = op->fetch ? op->fetch->keeper : NULL;

	if (!keeper)
		return;
	op->fetch->keeper = NULL;
	ferry_peer_send_number(keeper, FERRY_MESSAGE_UNFETCH, op->entry.label.step, NULL);
	ferry_peer_transmit(keeper);
	ferry_node_rouse(op->node);
	ferry_peer_unpin(keeper);
}

static enum ferry_code check_selection(const struct ferry_selection *selection,
				       struct ferry_status *why)
{
	if (selection->flags & ~(FERRY_SELECT_WAIT | FERRY_SELECT_OR_NEWER | FERRY_SELECT_HOLD))
		return ferry_fail(why, FERRY_UNIMPLEMENTED, "unknown selection flags %#x",
				  selection->flags);
	if (selection->rank > FERRY_MAX_RANK)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "the slice has %u dimensions, and the limit is %d",
				  selection->rank, FERRY_MAX_RANK);
	if (selection->rank && (!selection->start || !selection->length))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "the slice has rank %u, and no start or no length",
				  selection->rank);
	for (uint32_t i = 0; i < selection->rank; i++)
		if (selection->start[i] < 0 || selection->length[i] < -1)
			return ferry_fail(why, FERRY_INVALID_ARGUMENT,
					  "the slice takes %" PRId64 " from %" PRId64
					  " in dimension %u",
					  selection->length[i], selection->start[i], i);
	return FERRY_OK;
}

static enum ferry_code check_borrow(const struct ferry_request *request, struct ferry_status *why)
{
	const struct ferry_op_options *options = &request->options;

	if (options->path || !ferry_device_is_host(options->device) || options->allocator ||
	    options->blocks || options->stream)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "a borrow takes no path, device, allocator, blocks or stream");
	if (request->peer->transport != FERRY_TRANSPORT_SHM)
		return ferry_fail(
			why, FERRY_FAILED_PRECONDITION,
			"borrowing needs shared memory, and the peer is connected over %s",
			ferry_transport_name(request->peer->transport));
	return FERRY_OK;
}

static void start(struct ferry_op *op, struct ferry_request *request,
		  const struct ferry_selection *selection)
{
	struct ferry_fetch *fetch = op->fetch ?: calloc(1, sizeof(*fetch));
	struct ferry_status failure;

	op->entry.label.step = ++op->peer->receiving.last_fetch;
	if (!fetch) {
		ferry_fail_no_memory(&failure, "a fetch");
		ferry_op_stop(op, &failure);
		return;
	}
	op->fetch = fetch;
	fetch->op = op;
	fetch->wanted =
		(struct ferry_wire_fetch){ selection->version, selection->flags,
					   op->role == FERRY_ROLE_BORROW ? FERRY_PATH_BORROWED :
									   op->options.path };
	fetch->slice.rank = selection->rank;
	for (uint32_t i = 0; i < selection->rank; i++)
		fetch->slice.ranges[i] =
			(struct ferry_range){ selection->start[i], selection->length[i] };
	if (!ferry_gate_enter(op, request))
		ferry_fetch_start(op);
}

static enum ferry_code post(enum ferry_role role, struct ferry_peer *peer, const char *name,
			    const struct ferry_selection *given, const struct ferry_tensor *into,
			    const struct ferry_op_options *options, struct ferry_op **handle,
			    struct ferry_status *why)
{
	struct ferry_selection selection;
	struct ferry_request request;
	enum ferry_code code;
	struct ferry_op *op;

	ferry_request_init(&request, NULL, peer, role, false);
	code = ferry_request_read(&request, name, into, options, handle, why);
	if (!code)
		code = ferry_options_read(&selection, sizeof(selection), given, "ferry_selection",
					  why);
	if (!code)
		code = check_selection(&selection, why);
	if (!code && role == FERRY_ROLE_BORROW)
		code = check_borrow(&request, why);
	request.end.fetched = true;
	if (!code && request.end.bytes)
		code = ferry_end_prepare(&request.peer->route, &request.end, true, why);
	if (code)
		return ferry_request_fail(&request, code, why);
	ferry_node_lock(request.node);
	code = ferry_op_begin(&request, &op, handle, why);
	if (!code) {
		start(op, &request, &selection);
		ferry_peer_settle(peer);
	}
	ferry_node_unlock(request.node);
	if (unlikely(request.gate) && !code)
		ferry_gate_discard(&request);
	return code ? ferry_request_fail(&request, code, why) : FERRY_OK;
}

enum ferry_code ferry_fetch(struct ferry_peer *peer, const char *name,
			    const struct ferry_selection *selection,
			    const struct ferry_tensor *into, const struct ferry_op_options *options,
			    struct ferry_op **op, struct ferry_status *why)
{
	return post(FERRY_ROLE_FETCH, peer, name, selection, into, options, op, why);
}

enum ferry_code ferry_borrow(struct ferry_peer *peer, const char *name,
			     const struct ferry_selection *selection,
			     const struct ferry_op_options *options, struct ferry_op **op,
			     struct ferry_status *why)
{
	return post(FERRY_ROLE_BORROW, peer, name, selection, NULL, options, op, why);
}
