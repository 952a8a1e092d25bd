// SPDX-License-Identifier: MIT
/* A bundle as bytes: its head, its areas, each member with its shape, strides and name, and its metadata. */
#include <string.h>

#include "base/tensor.h"
#include "buffer/bundle.h"

/* Far enough from both ends of the address space for any strides that were valid. */
#define HIDDEN_ADDRESS (UINT64_C(1) << 63)

enum {
	HAS_NAME = 1,
	HAS_STRIDES = 2,
	STAYS = 4,
	IS_OPTIONAL = 8,
};

struct head {
	uint32_t count, area_count;
	uint64_t metadata_bytes;
};

struct record {
	uint64_t address;
	struct ferry_dtype dtype;
	int32_t gpu; /* -1 for the host */
	uint32_t area, tie;
	uint16_t name_bytes; /* with the terminator */
	uint8_t rank, flags;
	uint32_t reserved;
};

static void put_member(struct ferry_writer *to, const struct ferry_bundle *bundle, uint32_t index,
		       bool is_placed)
{
	const struct ferry_bundle_member *member = &bundle->members[index];
	const struct ferry_member_facts *facts = &bundle->facts[index];
	const struct ferry_tensor *tensor = &member->tensor;
	size_t shape_bytes = tensor->rank * sizeof(int64_t);
	const struct record record = {
		.address = is_placed ? (uintptr_t)tensor->data : HIDDEN_ADDRESS,
		.dtype = tensor->dtype,
		.gpu = ferry_device_is_host(tensor->device) ? -1 : tensor->device.ordinal,
		.area = is_placed ? facts->area : 0,
		.tie = facts->tie,
		.name_bytes = member->name ? strlen(member->name) + 1 : 0,
		.rank = tensor->rank,
		.flags = (member->name ? HAS_NAME : 0) | (tensor->strides ? HAS_STRIDES : 0) |
			 (facts->stays ? STAYS : 0) |
			 (member->flags & FERRY_MEMBER_OPTIONAL ? IS_OPTIONAL : 0),
	};

	ferry_put(to, &record, sizeof(record));
	ferry_put(to, tensor->shape, shape_bytes);
	ferry_put(to, tensor->strides, tensor->strides ? shape_bytes : 0);
	ferry_put(to, member->name, record.name_bytes);
}

void ferry_bundle_encode(const struct ferry_bundle *bundle, const struct ferry_remote_area *areas,
			 struct ferry_writer *to)
{
	const struct head head = { bundle->count, areas ? bundle->area_count : 0,
				   bundle->options.metadata_bytes };

	ferry_put(to, &head, sizeof(head));
	ferry_put(to, areas, head.area_count * sizeof(*areas));
	for (uint32_t i = 0; i < bundle->count; i++)
		put_member(to, bundle, i, areas);
	ferry_put(to, bundle->options.metadata, head.metadata_bytes);
}

/* NULL if it is malformed. */
static const struct record *take_member(struct ferry_reader *reader,
					struct ferry_bundle_member *member)
{
	const struct record *record = ferry_take(reader, sizeof(*record));
	struct ferry_tensor *tensor = &member->tensor;

	if (!record)
		return NULL;
	*member = (struct ferry_bundle_member){ .flags = record->flags & IS_OPTIONAL ?
								 FERRY_MEMBER_OPTIONAL :
								 0 };
	*tensor = (struct ferry_tensor){ (void *)(uintptr_t)record->address, .dtype = record->dtype,
					 record->rank };
	if (record->gpu >= 0)
		tensor->device = (struct ferry_device){ FERRY_PLATFORM_CUDA, record->gpu };
	tensor->shape = ferry_take(reader, record->rank * sizeof(int64_t));
	if (record->flags & HAS_STRIDES)
		tensor->strides = ferry_take(reader, record->rank * sizeof(int64_t));
	if (record->flags & HAS_NAME)
		member->name = ferry_take(reader, record->name_bytes);
	if (member->name && strnlen(member->name, record->name_bytes) + 1 != record->name_bytes)
		return NULL;
	return reader->has_ended ? NULL : record;
}

static enum ferry_code refuse(struct ferry_status *why)
{
	return ferry_fail(why, FERRY_INVALID_ARGUMENT, "it is malformed");
}

/* The members have been read once, and are sound. */
static enum ferry_code take_facts(struct ferry_bundle *bundle, struct ferry_reader reader,
				  struct ferry_status *why)
{
	for (uint32_t i = 0; i < bundle->count; i++) {
		struct ferry_bundle_member member;
		const struct record *record = take_member(&reader, &member);

		if (!record || record->area >= MAX(bundle->area_count, 1) || record->tie > i ||
		    bundle->facts[record->tie].tie != record->tie ||
		    !ferry_tensor_same_form(&bundle->members[record->tie].tensor, &member.tensor))
			return refuse(why);
		bundle->facts[i].area = record->area;
		bundle->facts[i].tie = record->tie;
		bundle->facts[i].stays = record->flags & STAYS;
	}
	return FERRY_OK;
}

static enum ferry_code take_members(struct ferry_reader *reader, const struct head *head,
				    struct ferry_bundle **bundle, struct ferry_status *why)
{
	struct ferry_bundle_member *members = malloc((head->count + 1) * sizeof(*members));
	struct ferry_bundle_options options = { .metadata_bytes = head->metadata_bytes };
	enum ferry_code code = FERRY_OK;

	if (!members)
		return ferry_fail_no_memory(why, "a bundle");
	for (uint32_t i = 0; !code && i < head->count; i++)
		code = take_member(reader, &members[i]) ? FERRY_OK : refuse(why);
	options.metadata = ferry_take(reader, head->metadata_bytes);
	if (!code && (reader->has_ended || reader->left))
		code = refuse(why);
	code = code ?: ferry_bundle_new(members, head->count, &options, bundle, why);
	free(members);
	return code;
}

static enum ferry_code keep_areas(struct ferry_bundle *bundle, const void *areas, uint32_t count,
				  struct ferry_status *why)
{
	/* One without addresses has a single area that names nothing. */
	bundle->remote_areas = calloc(count + 1, sizeof(*bundle->remote_areas));
	if (!bundle->remote_areas)
		return ferry_fail_no_memory(why, "a bundle");
	memcpy(bundle->remote_areas, areas, count * sizeof(*bundle->remote_areas));
	bundle->area_count = count;
	return FERRY_OK;
}

enum ferry_code ferry_bundle_decode(const void *from, size_t size, struct ferry_bundle **decoded,
				    struct ferry_status *why)
{
	struct ferry_reader reader = { from, size }, records;
	const struct head *head = ferry_take(&reader, sizeof(*head));
	const void *areas =
		head ? ferry_take(&reader, head->area_count * sizeof(struct ferry_remote_area)) :
		       NULL;
	struct ferry_bundle *bundle = NULL;
	enum ferry_code code;

	if (!areas || head->area_count > head->count ||
	    head->count > reader.left / sizeof(struct record))
		return refuse(why);
	records = reader;
	code = take_members(&reader, head, &bundle, why);
	if (code)
		return code;
	code = keep_areas(bundle, areas, head->area_count, why) ?: take_facts(bundle, records, why);
	code = code  ?:
		       ferry_bundle_arrange(bundle, &(struct ferry_picks){ FERRY_NO_AXIS },
					    &bundle->whole, why);
	if (code)
		ferry_bundle_release(bundle);
	else
		*decoded = bundle;
	return code;
}
