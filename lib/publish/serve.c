// SPDX-License-Identifier: MIT
/* A peer's fetch at the publisher: finding its version, and answering it with a send. */
#include "publish/access.h"

#include <inttypes.h>
#include <string.h>

/* The fetches that wait under a name: for exactly one of some versions, or for one at least. */
struct wishes {
	bool exact;
	struct ferry_versions versions;
};

static void destroy_served(void *served)
{
	ferry_entry_destroy(&((struct ferry_served_fetch *)served)->entry);
}

void ferry_served_pool_init(struct ferry_pool *pool)
{
	ferry_pool_init(pool, sizeof(struct ferry_served_fetch), destroy_served);
}

static int compare(const void *range, const struct ferry_tree_node *node)
{
	const struct ferry_served_fetch *served =
		container_of(node, struct ferry_served_fetch, in_waiting);
	const struct wishes *wishes = range;

	return ferry_compare_keys(wishes->versions.name, &served->entry.header, false) ?:
		       ferry_compare_numbers(wishes->exact, ferry_fetch_is_exact(&served->wanted)) ?:
		       ferry_compare_range(wishes->versions.oldest, wishes->versions.newest,
					   served->wanted.version);
}

static void leave_publication(struct ferry_served_fetch *served)
{
	struct ferry_publication *publication = served->publication;

	ferry_list_remove(&served->in_publication);
	served->publication = NULL;
	if (publication)
		ferry_publication_unhold(publication);
}

static void release(struct ferry_served_fetch *served)
{
	struct ferry_fetches *fetches = served->fetches;

	ferry_tree_remove(&fetches->publisher->waiting, &served->in_waiting);
	ferry_hash_remove(&fetches->served, &served->by_number);
	ferry_list_remove(&served->in_peer);
	ferry_query_end(served);
	leave_publication(served);
	free(served->parcel);
	ferry_pool_put(&fetches->publisher->served, served);
}

static void refuse(struct ferry_served_fetch *served, const struct ferry_status *failure)
{
	ferry_session_send_number(&served->fetches->peer->session, FERRY_MESSAGE_REFUSE,
				  served->number, failure);
	release(served);
}

static void finish_answer(struct ferry_op *op)
{
	struct ferry_answer *answer = container_of(op, struct ferry_answer, outgoing.op);
	struct ferry_served_fetch *served = answer->served;
	uint32_t query = served->wanted.query;
	struct ferry_status failure;

	if (!op->failure && (!query || query & FERRY_QUERY_COUNTS))
		ferry_publication_count_reader(served->publication);
	if (op->failure && answer->outgoing.stage != FERRY_OUTGOING_OFFERED) {
		ferry_cause_tell(op->failure, &failure);
		refuse(served, &failure);
	} else if (!op->failure && query & FERRY_QUERY_KEEPS &&
		   !ferry_op_is_ending(&served->publication->op)) {
		ferry_query_end(served);
		served->state = FERRY_SERVED_KEEPING;
	} else {
		release(served);
	}
}

static const struct ferry_op_kind answer_kind = {
	.verb = "sending",
	.preposition = " to ",
	.key_noun = "name",
	.max_key_length = FERRY_MAX_PUBLISHED_NAME_LENGTH,
	.sends = true,
	.has_step = true,
	.flags = FERRY_OP_CONFIRM,
	.start = ferry_outgoing_prepare_and_announce,
	.stop = ferry_outgoing_stop,
	.finish = finish_answer,
};

static void send_answer(struct ferry_served_fetch *served, const struct ferry_status *refusal)
{
	struct ferry_status failure;
	struct ferry_op *op;

	if (refusal || ferry_answer_begin(served, &answer_kind, &failure)) {
		refuse(served, refusal ?: &failure);
		return;
	}
	op = &served->answer->outgoing.op;
	served->state = FERRY_SERVED_ANSWERING;
	ferry_list_append(&served->fetches->ops, &op->in_scope);
	if (ferry_op_take_turn(op, NULL))
		ferry_outgoing_prepare_and_announce(op);
}

