// SPDX-License-Identifier: MIT
#include "copy/gather_plan.h"

#include <string.h>

#include "base/runs.h"
#include "base/status.h"

#define WARP_SHIFT 5
#define WIDEST_LOAD 16
#define LOADS_PER_LANE_SHIFT 3
/* The most blocks in a grid. */
#define MAX_TILES INT32_MAX

/* One end of the copy, while its segments are gone through. */
struct side {
	const struct ferry_data_segment *segment;
	struct ferry_data_segment whole; /* stands for an end that has no gaps */
	const struct ferry_layout *indexed; /* any that has indices, since all have the same */
	size_t first_index, index_count; /* of those that the copy goes through */
	size_t dimension_count;

	uint64_t indices;
	const struct ferry_layout *last_layout;
	uint64_t last_dimensions;
};

/* Where each part lies in a table. The kernel reads those before the flags in its twin. */
struct parts {
	size_t most_jobs;
	size_t dimensions, first_tiles, tiles_done, indices, flags, job_ends, source, end;
};

struct plan {
	struct side to, from;
	struct parts parts;
	char *table;
	uint64_t seen_at; /* the address of the table, as the kernel reads it */
	size_t next_dimension;
};

/* One bounce buffer needs few of a long list. */
static void narrow_indices(struct side *side, size_t offset, size_t bytes)
{
	const struct ferry_layout *layout = side->indexed;
	size_t block_bytes = layout->run_bytes, first, last;

	for (uint32_t i = 0; i < layout->axis; i++)
		block_bytes *= layout->dimensions[i].count;
	first = offset / block_bytes;
	last = (offset + bytes - 1) / block_bytes;
	side->first_index = first % side->index_count;
	side->index_count = MIN(last - first + 1, side->index_count);
}

/* Returns how many segments it has. */
static size_t survey(struct side *side, struct ferry_extent extent, const struct ferry_copy *copy)
{
	const struct ferry_layout *last = NULL;

	*side = (struct side){ &side->whole, { extent.data, copy->bytes, copy->offset } };
	if (!extent.segments)
		return 1;
	extent = ferry_segments_within(extent.segments, extent.count, copy->offset, copy->bytes);
	side->segment = extent.segments;
	for (uint32_t i = 0; i < extent.count; i++) {
		const struct ferry_layout *layout = extent.segments[i].layout;

		if (!layout || layout == last)
			continue;
		last = layout;
		side->dimension_count += layout->rank;
		if (layout->axis != FERRY_NO_AXIS)
			side->indexed = layout;
	}
	side->index_count = side->indexed ? ferry_layout_index_count(side->indexed) : 0;
	if (side->indexed && extent.count == 1)
		narrow_indices(side, copy->offset - side->segment->start, copy->bytes);
	return extent.count;
}

static void measure(struct plan *plan, const struct ferry_copy *copy)
{
	/* A kernel cannot read pageable memory, so such a source is packed into the table. */
	const struct ferry_extent from =
		copy->from_pageable ? (struct ferry_extent){ 0 } : copy->from;
	size_t to_count = survey(&plan->to, copy->to, copy),
	       from_count = survey(&plan->from, from, copy);
	/* Two ends that both have several segments have them for the same members. */
	size_t jobs = MAX(to_count, from_count);
	struct parts *at = &plan->parts;

	at->most_jobs = jobs;
	at->dimensions = jobs * sizeof(struct ferry_gather_job);
	at->first_tiles = at->dimensions + (plan->to.dimension_count + plan->from.dimension_count) *
						   sizeof(struct ferry_dimension);
	at->tiles_done = ALIGN_UP(at->first_tiles + (jobs + 1) * sizeof(uint32_t), 128);
	at->indices = ALIGN_UP(at->tiles_done + jobs * sizeof(uint32_t), 128);
	at->flags =
		at->indices + (plan->to.index_count + plan->from.index_count) * sizeof(uint32_t);
	at->job_ends = ALIGN_UP(at->flags + jobs * sizeof(uint32_t), sizeof(size_t));
	at->source = ALIGN_UP(at->job_ends + jobs * sizeof(size_t), WIDEST_LOAD);
	at->end = at->source + (copy->from_pageable ? copy->bytes : 0);
}

size_t ferry_gather_plan_bytes(const struct ferry_copy *copy)
{
	struct plan plan;

	measure(&plan, copy);
	return plan.parts.end;
}

/* Returns the place after them. */
static size_t put_indices(const struct plan *plan, struct side *side, size_t at)
{
	size_t to_last;
	char *end;

	if (!side->indexed)
		return at;
	to_last =
		MIN(side->index_count, ferry_layout_index_count(side->indexed) - side->first_index);
	side->indices = plan->seen_at + at;
	end = mempcpy(plan->table + at, side->indexed->indices + side->first_index,
		      to_last * sizeof(uint32_t));
	end = mempcpy(end, side->indexed->indices,
		      (side->index_count - to_last) * sizeof(uint32_t));
	return end - plan->table;
}

/* The tensor's byte 0 is byte @base of what travels. Returns bits that tell how the end is aligned. */
static uint64_t describe_end(struct plan *plan, struct side *side, size_t base,
			     struct ferry_gather_end *end)
{
	const struct ferry_layout *layout = side->segment->layout;
	uint64_t data = (uintptr_t)side->segment->data, bits;

