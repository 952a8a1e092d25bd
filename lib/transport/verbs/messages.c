// SPDX-License-Identifier: MIT
/*
 * Messages, packed into packets that go by SEND into the peer's posted buffers. Each packet costs a
 * credit, which the peer gives back once it has read the packet.
 *
 * A SEND's immediate data returns credits and tells which rails are cut. If no packet is leaving, an
 * empty SEND, a note, carries that. A note needs no credit, because few can be unseen at once: two
 * that each return half the credits, and one for each rail that can be cut.
 */
#include <endian.h>
#include <errno.h>
#include <string.h>
#include <sys/mman.h>

#include "base/status.h"
#include "transport/verbs/registration.h"
#include "transport/verbs/verbs_link.h"

#define MAX_UNSEEN_NOTES (2 + FERRY_MAX_RAILS - 1)
#define MAILBOX_BYTES ((FERRY_RAIL_RECEIVES + FERRY_PACKETS) * FERRY_PACKET_BYTES)
#define RAILS_SHIFT 16
#define CREDITS_MASK 0xffff

_Static_assert(FERRY_RAIL_RECEIVES >= FERRY_PACKETS + MAX_UNSEEN_NOTES, "a note needs a buffer");

/* Each message follows its length, and is padded to a multiple of this. */
typedef uint64_t message_length;

static size_t room_for(size_t bytes)
{
	return sizeof(message_length) + ALIGN_UP(bytes, sizeof(message_length));
}

static char *receive_buffer(const struct ferry_mailbox *mailbox, unsigned int buffer)
{
	return mailbox->memory + buffer * FERRY_PACKET_BYTES;
}

static char *send_buffer(const struct ferry_mailbox *mailbox, uint64_t packet)
{
	return receive_buffer(mailbox, FERRY_RAIL_RECEIVES + packet % FERRY_PACKETS);
}

static void post_receive(struct ferry_verbs_link *verbs, unsigned int buffer)
{
	struct ibv_sge data = { (uintptr_t)receive_buffer(&verbs->mailbox, buffer),
				FERRY_PACKET_BYTES, verbs->mailbox.mr->lkey };
	struct ibv_recv_wr *refused, request = { .wr_id = FERRY_RAIL_RECEIVE_ID | buffer,
						 .sg_list = &data,
						 .num_sge = 1 };
	struct ferry_rail *rail = verbs->rails[0];

	if (!rail->post_error)
		rail->post_error = ibv_post_recv(rail->qp, &request, &refused);
}

enum ferry_code ferry_mailbox_open(struct ferry_verbs_link *verbs, struct ferry_status *why)
{
	struct ferry_mailbox *mailbox = &verbs->mailbox;
	struct ferry_rail *rail = verbs->rails[0];
	enum ferry_code code;
	char *memory;

	memory = mmap(NULL, MAILBOX_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1,
		      0);
	if (memory == MAP_FAILED)
		return ferry_fail_errno(why, errno, "allocating buffers for RDMA messages");
	/* Saves a fork from copying pinned pages that the child cannot use. */
	madvise(memory, MAILBOX_BYTES, MADV_DONTFORK);
	mailbox->memory = memory;
	code = ferry_register_buffers(rail->port.nic, memory, MAILBOX_BYTES, &mailbox->mr, why);
	if (code) {
		ferry_status_prefix(why, "buffers for RDMA messages");
		return code;
	}
	mailbox->credits = FERRY_PACKETS;
	verbs->link.max_message = FERRY_PACKET_BYTES - sizeof(message_length);
	for (unsigned int buffer = 0; buffer < FERRY_RAIL_RECEIVES; buffer++)
		post_receive(verbs, buffer);
	if (rail->post_error)
		return ferry_fail_errno(why, rail->post_error, "posting receives on %s",
					rail->port.nic->name);
	return FERRY_OK;
}

void ferry_mailbox_close(struct ferry_mailbox *mailbox)
{
	if (mailbox->mr)
		ferry_rdma.ibv_dereg_mr(mailbox->mr);
	if (mailbox->memory)
		munmap(mailbox->memory, MAILBOX_BYTES);
}

/* NULL while every buffer holds a packet that is closed. */
static uint32_t *open_packet(struct ferry_mailbox *mailbox)
{
	if (mailbox->closed - mailbox->reclaimed == FERRY_PACKETS)
		return NULL;
	return &mailbox->lengths[mailbox->closed % FERRY_PACKETS];
}

void *ferry_verbs_reserve(struct ferry_link *link, size_t bytes)
{
	struct ferry_mailbox *mailbox = &to_verbs_link(link)->mailbox;
	uint32_t *length = open_packet(mailbox);

	if (length && *length + room_for(bytes) > FERRY_PACKET_BYTES) {
		mailbox->closed++;
		length = open_packet(mailbox);
	}
	if (!length)
		return NULL;
	return send_buffer(mailbox, mailbox->closed) + *length + sizeof(message_length);
}

void ferry_verbs_commit(struct ferry_link *link, size_t bytes)
{
	struct ferry_mailbox *mailbox = &to_verbs_link(link)->mailbox;
	uint32_t *length = &mailbox->lengths[mailbox->closed % FERRY_PACKETS];

	*(message_length *)(send_buffer(mailbox, mailbox->closed) + *length) = htole64(bytes);
	*length += room_for(bytes);
}

