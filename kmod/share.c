// SPDX-License-Identifier: GPL-2.0-only
/*
 * A share: a file that maps part of a region into whoever holds it.
 *
 * Anonymous pages can enter another address space only by frame number, and such entries hold no
 * reference. What keeps them valid is that a mapping holds its file, the file holds the region,
 * and the kernel clears a mapping's page tables before it lets go of the file.
 */
#include <linux/anon_inodes.h>
#include <linux/file.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>

#include "private.h"

struct ferry_share {
	struct ferry_region *region;
	unsigned long first_page;
	unsigned long page_count;
};

/* x86 tracks the memory type of a mapping by its whole range, and loses it for a part. */
static int ferry_share_may_split(struct vm_area_struct *vma, unsigned long address)
{
	return -EINVAL;
}

static const struct vm_operations_struct ferry_share_vm_ops = {
	.may_split = ferry_share_may_split,
};

static int ferry_share_map_pages(const struct ferry_region *region, unsigned long first_page,
				 struct vm_area_struct *vma)
{
	unsigned long page, run, pfn, end = first_page + vma_pages(vma);
	int err;

	for (page = first_page; page < end; page += run) {
		if (fatal_signal_pending(current))
			return -EINTR;
		run = ferry_region_run(region, page, end, &pfn);
		err = remap_pfn_range(vma, vma->vm_start + ((page - first_page) << PAGE_SHIFT), pfn,
				      run << PAGE_SHIFT, vma->vm_page_prot);
		if (err)
			return err;
		cond_resched();
	}
	return 0;
}

/* The file's mode has already refused PROT_WRITE, and cleared VM_MAYWRITE, if it is read-only. */
static int ferry_share_mmap(struct file *file, struct vm_area_struct *vma)
{
	const struct ferry_share *share = file->private_data;

	if (!(vma->vm_flags & VM_MAYSHARE) || vma->vm_pgoff > share->page_count ||
	    vma_pages(vma) > share->page_count - vma->vm_pgoff)
		return -EINVAL;
	if (vma->vm_flags & VM_EXEC)
		return -EACCES;

	vm_flags_mod(vma, FERRY_VM_FLAGS | VM_DONTCOPY, VM_MAYEXEC);
	vma->vm_ops = &ferry_share_vm_ops;
	if (share->region->io_memory)
		vma->vm_page_prot = pgprot_decrypted(pgprot_writecombine(vma->vm_page_prot));
	return ferry_share_map_pages(share->region, share->first_page + vma->vm_pgoff, vma);
}

static loff_t ferry_share_llseek(struct file *file, loff_t offset, int whence)
{
	const struct ferry_share *share = file->private_data;

	return fixed_size_llseek(file, offset, whence, (loff_t)share->page_count << PAGE_SHIFT);
}

static int ferry_share_release(struct inode *inode, struct file *file)
{
	struct ferry_share *share = file->private_data;

	atomic_dec(&share->region->shares);
	ferry_region_put(share->region);
	kfree(share);
	return 0;
}

static const struct file_operations ferry_share_fops = {
	.owner = THIS_MODULE,
	.mmap = ferry_share_mmap,
	.llseek = ferry_share_llseek,
	.release = ferry_share_release,
};

static int ferry_share_check(const struct ferry_region *region,
			     const struct ferry_ioctl_share *args)
{
	if (!region->ops->pfn)
		return -EMEDIUMTYPE;
	if (args->offset + args->length > region->length)
		return -EINVAL;
	if ((args->flags & FERRY_SHARE_WRITABLE) && region->ops->kind != FERRY_REGION_NVIDIA)
		return -EACCES;
	return 0;
}

static struct file *ferry_share_create(struct ferry_region *region,
				       const struct ferry_ioctl_share *args)
{
	struct ferry_share *share;
	struct file *file;
	int err;

	err = ferry_share_check(region, args);
	if (err)
		return ERR_PTR(err);
	share = kmalloc(sizeof(*share), GFP_KERNEL_ACCOUNT);
	if (!share)
		return ERR_PTR(-ENOMEM);
	share->region = region;
	share->first_page = args->offset >> PAGE_SHIFT;
	share->page_count = args->length >> PAGE_SHIFT;

	file = anon_inode_getfile("[ferry-share]", &ferry_share_fops, share,
				  args->flags & FERRY_SHARE_WRITABLE ? O_RDWR : O_RDONLY);
	if (IS_ERR(file)) {
		kfree(share);
		return file;
	}
	kref_get(&region->refs);
	atomic_inc(&region->shares);
	return file;
}

int ferry_share_ioctl(struct ferry_call *call)
{
	struct ferry_ioctl_share *args = &call->args.share;
	struct ferry_region *region;
	struct file *file;
	int err;

	err = ferry_range_check(args->offset, args->length, PAGE_SIZE);
	if (err)
		return err;
	region = ferry_region_get(call->context, args->id);
	if (!region)
		return -ENOENT;
	file = ferry_share_create(region, args);
	ferry_region_put(region);
	if (IS_ERR(file))
		return PTR_ERR(file);

	/* An installed descriptor cannot be taken back, so the reply comes first. */
	args->out_fd = get_unused_fd_flags(O_CLOEXEC);
	if (args->out_fd < 0) {
		err = args->out_fd;
		goto err_fput;
	}
	err = ferry_call_reply(call);
	if (err)
		goto err_put_fd;
	fd_install(args->out_fd, file);
	return 0;

err_put_fd:
	put_unused_fd(args->out_fd);
err_fput:
	fput(file);
	return err;
}
