// SPDX-License-Identifier: MIT
#include "publish/offered.h"

#include <inttypes.h>

/* The publication's list of blocks, or else one that names every block on the fetch's axis. */
static enum ferry_code find_list(const struct ferry_served_fetch *served,
				 const struct ferry_offered *offered, struct ferry_picks *list,
				 struct ferry_status *why)
{
	const struct ferry_layout_store *store = served->publication->op.data.store;
	enum ferry_code code;

	if (store && store->picks.axis != FERRY_NO_AXIS) {
		*list = store->picks;
		return FERRY_OK;
	}
	*list = (struct ferry_picks){ MIN(served->wanted.axis, FERRY_MAX_RANK),
				      .pool_blocks = UINT64_MAX };
	code = offered->bundle ?
		       ferry_bundle_check_pools(offered->bundle, list->axis, &list->pool_blocks,
						why) :
		       ferry_pool_check(offered->whole, list->axis, &list->pool_blocks, why);
	list->count = offered->bundle && !offered->bundle->count ? 0 : list->pool_blocks;
	return code;
}

static enum ferry_code count_positions(const struct ferry_wire_fetch *wanted, size_t offered,
				       size_t *count, struct ferry_status *why)
{
	uint64_t first = wanted->first_block;

	*count = wanted->block_count == -1 ? offered - first : (size_t)wanted->block_count;
	if (!wanted->is_listed && (first > offered || *count > offered - first))
		return ferry_fail(why, FERRY_OUT_OF_RANGE,
				  "it takes %" PRId64 " blocks from position %" PRId64
				  ", and %zu are offered",
				  wanted->block_count == -1 ? 0 : wanted->block_count,
				  wanted->first_block, offered);
	if (*count > FERRY_MAX_BLOCKS)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "it takes %zu blocks, and the limit is %u", *count,
				  FERRY_MAX_BLOCKS);
	return FERRY_OK;
}

static enum ferry_code pick(const struct ferry_served_fetch *served, struct ferry_offered *offered,
			    struct ferry_status *why)
{
	const struct ferry_wire_fetch all = { .block_count = -1 };
	const struct ferry_wire_fetch *wanted =
		served->wanted.flags & FERRY_SELECT_BLOCKS ? &served->wanted : &all;
	const uint32_t *positions = served->parcel;
	struct ferry_layout_store *store;
	struct ferry_picks list;
	size_t count = 0;
	enum ferry_code code = find_list(served, offered, &list, why) ?:
				       count_positions(wanted, list.count, &count, why);

	if (code)
		return code;
	store = offered->picked = ferry_layout_store_get(count);
	if (!store)
		return ferry_fail_no_memory(why, "a list of blocks");
	for (size_t i = 0; i < count; i++) {
		size_t position = wanted->is_listed ? positions[i] : wanted->first_block + i;

		if (position >= list.count)
			return ferry_fail(why, FERRY_OUT_OF_RANGE,
					  "it takes position %zu, and %zu blocks are offered",
					  position, list.count);
		store->indices[i] = list.indices ? list.indices[position] : position;
	}
	store->picks = (struct ferry_picks){ list.axis,
					     count,
					     list.pool_blocks,
					     store->indices,
					     ferry_indices_count_successors(store->indices, count),
					     true };
	return FERRY_OK;
}

enum ferry_code ferry_offered_select(const struct ferry_served_fetch *served,
				     struct ferry_offered *offered, struct ferry_status *why)
{
	const struct ferry_op *published = &served->publication->op;
	const struct ferry_layout_store *store = published->data.store;
	struct ferry_bundle *bundle = ferry_header_bundle(&published->entry.header);
	bool has_blocks = served->wanted.flags & FERRY_SELECT_BLOCKS ||
			  (store && store->picks.axis != FERRY_NO_AXIS);
	bool is_member = served->member != FERRY_NO_MEMBER;
	enum ferry_code code = FERRY_OK;

	offered->bundle = NULL;
	offered->whole = is_member ? &bundle->members[served->member].tensor :
				     &published->entry.header.tensor;
	offered->picked = NULL;
	if (served->query && served->query->views) {
		offered->bundle = ferry_bundle_get(served->query->views);
		return FERRY_OK;
	}
	if (served->query) {
		offered->whole = &served->query->reply_tensor;
		return ferry_slice_view(offered->whole, &(struct ferry_slice){ 0 }, &offered->view,
					why);
	}
	if (served->read.token.id)
		return ferry_exposure_ranges(served->publication, served->parcel,
					     served->read.range_count, &offered->bundle, why);
	if (bundle && !is_member)
		offered->bundle = ferry_bundle_get(bundle);
	if (served->slice.rank && (offered->bundle || has_blocks))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "%s cannot be sliced",
				  offered->bundle ? "a bundle" : "a list of blocks");
	if (!offered->bundle)
		code = ferry_slice_view(offered->whole, &served->slice, &offered->view, why);
	return code || !has_blocks ? code : pick(served, offered, why);
}
