// SPDX-License-Identifier: GPL-2.0-only
/*
 * GPU memory, pinned through the persistent nvidia_p2p calls.
 *
 * The calls are looked up for each region, which so keeps their module loaded; ours loads without
 * it. Persistent pins have no callback: the driver never takes pages back, so there is nothing to
 * race with and no mapping to revoke. No lock of ours is held across a call into the driver.
 */
#include <linux/io.h>
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/notifier.h>

#include "nvidia_abi.h"
#include "private.h"

/**
 * struct ferry_nvidia_calls - the driver's entry points; each that is set holds its module
 * @get_pages: pins
 * @put_pages: unpins
 */
struct ferry_nvidia_calls {
	typeof(nvidia_p2p_get_pages_persistent) *get_pages;
	typeof(nvidia_p2p_put_pages_persistent) *put_pages;
};

/**
 * struct ferry_nvidia - a region of GPU memory
 * @region: what all kinds have
 * @calls: the driver
 * @address: the device pointer
 * @table: the driver's, or NULL if it refused
 * @page_shift: of the pages in @table
 * @typed_pages: how many CPU pages from the start have their memory type reserved
 */
struct ferry_nvidia {
	struct ferry_region region;
	struct ferry_nvidia_calls calls;
	u64 address;
	struct nvidia_p2p_page_table *table;
	unsigned int page_shift;
	unsigned long typed_pages;
};

/*
 * The kernel logs each symbol_get() of a symbol from the proprietary driver. So that users cannot
 * flood the log, a failed lookup is not repeated until another module has loaded.
 */
static DEFINE_MUTEX(ferry_nvidia_lookup_lock);
static bool ferry_nvidia_absent;

static int ferry_nvidia_module_event(struct notifier_block *block, unsigned long state, void *data)
{
	if (state == MODULE_STATE_LIVE) {
		mutex_lock(&ferry_nvidia_lookup_lock);
		ferry_nvidia_absent = false;
		mutex_unlock(&ferry_nvidia_lookup_lock);
	}
	return NOTIFY_OK;
}

static struct notifier_block ferry_nvidia_module_notifier = {
	.notifier_call = ferry_nvidia_module_event,
};

int __init ferry_nvidia_init(void)
{
	return register_module_notifier(&ferry_nvidia_module_notifier);
}

void ferry_nvidia_exit(void)
{
	unregister_module_notifier(&ferry_nvidia_module_notifier);
}

/* Whatever it returns, @calls must go to ferry_nvidia_calls_put(). */
static bool ferry_nvidia_calls_get(struct ferry_nvidia_calls *calls)
{
	mutex_lock(&ferry_nvidia_lookup_lock);
	if (!ferry_nvidia_absent)
		calls->get_pages = symbol_get(nvidia_p2p_get_pages_persistent);
	if (calls->get_pages)
		calls->put_pages = symbol_get(nvidia_p2p_put_pages_persistent);
	ferry_nvidia_absent = !calls->put_pages;
	mutex_unlock(&ferry_nvidia_lookup_lock);
	return calls->put_pages;
}

static void ferry_nvidia_calls_put(const struct ferry_nvidia_calls *calls)
{
	if (calls->put_pages)
		symbol_put(nvidia_p2p_put_pages_persistent);
	if (calls->get_pages)
		symbol_put(nvidia_p2p_get_pages_persistent);
}

bool ferry_nvidia_present(void)
{
	struct ferry_nvidia_calls calls = {};
	bool present = ferry_nvidia_calls_get(&calls);

	ferry_nvidia_calls_put(&calls);
	return present;
}

/* Accepts only a table that we understand and that covers the range exactly. */
static int ferry_nvidia_read_table(struct ferry_nvidia *gpu)
{
	static const u8 page_shifts[] = { 12, 16, 17 };
	const struct nvidia_p2p_page_table *table = gpu->table;
	unsigned int major = table->version >> 16;

	if ((major != 1 && major != 2) || table->page_size >= ARRAY_SIZE(page_shifts))
		return -EPROTO;
	gpu->page_shift = page_shifts[table->page_size];
	if (gpu->page_shift < PAGE_SHIFT || !IS_ALIGNED(gpu->address, BIT_ULL(gpu->page_shift)) ||
	    (u64)table->entries << gpu->page_shift != gpu->region.length)
		return -EPROTO;

	/* Older drivers have no flag, but GPU memory that is coherent has been onlined as RAM. */
	gpu->region.io_memory = !(major == 2 && (table->flags & NVIDIA_P2P_CPU_CACHEABLE)) &&
				!page_is_ram(PHYS_PFN(table->pages[0]->physical_address));
	return 0;
}

