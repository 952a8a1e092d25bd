// SPDX-License-Identifier: MIT
/* The ranks' reports of their shards, and making one listing of them. */
#include "base/status.h"
#include "base/tensor.h"
#include "shard/listing.h"

#define NONE UINT32_MAX
#define SHARDS_SHOWN 16

/* One member of one rank. */
struct held {
	struct ferry_box box;
	uint32_t rank; /* of the box, for qsort() */
	uint32_t owner, tensor;
};

struct tensor {
	uint32_t first_owner;
	size_t held_count; /* of those that are not empty */
	uint32_t tie; /* the tensor whose memory all of its members have so far; or itself */
};

struct merger {
	uint32_t owner_count, count;
	struct ferry_bundle_member *members;
	struct tensor *tensors;
	uint32_t *pattern_of;
	struct ferry_slots by_name;

	struct held *held;
	size_t held_count;
	struct held **by_tensor;

	struct ferry_writer patterns;
	size_t *pattern_starts; /* and the end of the last */
	uint32_t pattern_count;
	struct ferry_slots by_words;

	/* For checking one pattern. */
	struct ferry_shard *shards;
	uint32_t *owners;
	uint64_t *loads;
};

enum ferry_code ferry_report_write(struct ferry_owner *owner, const struct ferry_bundle *bundle,
				   const struct ferry_shard_place *places, struct ferry_writer *to,
				   struct ferry_status *why)
{
	size_t metadata_bytes = bundle ? bundle->options.metadata_bytes : 0;
	enum ferry_code code;

	owner->digest = 0;
	ferry_put(to, owner, sizeof(*owner));
	ferry_put_word(to, metadata_bytes);
	ferry_put(to, metadata_bytes ? bundle->options.metadata : NULL, metadata_bytes);
	code = ferry_places_write(bundle, places, true, to, why);
	if (code)
		return code;
	owner->digest = ferry_hash_bytes(to->bytes.data, to->size, 0);
	memcpy(to->bytes.data, owner, sizeof(*owner));
	return FERRY_OK;
}

/* Leaves @report at its places. */
static struct ferry_bundle_options take_metadata(struct ferry_reader *report)
{
	struct ferry_bundle_options options = { 0 };

	ferry_take(report, sizeof(struct ferry_owner));
	options.metadata_bytes = ferry_take_word(report);
	options.metadata = ferry_take(report, options.metadata_bytes);
	return options;
}

struct ferry_reader ferry_report_places(struct ferry_reader report)
{
	take_metadata(&report);
	return report;
}

static enum ferry_code refuse_report(uint32_t owner, struct ferry_status *why)
{
	return ferry_fail(why, FERRY_DATA_LOSS, "the report of rank %u is malformed", owner);
}

static enum ferry_code make_room(struct merger *merger, const struct ferry_reader *reports,
				 struct ferry_status *why)
{
	size_t held = 1, most;

	for (uint32_t i = 0; i < merger->owner_count; i++) {
		struct ferry_reader places = ferry_report_places(reports[i]);
		uint64_t count = ferry_take_word(&places);

		if (places.has_ended || count > places.left / sizeof(uint64_t))
			return refuse_report(i, why);
		held += count;
	}
	most = MIN(held, FERRY_MAX_MEMBERS + 1);
	merger->members = calloc(most, sizeof(*merger->members));
	merger->tensors = calloc(most, sizeof(*merger->tensors));
	merger->pattern_of = calloc(most, sizeof(*merger->pattern_of));
	merger->pattern_starts = calloc(most + 1, sizeof(*merger->pattern_starts));
	merger->held = calloc(held, sizeof(*merger->held));
	merger->by_tensor = calloc(held, sizeof(void *));
	merger->shards = calloc(held, sizeof(*merger->shards));
	merger->owners = calloc(held, sizeof(*merger->owners));
	merger->loads = calloc(merger->owner_count + 1, sizeof(*merger->loads));
	if (merger->members && merger->tensors && merger->pattern_of && merger->pattern_starts &&
	    merger->held && merger->by_tensor && merger->shards && merger->owners &&
	    merger->loads && ferry_slots_init(&merger->by_name, most) &&
	    ferry_slots_init(&merger->by_words, most))
		return FERRY_OK;
	return ferry_fail_no_memory(why, "a listing");
}

static void free_room(struct merger *merger)
{
	free(merger->members);
	free(merger->tensors);
	free(merger->pattern_of);
	free(merger->pattern_starts);
	free(merger->held);
	free(merger->by_tensor);
	free(merger->shards);
	free(merger->owners);
	free(merger->loads);
	free(merger->by_name.slots);
	free(merger->by_words.slots);
	ferry_writer_free(&merger->patterns);
}

