// SPDX-License-Identifier: MIT
#include "publish/fetch.h"

#include <inttypes.h>
#include <string.h>

#include "base/tensor.h"

static void destroy_fetch(void *fetch)
{
	ferry_bytes_free(&((struct ferry_fetch *)fetch)->bytes);
	ferry_bytes_free(&((struct ferry_fetch *)fetch)->parcel);
	ferry_bytes_free(&((struct ferry_fetch *)fetch)->unpublished);
	free(((struct ferry_fetch *)fetch)->relay_note);
	ferry_incoming_destroy(fetch);
}

void ferry_fetch_pool_init(struct ferry_op_pool *pool, struct ferry_ops *ops)
{
	ferry_op_pool_init(pool, ops, sizeof(struct ferry_fetch), destroy_fetch);
}

void ferry_fetch_await_answer(struct ferry_fetch *fetch)
{
	fetch->listed = FERRY_FETCH_ASKED;
	ferry_hash_add(&fetch->fetches->asked, &fetch->node,
		       ferry_hash_number(fetch->incoming.op.entry.header.step));
}

static void ask(struct ferry_fetch *fetch)
{
	struct ferry_op *op = &fetch->incoming.op;
	struct ferry_header header = op->entry.header;
	const union ferry_message_body body = { .fetch = fetch->wanted };
	const int64_t shape[] = { fetch->slice.rank, 2 };
	struct ferry_status failure;

	if (ferry_session_make_room(op->session, fetch->parcel_bytes, &failure)) {
		ferry_op_stop(op, &failure);
		return;
	}
	header.tensor = (struct ferry_tensor){ .dtype = { FERRY_DTYPE_INT, 64, 1 },
					       .rank = ARRAY_SIZE(shape),
					       .shape = shape };
	header.bytes = fetch->slice.rank * sizeof(struct ferry_range);
	header.description = 0;
	ferry_session_send_parcel(op->session, fetch->parcel.data, fetch->parcel_bytes);
	ferry_fetch_await_answer(fetch);
	ferry_session_send(op->session, &(struct ferry_message){ FERRY_MESSAGE_FETCH, &body,
								 &header, fetch->slice.ranges });
}

static const struct ferry_shard_hooks *hooks_of(const struct ferry_fetch *fetch)
{
	return fetch->incoming.peer->fetches->publisher->hooks;
}

static void start(struct ferry_op *op)
{
	struct ferry_fetch *fetch = ferry_fetch_of(op);

	if (fetch->assembly)
		hooks_of(fetch)->assemble(fetch);
	else
		ask(fetch);
}

/* The publisher forgets the fetch, which also ends its hold on a version. */
static void unfetch(struct ferry_fetch *fetch)
{
	ferry_session_send_number(&fetch->fetches->peer->session, FERRY_MESSAGE_UNFETCH,
				  fetch->incoming.op.entry.header.step, NULL);
}

static void end_postponement(struct ferry_fetch *fetch)
{
	ferry_bundle_dispose(ferry_header_bundle(&fetch->postponed), fetch->incoming.op.engine);
	fetch->postponed.description = 0;
}

void ferry_fetch_stop(struct ferry_op *op, const struct ferry_status *cause)
{
	struct ferry_fetch *fetch = ferry_fetch_of(op);

	if (fetch->listed == FERRY_FETCH_ASKED)
		unfetch(fetch);
	else if (fetch->listed == FERRY_FETCH_UNSTARTED)
		ferry_refuse_offer(op->session, fetch->offer.send, cause);
	ferry_fetch_unlist(fetch);
	ferry_borrow_end(fetch);
	end_postponement(fetch);
	ferry_incoming_stop(&fetch->incoming, cause);
	if (fetch->assembly)
		hooks_of(fetch)->stop(fetch->assembly);
}

/* An assembly that has begun frees itself. */
static void discard_assembly(struct ferry_op *op)
{
	struct ferry_fetch *fetch = ferry_fetch_of(op);

	if (fetch->assembly)
		hooks_of(fetch)->discard(fetch->assembly);
	fetch->assembly = NULL;
}

