// SPDX-License-Identifier: MIT
/* ferry stats: finding the running nodes, and choosing among them. */
#include "stats.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli.h"
#include "commands.h"
#include "sysfs.h"
#include "text.h"

enum {
	OPTION_JSON = 0x100,
	OPTION_PROMETHEUS
};

struct stats_options {
	char **names;
	int name_count;
	bool json, prometheus;
};

struct search {
	const struct stats_options *options;
	struct found_nodes found;
	const struct ferry_node_stats **readings; /* one for each process that has nodes */
	size_t reading_count;
};

static bool is_called(const struct found_node *node, const char *name)
{
	return !strcmp(node->stats->name, name) || !strcmp(FORMAT("%u", node->pid), name) ||
	       (*name && !strcmp(node->stats->address, name));
}

static bool is_wanted(const struct stats_options *options, const struct found_node *node)
{
	for (int i = 0; i < options->name_count; i++)
		if (is_called(node, options->names[i]))
			return true;
	return !options->name_count;
}

static void add_process(struct search *search, uint32_t pid, const struct ferry_node_stats *first)
{
	struct found_node node = { pid, .freshest = first };
	struct found_nodes *found = &search->found;

	search->readings = cli_grow(search->readings, search->reading_count + 1, sizeof(void *));
	search->readings[search->reading_count++] = first;
	for (const struct ferry_node_stats *it = first; it; it = it->next)
		if (it->written_ns > node.freshest->written_ns)
			node.freshest = it;
	for (node.stats = first; node.stats; node.stats = node.stats->next) {
		if (!is_wanted(search->options, &node))
			continue;
		found->nodes = cli_grow(found->nodes, found->count + 1, sizeof(node));
		found->nodes[found->count++] = node;
	}
}

/* One process that cannot be read must not hide the others. */
static enum ferry_code search_processes(struct search *search, struct ferry_status *why)
{
	glob_t processes = sysfs_glob("/proc/[1-9]*");
	bool mounted = processes.gl_pathc;

	for (size_t i = 0; i < processes.gl_pathc; i++) {
		uint32_t pid = strtoul(basename(processes.gl_pathv[i]), NULL, 10);
		const struct ferry_node_stats *first = NULL;
		enum ferry_code code = ferry_stats_read(pid, &first, why);

		if (first)
			add_process(search, pid, first);
		else if (code && code != FERRY_NOT_FOUND && code != FERRY_PERMISSION_DENIED)
			cli_say("%s", why->message);
	}
	globfree(&processes);
	return mounted ? FERRY_OK : fail(why, FERRY_UNAVAILABLE, "/proc is not mounted");
}

static const char *whose(void)
{
	return geteuid() ? " for this user (root sees all)" : "";
}

static enum ferry_code fail_missing(const char *name, struct ferry_status *why)
{
	const struct ferry_node_stats *nodes = NULL;
	enum ferry_code code;

	if (!*name || name[strspn(name, "0123456789")] || strlen(name) > strlen("999999999"))
		return fail(why, FERRY_NOT_FOUND,
			    "no node %s is running%s; `ferry stats` lists those that are",
			    QUOTED(name, strlen(name)), whose());
	code = ferry_stats_read(strtoul(name, NULL, 10), &nodes, why);
	ferry_stats_free(nodes);
	if (code == FERRY_PERMISSION_DENIED)
		return fail(
			why, code,
			"process %s is another user's, or has forbidden inspection: that takes root",
			name);
	return code ?: fail(why, FERRY_NOT_FOUND, "process %s has no node open", name);
}

static enum ferry_code check_all_found(const struct search *search, struct ferry_status *why)
{
	for (int i = 0; i < search->options->name_count; i++) {
		const char *name = search->options->names[i];
		size_t at = 0;

		while (at < search->found.count && !is_called(&search->found.nodes[at], name))
			at++;
		if (at == search->found.count)
			return fail_missing(name, why);
	}
	return FERRY_OK;
}

static void print(const struct stats_options *options, const struct found_nodes *found)
{
	if (options->json)
		stats_print_json(found);
	else if (options->prometheus)
		stats_print_prometheus(found);
	else if (options->name_count)
		stats_print_details(found);
	else if (found->count)
		stats_print_list(found);
	else
		printf("no node is running%s\n", whose());
}

static error_t parse_option(int key, char *text, struct argp_state *state)
{
	struct stats_options *options = state->input;

	switch (key) {
	case OPTION_JSON:
		options->json = true;
		return 0;
	case OPTION_PROMETHEUS:
		options->prometheus = true;
		return 0;
	case ARGP_KEY_ARGS:
		options->names = state->argv + state->next;
		options->name_count = state->argc - state->next;
		return 0;
	case ARGP_KEY_END:
		if (options->json && options->prometheus)
			argp_error(state, "--json and --prometheus exclude each other");
		return 0;
	default:
		return ARGP_ERR_UNKNOWN;
	}
}

static const struct argp_option option_list[] = {
	{ "json", OPTION_JSON, NULL, 0, "print one JSON object" },
	{ "prometheus", OPTION_PROMETHEUS, NULL, 0, "print Prometheus's text format" },
	{ NULL },
};

static const struct argp parser = {
	option_list,
	parse_option,
	"[NODE...]",
	"List the nodes that are running on this machine, or show the counters and peers of some. "
	"NODE is a node's name, its process id or the address that it listens on.\v"
	"A user sees their own nodes, and root sees all, those in containers too. The figures are "
	"up to a second old. Reading them does not disturb a node, and works while its process is "
	"stopped. Without NODE, --json and --prometheus give all there is on every node.\n\n"
	"Examples:\n"
	"  ferry stats\n"
	"  watch ferry stats prefill0\n"
	"  ferry stats 127.0.0.1:7400 --json\n"
	"  sudo ferry stats --prometheus >ferry.new && mv ferry.new ferry.prom\n",
};

int stats_main(int argc, char **argv)
{
	struct stats_options options = { 0 };
	struct search search = { &options };
	struct ferry_status why;
	enum ferry_code code;

	cli_parse(&parser, argc, argv, &options);
	code = search_processes(&search, &why);
	if (!code)
		code = check_all_found(&search, &why);
	if (!code)
		print(&options, &search.found);
	for (size_t i = 0; i < search.reading_count; i++)
		ferry_stats_free(search.readings[i]);
	free(search.readings);
	free(search.found.nodes);
	return cli_finish(code, &why);
}