static void answer(struct ferry_served_fetch *served)
{
	if (served->wanted.query) {
		served->state = FERRY_SERVED_WORKING_OUT;
		ferry_query_begin(served, send_answer);
	} else if (served->publication->is_sharded) {
		ferry_session_send_number(&served->fetches->peer->session, FERRY_MESSAGE_SHARDED,
					  served->number, NULL);
		release(served);
	} else {
		send_answer(served, NULL);
	}
}

/* The newest of some versions that has its name, or else has it as "NAME/MEMBER". Sets its member. */
static struct ferry_publication *find(struct ferry_served_fetch *served, uint64_t oldest,
				      uint64_t newest)
{
	struct ferry_publisher *publisher = served->fetches->publisher;
	struct ferry_header name = served->entry.header;
	const struct ferry_versions versions = { &name, oldest, newest };
	struct ferry_publication *publication = ferry_publication_find(publisher, &versions);

	served->member = FERRY_NO_MEMBER;
	if (served->wanted.query & FERRY_QUERY_AGREED)
		return publication ?: ferry_publication_find_unagreed(publisher, &versions);
	for (const char *slash = name.key; !publication && (slash = strchr(slash + 1, '/'));) {
		const struct ferry_bundle *bundle;

		name.key_length = slash - name.key;
		publication = ferry_publication_find(publisher, &versions);
		bundle = publication ? ferry_header_bundle(&publication->op.entry.header) : NULL;
		served->member = bundle ? ferry_bundle_find(bundle, slash + 1) : FERRY_NO_MEMBER;
		if (served->member == FERRY_NO_MEMBER)
			publication = NULL;
	}
	return publication;
}

static void refuse_missing(struct ferry_served_fetch *served)
{
	const struct ferry_publication *newest = find(served, 1, UINT64_MAX);
	struct ferry_status failure;

	if (newest)
		ferry_fail(&failure, FERRY_NOT_FOUND,
			   "version %" PRIu64 " is not published, and the newest is %" PRIu64,
			   served->wanted.version, newest->op.entry.header.version);
	else
		ferry_fail(&failure, FERRY_NOT_FOUND, "nothing is published under this name");
	refuse(served, &failure);
}

/* It stays with a version that waits for its stream, or a publisher that runs ahead would starve it. */
static void join(struct ferry_served_fetch *served, struct ferry_publication *publication)
{
	served->publication = publication;
	ferry_op_hold(&publication->op);
	ferry_list_append(&publication->readers, &served->in_publication);
	if (ferry_op_state(&publication->op) != FERRY_OP_ORDERED)
		answer(served);
}

static void consider(struct ferry_served_fetch *served)
{
	struct ferry_publisher *publisher = served->fetches->publisher;
	uint64_t version = served->wanted.version;
	const struct wishes own = { ferry_fetch_is_exact(&served->wanted),
				    { &served->entry.header, version, version } };
	struct ferry_publication *publication =
		find(served, version, own.exact ? version : UINT64_MAX);

	if (publication)
		join(served, publication);
	else if (served->wanted.flags & FERRY_SELECT_WAIT)
		ferry_tree_add(&publisher->waiting, &served->in_waiting, ++publisher->arrived,
			       compare, &own);
	else
		refuse_missing(served);
}

static void join_kept(struct ferry_served_fetch *served)
{
	static const struct ferry_status gone = { FERRY_ABORTED,
						  .message = "the version was withdrawn" };
	const struct ferry_served_fetch *keeper =
		ferry_hash_find_number(&served->fetches->served, served->wanted.kept,
				       struct ferry_served_fetch, by_number);

	served->member = FERRY_NO_MEMBER;
	if (keeper && keeper->wanted.query & FERRY_QUERY_KEEPS && keeper->publication &&
	    !ferry_op_is_ending(&keeper->publication->op))
		join(served, keeper->publication);
	else
		refuse(served, &gone);
}