static void recycle(struct ferry_op *op)
{
	struct ferry_fetch *fetch = ferry_fetch_of(op);

	discard_assembly(op);
	free(fetch->relay_note);
	fetch->relay_note = NULL;
	fetch->relayed_bytes = fetch->unpublished_count = 0;
	ferry_bytes_free(&fetch->unpublished);
	op->is_composite = false;
	ferry_incoming_recycle(op);
}

static void amend_result(const struct ferry_op *op, struct ferry_result *result)
{
	ferry_incoming_amend_result(op, result);
	result->relayed_bytes = ferry_fetch_of(op)->relayed_bytes;
	result->relay_note = ferry_fetch_of(op)->relay_note;
	result->unpublished = ferry_fetch_of(op)->unpublished.data;
	result->unpublished_count = ferry_fetch_of(op)->unpublished_count;
	if (result->path != FERRY_PATH_BORROWED)
		return;
	result->tensor = ferry_fetch_of(op)->view.tensor;
	ferry_tensor_bytes(&result->tensor, &result->bytes, NULL);
}

void ferry_fetch_prepared(struct ferry_incoming *incoming, const struct ferry_status *failure)
{
	struct ferry_op *op = &incoming->op;
	struct ferry_fetch *fetch = ferry_fetch_of(op);
	struct ferry_status why;

	if (!failure && (ferry_data_check(&op->data, &why) ||
			 ferry_incoming_take(incoming, &fetch->sent, &why) != FERRY_TAKEN))
		failure = &why;
	if (failure)
		ferry_op_stop(op, failure);
	else
		ferry_fetch_unlist(fetch);
}

#define FETCH_OPS                                                                  \
	.op.preposition = " from ", .op.nobody = "a peer", .op.key_noun = "name",  \
	.op.max_key_length = FERRY_MAX_PUBLISHED_NAME_LENGTH, .op.start = start,   \
	.op.stop = ferry_fetch_stop, .op.recycle = recycle, .op.discard = recycle, \
	.op.finish = discard_assembly,                                             \
	.op.waits_for = " before the peer had such a version to give",             \
	.op.amend_result = amend_result, .prepared = ferry_fetch_prepared

static const struct ferry_incoming_kind fetch_kind = { FETCH_OPS, .op.verb = "fetching",
						       .op.flags = FERRY_OP_PARTIAL };
static const struct ferry_incoming_kind borrow_kind = { FETCH_OPS, .op.verb = "borrowing" };

static enum ferry_code keep_answer(struct ferry_fetch *fetch, const struct ferry_sent *sent,
				   struct ferry_status *why)
{
	fetch->sent = *sent;
	fetch->sent.header = &fetch->incoming.op.entry.header;
	if (sent->offer) {
		fetch->offer = *sent->offer;
		fetch->sent.offer = &fetch->offer;
		fetch->listed = FERRY_FETCH_UNSTARTED;
		ferry_hash_add(&fetch->fetches->unstarted, &fetch->node,
			       ferry_hash_number(sent->offer->send));
		return FERRY_OK;
	}
	if (!ferry_bytes_fit(&fetch->bytes, sent->header->bytes))
		return ferry_fail_no_memory(why, "a small tensor");
	fetch->sent.bytes = memcpy(fetch->bytes.data, sent->bytes, sent->header->bytes);
	fetch->sent.so_far.copies++;
	return FERRY_OK;
}

static enum ferry_code postpone(struct ferry_fetch *fetch, const struct ferry_sent *sent,
				struct ferry_status *why)
{
	const struct ferry_header *own = &fetch->incoming.op.entry.header;

