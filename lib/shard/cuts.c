// SPDX-License-Identifier: MIT
#include "shard/cuts.h"

#include "base/status.h"
#include "copy/checksum.h"
#include "publish/slice.h"
#include "shard/requests.h"

enum ferry_code ferry_cuts_add(struct ferry_cuts *cuts, const struct ferry_part *part,
			       struct ferry_box box, struct ferry_status *why)
{
	const struct ferry_tensor *member = &cuts->bundle->members[part->member].tensor;
	struct ferry_slice slice;
	struct ferry_view view;
	enum ferry_code code;

	slice.rank = member->rank;
	for (uint32_t i = 0; i < slice.rank; i++)
		slice.ranges[i] =
			(struct ferry_range){ box.offset[i] - part->box.offset[i], box.shape[i] };
	code = ferry_slice_view(member, &slice, &view, why);
	if (code)
		return code;
	ferry_put(&cuts->numbers, view.shape, slice.rank * sizeof(int64_t));
	ferry_put(&cuts->numbers, view.strides, slice.rank * sizeof(int64_t));
	ferry_put(&cuts->views, &(struct ferry_member_view){ view.tensor, part->member },
		  sizeof(struct ferry_member_view));
	ferry_put_word(&cuts->seeds, ferry_cut_seed(part->tensor, slice.rank, box));
	cuts->count++;
	if (cuts->numbers.lacks_memory || cuts->views.lacks_memory || cuts->seeds.lacks_memory)
		return ferry_fail_no_memory(why, "a list of shards");
	return FERRY_OK;
}

/* The numbers move while the list grows, so the views are given theirs only now. */
static const struct ferry_member_view *finish(struct ferry_cuts *cuts)
{
	struct ferry_member_view *views = cuts->views.bytes.data;
	const int64_t *numbers = cuts->numbers.bytes.data;

	for (size_t i = 0; i < cuts->count; i++) {
		struct ferry_tensor *tensor = &views[i].tensor;

		tensor->shape = numbers;
		tensor->strides = tensor->strides ? numbers + tensor->rank : NULL;
		numbers += 2 * tensor->rank;
	}
	return views;
}

enum ferry_code ferry_cuts_bundle(struct ferry_cuts *cuts, struct ferry_bundle **made,
				  struct ferry_status *why)
{
	enum ferry_code code =
		ferry_bundle_of_views(cuts->bundle, finish(cuts), cuts->count, made, why);

	/* Cuts do not meet, so this holds if it does for their parent. */
	if (!code)
		(*made)->is_disjoint = true;
	ferry_cuts_clear(cuts);
	return code;
}

enum ferry_code ferry_cuts_checksum(struct ferry_cuts *cuts, uint64_t *sum,
				    struct ferry_status *why)
{
	const struct ferry_member_view *views = finish(cuts);
	const uint64_t *seeds = cuts->seeds.bytes.data;
	struct ferry_checksum checksum = { 0 };
	enum ferry_code code = FERRY_OK;

	for (size_t i = 0; !code && i < cuts->count; i++) {
		if (cuts->bundle->options.intact)
			code = ferry_bundle_check_member(cuts->bundle, views[i].member, why);
		code = code ?: ferry_checksum_add(&checksum, &views[i].tensor, seeds[i], why);
	}
	code = ferry_checksum_end(&checksum, sum, code ? NULL : why) ?: code;
	ferry_cuts_clear(cuts);
	return code;
}

void ferry_cuts_clear(struct ferry_cuts *cuts)
{
	ferry_writer_free(&cuts->views);
	ferry_writer_free(&cuts->seeds);
	ferry_writer_free(&cuts->numbers);
	cuts->count = 0;
}
