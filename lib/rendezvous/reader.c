// SPDX-License-Identifier: MIT
/* A peer's fetch at the publisher: finding its version, and serving it with a send. */
#include <ferry/publish.h>
#include <inttypes.h>
#include <string.h>

#include "base/tensor.h"
#include "rendezvous/op.h"

struct ferry_reader {
	struct ferry_entry entry; /* the name, which is in the shelf's table while it waits */
	struct ferry_peer *peer;
	uint64_t number;
	struct ferry_wire_fetch wanted;
	struct ferry_slice slice;
	struct ferry_hash_node by_number;
	struct ferry_list in_peer, in_publication;

	enum {
		READER_WAITING, /* for a version, or for its publication's stream */
		READER_SERVED, /* its send is being prepared, or is pending */
		READER_HOLDING, /* it has the tensor, and keeps the publication from completing */
	} state;
	struct ferry_op *publication, *send;
	struct ferry_notice notice;
};

static void destroy_reader(void *reader)
{
	ferry_entry_destroy(&((struct ferry_reader *)reader)->entry);
}

void ferry_reader_pool_init(struct ferry_pool *pool)
{
	ferry_pool_init(pool, sizeof(struct ferry_reader), destroy_reader);
}

static void release(struct ferry_reader *reader)
{
	struct ferry_op *publication = reader->publication;
	struct ferry_peer *peer = reader->peer;

	ferry_match_remove(&peer->node->shelf.waiting, &reader->entry);
	ferry_hash_remove(&peer->sending.readers, &reader->by_number);
	ferry_list_remove(&reader->in_peer);
	ferry_list_remove(&reader->in_publication);
	ferry_pool_put(&peer->node->shelf.readers, reader);
	if (publication)
		ferry_publication_settle(publication);
}

static void refuse(struct ferry_reader *reader, const struct ferry_status *failure)
{
	ferry_peer_send_number(reader->peer, FERRY_MESSAGE_REFUSE, reader->number, failure);
	release(reader);
}

void ferry_reader_served(struct ferry_op *send)
{
	struct ferry_reader *reader = send->reader;
	struct ferry_status failure;

	reader->send = NULL;
	if (send->failure && !send->offered) {
		ferry_cause_tell(send->failure, &failure);
		refuse(reader, &failure);
	} else if (reader->wanted.flags & FERRY_SELECT_HOLD && !send->failure &&
		   !reader->publication->stopped) {
		reader->state = READER_HOLDING;
	} else {
		release(reader);
	}
}

static enum ferry_code fail_withdrawn(const struct ferry_op *publication, struct ferry_status *why)
{
	struct ferry_status cause;

	ferry_cause_tell(publication->failure, &cause);
	return ferry_fail(why, FERRY_ABORTED, "version %" PRIu64 " was withdrawn: %s",
			  publication->entry.label.version, cause.message);
}

bool ferry_reader_borrows(const struct ferry_reader *reader)
{
	return reader->wanted.path == FERRY_PATH_BORROWED && reader->publication->froze;
}

static enum ferry_code check_loan(const struct ferry_reader *reader, struct ferry_status *why)
{
	const struct ferry_op *publication = reader->publication;

	if (!ferry_device_is_host(publication->end.device))
		return ferry_fail(why, FERRY_FAILED_PRECONDITION,
				  "it is on a GPU, and only a host tensor can be borrowed");
	if (publication->options.flags & FERRY_OP_NO_LENDING)
		return ferry_fail(why, FERRY_FAILED_PRECONDITION,
				  "it was published with FERRY_OP_NO_LENDING");
	return FERRY_OK;
}

/* Needs no lock: a publication's description is fixed, and it lasts while it has readers. */
static enum ferry_code prepare(const struct ferry_reader *reader, struct ferry_request *request,
			       struct ferry_view *view, struct ferry_status *why)
{
	const struct ferry_label *published = &reader->publication->entry.label;
	bool asks_loan = reader->wanted.path == FERRY_PATH_BORROWED;
	bool borrows = ferry_reader_borrows(reader);
	const struct ferry_op_options options = {
		.size = sizeof(options),
		.step = reader->number,
		.path = borrows	  ? FERRY_PATH_SHM_MAP :
			asks_loan ? FERRY_PATH_AUTO :
				    reader->wanted.path,
		.note = published->note,
		.note_bytes = published->note_bytes,
		.intact = reader->publication->options.intact,
		.context = reader->publication->options.context,
	};
	enum ferry_code code = ferry_slice_view(&published->tensor, &reader->slice, view, why);

