// SPDX-License-Identifier: MIT
/* ferry devices: GPUs and NICs, with their NUMA nodes and the distance from each GPU. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "commands.h"
#include "json.h"
#include "table.h"
#include "topology.h"
#include "units.h"

enum {
	OPTION_JSON = 0x100
};

static const struct {
	const char *name, *meaning;
} distances[] = {
	[DISTANCE_SELF] = { "-" },
	[DISTANCE_PIX] = { "PIX", "through one PCIe switch" },
	[DISTANCE_PXB] = { "PXB", "through several switches" },
	[DISTANCE_PHB] = { "PHB", "through a CPU's host bridge" },
	[DISTANCE_NODE] = { "NODE", "between host bridges of one NUMA node" },
	[DISTANCE_SYS] = { "SYS", "between NUMA nodes" },
	[DISTANCE_UNKNOWN] = { "?", "sysfs does not say" },
};

static const struct part *end_of(const struct topology *topology)
{
	return topology->parts + topology->count;
}

/* The active RDMA devices that are nearest to a GPU, as RDMA_DEVICE takes them. */
static struct line nearest_rdma(const struct topology *topology, const struct part *gpu)
{
	enum distance best = DISTANCE_SYS;
	struct line names = { "" };

	for (const struct part *nic = topology->parts; nic < end_of(topology); nic++) {
		enum distance distance = topology_distance(gpu, nic);
		size_t used = distance < best ? 0 : strlen(names.text);

		if (nic->kind != PART_RDMA || strcmp(nic->state.text, "active") != 0 ||
		    distance > best || used + strlen(nic->name.text) + 1 >= sizeof(names.text))
			continue;
		best = distance;
		stpcpy(stpcpy(names.text + used, used ? "," : ""), nic->name.text);
	}
	return names;
}

static const char *or_dash(const char *text)
{
	return *text ? text : "-";
}

static void add_place(struct table *table, const struct part *part)
{
	table_add(table, "%s", part->name.text);
	table_add(table, "%s", or_dash(part->pci_address.text));
	table_add(table, "%s", part->numa_node < 0 ? "-" : FORMAT("%ld", part->numa_node));
	if (part->lanes <= 0 || !part->gigatransfers_per_second)
		table_add(table, "-");
	else
		table_add(table, "%g GT/s x%ld%s", part->gigatransfers_per_second, part->lanes,
			  part->lanes < part->max_lanes ? FORMAT(" of %ld", part->max_lanes) : "");
}

static void print_gpus(const struct topology *topology)
{
	struct table table = { 7 };

	if (!topology->gpus) {
		puts("no GPU");
		return;
	}
	table_add_titles(&table, "GPU\tPCI\tNUMA\tPCIE\tMEMORY\tNEAREST RDMA\tMODEL");
	for (const struct part *gpu = topology->parts; gpu < topology->parts + topology->gpus;
	     gpu++) {
		add_place(&table, gpu);
		table_add(&table, "%s",
			  gpu->memory_bytes ? format_size(gpu->memory_bytes).text : "-");
		table_add(&table, "%s", or_dash(nearest_rdma(topology, gpu).text));
		if (gpu->memory_bytes)
			table_add(&table, "%s", gpu->model.text);
		else
			table_add(&table, "not visible to CUDA; driver: %s",
				  *gpu->model.text ? gpu->model.text : "none");
	}
	table_print(&table, 0);
	if (topology->no_cuda.code)
		puts("CUDA does not start: `ferry doctor` says why");
}

static void print_nics(const struct topology *topology)
{
	struct table table = { 9 };

	if (topology->count == topology->gpus) {
		puts("no NIC");
		return;
	}
	table_add_titles(&table, "NIC\tPCI\tNUMA\tPCIE\tRDMA\tINTERFACE\tSTATE\tSPEED\tDRIVER");
	for (const struct part *nic = topology->parts; nic < end_of(topology); nic++) {
		if (nic->kind == PART_GPU)
			continue;
		add_place(&table, nic);
		table_add(&table, nic->kind == PART_RDMA ? "yes" : "no");
		table_add(&table, "%s", or_dash(nic->interface.text));
		table_add(&table, "%s", or_dash(nic->state.text));
		if (nic->megabits_per_second > 0)
			table_add(&table, "%g Gb/s", nic->megabits_per_second / 1e3);
		else
			table_add(&table, "-");
		table_add(&table, "%s", or_dash(nic->model.text));
	}
	table_print(&table, 0);
}

