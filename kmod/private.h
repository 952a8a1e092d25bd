/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The module's objects, and what its files offer one another.
 *
 * A context is one open of the device. It names regions by id, and tells its owner through the
 * watch which of them are intact. A region holds memory of one kind. A share is a file that maps
 * part of a region. References point one way, so there is no cycle:
 *
 *	mapping -> share -> region <- context <- mapping of the watch
 *
 * Nothing here keeps an address space alive, takes another process's mmap_lock or revokes a
 * mapping. The only locks are spinlocks, which never nest, and one mutex private to nvidia.c.
 */
#ifndef FERRY_PRIVATE_H
#define FERRY_PRIVATE_H

#include <linux/fs.h>
#include <linux/kref.h>
#include <linux/sched.h>
#include <linux/sizes.h>
#include <linux/spinlock.h>
#include <linux/xarray.h>
#include <uapi/ferry.h>

#include "compat.h"

#define FERRY_WATCH_SIZE PAGE_ALIGN(SZ_16K)
#define FERRY_MAX_REGIONS (SZ_16K - sizeof(struct ferry_watch))

/* Our mappings hold no page references, so nothing may copy, grow or look behind them. */
#define FERRY_VM_FLAGS (VM_PFNMAP | VM_IO | VM_DONTEXPAND | VM_DONTDUMP)

/**
 * struct ferry_context - one open of the device
 * @mm: the opener's address space; held with mmgrab(), and only compared
 * @regions: by id. An id is reserved, and loads as NULL, while its region comes or goes
 * @watch_lock: guards writes to @watch
 * @watch: what the owner maps
 */
struct ferry_context {
	struct mm_struct *mm;
	struct xarray regions;
	spinlock_t watch_lock; /* Taken in reclaim: nothing may allocate under it. */
	struct ferry_watch *watch;
};

struct ferry_region;

/**
 * struct ferry_region_ops - a kind of memory
 * @kind: its name in the ABI
 * @size: of the struct that opens with the struct ferry_region
 * @unwatch: optional; after it returns, the kind no longer uses the region's context
 * @release: lets go of the memory, or of as much as a failed pin had taken. May sleep
 * @pfn: optional, for kinds that can be shared; the frame of the region's nth page
 */
struct ferry_region_ops {
	enum ferry_region_kind kind;
	size_t size;
	void (*unwatch)(struct ferry_region *region);
	void (*release)(struct ferry_region *region);
	unsigned long (*pfn)(const struct ferry_region *region, unsigned long page);
};

/**
 * struct ferry_region - memory that the module holds
 * @ops: its kind
 * @refs: one for the context, and one for each share or call in progress
 * @context: the owner; NULL once unpinned
 * @id: in @context
 * @list_index: in the list of all regions
 * @length: bytes
 * @writable: the owner could write all of it when it was pinned
 * @io_memory: its frames are a device's, and must not be mapped cached
 * @changed: the owner's address may no longer show it; written under the context's watch_lock
 * @shares: how many are open or mapped
 * @pid: the process that pinned it
 * @uid: that process's real user
 * @command: that process's name
 */
struct ferry_region {
	const struct ferry_region_ops *ops;
	struct kref refs;
	struct ferry_context *context;
	u32 id;
	u32 list_index;
	u64 length;
	bool writable;
	bool io_memory;
	bool changed;
	atomic_t shares;
	struct pid *pid;
	kuid_t uid;
	char command[TASK_COMM_LEN];
};

/**
 * struct ferry_call - an ioctl in progress
 * @context: the open that it was made on
 * @user: the caller's struct
 * @reply_size: as much of it as both sides know
 * @args: our copy, with size and flags already checked
 */
struct ferry_call {
	struct ferry_context *context;
	void __user *user;
	size_t reply_size;
	union ferry_args {
		struct {
			u32 size;
			u32 flags;
		} head;
		struct ferry_ioctl_query query;
		struct ferry_ioctl_pin_host pin_host;
		struct ferry_ioctl_pin_dmabuf pin_dmabuf;
		struct ferry_ioctl_pin_nvidia pin_nvidia;
		struct ferry_ioctl_unpin unpin;
		struct ferry_ioctl_share share;
		struct ferry_ioctl_list list;
	} args;
};

/* main.c */
int ferry_call_reply(const struct ferry_call *call);
int ferry_range_check(u64 start, u64 length, unsigned long alignment);

/* context.c */
int ferry_context_open(struct inode *inode, struct file *file);
int ferry_context_release(struct inode *inode, struct file *file);
int ferry_context_mmap(struct file *file, struct vm_area_struct *vma);

/* region.c */
struct ferry_region *ferry_region_create(struct ferry_context *context,
					 const struct ferry_region_ops *ops);
int ferry_region_finish(struct ferry_region *region, const struct ferry_call *call, int err);
struct ferry_region *ferry_region_get(struct ferry_context *context, u32 id);
void ferry_region_put(struct ferry_region *region);
unsigned long ferry_region_run(const struct ferry_region *region, unsigned long page,
			       unsigned long end, unsigned long *pfn);
void ferry_region_mark_changed(struct ferry_region *region);
void ferry_region_unpin(struct ferry_region *region);
int ferry_region_ioctl_unpin(struct ferry_call *call);

/* list.c */
int ferry_list_reserve(struct ferry_region *region);
void ferry_list_publish(struct ferry_region *region);
void ferry_list_remove(struct ferry_region *region);
int ferry_list_ioctl(struct ferry_call *call);

/* host.c, dmabuf.c, nvidia.c */
int ferry_host_ioctl_pin(struct ferry_call *call);
int ferry_dmabuf_ioctl_pin(struct ferry_call *call);
int ferry_nvidia_ioctl_pin(struct ferry_call *call);
bool ferry_nvidia_present(void);
int ferry_nvidia_init(void);
void ferry_nvidia_exit(void);

/* share.c */
int ferry_share_ioctl(struct ferry_call *call);

#endif /* FERRY_PRIVATE_H */
