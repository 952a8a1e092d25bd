// SPDX-License-Identifier: MIT
/* A bundle's life, and its members' names and ties. */
#include "buffer/bundle.h"

#include <string.h>

#include "base/options.h"
#include "base/tensor.h"
#include "engine/engine.h"

#define MEMBER_WEIGHT 64
#define SHOWN_NAME_BYTES 120

static enum ferry_code fail_at(const char *name, size_t index, enum ferry_code code,
			       struct ferry_status *why)
{
	int shown = name ? strnlen(name, SHOWN_NAME_BYTES) : 0;

	while (shown && (name[shown] & 0xc0) == 0x80)
		shown--;
	if (name)
		ferry_status_prefix(why, "member \"%.*s%s\"", shown, name,
				    name[shown] ? "..." : "");
	else
		ferry_status_prefix(why, "member %zu", index);
	return code;
}

enum ferry_code ferry_fail_at_member(const struct ferry_bundle *bundle, uint32_t index,
				     enum ferry_code code, struct ferry_status *why)
{
	return code ? fail_at(bundle->members[index].name, index, code, why) : FERRY_OK;
}

enum ferry_code ferry_bundle_check_member(const struct ferry_bundle *bundle, uint32_t index,
					  struct ferry_status *why)
{
	uint32_t origin = bundle->facts[index].origin;

	if (origin == FERRY_NO_MEMBER || bundle->options.intact(bundle->options.context, origin))
		return FERRY_OK;
	ferry_fail(why, FERRY_FAILED_PRECONDITION, FERRY_STORAGE_MOVED);
	return ferry_fail_at_member(bundle, index, FERRY_FAILED_PRECONDITION, why);
}

static enum ferry_code check(const struct ferry_bundle_member *member, bool has_names,
			     size_t *bytes, struct ferry_status *why)
{
	if (!member->name == has_names)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "either all members have a name, or none has");
	if (has_names &&
	    strnlen(member->name, FERRY_MAX_MEMBER_NAME_LENGTH + 1) > FERRY_MAX_MEMBER_NAME_LENGTH)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "its name is longer than the limit of %d bytes",
				  FERRY_MAX_MEMBER_NAME_LENGTH);
	if (member->flags & ~(uint64_t)(FERRY_MEMBER_CONVERTIBLE | FERRY_MEMBER_OPTIONAL))
		return ferry_fail(why, FERRY_UNIMPLEMENTED, "unknown flags %#llx",
				  (unsigned long long)member->flags);
	if (member->tensor.flags & FERRY_TENSOR_DEAD)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "a member cannot be dead");
	return ferry_tensor_bytes(&member->tensor, bytes, why) ?:
		       ferry_device_check(member->tensor.device, why);
}

static bool has_strides(const struct ferry_tensor *tensor, size_t bytes)
{
	return tensor->strides && bytes && !ferry_tensor_is_dense(tensor);
}

static bool have_one_layout(const struct ferry_tensor *a, const struct ferry_tensor *b)
{
	if (!ferry_tensor_same_form(a, b) || !a->strides != !b->strides)
		return false;
	return !a->strides || !memcmp(a->strides, b->strides, a->rank * sizeof(*a->strides));
}

/* Checks the members, and counts what their copies take. */
static enum ferry_code weigh(struct ferry_bundle *bundle, const struct ferry_bundle_member *members,
			     size_t *numbers, size_t *text_bytes, struct ferry_status *why)
{
	*numbers = 0;
	*text_bytes = MIN(bundle->options.metadata_bytes, FERRY_MAX_DESCRIPTION_BYTES + 1);
	for (uint32_t i = 0; i < bundle->count; i++) {
		const struct ferry_tensor *tensor = &members[i].tensor;
		size_t bytes = 0;
		enum ferry_code code = check(&members[i], bundle->has_names, &bytes, why);

		if (code)
			return fail_at(members[i].name, i, code, why);
		bundle->facts[i] = (struct ferry_member_facts){ bytes, .tie = i, .origin = i };
		*numbers += (size_t)tensor->rank << has_strides(tensor, bytes);
		*text_bytes += bundle->has_names ? strlen(members[i].name) + 1 : 0;
	}
	bundle->weight =
		(size_t)bundle->count * MEMBER_WEIGHT + *numbers * sizeof(int64_t) + *text_bytes;
	if (bundle->weight <= FERRY_MAX_DESCRIPTION_BYTES)
		return FERRY_OK;
	return ferry_fail(
		why, FERRY_INVALID_ARGUMENT,
		"the bundle's names, shapes and metadata take more than the limit of %u bytes",
		FERRY_MAX_DESCRIPTION_BYTES);
}

