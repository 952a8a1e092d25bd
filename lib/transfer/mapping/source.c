// SPDX-License-Identifier: MIT
#include "transfer/mapping/source.h"

bool ferry_mapped_source_begin(struct ferry_mapped_source *source)
{
	uint32_t count = source->remote.count;

	if (count == 1) {
		source->segments = &source->only_segment;
		source->imports = &source->only_import;
		return true;
	}
	source->segments = malloc(count * (sizeof(*source->segments) + sizeof(void *)));
	if (source->segments)
		source->imports = (void *)(source->segments + count);
	return source->segments;
}

static enum ferry_code import(struct ferry_mapped_source *source, struct ferry_mappings *mappings,
			      uint32_t index, struct ferry_status *why)
{
	source->request.area = source->remote.segments[index].area;
	source->request.region = source->areas[source->request.area].region;
	source->imports[index] = ferry_import_get(mappings, &source->request);
	return source->imports[index] ? FERRY_OK : ferry_fail_no_memory(why, "an import");
}

static enum ferry_code ask_ahead(struct ferry_mapped_source *source,
				 struct ferry_mappings *mappings, unsigned int most_awaited,
				 struct ferry_status *why)
{
	const struct ferry_data_segment *remote = source->remote.segments;
	enum ferry_code code = FERRY_OK;

	while (!code && source->asked < source->remote.count && source->awaited < most_awaited) {
		uint32_t index = source->asked++;

		source->imports[index] = NULL;
		if (index && remote[index].area == remote[index - 1].area)
			continue;
		code = import(source, mappings, index, why);
		source->awaited++;
	}
	return code;
}

/* The next segment's import is mapped. */
static enum ferry_code translate(struct ferry_mapped_source *source, struct ferry_status *why)
{
	const struct ferry_data_segment *remote = &source->remote.segments[source->mapped];
	struct ferry_data_segment *own = &source->segments[source->mapped++];
	const struct ferry_import *import = source->last;
	size_t start = 0;
	enum ferry_code code = ferry_import_locate(
		import, (uintptr_t)remote->data - source->areas[remote->area].base,
		ferry_data_segment_span(remote), &start, why);

	if (!code && import->from_gpu == ferry_device_is_host(remote->device))
		return ferry_fail(why, FERRY_DATA_LOSS,
				  "the peer's memory is not on the device that it names");
	*own = *remote;
	own->data = import->mapping + (code ? 0 : start);
	return code;
}

enum ferry_poll_result ferry_mapped_source_step(struct ferry_mapped_source *source,
						struct ferry_mappings *mappings,
						unsigned int most_awaited, bool *is_refused,
						struct ferry_status *why)
{
	enum ferry_code code = FERRY_OK;

	while (!code && source->mapped < source->remote.count) {
		struct ferry_import *next;

		if (ask_ahead(source, mappings, most_awaited, why))
			return FERRY_POLL_FAILED;
		next = source->imports[source->mapped];
		if (!next || next->state == FERRY_IMPORT_MAPPED) {
			source->last = next ?: source->last;
			source->awaited -= !!next;
			code = translate(source, why);
		} else if (next->state == FERRY_IMPORT_ASK_AGAIN) {
			ferry_import_put(next);
			code = import(source, mappings, source->mapped, why);
		} else if (next->state == FERRY_IMPORT_FAILED) {
			*is_refused = true;
			code = ferry_cause_tell(next->failure, why);
		} else {
			return FERRY_POLL_IDLE;
		}
	}
	return code ? FERRY_POLL_FAILED : FERRY_POLL_DONE;
}

void ferry_mapped_source_release(struct ferry_mapped_source *source)
{
	if (!source->segments)
		return;
	for (uint32_t i = 0; i < source->asked; i++)
		ferry_import_put(source->imports[i]);
	if (source->segments != &source->only_segment)
		free(source->segments);
	*source = (struct ferry_mapped_source){ 0 };
}
