/* SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR MIT */
/*
 * The interface of /dev/ferry: the one file that kernel and userspace share.
 */
#ifndef FERRY_UAPI_H
#define FERRY_UAPI_H

#include <linux/ioctl.h>
#include <linux/types.h>

/**
 * DOC: General rules
 *
 * A region is memory that the module holds: pinned host pages, a dma-buf, or
 * pinned GPU pages. It is named by an id that belongs to one open of the
 * device. Closing the device unpins all its regions.
 *
 * Each ioctl takes a struct that opens with its own size, and returns 0 or
 * fails with no effect. Structs only grow at the end. The kernel extends a
 * short one with zeros, and accepts a long one whose unknown tail is zero.
 * Fields named out_* are ignored on input. 32-bit and 64-bit callers use the
 * same layouts.
 *
 * An open device is bound to the address space that opened it. After fork(),
 * execve() or SCM_RIGHTS only FERRY_QUERY and FERRY_LIST still work on it.
 *
 * Any ioctl can fail with:
 *
 * - ENOTTY: no such command.
 * - EINVAL: the struct is shorter than its first release, or a value is wrong.
 * - E2BIG: the struct is longer than a page, or its unknown tail is not zero.
 * - EOPNOTSUPP: an unknown flag, or a reserved field that is not zero.
 * - EOVERFLOW: a range wraps, or does not fit the kernel's addresses.
 * - EFAULT: the struct cannot be read or written.
 * - EPERM: the device was opened by another address space.
 * - ENOMEM: the kernel or the caller's cgroup is out of memory.
 * - EINTR: the caller is being killed. Other signals interrupt nothing.
 */
#define FERRY_DEVICE_PATH "/dev/ferry"
#define FERRY_IOCTL_TYPE 0xF7

#define FERRY_QUERY _IO(FERRY_IOCTL_TYPE, 0)
#define FERRY_PIN_HOST _IO(FERRY_IOCTL_TYPE, 1)
#define FERRY_PIN_DMABUF _IO(FERRY_IOCTL_TYPE, 2)
#define FERRY_PIN_NVIDIA _IO(FERRY_IOCTL_TYPE, 3)
#define FERRY_UNPIN _IO(FERRY_IOCTL_TYPE, 4)
#define FERRY_SHARE _IO(FERRY_IOCTL_TYPE, 5)
#define FERRY_LIST _IO(FERRY_IOCTL_TYPE, 6)

/* FERRY_PIN_HOST works, and so does sharing its regions. */
#define FERRY_FEATURE_HOST (1U << 0)
/* FERRY_PIN_DMABUF works. */
#define FERRY_FEATURE_DMABUF (1U << 1)
/* A driver that offers the persistent nvidia_p2p calls is loaded right now. */
#define FERRY_FEATURE_NVIDIA (1U << 2)

/**
 * struct ferry_ioctl_query - FERRY_QUERY: ask what the module can do
 * @size: sizeof(struct ferry_ioctl_query)
 * @flags: must be 0
 * @out_features: FERRY_FEATURE_* bits
 * @out_max_regions: how many regions one open may hold; ids stay below it
 * @out_watch_size: how many bytes to map for struct ferry_watch
 * @out_locked_bytes: what the caller's user has charged to RLIMIT_MEMLOCK now,
 *	through this module, io_uring, AF_XDP and the like
 */
struct ferry_ioctl_query {
	__u32 size;
	__u32 flags;
	__aligned_u64 out_features;
	__u32 out_max_regions;
	__u32 out_watch_size;
	__aligned_u64 out_locked_bytes;
};

/**
 * struct ferry_watch - which regions still are what their address shows
 * @changes: goes up, and wraps, each time a region stops being intact other
 *	than by FERRY_UNPIN; a cache need not look for stale entries until then
 * @reserved: zero
 * @intact: indexed by id. 1 from the return of the pin until the memory
 *	changes or is unpinned, and 0 otherwise
 *
 * Map it from the device with PROT_READ and MAP_SHARED, at offset 0 and with a
 * length of at most out_watch_size, and read it with atomic loads. mmap() fails
 * with EINVAL for another range or MAP_PRIVATE, with EACCES for PROT_WRITE, and
 * with EPERM in another address space. Like the descriptor, the mapping keeps
 * the device open.
 *
 * The byte of a host region is cleared before the call that takes pages from
 * its range returns: munmap(), mremap(), MAP_FIXED, brk(), MADV_DONTNEED,
 * truncation, a hole punch. It can also be cleared with no such cause, as when
 * a huge page is split; pin again then. mprotect() does not clear it. GPU
 * memory is not watched. A forked child reads zeros in the mapping that it
 * inherits, so an inherited cache never hits.
 */
