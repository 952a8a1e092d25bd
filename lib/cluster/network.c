// SPDX-License-Identifier: MIT
#include "cluster/network.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fnmatch.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/descriptor.h"

/* A name service that is down must leave time for the other ways to choose. */
#define LOOKUP_NS (5 * NS_PER_S)

/* An interface's name or a pattern for it, or else a subnet. */
struct wish {
	const char *pattern;
	int family;
	unsigned char prefix[sizeof(struct in6_addr)];
	uint32_t bits;
};

void ferry_address_join(const char *host, unsigned int port, char address[FERRY_ADDRESS_SIZE])
{
	snprintf(address, FERRY_ADDRESS_SIZE, strchr(host, ':') ? "[%.255s]:%u" : "%.255s:%u", host,
		 port);
}

void ferry_network_address(const struct ferry_endpoint *endpoint, unsigned int port,
			   char address[FERRY_ADDRESS_SIZE])
{
	struct ferry_endpoint moved = *endpoint;

	if (moved.any.sa_family == AF_INET)
		moved.ipv4.sin_port = htons(port);
	else
		moved.ipv6.sin6_port = htons(port);
	ferry_endpoint_format(&moved, address);
}

/* A link-local address means nothing to another host without the name of its own interface. */
static bool read_interface(const struct ifaddrs *interface, struct ferry_endpoint *endpoint)
{
	int family = interface->ifa_addr ? interface->ifa_addr->sa_family : AF_UNSPEC;

	if ((family != AF_INET && family != AF_INET6) || !(interface->ifa_flags & IFF_RUNNING))
		return false;
	*endpoint = (struct ferry_endpoint){
		.length = family == AF_INET ? sizeof(endpoint->ipv4) : sizeof(endpoint->ipv6),
	};
	memcpy(&endpoint->storage, interface->ifa_addr, endpoint->length);
	return family == AF_INET || !IN6_IS_ADDR_LINKLOCAL(&endpoint->ipv6.sin6_addr);
}

static const unsigned char *bytes_of(const struct ferry_endpoint *endpoint)
{
	return endpoint->any.sa_family == AF_INET ? (const void *)&endpoint->ipv4.sin_addr :
						    (const void *)&endpoint->ipv6.sin6_addr;
}

static bool grants(const struct wish *wish, const char *name, const struct ferry_endpoint *endpoint)
{
	if (wish->pattern)
		return !fnmatch(wish->pattern, name, 0);
	if (endpoint->any.sa_family != wish->family)
		return false;
	for (uint32_t bit = 0; bit < wish->bits; bit++)
		if ((bytes_of(endpoint)[bit / 8] ^ wish->prefix[bit / 8]) & (0x80 >> bit % 8))
			return false;
	return true;
}

/* The kernel lists all IPv4 addresses before the first IPv6 one. */
static bool pick(const struct ifaddrs *interface, const struct wish *wish, bool loopback_too,
		 struct ferry_endpoint *chosen)
{
	for (; interface; interface = interface->ifa_next)
		if (read_interface(interface, chosen) &&
		    grants(wish, interface->ifa_name, chosen) &&
		    (loopback_too || !ferry_endpoint_is_local(chosen)))
			return true;
	return false;
}

/* Cuts @word at its slash. An address alone is a subnet of one. */
static bool parse_wish(char *word, struct wish *wish)
{
	char *slash = strchr(word, '/');
	uint32_t most;

	if (slash)
		*slash = '\0';
	*wish = (struct wish){ .family = strchr(word, ':') ? AF_INET6 : AF_INET };
	most = wish->bits = wish->family == AF_INET ? 32 : 128;
	if (inet_pton(wish->family, word, wish->prefix) == 1)
		return !slash || (ferry_parse_number(slash + 1, &wish->bits) && wish->bits <= most);
	wish->pattern = word;
	return !slash;
}

static void list_interfaces(const struct ifaddrs *interface, struct ferry_status *why)
{
	struct ferry_endpoint endpoint;
	const char *separator = "; it has";
	char text[INET6_ADDRSTRLEN];

	for (; interface; interface = interface->ifa_next) {
		if (!read_interface(interface, &endpoint))
			continue;
		inet_ntop(endpoint.any.sa_family, bytes_of(&endpoint), text, sizeof(text));
		ferry_status_append(why, "%s %s %s", separator, interface->ifa_name, text);
		separator = ",";
	}
}

static enum ferry_code match_words(const struct ifaddrs *interfaces, char *words,
				   struct ferry_endpoint *chosen, struct ferry_status *why)
{
	struct wish wish;
	char *rest;

