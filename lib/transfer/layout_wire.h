/* SPDX-License-Identifier: MIT */
/*
 * Whoever copies needs both layouts: the receiver of a pull, and the sender of RDMA writes. One goes
 * in parts that follow each other, first its form and then its indices.
 *
 * A source's goes ahead of its offer, so that a pull needs nothing more of the sender, for as long
 * as the pending sends' layouts fit a fixed credit. Otherwise the receiver asks once it begins.
 */
#ifndef FERRY_TRANSFER_LAYOUT_WIRE_H
#define FERRY_TRANSFER_LAYOUT_WIRE_H

#include <ferry/status.h>

#include "transfer/layout.h"

struct ferry_outbound;
struct ferry_route;

enum ferry_layout_role {
	FERRY_LAYOUT_AHEAD = 1, /* a source's, before its offer */
	FERRY_LAYOUT_ASKED = 2, /* a source's, as an answer */
	FERRY_LAYOUT_DESTINATION = 3, /* before the one grant of its send */
};

/* Its bytes follow it. */
struct ferry_layout_part {
	uint64_t send;
	uint32_t role, bytes;
};

/* A route's share. */
struct ferry_layout_exchange {
	size_t sent_ahead, held_ahead; /* of the credit */
	struct ferry_hash held; /* by send */
	struct ferry_list held_list;

	struct ferry_layout *arriving;
	struct ferry_layout_part first_part;
	size_t indices_arrived;
};

void ferry_layout_exchange_init(struct ferry_layout_exchange *exchange);
void ferry_layout_exchange_destroy(struct ferry_layout_exchange *exchange);

void ferry_layout_send(struct ferry_route *route, uint64_t send, enum ferry_layout_role role,
		       const struct ferry_layout *layout);

/* For a source that has a layout, just before its offer. */
void ferry_layout_send_ahead(struct ferry_outbound *outbound);
/* Returns false if a receiver could not have asked. */
bool ferry_layout_answer(struct ferry_outbound *outbound);

/* @outbound is that of the part's send, if there is one. A failure ends the link. */
enum ferry_code ferry_layout_arrive(struct ferry_route *route, const struct ferry_layout_part *part,
				    const void *bytes, struct ferry_outbound *outbound,
				    struct ferry_status *why);

/* Hands over the layout that came ahead of a send, or NULL. */
struct ferry_layout *ferry_layout_claim(struct ferry_route *route, uint64_t send);

#endif