static const int64_t *copy_numbers(int64_t **to, const int64_t *from, uint32_t count)
{
	*to += count;
	return count ? memcpy(*to - count, from, count * sizeof(*from)) : *to;
}

static enum ferry_code copy_members(struct ferry_bundle *bundle,
				    const struct ferry_bundle_member *members,
				    struct ferry_status *why)
{
	struct ferry_bundle_options *options = &bundle->options;
	size_t number_count, text_bytes;
	enum ferry_code code = weigh(bundle, members, &number_count, &text_bytes, why);
	int64_t *numbers;
	char *text;

	if (code)
		return code;
	bundle->members = malloc(bundle->count * sizeof(*members) +
				 number_count * sizeof(*numbers) + text_bytes + 1);
	if (!bundle->members)
		return ferry_fail_no_memory(why, "a bundle");
	numbers = (int64_t *)(bundle->members + bundle->count);
	text = (char *)(numbers + number_count);
	options->metadata = options->metadata_bytes ?
				    memcpy(text, options->metadata, options->metadata_bytes) :
				    NULL;
	text += options->metadata_bytes;
	for (uint32_t i = 0; i < bundle->count; i++) {
		struct ferry_bundle_member *member = &bundle->members[i];
		struct ferry_tensor *tensor = &member->tensor;

		*member = members[i];
		tensor->shape = copy_numbers(&numbers, tensor->shape, tensor->rank);
		tensor->strides = has_strides(tensor, bundle->facts[i].bytes) ?
					  copy_numbers(&numbers, tensor->strides, tensor->rank) :
					  NULL;
		if (ferry_device_is_host(tensor->device))
			tensor->device.ordinal = 0;
		if (bundle->has_names) {
			member->name = text;
			text = stpcpy(text, members[i].name) + 1;
		}
		bundle->facts[i].like_previous = i && have_one_layout(tensor, &member[-1].tensor);
	}
	return FERRY_OK;
}

/* NOLINTBEGIN(clang-analyzer-unix.Malloc): the analyser does not follow atomic counts. */
enum ferry_code ferry_bundle_new(const struct ferry_bundle_member *members, size_t count,
				 const struct ferry_bundle_options *options,
				 struct ferry_bundle **made, struct ferry_status *why)
{
	struct ferry_bundle *bundle;
	enum ferry_code code;

	if (count > FERRY_MAX_MEMBERS)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "the bundle has %zu members, and the limit is %u", count,
				  FERRY_MAX_MEMBERS);
	bundle = malloc(sizeof(*bundle));
	if (!bundle)
		return ferry_fail_no_memory(why, "a bundle");
	*bundle = (struct ferry_bundle){ 1,
					 1,
					 ferry_region_new_id(),
					 count,
					 .has_names = count && members->name,
					 .facts = calloc(count + 1, sizeof(*bundle->facts)),
					 .options = *options,
					 .lock = PTHREAD_MUTEX_INITIALIZER };
	code = bundle->facts ? copy_members(bundle, members, why) :
			       ferry_fail_no_memory(why, "a bundle");
	if (code)
		ferry_bundle_release(bundle);
	else
		*made = bundle;
	return code;
}

static uint32_t *slot_of_name(const struct ferry_bundle *bundle, const char *name)
{
	return ferry_slots_find(&bundle->by_name, ferry_hash_bytes(name, strlen(name), 0), other,
				!strcmp(bundle->members[other].name, name));
}

uint32_t ferry_bundle_find(const struct ferry_bundle *bundle, const char *name)
{
	return bundle->has_names ? *slot_of_name(bundle, name) - 1 : FERRY_NO_MEMBER;
}

enum ferry_code ferry_bundle_index_names(struct ferry_bundle *bundle, struct ferry_status *why)
{
	if (!bundle->has_names)
		return FERRY_OK;
	if (!ferry_slots_init(&bundle->by_name, bundle->count))
		return ferry_fail_no_memory(why, "a bundle's names");
	for (uint32_t i = 0; i < bundle->count; i++) {
		uint32_t *slot = slot_of_name(bundle, bundle->members[i].name);

		if (*slot)
			return ferry_fail_at_member(bundle, i,
						    ferry_fail(why, FERRY_INVALID_ARGUMENT,
							       "two members have this name"),
						    why);
		*slot = i + 1;
	}
	return FERRY_OK;
}

