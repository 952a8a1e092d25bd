/* SPDX-License-Identifier: MIT */
/*
 * A listing says what a publication has, and who has which part. It never changes, so threads share it.
 *
 * As bytes it is a digest of the rest; the size of the description of a bundle that has the whole
 * tensors, and that; the number of owners, and those; the number of patterns, and those; and each
 * tensor's pattern, as u32. A pattern is a rank, an element's bits and a number of shards, and then for
 * each its offset, its shape, its number of owners, and those as u32. With no owners the listing ends
 * there: the publisher has everything.
 */
#ifndef FERRY_SHARD_LISTING_H
#define FERRY_SHARD_LISTING_H

#include "shard/places.h"

/* It crosses the wire. */
struct ferry_contact {
	uint64_t incarnation, machine;
	char name[FERRY_MAX_NAME_LENGTH + 1];
	char address[FERRY_MAX_ADDRESS_LENGTH + 1]; /* "" if it cannot be dialled */
};

static inline bool ferry_contact_is_sound(const struct ferry_contact *contact)
{
	return !contact->name[FERRY_MAX_NAME_LENGTH] && !contact->address[FERRY_MAX_ADDRESS_LENGTH];
}

/* So does this. */
struct ferry_owner {
	struct ferry_contact contact;
	uint64_t digest; /* of the places and the metadata that it has reported */
};

struct ferry_listing {
	atomic_uint references;
	uint64_t digest; /* never 0 */
	struct ferry_writer encoded;

	struct ferry_bundle *tensors; /* whole, and without memory */
	uint32_t owner_count; /* at least 1 */
	const struct ferry_owner *owners; /* by rank; NULL if one node has published it alone */

	struct ferry_sharding *patterns;
	const uint32_t *pattern_of; /* by tensor; NULL if each has its own */
	struct ferry_bytes shards;
};

static inline const struct ferry_sharding *ferry_listing_sharding(
	const struct ferry_listing *listing, uint32_t tensor)
{
	return &listing->patterns[listing->pattern_of ? listing->pattern_of[tensor] : tensor];
}

static inline struct ferry_listing *ferry_listing_get(struct ferry_listing *listing)
{
	listing->references++;
	return listing;
}

/* Accepts NULL. */
void ferry_listing_put(struct ferry_listing *listing);

/* These two go around the owners and the patterns. */
void ferry_listing_begin(struct ferry_writer *to, const struct ferry_bundle *tensors);
enum ferry_code ferry_listing_end(struct ferry_writer *to, struct ferry_status *why);

enum ferry_code ferry_listing_decode(struct ferry_reader from, struct ferry_listing **decoded,
				     struct ferry_status *why);

/* merge.c. A rank's report is its owner's record, the size of its metadata, that, and its places. */
enum ferry_code ferry_report_write(struct ferry_owner *owner, const struct ferry_bundle *bundle,
				   const struct ferry_shard_place *places, struct ferry_writer *to,
				   struct ferry_status *why);
/* Where its places begin. */
struct ferry_reader ferry_report_places(struct ferry_reader report);
/* Checks that the ranks' shards make whole tensors, and writes their listing. */
enum ferry_code ferry_reports_merge(const struct ferry_reader *reports, uint32_t count,
				    struct ferry_writer *to, struct ferry_status *why);

#endif
