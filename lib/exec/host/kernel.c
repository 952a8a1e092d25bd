// SPDX-License-Identifier: MIT
/* Host kernels. The stream's thread shares a launch's blocks with the process's worker threads. */
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#include "base/workers.h"
#include "exec/host/host.h"
#include "exec/program.h"

/* Enough runs of blocks for each CPU that uneven ones even out. */
#define PIECES_PER_CPU 4
#define ARGUMENT_ALIGNMENT CACHE_LINE

struct launch_work {
	struct ferry_host_work work;
	void (*function)(const struct ferry_host_block *block);
	struct ferry_dim3 grid, block;
	uint64_t blocks;
	unsigned int cpus;
	void *arguments[]; /* their values follow */
};

struct launch_job {
	struct ferry_work job;
	const struct launch_work *launch;
	uint64_t blocks_per_piece;
};

static void run_blocks(struct ferry_work *job, size_t piece)
{
	const struct launch_job *running = (const struct launch_job *)job;
	const struct launch_work *launch = running->launch;
	uint64_t first = piece * running->blocks_per_piece;
	uint64_t end = MIN(first + running->blocks_per_piece, launch->blocks);
	alignas(CACHE_LINE) char shared[FERRY_HOST_SHARED_BYTES];
	struct ferry_host_block block = {
		.grid = launch->grid,
		.block = launch->block,
		.shared = shared,
		.arguments = launch->arguments,
	};

	for (uint64_t at = first; at < end; at++) {
		block.index.x = at % block.grid.x;
		block.index.y = at / block.grid.x % block.grid.y;
		block.index.z = at / block.grid.x / block.grid.y;
		launch->function(&block);
	}
}

static void run_launch(const struct ferry_host_work *work)
{
	const struct launch_work *launch = (const struct launch_work *)work;
	struct launch_job running = {
		.job.run = run_blocks,
		.launch = launch,
		.blocks_per_piece = DIV_ROUND_UP(launch->blocks, PIECES_PER_CPU * launch->cpus),
	};

	running.job.pieces = DIV_ROUND_UP(launch->blocks, running.blocks_per_piece);
	running.job.workers = MIN(launch->cpus, running.job.pieces) - 1;
	if (running.job.pieces == 1) {
		run_blocks(&running.job, 0);
		return;
	}
	ferry_work_submit(&running.job);
	ferry_work_finish(&running.job);
}

static enum ferry_code host_launch(struct ferry_kernel *kernel, struct ferry_stream *stream,
				   const struct ferry_launch *launch, struct ferry_status *why)
{
	size_t head = ALIGN_UP(sizeof(struct launch_work) + launch->count * sizeof(void *),
			       ARGUMENT_ALIGNMENT);
	struct launch_work *queued;
	size_t bytes = head;
	char *value;

	for (size_t i = 0; i < launch->count; i++)
		bytes += ALIGN_UP(launch->arguments[i].bytes, ARGUMENT_ALIGNMENT);
	queued = aligned_alloc(ARGUMENT_ALIGNMENT, bytes);
	if (!queued)
		return ferry_fail_no_memory(why, "a launch");
	*queued = (struct launch_work){
		.work.run = run_launch,
		.function = kernel->native,
		.grid = launch->grid,
		.block = launch->block,
		.blocks = (uint64_t)launch->grid.x * launch->grid.y * launch->grid.z,
		.cpus = ferry_owner(stream)->info.multiprocessors,
	};
	value = (char *)queued + head;
	for (size_t i = 0; i < launch->count; i++) {
		queued->arguments[i] =
			memcpy(value, launch->arguments[i].value, launch->arguments[i].bytes);
		value += ALIGN_UP(launch->arguments[i].bytes, ARGUMENT_ALIGNMENT);
	}
	ferry_host_submit(stream, &queued->work);
	return FERRY_OK;
}

static enum ferry_code host_occupancy(struct ferry_kernel *kernel, uint32_t threads,
				      uint32_t shared_bytes, uint32_t *blocks,
				      struct ferry_status *why)
{
	*blocks = ferry_device_occupancy(&kernel->program->object.executor->info, threads, 0,
					 shared_bytes);
	return FERRY_OK;
}

const struct ferry_program_ops ferry_host_programs = {
	.occupancy = host_occupancy,
	.launch = host_launch,
};
