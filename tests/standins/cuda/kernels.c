// SPDX-License-Identifier: GPL-2.0-only
/* C twins of the kernels that Ferry itself launches. Each is called once for each block. */
#include <stdatomic.h>

#include "inside.h"
#include "copy/checksum.h"
#include "copy/gather_kernel.h"

#define ARGUMENT(type, index) (*(type *)block->arguments[index])

static void hold(const struct ferry_host_block *block)
{
	_Atomic uint32_t *words = reach(ARGUMENT(void *, 0), 2 * sizeof(*words));
	uint64_t deadline = ferry_deadline(ARGUMENT(uint64_t, 2));
	uint32_t turn = ARGUMENT(uint32_t, 1);

	while (words && (int32_t)(words[0] - turn) < 0) {
		if (!ferry_time_left(deadline)) {
			words[1] = turn;
			break;
		}
		usleep(20);
	}
}

/* The benchmarks' kernel. */
static void spin(const struct ferry_host_block *block)
{
	uint64_t deadline = ferry_deadline(ARGUMENT(uint64_t, 0));

	while (ferry_time_left(deadline))
		cpu_relax();
}

/* Where the CPU finds GPU memory that a kernel reads or writes @width bytes at a time. */
static void *touch(uint64_t address, size_t bytes, uint32_t width, bool write)
{
	void *found;

	pthread_mutex_lock(&driver.lock);
	if ((address | bytes) % width && !driver.fault)
		driver.fault = CUDA_ERROR_MISALIGNED_ADDRESS;
	found = driver.fault ? NULL : translate_or_fault((void *)address, bytes, write);
	pthread_mutex_unlock(&driver.lock);
	return found;
}

/* Zeros after a fault. */
static void fetch(void *to, uint64_t address, size_t bytes, uint32_t width)
{
	const void *from = touch(address, bytes, width, false);

	if (from)
		memcpy(to, from, bytes);
	else
		memset(to, 0, bytes);
}

static uint32_t entry_of(uint64_t array, uint64_t index)
{
	uint32_t value;

	fetch(&value, array + index * sizeof(value), sizeof(value), sizeof(value));
	return value;
}

static uint64_t locate(const struct ferry_gather_end *end, const struct ferry_dimension *dimensions,
		       uint64_t offset)
{
	uint64_t rest = end->rank ? offset / end->run_bytes : 0;
	uint64_t address = end->origin + offset - rest * end->run_bytes;

	for (uint32_t i = 0; i < end->rank && dimensions[i].count; i++) {
		uint64_t count = dimensions[i].count, place = rest % count;

		if (i == end->axis)
			place = entry_of(end->indices, (place + count - end->first_index) % count);
		address += place * dimensions[i].stride;
		rest /= count;
	}
	return address;
}

static void copy_tile(const struct ferry_gather_job *job, uint64_t tile, uint32_t threads)
{
	struct ferry_dimension to_dimensions[FERRY_MAX_RANK], from_dimensions[FERRY_MAX_RANK];
	uint64_t strips = threads >> job->lane_shift;

	if (job->to.rank)
		fetch(to_dimensions, job->to.dimensions, job->to.rank * sizeof(*to_dimensions), 16);
	if (job->from.rank)
		fetch(from_dimensions, job->from.dimensions,
		      job->from.rank * sizeof(*from_dimensions), 16);
	for (uint64_t i = 0; i < strips && job->strips_per_run; i++) {
		uint64_t strip = job->first_strip + tile * strips + i;
		uint64_t run = strip / job->strips_per_run * job->run_bytes;
		uint64_t begin = run + strip % job->strips_per_run * job->strip_bytes;
		uint64_t end = MIN(MIN(begin + job->strip_bytes, run + job->run_bytes), job->end);
		void *to, *from;

		begin = MAX(begin, job->begin);
		if (begin >= end)
			continue;
		to = touch(locate(&job->to, to_dimensions, begin), end - begin, job->width, true);
		from = touch(locate(&job->from, from_dimensions, begin), end - begin, job->width,
			     false);
		if (to && from)
			memcpy(to, from, end - begin);
	}
}

static void count_tile(const struct ferry_gather_work *work, uint32_t job)
{
	_Atomic uint32_t *done = touch(work->tiles_done + 4 * (uint64_t)job, 4, 4, true);
	_Atomic uint32_t *flag = touch(work->flags + 4 * (uint64_t)job, 4, 4, true);

	if (done && flag &&
	    ++*done == entry_of(work->first_tiles, job + 1) - entry_of(work->first_tiles, job))
		*flag = 1;
}

static void gather(const struct ferry_host_block *block)
{
	const struct ferry_gather_work *work = block->arguments[0];

	for (uint64_t tile = block->index.x; tile < work->tiles; tile += block->grid.x) {
		uint32_t low = 0, high = work->job_count;
		struct ferry_gather_job job;

		while (high - low > 1) {
			uint32_t middle = (low + high) / 2;

			*(entry_of(work->first_tiles, middle) <= tile ? &low : &high) = middle;
		}
		fetch(&job, work->jobs + low * sizeof(job), sizeof(job), 16);
		copy_tile(&job, tile - entry_of(work->first_tiles, low), block->block.x);
		if (work->flags)
			count_tile(work, low);
	}
}

static void checksum(const struct ferry_host_block *block)
{
	uint64_t data = ARGUMENT(uint64_t, 0), bytes = ARGUMENT(uint64_t, 1);
	_Atomic uint64_t *sum = touch(ARGUMENT(uint64_t, 3), sizeof(*sum), sizeof(*sum), true);
	const char *from = touch(data, bytes, 1, false);
	uint64_t own = 0;

	if (!sum || !from || !touch(data, 0, sizeof(uint64_t), false))
		return;
	for (uint64_t first = block->index.x * block->block.x; 8 * first < bytes;
	     first += block->grid.x * block->block.x) {
		for (uint64_t i = first; i < first + block->block.x && 8 * i < bytes; i++) {
			uint64_t word = 0;

			memcpy(&word, from + 8 * i, MIN(bytes - 8 * i, 8));
			own += ferry_checksum_word(word, ARGUMENT(uint64_t, 2) + i);
		}
	}
	*sum += own;
}

static const size_t gather_arguments[] = { sizeof(struct ferry_gather_work) };

const struct ferry_host_kernel ferry_twins[] = {
	{ sizeof(*ferry_twins), FERRY_GATHER_KERNEL, gather, gather_arguments, 1 },
	{ sizeof(*ferry_twins), FERRY_CHECKSUM_KERNEL, checksum, (const size_t[]){ 8, 8, 8, 8 },
	  4 },
	{ sizeof(*ferry_twins), "spin", spin, (const size_t[]){ 8 }, 1 },
	{ sizeof(*ferry_twins), "ferry_hold", hold, (const size_t[]){ 8, 4, 8 }, 3 },
	{ 0 },
};
