// SPDX-License-Identifier: MIT
/* Connecting and accepting. A node has one peer for each other node. */
#include "base/cancel.h"
#include "base/clock.h"
#include "node/node.h"
#include "transport/shm/shm.h"

/* How long a dialler waits for the connection that won over its own before it dials again. */
#define RIVAL_WAIT_NS (200 * NS_PER_MS)
/* A lost peer waits to be accepted too, for the sake of what it sent and of why it went. */
#define MAX_LOST_UNACCEPTED 256

struct search {
	struct ferry_node *node;
	uint64_t incarnation;
	struct ferry_peer_record *found;
};

static struct ferry_hash_node *find_claim(struct ferry_node *node, uint64_t incarnation)
{
	return ferry_hash_find(&node->claims, ferry_hash_number(incarnation), NULL);
}

static bool claim_peer(void *context, uint64_t incarnation)
{
	struct ferry_hash_node *claim = NULL;
	struct ferry_node *node = context;

	ferry_engine_lock(&node->engine);
	if (!ferry_node_find_peer(node, incarnation) && !find_claim(node, incarnation))
		claim = malloc(sizeof(*claim));
	if (claim)
		ferry_hash_add(&node->claims, claim, ferry_hash_number(incarnation));
	ferry_engine_unlock(&node->engine);
	return claim;
}

static void end_claim(struct ferry_node *node, uint64_t incarnation)
{
	struct ferry_hash_node *claim = find_claim(node, incarnation);

	if (claim)
		ferry_hash_remove(&node->claims, claim);
	free(claim);
}

static void unclaim_peer(void *context, uint64_t incarnation)
{
	struct ferry_node *node = context;

	ferry_engine_lock(&node->engine);
	end_claim(node, incarnation);
	ferry_engine_unlock(&node->engine);
}

static struct ferry_peer *hold(struct ferry_peer_record *record)
{
	record->holders++;
	ferry_peer_dequeue(record);
	return &record->peer;
}

static void queue_for_accept(struct ferry_node *node, struct ferry_peer_record *added)
{
	while (node->lost_unaccepted_count >= MAX_LOST_UNACCEPTED) {
		struct ferry_peer_record *oldest = container_of(
			node->lost_unaccepted.next, struct ferry_peer_record, in_lost_unaccepted);

		ferry_peer_dequeue(oldest);
		ferry_session_review(&oldest->peer.session);
	}
	ferry_list_append(&node->unaccepted, &added->in_unaccepted);
}

static enum ferry_code adopt_peer(void *context, struct ferry_link *link,
				  const struct ferry_identity *identity, const char *note,
				  void *dialler, struct ferry_status *why)
{
	static const struct ferry_status replaced = {
		FERRY_UNAVAILABLE, .message = "it has given this connection up and made another"
	};
	struct ferry_node *node = context;
	struct ferry_peer_record *record;
	enum ferry_code code;

	ferry_engine_lock(&node->engine);
	end_claim(node, identity->incarnation);
	record = ferry_node_find_peer(node, identity->incarnation);
	if (record) {
		/* Let it say its last first: it may have closed in good order a moment ago. */
		ferry_peer_catch_up(record);
		ferry_peer_lose(record, &replaced);
	}
	code = node->engine.closing ? ferry_fail_closing(&node->engine, why) :
				      ferry_peer_start(node, link, identity, note, &record, why);
	if (!code && node->membership)
		node->membership->meet(node->membership, &record->peer);
	if (!code && dialler)
		*(struct ferry_peer **)dialler = hold(record);
	else if (!code && !record->holders)
		queue_for_accept(node, record);
	ferry_engine_wake_all(&node->engine, &node->engine.changed);
	ferry_engine_unlock(&node->engine);
	if (code)
		link->ops->destroy(link);
	return code;
}

const struct ferry_connector_hooks ferry_node_connector_hooks = { claim_peer, unclaim_peer,
								  adopt_peer };

static bool is_found(void *argument)
{
	struct search *search = argument;

	search->found = ferry_node_find_peer(search->node, search->incarnation);
	if (search->found && search->found->peer.session.leaving)
		search->found = NULL;
	return search->found || search->node->engine.closing;
}

static enum ferry_code connect_to_self(struct ferry_node *node, struct ferry_peer **peer,
				       struct ferry_status *why)
{
	static const struct ferry_status closed = { FERRY_UNAVAILABLE,
						    .message = "this node has disconnected" };
	struct ferry_peer_record *record = ferry_node_find_peer(node, node->identity.incarnation);
	struct ferry_link *link = NULL;
	enum ferry_code code;

	if (node->engine.closing)
		return ferry_fail_closing(&node->engine, why);
	if (record && !record->peer.session.leaving) {
		*peer = hold(record);
		return FERRY_OK;
	}
	if (record)
		ferry_peer_lose(record, &closed);
	code = ferry_shm_loopback(&link, why);
	if (code)
		return code;
	code = ferry_peer_start(node, link, &node->identity, "", &record, why);
	if (code)
		link->ops->destroy(link);
	else
		*peer = hold(record);
	return code;
}