	if (!code && asks_loan)
		code = check_loan(reader, why);
	if (!code)
		code = ferry_request_read(request, published->key,
					  borrows ? &published->tensor : &view->tensor, &options,
					  true, why);
	request->label.version = published->version;
	return code ? code : ferry_send_prepare(request, why);
}

static void serve(struct ferry_reader *reader, bool may_block)
{
	struct ferry_op *publication = reader->publication;
	struct ferry_peer *peer = reader->peer;
	struct ferry_request request;
	struct ferry_status failure;
	struct ferry_view view;
	enum ferry_code code;

	ferry_request_init(&request, NULL, peer, FERRY_ROLE_SERVING, true);
	if (may_block)
		ferry_node_unlock(peer->node);
	code = prepare(reader, &request, &view, &failure);
	if (may_block)
		ferry_node_lock(peer->node);
	if (!code && publication->stopped)
		code = fail_withdrawn(publication, &failure);
	if (!code)
		code = ferry_op_begin(&request, &reader->send, NULL, &failure);
	if (code) {
		ferry_request_release(&request);
		refuse(reader, &failure);
		return;
	}
	if (ferry_reader_borrows(reader))
		ferry_region_lend(publication->held);
	reader->send->reader = reader;
	ferry_send_start(reader->send);
}

static void serve_on_thread(struct ferry_notice *notice)
{
	struct ferry_reader *reader = container_of(notice, struct ferry_reader, notice);
	struct ferry_peer *peer = reader->peer;

	serve(reader, true);
	ferry_peer_settle(peer);
	ferry_peer_unpin(peer);
}

/* Whether its memory may have to be pinned or registered, and is too large to do that here. */
static bool takes_long(const struct ferry_reader *reader)
{
	const struct ferry_op *publication = reader->publication;
	const struct ferry_region *region = publication->held;

	if (!region)
		return ferry_end_extent(&publication->end) >= FERRY_SLOW_REGISTRATION_BYTES;
	return reader->peer->link->ops->register_region &&
	       region->bytes >= FERRY_SLOW_REGISTRATION_BYTES;
}

static void begin_serving(struct ferry_reader *reader)
{
	struct ferry_callbacks *preparer = &reader->peer->node->shelf.preparer;
	struct ferry_status failure;

	reader->state = READER_SERVED;
	if (!takes_long(reader)) {
		serve(reader, false);
	} else if (ferry_callbacks_start(preparer, &failure)) {
		refuse(reader, &failure);
	} else {
		reader->peer->pins++;
		ferry_callbacks_post(preparer, &reader->notice, serve_on_thread);
	}
}

static void refuse_missing(struct ferry_reader *reader)
{
	const struct ferry_op *newest =
		ferry_publication_find(reader->peer->node, &reader->entry.label, 1, UINT64_MAX);
	struct ferry_status failure;

	if (newest)
		ferry_fail(&failure, FERRY_NOT_FOUND,
			   "version %" PRIu64 " is not published, and the newest is %" PRIu64,
			   reader->wanted.version, newest->entry.label.version);
	else
		ferry_fail(&failure, FERRY_NOT_FOUND, "nothing is published under this name");
	refuse(reader, &failure);
}

static void consider(struct ferry_reader *reader)
{
	const struct ferry_wire_fetch *wanted = &reader->wanted;
	struct ferry_node *node = reader->peer->node;
	bool exact = wanted->version && !(wanted->flags & FERRY_SELECT_OR_NEWER);
	struct ferry_op *publication = ferry_publication_find(
		node, &reader->entry.label, wanted->version, exact ? wanted->version : UINT64_MAX);

	/* A publisher that runs ahead of its GPU has a newer version by the time this one is ready. */
	if (publication &&
	    (!publication->gated || publication->options.flags & FERRY_OP_FINISH_FETCHES)) {
		reader->publication = publication;
		ferry_list_append(&publication->readers, &reader->in_publication);
		if (!publication->gated)
			begin_serving(reader);
	} else if (publication || wanted->flags & FERRY_SELECT_WAIT) {
		ferry_match_add(&node->shelf.waiting, &reader->entry);
	} else {
		refuse_missing(reader);
	}
}

static struct ferry_reader *find(struct ferry_peer *peer, uint64_t number)
{
	return ferry_hash_find_number(&peer->sending.readers, number, struct ferry_reader,
				      by_number);
}

