// SPDX-License-Identifier: GPL-2.0-only
/*
 * Host memory: what may be pinned, the charge for it, the pin and the watch on its addresses.
 *
 * A pin holds pages, not addresses. The notifier only flags that the two may have parted; the
 * pages stay until the region is released. Nothing writes them through us, so none is dirtied.
 */
#include <linux/capability.h>
#include <linux/cred.h>
#include <linux/hugetlb.h>
#include <linux/magic.h>
#include <linux/mmu_notifier.h>
#include <linux/sched/signal.h>
#include <linux/sched/user.h>
#include <linux/slab.h>

#include "private.h"

/* Pages between chances to reschedule or die. */
#define FERRY_HOST_BATCH 512UL

/* A first try often disturbs itself, by breaking COW or migrating pages. Later ones do not. */
#define FERRY_HOST_TRIES 8

/**
 * struct ferry_host - a region of host memory
 * @region: what all kinds have
 * @notifier: inserted if its mm is set
 * @address: the start in the owner's address space
 * @payer: keeps the user who was charged, or NULL. Not all kernels export free_uid()
 * @pages: room for the whole region
 * @pinned: how many of @pages are pinned
 */
struct ferry_host {
	struct ferry_region region;
	struct mmu_interval_notifier notifier;
	unsigned long address;
	const struct cred *payer;
	struct page **pages;
	unsigned long pinned;
};

static unsigned long ferry_host_page_count(const struct ferry_host *host)
{
	return host->region.length >> PAGE_SHIFT;
}

static bool ferry_vma_can_pin(struct vm_area_struct *vma)
{
	const struct inode *inode;

	if (vma->vm_flags & (VM_IO | VM_PFNMAP | VM_MIXEDMAP))
		return false;
	if (vma_is_anonymous(vma) || is_vm_hugetlb_page(vma))
		return true;

	/* To pin a private mapping of a file is to copy all of it. */
	if (!vma->vm_file || !(vma->vm_flags & VM_MAYSHARE) || vma_is_dax(vma))
		return false;

	/* Writeback cannot track writes to pinned pages. Only some kernels refuse them for us. */
	inode = file_inode(vma->vm_file);
	return S_ISREG(inode->i_mode) &&
	       (inode->i_sb->s_magic == TMPFS_MAGIC || !(vma->vm_flags & VM_WRITE));
}

/* Checks each mapping in the range, and finds out whether all are writable. */
static int ferry_host_survey(struct ferry_host *host)
{
	unsigned long address = host->address, end = address + host->region.length;
	struct vm_area_struct *vma;
	int err = 0;

	if (mmap_read_lock_killable(current->mm))
		return -EINTR;
	host->region.writable = true;
	for (; address < end; address = vma->vm_end) {
		vma = vma_lookup(current->mm, address);
		if (!vma || !(vma->vm_flags & VM_READ)) {
			err = -EFAULT;
			break;
		}
		if (!ferry_vma_can_pin(vma)) {
			err = -EMEDIUMTYPE;
			break;
		}
		if (!(vma->vm_flags & VM_WRITE))
			host->region.writable = false;
	}
	mmap_read_unlock(current->mm);
	return err;
}

/*
 * Charges the user, because a limit for each process is none against fork(), and because verbs
 * charges mm->pinned_vm for these same pages.
 */
static int ferry_host_charge(struct ferry_host *host)
{
	unsigned long limit = rlimit(RLIMIT_MEMLOCK) >> PAGE_SHIFT;
	unsigned long count = ferry_host_page_count(host);
	struct user_struct *user = current_user();
	long locked;

	if (ns_capable_noaudit(&init_user_ns, CAP_IPC_LOCK))
		return 0;

	locked = atomic_long_read(&user->locked_vm);
	do {
		if (locked + count > limit)
			return -ENOBUFS;
	} while (!atomic_long_try_cmpxchg(&user->locked_vm, &locked, locked + count));
	host->payer = get_current_cred();
	return 0;
}

/* Asks for write access wherever it can: that breaks COW now, and not at the next store. */
static int ferry_host_pin_pages(struct ferry_host *host)
{
	unsigned int flags = FOLL_LONGTERM | (host->region.writable ? FOLL_WRITE : 0);
	unsigned long count = ferry_host_page_count(host);
	int got;

	while (host->pinned < count) {
		if (fatal_signal_pending(current))
			return -EINTR;
		got = pin_user_pages_fast(host->address + (host->pinned << PAGE_SHIFT),
					  min(count - host->pinned, FERRY_HOST_BATCH), flags,
					  host->pages + host->pinned);
		if (got <= 0)
			return got == -ENOMEM || got == -EINTR ? got : -EFAULT;
		host->pinned += got;
		cond_resched();
	}
	return 0;
}