enum ferry_code ferry_node_pause(struct ferry_node *node, bool (*ready)(void *argument),
				 void *argument, uint64_t pause_ns, struct ferry_status *why)
{
	uint64_t until = ferry_deadline(pause_ns);
	enum ferry_code code;

	do {
		const struct ferry_wait wait = { ready, argument, &node->engine.changed,
						 ferry_cancel_slice_ns(until) };

		if (ferry_engine_wait(&node->engine, &wait))
			return FERRY_OK;
		code = ferry_check_cancel(why);
	} while (!code && ferry_time_left(until));
	return code;
}

/* Drops the lock meanwhile. Gives FERRY_ALREADY_EXISTS if it should be called again. */
static enum ferry_code dial_once(struct ferry_node *node, const struct ferry_dial *dial,
				 struct ferry_peer **peer, struct ferry_status *why)
{
	struct ferry_engine *engine = &node->engine;
	struct search search = { node };
	enum ferry_code code;

	if (engine->closing)
		return ferry_fail_closing(engine, why);
	ferry_engine_unlock(engine);
	code = ferry_connector_dial(node->connector, dial, peer, &search.incarnation, why);
	ferry_engine_lock(engine);
	if (code != FERRY_ALREADY_EXISTS)
		return code;
	if (search.incarnation == node->identity.incarnation)
		return connect_to_self(node, peer, why);
	code = ferry_node_pause(node, is_found, &search,
				MIN(ferry_time_left(dial->deadline), RIVAL_WAIT_NS), why);
	if (code)
		return code;
	if (search.found) {
		*peer = hold(search.found);
		return FERRY_OK;
	}
	if (ferry_time_left(dial->deadline))
		return FERRY_ALREADY_EXISTS;
	return ferry_fail(
		why, FERRY_DEADLINE_EXCEEDED,
		"connecting to %s: an earlier connection between the two nodes has not ended yet",
		dial->address);
}

static enum ferry_code check_call(const struct ferry_node *node, struct ferry_peer **peer,
				  struct ferry_status *why)
{
	if (!node || !peer)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "the node or the peer's place is NULL");
	return ferry_engine_check_process(&node->engine, why);
}

enum ferry_code ferry_node_dial(struct ferry_node *node, const struct ferry_dial *dial,
				struct ferry_peer **peer, struct ferry_status *why)
{
	enum ferry_code code = check_call(node, peer, why);
	struct ferry_peer *connected = NULL;
	struct ferry_status failure;

	if (code)
		return code;
	ferry_engine_enter(&node->engine);
	do
		code = dial->address ? dial_once(node, dial, &connected, &failure) :
				       connect_to_self(node, &connected, &failure);
	while (code == FERRY_ALREADY_EXISTS);
	ferry_engine_leave(&node->engine);
	if (code)
		return ferry_fail_with(why, &failure);
	*peer = connected;
	return FERRY_OK;
}

enum ferry_code ferry_node_connect(struct ferry_node *node, const char *address,
				   uint64_t timeout_ns, struct ferry_peer **peer,
				   struct ferry_status *why)
{
	const struct ferry_dial dial = { address, ferry_deadline(timeout_ns),
					 .awaits_listener = true };

	return ferry_node_dial(node, &dial, peer, why);
}

enum ferry_code ferry_node_connect_to_running(struct ferry_node *node, const char *address,
					      uint64_t timeout_ns, struct ferry_peer **peer,
					      struct ferry_status *why)
{
	const struct ferry_dial dial = { address, ferry_deadline(timeout_ns) };

	return ferry_node_dial(node, &dial, peer, why);
}

static bool can_accept(void *argument)
{
	struct ferry_node *node = argument;

	return !ferry_list_empty(&node->unaccepted) || node->engine.closing;
}

enum ferry_code ferry_node_accept(struct ferry_node *node, uint64_t timeout_ns,
				  struct ferry_peer **peer, struct ferry_status *why)
{
	enum ferry_code code = check_call(node, peer, why);
	struct ferry_engine *engine;

	if (code)
		return code;
	engine = &node->engine;
	ferry_engine_enter(engine);
	if (!engine->closing && !node->address)
		code = ferry_fail(why, FERRY_FAILED_PRECONDITION, "the node %s does not listen",
				  node->identity.name);
	else if (!ferry_engine_wait(engine, &(struct ferry_wait){ can_accept, node,
								  &engine->changed, timeout_ns }))
		code = ferry_fail(why, FERRY_DEADLINE_EXCEEDED,
				  "nobody connected to %s within %g s", node->address,
				  ferry_seconds(timeout_ns));
	else if (engine->closing)
		code = ferry_fail_closing(engine, why);
	else
		*peer = hold(container_of(node->unaccepted.next, struct ferry_peer_record,
					  in_unaccepted));
	ferry_engine_leave(engine);
	return code;
}

void ferry_peer_hold(struct ferry_peer *peer)
{
	if (!peer || ferry_engine_inherited(peer->session.engine))
		return;
	ferry_engine_lock(peer->session.engine);
	hold(ferry_record_of(peer));
	ferry_engine_unlock(peer->session.engine);
}