enum ferry_code ferry_reader_add(struct ferry_peer *peer, const struct ferry_message *message,
				 struct ferry_status *why)
{
	const struct ferry_wire_fetch *wanted = &message->body->fetch;
	const struct ferry_label *label = message->label;
	struct ferry_label name = { .key = label->key, .key_length = label->key_length };
	struct ferry_pool *pool = &peer->node->shelf.readers;
	struct ferry_status failure;
	struct ferry_reader *reader;

	/* Sends whose fetch has ended linger until their result comes, so there is room for those. */
	if (label->bytes % sizeof(struct ferry_range) ||
	    label->bytes > sizeof(reader->slice.ranges) ||
	    label->key_length > FERRY_MAX_PUBLISHED_NAME_LENGTH ||
	    peer->sending.readers.count == 2 * (size_t)FERRY_MAX_PENDING || find(peer, label->step))
		return ferry_fail_protocol(why, "a fetch is malformed, or its number is in use");
	if (peer->leaving)
		return FERRY_OK;
	ferry_label_hash(&name);
	reader = ferry_pool_get(pool);
	if (!reader || !ferry_entry_set(&reader->entry, &name)) {
		if (reader)
			ferry_pool_put(pool, reader);
		ferry_fail_no_memory(&failure, "a fetch");
		ferry_peer_send_number(peer, FERRY_MESSAGE_REFUSE, label->step, &failure);
		return FERRY_OK;
	}
	reader->peer = peer;
	reader->number = label->step;
	reader->wanted = *wanted;
	reader->slice.rank = label->bytes / sizeof(struct ferry_range);
	memcpy(reader->slice.ranges, message->bytes, label->bytes);
	reader->publication = reader->send = NULL;
	reader->state = READER_WAITING;
	ferry_list_init(&reader->in_publication);
	ferry_list_append(&peer->sending.reader_list, &reader->in_peer);
	ferry_hash_add(&peer->sending.readers, &reader->by_number, ferry_hash_number(label->step));
	consider(reader);
	return FERRY_OK;
}

static void drop(struct ferry_reader *reader)
{
	reader->wanted.flags &= ~FERRY_SELECT_HOLD;
	if (reader->state != READER_SERVED)
		release(reader);
}

void ferry_reader_drop(struct ferry_peer *peer, uint64_t number)
{
	struct ferry_reader *reader = find(peer, number);

	if (reader)
		drop(reader);
}

void ferry_readers_drop(struct ferry_peer *peer)
{
	struct ferry_reader *reader;

	while ((reader = ferry_list_pop(&peer->sending.reader_list, struct ferry_reader, in_peer)))
		drop(reader);
}

/* Sends what a visit to one of its readers has queued for a peer. */
static void flush(struct ferry_peer *peer)
{
	ferry_peer_transmit(peer);
	ferry_node_rouse(peer->node);
}

void ferry_readers_reconsider(struct ferry_node *node, const struct ferry_label *name)
{
	struct ferry_list readers = FERRY_LIST_INIT(readers);
	struct ferry_reader *reader;
	struct ferry_entry *entry;

	while ((entry = ferry_match_first(&node->shelf.waiting, name))) {
		ferry_match_remove(&node->shelf.waiting, entry);
		ferry_list_append(&readers,
				  &container_of(entry, struct ferry_reader, entry)->in_publication);
	}
	while ((reader = ferry_list_pop(&readers, struct ferry_reader, in_publication))) {
		struct ferry_peer *peer = reader->peer;

		consider(reader);
		flush(peer);
	}
}

static void for_each_reader(struct ferry_op *publication,
			    void (*visit)(struct ferry_reader *reader))
{
	struct ferry_list left = FERRY_LIST_INIT(left);
	struct ferry_reader *reader;

	while (!ferry_list_empty(&publication->readers))
		ferry_list_move(&left, publication->readers.next);
	/* A flush can complete the send of any reader, which then leaves whichever list it is in. */
	while ((reader = ferry_list_first(&left, struct ferry_reader, in_publication))) {
		struct ferry_peer *peer = reader->peer;

		ferry_list_move(&publication->readers, &reader->in_publication);
		visit(reader);
		flush(peer);
	}
}

void ferry_readers_serve(struct ferry_op *publication)
{
	for_each_reader(publication, begin_serving);
}

static void stop(struct ferry_reader *reader)
{
	struct ferry_status cause;

	fail_withdrawn(reader->publication, &cause);
	if (reader->state == READER_WAITING)
		refuse(reader, &cause);
	else if (reader->state == READER_HOLDING)
		release(reader);
	else if (reader->send)
		ferry_op_stop(reader->send, &cause);
}

void ferry_readers_stop(struct ferry_op *publication)
{
	for_each_reader(publication, stop);
}
