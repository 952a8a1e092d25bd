// SPDX-License-Identifier: GPL-2.0-only
/*
 * The device, and the rules that all its ioctls have in common.
 */
#include <linux/cred.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/nospec.h>
#include <linux/overflow.h>
#include <linux/sched/user.h>
#include <linux/uaccess.h>

#include "private.h"

/**
 * struct ferry_command - an ioctl
 * @run: its handler
 * @min_size: its struct as first released
 * @size: its struct today
 * @flags: those that it knows
 * @any_mm: it touches no region of the context, so any holder of the descriptor may call it
 */
struct ferry_command {
	int (*run)(struct ferry_call *call);
	u32 min_size;
	u32 size;
	u32 flags;
	bool any_mm;
};

int ferry_call_reply(const struct ferry_call *call)
{
	return copy_to_user(call->user, &call->args, call->reply_size) ? -EFAULT : 0;
}

int ferry_range_check(u64 start, u64 length, unsigned long alignment)
{
	unsigned long end;

	if (!length || !IS_ALIGNED(start | length, alignment))
		return -EINVAL;
	return check_add_overflow(start, length, &end) ? -EOVERFLOW : 0;
}

static int ferry_ioctl_query(struct ferry_call *call)
{
	struct ferry_ioctl_query *args = &call->args.query;

	args->out_features = FERRY_FEATURE_HOST;
	if (IS_ENABLED(CONFIG_DMA_SHARED_BUFFER))
		args->out_features |= FERRY_FEATURE_DMABUF;
	if (ferry_nvidia_present())
		args->out_features |= FERRY_FEATURE_NVIDIA;
	args->out_max_regions = FERRY_MAX_REGIONS;
	args->out_watch_size = FERRY_WATCH_SIZE;
	args->out_locked_bytes = (u64)atomic_long_read(&current_user()->locked_vm) << PAGE_SHIFT;
	return ferry_call_reply(call);
}

#define FERRY_SIZES(name, last_of_first_release)                                   \
	.min_size = offsetofend(struct ferry_ioctl_##name, last_of_first_release), \
	.size = sizeof(struct ferry_ioctl_##name)

static const struct ferry_command ferry_commands[] = {
	[_IOC_NR(FERRY_QUERY)] = { ferry_ioctl_query, FERRY_SIZES(query, out_locked_bytes),
				   .any_mm = true },
	[_IOC_NR(FERRY_PIN_HOST)] = { ferry_host_ioctl_pin, FERRY_SIZES(pin_host, out_flags) },
	[_IOC_NR(FERRY_PIN_DMABUF)] = { ferry_dmabuf_ioctl_pin,
					FERRY_SIZES(pin_dmabuf, out_length) },
	[_IOC_NR(FERRY_PIN_NVIDIA)] = { ferry_nvidia_ioctl_pin,
					FERRY_SIZES(pin_nvidia, out_flags) },
	[_IOC_NR(FERRY_UNPIN)] = { ferry_region_ioctl_unpin, FERRY_SIZES(unpin, reserved) },
	[_IOC_NR(FERRY_SHARE)] = { ferry_share_ioctl, FERRY_SIZES(share, length),
				   .flags = FERRY_SHARE_WRITABLE },
	[_IOC_NR(FERRY_LIST)] = { ferry_list_ioctl, FERRY_SIZES(list, out_command),
				  .any_mm = true },
};

static long ferry_ioctl(struct file *file, unsigned int cmd, unsigned long arg)
{
	struct ferry_call call = { .context = file->private_data, .user = (void __user *)arg };
	const struct ferry_command *command;
	unsigned int nr = _IOC_NR(cmd);
	u32 size;
	int err;

	if (cmd != _IO(FERRY_IOCTL_TYPE, nr) || nr >= ARRAY_SIZE(ferry_commands))
		return -ENOTTY;
	command = &ferry_commands[array_index_nospec(nr, ARRAY_SIZE(ferry_commands))];
	if (!command->any_mm && current->mm != call.context->mm)
		return -EPERM;

	if (get_user(size, (u32 __user *)call.user))
		return -EFAULT;
	if (size < command->min_size)
		return -EINVAL;
	if (size > PAGE_SIZE)
		return -E2BIG;
	err = copy_struct_from_user(&call.args, command->size, call.user, size);
	if (err)
		return err;
	if (call.args.head.flags & ~command->flags)
		return -EOPNOTSUPP;

	call.reply_size = min(size, command->size);
	return command->run(&call);
}

static const struct file_operations ferry_fops = {
	.owner = THIS_MODULE,
	.open = ferry_context_open,
	.release = ferry_context_release,
	.mmap = ferry_context_mmap,
	.unlocked_ioctl = ferry_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
};

static struct miscdevice ferry_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "ferry",
	.fops = &ferry_fops,
	.mode = 0600,
};

static int __init ferry_init(void)
{
	int err;

	err = ferry_nvidia_init();
	if (err)
		return err;
	err = misc_register(&ferry_device);
	if (err)
		ferry_nvidia_exit();
	return err;
}
module_init(ferry_init);

/* Every region is held by a file of ours, and every such file holds the module. */
static void __exit ferry_exit(void)
{
	misc_deregister(&ferry_device);
	ferry_nvidia_exit();
}
module_exit(ferry_exit);

MODULE_DESCRIPTION("Pins, watches and shares host and GPU memory for zero-copy transfers");
MODULE_LICENSE("GPL");
MODULE_VERSION(FERRY_VERSION);
