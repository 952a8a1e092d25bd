// SPDX-License-Identifier: MIT
/* A peer's part in driving a node: reading its messages, stepping its transfers, and watching it. */
#include "base/clock.h"
#include "rendezvous/op.h"
#include "transport/shm/shm.h"

/* So that one busy peer cannot keep a pass from the others. */
#define MESSAGES_PER_PASS 64
/* About a microsecond, which is how long it keeps other peers waiting. */
#define WATCH_SPINS 32

#define RETRY_NS (10 * NS_PER_MS)

/* The peer has spoken, though this end could not listen. */
static void retry(struct ferry_alarm *alarm)
{
	container_of(alarm, struct ferry_peer, retry)->heard = true;
}

enum ferry_code ferry_peer_starve(struct ferry_peer *peer, struct ferry_status *why)
{
	ferry_node_set_alarm(peer->node, &peer->retry, RETRY_NS, retry);
	return ferry_fail_no_memory(why, "a message that it sent");
}

static enum ferry_code handle(struct ferry_peer *peer, const void *message, size_t size,
			      struct ferry_status *why)
{
	/* Its answer needs room too. */
	if (unlikely(ferry_peer_make_room(peer, NULL, NULL)))
		return ferry_peer_starve(peer, why);
	return ferry_protocol_handle(peer, message, size, why);
}

static bool read_messages(struct ferry_peer *peer, const struct ferry_wait *wait)
{
	struct ferry_link *link = peer->link;
	/* What came before the link broke still counts, all of it. */
	bool broken = link->failure.code;
	size_t limit = broken ? FERRY_MAX_PENDING : MESSAGES_PER_PASS, count = 0, size;
	struct ferry_status why;
	const void *message;
	bool ready = false;

	while (count < limit && (message = link->ops->peek(link, &size))) {
		if (!ferry_express_deliver(peer, message, size)) {
			/* It may be for a receive that is about to be posted, and would be copied twice. */
			if (ready)
				break;
			if (unlikely(handle(peer, message, size, &why))) {
				if (!peer->retry.ring)
					ferry_peer_lose(peer, &why);
				return true;
			}
		}
		link->ops->consume(link);
		peer->heard = true;
		count++;
		ready = ready || (wait && !broken && wait->ready(wait->argument));
		/* Looking for the next message costs a cache miss. */
		if (ready && !peer->receiving.hold.users)
			break;
	}
	if (unlikely(broken))
		ferry_peer_lose(peer, &link->failure);
	return count || broken;
}

static bool route_has_work(const struct ferry_peer *peer)
{
	return ferry_route_busy(&peer->route) ||
	       atomic_load_explicit(&peer->route.has_ended, memory_order_relaxed);
}

bool ferry_peer_poll(struct ferry_peer *peer, const struct ferry_wait *wait)
{
	bool moved = false;

	if (likely(!peer->lost)) {
		moved = peer->link->ops->poll(peer->link);
		moved |= likely(!peer->retry.ring) && read_messages(peer, wait);
	}
	if (route_has_work(peer) && ferry_route_advance(&peer->route)) {
		moved = true;
		if (peer->lost)
			ferry_node_changed(peer->node);
	}
	if (unlikely(!ferry_list_empty(&peer->receiving.borrowing)))
		moved |= ferry_borrows_advance(peer);
	if (unlikely(!ferry_list_empty(&peer->receiving.returns)))
		moved |= ferry_returns_advance(peer);
	return ferry_peer_transmit(peer) || moved;
}

static void await_message(const _Atomic uint64_t *length, const void *answer)
{
	for (int i = 0; i < WATCH_SPINS; i++) {
		if (atomic_load_explicit(length, memory_order_relaxed)) {
			/* The peer polls that line, so taking it overlaps with handling the message. */
			prefetch_to_write(answer);
			return;
		}
		cpu_relax();
	}
}

/* Polling the line that a streaming sender writes would make it miss on every message. */
static void stand_back(void)
{
	for (int i = 0; i < WATCH_SPINS; i++)
		cpu_relax();
}

bool ferry_peer_watch(struct ferry_peer *peer)
{
	struct ferry_shm_link *shm = peer->route.shm;
	bool streams = peer->receiving.streak > 1;
	const _Atomic uint64_t *length;
	const void *answer;

	if (!shm || peer->lost || route_has_work(peer) || ferry_peer_has_backlog(peer))
		return false;
	length = ferry_ring_next_length(&shm->reader);
	answer = ferry_ring_next_room(&shm->writer);
	peer->receiving.streak = 0;
	peer->pins++;
	ferry_node_unlock(peer->node);
	if (streams)
		stand_back();
	else
		await_message(length, answer);
	ferry_node_lock(peer->node);
	ferry_peer_unpin(peer);
	return true;
}

bool ferry_peer_arm(struct ferry_peer *peer)
{
	return peer->lost || peer->retry.ring ||
	       (!peer->link->failure.code && !peer->unflushed && peer->link->ops->arm(peer->link));
}

void ferry_peer_settle(struct ferry_peer *peer)
{
	if (unlikely(!ferry_list_empty(&peer->receiving.returns)))
		ferry_returns_advance(peer);
	if (route_has_work(peer))
		ferry_route_advance(&peer->route);
	if (unlikely(!ferry_list_empty(&peer->receiving.borrowing)))
		ferry_borrows_advance(peer);
	ferry_peer_transmit(peer);
	if (route_has_work(peer) || ferry_peer_has_backlog(peer) || peer->link->failure.code ||
	    peer->link->writes_unseen)
		ferry_node_rouse(peer->node);
}
