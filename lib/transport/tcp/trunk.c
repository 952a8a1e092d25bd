// SPDX-License-Identifier: MIT
/*
 * The connection that the node's own threads drive. It holds one write at most, and a small one, so
 * a message never waits long. The bytes of writes are taken out of the inbox as they are parsed,
 * which leaves only messages there, each 8-byte aligned.
 */
#include <endian.h>
#include <string.h>
#include <sys/epoll.h>

#include "transport/tcp/tcp.h"

/* While a window is open, reading further than this would copy much of a write twice. */
#define LOOKAHEAD (2 * KIB)

static size_t message_span(size_t bytes)
{
	return FERRY_TCP_MESSAGE_HEAD + ALIGN_UP(bytes, 8);
}

/* Works wherever the head lies, and however much of it is there. */
static struct ferry_tcp_head head_at(const char *at, size_t bytes)
{
	struct ferry_tcp_head head = { 0 };

	memcpy(&head, at, bytes);
	return head;
}

static bool has_output(const struct ferry_tcp_trunk *trunk)
{
	return !trunk->mute && (trunk->stream.out.left || trunk->sent < trunk->committed);
}

static void fail(struct ferry_tcp *tcp, const struct ferry_status *why)
{
	if (tcp->link.failure.code)
		return;
	tcp->link.failure = *why;
	tcp->trunk.mute = true;
	ferry_tcp_announce(tcp);
}

static void watch_output(struct ferry_tcp *tcp, bool wanted)
{
	struct ferry_status why;

	if (tcp->trunk.watching_output == wanted)
		return;
	tcp->trunk.watching_output = wanted;
	if (ferry_link_watch(&tcp->link, tcp->trunk.stream.channel.fd,
			     EPOLLIN | (wanted ? EPOLLOUT : 0), &why))
		fail(tcp, &why);
}

/*
 * A connection that has ended may only show that the peer is leaving, and its last messages may
 * still be on their way. So the trunk's output is ended too, and the link fails when its input does.
 */
static void handle_trouble(struct ferry_tcp *tcp, const struct ferry_status *trouble)
{
	if (trouble->code != FERRY_UNAVAILABLE) {
		fail(tcp, trouble);
	} else if (!tcp->trunk.mute) {
		tcp->trunk.mute = true;
		shutdown(tcp->trunk.stream.channel.fd, SHUT_WR);
		watch_output(tcp, false);
	}
}

static enum ferry_code send_some(struct ferry_tcp *tcp, size_t *sent, struct ferry_status *why)
{
	struct ferry_tcp_trunk *trunk = &tcp->trunk;
	struct iovec messages = { trunk->outbox + trunk->sent, trunk->committed - trunk->sent };
	enum ferry_code code;

	if (trunk->stream.out.left) {
		pthread_mutex_lock(&tcp->lock);
		code = ferry_tcp_send_frame(&trunk->stream, sent, why);
		pthread_mutex_unlock(&tcp->lock);
		return code;
	}
	code = ferry_channel_send(&trunk->stream.channel, &messages, 1, sent, why);
	if (!code)
		trunk->sent += *sent;
	return code;
}

static bool push(struct ferry_tcp *tcp)
{
	struct ferry_tcp_trunk *trunk = &tcp->trunk;
	struct ferry_status why;
	bool moved = false;

	while (has_output(trunk) && !trunk->blocked) {
		size_t sent = 0;

		if (send_some(tcp, &sent, &why)) {
			handle_trouble(tcp, &why);
			return true;
		}
		trunk->blocked = !sent;
		moved |= sent;
	}
	watch_output(tcp, has_output(trunk));
	if (moved && trunk->starved) {
		trunk->starved = false;
		tcp->news = true;
	}
	return moved;
}

void ferry_tcp_flush(struct ferry_link *link)
{
	push(ferry_tcp_of(link));
}

