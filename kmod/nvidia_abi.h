/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * As much of the binary interface of NVIDIA's driver as the module reads, so that it builds with
 * no driver installed. The names are the driver's, since control-flow integrity compares them.
 */
#ifndef FERRY_NVIDIA_ABI_H
#define FERRY_NVIDIA_ABI_H

#include <linux/bits.h>
#include <linux/types.h>

/* Memory that the CPU reaches coherently, as on Grace Hopper, and not through a BAR. */
#define NVIDIA_P2P_CPU_CACHEABLE BIT(0)

/* Only the start of it. */
struct nvidia_p2p_page {
	u64 physical_address;
};

/**
 * struct nvidia_p2p_page_table - pinned GPU pages
 * @version: the major is in the upper half: 1 before driver 580, and 2 from it on
 * @page_size: 0 for 4 KiB, 1 for 64 KiB, 2 for 128 KiB
 * @pages: in address order
 * @entries: how many
 * @gpu_uuid: not used here
 * @flags: NVIDIA_P2P_CPU_CACHEABLE. In major 1 the struct ends before it
 */
struct nvidia_p2p_page_table {
	u32 version;
	u32 page_size;
	struct nvidia_p2p_page **pages;
	u32 entries;
	u8 *gpu_uuid;
	u32 flags;
};

int nvidia_p2p_get_pages_persistent(u64 address, u64 length, struct nvidia_p2p_page_table **table,
				    u32 flags);
int nvidia_p2p_put_pages_persistent(u64 address, struct nvidia_p2p_page_table *table, u32 flags);

#endif /* FERRY_NVIDIA_ABI_H */
