// SPDX-License-Identifier: MIT
/* A peer's life: its start, its heartbeat, and the two ways it ends, by loss and by leaving. */
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/log.h"
#include "rendezvous/op.h"
#include "transport/shm/shm.h"

#define HEARTBEATS_PER_TIMEOUT 4

static void tell_application(struct ferry_peer *peer, const struct ferry_status *lost)
{
	struct ferry_node *node = peer->node;

	ferry_node_unlock(node);
	node->options.on_peer(peer, lost, node->options.context);
	ferry_node_lock(node);
	ferry_peer_unpin(peer);
}

static void tell_came(struct ferry_notice *notice)
{
	tell_application(container_of(notice, struct ferry_peer, came), NULL);
}

static void tell_went(struct ferry_notice *notice)
{
	struct ferry_peer *peer = container_of(notice, struct ferry_peer, went);
	struct ferry_status lost;

	ferry_cause_tell(peer->lost, &lost);
	tell_application(peer, &lost);
}

static void notify(struct ferry_peer *peer, struct ferry_notice *notice,
		   void (*deliver)(struct ferry_notice *notice))
{
	if (!peer->node->options.on_peer || ferry_peer_is_self(peer))
		return;
	peer->pins++;
	ferry_callbacks_post(&peer->node->callbacks, notice, deliver);
}

/* All peers beat together, so that a node with many wakes once for them. */
static uint64_t until_next_beat(const struct ferry_peer *peer)
{
	return peer->heartbeat_ns - ferry_now() % peer->heartbeat_ns;
}

/* Silence is counted in beats, so time that this process spent stopped is not held against it. */
static void beat(struct ferry_alarm *alarm)
{
	struct ferry_peer *peer = container_of(alarm, struct ferry_peer, heartbeat);
	uint64_t timeout_ns = peer->node->options.peer_timeout_ns;
	uint64_t allowed_ns = timeout_ns;
	struct ferry_link *link = peer->link;
	struct ferry_status cause;

	if (link->ops->beat)
		peer->heard |= link->ops->beat(link, peer->heartbeat_ns, &allowed_ns);
	peer->silent_ns = peer->heard ? 0 : peer->silent_ns + peer->heartbeat_ns;
	peer->heard = false;
	if (peer->silent_ns >= allowed_ns) {
		ferry_fail(
			&cause, FERRY_UNAVAILABLE,
			"it has been silent for %g s: it is stopped or dead, or the network is cut",
			ferry_seconds(timeout_ns));
		ferry_peer_lose(peer, &cause);
		return;
	}
	if (!ferry_peer_has_backlog(peer))
		ferry_peer_send(peer, &(struct ferry_message){ FERRY_MESSAGE_HEARTBEAT });
	ferry_node_set_alarm(peer->node, alarm, until_next_beat(peer), beat);
}

static void init_peer(struct ferry_peer *peer)
{
	struct ferry_node *node = peer->node;
	struct ferry_shm_link *shm = ferry_link_as_shm(peer->link);
	uint64_t timeout_ns = MIN(node->options.peer_timeout_ns, peer->identity.peer_timeout_ns);

	peer->transport = peer->link->transport;
	peer->route.link = peer->link;
	peer->route.hooks = &ferry_protocol_hooks;
	peer->route.same_process = shm && shm->peer_pid == getpid() &&
				   peer->identity.process == node->identity.process;
	peer->route.force_copy = node->options.flags & FERRY_NODE_FORCE_COPY;
	ferry_route_init(&peer->route, node->options.copy_threads);
	peer->heartbeat_ns =
		MAX(DIV_ROUND_UP(timeout_ns / 2, HEARTBEATS_PER_TIMEOUT / 2), NS_PER_MS);
	peer->heard = true;
	peer->sending.credit = FERRY_CREDIT_BYTES;
	ferry_list_init(&peer->in_unaccepted);
	ferry_by_step_init(&peer->ops);
	ferry_by_step_init(&peer->receiving.held);
	ferry_list_init(&peer->stepless);
	ferry_list_init(&peer->sending.throttled);
	ferry_list_init(&peer->sending.reader_list);
	ferry_list_init(&peer->receiving.borrowing);
	ferry_list_init(&peer->receiving.returns);
	ferry_expectations_init(peer);
	ferry_aborts_init(&peer->aborts);
	ferry_aborts_init(&peer->unanswered);
}

enum ferry_code ferry_peer_start(struct ferry_node *node, struct ferry_link *link,
				 const struct ferry_identity *identity, const char *note,
				 struct ferry_peer **started, struct ferry_status *why)
{
	size_t note_size = strlen(note) + 1;
	struct ferry_peer *peer = calloc(1, sizeof(*peer) + note_size);
	enum ferry_code code;