static void add_send(struct ferry_verbs_link *verbs, const char *data, uint32_t bytes, bool signal)
{
	struct ferry_mailbox *mailbox = &verbs->mailbox;
	struct ferry_work_request request = { .bytes = bytes };
	struct ibv_send_wr *send =
		ferry_rail_add(verbs->rails[0], request, data, mailbox->mr->lkey, true, signal);

	send->opcode = IBV_WR_SEND_WITH_IMM;
	send->imm_data = htobe32(verbs->rails_cut << RAILS_SHIFT | mailbox->credits_owed);
	mailbox->credits_owed = 0;
	mailbox->rails_told = verbs->rails_cut;
}

/* The open packet is closed only as it leaves, so that messages gather in it while it cannot. */
static bool next_packet(struct ferry_mailbox *mailbox)
{
	const uint32_t *length;

	if (mailbox->sent < mailbox->closed)
		return true;
	length = open_packet(mailbox);
	if (!length || !*length)
		return false;
	mailbox->closed++;
	return true;
}

void ferry_mailbox_add_requests(struct ferry_verbs_link *verbs)
{
	struct ferry_mailbox *mailbox = &verbs->mailbox;
	const struct ferry_rail *rail = verbs->rails[0];

	while (mailbox->credits && ferry_rail_has_room(rail) && next_packet(mailbox)) {
		uint64_t packet = mailbox->sent++;
		uint32_t *length = &mailbox->lengths[packet % FERRY_PACKETS];

		mailbox->credits--;
		/* It takes a completion to get the buffers back. */
		add_send(verbs, send_buffer(mailbox, packet), *length,
			 mailbox->sent % (FERRY_PACKETS / 2) == 0);
		*length = 0;
	}
	if ((mailbox->credits_owed >= FERRY_PACKETS / 2 ||
	     mailbox->rails_told != verbs->rails_cut) &&
	    ferry_rail_has_room(rail))
		add_send(verbs, NULL, 0, false);
}

static void refuse(struct ferry_verbs_link *verbs, const char *what)
{
	struct ferry_status why;

	ferry_fail(&why, FERRY_DATA_LOSS, "the peer sent %s over RDMA", what);
	ferry_verbs_break(verbs, &why);
}

void ferry_mailbox_received(struct ferry_verbs_link *verbs, const struct ibv_wc *wc)
{
	struct ferry_mailbox *mailbox = &verbs->mailbox;
	unsigned int buffer = wc->wr_id & ~FERRY_RAIL_RECEIVE_ID;
	uint32_t news = be32toh(wc->imm_data), rails_cut = news >> RAILS_SHIFT;

	if (wc->opcode != IBV_WC_RECV || !(wc->wc_flags & IBV_WC_WITH_IMM) ||
	    wc->byte_len % sizeof(message_length) || rails_cut >> verbs->rail_count ||
	    rails_cut & 1 || mailbox->credits + (news & CREDITS_MASK) > FERRY_PACKETS) {
		refuse(verbs, "a malformed packet");
		return;
	}
	mailbox->credits += news & CREDITS_MASK;
	verbs->rails_cut_by_peer |= rails_cut;

	if (!wc->byte_len) {
		post_receive(verbs, buffer);
	} else if (mailbox->arrived - mailbox->read == FERRY_PACKETS) {
		refuse(verbs, "more packets than it had credits for");
	} else {
		mailbox->unread[mailbox->arrived % FERRY_PACKETS].buffer = buffer;
		mailbox->unread[mailbox->arrived++ % FERRY_PACKETS].bytes = wc->byte_len;
	}
}

const void *ferry_verbs_peek(struct ferry_link *link, size_t *bytes)
{
	struct ferry_mailbox *mailbox = &to_verbs_link(link)->mailbox;
	unsigned int at = mailbox->read % FERRY_PACKETS;
	const message_length *length;

	if (mailbox->read == mailbox->arrived)
		return NULL;
	length = (const void *)(receive_buffer(mailbox, mailbox->unread[at].buffer) +
				mailbox->read_offset);
	if (le64toh(*length) > mailbox->unread[at].bytes - mailbox->read_offset - sizeof(*length)) {
		refuse(to_verbs_link(link), "a message that is longer than its packet");
		return NULL;
	}
	mailbox->peeked_bytes = le64toh(*length);
	*bytes = mailbox->peeked_bytes;
	return length + 1;
}

void ferry_verbs_consume(struct ferry_link *link)
{
	struct ferry_verbs_link *verbs = to_verbs_link(link);
	struct ferry_mailbox *mailbox = &verbs->mailbox;
	unsigned int at = mailbox->read % FERRY_PACKETS;

	mailbox->read_offset += room_for(mailbox->peeked_bytes);
	if (mailbox->read_offset < mailbox->unread[at].bytes)
		return;
	mailbox->read_offset = 0;
	mailbox->read++;
	post_receive(verbs, mailbox->unread[at].buffer);
	if (++mailbox->credits_owed >= FERRY_PACKETS / 2)
		ferry_verbs_push(verbs);
}
