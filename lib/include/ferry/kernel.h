/* SPDX-License-Identifier: MIT */
/* Programs, the kernels in them, and launches. Every call but an unload is thread-safe. */
#ifndef FERRY_KERNEL_H
#define FERRY_KERNEL_H

#include <ferry/stream.h>

FERRY_BEGIN_DECLS

struct ferry_program;
struct ferry_kernel;

#define FERRY_MAX_ARGUMENTS 256

enum ferry_image_format {
	FERRY_IMAGE_COMPILED = 0, /* PTX, a cubin or a fatbin, told apart by content */
	FERRY_IMAGE_CUDA_C = 1, /* compiled for the device by NVRTC */
};

/**
 * struct ferry_image - Code for a GPU. Nothing of it is used after the load.
 * @size: The size of this struct.
 * @format: What kind of code.
 * @compute_capability: The least that it needs, such as 90; 0 for any.
 * @data: The code, or NULL to read @path.
 * @bytes: Its length. 0 means that it is text and ends in a NUL.
 * @path: The file to read; with @data, only a name for messages. May be NULL.
 * @options: For CUDA C, the compiler's options, ending in NULL. May be NULL.
 * @names: For CUDA C, C++ names such as "sum<float>" to instantiate and look up, ending in NULL.
 */
struct ferry_image {
	size_t size;
	enum ferry_image_format format;
	uint32_t compute_capability;
	const void *data;
	size_t bytes;
	const char *path;
	const char *const *options;
	const char *const *names;
};

/**
 * ferry_program_load() - Load code onto a GPU.
 * @executor: Its owner.
 * @images: Alternatives. The one with the highest compute capability that the device has is used.
 * @count: The length of @images.
 * @program: Receives it. Release it with ferry_program_unload().
 * @why: The cause of a failure, with the compiler's log.
 */
FERRY_API enum ferry_code ferry_program_load(struct ferry_executor *executor,
					     const struct ferry_image *images, size_t count,
					     struct ferry_program **program,
					     struct ferry_status *why);

/**
 * struct ferry_host_block - One block of a launch on the host platform.
 * @index: Which block this is.
 * @grid: How many there are.
 * @block: The threads in each. The function does the work of them all.
 * @shared: The launch's shared memory, for this block alone.
 * @arguments: Pointers to copies of the arguments.
 */
struct ferry_host_block {
	struct ferry_dim3 index;
	struct ferry_dim3 grid;
	struct ferry_dim3 block;
	void *shared;
	void *const *arguments;
};

/**
 * struct ferry_host_kernel - A kernel of the host platform.
 * @size: The size of this struct.
 * @name: What ferry_program_kernel() finds it by.
 * @function: Called once for each block, in any order and on several threads.
 * @argument_bytes: The size of each argument.
 * @arguments: How many there are.
 */
struct ferry_host_kernel {
	size_t size;
	const char *name;
	void (*function)(const struct ferry_host_block *block);
	const size_t *argument_bytes;
	size_t arguments;
};

/**
 * ferry_program_from_functions() - Make a program for the host platform.
 * @executor: Its owner.
 * @kernels: Its kernels, which are copied.
 * @count: The length of @kernels.
 * @program: Receives it. Release it with ferry_program_unload().
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_program_from_functions(struct ferry_executor *executor,
						       const struct ferry_host_kernel *kernels,
						       size_t count, struct ferry_program **program,
						       struct ferry_status *why);

/**
 * ferry_program_unload() - Release a program and its kernels, which no queued work or graph uses.
 * @program: May be NULL.
 */
FERRY_API void ferry_program_unload(struct ferry_program *program);

/**
 * ferry_program_log() - What the compilers said while loading, such as warnings. Never NULL.
 * @program: It owns the text.
 */
FERRY_API const char *ferry_program_log(const struct ferry_program *program);

