/* SPDX-License-Identifier: MIT */
/*
 * An executor runs work on one device, a GPU or the host. On a GPU it uses the primary context, as
 * PyTorch and the CUDA runtime do, and every call leaves the thread's current context as it was.
 * Calls on an executor are thread-safe. An executor does not survive fork().
 */
#ifndef FERRY_EXECUTOR_H
#define FERRY_EXECUTOR_H

#include <ferry/device.h>

FERRY_BEGIN_DECLS

struct ferry_executor;

/* What a thread does while it waits for the device. */
enum ferry_schedule {
	FERRY_SCHEDULE_AUTO = 0, /* spin at first, then sleep */
	FERRY_SCHEDULE_SPIN = 1,
	FERRY_SCHEDULE_YIELD = 2,
	FERRY_SCHEDULE_SLEEP = 3,
};

/**
 * struct ferry_executor_options - How an executor behaves. Zero means the default.
 * @size: The size of this struct.
 * @schedule: How threads wait.
 * @copy_threads: Threads for a large copy of pageable memory. Default 3/4 of the CPUs, at most 12.
 * @memory_limit_bytes: The most device memory that its buffers may hold. Default no limit.
 * @pool_keep_bytes: Freed memory that the pool keeps for reuse. Default all of it.
 * @stall_timeout_ns: Bounds the waits of calls that take no timeout: destroying a stream, closing,
 *                    and a queued copy of pageable memory. Default 10 minutes.
 */
struct ferry_executor_options {
	size_t size;
	enum ferry_schedule schedule;
	uint32_t copy_threads;
	uint64_t memory_limit_bytes;
	uint64_t pool_keep_bytes;
	uint64_t stall_timeout_ns;
};

/**
 * ferry_executor_get() - The process's own executor for a device, opened on first use.
 * @device: Which.
 * @executor: Receives it. It lasts as long as the process.
 * @why: The cause of a failure, such as the loader's explanation of a missing driver.
 */
FERRY_API enum ferry_code ferry_executor_get(struct ferry_device device,
					     struct ferry_executor **executor,
					     struct ferry_status *why);

/**
 * ferry_executor_open() - Open an executor of the caller's own.
 * @device: Which.
 * @options: May be NULL.
 * @executor: Receives it. Release it with ferry_executor_close().
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_executor_open(struct ferry_device device,
					      const struct ferry_executor_options *options,
					      struct ferry_executor **executor,
					      struct ferry_status *why);

/**
 * ferry_executor_close() - Wait for an executor's work, and release it with all that it made.
 * @executor: NULL, and one from ferry_executor_get(), are ignored.
 *
 * Streams, events, timers, programs, graphs, segments and buffers that are left go with it, and
 * each is logged as a warning.
 */
FERRY_API void ferry_executor_close(struct ferry_executor *executor);

/**
 * ferry_executor_device() - The device that an executor runs on.
 * @executor: An executor.
 */
FERRY_API struct ferry_device ferry_executor_device(const struct ferry_executor *executor);

/**
 * ferry_executor_wait() - Wait for what is queued on all of an executor's streams, and their tasks.
 * @executor: An executor.
 * @timeout_ns: How long to wait.
 * @why: The first failure of any of the streams.
 */
FERRY_API enum ferry_code ferry_executor_wait(struct ferry_executor *executor, uint64_t timeout_ns,
					      struct ferry_status *why);

/**
 * ferry_executor_enable_peer() - Let an executor's kernels reach another's buffers and pool.
 * @executor: Where the kernels run.
 * @peer: Whose memory. Enabling it twice is harmless.
 * @why: The cause of a failure.
 *
 * Return: FERRY_FAILED_PRECONDITION if ferry_device_can_access() says no.
 */
FERRY_API enum ferry_code ferry_executor_enable_peer(struct ferry_executor *executor,
						     struct ferry_executor *peer,
						     struct ferry_status *why);

/**
 * ferry_platform_enable_peers() - Enable access between all of the process's own executors that can.
 * @platform: An executor is opened on each of its devices that has a peer.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_platform_enable_peers(enum ferry_platform platform,
						      struct ferry_status *why);

/**
 * ferry_executor_enter() - Make an executor's context current, to call a CUDA library.
 * @executor: On the host platform this does nothing.
 * @why: The cause of a failure.
 *
 * Pair each success with ferry_executor_leave() on the same thread. Pairs may nest. In between the
 * thread is in CUDA's relaxed capture mode, so that its allocations spoil nobody's graph.
 */
FERRY_API enum ferry_code ferry_executor_enter(struct ferry_executor *executor,
					       struct ferry_status *why);

/**
 * ferry_executor_leave() - Restore the context and the mode from before ferry_executor_enter().
 * @executor: The same executor.
 */
FERRY_API void ferry_executor_leave(struct ferry_executor *executor);

/**
 * struct ferry_resource_type - State that a library keeps for each executor or stream.
 * @size: The size of this struct. The struct's address is the key, so make it static.
 * @create: Makes the state for @owner, the executor or stream, with its context current. It may
 *          ask for other resources. After a failure it is tried again.
 * @destroy: Releases it, with the context current, once the owner's work is done. Resources go in
 *           the reverse order of their creation.
 */
struct ferry_resource_type {
	size_t size;
	enum ferry_code (*create)(void *owner, void **resource, struct ferry_status *why);
	void (*destroy)(void *resource);
};

/**
 * ferry_executor_resource() - An executor's resource of a type, created on first use.
 * @executor: The owner.
 * @type: Which resource.
 * @resource: Receives it.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_executor_resource(struct ferry_executor *executor,
						  const struct ferry_resource_type *type,
						  void **resource, struct ferry_status *why);

FERRY_END_DECLS

#endif