void *ferry_tcp_reserve(struct ferry_link *link, size_t bytes)
{
	struct ferry_tcp *tcp = ferry_tcp_of(link);
	struct ferry_tcp_trunk *trunk = &tcp->trunk;
	size_t room = sizeof(trunk->outbox) - message_span(bytes);

	if (trunk->committed > room)
		push(tcp);
	if (trunk->mute || trunk->sent == trunk->committed) {
		trunk->sent = 0;
		trunk->committed = 0;
	} else if (trunk->committed > room) {
		size_t gone = ALIGN_DOWN(trunk->sent, 8);

		if (trunk->committed - gone > room) {
			trunk->starved = true;
			return NULL;
		}
		memmove(trunk->outbox, trunk->outbox + gone, trunk->committed - gone);
		trunk->sent -= gone;
		trunk->committed -= gone;
	}
	return trunk->outbox + trunk->committed + FERRY_TCP_MESSAGE_HEAD;
}

void ferry_tcp_commit(struct ferry_link *link, size_t bytes)
{
	struct ferry_tcp_trunk *trunk = &ferry_tcp_of(link)->trunk;
	struct ferry_tcp_head head = { htole32(FERRY_TCP_MESSAGE), htole32(bytes) };

	memcpy(trunk->outbox + trunk->committed, &head, FERRY_TCP_MESSAGE_HEAD);
	trunk->committed += message_span(bytes);
}

bool ferry_tcp_trunk_write(struct ferry_tcp *tcp, struct ferry_write *write)
{
	push(tcp);
	if (has_output(&tcp->trunk) || tcp->trunk.mute)
		return false;
	pthread_mutex_lock(&tcp->lock);
	ferry_tcp_cut_frame(&tcp->trunk.stream, write, write->bytes);
	pthread_mutex_unlock(&tcp->lock);
	push(tcp);
	return true;
}

/* Starts on the frame whose head is at *@at, and places as much of it as came with the head. */
static enum ferry_code parse_write(struct ferry_tcp_trunk *trunk, size_t *at,
				   struct ferry_status *why)
{
	struct ferry_tcp_head head = head_at(trunk->inbox + *at, sizeof(head));
	struct ferry_tcp_stream *stream = &trunk->stream;
	enum ferry_code code = ferry_tcp_expect_frame(stream, &head, why);
	size_t bytes;

	if (code)
		return code;
	*at += sizeof(head);
	bytes = MIN(stream->in.left, trunk->received - *at);
	code = ferry_tcp_place_frame(stream, trunk->inbox + *at, bytes, why);
	*at += bytes;
	return code;
}

/* Moves @bytes at @at down over the writes that were taken out before them. */
static void close_gap(struct ferry_tcp_trunk *trunk, size_t at, size_t bytes)
{
	if (at != trunk->parsed)
		memmove(trunk->inbox + trunk->parsed, trunk->inbox + at, bytes);
}

static enum ferry_code parse(struct ferry_tcp_trunk *trunk, struct ferry_status *why)
{
	enum ferry_code code = FERRY_OK;
	size_t at = trunk->parsed;

	while (!code && trunk->received - at >= FERRY_TCP_MESSAGE_HEAD) {
		struct ferry_tcp_head head = head_at(trunk->inbox + at, FERRY_TCP_MESSAGE_HEAD);
		size_t bytes = le32toh(head.bytes), span = message_span(bytes);

		if (le32toh(head.kind) != FERRY_TCP_MESSAGE) {
			if (trunk->received - at < sizeof(head))
				break;
			code = parse_write(trunk, &at, why);
		} else if (bytes > FERRY_TCP_MAX_MESSAGE) {
			code = ferry_fail(
				why, FERRY_DATA_LOSS,
				"the peer sent a message of %zu bytes, and the limit is %zu", bytes,
				FERRY_TCP_MAX_MESSAGE);
		} else if (trunk->received - at >= span) {
			close_gap(trunk, at, span);
			trunk->parsed += span;
			at += span;
		} else {
			break;
		}
	}
	close_gap(trunk, at, trunk->received - at);
	trunk->received -= at - trunk->parsed;
	return code;
}

