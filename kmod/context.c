// SPDX-License-Identifier: GPL-2.0-only
/*
 * One open of the device, and the mapping of its watch.
 */
#include <linux/gfp.h>
#include <linux/sched/mm.h>
#include <linux/slab.h>

#include "private.h"

int ferry_context_open(struct inode *inode, struct file *file)
{
	struct ferry_context *context;

	if (!current->mm)
		return -EPERM;
	context = kzalloc(sizeof(*context), GFP_KERNEL_ACCOUNT);
	if (!context)
		return -ENOMEM;
	context->watch = alloc_pages_exact(FERRY_WATCH_SIZE, GFP_KERNEL_ACCOUNT | __GFP_ZERO);
	if (!context->watch) {
		kfree(context);
		return -ENOMEM;
	}
	xa_init_flags(&context->regions, XA_FLAGS_ALLOC | XA_FLAGS_ACCOUNT);
	spin_lock_init(&context->watch_lock);

	/* Not mmget(): the address space maps the watch, so the two would keep each other. */
	context->mm = current->mm;
	mmgrab(context->mm);

	file->private_data = context;
	return nonseekable_open(inode, file);
}

/* Runs in whichever task closes last, which need not be the owner. */
int ferry_context_release(struct inode *inode, struct file *file)
{
	struct ferry_context *context = file->private_data;
	struct ferry_region *region;
	unsigned long id;

	xa_for_each(&context->regions, id, region) {
		ferry_region_unpin(region);
		cond_resched();
	}
	xa_destroy(&context->regions);
	free_pages_exact(context->watch, FERRY_WATCH_SIZE);
	mmdrop(context->mm);
	kfree(context);
	return 0;
}

/* A forked child gets zeros: none of its parent's regions is intact at its addresses. */
static vm_fault_t ferry_watch_fault(struct vm_fault *vmf)
{
	const struct ferry_context *context = vmf->vma->vm_private_data;
	struct page *page = ZERO_PAGE(vmf->address);

	if (vmf->vma->vm_mm == context->mm)
		page = virt_to_page((u8 *)context->watch + (vmf->pgoff << PAGE_SHIFT));
	return vmf_insert_pfn(vmf->vma, vmf->address, page_to_pfn(page));
}

static const struct vm_operations_struct ferry_watch_vm_ops = {
	.fault = ferry_watch_fault,
};

int ferry_context_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct ferry_context *context = file->private_data;

	if (vma->vm_mm != context->mm)
		return -EPERM;
	if (!(vma->vm_flags & VM_MAYSHARE) || vma->vm_pgoff ||
	    vma->vm_end - vma->vm_start > FERRY_WATCH_SIZE)
		return -EINVAL;
	if (vma->vm_flags & (VM_WRITE | VM_EXEC))
		return -EACCES;

	/* VM_WIPEONFORK leaves a child without page table entries, so that it faults. */
	vm_flags_mod(vma, FERRY_VM_FLAGS | VM_WIPEONFORK, VM_MAYWRITE | VM_MAYEXEC);
	vma->vm_ops = &ferry_watch_vm_ops;
	vma->vm_private_data = context;
	return 0;
}
