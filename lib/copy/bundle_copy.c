// SPDX-License-Identifier: MIT
/* ferry_bundle_copy(): checking the two ends, and choosing between one kernel and a copy for each member. */
#include <ferry/copy.h>

#include "base/tensor.h"
#include "buffer/bundle.h"
#include "copy/copy.h"
#include "copy/gather_dense.h"
#include "exec/stream.h"
#include "memory/region.h"

static enum ferry_code check_member(const struct ferry_bundle *to, const struct ferry_bundle *from,
				    uint32_t index, struct ferry_status *why)
{
	const struct ferry_tensor *wanted = &to->members[index].tensor,
				  *given = &from->members[index].tensor;
	char given_text[FERRY_TENSOR_TEXT_SIZE], wanted_text[FERRY_TENSOR_TEXT_SIZE];

	if (ferry_tensor_same_form(wanted, given) &&
	    from->facts[to->facts[index].tie].tie == from->facts[index].tie)
		return FERRY_OK;
	if (ferry_tensor_same_form(wanted, given))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "it is tied in the destination, and not in the source");
	return ferry_fail(why, FERRY_INVALID_ARGUMENT, "it is %s, and the destination is %s",
			  ferry_tensor_format(given, given_text, sizeof(given_text)),
			  ferry_tensor_format(wanted, wanted_text, sizeof(wanted_text)));
}

static enum ferry_code check_intact(const struct ferry_bundle *bundle, struct ferry_status *why)
{
	enum ferry_code code = FERRY_OK;

	for (uint32_t i = 0; !code && bundle->options.intact && i < bundle->count; i++)
		code = ferry_bundle_check_member(bundle, i, why);
	return code;
}

static enum ferry_code check(struct ferry_bundle *to, const struct ferry_bundle *from,
			     struct ferry_status *why)
{
	enum ferry_code code = FERRY_OK;

	if (!to || !from || to->count != from->count || to->whole->count != from->whole->count)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "the two do not have the same members");
	for (uint32_t i = 0; !code && i < to->count; i++)
		code = ferry_fail_at_member(from, i, check_member(to, from, i, why), why);
	code = code ?: ferry_bundle_check_dense(to, why);
	code = code ?: ferry_bundle_check_disjoint(to, why);
	code = code ?: check_intact(to, why);
	return code ?: check_intact(from, why);
}

/* A kernel that meets memory which has been unmapped ruins the context. */
static bool is_all_on(const struct ferry_bundle *bundle, struct ferry_device gpu)
{
	for (const struct ferry_area *area = bundle->areas;
	     area < bundle->areas + bundle->area_count; area++) {
		struct ferry_region *region = NULL;

		if (!ferry_device_equals(area->device, gpu) ||
		    ferry_region_get(area->data, area->bytes, gpu, false, &region, NULL))
			return false;
		ferry_region_put(region);
	}
	return true;
}

/* Both lists have room for all segments. Tied members are copied once. */
static uint32_t list_segments(const struct ferry_bundle *to, const struct ferry_bundle *from,
			      struct ferry_data_segment *written, struct ferry_data_segment *read)
{
	uint32_t count = 0;
	size_t start = 0;

	for (uint32_t i = 0; i < to->whole->count; i++) {
		uint32_t member = to->whole->segments[i].member;

		if (to->facts[member].tie != member)
			continue;
		written[count] = to->whole->segments[i];
		read[count] = from->whole->segments[i];
		written[count].start = read[count].start = start;
		start += written[count++].bytes;
	}
	return count;
}

static enum ferry_code copy(const struct ferry_bundle *to, const struct ferry_bundle *from,
			    struct ferry_stream *stream, struct ferry_status *why)
{
	struct ferry_data_segment *written = malloc((2 * (size_t)to->whole->count + 1) *
						    sizeof(*written)),
				  *read;
	struct ferry_device gpu = stream ? ferry_owner(stream)->device : (struct ferry_device){ 0 };
	enum ferry_code code = FERRY_OK;
	uint32_t count;

	if (!written)
		return ferry_fail_no_memory(why, "a bundle's segments");
	read = written + to->whole->count;
	count = list_segments(to, from, written, read);
	if (count > 1 && !ferry_device_is_host(gpu) && is_all_on(to, gpu) && is_all_on(from, gpu))
		code = ferry_stream_live(stream, "a bundle's copy", why) ?:
			       ferry_gather_segments(written, read, count, stream, why);
	else
		for (uint32_t i = 0; !code && i < count; i++)
			code = ferry_fail_at_member(
				from, read[i].member,
				ferry_copy_segment(&written[i], &read[i], stream, why), why);
	free(written);
	return code;
}

enum ferry_code ferry_bundle_copy(struct ferry_bundle *to, struct ferry_bundle *from,
				  struct ferry_stream *stream, struct ferry_status *why)
{
	return ferry_while(check(to, from, why) ?: copy(to, from, stream, why), why,
			   "copying a bundle");
}
