// SPDX-License-Identifier: MIT
/*
 * Ending writes whose pages were lent to the sockets. The kernel reads those pages until the peer
 * has the bytes, so a write that was announced any sooner could be cancelled, overwritten by its
 * owner, and still be received. It is therefore issued only once every lane has asked for a receipt
 * behind it, and has got one. One round of asking is under way at a time.
 */
#include <endian.h>

#include "transport/tcp/tcp.h"

static void begin_round(struct ferry_tcp *tcp)
{
	struct ferry_write *write;

	if (tcp->receipts_due || ferry_list_empty(&tcp->lent))
		return;
	while ((write = ferry_list_pop(&tcp->lent, struct ferry_write, link)))
		ferry_list_append(&tcp->asked_for, &write->link);
	tcp->receipts_due = tcp->lane_count;
	for (unsigned int i = 0; i < tcp->lane_count; i++) {
		tcp->lanes[i].must_ask = true;
		ferry_tcp_lane_wake(&tcp->lanes[i]);
	}
}

static void end_round(struct ferry_tcp *tcp)
{
	struct ferry_write *write;

	while ((write = ferry_list_pop(&tcp->asked_for, struct ferry_write, link)))
		ferry_tcp_issue(tcp, write);
	begin_round(tcp);
}

void ferry_tcp_await_receipts(struct ferry_tcp *tcp, struct ferry_write *write)
{
	ferry_list_append(&tcp->lent, &write->link);
	begin_round(tcp);
}

static bool cut_head(struct ferry_tcp_stream *stream, enum ferry_tcp_kind kind)
{
	stream->out.head = (struct ferry_tcp_head){ .kind = htole32(kind) };
	stream->out.head_left = sizeof(stream->out.head);
	return true;
}

bool ferry_tcp_cut_receipt(struct ferry_tcp_lane *lane)
{
	if (lane->must_answer) {
		lane->must_answer = false;
		return cut_head(&lane->stream, FERRY_TCP_RECEIPT);
	}
	if (lane->must_ask) {
		lane->must_ask = false;
		lane->has_asked = true;
		return cut_head(&lane->stream, FERRY_TCP_ASK);
	}
	return false;
}

void ferry_tcp_owe_receipt(struct ferry_tcp_lane *lane)
{
	lane->must_answer = true;
	ferry_tcp_lane_wake(lane);
}

enum ferry_code ferry_tcp_take_receipt(struct ferry_tcp_lane *lane, struct ferry_status *why)
{
	struct ferry_tcp *tcp = lane->stream.tcp;

	if (!lane->has_asked)
		return ferry_fail(why, FERRY_DATA_LOSS,
				  "the peer sent a receipt that was not asked for");
	lane->has_asked = false;
	if (!--tcp->receipts_due)
		end_round(tcp);
	return FERRY_OK;
}
