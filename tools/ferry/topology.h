/* SPDX-License-Identifier: MIT */
/* The machine's GPUs and NICs, and where each sits in the PCIe tree. */
#ifndef FERRY_TOOL_TOPOLOGY_H
#define FERRY_TOOL_TOPOLOGY_H

#include <ferry/status.h>

#include "cli.h"
#include "sysfs.h"

enum part_kind {
	PART_GPU,
	PART_RDMA,
	PART_NET,
};

/* A text is "" and a number -1 where it is not known. */
struct part {
	enum part_kind kind;
	struct line name; /* "cuda:0", "mlx5_0", "eth0"; of a GPU that CUDA lacks, its address */
	struct line model; /* a GPU's name, or a driver's */
	struct line interface, state; /* of a NIC */
	struct line pci_address;
	char pci_path
		[FORMAT_SIZE]; /* from its host bridge: "pci0000:00/0000:00:01.0/0000:01:00.0" */
	long numa_node, lanes, max_lanes, megabits_per_second;
	double gigatransfers_per_second; /* or 0 */
	uint64_t memory_bytes; /* or 0 */
};

struct topology {
	struct part *parts; /* the GPUs first; for free() */
	size_t count, gpus;
	struct ferry_status no_cuda; /* its code is 0 if CUDA has started */
};

/* From near to far, with the names that nvidia-smi gives them. */
enum distance {
	DISTANCE_SELF,
	DISTANCE_PIX,
	DISTANCE_PXB,
	DISTANCE_PHB,
	DISTANCE_NODE,
	DISTANCE_SYS,
	DISTANCE_UNKNOWN,
};

#define PCI_VENDOR_NVIDIA 0x10de
#define PCI_VENDOR_MELLANOX 0x15b3
#define PCI_CLASS_NETWORK 0x02
#define PCI_CLASS_DISPLAY 0x03

void topology_read(struct topology *topology);
enum distance topology_distance(const struct part *a, const struct part *b);

/* Whether the PCI bus has such a device, with a driver or without. */
bool pci_has(long vendor, long base_class);

#endif
