// SPDX-License-Identifier: MIT
/* Checking which version a fetch asks for, and which part of it. */
#include <inttypes.h>

#include "base/options.h"
#include "publish/fetch.h"

static enum ferry_code check_selection(const struct ferry_selection *selection,
				       struct ferry_status *why)
{
	if (selection->flags & ~(FERRY_SELECT_WAIT | FERRY_SELECT_OR_NEWER | FERRY_SELECT_BLOCKS))
		return ferry_fail(why, FERRY_UNIMPLEMENTED, "unknown selection flags %#x",
				  selection->flags);
	if (selection->rank > FERRY_MAX_RANK)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "the slice has %u dimensions, and the limit is %d",
				  selection->rank, FERRY_MAX_RANK);
	if (selection->rank && (!selection->start || !selection->length))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "the slice has rank %u, and no start or no length",
				  selection->rank);
	for (uint32_t i = 0; i < selection->rank; i++)
		if (selection->start[i] < 0 || selection->length[i] < -1)
			return ferry_fail(why, FERRY_INVALID_ARGUMENT,
					  "the slice takes %" PRId64 " from %" PRId64
					  " in dimension %u",
					  selection->length[i], selection->start[i], i);
	return FERRY_OK;
}

static enum ferry_code read_positions(struct ferry_fetch *fetch,
				      const struct ferry_selection *selection,
				      struct ferry_status *why)
{
	size_t count = selection->positions ? selection->block_count : 0;

	if (selection->first_block < 0 ||
	    selection->block_count < (selection->positions ? 0 : -1) ||
	    selection->block_count > FERRY_MAX_BLOCKS || selection->axis >= FERRY_MAX_RANK)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "it takes %" PRId64 " blocks from position %" PRId64
				  " on axis %zu, and the limit is %u blocks",
				  selection->block_count, selection->first_block, selection->axis,
				  FERRY_MAX_BLOCKS);
	fetch->parcel_bytes = count * sizeof(uint32_t);
	if (!ferry_bytes_fit(&fetch->parcel, fetch->parcel_bytes))
		return ferry_fail_no_memory(why, "a list of blocks");
	for (size_t i = 0; i < count; i++) {
		if ((uint64_t)selection->positions[i] >= FERRY_MAX_POOL_BLOCKS)
			return ferry_fail(why, FERRY_INVALID_ARGUMENT,
					  "positions[%zu] is %" PRId64 ", which no list has", i,
					  selection->positions[i]);
		((uint32_t *)fetch->parcel.data)[i] = selection->positions[i];
	}
	return FERRY_OK;
}

enum ferry_code ferry_fetch_select(struct ferry_fetch *fetch, const struct ferry_selection *given,
				   struct ferry_status *why)
{
	struct ferry_selection selection;
	enum ferry_code code =
		ferry_options_read(&selection, sizeof(selection), given, "ferry_selection", why) ?:
			check_selection(&selection, why);

	if (code)
		return code;
	fetch->wanted = (struct ferry_wire_fetch){ selection.version, selection.flags };
	fetch->parcel_bytes = 0;
	fetch->slice.rank = selection.rank;
	for (uint32_t i = 0; i < selection.rank; i++)
		fetch->slice.ranges[i] =
			(struct ferry_range){ selection.start[i], selection.length[i] };
	if (!(selection.flags & FERRY_SELECT_BLOCKS))
		return FERRY_OK;
	fetch->wanted.first_block = selection.first_block;
	fetch->wanted.block_count = selection.block_count;
	fetch->wanted.axis = selection.axis;
	fetch->wanted.is_listed = !!selection.positions;
	return read_positions(fetch, &selection, why);
}
