/* SPDX-License-Identifier: MIT */
/* The nodes that `ferry stats` has found, and its ways to print them. */
#ifndef FERRY_TOOL_STATS_H
#define FERRY_TOOL_STATS_H

#include <ferry/inspect.h>

struct found_node {
	uint32_t pid;
	const struct ferry_node_stats *stats;
	/* The node of its process that wrote last, and so has the process's counters. */
	const struct ferry_node_stats *freshest;
};

/* In the order of their pids. */
struct found_nodes {
	struct found_node *nodes;
	size_t count;
};

void stats_print_list(const struct found_nodes *found);
void stats_print_details(const struct found_nodes *found);
void stats_print_json(const struct found_nodes *found);
void stats_print_prometheus(const struct found_nodes *found);

/* NULL if it has none of that name. */
const struct ferry_counter_stats *stats_counter(const struct ferry_node_stats *node,
						const char *name);
size_t stats_peer_count(const struct ferry_node_stats *node);
const char *stats_transport(const struct ferry_peer_stats *peer);

#endif