/*
 * On x86 a mapping of several runs of frames takes the type on record for each, whatever it asks
 * for. With none it would be uncached, or fail where another mapping had left one for a part.
 */
static int ferry_nvidia_reserve_type(struct ferry_nvidia *gpu)
{
	unsigned long run, pfn, end = gpu->region.length >> PAGE_SHIFT;
	int err;

	for (; gpu->region.io_memory && gpu->typed_pages < end; gpu->typed_pages += run) {
		run = ferry_region_run(&gpu->region, gpu->typed_pages, end, &pfn);
		err = arch_io_reserve_memtype_wc(PFN_PHYS(pfn), PFN_PHYS(run));
		if (err)
			return err == -ENOMEM ? err : -EIO;
		cond_resched();
	}
	return 0;
}

static void ferry_nvidia_free_type(const struct ferry_nvidia *gpu)
{
	unsigned long page, run, pfn;

	for (page = 0; page < gpu->typed_pages; page += run) {
		run = ferry_region_run(&gpu->region, page, gpu->typed_pages, &pfn);
		arch_io_free_memtype_wc(PFN_PHYS(pfn), PFN_PHYS(run));
		cond_resched();
	}
}

/* The driver looks the address up in the calling process, so this cannot move to a worker. */
static int ferry_nvidia_pin(struct ferry_nvidia *gpu)
{
	struct nvidia_p2p_page_table *table;

	if (!ferry_nvidia_calls_get(&gpu->calls))
		return -ENODEV;

	switch (gpu->calls.get_pages(gpu->address, gpu->region.length, &table, 0)) {
	case 0:
		gpu->table = table;
		return ferry_nvidia_read_table(gpu) ?: ferry_nvidia_reserve_type(gpu);
	case -EINVAL:
	case -ENOTSUPP:
		return -EMEDIUMTYPE;
	case -ENOMEM:
		return -ENOMEM;
	default:
		return -EIO;
	}
}

static void ferry_nvidia_release(struct ferry_region *region)
{
	struct ferry_nvidia *gpu = container_of(region, struct ferry_nvidia, region);
	int err;

	ferry_nvidia_free_type(gpu);
	err = gpu->table ? gpu->calls.put_pages(gpu->address, gpu->table, 0) : 0;
	if (err)
		pr_warn_ratelimited("ferry: the NVIDIA driver failed to unpin: error %d\n", err);
	ferry_nvidia_calls_put(&gpu->calls);
}

static unsigned long ferry_nvidia_pfn(const struct ferry_region *region, unsigned long page)
{
	const struct ferry_nvidia *gpu = container_of(region, struct ferry_nvidia, region);
	unsigned int order = gpu->page_shift - PAGE_SHIFT;

	return PHYS_PFN(gpu->table->pages[page >> order]->physical_address) +
	       (page & (BIT(order) - 1));
}

static const struct ferry_region_ops ferry_nvidia_ops = {
	.kind = FERRY_REGION_NVIDIA,
	.size = sizeof(struct ferry_nvidia),
	.release = ferry_nvidia_release,
	.pfn = ferry_nvidia_pfn,
};

int ferry_nvidia_ioctl_pin(struct ferry_call *call)
{
	struct ferry_ioctl_pin_nvidia *args = &call->args.pin_nvidia;
	struct ferry_region *region;
	struct ferry_nvidia *gpu;
	int err;

	err = ferry_range_check(args->address, args->length, FERRY_NVIDIA_ALIGNMENT);
	if (err)
		return err;
	region = ferry_region_create(call->context, &ferry_nvidia_ops);
	if (IS_ERR(region))
		return PTR_ERR(region);

	gpu = container_of(region, struct ferry_nvidia, region);
	gpu->address = args->address;
	region->length = args->length;
	region->writable = true;
	err = ferry_nvidia_pin(gpu);

	args->out_id = region->id;
	args->out_flags = FERRY_REGION_WRITABLE;
	return ferry_region_finish(region, call, err);
}
