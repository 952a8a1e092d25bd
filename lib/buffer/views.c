// SPDX-License-Identifier: MIT
/* Bundles whose members are views of another's. */
#include "buffer/bundle.h"

/* It has only those of its parent's areas that it uses, each of them whole. */
static enum ferry_code share_areas(struct ferry_bundle *bundle,
				   const struct ferry_member_view *views, struct ferry_status *why)
{
	const struct ferry_bundle *parent = bundle->parent;
	size_t most = MIN(bundle->count, parent->area_count) + 1;
	struct ferry_slots used = { 0 };

	bundle->areas = malloc(most * sizeof(*bundle->areas));
	bundle->parent_areas = malloc(most * sizeof(*bundle->parent_areas));
	if (!bundle->areas || !bundle->parent_areas || !ferry_slots_init(&used, most))
		return ferry_fail_no_memory(why, "a bundle's areas");
	for (uint32_t i = 0; i < bundle->count; i++) {
		const struct ferry_member_facts *whole;
		uint32_t *slot;

		if (!bundle->facts[i].bytes)
			continue;
		whole = &parent->facts[views[i].member];
		slot = ferry_slots_find(&used, ferry_hash_number(whole->area), area,
					bundle->parent_areas[area] == whole->area);
		if (!*slot) {
			bundle->areas[bundle->area_count] = parent->areas[whole->area];
			bundle->parent_areas[bundle->area_count] = whole->area;
			*slot = ++bundle->area_count;
		}
		bundle->facts[i].area = *slot - 1;
		bundle->facts[i].origin = whole->origin;
	}
	free(used.slots);
	return FERRY_OK;
}

enum ferry_code ferry_bundle_of_views(struct ferry_bundle *parent,
				      const struct ferry_member_view *views, size_t count,
				      struct ferry_bundle **made, struct ferry_status *why)
{
	struct ferry_bundle_member *members = malloc((count + 1) * sizeof(*members));
	struct ferry_bundle_options options = parent->options;
	struct ferry_bundle *bundle = NULL;
	enum ferry_code code;

	if (!members)
		return ferry_fail_no_memory(why, "a bundle");
	for (size_t i = 0; i < count; i++)
		members[i] = (struct ferry_bundle_member){ .tensor = views[i].tensor };
	options.metadata_bytes = 0;
	code = ferry_bundle_new(members, count, &options, &bundle, why);
	free(members);
	if (code)
		return code;
	bundle->parent = ferry_bundle_get(parent);
	code = share_areas(bundle, views, why);
	code = code  ?:
		       ferry_bundle_arrange(bundle, &(struct ferry_picks){ FERRY_NO_AXIS },
					    &bundle->whole, why);
	if (code)
		ferry_bundle_release(bundle);
	else
		*made = bundle;
	return code;
}
