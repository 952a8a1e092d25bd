/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * What both stand-ins export. These are declared apart from the module's copy, in full and at
 * their true sizes, so that a wrong offset there shows, and KASAN sees a read past the older table.
 */
#ifndef STANDIN_CALLS_H
#define STANDIN_CALLS_H

#include <linux/types.h>

struct nvidia_p2p_page {
	u64 physical_address;
	u32 registers[6];
};

/* Drivers before 580. */
struct nvidia_p2p_page_table {
	u32 version;
	u32 page_size;
	struct nvidia_p2p_page **pages;
	u32 entries;
	u8 *gpu_uuid;
};

struct standin_table_580 {
	struct nvidia_p2p_page_table table;
	u32 flags;
};

int nvidia_p2p_get_pages_persistent(u64 address, u64 length, struct nvidia_p2p_page_table **out,
				    u32 flags);
int nvidia_p2p_put_pages_persistent(u64 address, struct nvidia_p2p_page_table *table, u32 flags);

#endif /* STANDIN_CALLS_H */
