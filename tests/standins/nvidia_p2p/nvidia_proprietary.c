// SPDX-License-Identifier: GPL-2.0-only
/*
 * A stand-in for NVIDIA's proprietary driver, in the one respect that matters: its exports are not
 * GPL-only, so symbol_get() refuses them. Nothing should ever call these.
 */
#include <linux/module.h>

#include "calls.h"

int nvidia_p2p_get_pages_persistent(u64 address, u64 length, struct nvidia_p2p_page_table **out,
				    u32 flags)
{
	WARN_ON(1);
	return -EIO;
}
EXPORT_SYMBOL(nvidia_p2p_get_pages_persistent);

int nvidia_p2p_put_pages_persistent(u64 address, struct nvidia_p2p_page_table *table, u32 flags)
{
	WARN_ON(1);
	return -EIO;
}
EXPORT_SYMBOL(nvidia_p2p_put_pages_persistent);

MODULE_DESCRIPTION("Test stand-in for NVIDIA's proprietary driver");
MODULE_LICENSE("GPL");
