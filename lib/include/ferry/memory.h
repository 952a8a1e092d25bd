/* SPDX-License-Identifier: MIT */
/*
 * Memory for tensors. Any memory can be sent and received. What is allocated or registered here
 * takes the fastest paths whether or not the module is loaded. Every call is thread-safe.
 */
#ifndef FERRY_MEMORY_H
#define FERRY_MEMORY_H

#include <ferry/tensor.h>

FERRY_BEGIN_DECLS

/**
 * ferry_alloc() - Allocate memory that peers and NICs can reach without a copy.
 * @device: Where. Host memory is zeroed, and aligned to 256 bytes or, above 4 KiB, to a page.
 *          GPU memory is not cleared.
 * @bytes: How much. 0 gives NULL.
 * @data: Receives the address. Release it with ferry_free().
 * @why: The cause of a failure.
 *
 * A host allocation above 4 KiB holds a file descriptor and stays shared with a forked child. Once
 * Ferry's memory holds half of RLIMIT_NOFILE, further ones are ordinary private memory.
 */
FERRY_API enum ferry_code ferry_alloc(struct ferry_device device, size_t bytes, void **data,
				      struct ferry_status *why);

/**
 * ferry_free() - Release what ferry_alloc() gave. NULL, or any other address, is ignored.
 * @data: The memory goes once no pending operation uses it. Peers are told to unmap it.
 */
FERRY_API void ferry_free(void *data);

/**
 * ferry_register() - Promise that memory stays mapped until ferry_deregister().
 * @device: Whose memory it is.
 * @data: Its start.
 * @bytes: Its length.
 * @why: The cause of a failure.
 *
 * Ferry then registers it with a NIC once, on first use, and keeps that. The module pins it now if
 * it is loaded and accepts it; ferry_memory_query() tells. Unless the module holds it, its pages
 * must stay too: no MADV_DONTNEED, and no hole punch.
 *
 * Return: FERRY_ALREADY_EXISTS if the range overlaps another registration or an allocation,
 * FERRY_INVALID_ARGUMENT if it is not mapped memory of @device.
 */
FERRY_API enum ferry_code ferry_register(struct ferry_device device, void *data, size_t bytes,
					 struct ferry_status *why);

/**
 * ferry_deregister() - End a registration.
 * @data: The address given to ferry_register().
 * @why: The cause of a failure.
 *
 * Return: FERRY_NOT_FOUND if no registration starts there, FERRY_FAILED_PRECONDITION while a
 * pending operation uses it.
 */
FERRY_API enum ferry_code ferry_deregister(void *data, struct ferry_status *why);

enum ferry_memory_kind {
	FERRY_MEMORY_UNKNOWN = 0, /* Ferry holds nothing for this address */
	FERRY_MEMORY_ALLOCATED = 1,
	FERRY_MEMORY_REGISTERED = 2,
	FERRY_MEMORY_CACHED = 3, /* in the registration cache, from an earlier transfer */
};

/**
 * struct ferry_memory_info - What Ferry holds for an address.
 * @size: Set by the caller to the size of this struct.
 * @kind: How it came to hold it. If unknown, the other fields are zero.
 * @device: Whose memory it is.
 * @held_by_module: The module has it pinned.
 * @frozen: It must not be written: it is published with FERRY_OP_LEND, or a peer has borrowed it.
 * @base: The start of the allocation, registration or cache entry.
 * @bytes: Its length.
 */
struct ferry_memory_info {
	size_t size;
	enum ferry_memory_kind kind;
	struct ferry_device device;
	bool held_by_module;
	bool frozen;
	void *base;
	size_t bytes;
};

/**
 * ferry_memory_query() - Say what Ferry holds for an address. Nothing is pinned by asking.
 * @address: Any host or GPU address.
 * @info: Receives the answer.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_memory_query(const void *address, struct ferry_memory_info *info,
					     struct ferry_status *why);

/**
 * ferry_module_check() - Find out whether this process can use the kernel module.
 * @why: If not, the reason and what to do about it.
 */
FERRY_API enum ferry_code ferry_module_check(struct ferry_status *why);

enum ferry_held_kind {
	FERRY_HELD_OTHER = 0, /* of a newer module */
	FERRY_HELD_HOST = 1, /* pinned host pages */
	FERRY_HELD_DMABUF = 2, /* GPU memory that was exported for a NIC */
	FERRY_HELD_NVIDIA = 3, /* GPU pages that NVIDIA's driver has pinned */
};

enum ferry_held_state {
	FERRY_HELD_INTACT = 0,
	FERRY_HELD_CHANGED = 1, /* the owner's address may no longer show these pages */
	FERRY_HELD_UNPINNED = 2, /* the owner has let go or ended, and only shares keep it */
};

/**
 * struct ferry_held_region - Memory that the module holds for some process.
 * @size: Set by the caller to the size of this struct.
 * @bytes: Its length.
 * @pid: The process that pinned it, in the caller's PID namespace. It may have ended since.
 * @uid: That process's real user.
 * @id: Its number within that process. Numbers are reused.
 * @shares: How many shares of it are open or mapped.
 * @kind: What memory it is.
 * @state: Whether its owner can still use it.
 * @writable: Its owner could write all of it.
 * @command: The process's name when it pinned: any bytes, ending in NUL.
 */
struct ferry_held_region {
	size_t size;
	uint64_t bytes;
	uint32_t pid;
	uint32_t uid;
	uint32_t id;
	uint32_t shares;
	enum ferry_held_kind kind;
	enum ferry_held_state state;
	bool writable;
	char command[16];
};

/**
 * ferry_module_list() - Describe the next region that the module holds on this machine.
 * @cursor: 0 at first. Each call that succeeds moves it on.
 * @region: Receives the description.
 * @why: The cause of a failure.
 *
 * A user sees their own regions, and root sees all. The order means nothing.
 *
 * Return: FERRY_OUT_OF_RANGE after the last one, or what ferry_module_check() fails with.
 */
FERRY_API enum ferry_code ferry_module_list(uint64_t *cursor, struct ferry_held_region *region,
					    struct ferry_status *why);

/**
 * struct ferry_cache_options - Limits of the process's registration cache.
 * @size: The size of this struct.
 * @idle_timeout_ns: Unused entries and imported mappings go after this. Default 30 s.
 * @idle_bytes: The most host memory that unused entries keep pinned. It is never more than half of
 *              RLIMIT_MEMLOCK, where that applies; the default is that, or a quarter of the RAM.
 */
struct ferry_cache_options {
	size_t size;
	uint64_t idle_timeout_ns;
	uint64_t idle_bytes;
};

/**
 * ferry_cache_configure() - Set the registration cache's limits.
 * @options: NULL restores the defaults.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_cache_configure(const struct ferry_cache_options *options,
						struct ferry_status *why);

/**
 * ferry_cache_flush() - Drop every cache entry now, and tell peers to unmap them.
 *
 * An entry that a pending operation uses goes when that completes. This process's mappings of its
 * peers' memory go within a second.
 */
FERRY_API void ferry_cache_flush(void);

FERRY_END_DECLS

#endif
