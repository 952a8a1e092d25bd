/* SPDX-License-Identifier: MIT */
/* Which of a host's addresses a member listens on, and gives out. */
#ifndef FERRY_CLUSTER_NETWORK_H
#define FERRY_CLUSTER_NETWORK_H

#include "cluster/interfaces.h"

/* A name service that is down must leave time for the other ways to choose. */
#define FERRY_LOOKUP_NS (5 * NS_PER_S)

/* The first address that one of the interfaces or subnets in @network has. */
enum ferry_code ferry_network_match(const char *network, int family, struct ferry_hosts *chosen,
				    struct ferry_status *why);

/*
 * The address that other hosts reach. Where that cannot be known here, all that they may reach,
 * with the best guess first. @landmark may be empty. In both calls @family may be AF_UNSPEC.
 */
enum ferry_code ferry_network_guess(const char *landmark, int family, uint64_t deadline,
				    struct ferry_hosts *chosen, struct ferry_status *why);

/* The first of @named that is this host's and reaches beyond a link, or NULL. */
const struct ferry_endpoint *ferry_network_owned(const struct ferry_endpoints *named, int family);

#endif
