/* SPDX-License-Identifier: MIT */
/* What a fetch takes of a publication: all, a member, a slice, some of its blocks, ranges, or what a query asks. */
#ifndef FERRY_PUBLISH_OFFERED_H
#define FERRY_PUBLISH_OFFERED_H

#include "publish/serve.h"

struct ferry_offered {
	struct ferry_bundle *bundle; /* the caller's to release; NULL for a tensor */
	const struct ferry_tensor *whole; /* that is sliced */
	struct ferry_view view;
	struct ferry_layout_store *picked; /* the caller's to put; NULL without blocks */
};

/* The area that holds what a fetch of a tensor takes. */
static inline struct ferry_area *ferry_served_area(const struct ferry_served_fetch *served)
{
	struct ferry_data *data = &served->publication->op.data;

	return data->members ?
		       &data->members
				->areas[data->members->view.bundle->facts[served->member].area] :
		       &data->area;
}

enum ferry_code ferry_offered_select(const struct ferry_served_fetch *served,
				     struct ferry_offered *offered, struct ferry_status *why);

#endif
