// SPDX-License-Identifier: MIT
#include "shard/listing.h"

#include "base/status.h"

static uint64_t digest_of(const struct ferry_writer *encoded)
{
	return ferry_hash_bytes((uint64_t *)encoded->bytes.data + 1,
				encoded->size - sizeof(uint64_t), 0) |
	       1;
}

void ferry_listing_begin(struct ferry_writer *to, const struct ferry_bundle *tensors)
{
	ferry_put(to, (uint64_t[2]){ 0 }, 2 * sizeof(uint64_t));
	ferry_bundle_encode(tensors, NULL, to);
	if (!to->lacks_memory)
		((uint64_t *)to->bytes.data)[1] = to->size - 2 * sizeof(uint64_t);
}

enum ferry_code ferry_listing_end(struct ferry_writer *to, struct ferry_status *why)
{
	if (to->lacks_memory)
		return ferry_fail_no_memory(why, "a listing");
	*(uint64_t *)to->bytes.data = digest_of(to);
	return FERRY_OK;
}

static void destroy(struct ferry_listing *listing)
{
	ferry_bundle_release(listing->tensors);
	ferry_writer_free(&listing->encoded);
	ferry_bytes_free(&listing->shards);
	free(listing->patterns);
	free(listing);
}

void ferry_listing_put(struct ferry_listing *listing)
{
	if (listing && !--listing->references)
		destroy(listing);
}

static enum ferry_code refuse(struct ferry_status *why)
{
	return ferry_fail(why, FERRY_DATA_LOSS, "the listing of its shards is malformed");
}

static bool suits(const struct ferry_sharding *pattern, const struct ferry_tensor *whole)
{
	return pattern->rank == whole->rank &&
	       pattern->element_bits == ferry_element_bits(whole->dtype);
}

static enum ferry_code give_all_to_one(struct ferry_listing *listing, struct ferry_status *why)
{
	static const uint32_t publisher;
	uint32_t count = listing->tensors->count;
	struct ferry_shard *shards;

	listing->owner_count = 1;
	listing->patterns = malloc((count + 1) * sizeof(*listing->patterns));
	if (!listing->patterns || !ferry_bytes_fit(&listing->shards, count * sizeof(*shards)))
		return ferry_fail_no_memory(why, "a listing");
	shards = listing->shards.data;
	for (uint32_t i = 0; i < count; i++) {
		const struct ferry_tensor *whole = &listing->tensors->members[i].tensor;

		shards[i] = (struct ferry_shard){ { ferry_origin, whole->shape }, &publisher, 1 };
		listing->patterns[i] =
			(struct ferry_sharding){ whole->rank, ferry_element_bits(whole->dtype),
						 &shards[i], 1 };
	}
	return FERRY_OK;
}

/* The planner checks boxes and owners. Its shards are added to the @total that the listing has. */
static enum ferry_code take_pattern(struct ferry_listing *listing, struct ferry_reader *from,
				    struct ferry_sharding *pattern, size_t *total,
				    struct ferry_status *why)
{
	uint64_t rank = ferry_take_word(from), bits = ferry_take_word(from),
		 count = ferry_take_word(from);

	if (rank > FERRY_MAX_RANK || count > from->left / sizeof(uint64_t))
		return refuse(why);
	if (!ferry_bytes_fit(&listing->shards, (*total + count) * sizeof(struct ferry_shard)))
		return ferry_fail_no_memory(why, "a listing");
	*pattern = (struct ferry_sharding){ rank, bits, NULL, count };
	while (count--) {
		struct ferry_shard *shard = (struct ferry_shard *)listing->shards.data + (*total)++;

		shard->box.offset = ferry_take(from, rank * sizeof(int64_t));
		shard->box.shape = ferry_take(from, rank * sizeof(int64_t));
		shard->owner_count = (uint32_t)ferry_take_word(from);
		shard->owners = ferry_take(from, shard->owner_count * sizeof(uint32_t));
	}
	return from->has_ended ? refuse(why) : FERRY_OK;
}

static enum ferry_code take_patterns(struct ferry_listing *listing, struct ferry_reader *from,
				     struct ferry_status *why)
{
	const struct ferry_bundle *tensors = listing->tensors;
	uint64_t count = ferry_take_word(from);
	enum ferry_code code = FERRY_OK;
	size_t total = 0;

	if (count > tensors->count)
		return refuse(why);
	listing->patterns = calloc(count + 1, sizeof(*listing->patterns));
	if (!listing->patterns)
		return ferry_fail_no_memory(why, "a listing");
	for (uint32_t i = 0; !code && i < count; i++)
		code = take_pattern(listing, from, &listing->patterns[i], &total, why);
	listing->pattern_of = ferry_take(from, tensors->count * sizeof(uint32_t));
	if (code || !listing->pattern_of)
		return code ?: refuse(why);
	for (uint32_t i = count; i--;) {
		total -= listing->patterns[i].count;
		listing->patterns[i].shards = (struct ferry_shard *)listing->shards.data + total;
	}
	for (uint32_t i = 0; i < tensors->count; i++)
		if (listing->pattern_of[i] >= count ||
		    !suits(ferry_listing_sharding(listing, i), &tensors->members[i].tensor))
			return refuse(why);
	return FERRY_OK;
}

static enum ferry_code take_all(struct ferry_listing *listing, struct ferry_status *why)
{
	struct ferry_reader from = ferry_reader_of(&listing->encoded);
	uint64_t digest = ferry_take_word(&from), size = ferry_take_word(&from), owner_count;
	const void *description = ferry_take(&from, size);
	enum ferry_code code;

	owner_count = ferry_take_word(&from);
	if (from.has_ended || !digest || owner_count > FERRY_MAX_JOB_SIZE)
		return refuse(why);
	listing->digest = digest;
	code = ferry_bundle_decode(description, size, &listing->tensors, why);
	code = code ?: ferry_bundle_index_names(listing->tensors, why);
	if (code)
		return code == FERRY_RESOURCE_EXHAUSTED ? code : refuse(why);
	if (!owner_count)
		return give_all_to_one(listing, why);
	listing->owner_count = owner_count;
	listing->owners = ferry_take(&from, owner_count * sizeof(*listing->owners));
	for (uint32_t i = 0; i < owner_count; i++)
		if (!listing->owners || !ferry_contact_is_sound(&listing->owners[i].contact))
			return refuse(why);
	return take_patterns(listing, &from, why);
}

enum ferry_code ferry_listing_decode(struct ferry_reader from, struct ferry_listing **decoded,
				     struct ferry_status *why)
{
	struct ferry_listing *listing = calloc(1, sizeof(*listing));
	enum ferry_code code;

	if (!listing)
		return ferry_fail_no_memory(why, "a listing");
	listing->references = 1;
	ferry_put(&listing->encoded, from.at, from.left);
	code = listing->encoded.lacks_memory ? ferry_fail_no_memory(why, "a listing") :
					       take_all(listing, why);
	if (code)
		destroy(listing);
	else
		*decoded = listing;
	return code;
}