	if (!layout) {
		*end = (struct ferry_gather_end){ data + base - side->segment->start };
		return end->origin;
	}
	if (layout != side->last_layout) {
		size_t size = layout->rank * sizeof(*layout->dimensions);

		memcpy(plan->table + plan->next_dimension, layout->dimensions, size);
		side->last_layout = layout;
		side->last_dimensions = plan->seen_at + plan->next_dimension;
		plan->next_dimension += size;
	}
	*end = (struct ferry_gather_end){ data + layout->origin, layout->run_bytes,
					  side->last_dimensions, side->indices,
					  side->first_index,	 layout->rank,
					  layout->axis };
	bits = end->origin | end->run_bytes;
	for (uint32_t i = 0; i < layout->rank; i++)
		bits |= layout->dimensions[i].stride;
	return bits;
}

static uint64_t common_divisor(uint64_t a, uint64_t b)
{
	while (b) {
		uint64_t rest = a % b;

		a = b;
		b = rest;
	}
	return a;
}

static uint64_t strip_at(const struct ferry_gather_job *job, unsigned int strip_shift,
			 uint64_t offset)
{
	if (offset < job->run_bytes)
		return offset >> strip_shift;
	return offset / job->run_bytes * job->strips_per_run +
	       (offset % job->run_bytes >> strip_shift);
}

/* For the sides' segments, from @begin to @end of what travels. Returns how many tiles it has. */
static uint64_t describe_job(struct plan *plan, size_t begin, size_t end,
			     struct ferry_gather_job *job)
{
	const struct ferry_data_segment *to = plan->to.segment, *from = plan->from.segment;
	size_t base = to->layout ? to->start : from->layout ? from->start : begin;
	uint64_t bits = describe_end(plan, &plan->to, base, &job->to) |
			describe_end(plan, &plan->from, base, &job->from),
		 strips;
	unsigned int width_shift, lane_shift = 0, strip_shift;

	job->begin = begin - base;
	job->end = end - base;
	job->run_bytes = common_divisor(job->to.run_bytes, job->from.run_bytes) ?: MAX(job->end, 1);
	width_shift = __builtin_ctzll(bits | job->begin | job->end | WIDEST_LOAD);
	while (lane_shift < WARP_SHIFT && 1u << (width_shift + lane_shift) < job->run_bytes)
		lane_shift++;
	strip_shift = LOADS_PER_LANE_SHIFT + width_shift + lane_shift;
	job->width = 1u << width_shift;
	job->lane_shift = lane_shift;
	job->strip_bytes = 1u << strip_shift;
	job->strips_per_run = ((job->run_bytes - 1) >> strip_shift) + 1;
	job->first_strip = strip_at(job, strip_shift, job->begin);
	strips = strip_at(job, strip_shift, job->end - 1) - job->first_strip + 1;
	return DIV_ROUND_UP(strips << lane_shift, FERRY_GATHER_THREADS);
}

static enum ferry_code describe_jobs(struct plan *plan, const struct ferry_copy *copy,
				     struct ferry_gather_work *work, struct ferry_status *why)
{
	uint32_t *first_tiles = (uint32_t *)(plan->table + plan->parts.first_tiles);
	size_t *job_ends = (size_t *)(plan->table + plan->parts.job_ends);
	struct ferry_gather_job *jobs = (struct ferry_gather_job *)plan->table;
	size_t at = copy->offset, last = copy->offset + copy->bytes;
	uint64_t tiles = 0;
	uint32_t count = 0;

	for (; at < last && count < plan->parts.most_jobs && tiles <= MAX_TILES; count++) {
		size_t to_end = ferry_data_segment_end(plan->to.segment),
		       from_end = ferry_data_segment_end(plan->from.segment);

		job_ends[count] = MIN(MIN(to_end, from_end), last);
		first_tiles[count] = tiles;
		tiles += describe_job(plan, at, job_ends[count], &jobs[count]);
		at = job_ends[count];
		plan->to.segment += at == to_end;
		plan->from.segment += at == from_end;
	}
	if (at < last || tiles > MAX_TILES)
		return ferry_fail(why, FERRY_OUT_OF_RANGE,
				  "%zu bytes in these runs are too many for one kernel",
				  copy->bytes);
	first_tiles[count] = work->tiles = tiles;
	work->job_count = count;
	return FERRY_OK;
}

enum ferry_code ferry_gather_plan(const struct ferry_copy *copy, struct ferry_gather_table *table,
				  struct ferry_gather_work *work, size_t *upload_bytes,
				  struct ferry_status *why)
{
	const struct parts *at;
	struct plan plan;

	measure(&plan, copy);
	at = &plan.parts;
	plan.table = table->buffer.data;
	plan.seen_at = (uintptr_t)(table->twin.data ?: table->buffer.data);
	plan.next_dimension = at->dimensions;
	put_indices(&plan, &plan.from, put_indices(&plan, &plan.to, at->indices));
	if (copy->from_pageable) {
		plan.from.whole.data = plan.table + at->source;
		ferry_extent_copy((struct ferry_extent){ plan.from.whole.data }, copy->from,
				  copy->offset, copy->bytes, false);
	}
	*work = (struct ferry_gather_work){ plan.seen_at, plan.seen_at + at->first_tiles,
					    plan.seen_at + at->tiles_done };
	table->flags = NULL;
	table->jobs_done = 0;
	/* Tiles are counted with atomic operations, which only a GPU's own memory is sure to have. */
	if (copy->tells_progress && at->most_jobs > 1 && table->twin.data) {
		memset(plan.table + at->tiles_done, 0, at->most_jobs * sizeof(uint32_t));
		table->flags = memset(plan.table + at->flags, 0, at->most_jobs * sizeof(uint32_t));
		table->job_ends = (size_t *)(plan.table + at->job_ends);
		table->job_count = at->most_jobs;
		work->flags = (uintptr_t)table->flags;
	}
	*upload_bytes = at->flags;
	return describe_jobs(&plan, copy, work, why);
}