static void ferry_host_unpin_pages(struct ferry_host *host)
{
	unsigned long batch;

	while (host->pinned) {
		batch = min(host->pinned, FERRY_HOST_BATCH);
		host->pinned -= batch;
		unpin_user_pages(host->pages + host->pinned, batch);
		cond_resched();
	}
}

/* Runs in any task, reclaim and the OOM reaper included, before the page tables change. */
static bool ferry_host_invalidate(struct mmu_interval_notifier *notifier,
				  const struct mmu_notifier_range *range, unsigned long sequence)
{
	struct ferry_region *region = &container_of(notifier, struct ferry_host, notifier)->region;
	bool same_pages = range->event == MMU_NOTIFY_PROTECTION_VMA ||
			  range->event == MMU_NOTIFY_PROTECTION_PAGE ||
			  range->event == MMU_NOTIFY_SOFT_DIRTY;

	spin_lock(&region->context->watch_lock);
	mmu_interval_set_seq(notifier, sequence);
	if (!same_pages)
		ferry_region_mark_changed(region);
	spin_unlock(&region->context->watch_lock);
	return true;
}

static const struct mmu_interval_notifier_ops ferry_host_notifier_ops = {
	.invalidate = ferry_host_invalidate,
};

/*
 * Pins until a try meets no change: only then are the survey and the pages of one moment. It asks
 * our flag and not mmu_interval_read_retry(), or NUMA scans could fail a large pin for ever.
 */
static int ferry_host_pin_watched(struct ferry_host *host)
{
	struct ferry_region *region = &host->region;
	int tries, err;

	err = mmu_interval_notifier_insert(&host->notifier, current->mm, host->address,
					   region->length, &ferry_host_notifier_ops);
	if (err) {
		host->notifier.mm = NULL;
		/* The first notifier of an address space gives way to any signal. */
		return err == -EINTR ? -ERESTARTNOINTR : err;
	}

	for (tries = 0; tries < FERRY_HOST_TRIES; tries++) {
		spin_lock(&region->context->watch_lock);
		region->changed = false;
		spin_unlock(&region->context->watch_lock);
		/* Waits for any change whose mark we have just wiped. */
		mmu_interval_read_begin(&host->notifier);

		err = ferry_host_survey(host);
		if (!err)
			err = ferry_host_pin_pages(host);
		if (err || !READ_ONCE(region->changed))
			return err;
		ferry_host_unpin_pages(host);
	}
	return -EAGAIN;
}

static int ferry_host_pin(struct ferry_host *host)
{
	int err;

	/* A range that can never be pinned should hear so, and not that it is too large. */
	err = ferry_host_survey(host);
	if (err)
		return err;
	err = ferry_host_charge(host);
	if (err)
		return err;
	host->pages = kvmalloc_array(ferry_host_page_count(host), sizeof(struct page *),
				     GFP_KERNEL_ACCOUNT | __GFP_NOWARN);
	if (!host->pages)
		return -ENOMEM;
	return ferry_host_pin_watched(host);
}

static void ferry_host_unwatch(struct ferry_region *region)
{
	struct ferry_host *host = container_of(region, struct ferry_host, region);

	if (host->notifier.mm)
		mmu_interval_notifier_remove(&host->notifier);
}

static void ferry_host_release(struct ferry_region *region)
{
	struct ferry_host *host = container_of(region, struct ferry_host, region);

	ferry_host_unpin_pages(host);
	kvfree(host->pages);
	if (host->payer) {
		atomic_long_sub(ferry_host_page_count(host), &host->payer->user->locked_vm);
		put_cred(host->payer);
	}
}

static unsigned long ferry_host_pfn(const struct ferry_region *region, unsigned long page)
{
	return page_to_pfn(container_of(region, struct ferry_host, region)->pages[page]);
}

static const struct ferry_region_ops ferry_host_ops = {
	.kind = FERRY_REGION_HOST,
	.size = sizeof(struct ferry_host),
	.unwatch = ferry_host_unwatch,
	.release = ferry_host_release,
	.pfn = ferry_host_pfn,
};

int ferry_host_ioctl_pin(struct ferry_call *call)
{
	struct ferry_ioctl_pin_host *args = &call->args.pin_host;
	u64 address = untagged_addr(args->address);
	struct ferry_region *region;
	struct ferry_host *host;
	int err;

	err = ferry_range_check(address, args->length, PAGE_SIZE);
	if (err)
		return err;
	region = ferry_region_create(call->context, &ferry_host_ops);
	if (IS_ERR(region))
		return PTR_ERR(region);

	host = container_of(region, struct ferry_host, region);
	host->address = address;
	region->length = args->length;
	err = ferry_host_pin(host);

	args->out_id = region->id;
	args->out_flags = region->writable ? FERRY_REGION_WRITABLE : 0;
	return ferry_region_finish(region, call, err);
}
