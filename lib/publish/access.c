// SPDX-License-Identifier: MIT
/* Reads and writes, at the end that asks for them. */
#include "publish/access.h"

#include <string.h>

#include "base/options.h"

struct write {
	struct ferry_outgoing outgoing;
	struct ferry_access_state access;
	bool has_asked;
};

/* A call, once its arguments have been read. */
struct call {
	struct ferry_ranges given;
	struct ferry_op_options options;
	struct ferry_byte_range *ranges; /* the remote ones */
	struct ferry_bundle *local; /* has the others as its members */
};

static const struct ferry_op_kind notification_kind = {
	.verb = "notifying",
	.preposition = " to ",
	.key_noun = "notification's key",
	.max_key_length = FERRY_MAX_KEY_LENGTH,
	.sends = true,
	.start = ferry_outgoing_announce,
	.stop = ferry_outgoing_stop,
};

/* It is made in advance, so that nothing can keep a success from being told. */
static enum ferry_code make_notification(struct ferry_peer *peer, const struct call *call,
					 struct ferry_access_state *access,
					 struct ferry_status *why)
{
	const struct ferry_tensor empty = { .dtype = { FERRY_DTYPE_UINT, 8, 1 },
					    1,
					    (int64_t[]){ 0 } };
	const struct ferry_op_options options = { sizeof(options), .note = call->options.note,
						  .note_bytes = call->options.note_bytes };
	const struct ferry_request request = { &notification_kind,
					       &peer->fetches->publisher->answers,
					       &peer->session,
					       call->given.notify,
					       &empty,
					       &options };

	if (call->given.notify)
		return ferry_request_read(&request, &access->notification, why);
	return options.note_bytes ? ferry_fail(why, FERRY_INVALID_ARGUMENT,
					       "it has a note, and no key to notify") :
				    FERRY_OK;
}

static void end_access(struct ferry_access_state *access)
{
	if (access->notification)
		ferry_op_discard(access->notification);
	free(access->ranges);
	*access = (struct ferry_access_state){ 0 };
}

static void notify(struct ferry_access_state *access, struct ferry_peer *peer)
{
	const struct ferry_op_options options = { sizeof(options) };
	const struct ferry_request request = { &notification_kind, .session = &peer->session,
					       .options = &options };
	struct ferry_op *op = access->notification;
	uint32_t uncounted = 0;

	if (!op || peer->session.lost || peer->session.leaving)
		return;
	access->notification = NULL;
	/* The limit on what is pending was kept by the operation that it follows. */
	ferry_op_begin(op, &request, &uncounted, NULL);
	op->pending = &peer->sends;
	peer->sends++;
	ferry_header_hash(&op->entry.header);
	ferry_outgoing_init(container_of(op, struct ferry_outgoing, op), peer, true);
	ferry_list_append(&peer->fetches->ops, &op->in_scope);
	if (ferry_op_take_turn(op, NULL))
		ferry_outgoing_announce(op);
}

/* Returns false if the operation has failed instead. */
static bool ask(struct ferry_op *op, struct ferry_access_state *access,
		enum ferry_message_type type)
{
	size_t size = access->asked.range_count * sizeof(*access->ranges);
	union ferry_message_body body = { .access = access->asked };
	struct ferry_status failure;

	if (ferry_session_make_room(op->session, size, &failure)) {
		ferry_op_stop(op, &failure);
		return false;
	}
	body.access.number = op->entry.header.step;
	ferry_session_send_parcel(op->session, access->ranges, size);
	ferry_session_send(op->session, &(struct ferry_message){ type, &body });
	return true;
}

static void start_read(struct ferry_op *op)
{
	if (ask(op, &ferry_fetch_of(op)->access, FERRY_MESSAGE_READ))
		ferry_fetch_await_answer(ferry_fetch_of(op));
}

static void finish_read(struct ferry_op *op)
{
	struct ferry_fetch *fetch = ferry_fetch_of(op);

	if (!op->failure)
		notify(&fetch->access, fetch->incoming.peer);
	end_access(&fetch->access);
}

static void discard_read(struct ferry_op *op)
{
	end_access(&ferry_fetch_of(op)->access);
	ferry_incoming_recycle(op);
}

