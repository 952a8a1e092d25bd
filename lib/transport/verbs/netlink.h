/* SPDX-License-Identifier: MIT */
/* What the kernel's routing socket knows: routes, and network interfaces that go down. */
#ifndef FERRY_TRANSPORT_VERBS_NETLINK_H
#define FERRY_TRANSPORT_VERBS_NETLINK_H

#include <netinet/in.h>

#include "transport/verbs/api.h"

struct ferry_ip_route {
	bool has_gateway;
	unsigned int prefix_bits; /* of 128, as IPv4 addresses are mapped into IPv6 */
};

/* A socket for ferry_netlink_route() or, with @link_events, for ferry_netlink_read_events(). */
enum ferry_code ferry_netlink_open(bool link_events, struct nl_sock **socket,
				   struct ferry_status *why);

/* Whether a route leads out of an interface, from one of its addresses to another address. */
bool ferry_netlink_route(struct nl_sock *socket, unsigned int ifindex, const struct in6_addr *from,
			 const struct in6_addr *to, struct ferry_ip_route *route);

/* Reports each interface that has stopped running or gone since the last call. Does not wait. */
void ferry_netlink_read_events(struct nl_sock *socket,
			       void (*went_down)(void *context, unsigned int ifindex),
			       void *context);

#endif