static uint64_t hash_view(const struct ferry_tensor *tensor)
{
	size_t size = tensor->rank * sizeof(int64_t);
	uint64_t hash = ferry_hash_bytes(tensor->shape, size, (uintptr_t)tensor->data);

	return tensor->strides ? ferry_hash_bytes(tensor->strides, size, hash) : hash;
}

static bool is_same_view(const struct ferry_tensor *a, const struct ferry_tensor *b)
{
	return a->data == b->data && ferry_device_equals(a->device, b->device) &&
	       have_one_layout(a, b);
}

static enum ferry_code find_ties(struct ferry_bundle *bundle, struct ferry_status *why)
{
	struct ferry_slots views;

	if (!ferry_slots_init(&views, bundle->count))
		return ferry_fail_no_memory(why, "a bundle's ties");
	for (uint32_t i = 0; i < bundle->count; i++) {
		const struct ferry_tensor *tensor = &bundle->members[i].tensor;
		uint32_t *slot;

		if (!bundle->facts[i].bytes)
			continue;
		slot = ferry_slots_find(&views, hash_view(tensor), other,
					is_same_view(&bundle->members[other].tensor, tensor));
		bundle->has_ties |= *slot != 0;
		*slot = *slot ?: i + 1;
		bundle->facts[i].tie = *slot - 1;
	}
	free(views.slots);
	return FERRY_OK;
}

enum ferry_code ferry_bundle_create(const struct ferry_bundle_member *members, size_t count,
				    const struct ferry_bundle_options *given,
				    struct ferry_bundle **created, struct ferry_status *why)
{
	struct ferry_bundle *bundle = NULL;
	struct ferry_bundle_options options;
	enum ferry_code code =
		ferry_options_read(&options, sizeof(options), given, "ferry_bundle_options", why);

	if (!code &&
	    (!created || (count && !members) || (options.metadata_bytes && !options.metadata)))
		code = ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "the members, the metadata or the bundle's place is NULL");
	if (!code && options.flags & ~(uint64_t)(FERRY_BUNDLE_ONE_USE | FERRY_BUNDLE_DIVERTIBLE))
		code = ferry_fail(why, FERRY_UNIMPLEMENTED, "unknown flags %#llx",
				  (unsigned long long)options.flags);
	code = code ?: ferry_bundle_new(members, count, &options, &bundle, why);
	code = code ?: ferry_bundle_index_names(bundle, why);
	code = code ?: find_ties(bundle, why);
	code = code ?: ferry_bundle_locate(bundle, why);
	if (code)
		ferry_bundle_release(bundle);
	else
		*created = bundle;
	return ferry_while(code, why, "making a bundle");
}
/* NOLINTEND(clang-analyzer-unix.Malloc) */

const struct ferry_bundle_member *ferry_bundle_members(const struct ferry_bundle *bundle,
						       size_t *count)
{
	*count = bundle->count;
	return bundle->members;
}

void ferry_bundle_forget(struct ferry_bundle *bundle)
{
	if (!--bundle->references)
		free(bundle);
}

static void end(void *argument, size_t unused)
{
	struct ferry_bundle *bundle = argument;

	for (uint32_t i = 0; bundle->keeps_regions && i < bundle->area_count; i++)
		ferry_region_put(bundle->kept[i]);
	free(bundle->members);
	free(bundle->facts);
	free(bundle->whole);
	free(bundle->by_name.slots);
	free(bundle->areas);
	free(bundle->remote_areas);
	free(bundle->kept);
	free(bundle->parent_areas);
	free(bundle->reach);
	ferry_bundle_forget(bundle);
}

/* NOLINTNEXTLINE(misc-no-recursion): neither a parent nor a bound bundle has a parent. */
void ferry_bundle_dispose(struct ferry_bundle *bundle, struct ferry_engine *engine)
{
	if (!bundle || --bundle->users)
		return;
	ferry_bundle_dispose(bundle->parent, engine);
	ferry_bundle_dispose(bundle->last_bound, engine);
	if (engine && bundle->keeps_regions)
		ferry_dispose(engine, end, bundle, 0);
	else
		end(bundle, 0);
}

void ferry_bundle_release(struct ferry_bundle *bundle)
{
	ferry_bundle_dispose(bundle, NULL);
}
