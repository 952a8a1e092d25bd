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
	const struct ferry_layout_form *form = &layout->form;

	if (dimension == form->axis)
		place = layout->indices[place];
	return place * (size_t)form->dimensions[dimension].stride;
}

/* The row after the last is the first again, so a cursor never leaves its span. */
static void find_row(struct ferry_cursor *cursor)
{
	const struct ferry_layout *layout = cursor->layout;
	uint64_t rest = cursor->row;

	cursor->row_at = layout->origin;
	for (uint32_t i = 1; i < layout->form.rank; i++) {
		uint64_t count = layout->form.dimensions[i].count;

		cursor->row_at += step_of(layout, i, rest % count);
		rest /= count;
	}
}

static inline void find_run(struct ferry_cursor *cursor)
{
	cursor->at = cursor->row_at + step_of(cursor->layout, 0, cursor->column);
	cursor->left = cursor->layout->form.run_bytes;
}

/* @bytes are at most what the run has left. */
static inline void skip(struct ferry_cursor *cursor, size_t bytes)
{
	cursor->at += bytes;
	cursor->left -= bytes;
	if (cursor->left || !cursor->layout)
		return;
	if (++cursor->column == cursor->layout->form.dimensions[0].count) {
		cursor->column = 0;
		cursor->row++;
		find_row(cursor);
	}
	find_run(cursor);
}

static void seek(struct ferry_cursor *cursor, const struct ferry_layout *layout, size_t offset)
{
	uint64_t run;

	*cursor = (struct ferry_cursor){ layout, .left = SIZE_MAX };
	if (!layout)
		return;
	run = offset / layout->form.run_bytes;
	cursor->row = run / layout->form.dimensions[0].count;
	cursor->column = run % layout->form.dimensions[0].count;
	find_row(cursor);
	find_run(cursor);
	skip(cursor, offset % layout->form.run_bytes);
}

void ferry_runs_begin(struct ferry_runs *runs, const struct ferry_layout *to,
		      const struct ferry_layout *from, size_t offset, size_t bytes)
{
	seek(&runs->to, to, offset);
	seek(&runs->from, from, offset);
	runs->left = bytes;
}

size_t ferry_runs_next(struct ferry_runs *runs, size_t most, size_t *to_at, size_t *from_at)
{
	size_t to = runs->to.at, from = runs->from.at, bytes = 0;

	most = MIN(most, runs->left);
	while (bytes < most && runs->to.at == to + bytes && runs->from.at == from + bytes) {
		size_t step = MIN(most - bytes, MIN(runs->to.left, runs->from.left));

		skip(&runs->to, step);
		skip(&runs->from, step);
		bytes += step;
	}
	runs->left -= bytes;
	*to_at = to;
	*from_at = from;
	return bytes;
}

static size_t run_bytes_of(const struct ferry_cursor *cursor)
{
	return cursor->layout ? cursor->layout->form.run_bytes : SIZE_MAX;
}

/* Whether its next units are whole runs, as far apart as its innermost stride says. */
static bool goes_by_runs(const struct ferry_cursor *cursor, size_t unit)
{
	return run_bytes_of(cursor) == unit && cursor->left == unit && cursor->layout->form.axis;
}

/* How many of its next units are evenly spaced, and how far. */
static size_t count_even(const struct ferry_cursor *cursor, size_t unit, ptrdiff_t *stride)
{
	*stride = unit;
	if (!goes_by_runs(cursor, unit))
		return cursor->left / unit;
	*stride = cursor->layout->form.dimensions[0].stride;
	return cursor->layout->form.dimensions[0].count - cursor->column;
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
static size_t copy_even(struct ferry_runs *runs, char *to, const char *from, size_t unit)
{
	/* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): no layout has empty runs. */
	ptrdiff_t to_stride, from_stride, count = runs->left / unit;
	size_t to_count = count_even(&runs->to, unit, &to_stride);
	size_t from_count = count_even(&runs->from, unit, &from_stride);

	count = MIN((size_t)count, MIN(to_count, from_count));
	if (count < 2)
		return 0;
	to += runs->to.at;
	from += runs->from.at;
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

void ferry_runs_copy(struct ferry_runs *runs, char *to, const char *from, bool streaming)
{
	size_t unit = MIN(run_bytes_of(&runs->to), run_bytes_of(&runs->from)), copied = 0;

	while (runs->left) {
		size_t even = unit <= TINY_RUN_BYTES ? copy_even(runs, to, from, unit) : 0;
		size_t to_at, from_at, bytes;

		copied += even ?: 1;
		if (even)
			continue;
		bytes = ferry_runs_next(runs, SIZE_MAX, &to_at, &from_at);
		/* The CPU foresees only the rest of a run. */
		for (size_t at = 0; at < MIN(runs->from.left, PREFETCH_BYTES); at += CACHE_LINE)
			__builtin_prefetch(from + runs->from.at + at);
		if (streaming && bytes >= STREAMING_RUN_BYTES)
			ferry_stream_copy(to + to_at, from + from_at, bytes);
		else
			memcpy(to + to_at, from + from_at, bytes);
	}
	ferry_count(FERRY_COUNTER_RUNS_COPIED, copied);
}

void ferry_layout_copy(char *to, const struct ferry_layout *to_layout, const char *from,
		       const struct ferry_layout *from_layout)
{
	struct ferry_runs runs;

	ferry_runs_begin(&runs, to_layout, from_layout, 0, (to_layout ?: from_layout)->bytes);
	ferry_runs_copy(&runs, to, from, false);
}

size_t ferry_layout_list(const char *data, const struct ferry_layout *layout, size_t offset,
			 size_t *bytes, struct iovec *parts, size_t most)
{
	struct ferry_runs runs;
	size_t count, to_at, from_at;

	ferry_runs_begin(&runs, NULL, layout, offset, *bytes);
	for (count = 0; count < most && runs.left; count++) {
		parts[count].iov_len = ferry_runs_next(&runs, SIZE_MAX, &to_at, &from_at);
		parts[count].iov_base = (char *)data + from_at;
	}
	*bytes -= runs.left;
	return count;
}
