// SPDX-License-Identifier: MIT
#include "buffer/data.h"

#include <stdlib.h>

#include "base/runs.h"
#include "base/tensor.h"
#include "exec/interop.h"

/* A smaller tensor gains too little from a GPU's reaching it to pay for asking CUDA. */
#define ASK_IF_PINNED_BYTES (256 * KIB)

size_t ferry_data_bytes_on(const struct ferry_data *data, bool gpus)
{
	if (data->members)
		return data->members->arrangement->bytes_on[gpus];
	return ferry_data_on_host(data) == gpus ? 0 : data->bytes;
}

size_t ferry_data_runs_on(const struct ferry_data *data, bool gpus)
{
	if (data->members)
		return data->members->arrangement->runs_on[gpus];
	return data->only.layout ? data->only.layout->merged_runs : 1;
}

__out_of_line enum ferry_code ferry_data_ask_intact(const struct ferry_data *data, size_t offset,
						    size_t bytes, struct ferry_status *why)
{
	const struct ferry_bundle *bundle = data->members ? data->members->view.bundle : NULL;
	enum ferry_code code = FERRY_OK;
	struct ferry_extent range;

	if (data->intact && !data->intact(data->context))
		return ferry_fail(why, FERRY_FAILED_PRECONDITION, FERRY_STORAGE_MOVED);
	if (!bundle || !bundle->options.intact || !bytes || !ferry_data_segments(data).count)
		return FERRY_OK;
	range = ferry_data_within(data, offset, bytes);
	for (uint32_t i = 0; !code && i < range.count; i++)
		code = ferry_bundle_check_member(bundle, range.segments[i].member, why);
	return code;
}

enum ferry_code ferry_data_set_bundle(struct ferry_data *data, struct ferry_bundle *bundle,
				      const struct ferry_picks *picks, struct ferry_status *why)
{
	struct ferry_members *members =
		malloc(sizeof(*members) + bundle->area_count * sizeof(*members->areas));
	enum ferry_code code;

	if (!members)
		return ferry_fail_no_memory(why, "a bundle's areas");
	*members = (struct ferry_members){ { bundle, picks ? picks->axis : FERRY_NO_AXIS,
					     picks ? picks->count : 0 },
					   bundle->whole };
	code = picks ? ferry_bundle_arrange(bundle, picks, &members->arrangement, why) : FERRY_OK;
	if (code) {
		free(members);
		return code;
	}
	memcpy(members->areas, bundle->areas, bundle->area_count * sizeof(*members->areas));
	ferry_bundle_get(bundle);
	data->members = members;
	data->only = (struct ferry_data_segment){ .device = members->arrangement->device };
	data->bytes = members->arrangement->bytes;
	data->movable = data->intact || bundle->options.intact;
	return FERRY_OK;
}

void ferry_members_free(struct ferry_members *members, struct ferry_engine *engine)
{
	if (!members)
		return;
	if (members->view.axis != FERRY_NO_AXIS)
		free(members->arrangement);
	ferry_bundle_dispose(members->view.bundle, engine);
	free(members);
}

/* Posting a small tensor does not need this, so it is left until a region is looked for. */
static void measure_only_area(struct ferry_data *data)
{
	data->area.data = data->only.data;
	data->area.bytes = ferry_data_segment_span(&data->only);
	data->area.device = data->only.device;
}

/* The bundle that keeps its regions. */
static struct ferry_bundle *keeper_of(const struct ferry_data *data)
{
	return data->members->view.bundle->parent ?: data->members->view.bundle;
}

/* An area's index in that. */
static uint32_t kept_index(const struct ferry_data *data, const struct ferry_area *area)
{
	const uint32_t *parent_areas = data->members->view.bundle->parent_areas;
	uint32_t index = area - data->members->areas;

	return parent_areas ? parent_areas[index] : index;
}

static _Atomic(struct ferry_region *) *kept_region(const struct ferry_data *data,
						   const struct ferry_area *area)
{
	return &keeper_of(data)->kept[kept_index(data, area)];
}

size_t ferry_data_lasting_bytes(const struct ferry_data *data)
{
	return data->members && !(keeper_of(data)->options.flags & FERRY_BUNDLE_ONE_USE) ?
		       keeper_of(data)->whole->bytes :
		       0;
}

void ferry_area_share_region(struct ferry_area *area, const struct ferry_area *from)
{
	if (from->region && ferry_region_try_hold(from->region))
		area->region = from->region;
}

void ferry_data_share_regions(struct ferry_data *data, const struct ferry_data *from)
{
	bool is_same = data->members->view.bundle == from->members->view.bundle;
	struct ferry_area *area;

	ferry_data_for_each_area(area, data) {
		uint32_t index = is_same ? area - data->members->areas : kept_index(data, area);

		ferry_area_share_region(area, &from->members->areas[index]);
	}
	data->pinned = from->pinned;
	data->pinned_by = from->pinned_by;
}

/* Returns whether the area has a region now. */
static bool hold_if_kept(const struct ferry_data *data, struct ferry_area *area)
{
	struct ferry_region *kept =
		data->members && !area->region ? *kept_region(data, area) : NULL;

	if (kept && ferry_region_try_hold(kept))
		area->region = kept;
	return area->region;
}

