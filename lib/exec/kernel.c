// SPDX-License-Identifier: MIT
/* Questions about a kernel, and checked launches. */
#include <inttypes.h>

#include "base/options.h"
#include "exec/program.h"
#include "exec/stream.h"

static struct ferry_executor *owner_of(const struct ferry_kernel *kernel)
{
	return kernel->program->object.executor;
}

enum ferry_code ferry_kernel_describe(const struct ferry_kernel *kernel,
				      struct ferry_kernel_info *info, struct ferry_status *why)
{
	return ferry_options_write(info, &kernel->info, sizeof(*info), "ferry_kernel_info", why);
}

static uint32_t dynamic_shared_limit(const struct ferry_kernel *kernel)
{
	return owner_of(kernel)->info.shared_bytes_per_block - kernel->info.static_shared_bytes;
}

enum ferry_code ferry_kernel_occupancy(struct ferry_kernel *kernel, uint32_t threads,
				       uint32_t shared_bytes, uint32_t *blocks,
				       struct ferry_status *why)
{
	if (!threads || threads > kernel->info.max_threads ||
	    shared_bytes > dynamic_shared_limit(kernel)) {
		*blocks = 0;
		return FERRY_OK;
	}
	return ferry_while(owner_of(kernel)->ops.program->occupancy(kernel, threads, shared_bytes,
								    blocks, why),
			   why, "asking for the occupancy of %s", kernel->info.name);
}

enum ferry_code ferry_kernel_prefer(struct ferry_kernel *kernel,
				    enum ferry_cache_preference preference,
				    struct ferry_status *why)
{
	const struct ferry_program_ops *ops = owner_of(kernel)->ops.program;

	if ((unsigned int)preference > FERRY_PREFER_EQUAL)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "there is no cache preference number %d", preference);
	if (!ops->prefer)
		return FERRY_OK;
	return ferry_while(ops->prefer(kernel, preference, why), why,
			   "setting the cache preference of %s", kernel->info.name);
}

static void fill_in(struct ferry_dim3 *shape)
{
	shape->y += !shape->y;
	shape->z += !shape->z;
}

static enum ferry_code check_within(const char *what, struct ferry_dim3 shape,
				    struct ferry_dim3 limit, struct ferry_status *why)
{
	if (likely(shape.x && shape.x <= limit.x && shape.y <= limit.y && shape.z <= limit.z))
		return FERRY_OK;
	return ferry_fail(why, FERRY_INVALID_ARGUMENT,
			  "the %s is %ux%ux%u, and must lie between 1x1x1 and %ux%ux%u", what,
			  shape.x, shape.y, shape.z, limit.x, limit.y, limit.z);
}

static enum ferry_code check_cluster(const struct ferry_device_info *device,
				     struct ferry_launch *launch, struct ferry_status *why)
{
	/* The most that every GPU with clusters runs. */
	const uint32_t portable_blocks = 8;
	struct ferry_dim3 *cluster = &launch->cluster;

	if (!(device->features & FERRY_FEATURE_CLUSTERS))
		return ferry_fail(why, FERRY_UNIMPLEMENTED, "the device has no clusters");
	fill_in(cluster);
	if (!cluster->x || launch->grid.x % cluster->x || launch->grid.y % cluster->y ||
	    launch->grid.z % cluster->z ||
	    (uint64_t)cluster->x * cluster->y * cluster->z > portable_blocks)
		return ferry_fail(
			why, FERRY_INVALID_ARGUMENT,
			"the cluster is %ux%ux%u, and must divide the grid and hold at most %u blocks",
			cluster->x, cluster->y, cluster->z, portable_blocks);
	return FERRY_OK;
}

static enum ferry_code check_cooperative(struct ferry_kernel *kernel,
					 const struct ferry_launch *launch, uint32_t threads,
					 struct ferry_status *why)
{
	const struct ferry_device_info *device = &owner_of(kernel)->info;
	uint64_t wanted = (uint64_t)launch->grid.x * launch->grid.y * launch->grid.z;
	enum ferry_code code;
	uint32_t blocks;

	if (!(device->features & FERRY_FEATURE_COOPERATIVE))
		return ferry_fail(why, FERRY_UNIMPLEMENTED,
				  "the device has no cooperative launches");
	code = ferry_kernel_occupancy(kernel, threads, launch->shared_bytes, &blocks, why);
	if (!code && wanted > blocks * device->multiprocessors)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "%" PRIu64 " blocks are to cooperate, and %u can run at once",
				  wanted, blocks * device->multiprocessors);
	return code;
}

