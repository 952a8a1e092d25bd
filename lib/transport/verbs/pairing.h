/* SPDX-License-Identifier: MIT */
/*
 * Which of this end's addresses talk to which of the peer's. Each end offers its addresses, rates
 * its way from each of them to each of the peer's, and from the two sets of ratings both work out
 * the same pairs. Offers and ratings cross the wire. There is no I/O here.
 */
#ifndef FERRY_TRANSPORT_VERBS_PAIRING_H
#define FERRY_TRANSPORT_VERBS_PAIRING_H

#include "transport/link.h"
#include "transport/verbs/netlink.h"

#define FERRY_MAX_ADDRESSES 64
#define FERRY_ADDRESS_TEXT_SIZE 64

#define FERRY_ADDRESS_NEEDS_GRH 0x1 /* InfiniBand: its LID is not enough */
#define FERRY_ADDRESS_HAS_CONTROL 0x2 /* the control connection runs over it, so it works */

struct ferry_verbs_address {
	struct in6_addr gid;
	uint32_t megabits_per_second;
	uint32_t max_message_bytes;
	uint16_t lid;
	uint8_t gid_type; /* enum ibv_gid_type */
	uint8_t mtu; /* enum ibv_mtu */
	uint8_t port_id; /* the same for the addresses of one port */
	uint8_t flags;
	uint8_t unused[2];
};

struct ferry_verbs_offer {
	uint32_t count;
	struct ferry_verbs_address addresses[FERRY_MAX_ADDRESSES];
};

/* From worst to best. */
enum ferry_reach {
	FERRY_REACH_NONE,
	FERRY_REACH_GUESS, /* link-local, which says nothing about who is at the other end */
	FERRY_REACH_GATEWAY,
	FERRY_REACH_ON_LINK,
	FERRY_REACH_SUBNET,
	FERRY_REACH_SELF,
};

/* Indexed by the rater's address, then by the other end's. */
struct ferry_verbs_ratings {
	uint8_t reach[FERRY_MAX_ADDRESSES][FERRY_MAX_ADDRESSES];
};

struct ferry_pairing {
	bool initiator;
	struct ferry_verbs_offer ours, theirs;
	struct ferry_verbs_ratings our_ratings, their_ratings;
};

struct ferry_pair {
	unsigned int ours, theirs;
};

/* Looks for a route from our address number @from. */
typedef bool ferry_route_fn(void *context, unsigned int from, const struct in6_addr *to,
			    struct ferry_ip_route *route);

enum ferry_code ferry_verbs_offer_check(const struct ferry_verbs_offer *offer,
					struct ferry_status *why);

void ferry_pairing_rate(struct ferry_pairing *pairing, ferry_route_fn *find_route, void *context);

/* Returns how many pairs it took, best first, each on ports of its own. No pair is taken twice. */
unsigned int ferry_pairing_take(struct ferry_pairing *pairing,
				struct ferry_pair pairs[FERRY_MAX_RAILS]);

/* The failure for when there never was a pair. */
enum ferry_code ferry_pairing_fail(const struct ferry_pairing *pairing, struct ferry_status *why);

const char *ferry_verbs_address_text(const struct ferry_verbs_address *address,
				     char text[FERRY_ADDRESS_TEXT_SIZE]);

#endif
