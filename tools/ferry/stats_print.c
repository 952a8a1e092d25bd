// SPDX-License-Identifier: MIT
/* ferry stats: nodes as text and as JSON. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "cli.h"
#include "json.h"
#include "stats.h"
#include "table.h"
#include "text.h"
#include "units.h"

/* A node that has peers writes once a second. */
#define STALE_NS (5 * NS_PER_SECOND)

const struct ferry_counter_stats *stats_counter(const struct ferry_node_stats *node,
						const char *name)
{
	const struct ferry_counter_stats *counter = node->counters;

	while (counter && strcmp(counter->name, name) != 0)
		counter = counter->next;
	return counter;
}

size_t stats_peer_count(const struct ferry_node_stats *node)
{
	size_t count = 0;

	for (const struct ferry_peer_stats *peer = node->peers; peer; peer = peer->next)
		count++;
	return count;
}

const char *stats_transport(const struct ferry_peer_stats *peer)
{
	return ferry_transport_name(peer->transport) ?: "other";
}

static uint64_t since(uint64_t then_ns)
{
	struct timespec now;
	uint64_t now_ns;

	clock_gettime(CLOCK_REALTIME, &now);
	now_ns = now.tv_sec * NS_PER_SECOND + now.tv_nsec;
	return now_ns > then_ns ? now_ns - then_ns : 0;
}

static bool is_stalled(const struct ferry_node_stats *node)
{
	return node->peers && since(node->written_ns) > STALE_NS;
}

static uint64_t value_of(const struct ferry_node_stats *node, const char *name)
{
	const struct ferry_counter_stats *counter = stats_counter(node, name);

	return counter ? counter->value : 0;
}

void stats_print_list(const struct found_nodes *found)
{
	struct table table = { 9 };

	table_add_titles(&table, "PID\tNAME\tADDRESS\tUP\tPEERS\tSENT\tRECEIVED\tFAILURES");
	table_add(&table, "%s", "");
	for (size_t i = 0; i < found->count; i++) {
		const struct ferry_node_stats *node = found->nodes[i].stats;

		table_add(&table, "%" PRIu32, found->nodes[i].pid);
		table_add(&table, "%s", node->name);
		table_add(&table, "%s", *node->address ? node->address : "-");
		table_add(&table, "%s", format_age(since(node->opened_ns)).text);
		table_add(&table, "%zu", stats_peer_count(node));
		table_add(&table, "%s", format_size(value_of(node, "bytes_sent")).text);
		table_add(&table, "%s", format_size(value_of(node, "bytes_received")).text);
		table_add(&table, "%" PRIu64, value_of(node, "failures"));
		table_add(&table, "%s", is_stalled(node) ? "stalled" : "");
	}
	table_print(&table, 0);
}

static void print_counters(const struct ferry_node_stats *node, bool of_process)
{
	struct table table = { 2 };

	printf("\ncounters of the %s\n", of_process ? "whole process" : "node");
	for (const struct ferry_counter_stats *it = node->counters; it; it = it->next) {
		bool is_size = strstr(it->name, "bytes") && it->value >= KIB;

		if (it->of_process != of_process)
			continue;
		table_add(&table, "%s", it->name);
		table_add(&table, "%" PRIu64 "%s", it->value,
			  is_size ? FORMAT(" (%s)", format_size(it->value).text) : "");
	}
	table_print(&table, 2);
}

static void print_peers(const struct ferry_node_stats *node)
{
	struct table table = { 6 };

	if (!node->peers) {
		puts("\nno peers");
		return;
	}
	puts("\npeers, with what is pending");
	table_add_titles(&table, "NAME\tTRANSPORT\tSENDS\tRECEIVES\tUNCLAIMED KEYS\tSILENT");
	for (const struct ferry_peer_stats *peer = node->peers; peer; peer = peer->next) {
		table_add(&table, "%s", peer->name);
		table_add(&table, "%s", stats_transport(peer));
		table_add(&table, "%" PRIu64, peer->pending_sends);
		table_add(&table, "%" PRIu64, peer->pending_receives);
		table_add(&table, "%" PRIu64, peer->unclaimed_keys);
		table_add(&table, "%s", peer->silent_ns ? format_age(peer->silent_ns).text : "-");
	}
	table_print(&table, 2);
}

void stats_print_details(const struct found_nodes *found)
{
	for (size_t i = 0; i < found->count; i++) {
		const struct ferry_node_stats *node = found->nodes[i].stats;

		printf("%snode '%s': process %" PRIu32 ", Ferry %s, up %s, %s%s\n", i ? "\n" : "",
		       ESCAPED(node->name), found->nodes[i].pid, ESCAPED(node->version),
		       format_age(since(node->opened_ns)).text,
		       *node->address ? "listening on " : "not listening", ESCAPED(node->address));
		if (is_stalled(node))
			printf("stalled: these figures are %s old, so it is stopped or stuck\n",
			       format_age(since(node->written_ns)).text);
		print_counters(node, false);
		print_counters(found->nodes[i].freshest, true);
		print_peers(node);
	}
}

static void write_counters(struct json *json, const struct ferry_node_stats *node, bool of_process)
{
	json_open_object(json, of_process ? "process_counters" : "counters");
	for (const struct ferry_counter_stats *it = node->counters; it; it = it->next)
		if (it->of_process == of_process)
			json_integer(json, it->name, it->value);
	json_close_object(json);
}

static void write_peer(struct json *json, const struct ferry_peer_stats *peer)
{
	json_open_object(json, NULL);
	json_string(json, "name", peer->name);
	json_string(json, "id", FORMAT("%016" PRIx64, peer->incarnation));
	json_string(json, "transport", stats_transport(peer));
	json_integer(json, "pending_sends", peer->pending_sends);
	json_integer(json, "pending_receives", peer->pending_receives);
	json_integer(json, "unclaimed_keys", peer->unclaimed_keys);
	json_number(json, "silent_seconds", peer->silent_ns / 1e9);
	json_close_object(json);
}

static void write_node(struct json *json, const struct found_node *found)
{
	const struct ferry_node_stats *node = found->stats;

	json_open_object(json, NULL);
	json_string(json, "name", node->name);
	json_string(json, "id", FORMAT("%016" PRIx64, node->incarnation));
	json_integer(json, "pid", found->pid);
	json_string_or_null(json, "address", node->address);
	json_string(json, "version", node->version);
	json_integer(json, "up_seconds", since(node->opened_ns) / NS_PER_SECOND);
	json_number(json, "age_seconds", since(node->written_ns) / 1e9);
	json_bool(json, "stalled", is_stalled(node));
	write_counters(json, node, false);
	write_counters(json, found->freshest, true);
	json_open_array(json, "peers");
	for (const struct ferry_peer_stats *peer = node->peers; peer; peer = peer->next)
		write_peer(json, peer);
	json_close_array(json);
	json_close_object(json);
}

void stats_print_json(const struct found_nodes *found)
{
	struct json *json = json_begin();

	json_open_array(json, "nodes");
	for (size_t i = 0; i < found->count; i++)
		write_node(json, &found->nodes[i]);
	json_close_array(json);
	json_end(json);
}
