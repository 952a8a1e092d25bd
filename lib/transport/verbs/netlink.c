// SPDX-License-Identifier: MIT
#include "transport/verbs/netlink.h"

#include <linux/if.h>
#include <linux/rtnetlink.h>
#include <stdlib.h>

#include "base/status.h"

#define IPV4_OFFSET 12 /* in a mapped address */

enum ferry_code ferry_netlink_open(bool link_events, struct nl_sock **socket,
				   struct ferry_status *why)
{
	struct nl_sock *opened = ferry_rdma.nl_socket_alloc();
	int error;

	if (!opened)
		return ferry_fail_no_memory(why, "a netlink socket");
	ferry_rdma.nl_socket_disable_auto_ack(opened);
	error = ferry_rdma.nl_connect(opened, NETLINK_ROUTE);
	/* The kernel answers a question before the call that asks it returns. */
	if (!error)
		error = ferry_rdma.nl_socket_set_nonblocking(opened);
	if (!error && link_events)
		error = ferry_rdma.nl_socket_add_membership(opened, RTNLGRP_LINK);
	if (error) {
		ferry_rdma.nl_socket_free(opened);
		return ferry_fail(why, FERRY_UNAVAILABLE, "opening the kernel's routing socket: %s",
				  ferry_rdma.nl_geterror(error));
	}
	*socket = opened;
	return FERRY_OK;
}

static bool ask_route(struct nl_sock *socket, uint32_t ifindex, const struct in6_addr *from,
		      const struct in6_addr *to, size_t offset)
{
	struct nl_msg *message = ferry_rdma.nlmsg_alloc_simple(RTM_GETROUTE, 0);
	int bytes = sizeof(*to) - offset;
	struct rtmsg header = {
		.rtm_family = offset ? AF_INET : AF_INET6,
		.rtm_dst_len = bytes * 8,
		.rtm_src_len = bytes * 8,
		/* Otherwise IPv4 takes any address to be next door once an interface is named. */
		.rtm_flags = RTM_F_FIB_MATCH,
	};
	bool asked;

	if (!message)
		return false;
	asked = !ferry_rdma.nlmsg_append(message, &header, sizeof(header), NLMSG_ALIGNTO) &&
		!ferry_rdma.nla_put(message, RTA_DST, bytes, to->s6_addr + offset) &&
		!ferry_rdma.nla_put(message, RTA_SRC, bytes, from->s6_addr + offset) &&
		!ferry_rdma.nla_put(message, RTA_OIF, sizeof(ifindex), &ifindex) &&
		ferry_rdma.nl_send_auto(socket, message) >= 0;
	ferry_rdma.nlmsg_free(message);
	return asked;
}

/* Returns how many bytes of messages there are to free(), or 0 if there are none for now. */
static int receive(struct nl_sock *socket, struct nlmsghdr **messages)
{
	unsigned char *buffer = NULL;
	struct sockaddr_nl sender;
	int bytes = ferry_rdma.nl_recv(socket, &sender, &buffer, NULL);

	*messages = (struct nlmsghdr *)buffer;
	return bytes > 0 ? bytes : 0;
}

static bool route_has(struct nlmsghdr *answer, int attribute)
{
	return ferry_rdma.nlmsg_find_attr(answer, sizeof(struct rtmsg), attribute);
}

static bool read_route(struct nlmsghdr *answer, uint32_t ifindex, struct ferry_ip_route *route)
{
	const struct rtmsg *header = NLMSG_DATA(answer);
	struct nlattr *out = ferry_rdma.nlmsg_find_attr(answer, sizeof(*header), RTA_OIF);

	if (header->rtm_type != RTN_UNICAST && header->rtm_type != RTN_LOCAL)
		return false;
	/* Given a source address, IPv6 takes the interface as a mere preference. */
	if (out && *(const uint32_t *)((char *)out + NLA_HDRLEN) != ifindex)
		return false;
	route->has_gateway = route_has(answer, RTA_GATEWAY) || route_has(answer, RTA_VIA) ||
			     route_has(answer, RTA_MULTIPATH);
	route->prefix_bits =
		header->rtm_dst_len + (header->rtm_family == AF_INET ? IPV4_OFFSET * 8 : 0);
	return true;
}

bool ferry_netlink_route(struct nl_sock *socket, unsigned int ifindex, const struct in6_addr *from,
			 const struct in6_addr *to, struct ferry_ip_route *route)
{
	struct nlmsghdr *answer;
	bool found;

	if (!ask_route(socket, ifindex, from, to, IN6_IS_ADDR_V4MAPPED(to) ? IPV4_OFFSET : 0) ||
	    !receive(socket, &answer))
		return false;
	found = answer->nlmsg_type == RTM_NEWROUTE && read_route(answer, ifindex, route);
	free(answer);
	return found;
}

static bool says_down(const struct nlmsghdr *message)
{
	const struct ifinfomsg *interface = NLMSG_DATA(message);

	/* A bridge tells of its ports in the same messages, under its own family. */
	if ((message->nlmsg_type != RTM_NEWLINK && message->nlmsg_type != RTM_DELLINK) ||
	    interface->ifi_family != AF_UNSPEC)
		return false;
	return message->nlmsg_type == RTM_DELLINK || !(interface->ifi_flags & IFF_RUNNING);
}

/* If the socket overflows, the queue pair's own timeout finds what a lost event would have told. */
void ferry_netlink_read_events(struct nl_sock *socket,
			       void (*went_down)(void *context, unsigned int ifindex),
			       void *context)
{
	struct nlmsghdr *messages;
	unsigned int left;

	while ((left = receive(socket, &messages))) {
		for (struct nlmsghdr *at = messages; NLMSG_OK(at, left); at = NLMSG_NEXT(at, left))
			if (says_down(at))
				went_down(context, ((struct ifinfomsg *)NLMSG_DATA(at))->ifi_index);
		free(messages);
	}
}
