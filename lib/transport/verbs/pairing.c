// SPDX-License-Identifier: MIT
#include "transport/verbs/pairing.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

#include "base/status.h"

#define SUBNET_PREFIX_BITS 64
#define LEAST_MAX_MESSAGE (64 * KIB)
#define ADDRESSES_LISTED 8

struct candidate {
	struct ferry_pair pair;
	enum ferry_reach reach;
	uint32_t speed;
	bool has_control, ipv4;
};

enum ferry_code ferry_verbs_offer_check(const struct ferry_verbs_offer *offer,
					struct ferry_status *why)
{
	bool valid = offer->count && offer->count <= FERRY_MAX_ADDRESSES;

	for (unsigned int i = 0; valid && i < offer->count; i++) {
		const struct ferry_verbs_address *address = &offer->addresses[i];

		valid = address->port_id < FERRY_MAX_ADDRESSES && address->mtu >= IBV_MTU_256 &&
			address->mtu <= IBV_MTU_4096 && address->gid_type <= IBV_GID_TYPE_ROCE_V2 &&
			address->max_message_bytes >= LEAST_MAX_MESSAGE;
	}
	if (!valid)
		return ferry_fail(why, FERRY_DATA_LOSS, "the list of RDMA ports is malformed");
	return FERRY_OK;
}

static bool share_prefix(const struct in6_addr *a, const struct in6_addr *b, unsigned int bits)
{
	unsigned int whole = bits / 8, rest = bits % 8;

	return !memcmp(a, b, whole) &&
	       (!rest || !((a->s6_addr[whole] ^ b->s6_addr[whole]) >> (8 - rest)));
}

static bool is_link_local(const struct in6_addr *gid)
{
	return IN6_IS_ADDR_LINKLOCAL(gid) ||
	       (IN6_IS_ADDR_V4MAPPED(gid) && gid->s6_addr[12] == 169 && gid->s6_addr[13] == 254);
}

static enum ferry_reach rate(const struct ferry_pairing *pairing, struct ferry_pair pair,
			     ferry_route_fn *find_route, void *context)
{
	const struct ferry_verbs_address *ours = &pairing->ours.addresses[pair.ours];
	const struct ferry_verbs_address *theirs = &pairing->theirs.addresses[pair.theirs];
	const struct in6_addr *from = &ours->gid, *to = &theirs->gid;
	bool same = IN6_ARE_ADDR_EQUAL(from, to);
	struct ferry_ip_route route;

	if (ours->gid_type != theirs->gid_type)
		return FERRY_REACH_NONE;
	if (ours->gid_type == IBV_GID_TYPE_IB) {
		if (same)
			return FERRY_REACH_SELF;
		return share_prefix(from, to, SUBNET_PREFIX_BITS) ? FERRY_REACH_SUBNET :
								    FERRY_REACH_NONE;
	}
	if (IN6_IS_ADDR_V4MAPPED(from) != IN6_IS_ADDR_V4MAPPED(to) ||
	    is_link_local(from) != is_link_local(to))
		return FERRY_REACH_NONE;
	if (is_link_local(from))
		return FERRY_REACH_GUESS;
	if (same)
		return FERRY_REACH_SELF;
	if (!find_route(context, pair.ours, to, &route))
		return FERRY_REACH_NONE;
	/* RoCE v1 has no IP header. */
	if (route.has_gateway)
		return ours->gid_type == IBV_GID_TYPE_ROCE_V2 ? FERRY_REACH_GATEWAY :
								FERRY_REACH_NONE;
	return share_prefix(from, to, route.prefix_bits) ? FERRY_REACH_SUBNET : FERRY_REACH_ON_LINK;
}

void ferry_pairing_rate(struct ferry_pairing *pairing, ferry_route_fn *find_route, void *context)
{
	struct ferry_pair pair;

	for (pair.ours = 0; pair.ours < pairing->ours.count; pair.ours++)
		for (pair.theirs = 0; pair.theirs < pairing->theirs.count; pair.theirs++)
			pairing->our_ratings.reach[pair.ours][pair.theirs] =
				rate(pairing, pair, find_route, context);
}

static struct candidate consider(const struct ferry_pairing *pairing, struct ferry_pair pair)
{
	const struct ferry_verbs_address *ours = &pairing->ours.addresses[pair.ours];
	const struct ferry_verbs_address *theirs = &pairing->theirs.addresses[pair.theirs];

	return (struct candidate){
		.pair = pair,
		.reach = MIN(pairing->our_ratings.reach[pair.ours][pair.theirs],
			     pairing->their_ratings.reach[pair.theirs][pair.ours]),
		.speed = MIN(ours->megabits_per_second, theirs->megabits_per_second),
		.has_control = ours->flags & theirs->flags & FERRY_ADDRESS_HAS_CONTROL,
		.ipv4 = IN6_IS_ADDR_V4MAPPED(&ours->gid),
	};
}

