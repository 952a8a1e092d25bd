// SPDX-License-Identifier: MIT
#include "base/runs.h"

#include <string.h>

#include "base/counters.h"
#include "base/stream_copy.h"

/* Up to this length, finding a run costs more than copying it, so they are copied by the row. */
#define TINY_RUN_BYTES 64
/* A shorter run does not pay for the fence that follows streaming stores. */
#define STREAMING_RUN_BYTES KIB
#define PREFETCH_BYTES 256

static inline size_t step_of(const struct ferry_layout *layout, uint32_t dimension, uint64_t place)
{
	if (dimension == layout->axis)
		place = layout->indices[place];
	return place * (size_t)layout->dimensions[dimension].stride;
}

static void find_row(struct ferry_cursor *cursor)
{
	const struct ferry_layout *layout = cursor->layout;
	uint64_t rest = cursor->row;

	cursor->row_at = (uintptr_t)cursor->segment->data + layout->origin;
	for (uint32_t i = 1; i < layout->rank; i++) {
		uint64_t count = layout->dimensions[i].count;

		cursor->row_at += step_of(layout, i, rest % count);
		rest /= count;
	}
}

static inline void find_run(struct ferry_cursor *cursor)
{
	cursor->at = cursor->row_at + step_of(cursor->layout, 0, cursor->column);
	cursor->left = cursor->layout->run_bytes;
}

/* Goes to a byte of a segment. */
static void enter(struct ferry_cursor *cursor, const struct ferry_data_segment *segment,
		  size_t offset)
{
	const struct ferry_layout *layout = cursor->layout = segment->layout;

	cursor->segment = segment;
	cursor->at = (uintptr_t)segment->data;
	cursor->left = segment->bytes;
	if (layout) {
		uint64_t run = offset / layout->run_bytes, columns = layout->dimensions[0].count;

		cursor->rows = layout->bytes / layout->run_bytes / columns;
		cursor->row = run / columns;
		cursor->column = run % columns;
		find_row(cursor);
		find_run(cursor);
		offset %= layout->run_bytes;
	}
	cursor->at += offset;
	cursor->left -= offset;
}

/* @bytes are at most what the run has left. After the last segment nothing is left. */
static inline void skip(struct ferry_cursor *cursor, size_t bytes)
{
	cursor->at += bytes;
	cursor->left -= bytes;
	if (cursor->left)
		return;
	if (cursor->layout && ++cursor->column < cursor->layout->dimensions[0].count) {
		find_run(cursor);
	} else if (cursor->layout && ++cursor->row < cursor->rows) {
		cursor->column = 0;
		find_row(cursor);
		find_run(cursor);
	} else if (cursor->segment && cursor->segment != cursor->last) {
		enter(cursor, cursor->segment + 1, 0);
	}
}

static void seek(struct ferry_cursor *cursor, struct ferry_extent extent, size_t offset)
{
	const struct ferry_data_segment *segment;

	*cursor = (struct ferry_cursor){ .at = (uintptr_t)extent.data, .left = SIZE_MAX };
	if (!extent.segments)
		return;
	segment = ferry_data_segment_find(extent.segments, extent.count, offset);
	cursor->last = extent.segments + extent.count - 1;
	enter(cursor, segment, offset - segment->start);
}

void ferry_runs_begin(struct ferry_runs *runs, struct ferry_extent to, struct ferry_extent from,
		      size_t offset, size_t bytes)
{
	seek(&runs->to, to, offset);
	seek(&runs->from, from, offset);
	runs->left = bytes;
}

size_t ferry_runs_next(struct ferry_runs *runs, size_t most, uintptr_t *to, uintptr_t *from)
{
	const struct ferry_data_segment *to_segment = runs->to.segment,
					*from_segment = runs->from.segment;
	uintptr_t to_at = runs->to.at, from_at = runs->from.at;
	size_t bytes = 0;

	most = MIN(most, runs->left);
	while (bytes < most && runs->to.at == to_at + bytes && runs->from.at == from_at + bytes &&
	       runs->to.segment == to_segment && runs->from.segment == from_segment) {
		size_t step = MIN(most - bytes, MIN(runs->to.left, runs->from.left));

		skip(&runs->to, step);
		skip(&runs->from, step);
		bytes += step;
	}
	runs->left -= bytes;
	*to = to_at;
	*from = from_at;
	return bytes;
}