/* Fills in the dimensions that were left 0. */
static enum ferry_code check_shape(struct ferry_kernel *kernel, struct ferry_launch *launch,
				   struct ferry_status *why)
{
	const struct ferry_device_info *device = &owner_of(kernel)->info;
	enum ferry_code code;
	uint32_t threads;

	fill_in(&launch->grid);
	fill_in(&launch->block);
	code = check_within("grid", launch->grid, device->max_grid, why);
	if (!code)
		code = check_within("block", launch->block, device->max_block, why);
	if (code)
		return code;
	threads = launch->block.x * launch->block.y * launch->block.z;
	if (threads > kernel->info.max_threads)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "a block has %u threads, and the kernel's limit is %u", threads,
				  kernel->info.max_threads);
	if (launch->shared_bytes > dynamic_shared_limit(kernel))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "a block has %u bytes of shared memory, and the limit is %u",
				  launch->shared_bytes, dynamic_shared_limit(kernel));
	if (launch->flags & ~(uint64_t)FERRY_LAUNCH_COOPERATIVE)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the flags %#" PRIx64 " are unknown",
				  launch->flags);
	if (launch->cluster.x | launch->cluster.y | launch->cluster.z)
		code = check_cluster(device, launch, why);
	if (!code && launch->flags)
		code = check_cooperative(kernel, launch, threads, why);
	return code;
}

static enum ferry_code check_arguments(const struct ferry_kernel *kernel,
				       const struct ferry_launch *launch, struct ferry_status *why)
{
	bool known = kernel->info.arguments >= 0;

	if (known && launch->count != (size_t)kernel->info.arguments)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "it takes %d arguments, not %zu",
				  kernel->info.arguments, launch->count);
	if (launch->count > FERRY_MAX_ARGUMENTS)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "it is given %zu arguments, and the limit is %d", launch->count,
				  FERRY_MAX_ARGUMENTS);
	for (size_t i = 0; i < launch->count; i++) {
		if (!launch->arguments || !launch->arguments[i].value)
			return ferry_fail(why, FERRY_INVALID_ARGUMENT, "argument %zu is missing",
					  i);
		if (known && launch->arguments[i].bytes != kernel->argument_bytes[i])
			return ferry_fail(why, FERRY_INVALID_ARGUMENT,
					  "argument %zu takes %u bytes, not %zu", i,
					  kernel->argument_bytes[i], launch->arguments[i].bytes);
	}
	return FERRY_OK;
}

static enum ferry_code check_and_launch(struct ferry_kernel *kernel, struct ferry_stream *stream,
					const struct ferry_launch *given, bool breaks_stream,
					struct ferry_status *why)
{
	enum ferry_code code = ferry_stream_usable(stream, why);
	struct ferry_launch launch;
	bool checked;

	if (code)
		return code;
	if (likely(given && given->size == sizeof(launch)))
		launch = *given;
	else
		code = ferry_options_read(&launch, sizeof(launch), given, "ferry_launch", why);
	if (!code)
		code = ferry_check_device(owner_of(kernel), ferry_owner(stream), "kernel", why);
	if (!code)
		code = check_shape(kernel, &launch, why);
	if (!code)
		code = check_arguments(kernel, &launch, why);
	checked = !code;
	if (checked)
		code = ferry_owner(stream)->ops.program->launch(kernel, stream, &launch, why);
	if (likely(!code))
		return FERRY_OK;
	ferry_status_prefix(why, "launching %s on %s", kernel->info.name, stream->name);
	return checked && breaks_stream ? ferry_stream_broke(stream, why, why) : code;
}

static enum ferry_code launch_traced(struct ferry_kernel *kernel, struct ferry_stream *stream,
				     const struct ferry_launch *launch, bool breaks_stream,
				     struct ferry_status *why)
{
	struct ferry_status cause;

	return ferry_traced(
		ferry_executor_span(ferry_owner(stream), stream, "launch", kernel->info.name),
		cause, why, check_and_launch(kernel, stream, launch, breaks_stream, &cause));
}

enum ferry_code ferry_kernel_launch(struct ferry_kernel *kernel, struct ferry_stream *stream,
				    const struct ferry_launch *launch, struct ferry_status *why)
{
	return launch_traced(kernel, stream, launch, true, why);
}

enum ferry_code ferry_gpu_launch(struct ferry_kernel *kernel, struct ferry_stream *stream,
				 const struct ferry_launch *launch, struct ferry_status *why)
{
	return launch_traced(kernel, stream, launch, false, why);
}
