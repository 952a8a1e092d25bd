// SPDX-License-Identifier: MIT
/*
 * Whether runs overlap: whether some steps along the dimensions lead to within a run's length of
 * another run. The search takes the longest stride first, and tries only steps that the shorter ones
 * can undo. For any slice or permutation of a dense tensor that leaves a step or two for each
 * dimension. In general the problem is NP-complete, so it has a limit.
 */
#include "base/status.h"
#include "buffer/layout.h"

/* Some tens of milliseconds for one layout. A bundle has many pairs, so each gets far less. */
#define MOST_TRIES (1u << 21)
#define MOST_TRIES_FOR_PAIR (1u << 10)

struct level {
	int64_t distance, most_back, most_forward;
	/* The offsets that the shorter strides and the runs can make up for. */
	__int128 lowest, highest;
};

struct search {
	struct level levels[2 * FERRY_MAX_RANK]; /* the shortest stride first */
	uint32_t count;
	unsigned int tries_left;
};

static void add_level(struct search *search, struct level level)
{
	uint32_t at = search->count++;

	for (; at && search->levels[at - 1].distance > level.distance; at--)
		search->levels[at] = search->levels[at - 1];
	search->levels[at] = level;
}

/* The runs meet if the steps lead to an offset from @lowest to @highest. */
static void bound_levels(struct search *search, __int128 lowest, __int128 highest)
{
	for (struct level *level = search->levels; level < search->levels + search->count;
	     level++) {
		level->lowest = lowest;
		level->highest = highest;
		lowest -= (__int128)level->distance * level->most_forward;
		highest += (__int128)level->distance * level->most_back;
	}
}

static __int128 divide_down(__int128 dividend, int64_t divisor)
{
	return dividend / divisor - (dividend % divisor < 0);
}

/* @count levels are left, and the others have led to @offset. Also true if the tries run out. */
/* NOLINTNEXTLINE(misc-no-recursion): it goes no deeper than the rank. */
static bool meets(struct search *search, uint32_t count, __int128 offset, bool moved)
{
	const struct level *level;
	__int128 first, last;

	if (!count)
		return moved;
	level = &search->levels[count - 1];
	if (!level->distance)
		return true;
	/* Steps and their opposites give the same pair, so the first that is not 0 goes forward. */
	first = moved ? MAX(-divide_down(offset - level->lowest, level->distance),
			    (__int128)-level->most_back) :
			0;
	last = MIN(divide_down(level->highest - offset, level->distance),
		   (__int128)level->most_forward);
	for (__int128 steps = first; steps <= last; steps++)
		if (!--search->tries_left ||
		    meets(search, count - 1, offset + steps * level->distance, moved || steps))
			return true;
	return false;
}

enum ferry_code ferry_layout_check_disjoint(const struct ferry_layout *layout,
					    struct ferry_status *why)
{
	struct search search;

	search.count = 0;
	search.tries_left = MOST_TRIES;
	for (uint32_t i = 0; i < layout->rank; i++) {
		int64_t steps = ferry_layout_places(layout, i) - 1;

		if (steps)
			add_level(&search,
				  (struct level){ ferry_dimension_distance(&layout->dimensions[i]),
						  steps, steps });
	}
	bound_levels(&search, 1 - (__int128)layout->run_bytes, layout->run_bytes - 1);
	if (!meets(&search, search.count, 0, false))
		return FERRY_OK;
	return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the destination's strides %s",
			  search.tries_left ?
				  "make its elements overlap" :
				  "interleave so closely that an overlap cannot be ruled out");
}

/* Steps in one segment count forward, and in the other back. Equal strides share a level. */
static void add_steps(struct search *search, const struct ferry_layout *layout, bool forward)
{
	for (uint32_t i = 0; layout && i < layout->rank; i++) {
		int64_t distance = ferry_dimension_distance(&layout->dimensions[i]);
		int64_t steps = layout->dimensions[i].count - 1;
		struct level *level = search->levels, *end = level + search->count;

		while (level < end && level->distance != distance)
			level++;
		if (level < end)
			*(forward ? &level->most_forward : &level->most_back) += steps;
		else if (distance)
			add_level(search, (struct level){ distance, forward ? 0 : steps,
							  forward ? steps : 0 });
	}
}

static size_t run_bytes_of(const struct ferry_data_segment *segment)
{
	return segment->layout ? segment->layout->run_bytes : segment->bytes;
}

bool ferry_segments_overlap(const struct ferry_data_segment *a, const struct ferry_data_segment *b)
{
	__int128 offset = (__int128)(uintptr_t)a->data - (uintptr_t)b->data;
	struct search search;

	if (offset <= -(__int128)ferry_data_segment_span(a) || offset >= ferry_data_segment_span(b))
		return false;
	search.count = 0;
	search.tries_left = MOST_TRIES_FOR_PAIR;
	add_steps(&search, a->layout, true);
	add_steps(&search, b->layout, false);
	bound_levels(&search, 1 - (__int128)run_bytes_of(a), run_bytes_of(b) - 1);
	return meets(&search, search.count, offset, true) && search.tries_left;
}