	if (!peer)
		return ferry_fail_no_memory(why, "a peer");
	link->loop = &node->loop;
	code = ferry_peer_grow_backlog(peer, NULL, why);
	if (code) {
		free(peer);
		return code;
	}
	code = link->ops->start(link, why);
	if (code) {
		link->ops->sever(link);
		ferry_bytes_free(&peer->backlog.buffer);
		free(peer);
		return code;
	}
	peer->node = node;
	peer->link = link;
	peer->identity = *identity;
	memcpy(peer->note, note, note_size);
	init_peer(peer);

	ferry_list_append(&node->peers, &peer->in_node);
	node->epoll_links += link->needs_epoll;
	ferry_tally_add(&node->tally, FERRY_COUNTER_PEERS_CONNECTED, 1);
	ferry_log(FERRY_LOG_INFO, "%s is connected to %s over %s", node->identity.name,
		  identity->name, ferry_transport_name(link->transport));
	ferry_node_set_alarm(node, &peer->heartbeat, until_next_beat(peer), beat);
	ferry_node_keep_sweeping(node);
	notify(peer, &peer->came, tell_came);
	ferry_steps_introduce(peer);
	ferry_peer_transmit(peer);
	ferry_node_rouse(node);
	*started = peer;
	return FERRY_OK;
}

void ferry_peer_stop_ops(struct ferry_peer *peer, const uint64_t *step,
			 const struct ferry_status *cause)
{
	struct ferry_op *op, *next;

	ferry_for_each_step_list(list, &peer->ops, step) {
		ferry_list_for_each_safe(op, next, list, in_peer) {
			op->orphaned = true;
			if (op->origin)
				ferry_op_forget_origin(op);
			else
				ferry_op_stop(op, cause);
		}
	}
}

void ferry_peer_fail_unmatched(struct ferry_peer *peer, const struct ferry_label *label)
{
	struct ferry_status lost;
	struct ferry_op *op;

	ferry_cause_tell(peer->lost, &lost);
	while (!ferry_arrival_first(peer, label) && (op = ferry_recv_first(peer, label)))
		ferry_op_stop(op, &lost);
}

static void stop_stepless(struct ferry_peer *peer, const struct ferry_status *cause)
{
	struct ferry_op *op, *next;

	ferry_readers_drop(peer);
	ferry_list_for_each_safe(op, next, &peer->stepless, in_peer)
		ferry_op_stop(op, cause);
}

static void stop_for_loss(struct ferry_op *op, const struct ferry_status *cause)
{
	if (op->origin)
		return;
	/* One that waited for the answer to its retraction waits no more. */
	if (op->stopped && op->expectation)
		ferry_recv_stop(op);
	/* What came before the loss can still be received, once the stream is ready or it is back. */
	else if (op->is_send || op->offered || op->expectation ||
		 !ferry_arrival_first(op->peer, &op->entry.label))
		ferry_op_stop(op, cause);
}

static void fail_ops(struct ferry_peer *peer, const struct ferry_status *cause)
{
	struct ferry_op *op, *next;

	ferry_for_each_step_list(list, &peer->ops, NULL)
		ferry_list_for_each_safe(op, next, list, in_peer)
			stop_for_loss(op, cause);
	stop_stepless(peer, cause);
}

void ferry_peer_lose(struct ferry_peer *peer, const struct ferry_status *cause)
{
	struct ferry_node *node = peer->node;
	struct ferry_status lost;

	if (peer->lost)
		return;
	lost = *cause;
	/* However a connection breaks, what the caller can do about it is to connect again. */
	if (lost.code != FERRY_DATA_LOSS && lost.code != FERRY_RESOURCE_EXHAUSTED)
		lost.code = FERRY_UNAVAILABLE;
	ferry_status_prefix(&lost, "the peer is lost");
	peer->lost = ferry_cause_keep(&lost);
	ferry_log(peer->leaving ? FERRY_LOG_INFO : FERRY_LOG_WARNING, "%s: %s", peer->identity.name,
		  lost.message);

	ferry_route_sever(&peer->route);
	node->epoll_links -= peer->link->needs_epoll;
	ferry_alarm_cancel(&node->alarms, &peer->heartbeat);
	ferry_alarm_cancel(&node->alarms, &peer->retry);
	ferry_bytes_free(&peer->backlog.buffer);
	peer->backlog = (struct ferry_backlog){ 0 };
	fail_ops(peer, &lost);
	ferry_route_advance(&peer->route);

	ferry_tally_add(&node->tally, FERRY_COUNTER_PEERS_LOST, 1);
	notify(peer, &peer->went, tell_went);
	ferry_any_reconsider_later(node);
	ferry_roster_wants_reaping(node);
	ferry_node_changed(node);
}