/* Sends whose fetch has ended linger until their result comes, so there is room for those. */
static bool can_add(struct ferry_fetches *fetches, uint64_t number)
{
	return fetches->served.count < 2 * (size_t)FERRY_MAX_PENDING &&
	       !ferry_hash_find(&fetches->served, ferry_hash_number(number), NULL);
}

/* Takes the session's parcel over. NULL if the fetch has been dealt with already. */
static struct ferry_served_fetch *add(struct ferry_fetches *fetches,
				      const struct ferry_header *header)
{
	struct ferry_session *session = &fetches->peer->session;
	struct ferry_pool *pool = &fetches->publisher->served;
	struct ferry_served_fetch *served = session->leaving ? NULL : ferry_pool_get(pool);
	struct ferry_status failure;

	if (!served || !ferry_entry_set(&served->entry, header)) {
		if (served)
			ferry_pool_put(pool, served);
		ferry_session_drop_parcel(session);
		ferry_fail_no_memory(&failure, "a fetch");
		if (!session->leaving)
			ferry_session_send_number(session, FERRY_MESSAGE_REFUSE, header->step,
						  &failure);
		return NULL;
	}
	served->fetches = fetches;
	served->number = header->step;
	served->parcel = session->parcel.size ? session->parcel.buffer.data : NULL;
	served->parcel_bytes = session->parcel.size;
	if (served->parcel)
		session->parcel = (struct ferry_parcel){ 0 };
	served->state = FERRY_SERVED_WAITING;
	ferry_list_init(&served->in_publication);
	ferry_list_append(&fetches->served_list, &served->in_peer);
	ferry_hash_add(&fetches->served, &served->by_number, ferry_hash_number(served->number));
	return served;
}

enum ferry_code ferry_served_add(struct ferry_fetches *fetches, const struct ferry_message *message,
				 struct ferry_status *why)
{
	const struct ferry_header *header = message->header;
	const struct ferry_wire_fetch *wanted = &message->body->fetch;
	uint64_t listed = wanted->is_listed ? wanted->block_count : 0;
	struct ferry_served_fetch *served;

	if (header->bytes % sizeof(struct ferry_range) ||
	    header->bytes > sizeof(served->slice.ranges) ||
	    header->key_length > FERRY_MAX_PUBLISHED_NAME_LENGTH || listed > FERRY_MAX_BLOCKS ||
	    (!wanted->query && fetches->peer->session.parcel.size != listed * sizeof(uint32_t)) ||
	    (wanted->query && wanted->path == FERRY_PATH_BORROWED) ||
	    !can_add(fetches, header->step))
		return ferry_fail_protocol(why, "a fetch is malformed, or its number is in use");
	served = add(fetches, header);
	if (!served)
		return FERRY_OK;
	served->wanted = *wanted;
	served->read = (struct ferry_wire_access){ 0 };
	served->slice.rank = header->bytes / sizeof(struct ferry_range);
	memcpy(served->slice.ranges, message->bytes, header->bytes);
	if (wanted->query && wanted->kept)
		join_kept(served);
	else
		consider(served);
	return FERRY_OK;
}

enum ferry_code ferry_served_add_read(struct ferry_fetches *fetches,
				      const struct ferry_wire_access *read,
				      struct ferry_status *why)
{
	const struct ferry_exposure_name name = ferry_exposure_name(&read->token);
	struct ferry_publication *exposure = NULL;
	struct ferry_served_fetch *served;
	struct ferry_status failure;

	if (read->path == FERRY_PATH_BORROWED || !can_add(fetches, read->number))
		return ferry_fail_protocol(why, "a read asks for a loan, or its number is in use");
	served = add(fetches, &(struct ferry_header){ read->number, name.text, strlen(name.text) });
	if (!served)
		return FERRY_OK;
	served->wanted = (struct ferry_wire_fetch){ .path = read->path };
	served->read = *read;
	served->member = FERRY_NO_MEMBER;
	if (ferry_exposure_find(fetches->publisher, &read->token, FERRY_OP_READABLE, &exposure,
				&failure))
		refuse(served, &failure);
	else
		join(served, exposure);
	return FERRY_OK;
}

