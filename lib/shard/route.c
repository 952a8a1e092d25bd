// SPDX-License-Identifier: MIT
#include "shard/route.h"

#include "base/counters.h"
#include "base/status.h"

/* A request has at most this many cuts for each of an owner's shards of one tensor. */
#define SLABS_PER_CHUNK 1024

struct chunking {
	size_t count, least_bytes, most_bytes; /* of slabs */
	bool limits_chunks; /* to the same size */
};

/* Slabs let replicas share a large tensor. Processes on one GPU take turns after each chunk's launch. */
static const struct chunking direct = { 16, MIB, 1024 * MIB };
/* Each relay of a chain lags by a chunk. */
static const struct chunking relayed = { 128, 256 * KIB, 16 * MIB, true };

struct cutter {
	const struct ferry_listing *listing;
	uint64_t most_bits, most_chunk_bits; /* the first of a slab */
	uint64_t bits; /* of the last chunk so far */
	size_t first_slab; /* of that */
	size_t slab_count, chunk_count;
	struct ferry_bytes part_of;
	struct ferry_writer numbers, chunks;
	bool lacks_memory;
};

struct ferry_route *ferry_route_new(const char *name)
{
	struct ferry_route *route = calloc(1, sizeof(*route) + strlen(name) + 1);

	if (route)
		stpcpy(route->name, name);
	return route;
}

void ferry_route_forget_plan(struct ferry_route *route)
{
	ferry_plan_destroy(route->plan);
	free(route->entries_of);
	route->plan = NULL;
	route->entries_of = NULL;
}

static void forget_chunks(struct ferry_route *route)
{
	ferry_route_forget_plan(route);
	free(route->slabs);
	free(route->part_of);
	free(route->numbers);
	free(route->chunks);
	route->signature = 0;
	route->slabs = NULL;
	route->part_of = NULL;
	route->numbers = NULL;
	route->chunks = NULL;
}

void ferry_route_set_listing(struct ferry_route *route, struct ferry_listing *listing)
{
	forget_chunks(route);
	ferry_listing_put(route->listing);
	route->listing = listing;
}

void ferry_route_free(struct ferry_route *route)
{
	if (route)
		ferry_route_set_listing(route, NULL);
	free(route);
}

static uint64_t bits_from(const struct ferry_sharding *sharding, const int64_t *shape,
			  uint32_t dimension)
{
	uint64_t bits = sharding->element_bits;

	while (dimension < sharding->rank)
		bits *= shape[dimension++];
	return bits;
}

static void begin_chunk(struct cutter *cutter)
{
	ferry_put(&cutter->chunks, &(struct ferry_chunk){ cutter->slab_count },
		  sizeof(struct ferry_chunk));
	cutter->first_slab = cutter->slab_count;
	cutter->bits = 0;
}

static void add_slab(struct cutter *cutter, uint32_t part, const struct ferry_sharding *sharding,
		     struct ferry_box box)
{
	uint64_t bits = bits_from(sharding, box.shape, 0);

	if (!cutter->slab_count || cutter->bits + bits > cutter->most_chunk_bits ||
	    cutter->slab_count - cutter->first_slab == SLABS_PER_CHUNK) {
		begin_chunk(cutter);
		cutter->chunk_count++;
	}
	cutter->bits += bits;
	cutter->lacks_memory |=
		!ferry_bytes_fit(&cutter->part_of, (cutter->slab_count + 1) * sizeof(part));
	if (!cutter->lacks_memory)
		((uint32_t *)cutter->part_of.data)[cutter->slab_count++] = part;
	ferry_put(&cutter->numbers, box.offset, sharding->rank * sizeof(int64_t));
	ferry_put(&cutter->numbers, box.shape, sharding->rank * sizeof(int64_t));
}