/* The inbox moves only when it holds no whole message, since one that is peeked must stay. */
static struct iovec make_room(struct ferry_tcp *tcp)
{
	struct ferry_tcp_trunk *trunk = &tcp->trunk;
	size_t partial = trunk->received - trunk->parsed, wanted = sizeof(trunk->inbox);

	if (trunk->consumed == trunk->parsed && trunk->parsed) {
		memmove(trunk->inbox, trunk->inbox + trunk->parsed, partial);
		trunk->consumed = 0;
		trunk->parsed = 0;
		trunk->received = partial;
	}
	if (tcp->windows_open) {
		struct ferry_tcp_head head =
			head_at(trunk->inbox + trunk->parsed, MIN(partial, FERRY_TCP_MESSAGE_HEAD));

		wanted = LOOKAHEAD;
		if (partial >= FERRY_TCP_MESSAGE_HEAD && le32toh(head.kind) == FERRY_TCP_MESSAGE)
			wanted += message_span(le32toh(head.bytes)) - partial;
	}
	return (struct iovec){ trunk->inbox + trunk->received,
			       MIN(wanted, sizeof(trunk->inbox) - trunk->received) };
}

static bool pull(struct ferry_tcp *tcp)
{
	struct ferry_tcp_trunk *trunk = &tcp->trunk;
	size_t frame_left = trunk->stream.in.left;
	struct iovec room = make_room(tcp);
	struct ferry_status why;
	enum ferry_code code;
	bool drained = true;

	if (!room.iov_len)
		return false;
	pthread_mutex_lock(&tcp->lock);
	code = ferry_tcp_receive(&trunk->stream, &room, &drained, &why);
	if (!code) {
		trunk->received += room.iov_len;
		code = parse(trunk, &why);
	}
	pthread_mutex_unlock(&tcp->lock);
	trunk->readable = !drained;
	if (code)
		fail(tcp, &why);
	return code || room.iov_len || trunk->stream.in.left != frame_left;
}

bool ferry_tcp_poll(struct ferry_link *link)
{
	struct ferry_tcp *tcp = ferry_tcp_of(link);
	struct ferry_tcp_trunk *trunk = &tcp->trunk;
	bool moved = false;

	if (link->signalled) {
		link->signalled = false;
		trunk->readable = true;
		trunk->blocked = false;
	}
	if (trunk->readable && !link->failure.code)
		moved |= pull(tcp);
	moved |= push(tcp);
	if (!tcp->news)
		return moved;

	tcp->news = false;
	pthread_mutex_lock(&tcp->lock);
	if (tcp->trouble.code)
		handle_trouble(tcp, &tcp->trouble);
	pthread_mutex_unlock(&tcp->lock);
	return true;
}

bool ferry_tcp_arm(struct ferry_link *link)
{
	struct ferry_tcp *tcp = ferry_tcp_of(link);
	const struct ferry_tcp_trunk *trunk = &tcp->trunk;

	return !tcp->news && !link->signalled && !trunk->readable &&
	       trunk->consumed == trunk->parsed && (trunk->blocked || !has_output(trunk));
}

const void *ferry_tcp_peek(struct ferry_link *link, size_t *bytes)
{
	const struct ferry_tcp_trunk *trunk = &ferry_tcp_of(link)->trunk;
	const char *at = trunk->inbox + trunk->consumed;

	if (trunk->consumed == trunk->parsed)
		return NULL;
	*bytes = le32toh(head_at(at, FERRY_TCP_MESSAGE_HEAD).bytes);
	return at + FERRY_TCP_MESSAGE_HEAD;
}

void ferry_tcp_consume(struct ferry_link *link)
{
	size_t bytes;

	if (ferry_tcp_peek(link, &bytes))
		ferry_tcp_of(link)->trunk.consumed += message_span(bytes);
}