struct ferry_watch {
	__u32 changes;
	__u32 reserved[15];
	__u8 intact[];
};

/* All of the region could be written by its owner when it was pinned. */
#define FERRY_REGION_WRITABLE (1U << 0)
/* In FERRY_LIST: the address may no longer show the pinned pages. */
#define FERRY_REGION_CHANGED (1U << 1)
/* In FERRY_LIST: the owner has let go, and only shares keep the region. */
#define FERRY_REGION_UNPINNED (1U << 2)

/**
 * struct ferry_ioctl_pin_host - FERRY_PIN_HOST: pin and watch host memory
 * @size: sizeof(struct ferry_ioctl_pin_host)
 * @flags: must be 0
 * @address: start of the range, a multiple of the page size
 * @length: its bytes, a multiple of the page size and not 0
 * @out_id: the new region
 * @out_flags: FERRY_REGION_WRITABLE or 0
 *
 * Takes anonymous and hugetlb memory, shared mappings of shmem (memfd, tmpfs,
 * System V), and read-only shared mappings of other files. The range may span
 * mappings and overlap other regions. Each pin is charged in full to the
 * caller's user, against RLIMIT_MEMLOCK, unless the caller has CAP_IPC_LOCK.
 *
 * Errors:
 *
 * - EFAULT: part of the range is unmapped, unreadable or past its file's end.
 * - EMEDIUMTYPE: another kind of memory: a private or writable mapping of a
 *   file, DAX, a device's mapping, a share.
 * - ENOBUFS: the pin would exceed RLIMIT_MEMLOCK.
 * - ENOSPC: this open holds out_max_regions regions.
 * - EAGAIN: pages of the range kept being replaced while it was being pinned.
 */
struct ferry_ioctl_pin_host {
	__u32 size;
	__u32 flags;
	__aligned_u64 address;
	__aligned_u64 length;
	__u32 out_id;
	__u32 out_flags;
};

/**
 * struct ferry_ioctl_pin_dmabuf - FERRY_PIN_DMABUF: hold a dma-buf
 * @size: sizeof(struct ferry_ioctl_pin_dmabuf)
 * @flags: must be 0
 * @fd: the dma-buf, which stays the caller's to use and to close
 * @out_id: the new region
 * @out_length: the size of the dma-buf in bytes
 *
 * Keeps the buffer allocated and lists it under the caller. Mapping it for a
 * device is left to that device's driver. RLIMIT_MEMLOCK is not charged.
 *
 * Errors:
 *
 * - EBADF: @fd is not open.
 * - EMEDIUMTYPE: @fd is not a dma-buf.
 * - ENODEV: the kernel was built without dma-buf.
 * - ENOSPC: this open holds out_max_regions regions.
 */
struct ferry_ioctl_pin_dmabuf {
	__u32 size;
	__u32 flags;
	__s32 fd;
	__u32 out_id;
	__aligned_u64 out_length;
};

#define FERRY_NVIDIA_ALIGNMENT 65536

/**
 * struct ferry_ioctl_pin_nvidia - FERRY_PIN_NVIDIA: pin GPU memory
 * @size: sizeof(struct ferry_ioctl_pin_nvidia)
 * @flags: must be 0
 * @address: a CUDA device pointer, a multiple of FERRY_NVIDIA_ALIGNMENT
 * @length: bytes, a multiple of FERRY_NVIDIA_ALIGNMENT and not 0
 * @out_id: the new region
 * @out_flags: FERRY_REGION_WRITABLE
 *
 * Uses the persistent nvidia_p2p calls, so the memory stays allocated past
 * cuMemFree() until the region goes. RLIMIT_MEMLOCK is not charged.
 *
 * Errors:
 *
 * - ENODEV: no loaded driver offers the calls.
 * - EMEDIUMTYPE: the driver refuses the range: it is not from cuMemAlloc(), or
 *   the GPU does not support such pins.
 * - ENOMEM: also when the GPU's BAR is full.
 * - EPROTO: the driver's page table has an unknown version or shape.
 * - EIO: the driver failed in another way, or the pages are mapped with a
 *   conflicting memory type.
 * - ENOSPC: this open holds out_max_regions regions.
 */