/* A slab has some indices of one dimension, a single one of those before it, and all of those after. */
static void cut_part(struct cutter *cutter, uint32_t index, const struct ferry_part *part)
{
	const struct ferry_sharding *sharding =
		ferry_listing_sharding(cutter->listing, part->tensor);
	int64_t offset[FERRY_MAX_RANK], shape[FERRY_MAX_RANK], step;
	const struct ferry_box whole = part->box;
	uint32_t axis = 0, carry;

	/* A slab of packed elements might begin inside a byte. */
	if (!sharding->rank || sharding->element_bits % 8) {
		add_slab(cutter, index, sharding, whole);
		return;
	}
	while (axis + 1 < sharding->rank &&
	       bits_from(sharding, whole.shape, axis + 1) > cutter->most_bits)
		axis++;
	step = MAX(cutter->most_bits / MAX(bits_from(sharding, whole.shape, axis + 1), 1), 1);
	for (uint32_t i = 0; i < sharding->rank; i++) {
		offset[i] = whole.offset[i];
		shape[i] = i < axis ? 1 : whole.shape[i];
	}
	do {
		shape[axis] = MIN(step, whole.offset[axis] + whole.shape[axis] - offset[axis]);
		add_slab(cutter, index, sharding, (struct ferry_box){ offset, shape });
		for (carry = axis + 1; carry; carry--) {
			uint32_t i = carry - 1;

			offset[i] += shape[i];
			if (offset[i] < whole.offset[i] + whole.shape[i])
				break;
			offset[i] = whole.offset[i];
		}
	} while (carry && !cutter->lacks_memory);
}

static enum ferry_code take_over(struct ferry_route *route, struct cutter *cutter,
				 const struct ferry_part *parts, struct ferry_status *why)
{
	const int64_t *numbers = route->numbers = cutter->numbers.bytes.data;

	route->part_of = cutter->part_of.data;
	route->chunks = cutter->chunks.bytes.data;
	route->slab_count = cutter->slab_count;
	route->chunk_count = cutter->chunk_count;
	route->slabs = malloc((route->slab_count + 1) * sizeof(*route->slabs));
	if (!route->slabs || cutter->lacks_memory || cutter->numbers.lacks_memory ||
	    cutter->chunks.lacks_memory)
		return ferry_fail_no_memory(why, "a plan");
	for (size_t i = 0; i < route->slab_count; i++) {
		const struct ferry_sharding *sharding =
			ferry_listing_sharding(route->listing, parts[route->part_of[i]].tensor);

		route->slabs[i] =
			(struct ferry_want){ sharding, { numbers, numbers + sharding->rank } };
		numbers += 2 * sharding->rank;
	}
	return FERRY_OK;
}

enum ferry_code ferry_route_cut(struct ferry_route *route, const struct ferry_part *parts,
				size_t count, bool is_relayed, struct ferry_status *why)
{
	const struct chunking *chunking = is_relayed ? &relayed : &direct;
	uint64_t signature = ferry_hash_pair(route->listing->digest, is_relayed), bytes = 0;
	struct cutter cutter = { route->listing };
	enum ferry_code code;

	for (const struct ferry_part *part = parts; part < parts + count; part++) {
		const struct ferry_sharding *sharding =
			ferry_listing_sharding(route->listing, part->tensor);
		size_t size = sharding->rank * sizeof(int64_t);

		signature = ferry_hash_bytes(part->box.offset, size, signature + part->tensor);
		signature = ferry_hash_bytes(part->box.shape, size, signature);
		bytes += bits_from(sharding, part->box.shape, 0) / 8;
	}
	if (route->signature == (signature | 1))
		return FERRY_OK;
	forget_chunks(route);
	cutter.most_bits =
		8 * MIN(MAX(bytes / chunking->count, chunking->least_bytes), chunking->most_bytes);
	cutter.most_chunk_bits = chunking->limits_chunks ? cutter.most_bits : UINT64_MAX;
	for (uint32_t i = 0; i < count; i++)
		cut_part(&cutter, i, &parts[i]);
	begin_chunk(&cutter);
	code = take_over(route, &cutter, parts, why);
	route->signature = code ? 0 : signature | 1;
	return code;
}

enum ferry_code ferry_route_plan(struct ferry_route *route, uint64_t *loads,
				 struct ferry_status *why)
{
	uint32_t owner_count = route->listing->owner_count;
	const struct ferry_plan_entry *entries;
	size_t count, entry = 0;
	enum ferry_code code;

	ferry_route_forget_plan(route);
	route->entries_of = calloc(owner_count, sizeof(*route->entries_of));
	if (!route->entries_of)
		return ferry_fail_no_memory(why, "a plan");
	code = ferry_plan_create(route->slabs, route->slab_count, loads, owner_count, &route->plan,
				 why);
	if (code)
		return code;
	ferry_count(FERRY_COUNTER_PLANS, 1);
	entries = ferry_plan_entries(route->plan, &count);
	for (struct ferry_chunk *chunk = route->chunks; chunk <= route->chunks + route->chunk_count;
	     chunk++) {
		for (; entry < count && entries[entry].want < chunk->slab; entry++)
			route->entries_of[entries[entry].owner]++;
		chunk->entry = entry;
	}
	return FERRY_OK;
}