void ferry_served_drop(struct ferry_served_fetch *served)
{
	if (served->state == FERRY_SERVED_ANSWERING)
		served->wanted.query &= ~FERRY_QUERY_KEEPS;
	else
		release(served);
}

static int compare_prefix(const void *prefix, const struct ferry_tree_node *node)
{
	return ferry_compare_keys(
		prefix, &container_of(node, struct ferry_served_fetch, in_waiting)->entry.header,
		true);
}

/* Looks again for each that waits under "NAME/". */
static void serve_waiting_for_members(struct ferry_publication *publication)
{
	const struct ferry_header *name = &publication->op.entry.header;
	struct ferry_tree *waiting = &publication->publisher->waiting;
	char text[FERRY_MAX_PUBLISHED_NAME_LENGTH + 1];
	const struct ferry_header prefix = { .key = text, .key_length = name->key_length + 1 };
	struct ferry_list found = FERRY_LIST_INIT(found);
	struct ferry_served_fetch *served;
	struct ferry_tree_node *node;

	*(char *)mempcpy(text, name->key, name->key_length) = '/';
	while ((node = ferry_tree_least(waiting, compare_prefix, &prefix))) {
		ferry_tree_remove(waiting, node);
		ferry_list_append(
			&found,
			&container_of(node, struct ferry_served_fetch, in_waiting)->in_publication);
	}
	while ((served = ferry_list_pop(&found, struct ferry_served_fetch, in_publication)))
		consider(served);
}

void ferry_serve_waiting(struct ferry_publication *publication)
{
	const struct ferry_header *name = &publication->op.entry.header;
	const struct wishes exact = { true, { name, name->version, name->version } };
	const struct wishes at_least = { false, { name, 0, name->version } };
	struct ferry_tree *waiting = &publication->publisher->waiting;
	struct ferry_tree_node *node;

	while ((node = ferry_tree_lesser(ferry_tree_least(waiting, compare, &exact),
					 ferry_tree_least(waiting, compare, &at_least)))) {
		ferry_tree_remove(waiting, node);
		join(container_of(node, struct ferry_served_fetch, in_waiting), publication);
	}
	if (name->description)
		serve_waiting_for_members(publication);
}

/* The caller has a hold on the publication. */
static void visit_readers(struct ferry_publication *publication,
			  void (*visit)(struct ferry_served_fetch *served,
					const struct ferry_status *cause),
			  const struct ferry_status *cause)
{
	struct ferry_list left = FERRY_LIST_INIT(left);
	struct ferry_served_fetch *served;

	ferry_list_splice(&left, &publication->readers);
	while ((served = ferry_list_first(&left, struct ferry_served_fetch, in_publication))) {
		ferry_list_move(&publication->readers, &served->in_publication);
		visit(served, cause);
	}
}

static void start(struct ferry_served_fetch *served, const struct ferry_status *unused)
{
	answer(served);
}

void ferry_serve_readers(struct ferry_publication *publication)
{
	visit_readers(publication, start, NULL);
}

static void stop(struct ferry_served_fetch *served, const struct ferry_status *cause)
{
	if (served->state == FERRY_SERVED_ANSWERING) {
		ferry_op_stop(&served->answer->outgoing.op, cause);
	} else if (served->publication->flags & FERRY_OP_FINISH_FETCHES ||
		   served->publication->token.id || served->state != FERRY_SERVED_WAITING ||
		   served->wanted.kept) {
		refuse(served, cause);
	} else {
		/* It has had nothing of this version, so another may do. */
		leave_publication(served);
		consider(served);
	}
}

void ferry_stop_readers(struct ferry_publication *publication, const struct ferry_status *cause)
{
	visit_readers(publication, stop, cause);
}
