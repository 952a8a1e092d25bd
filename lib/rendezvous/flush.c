// SPDX-License-Identifier: MIT
/*
 * Flushing. An inline send completes before it has arrived, so both ends count announcements, and
 * the receiver tells its count when it is asked and when it leaves.
 */
#include "base/clock.h"
#include "rendezvous/op.h"

struct flush {
	struct ferry_peer *peer;
	uint64_t announcements;
};

void ferry_flush_answer(struct ferry_peer *peer)
{
	ferry_peer_send_number(peer, FERRY_MESSAGE_FLUSHED, peer->receiving.announcements, NULL);
}

enum ferry_code ferry_flush_answered(struct ferry_peer *peer, uint64_t announcements,
				     struct ferry_status *why)
{
	if (announcements > peer->sending.announcements)
		return ferry_fail_protocol(why, "it confirms more than was sent");
	peer->sending.confirmed = MAX(peer->sending.confirmed, announcements);
	ferry_node_changed(peer->node);
	return FERRY_OK;
}

static bool is_over(void *argument)
{
	const struct flush *flush = argument;

	return flush->peer->sending.confirmed >= flush->announcements || flush->peer->lost;
}

/* Asks the peer to confirm the inline sends so far, unless it has been asked. */
static void ask_now(struct ferry_peer *peer)
{
	struct ferry_peer_sending *sending = &peer->sending;

	if (MAX(sending->asked, sending->confirmed) < sending->last_inline) {
		sending->asked = sending->announcements;
		ferry_peer_send(peer, &(struct ferry_message){ FERRY_MESSAGE_FLUSH });
	}
	ferry_peer_settle(peer);
}

static enum ferry_code flush_peer(struct ferry_peer *peer, uint64_t deadline,
				  struct ferry_status *why)
{
	struct flush flush = { peer, peer->sending.last_inline };
	enum ferry_code code;

	ask_now(peer);
	ferry_node_wait(peer->node,
			&(struct ferry_wait){ is_over, &flush, ferry_time_left(deadline) });
	if (peer->sending.confirmed >= flush.announcements)
		return FERRY_OK;
	code = peer->lost ? ferry_cause_tell(peer->lost, why) :
			    ferry_fail(why, FERRY_DEADLINE_EXCEEDED, "it has not answered in time");
	ferry_status_prefix(why, "%s may not have every send that has completed",
			    peer->identity.name);
	return code;
}

enum ferry_code ferry_peer_flush(struct ferry_peer *peer, uint64_t timeout_ns,
				 struct ferry_status *why)
{
	enum ferry_code code = peer ? ferry_node_check_process(peer->node, why) :
				      ferry_fail(why, FERRY_INVALID_ARGUMENT, "the peer is NULL");

	if (code)
		return code;
	ferry_node_enter(peer->node);
	code = flush_peer(peer, ferry_deadline(timeout_ns), why);
	ferry_node_leave(peer->node);
	return code;
}

/* Drops the lock meanwhile. Each peer is pinned while it is waited for, which keeps it in the list. */
static enum ferry_code flush_peers(struct ferry_node *node, uint64_t deadline,
				   struct ferry_status *why)
{
	enum ferry_code first = FERRY_OK;
	struct ferry_peer *peer;

	ferry_list_for_each(peer, &node->peers, in_node)
		ask_now(peer);
	ferry_list_for_each(peer, &node->peers, in_node) {
		enum ferry_code code;

		if (peer->sending.loss_reported)
			continue;
		peer->pins++;
		code = flush_peer(peer, deadline, first ? NULL : why);
		if (code && !first)
			peer->sending.loss_reported = peer->lost;
		first = first ?: code;
		ferry_peer_unpin(peer);
	}
	return first;
}

enum ferry_code ferry_node_flush(struct ferry_node *node, uint64_t timeout_ns,
				 struct ferry_status *why)
{
	enum ferry_code code = node ? ferry_node_check_process(node, why) :
				      ferry_fail(why, FERRY_INVALID_ARGUMENT, "the node is NULL");

	if (code)
		return code;
	ferry_node_enter(node);
	code = flush_peers(node, ferry_deadline(timeout_ns), why);
	ferry_node_leave(node);
	return code;
}

bool ferry_flush_is_due(const struct ferry_peer *peer)
{
	/* A ring outlives its writer. */
	return !peer->lost && peer->sending.confirmed < peer->sending.last_inline &&
	       (!peer->route.shm || ferry_peer_has_backlog(peer));
}

static bool has_delivered_all(void *argument)
{
	const struct ferry_node *node = argument;
	struct ferry_peer *peer;

	ferry_list_for_each(peer, &node->peers, in_node)
		if (ferry_flush_is_due(peer))
			return false;
	return true;
}

void ferry_flush_before_exit(struct ferry_node *node)
{
	struct ferry_peer *peer;

	ferry_list_for_each(peer, &node->peers, in_node) {
		if (peer->lost || peer->leaving)
			continue;
		ferry_flush_answer(peer);
		ask_now(peer);
	}
	/* In slices, because a signal handler may have interrupted the thread that drives the node. */
	while (!ferry_node_wait(node, &(struct ferry_wait){ has_delivered_all, node, NS_PER_MS }))
		;
}