void ferry_peer_leave(struct ferry_peer *peer, const char *reason)
{
	struct ferry_status cause;

	if (peer->leaving)
		return;
	peer->leaving = true;
	ferry_fail(&cause, FERRY_CANCELLED, "%s", reason);
	ferry_peer_stop_ops(peer, NULL, &cause);
	stop_stepless(peer, &cause);
	ferry_fail(&cause, FERRY_UNAVAILABLE, "it has disconnected");
	ferry_flush_answer(peer);
	ferry_peer_send(peer, &(struct ferry_message){ FERRY_MESSAGE_GOODBYE, .failure = &cause });
	ferry_peer_settle(peer);
}

/* The peer answers a goodbye by hanging up. A ring outlives its writer, so needs no answer. */
static bool has_left(void *argument)
{
	const struct ferry_peer *peer = argument;

	return peer->lost || (peer->route.shm && !ferry_peer_has_backlog(peer));
}

static bool has_delivered(void *peer)
{
	return !ferry_flush_is_due(peer);
}

bool ferry_peer_is_quiet(const struct ferry_peer *peer)
{
	return !peer->sending.pending && !peer->receiving.pending &&
	       !ferry_route_busy(&peer->route);
}

static bool is_quiet(void *peer)
{
	return ferry_peer_is_quiet(peer);
}

void ferry_peer_finish_leaving(struct ferry_peer *peer, uint64_t deadline)
{
	static const struct ferry_status closed = { FERRY_UNAVAILABLE,
						    .message = "this node has disconnected" };

	/* The peer hangs up, or is lost after its timeout. */
	ferry_node_wait(peer->node, &(struct ferry_wait){ has_delivered, peer, FERRY_FOREVER });
	ferry_node_wait(peer->node,
			&(struct ferry_wait){ has_left, peer, ferry_time_left(deadline) });
	ferry_peer_lose(peer, &closed);
	/* Only copies of this process's own are left, and they end. */
	ferry_node_wait(peer->node, &(struct ferry_wait){ is_quiet, peer, FERRY_FOREVER });
}

void ferry_peer_set_aside(struct ferry_peer *peer, const char *reason)
{
	struct ferry_op *op, *next;
	struct ferry_status cause;

	ferry_fail(&cause, FERRY_CANCELLED, "%s", reason);
	ferry_for_each_step_list(list, &peer->ops, NULL)
		ferry_list_for_each_safe(op, next, list, in_peer)
			if (!op->origin && op->role == FERRY_ROLE_PLAIN)
				ferry_op_stop(op, &cause);
	ferry_node_wait(peer->node, &(struct ferry_wait){ is_quiet, peer, FERRY_FOREVER });
}

static void destroy_remnant(struct ferry_link *link)
{
	free(link);
}

bool ferry_peer_strip(struct ferry_peer *peer)
{
	static const struct ferry_link_ops ops = { .destroy = destroy_remnant };
	struct ferry_link *remnant = calloc(1, sizeof(*remnant));

	if (!remnant)
		return false;
	remnant->ops = &ops;
	remnant->loop = peer->link->loop;
	remnant->inline_copies = peer->link->inline_copies;
	ferry_route_destroy(&peer->route);
	peer->link = remnant;
	peer->route =
		(struct ferry_route){ remnant, .hooks = &ferry_protocol_hooks, .severed = true };
	ferry_route_init(&peer->route, 1);
	return true;
}

void ferry_peer_destroy(struct ferry_peer *peer)
{
	ferry_shared_hold_drop(&peer->receiving.hold);
	ferry_route_destroy(&peer->route);
	ferry_bytes_free(&peer->backlog.buffer);
	ferry_bytes_free(&peer->sending.slots);
	ferry_hash_clear(&peer->sending.expectations);
	ferry_hash_clear(&peer->sending.expectations_by_id);
	ferry_pool_clear(&peer->sending.expectation_pool);
	ferry_hash_clear(&peer->sending.gated);
	ferry_hash_clear(&peer->sending.readers);
	ferry_hash_clear(&peer->receiving.gated);
	ferry_hash_clear(&peer->receiving.fetches);
	ferry_hash_clear(&peer->receiving.receives);
	ferry_hash_clear(&peer->receiving.arrivals);
	ferry_hash_clear(&peer->receiving.offers);
	ferry_hash_clear(&peer->receiving.expecting);
	ferry_by_step_clear(&peer->ops);
	ferry_by_step_clear(&peer->receiving.held);
	free(peer->receiving.forms);
	ferry_aborts_clear(&peer->aborts);
	ferry_aborts_clear(&peer->unanswered);
	ferry_cause_free(peer->lost);
	free(peer);
}
