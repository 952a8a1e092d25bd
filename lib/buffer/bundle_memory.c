// SPDX-License-Identifier: MIT
/* Where a bundle's members lie: in which areas, and whether any overlap. */
#include "base/tensor.h"
#include "buffer/bundle.h"

/* Members with gaps can interleave without limit. Past so many pairs, each meets only its neighbours. */
#define MOST_PAIRS (1u << 18)
#define LEAST_NEIGHBOURS 8

/* The areas that have been found so far. */
struct survey {
	struct ferry_bundle *bundle;
	uint64_t *regions; /* each area's id, or 0 */
	struct ferry_slots by_region;
	struct ferry_region *last; /* held; that of the segment before */
};

static bool is_in_last_region(const struct survey *survey, const struct ferry_data_segment *segment)
{
	const struct ferry_region *region = survey->last;

	return region && ferry_device_equals(region->device, segment->device) &&
	       segment->data >= region->base &&
	       segment->data + ferry_data_segment_span(segment) <= region->base + region->bytes;
}

static uint32_t add_area(struct survey *survey, const struct ferry_data_segment *segment)
{
	struct ferry_bundle *bundle = survey->bundle;

	survey->regions[bundle->area_count] = survey->last ? survey->last->id : 0;
	bundle->areas[bundle->area_count] =
		(struct ferry_area){ segment->data, 0, segment->device };
	return bundle->area_count++;
}

/* Of memory that Ferry does not know, only what touches is sure to be mapped in between. */
static uint32_t area_without_region(struct survey *survey, const struct ferry_data_segment *segment)
{
	uint32_t count = survey->bundle->area_count;
	const struct ferry_area *area = survey->bundle->areas + count - !!count;

	if (count && !survey->regions[count - 1] && segment->data <= area->data + area->bytes &&
	    area->data <= segment->data + ferry_data_segment_span(segment))
		return count - 1;
	return add_area(survey, segment);
}

static uint32_t area_of_region(struct survey *survey, const struct ferry_data_segment *segment)
{
	uint64_t id = survey->last->id;
	uint32_t *slot = ferry_slots_find(&survey->by_region, ferry_hash_number(id), area,
					  survey->regions[area] == id);

	*slot = *slot ?: add_area(survey, segment) + 1;
	return *slot - 1;
}

static enum ferry_code place(struct survey *survey, struct ferry_data_segment *segment,
			     struct ferry_status *why)
{
	size_t span = ferry_data_segment_span(segment);
	enum ferry_code code = FERRY_OK;
	struct ferry_area *area;
	char *end;

	if (!is_in_last_region(survey, segment)) {
		ferry_region_put(survey->last);
		survey->last = NULL;
		code = ferry_region_get(segment->data, span, segment->device, false, &survey->last,
					why);
	}
	if (code && !(code == FERRY_NOT_FOUND && ferry_device_is_host(segment->device)))
		return ferry_fail_at_member(survey->bundle, segment->member, code, why);
	segment->area = survey->last ? area_of_region(survey, segment) :
				       area_without_region(survey, segment);
	survey->bundle->facts[segment->member].area = segment->area;
	area = &survey->bundle->areas[segment->area];
	end = MAX(area->data + area->bytes, segment->data + span);
	area->data = MIN(area->data, segment->data);
	area->bytes = end - area->data;
	return FERRY_OK;
}

enum ferry_code ferry_bundle_locate(struct ferry_bundle *bundle, struct ferry_status *why)
{
	enum ferry_code code = ferry_bundle_arrange(bundle, &(struct ferry_picks){ FERRY_NO_AXIS },
						    &bundle->whole, why);
	struct survey survey = { bundle };
	uint32_t count;

	if (code)
		return code;
	count = bundle->whole->count;
	bundle->areas = malloc((count + 1) * sizeof(*bundle->areas));
	bundle->kept = calloc(count + 1, sizeof(*bundle->kept));
	survey.regions = malloc((count + 1) * sizeof(*survey.regions));
	if (!bundle->areas || !bundle->kept || !survey.regions ||
	    !ferry_slots_init(&survey.by_region, count))
		code = ferry_fail_no_memory(why, "a bundle's areas");
	for (uint32_t i = 0; !code && i < count; i++)
		code = place(&survey, &bundle->whole->segments[i], why);
	ferry_region_put(survey.last);
	free(survey.by_region.slots);
	free(survey.regions);
	return code;
}

static int compare_addresses(const void *a, const void *b)
{
	const char *first = ((const struct ferry_data_segment *)a)->data;
	const char *second = ((const struct ferry_data_segment *)b)->data;

	return (first > second) - (first < second);
}

static enum ferry_code refuse_overlap(const struct ferry_bundle *bundle, uint32_t a, uint32_t b,
				      struct ferry_status *why)
{
	const char *other = bundle->members[MIN(a, b)].name;

	if (other)
		ferry_fail(why, FERRY_INVALID_ARGUMENT,
			   "it overlaps member \"%s\" in the destination", other);
	else
		ferry_fail(why, FERRY_INVALID_ARGUMENT, "it overlaps member %u in the destination",
			   MIN(a, b));
	return ferry_fail_at_member(bundle, MAX(a, b), FERRY_INVALID_ARGUMENT, why);
}

/* @sorted go by their addresses, so one without gaps that reaches any later one reaches the next. */
static enum ferry_code check_pairs(const struct ferry_bundle *bundle,
				   const struct ferry_data_segment *sorted, uint32_t count,
				   struct ferry_status *why)
{
	uint32_t neighbours = MAX(MOST_PAIRS / (count ?: 1), LEAST_NEIGHBOURS), first = 0;

	for (uint32_t i = 1; i < count; i++) {
		while (first < i && (i - first > neighbours ||
				     sorted[first].data + ferry_data_segment_span(&sorted[first]) <=
					     sorted[i].data))
			first++;
		for (uint32_t j = first; j < i; j++)
			if (ferry_segments_overlap(&sorted[j], &sorted[i]))
				return refuse_overlap(bundle, sorted[j].member, sorted[i].member,
						      why);
	}
	return FERRY_OK;
}

enum ferry_code ferry_bundle_check_disjoint(struct ferry_bundle *bundle, struct ferry_status *why)
{
	const struct ferry_arrangement *whole = bundle->whole;
	const struct ferry_layout *checked = NULL;
	struct ferry_data_segment *sorted;
	enum ferry_code code = FERRY_OK;
	uint32_t count = 0;

	if (bundle->is_disjoint)
		return FERRY_OK;
	sorted = malloc((whole->count + 1) * sizeof(*sorted));
	if (!sorted)
		return ferry_fail_no_memory(why, "checking a bundle");
	for (const struct ferry_data_segment *segment = whole->segments;
	     !code && segment < whole->segments + whole->count; segment++) {
		if (segment->layout && segment->layout != checked)
			code = ferry_fail_at_member(
				bundle, segment->member,
				ferry_layout_check_disjoint(segment->layout, why), why);
		checked = segment->layout;
		if (bundle->facts[segment->member].tie == segment->member)
			sorted[count++] = *segment;
	}
	qsort(sorted, count, sizeof(*sorted), compare_addresses);
	code = code ?: check_pairs(bundle, sorted, count, why);
	free(sorted);
	bundle->is_disjoint = !code;
	return code;
}
