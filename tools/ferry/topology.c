// SPDX-License-Identifier: MIT
/* GPUs and NICs from sysfs, which needs no library; CUDA adds the GPUs' numbers and names. */
#include "topology.h"

#include <ctype.h>
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <ferry/device.h>

#define PCI_DEVICES "/sys/bus/pci/devices"

static void set(struct line *line, const char *text)
{
	snprintf(line->text, sizeof(line->text), "%.255s", text);
}

static struct part *add_part(struct topology *topology, enum part_kind kind, const char *name)
{
	struct part *part;

	topology->parts = cli_grow(topology->parts, topology->count + 1, sizeof(*part));
	part = &topology->parts[topology->count++];
	*part = (struct part){ kind, .numa_node = -1, .lanes = -1, .max_lanes = -1,
			       .megabits_per_second = -1 };
	set(&part->name, name);
	topology->gpus += kind == PART_GPU;
	return part;
}

/* Cuts a path after its last PCI function: a virtio or USB device lies below one. */
static bool cut_to_function(char *path)
{
	char *slash;

	while ((slash = strrchr(path, '/')) && fnmatch("/[0-9a-f]*:??:??.?", slash, 0))
		*slash = '\0';
	return slash;
}

static void locate(struct part *part, const char *device)
{
	char *path = realpath(device, NULL), *bridge = path;

	if (!path || !cut_to_function(path)) {
		free(path);
		return;
	}
	while (bridge && fnmatch("/pci[0-9a-f]*:[0-9a-f][0-9a-f]/*", bridge, 0))
		bridge = strchr(bridge + 1, '/');
	snprintf(part->pci_path, sizeof(part->pci_path), "%s", bridge ? bridge + 1 : "");
	set(&part->pci_address, basename(path));
	part->numa_node = sysfs_number(FORMAT("%s/numa_node", path), -1);
	part->lanes = sysfs_number(FORMAT("%s/current_link_width", path), -1);
	part->max_lanes = sysfs_number(FORMAT("%s/max_link_width", path), -1);
	part->gigatransfers_per_second =
		strtod(sysfs_line(FORMAT("%s/current_link_speed", path)).text, NULL);
	free(path);
}

static struct line driver_of(const char *device)
{
	char *path = realpath(FORMAT("%s/driver", device), NULL);
	struct line name;

	set(&name, path ? basename(path) : "");
	free(path);
	return name;
}

static void add_cuda_gpus(struct topology *topology)
{
	int32_t count = 0;

	ferry_device_count(FERRY_PLATFORM_CUDA, &count, &topology->no_cuda);
	for (int32_t ordinal = 0; ordinal < count; ordinal++) {
		struct part *part = add_part(topology, PART_GPU, FORMAT("cuda:%d", ordinal));
		struct ferry_device_info info = { sizeof(info) };

		if (ferry_device_describe((struct ferry_device){ FERRY_PLATFORM_CUDA, ordinal },
					  &info, &topology->no_cuda))
			continue;
		set(&part->model, info.name);
		set(&part->pci_address, info.pci_address);
		part->memory_bytes = info.memory_bytes;
		part->numa_node = info.numa_node;
		locate(part, FORMAT(PCI_DEVICES "/%s", info.pci_address));
	}
}

static bool is_of(const char *device, long vendor, long base_class)
{
	return sysfs_number(FORMAT("%s/vendor", device), 0) == vendor &&
	       sysfs_number(FORMAT("%s/class", device), 0) >> 16 == base_class;
}

bool pci_has(long vendor, long base_class)
{
	glob_t devices = sysfs_glob(PCI_DEVICES "/*");
	bool found = false;

	for (size_t i = 0; i < devices.gl_pathc && !found; i++)
		found = is_of(devices.gl_pathv[i], vendor, base_class);
	globfree(&devices);
	return found;
}

static bool is_listed(const struct topology *topology, const char *name)
{
	for (const struct part *it = topology->parts; it < topology->parts + topology->count; it++)
		if (!strcmp(it->kind == PART_GPU ? it->pci_address.text : it->interface.text, name))
			return true;
	return false;
}

