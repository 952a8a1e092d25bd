/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Lets code that is written for new kernels build on older ones, back to 6.1.
 *
 * Most interfaces that have changed since then need no shim, because the module avoids them:
 *
 *	class_create(), class.devnode			misc_register()
 *	pin_user_pages(), pin_user_pages_remote()	pin_user_pages_fast()
 *	mmu_notifier_ops.invalidate_range		interval notifiers
 *	eventfd_signal(), timers			a mapped page
 *	no_llseek, struct fd				no ->llseek; dma_buf_get()
 *	follow_pfn(), pfn_t, nth_page()			an array of pages
 *	zap_vma_ptes()					a mapping keeps its pin
 *	dma_buf_attach_ops.move_notify			no attachment
 */
#ifndef FERRY_COMPAT_H
#define FERRY_COMPAT_H

#include <linux/mm.h>
#include <linux/module.h>

#include "probed.h"

#ifndef CONFIG_MMU_NOTIFIER
#error "Ferry needs CONFIG_MMU_NOTIFIER, which KVM and RDMA's on-demand paging each select"
#endif

/* Before 6.3. */
#ifndef HAVE_VM_FLAGS_MOD
static inline void vm_flags_mod(struct vm_area_struct *vma, vm_flags_t set, vm_flags_t clear)
{
	vma->vm_flags = (vma->vm_flags | set) & ~clear;
}
#endif

/* Before 6.13 the macro added the quotes. */
#ifdef HAVE_BARE_NAMESPACE
#undef MODULE_IMPORT_NS
#define MODULE_IMPORT_NS(name) MODULE_INFO(import_ns, name)
#endif

#endif /* FERRY_COMPAT_H */
