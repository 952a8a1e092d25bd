// SPDX-License-Identifier: GPL-2.0-only
/*
 * The life of a region of any kind.
 *
 * ferry_region_create() reserves all that publishing needs. The kind then takes its memory, and
 * ferry_region_finish() replies and publishes, or undoes it all. So no other thread can name a
 * region whose ioctl may still fail, and nothing on the way out can fail.
 */
#include <linux/cred.h>
#include <linux/err.h>
#include <linux/pid.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>

#include "private.h"

struct ferry_region *ferry_region_create(struct ferry_context *context,
					 const struct ferry_region_ops *ops)
{
	struct ferry_region *region;
	int err;

	region = kzalloc(ops->size, GFP_KERNEL_ACCOUNT);
	if (!region)
		return ERR_PTR(-ENOMEM);
	err = xa_alloc(&context->regions, &region->id, NULL, XA_LIMIT(0, FERRY_MAX_REGIONS - 1),
		       GFP_KERNEL_ACCOUNT);
	if (err)
		goto err_free;
	err = ferry_list_reserve(region);
	if (err)
		goto err_erase;

	region->ops = ops;
	region->context = context;
	kref_init(&region->refs);
	region->pid = get_pid(task_tgid(current));
	region->uid = current_uid();
	get_task_comm(region->command, current->group_leader);
	return region;

err_erase:
	xa_erase(&context->regions, region->id);
err_free:
	kfree(region);
	return ERR_PTR(err == -EBUSY ? -ENOSPC : err);
}

/* Ends a pin whose result so far is @err, and returns the ioctl's. Takes the caller's reference. */
int ferry_region_finish(struct ferry_region *region, const struct ferry_call *call, int err)
{
	struct ferry_context *context = region->context;

	if (!err)
		err = ferry_call_reply(call);
	if (err) {
		ferry_region_unpin(region);
		return err;
	}

	spin_lock(&context->watch_lock);
	WRITE_ONCE(context->watch->intact[region->id], !region->changed);
	spin_unlock(&context->watch_lock);

	/* Last, because from here on another thread can unpin it. The slot exists already. */
	ferry_list_publish(region);
	xa_store(&context->regions, region->id, region, GFP_NOWAIT);
	return 0;
}

struct ferry_region *ferry_region_get(struct ferry_context *context, u32 id)
{
	struct ferry_region *region;

	xa_lock(&context->regions);
	region = xa_load(&context->regions, id);
	if (region)
		kref_get(&region->refs);
	xa_unlock(&context->regions);
	return region;
}

static void ferry_region_free(struct kref *refs)
{
	struct ferry_region *region = container_of(refs, struct ferry_region, refs);

	region->ops->release(region);
	ferry_list_remove(region);
	put_pid(region->pid);
	kfree(region);
}

void ferry_region_put(struct ferry_region *region)
{
	kref_put(&region->refs, ferry_region_free);
}

/* How many of the pages from @page up to @end have adjacent frames, the first being *@pfn. */
unsigned long ferry_region_run(const struct ferry_region *region, unsigned long page,
			       unsigned long end, unsigned long *pfn)
{
	unsigned long run = 1;

	*pfn = region->ops->pfn(region, page);
	while (page + run < end && region->ops->pfn(region, page + run) == *pfn + run)
		run++;
	return run;
}

void ferry_region_mark_changed(struct ferry_region *region)
{
	struct ferry_watch *watch = region->context->watch;

	lockdep_assert_held(&region->context->watch_lock);
	WRITE_ONCE(region->changed, true);
	if (!watch->intact[region->id])
		return;
	WRITE_ONCE(watch->intact[region->id], 0);
	/* Whoever sees the new count finds the byte cleared. Pairs with an acquire in userspace. */
	smp_store_release(&watch->changes, watch->changes + 1);
}

/* Takes a region that no thread can look up from its context, and drops that reference. */
void ferry_region_unpin(struct ferry_region *region)
{
	struct ferry_context *context = region->context;

	/* The id goes last, or we might clear the byte of the next region to get it. */
	if (region->ops->unwatch)
		region->ops->unwatch(region);
	spin_lock(&context->watch_lock);
	WRITE_ONCE(context->watch->intact[region->id], 0);
	spin_unlock(&context->watch_lock);
	xa_erase(&context->regions, region->id);

	WRITE_ONCE(region->context, NULL);
	ferry_region_put(region);
}

int ferry_region_ioctl_unpin(struct ferry_call *call)
{
	const struct ferry_ioctl_unpin *args = &call->args.unpin;
	struct xarray *regions = &call->context->regions;
	struct ferry_region *region;

	if (args->reserved)
		return -EOPNOTSUPP;

	/* Storing NULL hides the region and keeps its id reserved. */
	xa_lock(regions);
	region = xa_load(regions, args->id);
	if (region)
		__xa_store(regions, args->id, NULL, GFP_NOWAIT);
	xa_unlock(regions);
	if (!region)
		return -ENOENT;

	ferry_region_unpin(region);
	return 0;
}
