// SPDX-License-Identifier: GPL-2.0-only
/*
 * The list of all regions on the machine, and who may see which.
 *
 * The list holds no references. A region leaves it before it is freed, so the array's lock keeps
 * an entry readable. Each ioctl describes one entry, so no lock is held across a user access.
 */
#include <linux/capability.h>
#include <linux/cred.h>
#include <linux/pid.h>
#include <linux/sched/signal.h>
#include <linux/user_namespace.h>

#include "private.h"

static DEFINE_XARRAY_FLAGS(ferry_list, XA_FLAGS_ALLOC | XA_FLAGS_ACCOUNT);

int ferry_list_reserve(struct ferry_region *region)
{
	return xa_alloc(&ferry_list, &region->list_index, NULL, xa_limit_31b, GFP_KERNEL_ACCOUNT);
}

void ferry_list_publish(struct ferry_region *region)
{
	xa_store(&ferry_list, region->list_index, region, GFP_NOWAIT);
}

void ferry_list_remove(struct ferry_region *region)
{
	xa_erase(&ferry_list, region->list_index);
}

static bool ferry_list_shows(const struct ferry_region *region, bool all_users)
{
	return pid_vnr(region->pid) && (all_users || uid_eq(region->uid, current_uid()));
}

static void ferry_list_describe(const struct ferry_region *region, struct ferry_ioctl_list *args)
{
	args->cursor = region->list_index + 1ULL;
	args->out_length = region->length;
	args->out_pid = pid_vnr(region->pid);
	args->out_uid = from_kuid_munged(current_user_ns(), region->uid);
	args->out_id = region->id;
	args->out_kind = region->ops->kind;
	args->out_flags = (region->writable ? FERRY_REGION_WRITABLE : 0) |
			  (READ_ONCE(region->changed) ? FERRY_REGION_CHANGED : 0) |
			  (READ_ONCE(region->context) ? 0 : FERRY_REGION_UNPINNED);
	args->out_shares = atomic_read(&region->shares);
	strscpy_pad(args->out_command, region->command, sizeof(args->out_command));
}

int ferry_list_ioctl(struct ferry_call *call)
{
	bool all_users = ns_capable_noaudit(&init_user_ns, CAP_SYS_ADMIN);
	struct ferry_ioctl_list *args = &call->args.list;
	unsigned long index = min_t(u64, args->cursor, U32_MAX);
	const struct ferry_region *region;
	bool shown;

	for (;; index++) {
		xa_lock(&ferry_list);
		region = xa_find(&ferry_list, &index, ULONG_MAX, XA_PRESENT);
		shown = region && ferry_list_shows(region, all_users);
		if (shown)
			ferry_list_describe(region, args);
		xa_unlock(&ferry_list);

		if (shown)
			return ferry_call_reply(call);
		if (!region)
			return -ENOENT;
		if (fatal_signal_pending(current))
			return -EINTR;
		cond_resched();
	}
}