static bool is_guess(const struct candidate *candidate)
{
	return candidate->reach == FERRY_REACH_GUESS;
}

static bool is_better(const struct candidate *a, const struct candidate *b)
{
	if (is_guess(a) != is_guess(b))
		return is_guess(b);
	if (a->speed != b->speed)
		return a->speed > b->speed;
	if (a->reach != b->reach)
		return a->reach > b->reach;
	if (a->has_control != b->has_control)
		return a->has_control;
	return a->ipv4 && !b->ipv4;
}

/* Both ends go through the pairs in the initiator's order, so they break ties alike. */
static struct candidate find_best(const struct ferry_pairing *pairing, uint64_t our_busy_ports,
				  uint64_t their_busy_ports)
{
	unsigned int our_count = pairing->ours.count, their_count = pairing->theirs.count;
	struct candidate best = { .reach = FERRY_REACH_NONE };

	for (unsigned int i = 0; i < our_count * their_count; i++) {
		struct ferry_pair pair = {
			.ours = pairing->initiator ? i / their_count : i % our_count,
			.theirs = pairing->initiator ? i % their_count : i / our_count,
		};
		struct candidate next = consider(pairing, pair);

		if (!next.reach ||
		    our_busy_ports >> pairing->ours.addresses[pair.ours].port_id & 1 ||
		    their_busy_ports >> pairing->theirs.addresses[pair.theirs].port_id & 1)
			continue;
		if (!best.reach || is_better(&next, &best))
			best = next;
	}
	return best;
}

/* A slow rail would hold up every write, and a guess would hold up every connect. */
static bool is_worth_adding(const struct candidate *next, const struct candidate *first)
{
	return is_guess(next) == is_guess(first) && next->speed >= first->speed / 2;
}

unsigned int ferry_pairing_take(struct ferry_pairing *pairing,
				struct ferry_pair pairs[FERRY_MAX_RAILS])
{
	struct candidate first = find_best(pairing, 0, 0), next = first;
	uint64_t our_ports = 0, their_ports = 0;
	unsigned int count = 0;

	while (count < FERRY_MAX_RAILS && next.reach && is_worth_adding(&next, &first)) {
		struct ferry_pair pair = next.pair;

		pairs[count++] = pair;
		pairing->our_ratings.reach[pair.ours][pair.theirs] = FERRY_REACH_NONE;
		our_ports |= UINT64_C(1) << pairing->ours.addresses[pair.ours].port_id;
		their_ports |= UINT64_C(1) << pairing->theirs.addresses[pair.theirs].port_id;
		next = find_best(pairing, our_ports, their_ports);
	}
	return count;
}

const char *ferry_verbs_address_text(const struct ferry_verbs_address *address,
				     char text[FERRY_ADDRESS_TEXT_SIZE])
{
	bool ipv4 = IN6_IS_ADDR_V4MAPPED(&address->gid);
	char gid[INET6_ADDRSTRLEN];

	inet_ntop(ipv4 ? AF_INET : AF_INET6, address->gid.s6_addr + (ipv4 ? 12 : 0), gid,
		  sizeof(gid));
	if (address->gid_type == IBV_GID_TYPE_IB)
		snprintf(text, FERRY_ADDRESS_TEXT_SIZE, "%s (LID %u)", gid, address->lid);
	else
		snprintf(text, FERRY_ADDRESS_TEXT_SIZE, "%s%s", gid,
			 address->gid_type == IBV_GID_TYPE_ROCE_V1 ? " (RoCE v1)" : "");
	return text;
}

static void list_addresses(const struct ferry_verbs_offer *offer, struct ferry_status *why)
{
	char text[FERRY_ADDRESS_TEXT_SIZE];

	for (unsigned int i = 0; i < MIN(offer->count, ADDRESSES_LISTED); i++)
		ferry_status_append(why, "%s%s", i ? ", " : "",
				    ferry_verbs_address_text(&offer->addresses[i], text));
	if (offer->count > ADDRESSES_LISTED)
		ferry_status_append(why, " and %u more", offer->count - ADDRESSES_LISTED);
}

enum ferry_code ferry_pairing_fail(const struct ferry_pairing *pairing, struct ferry_status *why)
{
	enum ferry_code code =
		ferry_fail(why, FERRY_UNAVAILABLE, "no route joins the RDMA ports: this end has ");

	list_addresses(&pairing->ours, why);
	ferry_status_append(why, "; the peer has ");
	list_addresses(&pairing->theirs, why);
	return code;
}
