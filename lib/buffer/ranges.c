// SPDX-License-Identifier: MIT
/* Bundles whose members are ranges of another's bytes. */
#include <inttypes.h>

#include "buffer/bundle.h"

enum ferry_code ferry_bundle_check_dense(const struct ferry_bundle *bundle,
					 struct ferry_status *why)
{
	for (uint32_t i = 0; bundle->whole->layout_count && i < bundle->count; i++)
		if (bundle->members[i].tensor.strides)
			return ferry_fail_at_member(bundle, i,
						    ferry_fail(why, FERRY_INVALID_ARGUMENT,
							       "it is not row-major without gaps"),
						    why);
	return FERRY_OK;
}

/* The segment that holds a range which has bytes, or NULL. */
static const struct ferry_data_segment *find(const struct ferry_bundle *parent,
					     struct ferry_byte_range range)
{
	const struct ferry_arrangement *whole = parent->whole;
	const struct ferry_data_segment *segment;

	if (range.offset >= whole->bytes)
		return NULL;
	segment = ferry_data_segment_find(whole->segments, whole->count, range.offset);
	return range.bytes <= ferry_data_segment_end(segment) - range.offset ? segment : NULL;
}

static enum ferry_code refuse(const struct ferry_bundle *parent, size_t index,
			      struct ferry_byte_range range, struct ferry_status *why)
{
	size_t bytes = parent->whole->bytes;
	bool is_inside = range.offset <= bytes && range.bytes <= bytes - range.offset;

	return ferry_fail(why, FERRY_OUT_OF_RANGE,
			  "range %zu, of %" PRIu64 " bytes at %" PRIu64 ", %s %zu bytes", index,
			  range.bytes, range.offset,
			  is_inside ? "goes from one member into the next of the" :
				      "lies outside the",
			  bytes);
}

enum ferry_code ferry_bundle_of_ranges(struct ferry_bundle *parent,
				       const struct ferry_byte_range *ranges, size_t count,
				       struct ferry_bundle **made, struct ferry_status *why)
{
	struct ferry_member_view *views = malloc((count + 1) * sizeof(*views));
	enum ferry_code code = views ? FERRY_OK : ferry_fail_no_memory(why, "a list of ranges");

	for (size_t i = 0; !code && i < count; i++) {
		const struct ferry_data_segment *segment =
			ranges[i].bytes ? find(parent, ranges[i]) : NULL;

		views[i] = (struct ferry_member_view){ { .dtype = { FERRY_DTYPE_UINT, 8, 1 },
							 1,
							 (const int64_t *)&ranges[i].bytes } };
		if (segment) {
			views[i].tensor.data = segment->data + (ranges[i].offset - segment->start);
			views[i].tensor.device = segment->device;
			views[i].member = segment->member;
		} else if (ranges[i].bytes || ranges[i].offset > parent->whole->bytes) {
			code = refuse(parent, i, ranges[i], why);
		}
	}
	code = code ?: ferry_bundle_of_views(parent, views, count, made, why);
	free(views);
	return code;
}
