// SPDX-License-Identifier: MIT
/* Sending messages. Those that the link has no room for wait in a backlog, each behind its size. */
#include <string.h>

#include "rendezvous/op.h"

/* More than the largest message. The pages are not touched until they are needed. */
#define SPARE_BYTES (64 * KIB)

enum ferry_code ferry_peer_grow_backlog(struct ferry_peer *peer, const struct ferry_layout *layout,
					struct ferry_status *why)
{
	struct ferry_backlog *backlog = &peer->backlog;
	/* Twice the indices, which covers the heads of their messages. */
	size_t layout_bytes =
		layout ? 2 * sizeof(*layout->indices) * ferry_layout_index_count(&layout->form) : 0;

	if (!ferry_bytes_fit(&backlog->buffer, backlog->end + layout_bytes + SPARE_BYTES))
		return ferry_fail_no_memory(why, "a message");
	return FERRY_OK;
}

static size_t record_size(size_t message_size)
{
	return sizeof(size_t) + ALIGN_UP(message_size, sizeof(size_t));
}

static void *extend_backlog(struct ferry_backlog *backlog, size_t size)
{
	size_t *record;

	if (backlog->start > backlog->end / 2) {
		backlog->end -= backlog->start;
		memmove(backlog->buffer.data, (char *)backlog->buffer.data + backlog->start,
			backlog->end);
		backlog->start = 0;
	}
	if (!ferry_bytes_fit(&backlog->buffer, backlog->end + record_size(size)))
		return NULL;
	record = (size_t *)((char *)backlog->buffer.data + backlog->end);
	backlog->end += record_size(size);
	backlog->entered++;
	*record = size;
	return record + 1;
}

bool ferry_peer_send(struct ferry_peer *peer, const struct ferry_message *message)
{
	struct ferry_link *link = peer->link;
	size_t size = ferry_message_size(message);
	void *room = NULL;

	/* Nothing may follow a message that was dropped. */
	if (unlikely(peer->lost || link->failure.code))
		return false;
	if (likely(!ferry_peer_has_backlog(peer)))
		room = link->ops->reserve(link, size);
	if (likely(room)) {
		ferry_message_encode(message, room);
		link->ops->commit(link, size);
		peer->unflushed = true;
		return true;
	}
	room = extend_backlog(&peer->backlog, size);
	if (room)
		ferry_message_encode(message, room);
	else
		ferry_fail_no_memory(&link->failure, "a message to it");
	return false;
}

void ferry_peer_send_number(struct ferry_peer *peer, enum ferry_message_type type, uint64_t number,
			    const struct ferry_status *failure)
{
	union ferry_message_body body;

	body.number = number;
	ferry_peer_send(peer, &(struct ferry_message){ type, &body, .failure = failure });
}

void ferry_peer_send_credit(struct ferry_peer *peer)
{
	struct ferry_peer_receiving *receiving = &peer->receiving;
	bool unflushed = peer->unflushed;

	ferry_peer_send_number(peer, FERRY_MESSAGE_CREDIT, receiving->credit_owed, NULL);
	receiving->credit_used -= receiving->credit_owed;
	receiving->credit_owed = 0;
	/* A ring shows it without a flush, which would wake a thread of a sender that is busy. */
	if (peer->route.shm)
		peer->unflushed = unflushed;
}

static bool drain_backlog(struct ferry_peer *peer)
{
	struct ferry_backlog *backlog = &peer->backlog;
	struct ferry_link *link = peer->link;
	bool moved = false;

	while (ferry_peer_has_backlog(peer)) {
		const size_t *record =
			(const size_t *)((char *)backlog->buffer.data + backlog->start);
		void *room = link->ops->reserve(link, *record);

		if (!room)
			break;
		memcpy(room, record + 1, *record);
		link->ops->commit(link, *record);
		backlog->start += record_size(*record);
		backlog->left++;
		moved = true;
	}
	ferry_sends_unthrottle(peer);
	return moved;
}

bool ferry_peer_transmit(struct ferry_peer *peer)
{
	bool moved;

	if (unlikely(peer->lost || peer->link->failure.code))
		return false;
	moved = unlikely(ferry_peer_has_backlog(peer)) && drain_backlog(peer);
	if (moved || peer->unflushed)
		peer->link->ops->flush(peer->link);
	peer->unflushed = false;
	return moved;
}