	if (!sent->offer || !sent->header->description || sent->header->bytes != own->bytes)
		return ferry_fail(why, FERRY_DATA_LOSS,
				  "the peer writes something else than its ranges");
	fetch->postponed = *own;
	fetch->postponed.description = sent->header->description;
	fetch->postponed.members = sent->header->members;
	ferry_bundle_get(sent->header->members.bundle);
	return keep_answer(fetch, sent, why);
}

void ferry_fetch_resume(struct ferry_fetch *fetch)
{
	struct ferry_op *op = &fetch->incoming.op;
	struct ferry_header header = fetch->postponed;
	struct ferry_sent sent = fetch->sent;
	enum ferry_take taken = FERRY_REFUSED;
	struct ferry_status why;

	fetch->waits_for_stream = false;
	if (!header.description)
		return;
	fetch->postponed.description = 0;
	sent.header = &header;
	ferry_op_hold(op);
	if (!ferry_data_check(&op->data, &why))
		taken = ferry_incoming_take(&fetch->incoming, &sent, &why);
	if (taken == FERRY_TAKEN)
		ferry_fetch_unlist(fetch);
	else if (taken == FERRY_REFUSED)
		ferry_op_stop(op, &why);
	ferry_bundle_dispose(header.members.bundle, op->engine);
	ferry_op_unhold(op);
}

static enum ferry_code take_answer(struct ferry_fetch *fetch, const struct ferry_sent *sent,
				   struct ferry_status *why)
{
	struct ferry_op *op = &fetch->incoming.op;
	const struct ferry_wire_fetch *wanted = &fetch->wanted;
	uint64_t version = sent->header->version;
	enum ferry_take taken;

	if (version < wanted->version ||
	    (version > wanted->version && ferry_fetch_is_exact(wanted)))
		return ferry_fail(why, FERRY_DATA_LOSS, "the peer answers with version %" PRIu64,
				  version);
	op->entry.header.version = version;
	if (fetch->waits_for_stream)
		return postpone(fetch, sent, why);
	if (op->kind == &borrow_kind.op && sent->offer && sent->offer->flags & FERRY_OFFER_LENT &&
	    !sent->header->description)
		return ferry_borrow_begin(fetch, sent, why) ?: keep_answer(fetch, sent, why);
	/* A transfer checks each member as its turn comes. */
	if (!sent->offer && ferry_data_check(&op->data, why))
		return why->code;
	taken = ferry_incoming_take(&fetch->incoming, sent, why);
	if (taken == FERRY_PREPARING)
		return keep_answer(fetch, sent, why);
	return taken == FERRY_TAKEN ? FERRY_OK : why->code;
}

static struct ferry_fetch *take_listed(struct ferry_hash *table, uint64_t number)
{
	struct ferry_fetch *fetch = ferry_hash_find_number(table, number, struct ferry_fetch, node);

	if (fetch)
		ferry_fetch_unlist(fetch);
	return fetch;
}

enum ferry_code ferry_fetch_answered(struct ferry_fetches *fetches,
				     const struct ferry_message *message, struct ferry_status *why)
{
	static const struct ferry_status ended = { FERRY_CANCELLED,
						   .message = "the fetch has ended" };
	struct ferry_session *session = &fetches->peer->session;
	const struct ferry_sent sent = ferry_sent_of(session, message);
	enum ferry_code code = ferry_sent_check(fetches->peer, &sent, why);
	struct ferry_status failure;
	struct ferry_fetch *fetch;

	if (code)
		return code;
	if (sent.offer && sent.offer->early_grant)
		return ferry_fail_protocol(
			why, "it uses an early grant that was not made for this send");
	fetch = take_listed(&fetches->asked, sent.header->step);
	code = fetch ? take_answer(fetch, &sent, &failure) : FERRY_CANCELLED;
	if (!fetch && fetches->write_refusal && fetches->refused_write == sent.header->step)
		ferry_cause_tell(fetches->write_refusal, &failure);
	else if (!fetch)
		failure = ended;
	if (code && fetch)
		ferry_op_stop(&fetch->incoming.op, &failure);
	if (code && sent.offer)
		ferry_refuse_offer(session, sent.offer->send, &failure);
	ferry_count_announcement(session, ferry_sent_cost(&sent), false);
	return FERRY_OK;
}

