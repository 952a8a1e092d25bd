// SPDX-License-Identifier: MIT
/*
 * Frames of writes, straight from the source to a socket and from a socket into the window. A write
 * is not issued before its last byte is in a socket, so one that was padded never is.
 */
#include <endian.h>
#include <inttypes.h>

#include "transport/tcp/tcp.h"

/* At least a TLS record, which must be offered again in full after a short send. */
#define FILLER_SIZE (16 * KIB)

static void begin_touching(struct ferry_tcp_stream *stream, const void *write_or_window)
{
	stream->touching = write_or_window;
	pthread_mutex_unlock(&stream->tcp->lock);
}

static void end_touching(struct ferry_tcp_stream *stream)
{
	pthread_mutex_lock(&stream->tcp->lock);
	stream->touching = NULL;
	pthread_cond_signal(&stream->tcp->untouched);
}

static struct ferry_tcp_stream *stream_at(struct ferry_tcp *tcp, unsigned int index)
{
	return index < tcp->lane_count ? &tcp->lanes[index].stream : &tcp->trunk.stream;
}

void ferry_tcp_take_back(struct ferry_tcp *tcp, const void *write_or_window)
{
	for (unsigned int i = 0; i <= tcp->lane_count; i++) {
		struct ferry_tcp_stream *stream = stream_at(tcp, i);

		if (stream->out.write == write_or_window)
			stream->out.write = NULL;
		if (stream->in.window == write_or_window)
			stream->in.window = NULL;
	}
	for (unsigned int i = 0; i < tcp->lane_count; i++)
		while (tcp->lanes[i].stream.touching == write_or_window)
			pthread_cond_wait(&tcp->untouched, &tcp->lock);
}

void ferry_tcp_cut_frame(struct ferry_tcp_stream *stream, struct ferry_write *write, size_t bytes)
{
	stream->out.head = (struct ferry_tcp_head){
		.kind = htole32(FERRY_TCP_WRITE),
		.bytes = htole32(bytes),
		.window = htole64(write->window.address),
		.offset = htole64(write->offset + write->posted),
	};
	stream->out.head_left = sizeof(stream->out.head);
	stream->out.left = bytes;
	stream->out.write = write;
	stream->out.data = write->data + write->posted;
	write->posted += bytes;
	write->in_flight++;
	if (write->posted == write->bytes)
		ferry_list_remove(&write->link);
}

static void frame_sent(struct ferry_tcp_stream *stream)
{
	struct ferry_write *write = stream->out.write;

	stream->out.write = NULL;
	if (!write || --write->in_flight || write->posted < write->bytes)
		return;
	if (ferry_tcp_lends(stream->tcp, write))
		ferry_tcp_await_receipts(stream->tcp, write);
	else
		ferry_tcp_issue(stream->tcp, write);
}

enum ferry_code ferry_tcp_send_frame(struct ferry_tcp_stream *stream, size_t *sent,
				     struct ferry_status *why)
{
	static char padding[FILLER_SIZE];
	size_t head_left = stream->out.head_left, head_sent;
	struct iovec parts[] = {
		{ (char *)(&stream->out.head + 1) - head_left, head_left },
		{ (void *)stream->out.data, stream->out.left },
	};
	bool lend = stream->out.write && ferry_tcp_lends(stream->tcp, stream->out.write);
	enum ferry_code code;

	if (!stream->out.write)
		parts[1] = (struct iovec){ padding, MIN(stream->out.left, sizeof(padding)) };
	begin_touching(stream, stream->out.write);
	if (lend)
		code = ferry_tcp_splice(&stream->channel, parts, sent, why);
	else
		code = ferry_channel_send(&stream->channel, parts + !head_left, 2 - !head_left,
					  sent, why);
	end_touching(stream);
	if (code)
		return code;

	head_sent = MIN(*sent, head_left);
	stream->out.head_left -= head_sent;
	stream->out.data += *sent - head_sent;
	stream->out.left -= *sent - head_sent;
	if (!stream->out.left)
		frame_sent(stream);
	return FERRY_OK;
}

enum ferry_code ferry_tcp_expect_frame(struct ferry_tcp_stream *stream,
				       const struct ferry_tcp_head *head, struct ferry_status *why)
{
	uint64_t name = le64toh(head->window), offset = le64toh(head->offset);
	struct ferry_window *window = stream->tcp->windows[name % FERRY_MAX_WINDOWS];
	uint64_t serial = name / FERRY_MAX_WINDOWS;
	size_t bytes = le32toh(head->bytes);

	if (le32toh(head->kind) != FERRY_TCP_WRITE)
		return ferry_fail(why, FERRY_DATA_LOSS, "the peer sent a frame of kind %" PRIu32,
				  le32toh(head->kind));
	if (!bytes || bytes > FERRY_TCP_MAX_FRAME)
		return ferry_fail(why, FERRY_DATA_LOSS,
				  "the peer sent a frame of %zu bytes, not 1 to %zu", bytes,
				  FERRY_TCP_MAX_FRAME);
	if (!serial || serial > stream->tcp->windows_opened)
		return ferry_fail(why, FERRY_DATA_LOSS,
				  "the peer wrote to window %#" PRIx64 ", which was never opened",
				  name);
	if (window && window->name.address != name)
		window = NULL;
	if (window && (offset > window->bytes || bytes > window->bytes - offset))
		return ferry_fail(why, FERRY_DATA_LOSS,
				  "the peer wrote %zu bytes at offset %" PRIu64
				  " of a window of %zu bytes",
				  bytes, offset, window->bytes);

	stream->in.left = bytes;
	stream->in.window = window;
	stream->in.data = window ? window->data + offset : NULL;
	return FERRY_OK;
}

enum ferry_code ferry_tcp_advance_frame(struct ferry_tcp_stream *stream, size_t bytes,
					struct ferry_status *why)
{
	struct ferry_window *window = stream->in.window;

	stream->in.left -= bytes;
	if (!window || !bytes)
		return FERRY_OK;
	if (bytes > window->bytes - window->arrived)
		return ferry_fail(why, FERRY_DATA_LOSS, "the peer wrote part of a window twice");
	stream->in.data += bytes;
	if (!stream->in.left)
		stream->in.window = NULL;
	window->arrived += bytes;
	if (window->arrived == window->bytes)
		ferry_tcp_announce(stream->tcp);
	return FERRY_OK;
}

enum ferry_code ferry_tcp_receive(struct ferry_tcp_stream *stream, struct iovec *next,
				  bool *drained, struct ferry_status *why)
{
	char discarded[FILLER_SIZE];
	size_t left = stream->in.left, received;
	struct iovec parts[] = { { stream->in.data, left }, *next };
	enum ferry_code code;

	if (!stream->in.window) {
		parts[0] = (struct iovec){ discarded, MIN(left, sizeof(discarded)) };
		if (left > sizeof(discarded))
			parts[1].iov_len = 0;
	}
	begin_touching(stream, stream->in.window);
	code = ferry_channel_receive(&stream->channel, parts + !left, 2 - !left, &received, why);
	end_touching(stream);
	if (code)
		return code;

	*drained = received < parts[0].iov_len + parts[1].iov_len;
	next->iov_len = received - MIN(received, left);
	return ferry_tcp_advance_frame(stream, MIN(received, left), why);
}