static enum ferry_code find_tensor(struct merger *merger, const struct ferry_placed *placed,
				   uint32_t owner, uint32_t *index, struct ferry_status *why)
{
	uint32_t *slot = ferry_slots_find(
		&merger->by_name, ferry_hash_bytes(placed->name, strlen(placed->name), 0), other,
		!strcmp(merger->members[other].name, placed->name));
	char first[FERRY_TENSOR_TEXT_SIZE], own[FERRY_TENSOR_TEXT_SIZE];

	if (!*slot && merger->count == FERRY_MAX_MEMBERS)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "the ranks have more tensors than the limit of %u",
				  FERRY_MAX_MEMBERS);
	if (!*slot) {
		merger->members[merger->count] =
			(struct ferry_bundle_member){ placed->name, placed->whole };
		merger->tensors[merger->count] = (struct tensor){ owner, .tie = merger->count };
		*slot = ++merger->count;
	}
	*index = *slot - 1;
	if (ferry_tensor_same_form(&merger->members[*index].tensor, &placed->whole))
		return FERRY_OK;
	return ferry_fail(
		why, FERRY_INVALID_ARGUMENT, "\"%.200s\" is %s on rank %u, and %s on rank %u",
		placed->name,
		ferry_tensor_format(&merger->members[*index].tensor, first, sizeof(first)),
		merger->tensors[*index].first_owner,
		ferry_tensor_format(&placed->whole, own, sizeof(own)), owner);
}

/* @first is the first member of its rank that has its memory. */
static void note_tie(struct merger *merger, const struct held *held, const struct held *first)
{
	struct tensor *tensor = &merger->tensors[held->tensor];
	bool is_alike =
		first->rank == held->rank && !ferry_box_compare(held->rank, first->box, held->box);
	uint32_t tie = is_alike ? first->tensor : held->tensor;

	tensor->tie = !tensor->held_count || tensor->tie == tie ? tie : held->tensor;
	tensor->held_count++;
}

static enum ferry_code add_report(struct merger *merger, uint32_t owner, struct ferry_reader places,
				  struct ferry_status *why)
{
	struct held *own = merger->held + merger->held_count;
	uint64_t count = ferry_take_word(&places);

	for (uint32_t i = 0; i < count; i++) {
		struct ferry_placed placed;
		enum ferry_code code;
		uint32_t tensor = 0;

		if (!ferry_places_read(&places, &placed) || !placed.whole.shape || placed.tie > i)
			return refuse_report(owner, why);
		code = find_tensor(merger, &placed, owner, &tensor, why);
		if (code)
			return code;
		own[i] = (struct held){ placed.box, placed.whole.rank, owner, tensor };
		if (ferry_box_is_empty(own[i].rank, own[i].box))
			own[i].owner = NONE;
		else
			note_tie(merger, &own[i], &own[placed.tie]);
	}
	merger->held_count += count;
	return FERRY_OK;
}

/* The patterns' starts are not in use yet. */
static void sort_by_tensor(struct merger *merger)
{
	size_t *next = merger->pattern_starts;

	for (uint32_t i = 0; i < merger->count; i++)
		next[i + 1] = next[i] + merger->tensors[i].held_count;
	for (struct held *held = merger->held; held < merger->held + merger->held_count; held++)
		if (held->owner != NONE)
			merger->by_tensor[next[held->tensor]++] = held;
	next[0] = 0;
}

static int compare_held(const void *first, const void *second)
{
	const struct held *a = *(const struct held *const *)first,
			  *b = *(const struct held *const *)second;

	return ferry_box_compare(a->rank, a->box, b->box) ?:
		       (a->owner > b->owner) - (a->owner < b->owner);
}

/* Ranks that have the same box share a shard. */
static struct ferry_sharding group(struct merger *merger, const struct ferry_tensor *whole,
				   struct held **held, size_t count)
{
	struct ferry_sharding sharding = { whole->rank, ferry_element_bits(whole->dtype),
					   merger->shards };

	qsort(held, count, sizeof(void *), compare_held);
	for (size_t i = 0; i < count; i++) {
		if (!i || ferry_box_compare(whole->rank, held[i - 1]->box, held[i]->box))
			merger->shards[sharding.count++] =
				(struct ferry_shard){ held[i]->box, &merger->owners[i] };
		merger->owners[i] = held[i]->owner;
		merger->shards[sharding.count - 1].owner_count++;
	}
	return sharding;
}