static void add_other_gpu(struct topology *topology, const char *device)
{
	struct part *part;

	if (!is_of(device, PCI_VENDOR_NVIDIA, PCI_CLASS_DISPLAY) ||
	    is_listed(topology, basename(device)))
		return;
	part = add_part(topology, PART_GPU, basename(device));
	part->model = driver_of(device);
	locate(part, device);
}

/* From "4: ACTIVE". */
static struct line port_state(const char *port)
{
	struct line line = sysfs_line(FORMAT("%s/state", port)), state;
	const char *space = strchr(line.text, ' ');

	set(&state, space ? space + 1 : "");
	for (char *at = state.text; *at; at++)
		*at = tolower((unsigned char)*at);
	return state;
}

/* A device has the state and speed of its first active port, or else of its last. */
static void describe_ports(struct part *part, const char *directory)
{
	glob_t ports = sysfs_glob(FORMAT("%s/ports/*", directory));

	for (size_t i = 0; i < ports.gl_pathc && strcmp(part->state.text, "active") != 0; i++) {
		double gigabits =
			strtod(sysfs_line(FORMAT("%s/rate", ports.gl_pathv[i])).text, NULL);

		part->state = port_state(ports.gl_pathv[i]);
		part->megabits_per_second = gigabits > 0 ? (long)(gigabits * 1000) : -1;
	}
	globfree(&ports);
}

static void add_rdma(struct topology *topology, const char *directory)
{
	struct part *part = add_part(topology, PART_RDMA, basename(directory));

	part->interface = sysfs_rdma_interface(part->name.text);
	describe_ports(part, directory);
	if (sysfs_is_soft_roce(part->name.text)) {
		set(&part->model, "rdma_rxe");
		/* What it claims is made up. */
		part->megabits_per_second = -1;
		locate(part, FORMAT("/sys/class/net/%s/device", part->interface.text));
	} else {
		part->model = driver_of(FORMAT("%s/device", directory));
		locate(part, FORMAT("%s/device", directory));
	}
}

/* Only hardware: a bridge, a tunnel or a veth has no place on a bus. */
static void add_interface(struct topology *topology, const char *directory)
{
	const char *device = FORMAT("%s/device", directory);
	struct part *part;

	if (access(device, F_OK) || is_listed(topology, basename(directory)))
		return;
	part = add_part(topology, PART_NET, basename(directory));
	part->interface = part->name;
	part->model = driver_of(device);
	part->state = sysfs_line(FORMAT("%s/operstate", directory));
	part->megabits_per_second = sysfs_number(FORMAT("%s/speed", directory), -1);
	locate(part, device);
}

static void add_each(struct topology *topology, const char *pattern,
		     void (*add)(struct topology *topology, const char *path))
{
	glob_t paths = sysfs_glob(pattern);

	for (size_t i = 0; i < paths.gl_pathc; i++)
		add(topology, paths.gl_pathv[i]);
	globfree(&paths);
}

void topology_read(struct topology *topology)
{
	*topology = (struct topology){ 0 };
	add_cuda_gpus(topology);
	add_each(topology, PCI_DEVICES "/*", add_other_gpu);
	add_each(topology, "/sys/class/infiniband/*", add_rdma);
	add_each(topology, "/sys/class/net/*", add_interface);
}

static size_t levels_in(const char *path)
{
	size_t levels = 1;

	for (; *path; path++)
		levels += *path == '/';
	return levels;
}

enum distance topology_distance(const struct part *a, const struct part *b)
{
	const char *left = a->pci_path, *right = b->pci_path;
	size_t shared = 0;

	if (a == b)
		return DISTANCE_SELF;
	if (!*left || !*right)
		return DISTANCE_UNKNOWN;
	for (size_t i = 0; left[i] && left[i] == right[i]; i++)
		shared += left[i] == '/';
	if (!shared && a->numa_node >= 0 && b->numa_node >= 0)
		return a->numa_node == b->numa_node ? DISTANCE_NODE : DISTANCE_SYS;
	if (!shared)
		return sysfs_has("/sys/devices/system/node/node[1-9]*") ? DISTANCE_UNKNOWN :
									  DISTANCE_NODE;
	if (shared == 1)
		return DISTANCE_PHB;
	/* Below one switch, each has only a downstream port and itself. */
	return MAX(levels_in(left), levels_in(right)) - shared <= 2 ? DISTANCE_PIX : DISTANCE_PXB;
}
