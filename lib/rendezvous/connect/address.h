/* SPDX-License-Identifier: MIT */
/* Addresses: from what people type to what sockets take, and back. */
#ifndef FERRY_RENDEZVOUS_CONNECT_ADDRESS_H
#define FERRY_RENDEZVOUS_CONNECT_ADDRESS_H

#include <ferry/status.h>
#include <netinet/in.h>
#include <sys/un.h>

#define FERRY_MAX_ENDPOINTS 8
#define FERRY_ENDPOINT_TEXT_SIZE 128

struct ferry_endpoint {
	union {
		struct sockaddr any;
		struct sockaddr_in ipv4;
		struct sockaddr_in6 ipv6;
		struct sockaddr_un local;
		struct sockaddr_storage storage;
	};
	socklen_t length;
};

/* What one address stands for, IPv4 first. Never empty. */
struct ferry_endpoints {
	struct ferry_endpoint at[FERRY_MAX_ENDPOINTS];
	unsigned int count;
};

/* FERRY_UNAVAILABLE means that the name service may do better later. */
enum ferry_code ferry_address_resolve(const char *address, bool to_listen, uint64_t deadline,
				      struct ferry_endpoints *endpoints, struct ferry_status *why);

/* An address taken apart, with no lookup. Both are empty for a unix: address. */
struct ferry_address_parts {
	char host[256]; /* without brackets */
	unsigned int port;
};

enum ferry_code ferry_address_split(const char *address, struct ferry_address_parts *parts,
				    struct ferry_status *why);

/* Whether only this machine can reach it. */
bool ferry_endpoint_is_local(const struct ferry_endpoint *endpoint);

/* Returns @text, in the form that ferry_address_resolve() takes. */
const char *ferry_endpoint_format(const struct ferry_endpoint *endpoint,
				  char text[FERRY_ENDPOINT_TEXT_SIZE]);

#endif