static enum ferry_code check_cover(struct merger *merger, uint32_t tensor,
				   const struct ferry_sharding *sharding, struct ferry_status *why)
{
	const struct ferry_bundle_member *member = &merger->members[tensor];
	const struct ferry_want all = { sharding, { ferry_origin, member->tensor.shape } };
	char text[FERRY_TENSOR_TEXT_SIZE];
	struct ferry_plan *plan = NULL;
	enum ferry_code code =
		ferry_plan_create(&all, 1, merger->loads, merger->owner_count, &plan, why);

	ferry_plan_destroy(plan);
	if (code != FERRY_OUT_OF_RANGE)
		return code;
	ferry_status_prefix(why, "\"%.200s\", which is %s", member->name,
			    ferry_tensor_format(&member->tensor, text, sizeof(text)));
	if (!sharding->count)
		ferry_status_append(why, ": rank %u has none of it, nor has any other",
				    merger->tensors[tensor].first_owner);
	for (size_t i = 0; i < MIN(sharding->count, SHARDS_SHOWN); i++) {
		ferry_status_append(why, "%s rank %u has ", i ? "," : ":",
				    sharding->shards[i].owners[0]);
		ferry_status_append_box(why, sharding->rank, sharding->shards[i].box);
	}
	ferry_status_append(why, sharding->count > SHARDS_SHOWN ? ", and so on" : "");
	return why->code = FERRY_INVALID_ARGUMENT;
}

static void write_pattern(const struct ferry_sharding *sharding, struct ferry_writer *to)
{
	ferry_put_word(to, sharding->rank);
	ferry_put_word(to, sharding->element_bits);
	ferry_put_word(to, sharding->count);
	for (const struct ferry_shard *it = sharding->shards;
	     it < sharding->shards + sharding->count; it++) {
		ferry_put(to, it->box.offset, sharding->rank * sizeof(int64_t));
		ferry_put(to, it->box.shape, sharding->rank * sizeof(int64_t));
		ferry_put_word(to, it->owner_count);
		ferry_put(to, it->owners, it->owner_count * sizeof(*it->owners));
	}
}

/* Most of a model's tensors are sharded as an earlier one is, which keeps the listing small. */
static uint32_t add_pattern(struct merger *merger, const struct ferry_sharding *sharding)
{
	struct ferry_writer *all = &merger->patterns;
	size_t *starts = merger->pattern_starts, start = all->size, size;
	const char *words;
	uint32_t *slot;

	write_pattern(sharding, all);
	if (all->lacks_memory)
		return 0;
	words = all->bytes.data;
	size = all->size - start;
	slot = ferry_slots_find(&merger->by_words, ferry_hash_bytes(words + start, size, 0), other,
				starts[other + 1] - starts[other] == size &&
					!memcmp(words + starts[other], words + start, size));
	if (*slot) {
		all->size = start;
	} else {
		*slot = ++merger->pattern_count;
		starts[*slot] = all->size;
	}
	return *slot - 1;
}

static enum ferry_code find_patterns(struct merger *merger, struct ferry_status *why)
{
	struct held **held = merger->by_tensor;

	sort_by_tensor(merger);
	for (uint32_t i = 0; i < merger->count; held += merger->tensors[i++].held_count) {
		const struct ferry_sharding sharding = group(merger, &merger->members[i].tensor,
							     held, merger->tensors[i].held_count);
		enum ferry_code code = check_cover(merger, i, &sharding, why);

		if (code)
			return code;
		merger->pattern_of[i] = add_pattern(merger, &sharding);
	}
	return merger->patterns.lacks_memory ? ferry_fail_no_memory(why, "a listing") : FERRY_OK;
}

static enum ferry_code write_listing(const struct merger *merger,
				     const struct ferry_reader *reports, struct ferry_writer *to,
				     struct ferry_status *why)
{
	struct ferry_reader first = reports[0];
	const struct ferry_bundle_options options = take_metadata(&first);
	struct ferry_bundle *tensors = NULL;
	enum ferry_code code =
		ferry_bundle_new(merger->members, merger->count, &options, &tensors, why);

	if (code)
		return code;
	for (uint32_t i = 0; i < merger->count; i++) {
		uint32_t tie = merger->tensors[i].tie;

		if (tie < i && tensors->facts[tie].tie == tie &&
		    ferry_tensor_same_form(&merger->members[tie].tensor,
					   &merger->members[i].tensor))
			tensors->facts[i].tie = tie;
	}
	ferry_listing_begin(to, tensors);
	ferry_bundle_release(tensors);
	ferry_put_word(to, merger->owner_count);
	for (uint32_t i = 0; i < merger->owner_count; i++)
		ferry_put(to, reports[i].at, sizeof(struct ferry_owner));
	ferry_put_word(to, merger->pattern_count);
	ferry_put(to, merger->patterns.bytes.data, merger->patterns.size);
	ferry_put(to, merger->pattern_of, merger->count * sizeof(*merger->pattern_of));
	return ferry_listing_end(to, why);
}

enum ferry_code ferry_reports_merge(const struct ferry_reader *reports, uint32_t count,
				    struct ferry_writer *to, struct ferry_status *why)
{
	struct merger merger = { count };
	enum ferry_code code = make_room(&merger, reports, why);

	for (uint32_t i = 0; !code && i < count; i++)
		code = add_report(&merger, i, ferry_report_places(reports[i]), why);
	code = code ?: find_patterns(&merger, why);
	code = code ?: write_listing(&merger, reports, to, why);
	free_room(&merger);
	return code;
}
