/* SPDX-License-Identifier: MIT */
/*
 * The kernel that copies between two extents. Each pair of their segments is a job. A job is cut into
 * runs that have no gap in either end, and each run into strips. A few neighbouring threads, its
 * lanes, find one strip in both ends and copy it. A tile is as many strips as one block takes at once.
 */
#ifndef FERRY_COPY_GATHER_KERNEL_H
#define FERRY_COPY_GATHER_KERNEL_H

#include "base/layout.h"

#define FERRY_GATHER_KERNEL "ferry_gather"

/* With rank 0 it has no gaps, and byte n of the tensor lies at @origin + n. */
struct ferry_gather_end {
	uint64_t origin, run_bytes;
	uint64_t dimensions;
	uint64_t indices; /* those that the job needs: from @first_index on, and then from 0 */
	uint32_t first_index;
	uint16_t rank, axis;
};

struct ferry_gather_job {
	uint64_t begin, end; /* the bytes of the tensor to copy */
	uint64_t run_bytes, strips_per_run, first_strip;
	uint32_t strip_bytes;
	uint16_t lane_shift; /* a strip has 2 to the power of this lanes */
	uint16_t width; /* of a load: 1, 2, 4, 8 or 16, which divides every address and length */
	struct ferry_gather_end to, from;
};

/* The kernel's one argument. The first four are the addresses of arrays, with an entry for each job. */
struct ferry_gather_work {
	uint64_t jobs;
	uint64_t first_tiles; /* u32, and one more that is @tiles */
	uint64_t tiles_done; /* u32, from 0 */
	/* u32 in pinned memory, set to 1 once the job's bytes can be seen; or 0 for none. */
	uint64_t flags;
	uint32_t job_count, tiles;
};

extern const char ferry_gather_ptx[];

#endif