struct ferry_ioctl_pin_nvidia {
	__u32 size;
	__u32 flags;
	__aligned_u64 address;
	__aligned_u64 length;
	__u32 out_id;
	__u32 out_flags;
};

/**
 * struct ferry_ioctl_unpin - FERRY_UNPIN: let go of a region of any kind
 * @size: sizeof(struct ferry_ioctl_unpin)
 * @flags: must be 0
 * @id: the region; a later pin may get the same id
 * @reserved: must be 0
 *
 * The memory and its charge are released at once, or when the last share goes.
 *
 * Errors:
 *
 * - ENOENT: no such region.
 */
struct ferry_ioctl_unpin {
	__u32 size;
	__u32 flags;
	__u32 id;
	__u32 reserved;
};

/* Let the share be mapped for writing. Only for FERRY_PIN_NVIDIA regions. */
#define FERRY_SHARE_WRITABLE (1U << 0)

/**
 * struct ferry_ioctl_share - FERRY_SHARE: make a descriptor for part of a region
 * @size: sizeof(struct ferry_ioctl_share)
 * @flags: FERRY_SHARE_WRITABLE or 0
 * @id: a host or NVIDIA region
 * @out_fd: the share, with close-on-exec set
 * @offset: start within the region, a multiple of the page size
 * @length: bytes, a multiple of the page size and not 0
 *
 * Whoever holds the descriptor may mmap() any pages of it with MAP_SHARED, at
 * offsets that count from the start of the share; lseek(SEEK_END) tells its
 * length. mmap() maps every page at once, so reading never faults. It fails
 * with EINVAL for MAP_PRIVATE or a range outside the share, and with EACCES for
 * PROT_EXEC or, unless the share is writable, PROT_WRITE; mprotect() cannot add
 * those later. A mapping is unmapped whole (EINVAL otherwise), is not inherited
 * by fork(), and cannot be pinned or registered with verbs or CUDA.
 *
 * The descriptor and its mappings keep the whole region pinned and charged,
 * even when the owner has unpinned it or died. They show the pages that were
 * pinned, whether or not the region is still intact.
 *
 * Errors:
 *
 * - ENOENT: no such region.
 * - EINVAL: the range is empty, unaligned or outside the region.
 * - EMEDIUMTYPE: the region is a dma-buf; pass that descriptor instead.
 * - EACCES: FERRY_SHARE_WRITABLE for a host region.
 * - EMFILE, ENFILE: no descriptor is free.
 */
struct ferry_ioctl_share {
	__u32 size;
	__u32 flags;
	__u32 id;
	__s32 out_fd;
	__aligned_u64 offset;
	__aligned_u64 length;
};

enum ferry_region_kind {
	FERRY_REGION_HOST = 1,
	FERRY_REGION_DMABUF = 2,
	FERRY_REGION_NVIDIA = 3,
};

/**
 * struct ferry_ioctl_list - FERRY_LIST: describe the next region on the machine
 * @size: sizeof(struct ferry_ioctl_list)
 * @flags: must be 0
 * @cursor: 0 at first; each call moves it on, ready for the next
 * @out_length: the region's bytes
 * @out_pid: the process that pinned it, in the caller's PID namespace
 * @out_uid: that process's real user, in the caller's user namespace
 * @out_id: the region's id in that process
 * @out_kind: an enum ferry_region_kind
 * @out_flags: FERRY_REGION_* bits
 * @out_shares: how many of its shares are still open or mapped
 * @out_command: the process's name when it pinned: any bytes, ending in NUL
 *
 * Shows the regions of the caller's real user, or with CAP_SYS_ADMIN those of
 * all users, if they were pinned in or below the caller's PID namespace. The
 * order means nothing. A region that lasts for a whole walk is seen once.
 *
 * Errors:
 *
 * - ENOENT: there are no more.
 */
struct ferry_ioctl_list {
	__u32 size;
	__u32 flags;
	__aligned_u64 cursor;
	__aligned_u64 out_length;
	__u32 out_pid;
	__u32 out_uid;
	__u32 out_id;
	__u32 out_kind;
	__u32 out_flags;
	__u32 out_shares;
	char out_command[16];
};

#endif /* FERRY_UAPI_H */
