/* SPDX-License-Identifier: MIT */
/* Which devices there are and what they can do. Asking creates no context on a GPU. */
#ifndef FERRY_DEVICE_H
#define FERRY_DEVICE_H

#include <ferry/tensor.h>

FERRY_BEGIN_DECLS

struct ferry_dim3 {
	uint32_t x, y, z;
};

#define FERRY_FEATURE_ECC 0x1u
#define FERRY_FEATURE_POOLS 0x2u
#define FERRY_FEATURE_VMM 0x4u
#define FERRY_FEATURE_MANAGED 0x8u
#define FERRY_FEATURE_DMA_BUF 0x10u
#define FERRY_FEATURE_GPUDIRECT_RDMA 0x20u
#define FERRY_FEATURE_CLUSTERS 0x40u
#define FERRY_FEATURE_COOPERATIVE 0x80u
#define FERRY_FEATURE_READ_ONLY_REGISTER 0x100u

/**
 * struct ferry_device_info - A device's description. What does not apply to it is zero.
 * @size: Set by the caller to the size of this struct.
 * @name: Such as "NVIDIA H100 80GB HBM3".
 * @vendor: Such as "NVIDIA".
 * @driver_version: NVIDIA's kernel module's version, or the host's kernel release.
 * @pci_address: As sysfs spells it, such as "0000:3b:00.0".
 * @uuid: The same in every process, whatever CUDA_VISIBLE_DEVICES says.
 * @platform_version: The CUDA version that the driver offers, such as 13000.
 * @build_version: The CUDA version whose headers Ferry was built with.
 * @compute_capability: Ten times the major number plus the minor, such as 90.
 * @numa_node: The nearest NUMA node, or -1 if there is no telling.
 * @features: FERRY_FEATURE_ flags.
 * @memory_bytes: All of its memory.
 * @address_bits: The width of a pointer.
 * @multiprocessors: SMs, or the CPUs that this process may use.
 * @clock_khz: Their peak clock.
 * @memory_clock_khz: The memory's peak clock.
 * @memory_bus_bits: The memory bus's width.
 * @l2_cache_bytes: The second-level cache.
 * @max_grid: The most blocks in each dimension.
 * @max_block: The most threads in each dimension of a block.
 * @threads_per_block: The most in all.
 * @threads_per_multiprocessor: The most that are resident.
 * @threads_per_warp: A warp's width.
 * @blocks_per_multiprocessor: The most that are resident.
 * @registers_per_multiprocessor: 32-bit registers.
 * @registers_per_block: The most for a block.
 * @registers_per_thread: The most for a thread.
 * @shared_bytes_per_multiprocessor: Shared memory.
 * @shared_bytes_per_block: The most for a block.
 * @shared_bytes_reserved: What the driver takes for each block.
 * @register_granularity: A warp's registers are rounded up to this.
 * @warp_granularity: The warps that the registers hold are rounded down to this.
 * @shared_granularity: A block's shared memory is rounded up to this.
 */
struct ferry_device_info {
	size_t size;
	char name[128];
	char vendor[32];
	char driver_version[72];
	char pci_address[16];
	uint8_t uuid[16];
	uint32_t platform_version;
	uint32_t build_version;
	uint32_t compute_capability;
	int32_t numa_node;
	uint64_t features;
	uint64_t memory_bytes;
	uint32_t address_bits;
	uint32_t multiprocessors;
	uint32_t clock_khz;
	uint32_t memory_clock_khz;
	uint32_t memory_bus_bits;
	uint32_t l2_cache_bytes;
	struct ferry_dim3 max_grid;
	struct ferry_dim3 max_block;
	uint32_t threads_per_block;
	uint32_t threads_per_multiprocessor;
	uint32_t threads_per_warp;
	uint32_t blocks_per_multiprocessor;
	uint32_t registers_per_multiprocessor;
	uint32_t registers_per_block;
	uint32_t registers_per_thread;
	uint32_t shared_bytes_per_multiprocessor;
	uint32_t shared_bytes_per_block;
	uint32_t shared_bytes_reserved;
	uint32_t register_granularity;
	uint32_t warp_granularity;
	uint32_t shared_granularity;
};

/**
 * ferry_platform_name() - "host" or "cuda".
 * @platform: Any value.
 *
 * Return: NULL past the last platform, so that a loop from 0 visits them all.
 */
FERRY_API const char *ferry_platform_name(enum ferry_platform platform);

/**
 * ferry_platform_find() - Look a platform up by name, in any case.
 * @name: As ferry_platform_name() gives it.
 * @platform: Receives it.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_platform_find(const char *name, enum ferry_platform *platform,
					      struct ferry_status *why);

/**
 * ferry_device_count() - Count a platform's devices. The host is one device.
 * @platform: For CUDA, this loads and starts the driver.
 * @count: Receives at least 1.
 * @why: If there is none, the reason; its source is then FERRY_SOURCE_LOADER.
 */
FERRY_API enum ferry_code ferry_device_count(enum ferry_platform platform, int32_t *count,
					     struct ferry_status *why);

/**
 * ferry_device_describe() - Describe a device.
 * @device: Which.
 * @info: Receives the description.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_device_describe(struct ferry_device device,
						struct ferry_device_info *info,
						struct ferry_status *why);

/**
 * ferry_device_info_field() - Give one field of a description as text, to print them all.
 * @info: A description.
 * @index: From 0.
 * @value: Receives the field's value, cut to fit.
 * @size: The size of @value.
 *
 * Return: The field's name, or NULL past the last.
 */
FERRY_API const char *ferry_device_info_field(const struct ferry_device_info *info, size_t index,
					      char *value, size_t size);

/**
 * ferry_device_on_numa_node() - Find a platform's first device on a NUMA node.
 * @platform: Which platform.
 * @numa_node: Which node; -1 finds a device whose node is not known.
 * @device: Receives it.
 * @why: The cause of a failure.
 *
 * Return: FERRY_NOT_FOUND if the node has none.
 */
FERRY_API enum ferry_code ferry_device_on_numa_node(enum ferry_platform platform, int32_t numa_node,
						    struct ferry_device *device,
						    struct ferry_status *why);

/**
 * ferry_device_can_access() - Ask whether kernels on one device can reach another's memory.
 * @device: Where the kernels run.
 * @peer: Whose memory. A device can reach its own, and none of another platform's.
 * @can: Receives the answer.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_device_can_access(struct ferry_device device,
						  struct ferry_device peer, bool *can,
						  struct ferry_status *why);

/**
 * ferry_device_occupancy() - How many blocks of a kernel fit on one multiprocessor at once.
 * @info: The device.
 * @threads: Threads in a block.
 * @registers: Registers for each thread.
 * @shared_bytes: Shared memory for each block, static and dynamic.
 *
 * Return: 0 if such a block cannot run.
 */
FERRY_API uint32_t ferry_device_occupancy(const struct ferry_device_info *info, uint32_t threads,
					  uint32_t registers, uint32_t shared_bytes);

/**
 * ferry_device_register_cap() - The most registers for each thread that still let blocks fit.
 * @info: The device.
 * @threads: Threads in a block.
 * @shared_bytes: Shared memory for each block.
 * @blocks: How many blocks should be resident on each multiprocessor.
 *
 * Return: 0 if no number of registers reaches @blocks.
 */
FERRY_API uint32_t ferry_device_register_cap(const struct ferry_device_info *info, uint32_t threads,
					     uint32_t shared_bytes, uint32_t blocks);

FERRY_END_DECLS

#endif
