// SPDX-License-Identifier: GPL-2.0-only
/*
 * Compile probes for compat.h. Kbuild compiles each section alone and links none of them.
 * Stable and distribution kernels take backports, so a version number would not tell.
 */
#include <linux/mm.h>
#include <linux/module.h>

#ifdef PROBE_VM_FLAGS_MOD
void (*const ferry_probe)(struct vm_area_struct *, vm_flags_t, vm_flags_t) = vm_flags_mod;
#endif

#ifdef PROBE_BARE_NAMESPACE
MODULE_IMPORT_NS(DMA_BUF);
#endif