	for (char *word = strtok_r(words, ", ", &rest); word; word = strtok_r(NULL, ", ", &rest)) {
		if (!parse_wish(word, &wish))
			return ferry_fail(why, FERRY_INVALID_ARGUMENT,
					  "write a subnet as 10.1.0.0/16 or fd00::/64");
		if (pick(interfaces, &wish, false, chosen) || pick(interfaces, &wish, true, chosen))
			return FERRY_OK;
	}
	ferry_fail(why, FERRY_FAILED_PRECONDITION, "this host has no such interface that is up");
	list_interfaces(interfaces, why);
	return FERRY_FAILED_PRECONDITION;
}

enum ferry_code ferry_network_match(const char *network, struct ferry_endpoint *chosen,
				    struct ferry_status *why)
{
	struct ifaddrs *interfaces;
	enum ferry_code code;
	char *words;

	if (getifaddrs(&interfaces))
		return ferry_fail_errno(why, errno, "listing the network interfaces");
	words = strdup(network);
	code = words ? match_words(interfaces, words, chosen, why) :
		       ferry_fail_no_memory(why, "a list of networks");
	if (code)
		ferry_status_prefix(why, "the network \"%.200s\" (FERRY_NETWORK)", network);
	free(words);
	freeifaddrs(interfaces);
	return code;
}

/* The address that packets to @to would come from. Connecting a datagram socket sends nothing. */
static bool find_source(const struct ferry_endpoint *to, struct ferry_endpoint *source)
{
	int fd = ferry_socket(to->any.sa_family, SOCK_DGRAM);
	bool found;

	if (fd < 0)
		return false;
	*source = (struct ferry_endpoint){ .length = sizeof(source->storage) };
	found = !connect(fd, &to->any, to->length) &&
		!getsockname(fd, &source->any, &source->length);
	close(fd);
	return found && !ferry_endpoint_is_local(source);
}

static bool can_bind(const struct ferry_endpoint *endpoint, struct ferry_endpoint *bound)
{
	int fd = ferry_socket(endpoint->any.sa_family, SOCK_DGRAM);
	bool found;

	if (fd < 0)
		return false;
	*bound = *endpoint;
	if (bound->any.sa_family == AF_INET)
		bound->ipv4.sin_port = 0;
	else
		bound->ipv6.sin6_port = 0;
	found = !bind(fd, &bound->any, bound->length);
	close(fd);
	return found;
}

/* Gives @test each address of @host but loopback, at which Debian puts a host's own name. */
static bool try_host(const char *host, uint64_t deadline,
		     bool (*test)(const struct ferry_endpoint *, struct ferry_endpoint *),
		     struct ferry_endpoint *found)
{
	struct ferry_endpoints endpoints;
	char address[FERRY_ADDRESS_SIZE];

	ferry_address_join(host, 1, address);
	if (ferry_address_resolve(address, false, MIN(deadline, ferry_deadline(LOOKUP_NS)),
				  &endpoints, NULL))
		return false;
	for (unsigned int i = 0; i < endpoints.count; i++)
		if (!ferry_endpoint_is_local(&endpoints.at[i]) && test(&endpoints.at[i], found))
			return true;
	return false;
}

bool ferry_network_owns(const char *host, uint64_t deadline, struct ferry_endpoint *owned)
{
	return try_host(host, deadline, can_bind, owned);
}

static bool find_default_route(char name[IF_NAMESIZE])
{
	FILE *routes = fopen("/proc/thread-self/net/route", "re");
	char line[256], mask[9];
	bool found = false;

	if (!routes)
		return false;
	/* Of several, the one with the lowest metric comes first. */
	while (!found && fgets(line, sizeof(line), routes))
		found = sscanf(line, "%15s %*s %*s %*s %*s %*s %*s %8s", name, mask) == 2 &&
			!strcmp(mask, "00000000") && strcmp(name, "*") != 0;
	fclose(routes);
	return found;
}

enum ferry_code ferry_network_guess(const char *landmark, uint64_t deadline,
				    struct ferry_endpoint *chosen, struct ferry_status *why)
{
	char host[HOST_NAME_MAX + 1] = "", routed[IF_NAMESIZE];
	struct ifaddrs *interfaces;
	bool found;

	gethostname(host, sizeof(host) - 1);
	if ((landmark && try_host(landmark, deadline, find_source, chosen)) ||
	    ferry_network_owns(host, deadline, chosen))
		return FERRY_OK;
	if (getifaddrs(&interfaces))
		return ferry_fail_errno(why, errno, "listing the network interfaces");
	found = (find_default_route(routed) &&
		 pick(interfaces, &(struct wish){ routed }, false, chosen)) ||
		pick(interfaces, &(struct wish){ "*" }, false, chosen);
	freeifaddrs(interfaces);
	if (!found)
		return ferry_fail(
			why, FERRY_FAILED_PRECONDITION,
			"this host has no address but loopback; if all ranks are here, set FERRY_NETWORK=lo");
	return FERRY_OK;
}
