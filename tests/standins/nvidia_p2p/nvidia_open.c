// SPDX-License-Identifier: GPL-2.0-only
/*
 * A stand-in for the persistent nvidia_p2p calls of NVIDIA's open driver; see standin.h.
 * It warns of each rule of the driver's that a caller breaks.
 */
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/pci.h>
#include <linux/sizes.h>
#include <linux/slab.h>

#include "calls.h"
#include "standin.h"

static unsigned int version = 0x20000;
module_param(version, uint, 0644);
static unsigned int page_type = 1;
module_param_named(page_size, page_type, uint, 0644);
static bool cacheable;
module_param(cacheable, bool, 0644);
static unsigned int missing;
module_param(missing, uint, 0644);
static int error;
module_param(error, int, 0644);
static unsigned long long base = STANDIN_BASE;
module_param(base, ullong, 0644);
static int live;
module_param(live, int, 0444);

/* One lock across both calls, as in the driver, for lockdep to order against the module's. */
static DEFINE_MUTEX(standin_lock);
static phys_addr_t standin_bar;

static struct nvidia_p2p_page_table *standin_table_create(u64 address, u64 length)
{
	u64 step = page_type == 0 ? SZ_4K : page_type == 2 ? SZ_128K : SZ_64K;
	u64 first = round_down(address, step) - base + STANDIN_BASE;
	u32 entries = DIV_ROUND_UP(length, step), i;
	struct nvidia_p2p_page_table *table;
	struct nvidia_p2p_page *pages;
	bool newer = version >= 0x20000;

	table = kzalloc(newer ? sizeof(struct standin_table_580) : sizeof(*table), GFP_KERNEL);
	if (!table)
		return NULL;
	table->pages = kvcalloc(entries, sizeof(void *) + sizeof(*pages), GFP_KERNEL);
	if (!table->pages) {
		kfree(table);
		return NULL;
	}

	pages = (void *)(table->pages + entries);
	for (i = 0; i < entries; i++) {
		pages[i].physical_address = standin_bar + standin_bar_offset(first + i * step);
		table->pages[i] = &pages[i];
	}
	table->version = version;
	table->page_size = page_type;
	table->entries = entries - missing;
	table->gpu_uuid = (u8 *)(uintptr_t)address; /* For the put to check. */
	if (newer)
		container_of(table, struct standin_table_580, table)->flags = cacheable;
	return table;
}

int nvidia_p2p_get_pages_persistent(u64 address, u64 length, struct nvidia_p2p_page_table **out,
				    u32 flags)
{
	if (WARN_ON(flags || !length || !IS_ALIGNED(address | length, SZ_64K) || !current->mm))
		return -EINVAL;
	/* A failed call promises nothing about its output. */
	*out = ERR_PTR(-EFAULT);
	if (error)
		return error;
	if (address < base || length > STANDIN_BYTES || address - base > STANDIN_BYTES - length)
		return -EINVAL;

	mutex_lock(&standin_lock);
	*out = standin_table_create(address, length);
	if (*out)
		live++;
	mutex_unlock(&standin_lock);
	return *out ? 0 : -ENOMEM;
}
EXPORT_SYMBOL_GPL(nvidia_p2p_get_pages_persistent);

int nvidia_p2p_put_pages_persistent(u64 address, struct nvidia_p2p_page_table *table, u32 flags)
{
	if (WARN_ON(flags || (uintptr_t)table->gpu_uuid != address))
		return -EINVAL;
	mutex_lock(&standin_lock);
	kvfree(table->pages);
	kfree(table);
	live--;
	mutex_unlock(&standin_lock);
	return 0;
}
EXPORT_SYMBOL_GPL(nvidia_p2p_put_pages_persistent);

static int __init standin_init(void)
{
	struct pci_dev *device = pci_get_device(STANDIN_PCI_VENDOR, STANDIN_PCI_DEVICE, NULL);
	int err;

	if (!device)
		return -ENODEV;
	err = pci_resource_len(device, 2) < STANDIN_BYTES ? -ENOSPC : pci_enable_device_mem(device);
	standin_bar = pci_resource_start(device, 2);
	pci_dev_put(device);
	return err;
}
module_init(standin_init);

static void __exit standin_exit(void)
{
	WARN_ON(live);
}
module_exit(standin_exit);

MODULE_DESCRIPTION("Test stand-in for NVIDIA's open driver");
MODULE_LICENSE("GPL");