void ferry_data_keep_region(const struct ferry_data *data, const struct ferry_area *area)
{
	struct ferry_region *none = NULL;

	if (!ferry_data_lasting_bytes(data) || !ferry_region_try_hold(area->region))
		return;
	keeper_of(data)->keeps_regions = true;
	if (!atomic_compare_exchange_strong(kept_region(data, area), &none, area->region))
		ferry_region_put(area->region);
}

static enum ferry_code hold_area(const struct ferry_data *data, struct ferry_area *area,
				 bool destination, struct ferry_status *why)
{
	enum ferry_code code = FERRY_OK;

	if (!hold_if_kept(data, area))
		code = ferry_region_get(area->data, area->bytes, area->device, false, &area->region,
					why);
	if (code == FERRY_NOT_FOUND && ferry_device_is_host(area->device))
		return FERRY_OK;
	return code || !destination ? code : ferry_region_check_writable(area->region, why);
}

static enum ferry_code fail_at_area(const struct ferry_data *data, const struct ferry_area *area,
				    enum ferry_code code, struct ferry_status *why)
{
	const struct ferry_data_segment *segment = ferry_data_segments(data).segments;

	if (!data->members)
		return code;
	while (segment->area != area - data->members->areas)
		segment++;
	return ferry_fail_at_member(data->members->view.bundle, segment->member, code, why);
}

static void find_out_if_pinned(struct ferry_data *data)
{
	struct ferry_extent all = ferry_data_segments(data);
	struct ferry_pointer pointer = { 0 };

	data->pinned = false;
	if (ferry_data_bytes_on(data, false) < ASK_IF_PINNED_BYTES && !data->demand)
		return;
	/* By segments, because one area may have allocations that touch. */
	for (const struct ferry_data_segment *it = all.segments; it < all.segments + all.count;
	     it++) {
		if (!ferry_device_is_host(it->device))
			continue;
		if ((uintptr_t)it->data - (uintptr_t)pointer.base >= pointer.bytes &&
		    ferry_pointer_describe(it->data, &pointer, NULL))
			return;
		if (pointer.kind != FERRY_POINTER_PINNED ||
		    !ferry_pointer_holds(&pointer, it->data, ferry_data_segment_span(it)))
			return;
	}
	data->pinned = pointer.kind == FERRY_POINTER_PINNED;
	data->pinned_by = pointer.ordinal;
}

enum ferry_code ferry_data_hold(struct ferry_data *data, bool destination, struct ferry_status *why)
{
	enum ferry_code code = ferry_data_check(data, why);
	struct ferry_area *area;

	if (code || !data->bytes)
		return data->bytes ? code : FERRY_OK;
	measure_only_area(data);
	ferry_data_for_each_area(area, data) {
		code = hold_area(data, area, destination, why);
		if (code)
			return fail_at_area(data, area, code, why);
	}
	find_out_if_pinned(data);
	return FERRY_OK;
}

bool ferry_data_try_hold(struct ferry_data *data)
{
	struct ferry_area *area;
	bool all = true;

	measure_only_area(data);
	ferry_data_for_each_area(area, data)
		all &= hold_if_kept(data, area) ||
		       ferry_region_try_get(area->data, area->bytes, area->device, &area->region);
	return all;
}

static uint32_t held_area_count(const struct ferry_data *data)
{
	return data->members ? data->members->view.bundle->area_count : 1;
}

void ferry_data_release(struct ferry_data *data)
{
	struct ferry_area *area = ferry_data_areas(data);

	data->paths[0] = data->paths[1] = 0;
	for (uint32_t left = held_area_count(data); left; left--, area++) {
		ferry_region_put(area->region);
		area->region = area->registration = NULL;
	}
}

__always_inline bool ferry_data_try_release(struct ferry_data *data)
{
	struct ferry_area *area = ferry_data_areas(data);

	data->paths[0] = data->paths[1] = 0;
	for (uint32_t left = held_area_count(data); left; left--, area++) {
		if (area->region && !ferry_region_try_put(area->region))
			return false;
		area->region = area->registration = NULL;
	}
	return true;
}

void ferry_data_destroy(struct ferry_data *data, struct ferry_engine *engine)
{
	ferry_members_free(data->members, engine);
	ferry_layout_store_put(data->store);
	*data = (struct ferry_data){ 0 };
}

static __out_of_line void copy_segments(const struct ferry_data *data, char *bytes, bool packs)
{
	struct ferry_extent all = ferry_data_segments(data);

	for (const struct ferry_data_segment *it = all.segments; it < all.segments + all.count;
	     it++) {
		const struct ferry_extent own = { NULL, it, 1 }, packed = { bytes + it->start };

		ferry_extent_copy(packs ? packed : own, packs ? own : packed, it->start, it->bytes,
				  false);
	}
}

__always_inline void ferry_data_pack(const struct ferry_data *data, char *bytes)
{
	if (ferry_data_is_contiguous(data))
		ferry_copy_short(bytes, data->only.data, data->bytes);
	else
		copy_segments(data, bytes, true);
}

__always_inline void ferry_data_unpack(const struct ferry_data *data, const char *bytes)
{
	if (ferry_data_is_contiguous(data))
		ferry_copy_short(data->only.data, bytes, data->bytes);
	else
		copy_segments(data, (char *)bytes, false);
}