static const struct ferry_incoming_kind read_kind = {
	.op.verb = "reading",
	.op.preposition = " from ",
	.op.nobody = "a peer",
	.op.key_noun = "token",
	.op.max_key_length = FERRY_MAX_KEY_LENGTH,
	.op.start = start_read,
	.op.stop = ferry_fetch_stop,
	.op.finish = finish_read,
	.op.recycle = ferry_incoming_recycle,
	.op.discard = discard_read,
	.prepared = ferry_fetch_prepared,
};

static struct write *write_of(struct ferry_op *op)
{
	return container_of(op, struct write, outgoing.op);
}

void ferry_write_pool_init(struct ferry_op_pool *pool, struct ferry_ops *ops)
{
	ferry_op_pool_init(pool, ops, sizeof(struct write), ferry_op_destroy);
}

static void start_write(struct ferry_op *op)
{
	struct write *write = write_of(op);

	if (!ask(op, &write->access, FERRY_MESSAGE_WRITE))
		return;
	write->has_asked = true;
	ferry_outgoing_announce(op);
}

static void finish_write(struct ferry_op *op)
{
	struct write *write = write_of(op);
	struct ferry_status failure;

	if (!op->failure) {
		notify(&write->access, write->outgoing.peer);
	} else if (write->has_asked && write->outgoing.stage != FERRY_OUTGOING_OFFERED) {
		ferry_cause_tell(op->failure, &failure);
		ferry_session_send_number(op->session, FERRY_MESSAGE_REFUSE, op->entry.header.step,
					  &failure);
	}
	write->has_asked = false;
	end_access(&write->access);
}

static void discard_write(struct ferry_op *op)
{
	end_access(&write_of(op)->access);
}

static const struct ferry_op_kind write_kind = {
	.verb = "writing",
	.preposition = " to ",
	.nobody = "a peer",
	.key_noun = "token",
	.max_key_length = FERRY_MAX_KEY_LENGTH,
	.sends = true,
	.start = start_write,
	.stop = ferry_outgoing_stop,
	.finish = finish_write,
	.discard = discard_write,
};

enum ferry_code ferry_access_memory(const struct ferry_tensor *tensor, struct ferry_bundle *given,
				    uint64_t flags, struct ferry_bundle **bundle,
				    struct ferry_status *why)
{
	const struct ferry_bundle_options options = { sizeof(options), .flags = flags };
	enum ferry_code code = FERRY_OK;

	if (!tensor == !given)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "it takes either a tensor or a bundle");
	if (given)
		*bundle = ferry_bundle_get(given);
	else
		code = ferry_bundle_create(&(struct ferry_bundle_member){ .tensor = *tensor }, 1,
					   &options, bundle, why);
	return code ?: ferry_bundle_check_dense(*bundle, why);
}

static enum ferry_code read_call(struct call *call, const struct ferry_ranges *ranges,
				 const struct ferry_op_options *given, struct ferry_status *why)
{
	struct ferry_op_options *options = &call->options;
	enum ferry_code code =
		ferry_options_read(&call->given, sizeof(call->given), ranges, "ferry_ranges", why);

	code = code  ?:
		       ferry_options_read(options, sizeof(*options), given, "ferry_op_options",
					  why);
	if (code)
		return code;
	if (call->given.count > FERRY_MAX_RANGES)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "it has %zu ranges, and the limit is %u", call->given.count,
				  FERRY_MAX_RANGES);
	if (call->given.count && !call->given.ranges)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "its ranges are NULL");
	if (options->step || options->allocator || options->blocks ||
	    options->path == FERRY_PATH_INLINE)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "it takes no step, allocator or blocks, and is never inline");
	return FERRY_OK;
}

static enum ferry_code read_ranges(struct call *call, const struct ferry_tensor *tensor,
				   struct ferry_status *why)
{
	const struct ferry_access_range *given = call->given.ranges;
	size_t count = call->given.count;
	struct ferry_byte_range *ranges = malloc((count + 1) * sizeof(*ranges));
	struct ferry_bundle *whole = NULL, *local = NULL;
	enum ferry_code code;

	call->ranges = ranges;
	if (!ranges)
		return ferry_fail_no_memory(why, "a list of ranges");
	for (size_t i = 0; i < count; i++)
		ranges[i] = (struct ferry_byte_range){ given[i].local, given[i].bytes };
	code = ferry_access_memory(tensor, call->options.bundle, FERRY_BUNDLE_ONE_USE, &whole, why);
	code = code ?: ferry_bundle_of_ranges(whole, ranges, count, &local, why);
	call->local = local;
	ferry_bundle_release(whole);
	for (size_t i = 0; i < count; i++)
		ranges[i].offset = given[i].remote;
	return ferry_while(code, why, "the local memory");
}

