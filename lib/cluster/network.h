/* SPDX-License-Identifier: MIT */
/* Which of a host's addresses a member listens on. No packet is sent to find out. */
#ifndef FERRY_CLUSTER_NETWORK_H
#define FERRY_CLUSTER_NETWORK_H

#include "cluster/job.h"
#include "rendezvous/connect/address.h"

/* With brackets around an IPv6 host. */
void ferry_address_join(const char *host, unsigned int port, char address[FERRY_ADDRESS_SIZE]);

/* The first address, with port 0, that one of the interfaces or subnets in @network has. */
enum ferry_code ferry_network_match(const char *network, struct ferry_endpoint *chosen,
				    struct ferry_status *why);

/* The address, with port 0, that other hosts most likely reach. @landmark may be NULL. */
enum ferry_code ferry_network_guess(const char *landmark, uint64_t deadline,
				    struct ferry_endpoint *chosen, struct ferry_status *why);

/* Whether @host resolves to an address of this machine's other than loopback, and to which. */
bool ferry_network_owns(const char *host, uint64_t deadline, struct ferry_endpoint *owned);

/* @endpoint, at @port. */
void ferry_network_address(const struct ferry_endpoint *endpoint, unsigned int port,
			   char address[FERRY_ADDRESS_SIZE]);

#endif