static bool can_be_assembled(const struct ferry_fetch *fetch)
{
	const struct ferry_incoming *incoming = &fetch->incoming;
	const struct ferry_bundle *posted = incoming->reception.posted;

	return (incoming->allocates || (posted && !posted->parent)) && !incoming->op.data.store &&
	       !fetch->slice.rank && !(fetch->wanted.flags & FERRY_SELECT_BLOCKS);
}

static void stop_listed(struct ferry_hash *table, const struct ferry_message *message)
{
	struct ferry_fetch *fetch = take_listed(table, message->body->number);

	if (fetch)
		ferry_op_stop(&fetch->incoming.op, message->failure);
}

void ferry_fetch_sharded(struct ferry_fetches *fetches, uint64_t number)
{
	static const struct ferry_status refusal = {
		FERRY_INVALID_ARGUMENT,
		.message = "it is published in shards, which only a fetch of a whole bundle takes"
	};
	struct ferry_fetch *fetch = take_listed(&fetches->asked, number);

	if (fetch && fetch->incoming.op.kind == &fetch_kind.op && !fetch->wanted.query &&
	    can_be_assembled(fetch))
		hooks_of(fetch)->assemble(fetch);
	else if (fetch)
		ferry_op_stop(&fetch->incoming.op, &refusal);
}

void ferry_fetch_refused(struct ferry_fetches *fetches, const struct ferry_message *message)
{
	stop_listed(&fetches->asked, message);
}

void ferry_fetch_withdrawn(struct ferry_fetches *fetches, const struct ferry_message *message)
{
	stop_listed(&fetches->unstarted, message);
}

static enum ferry_code check_borrow(const struct ferry_request *request, struct ferry_status *why)
{
	const struct ferry_op_options *options = request->options;

	if (options->path || !ferry_device_is_host(options->device) || options->allocator ||
	    options->blocks || options->stream || options->bundle)
		return ferry_fail(
			why, FERRY_INVALID_ARGUMENT,
			"a borrow takes no path, device, allocator, blocks, stream or bundle");
	if (!ferry_session_can(request->session, FERRY_LINK_MAPS_PEER))
		return ferry_fail(
			why, FERRY_FAILED_PRECONDITION,
			"borrowing needs shared memory, and the peer is connected over %s",
			ferry_transport_name(request->session->transport));
	return FERRY_OK;
}

enum ferry_code ferry_fetch_begin(struct ferry_fetch *fetch, const struct ferry_request *request,
				  uint64_t number, struct ferry_status *why)
{
	struct ferry_peer *peer = fetch->incoming.peer;
	struct ferry_op *op = &fetch->incoming.op;
	enum ferry_code code;

	op->entry.header.step = number ?: ++peer->fetches->last_number;
	code = ferry_peer_admit(peer, false, why) ?:
						    ferry_op_begin(op, request, &peer->receives, why);
	if (code)
		return code;
	op->has_parts = true;
	fetch->fetches = peer->fetches;
	fetch->waits_for_stream = false;
	ferry_list_init(&fetch->in_borrowing);
	ferry_list_append(&peer->fetches->ops, &op->in_scope);
	if (ferry_op_take_turn(op, NULL))
		op->kind->start(op);
	return FERRY_OK;
}

/* What a call has besides its request. */
struct call {
	const struct ferry_selection *selection;
	const struct ferry_question *question; /* of a query */
	struct ferry_assembly *assembly; /* NULL once its fetch has it */
};

static enum ferry_code read_call(struct ferry_fetch *fetch, const struct ferry_request *request,
				 struct call *call, struct ferry_status *why)
{
	const struct ferry_question *question = call->question;
	enum ferry_code code = ferry_fetch_select(fetch, call->selection, why);
	bool borrows = request->kind == &borrow_kind.op;