static void print_distances(const struct topology *topology)
{
	struct table table = { 1 + topology->gpus };
	bool seen[ARRAY_SIZE(distances)] = { false };

	table_add(&table, "DISTANCE");
	for (size_t gpu = 0; gpu < topology->gpus; gpu++)
		table_add(&table, "%s", topology->parts[gpu].name.text);
	for (const struct part *part = topology->parts; part < end_of(topology); part++) {
		table_add(&table, "%s", part->name.text);
		for (size_t gpu = 0; gpu < topology->gpus; gpu++) {
			enum distance distance = topology_distance(part, &topology->parts[gpu]);

			table_add(&table, "%s", distances[distance].name);
			seen[distance] = true;
		}
	}
	table_print(&table, 0);
	putchar('\n');
	for (size_t distance = DISTANCE_PIX; distance < ARRAY_SIZE(distances); distance++)
		if (seen[distance])
			printf("%-5s %s\n", distances[distance].name, distances[distance].meaning);
}

static void print_text(const struct topology *topology)
{
	print_gpus(topology);
	putchar('\n');
	print_nics(topology);
	if (topology->gpus && topology->count > 1) {
		putchar('\n');
		print_distances(topology);
	}
}

static void write_known(struct json *json, const char *key, int64_t value, int64_t least)
{
	if (value >= least)
		json_integer(json, key, value);
	else
		json_null(json, key);
}

static void write_place(struct json *json, const struct part *part)
{
	json_string(json, "name", part->name.text);
	json_string_or_null(json, "pci_address", part->pci_address.text);
	write_known(json, "numa_node", part->numa_node, 0);
	write_known(json, "pcie_lanes", part->lanes, 1);
	write_known(json, "pcie_max_lanes", part->max_lanes, 1);
	write_known(json, "pcie_megatransfers_per_second", part->gigatransfers_per_second * 1000,
		    1);
}

static void write_gpu(struct json *json, const struct topology *topology, const struct part *gpu)
{
	json_bool(json, "visible", gpu->memory_bytes);
	json_string_or_null(json, "model", gpu->memory_bytes ? gpu->model.text : "");
	write_known(json, "memory_bytes", gpu->memory_bytes, 1);
	json_string_or_null(json, "nearest_rdma", nearest_rdma(topology, gpu).text);
	json_open_object(json, "distances");
	for (const struct part *other = topology->parts; other < end_of(topology); other++) {
		enum distance distance = topology_distance(gpu, other);

		if (other != gpu)
			json_string_or_null(
				json, other->name.text,
				distance == DISTANCE_UNKNOWN ? "" : distances[distance].name);
	}
	json_close_object(json);
}

static void write_nic(struct json *json, const struct part *nic)
{
	json_bool(json, "rdma", nic->kind == PART_RDMA);
	json_string_or_null(json, "interface", nic->interface.text);
	json_string_or_null(json, "state", nic->state.text);
	write_known(json, "megabits_per_second", nic->megabits_per_second, 1);
	json_string_or_null(json, "driver", nic->model.text);
}

static void write_parts(struct json *json, const struct topology *topology, bool gpus)
{
	json_open_array(json, gpus ? "gpus" : "nics");
	for (const struct part *part = topology->parts; part < end_of(topology); part++) {
		if ((part->kind == PART_GPU) != gpus)
			continue;
		json_open_object(json, NULL);
		write_place(json, part);
		if (gpus)
			write_gpu(json, topology, part);
		else
			write_nic(json, part);
		json_close_object(json);
	}
	json_close_array(json);
}

static void print_json(const struct topology *topology)
{
	struct json *json = json_begin();

	write_parts(json, topology, true);
	write_parts(json, topology, false);
	json_string_or_null(json, "cuda_error", topology->no_cuda.message);
	json_end(json);
}

static error_t parse_option(int key, char *text, struct argp_state *state)
{
	if (key != OPTION_JSON)
		return ARGP_ERR_UNKNOWN;
	*(bool *)state->input = true;
	return 0;
}

static const struct argp_option option_list[] = {
	{ "json", OPTION_JSON, NULL, 0, "print one JSON object" },
	{ NULL },
};

static const struct argp parser = {
	.options = option_list,
	.parser = parse_option,
	.doc = "List GPUs and NICs with their NUMA nodes, and the PCIe distance from each GPU to "
	       "the rest.\v"
	       "From near to far the distances are PIX, PXB, PHB, NODE and SYS, as in nvidia-smi. "
	       "NEAREST RDMA is the value of RDMA_DEVICE for a process that uses that GPU.\n\n"
	       "Examples:\n"
	       "  ferry devices\n"
	       "  ferry devices --json | jq -r '.gpus[0].nearest_rdma'\n",
};

int devices_main(int argc, char **argv)
{
	struct topology topology;
	bool json = false;

	cli_parse(&parser, argc, argv, &json);
	topology_read(&topology);
	if (json)
		print_json(&topology);
	else
		print_text(&topology);
	free(topology.parts);
	return cli_finish(FERRY_OK, NULL);
}