static size_t run_bytes_of(const struct ferry_cursor *cursor)
{
	return cursor->layout ? cursor->layout->run_bytes : SIZE_MAX;
}

/* Whether its next units are whole runs, as far apart as its innermost stride says. */
static bool goes_by_runs(const struct ferry_cursor *cursor, size_t unit)
{
	return run_bytes_of(cursor) == unit && cursor->left == unit && cursor->layout->axis;
}

/* How many of its next units are evenly spaced, and how far. */
static size_t count_even(const struct ferry_cursor *cursor, size_t unit, ptrdiff_t *stride)
{
	*stride = unit;
	if (!goes_by_runs(cursor, unit))
		return cursor->left / unit;
	*stride = cursor->layout->dimensions[0].stride;
	return cursor->layout->dimensions[0].count - cursor->column;
}

static void skip_even(struct ferry_cursor *cursor, size_t unit, size_t count)
{
	if (goes_by_runs(cursor, unit)) {
		cursor->column += count - 1;
		count = 1;
	}
	skip(cursor, count * unit);
}

/* Copies the tiny runs that are evenly spaced in both ends. Returns how many, which may be 0. */
static size_t copy_even(struct ferry_runs *runs, size_t unit)
{
	/* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): no layout has empty runs. */
	ptrdiff_t to_stride, from_stride, count = runs->left / unit;
	size_t to_count = count_even(&runs->to, unit, &to_stride);
	size_t from_count = count_even(&runs->from, unit, &from_stride);
	const char *from = (const char *)runs->from.at;
	char *to = (char *)runs->to.at;

	count = MIN((size_t)count, MIN(to_count, from_count));
	if (count < 2)
		return 0;
#define COPY_UNITS(size)                      \
	for (ptrdiff_t i = 0; i < count; i++) \
	memcpy(to + i * to_stride, from + i * from_stride, size)
	/* A constant size makes each copy one load and one store. */
	if (unit == 1)
		COPY_UNITS(1);
	else if (unit == 2)
		COPY_UNITS(2);
	else if (unit == 4)
		COPY_UNITS(4);
	else if (unit == 8)
		COPY_UNITS(8);
	else
		COPY_UNITS(unit);
#undef COPY_UNITS
	skip_even(&runs->to, unit, count);
	skip_even(&runs->from, unit, count);
	runs->left -= count * unit;
	return count;
}

void ferry_extent_copy(struct ferry_extent to, struct ferry_extent from, size_t offset,
		       size_t bytes, bool streaming)
{
	struct ferry_runs runs;
	size_t copied = 0;

	ferry_runs_begin(&runs, to, from, offset, bytes);
	while (runs.left) {
		size_t unit = MIN(run_bytes_of(&runs.to), run_bytes_of(&runs.from));
		size_t even = unit <= TINY_RUN_BYTES ? copy_even(&runs, unit) : 0, length;
		uintptr_t to_at, from_at;

		copied += even ?: 1;
		if (even)
			continue;
		length = ferry_runs_next(&runs, SIZE_MAX, &to_at, &from_at);
		/* The CPU foresees only the rest of a run. */
		for (size_t at = 0; at < MIN(runs.from.left, PREFETCH_BYTES); at += CACHE_LINE)
			__builtin_prefetch((const char *)runs.from.at + at);
		if (streaming && length >= STREAMING_RUN_BYTES)
			ferry_stream_copy((char *)to_at, (const char *)from_at, length);
		else
			memcpy((char *)to_at, (const char *)from_at, length);
	}
	ferry_count(FERRY_COUNTER_RUNS_COPIED, copied);
}

size_t ferry_extent_list(struct ferry_extent extent, size_t offset, size_t *bytes,
			 struct iovec *parts, size_t most)
{
	struct ferry_runs runs;
	uintptr_t unused, at;
	size_t count;

	ferry_runs_begin(&runs, (struct ferry_extent){ 0 }, extent, offset, *bytes);
	for (count = 0; count < most && runs.left; count++) {
		parts[count].iov_len = ferry_runs_next(&runs, SIZE_MAX, &unused, &at);
		parts[count].iov_base = (void *)at;
	}
	*bytes -= runs.left;
	return count;
}