static enum ferry_code begin_read(struct ferry_peer *peer, struct ferry_op *op,
				  const struct ferry_request *request, struct ferry_status *why)
{
	struct ferry_fetch *fetch = ferry_fetch_of(op);

	op->data.fetched = true;
	fetch->wanted = (struct ferry_wire_fetch){ 0 };
	ferry_incoming_init(&fetch->incoming, peer, request);
	return ferry_incoming_prepare(op, peer, false, why) ?:
		       ferry_fetch_begin(fetch, request, 0, why);
}

static enum ferry_code begin_write(struct ferry_peer *peer, struct ferry_op *op,
				   const struct ferry_request *request, struct ferry_status *why)
{
	enum ferry_code code;

	ferry_outgoing_init(&write_of(op)->outgoing, peer, false);
	ferry_engine_unlock(op->engine);
	code = ferry_transfers_prepare(&peer->transfers, &op->data, false, why);
	ferry_engine_lock(op->engine);
	op->entry.header.step = ++peer->fetches->last_number | FERRY_WRITE_NUMBER;
	op->entry.header.version = 1;
	code = code ?: ferry_peer_admit(peer, false, why);
	code = code ?: ferry_op_begin(op, request, &peer->sends, why);
	if (code)
		return code;
	ferry_list_append(&peer->fetches->ops, &op->in_scope);
	if (ferry_op_take_turn(op, NULL))
		start_write(op);
	return FERRY_OK;
}

static enum ferry_code post(const struct ferry_op_kind *kind, struct ferry_peer *peer,
			    struct call *call, struct ferry_op **handle, struct ferry_status *why)
{
	struct ferry_publisher *publisher = peer->fetches->publisher;
	struct ferry_op_options options = call->options, room;
	struct ferry_wire_access asked = { .range_count = call->given.count, .path = options.path };
	struct ferry_exposure_name name;
	struct ferry_request request;
	struct ferry_access_state *access;
	struct ferry_op *op;
	enum ferry_code code;

	memcpy(&asked.token, &call->given.token, sizeof(asked.token));
	name = ferry_exposure_name(&asked.token);
	options.size = sizeof(options);
	options.bundle = call->local;
	options.note_bytes = 0;
	request = (struct ferry_request){
		kind,		kind->sends ? &publisher->writes : &publisher->fetches,
		&peer->session, name.text,
		NULL,		&options,
		handle
	};
	code = ferry_request_enter(&request, &room, &op, why);
	if (code)
		return code;
	access = kind->sends ? &write_of(op)->access : &ferry_fetch_of(op)->access;
	*access = (struct ferry_access_state){ asked, call->ranges };
	call->ranges = NULL;
	code = make_notification(peer, call, access, why) ?:
		       (kind->sends ? begin_write : begin_read)(peer, op, &request, why);
	return ferry_request_leave(&request, op, code, why);
}

static enum ferry_code access_peer(const struct ferry_op_kind *kind, struct ferry_peer *peer,
				   const struct ferry_ranges *access,
				   const struct ferry_tensor *local,
				   const struct ferry_op_options *options, struct ferry_op **handle,
				   struct ferry_status *why)
{
	struct call call = { 0 };
	enum ferry_code code;

	if (!peer || !access)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "%s: the peer or the access is NULL",
				  kind->verb);
	code = ferry_engine_check_process(peer->session.engine, why);
	code = code ?: read_call(&call, access, options, why);
	code = code ?: read_ranges(&call, local, why);
	if (code)
		ferry_status_prefix(why, "%s%s%s", kind->verb, kind->preposition,
				    peer->session.identity.name);
	else
		code = post(kind, peer, &call, handle, why);
	ferry_bundle_release(call.local);
	free(call.ranges);
	return code;
}

enum ferry_code ferry_read(struct ferry_peer *peer, const struct ferry_ranges *access,
			   const struct ferry_tensor *local, const struct ferry_op_options *options,
			   struct ferry_op **op, struct ferry_status *why)
{
	return access_peer(&read_kind.op, peer, access, local, options, op, why);
}

enum ferry_code ferry_write(struct ferry_peer *peer, const struct ferry_ranges *access,
			    const struct ferry_tensor *local,
			    const struct ferry_op_options *options, struct ferry_op **op,
			    struct ferry_status *why)
{
	return access_peer(&write_kind, peer, access, local, options, op, why);
}