/**
 * ferry_program_kernel() - Find a kernel.
 * @program: It owns the kernel.
 * @name: Its symbol, or one of the image's @names.
 * @kernel: Receives it.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_program_kernel(struct ferry_program *program, const char *name,
					       struct ferry_kernel **kernel,
					       struct ferry_status *why);

/**
 * ferry_program_symbol() - Find a global or constant variable.
 * @program: It owns the memory.
 * @name: Its symbol, or one of the image's @names.
 * @buffer: Receives a view.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_program_symbol(struct ferry_program *program, const char *name,
					       struct ferry_buffer *buffer,
					       struct ferry_status *why);

/**
 * struct ferry_kernel_info - What a kernel needs.
 * @size: Set by the caller to the size of this struct.
 * @name: Its demangled name, which the kernel owns.
 * @arguments: How many it takes, or -1 if the driver is too old to say.
 * @registers: For each thread.
 * @static_shared_bytes: For each block.
 * @local_bytes: For each thread.
 * @max_threads: The largest block that it can run with.
 * @best_threads: The block size that fills a multiprocessor best.
 */
struct ferry_kernel_info {
	size_t size;
	const char *name;
	int32_t arguments;
	uint32_t registers;
	uint32_t static_shared_bytes;
	uint32_t local_bytes;
	uint32_t max_threads;
	uint32_t best_threads;
};

/**
 * ferry_kernel_describe() - Describe a kernel.
 * @kernel: A kernel.
 * @info: Receives the description.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_kernel_describe(const struct ferry_kernel *kernel,
						struct ferry_kernel_info *info,
						struct ferry_status *why);

/**
 * ferry_kernel_occupancy() - How many blocks of a kernel fit on one multiprocessor at once.
 * @kernel: A kernel.
 * @threads: Threads in a block.
 * @shared_bytes: Dynamic shared memory for each block.
 * @blocks: Receives the answer.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_kernel_occupancy(struct ferry_kernel *kernel, uint32_t threads,
						 uint32_t shared_bytes, uint32_t *blocks,
						 struct ferry_status *why);

enum ferry_cache_preference {
	FERRY_PREFER_NONE = 0,
	FERRY_PREFER_SHARED = 1,
	FERRY_PREFER_L1 = 2,
	FERRY_PREFER_EQUAL = 3,
};

/**
 * ferry_kernel_prefer() - Say how a kernel would split on-chip memory. The host ignores it.
 * @kernel: A kernel.
 * @preference: Shared memory, first-level cache, or both.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_kernel_prefer(struct ferry_kernel *kernel,
					      enum ferry_cache_preference preference,
					      struct ferry_status *why);

/* One argument of a launch. Its value is copied by the launch. */
struct ferry_argument {
	const void *value;
	size_t bytes;
};

#define FERRY_ARGUMENT(variable)              \
	{                                     \
		&(variable), sizeof(variable) \
	}

/* All blocks run at once, so that the kernel can synchronise its grid. */
#define FERRY_LAUNCH_COOPERATIVE 0x1u

/**
 * struct ferry_launch - A launch's shape and arguments. A y or z of 0 means 1.
 * @size: The size of this struct.
 * @grid: Blocks.
 * @block: Threads in each block.
 * @cluster: Blocks in each cluster; all zeros for none.
 * @shared_bytes: Dynamic shared memory, up to all that the device allows a block.
 * @flags: FERRY_LAUNCH_COOPERATIVE or 0.
 * @arguments: The kernel's arguments.
 * @count: How many, at most FERRY_MAX_ARGUMENTS.
 */
struct ferry_launch {
	size_t size;
	struct ferry_dim3 grid;
	struct ferry_dim3 block;
	struct ferry_dim3 cluster;
	uint32_t shared_bytes;
	uint64_t flags;
	const struct ferry_argument *arguments;
	size_t count;
};

/**
 * ferry_kernel_launch() - Queue a kernel.
 * @kernel: A kernel.
 * @stream: A stream on the same device.
 * @launch: Checked against the limits of the device and the kernel, and against the number and
 *          sizes of the kernel's parameters.
 * @why: The cause of a failure.
 */
FERRY_API enum ferry_code ferry_kernel_launch(struct ferry_kernel *kernel,
					      struct ferry_stream *stream,
					      const struct ferry_launch *launch,
					      struct ferry_status *why);

FERRY_END_DECLS

#endif
