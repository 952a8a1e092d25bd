/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * What tests may know about the stand-in for NVIDIA's driver.
 *
 * Its "GPU memory" is the BAR of the guest's ivshmem device, at the device pointers from
 * STANDIN_BASE on. Pairs of 128 KiB blocks lie swapped in the BAR, so that a pin is not contiguous.
 * A test sees the same bytes by mapping the BAR from sysfs, at standin_bar_offset().
 *
 * Its parameters, in STANDIN_PARAMETERS, can be changed while it is loaded:
 *
 *	version		of the page tables; below 0x20000 they have the layout without flags
 *	page_size	the driver's enum: 0, 1 or 2; others are passed on with 64 KiB pages
 *	cacheable	sets the flag of that name in the newer layout
 *	missing		how many entries a table lacks
 *	error		a negative errno for each pin to fail with
 *	base		the device pointer that takes the place of STANDIN_BASE
 *	live		reads as the number of tables that have not been put
 */
#ifndef STANDIN_H
#define STANDIN_H

#define STANDIN_MODULE "nvidia_open"
#define STANDIN_PROPRIETARY_MODULE "nvidia_proprietary"
#define STANDIN_PARAMETERS "/sys/module/" STANDIN_MODULE "/parameters/"
#define STANDIN_PCI_VENDOR 0x1af4
#define STANDIN_PCI_DEVICE 0x1110
#define STANDIN_BASE 0x7f5000000000ULL
#define STANDIN_BYTES (16ULL << 20)

static inline unsigned long long standin_bar_offset(unsigned long long address)
{
	return (address - STANDIN_BASE) ^ (128ULL << 10);
}

#endif /* STANDIN_H */
