// SPDX-License-Identifier: MIT
/* ferry stats --prometheus. The format wants a metric's samples together, and no two alike. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "cli.h"
#include "stats.h"
#include "text.h"

/* Far more than any version has. Their names come from other processes. */
#define MAX_COUNTERS 256
#define MAX_COUNTER_NAME_LENGTH 64

static void print_label(const char *name, const char *value)
{
	printf(",%s=\"", name);
	for (const char *at = ESCAPED(value); *at; at++) {
		if (*at == '\\' || *at == '"')
			putchar('\\');
		putchar(*at);
	}
	putchar('"');
}

static void print_family(const char *metric, const char *type, const char *help)
{
	printf("# HELP %s %s\n# TYPE %s %s\n", metric, help, metric, type);
}

/* Leaves the labels open. Names need not be unique, which the id makes up for. */
static void begin_sample(const char *metric, const struct found_node *node)
{
	printf("%s{pid=\"%" PRIu32 "\"", metric, node->pid);
	print_label("node", node->stats->name);
	printf(",id=\"%016" PRIx64 "\"", node->stats->incarnation);
}

static void print_counter(const struct found_nodes *found, const char *name)
{
	const char *metric = FORMAT("ferry_%s_total", name);

	print_family(metric, "counter",
		     FORMAT("Ferry's counter %s: see <ferry/counters.h>.", name));
	for (size_t i = 0; i < found->count; i++) {
		const struct found_node *node = &found->nodes[i];
		const struct ferry_counter_stats *own = stats_counter(node->stats, name);
		const struct ferry_counter_stats *shared = stats_counter(node->freshest, name);

		if (own && !own->of_process) {
			begin_sample(metric, node);
			printf("} %" PRIu64 "\n", own->value);
		} else if (shared && (!i || node[-1].pid != node->pid)) {
			printf("%s{pid=\"%" PRIu32 "\"} %" PRIu64 "\n", metric, node->pid,
			       shared->value);
		}
	}
}

static bool is_new_name(const char *name, const char *const *names, size_t count)
{
	size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_");

	if (!length || length > MAX_COUNTER_NAME_LENGTH || name[length])
		return false;
	while (count && strcmp(names[count - 1], name) != 0)
		count--;
	return !count;
}

/* Each node may be of another version, with other counters. */
static void print_counters(const struct found_nodes *found)
{
	const char *names[MAX_COUNTERS];
	size_t count = 0;

	for (size_t i = 0; i < found->count; i++)
		for (const struct ferry_counter_stats *it = found->nodes[i].stats->counters;
		     it && count < MAX_COUNTERS; it = it->next)
			if (is_new_name(it->name, names, count))
				names[count++] = it->name;
	for (size_t i = 0; i < count; i++)
		print_counter(found, names[i]);
}

static void print_info(const struct ferry_node_stats *node)
{
	print_label("address", node->address);
	print_label("version", node->version);
	puts("} 1");
}

static void print_start(const struct ferry_node_stats *node)
{
	printf("} %.3f\n", node->opened_ns / 1e9);
}

static void print_update(const struct ferry_node_stats *node)
{
	printf("} %.3f\n", node->written_ns / 1e9);
}

static void print_peer_count(const struct ferry_node_stats *node)
{
	printf("} %zu\n", stats_peer_count(node));
}

static const struct node_gauge {
	const char *metric, *help;
	void (*end_sample)(const struct ferry_node_stats *node);
} node_gauges[] = {
	{ "ferry_node_info", "A running node.", print_info },
	{ "ferry_node_start_time_seconds", "When the node was opened.", print_start },
	{ "ferry_node_update_time_seconds",
	  "When it wrote its figures, as it does every second while it has peers.", print_update },
	{ "ferry_node_peers", "Peers that are connected.", print_peer_count },
};

#define OF_PEER(member) offsetof(struct ferry_peer_stats, member)

static const struct peer_gauge {
	const char *metric, *help;
	size_t offset;
	double divisor;
} peer_gauges[] = {
	{ "ferry_peer_pending_sends", "Sends that have not completed.", OF_PEER(pending_sends), 1 },
	{ "ferry_peer_pending_receives", "Receives that have not completed.",
	  OF_PEER(pending_receives), 1 },
	{ "ferry_peer_unclaimed_keys", "Keys of the peer's sends that no receive has asked for.",
	  OF_PEER(unclaimed_keys), 1 },
	{ "ferry_peer_silent_seconds", "For how long the peer has missed its heartbeats.",
	  OF_PEER(silent_ns), 1e9 },
};

static void print_peers(const struct found_node *node, const struct peer_gauge *gauge)
{
	for (const struct ferry_peer_stats *peer = node->stats->peers; peer; peer = peer->next) {
		const uint64_t *value = (const void *)((const char *)peer + gauge->offset);

		begin_sample(gauge->metric, node);
		print_label("peer", peer->name);
		printf(",peer_id=\"%016" PRIx64 "\",transport=\"%s\"} %.15g\n", peer->incarnation,
		       stats_transport(peer), *value / gauge->divisor);
	}
}

void stats_print_prometheus(const struct found_nodes *found)
{
	for (size_t gauge = 0; gauge < ARRAY_SIZE(node_gauges); gauge++) {
		print_family(node_gauges[gauge].metric, "gauge", node_gauges[gauge].help);
		for (size_t i = 0; i < found->count; i++) {
			begin_sample(node_gauges[gauge].metric, &found->nodes[i]);
			node_gauges[gauge].end_sample(found->nodes[i].stats);
		}
	}
	print_counters(found);
	for (size_t gauge = 0; gauge < ARRAY_SIZE(peer_gauges); gauge++) {
		print_family(peer_gauges[gauge].metric, "gauge", peer_gauges[gauge].help);
		for (size_t i = 0; i < found->count; i++)
			print_peers(&found->nodes[i], &peer_gauges[gauge]);
	}
}