	fetch->assembly = call->assembly;
	call->assembly = NULL;
	fetch->wanted.path = borrows ? FERRY_PATH_BORROWED : fetch->incoming.op.data.demand;
	if (code || borrows)
		return code ?: check_borrow(request, why);
	if (fetch->assembly && !can_be_assembled(fetch))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "it takes a bundle or no destination, and no slice or blocks");
	if (!question)
		return FERRY_OK;
	if (!ferry_bytes_fit(&fetch->parcel, question->request_bytes))
		return ferry_fail_no_memory(why, "a request");
	memcpy(fetch->parcel.data, question->request, question->request_bytes);
	fetch->parcel_bytes = question->request_bytes;
	fetch->wanted.query = question->flags | FERRY_QUERY_ASKS;
	fetch->wanted.kept = question->kept;
	return FERRY_OK;
}

static enum ferry_code post(const struct ferry_incoming_kind *kind, struct ferry_peer *peer,
			    const char *name, struct call *call, const struct ferry_tensor *into,
			    const struct ferry_op_options *options, struct ferry_op **handle,
			    struct ferry_status *why)
{
	struct ferry_request request;
	struct ferry_fetch *fetch;
	struct ferry_op_options room;
	struct ferry_op *op;
	enum ferry_code code;

	if (unlikely(!peer))
		return ferry_request_refuse(&kind->op, name, "peer", why);
	request = (struct ferry_request){ &kind->op,	  &peer->fetches->publisher->fetches,
					  &peer->session, name,
					  into,		  options,
					  handle };
	code = ferry_request_enter(&request, &room, &op, why);
	if (code)
		return code;
	fetch = ferry_fetch_of(op);
	op->data.fetched = true;
	ferry_incoming_init(&fetch->incoming, peer, &request);
	code = read_call(fetch, &request, call, why);
	code = code ?: ferry_incoming_prepare(op, peer, peer->stores_to_gpu, why);
	return ferry_request_leave(&request, op, code ?: ferry_fetch_begin(fetch, &request, 0, why),
				   why);
}

enum ferry_code ferry_fetch(struct ferry_peer *peer, const char *name,
			    const struct ferry_selection *selection,
			    const struct ferry_tensor *into, const struct ferry_op_options *options,
			    struct ferry_op **op, struct ferry_status *why)
{
	return post(&fetch_kind, peer, name, &(struct call){ selection }, into, options, op, why);
}

enum ferry_code ferry_borrow(struct ferry_peer *peer, const char *name,
			     const struct ferry_selection *selection,
			     const struct ferry_op_options *options, struct ferry_op **op,
			     struct ferry_status *why)
{
	return post(&borrow_kind, peer, name, &(struct call){ selection }, NULL, options, op, why);
}

enum ferry_code ferry_query_post(struct ferry_peer *peer, const char *name,
				 const struct ferry_selection *selection,
				 const struct ferry_question *question,
				 const struct ferry_op_options *options, struct ferry_op **op,
				 struct ferry_status *why)
{
	return post(&fetch_kind, peer, name, &(struct call){ selection, question }, NULL, options,
		    op, why);
}

enum ferry_code ferry_fetch_assembled(struct ferry_peer *peer, const char *name,
				      const struct ferry_selection *selection,
				      struct ferry_assembly *assembly,
				      const struct ferry_op_options *options, struct ferry_op **op,
				      struct ferry_status *why)
{
	struct call call = { selection, .assembly = assembly };
	enum ferry_code code = post(&fetch_kind, peer, name, &call, NULL, options, op, why);

	if (call.assembly)
		peer->fetches->publisher->hooks->discard(assembly);
	return code;
}

void ferry_query_let_go(struct ferry_peer *peer, uint64_t number)
{
	ferry_engine_lock(peer->session.engine);
	ferry_session_send_number(&peer->session, FERRY_MESSAGE_UNFETCH, number, NULL);
	ferry_engine_unlock(peer->session.engine);
}
