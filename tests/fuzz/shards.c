// SPDX-License-Identifier: GPL-2.0-only
/*
 * Shards, from the ranks' reports to a reader's memory without a link. Sound reports, listings and requests
 * are made from the input, and some are then scribbled on. What is sound gives the right verdict and the
 * right bytes. What is not is refused, or stays inside the owner's memory.
 */
#include "shard/holdings.h"

#include <ferry/copy.h>

#include "base/tensor.h"
#include "fuzz/input.h"
#include "node/node.h"
#include "publish/serve.h"
#include "shard/requests.h"

#define MAX_OWNERS 3
#define TENSORS 3
#define MAX_BOXES (2 * TENSORS)
#define MAX_RANK 3
#define MAX_LENGTH 4
#define ELEMENTS (MAX_LENGTH * MAX_LENGTH * MAX_LENGTH)

struct box {
	uint32_t tensor;
	int64_t offset[MAX_RANK], shape[MAX_RANK];
};

struct owner {
	uint32_t count;
	struct box boxes[MAX_BOXES];
	uint8_t values[MAX_BOXES][ELEMENTS];
	struct ferry_writer report;
	struct ferry_op *publication;
};

static const char *const names[TENSORS] = { "", "a", "a longer name" };
static struct ferry_node *node;

static struct {
	uint32_t ranks[TENSORS], owner_count;
	int64_t shapes[TENSORS][MAX_RANK];
	struct owner owners[MAX_OWNERS];
	bool is_sound;
} job;

/* Gives the index in its tensor of each of a box's elements, and returns how many there are. */
static size_t list_elements(uint32_t rank, struct ferry_box box, uint8_t *indices)
{
	size_t count = 1;

	for (uint32_t i = 0; i < rank; i++)
		count *= box.shape[i];
	for (size_t at = 0; at < count; at++) {
		size_t rest = at, index = 0;

		for (uint32_t i = rank; i--; rest /= box.shape[i])
			index = index * MAX_LENGTH + box.offset[i] + rest % box.shape[i];
		indices[at] = index;
	}
	return count;
}

static struct ferry_box box_of(const struct box *box)
{
	return (struct ferry_box){ box->offset, box->shape };
}

static struct box whole_of(uint32_t tensor)
{
	struct box box = { tensor };

	memcpy(box.shape, job.shapes[tensor], sizeof(box.shape));
	return box;
}

static struct box take_box(struct input *input, uint32_t tensor)
{
	struct box box = whole_of(tensor);

	for (uint32_t i = 0; i < MAX_RANK; i++) {
		unsigned int bits = take(input, 1);

		box.offset[i] = bits % (box.shape[i] + 1);
		box.shape[i] -= box.offset[i] + (bits >> 4) % (box.shape[i] - box.offset[i] + 1);
	}
	return box;
}

static void give(struct input *input, struct box box)
{
	unsigned int holders = take(input, 1) % (1u << job.owner_count) ?: 1;

	for (uint32_t i = 0; i < job.owner_count; i++)
		if (holders >> i & 1)
			job.owners[i].boxes[job.owners[i].count++] = box;
}

/* Each tensor is cut in two. Some have any box in place of the second half. */
static void take_job(struct input *input)
{
	job = (typeof(job)){ .owner_count = 1 + take(input, 1) % MAX_OWNERS, .is_sound = true };
	for (uint32_t tensor = 0; tensor < TENSORS; tensor++) {
		unsigned int bits = take(input, 1), axis = (bits >> 2) % 4 % MAX_RANK;
		struct box first, second;

		job.ranks[tensor] = bits % 4;
		for (uint32_t i = 0; i < MAX_RANK; i++)
			job.shapes[tensor][i] = MAX_LENGTH - take(input, 1) % (MAX_LENGTH + 1);
		first = second = whole_of(tensor);
		first.shape[axis] = second.offset[axis] = take(input, 1) % (first.shape[axis] + 1);
		second.shape[axis] -= second.offset[axis];
		give(input, first);
		give(input, bits >> 4 == 15 ? take_box(input, tensor) : second);
	}
}

/* Whether each element lies in just one of the different boxes. */
static bool is_tiled(uint32_t tensor)
{
	const struct box *holder[ELEMENTS] = { 0 }, whole = whole_of(tensor);
	uint32_t rank = job.ranks[tensor];
	uint8_t indices[ELEMENTS];
	bool is_exact = true;

	for (const struct owner *owner = job.owners; owner < job.owners + MAX_OWNERS; owner++) {
		for (const struct box *box = owner->boxes; box < owner->boxes + owner->count;
		     box++) {
			size_t count = box->tensor == tensor ?
					       list_elements(rank, box_of(box), indices) :
					       0;

			while (count--) {
				const struct box **other = &holder[indices[count]];

				is_exact &= !*other ||
					    !ferry_box_compare(rank, box_of(*other), box_of(box));
				*other = box;
			}
		}
	}
	for (size_t count = list_elements(rank, box_of(&whole), indices); count--;)
		is_exact &= !!holder[indices[count]];
	return is_exact;
}

/* One in eight has some bytes changed, and may lose its end. Its buffer then ends where it does. */
static void scribble(struct input *input, struct ferry_writer *text)
{
	unsigned int bits = take(input, 1);

	require(text->size && !text->lacks_memory);
	if (bits % 8 != 7)
		return;
	job.is_sound = false;
	for (unsigned int left = bits >> 5; left; left--) {
		size_t at = take(input, 2) % text->size;

		((char *)text->bytes.data)[at] = (char)take(input, 1);
	}
	if (bits & 8)
		text->size = 1 + take(input, 2) % text->size;
	text->bytes = (struct ferry_bytes){ realloc(text->bytes.data, text->size), text->size };
}

/* An element's value is its index, plus its tensor's. */
static void publish(struct owner *owner)
{
	struct ferry_shard_place places[MAX_BOXES];
	struct ferry_bundle_member members[MAX_BOXES];
	struct ferry_op_options options = { sizeof(options) };
	struct ferry_owner record = { 0 };

	for (uint32_t i = 0; i < owner->count; i++) {
		const struct box *box = &owner->boxes[i];
		uint32_t rank = job.ranks[box->tensor];

		for (size_t at = list_elements(rank, box_of(box), owner->values[i]); at--;)
			owner->values[i][at] += box->tensor * ELEMENTS;
		members[i] = (struct ferry_bundle_member){
			NULL,
			{ owner->values[i], .dtype = { FERRY_DTYPE_UINT, 8, 1 }, rank, box->shape }
		};
		places[i] = (struct ferry_shard_place){ names[box->tensor], box->offset,
							job.shapes[box->tensor] };
	}
	require(!ferry_bundle_create(members, owner->count, NULL, &options.bundle, NULL));
	require(!ferry_report_write(&record, options.bundle, places, &owner->report, NULL));
	require(!ferry_node_publish_shards(node, "w", 1 + owner - job.owners, &options,
					   &owner->publication, NULL));
	ferry_bundle_release(options.bundle);
}

/* NULL if the reports or the listing are refused. */
static struct ferry_listing *agree(struct input *input)
{
	struct ferry_writer sent[MAX_OWNERS] = { 0 }, merged = { 0 };
	struct ferry_reader reports[MAX_OWNERS];
	struct ferry_listing *listing = NULL;
	struct ferry_status why = { 0 };
	enum ferry_code code;

	for (uint32_t i = 0; i < job.owner_count; i++) {
		ferry_put(&sent[i], job.owners[i].report.bytes.data, job.owners[i].report.size);
		scribble(input, &sent[i]);
		reports[i] = ferry_reader_of(&sent[i]);
	}
	code = ferry_reports_merge(reports, job.owner_count, &merged, &why);
	require(!job.is_sound || !code == (is_tiled(0) && is_tiled(1) && is_tiled(2)));
	if (!code) {
		scribble(input, &merged);
		code = ferry_listing_decode(ferry_reader_of(&merged), &listing, &why);
		require(!job.is_sound || !code);
	}
	require(!code || why.message[0]);
	for (uint32_t i = 0; i < job.owner_count; i++)
		ferry_writer_free(&sent[i]);
	ferry_writer_free(&merged);
	return listing;
}

/* Each byte of its views is read. Gives the first view's, if it has any. */
static enum ferry_code ask(uint32_t owner, struct ferry_writer *request, uint8_t *values)
{
	struct ferry_query query = { container_of(job.owners[owner].publication,
						  struct ferry_publication, op),
				     ferry_reader_of(request) };
	struct ferry_status why = { 0 };
	enum ferry_code code = ferry_holdings_answer(&query, &why);

	require(!code || why.message[0]);
	for (uint32_t i = query.views ? query.views->count : 0; i--;) {
		struct ferry_tensor dense = query.views->members[i].tensor;

		require(query.views->facts[i].bytes <= ELEMENTS);
		dense.data = values;
		dense.strides = NULL;
		require(!ferry_tensor_copy(&dense, &query.views->members[i].tensor, NULL, NULL,
					   NULL));
	}
	ferry_bundle_release(query.views);
	ferry_writer_free(&query.reply);
	ferry_writer_free(request);
	return code;
}

/* Returns how many elements it has got. */
static size_t fetch_cut(struct input *input, const struct ferry_want *slab,
			const struct ferry_plan_entry *entry, uint32_t listed, uint32_t tensor)
{
	uint32_t rank = slab->sharding->rank,
		 kind = take(input, 1) & 1 ? FERRY_REQUEST_CHECKSUM : FERRY_REQUEST_CUTS;
	uint8_t values[ELEMENTS] = { 0 }, expected[ELEMENTS];
	struct ferry_writer request = { 0 };
	enum ferry_code code;
	struct box cut;
	size_t count;

	require(ferry_box_intersect(rank, slab->box, slab->sharding->shards[entry->shard].box,
				    cut.offset, cut.shape));
	count = list_elements(rank, box_of(&cut), expected);
	ferry_put_word(&request, kind);
	ferry_put_word(&request, listed);
	ferry_put(&request, cut.offset, rank * sizeof(int64_t));
	ferry_put(&request, cut.shape, rank * sizeof(int64_t));
	scribble(input, &request);
	code = ask(entry->owner % job.owner_count, &request, values);
	require(!job.is_sound || !code);
	for (size_t at = 0; job.is_sound && kind == FERRY_REQUEST_CUTS && at < count; at++)
		require(values[at] == expected[at] + tensor * ELEMENTS);
	return count;
}

static void fetch(struct input *input, struct ferry_route *route, uint32_t tensor)
{
	const struct ferry_bundle *tensors = route->listing->tensors;
	const struct box wanted = take_box(input, tensor);
	const struct ferry_part part = { ferry_bundle_find(tensors, names[tensor]), 0,
					 box_of(&wanted) };
	uint8_t indices[ELEMENTS];
	size_t missing = list_elements(job.ranks[tensor], part.box, indices), count;
	const struct ferry_plan_entry *entries;
	uint64_t *loads;

	if (part.tensor == FERRY_NO_MEMBER ||
	    tensors->members[part.tensor].tensor.rank != job.ranks[tensor]) {
		require(!job.is_sound);
		return;
	}
	loads = calloc(route->listing->owner_count, sizeof(*loads));
	require(!ferry_route_cut(route, &part, !!missing, tensor % 2, NULL));
	require(!ferry_route_plan(route, loads, NULL) || !job.is_sound);
	free(loads);
	if (!route->plan)
		return;
	entries = ferry_plan_entries(route->plan, &count);
	for (size_t i = 0; i < count; i++)
		missing -= fetch_cut(input, &route->slabs[entries[i].want], &entries[i],
				     part.tensor, tensor);
	require(!missing);
}

static void ask_anything(struct input *input)
{
	unsigned int bits = take(input, 1), kind = 1 + bits % 8 % (FERRY_REQUEST_LEAVE + 1);
	const struct ferry_join join = { bits >> 3 & 3,
					 bits >> 5 & 1,
					 bits >> 6,
					 { take(input, 1) % 4, take(input, 1) % 3,
					   .address = "x" } };
	struct ferry_writer request = { 0 };
	uint8_t values[ELEMENTS];

	ferry_put_word(&request, kind);
	ferry_put(&request, &join, sizeof(join));
	scribble(input, &request);
	ask(0, &request, values);
}

static void serve(struct input *input, struct ferry_listing *listing)
{
	struct ferry_route *route = ferry_route_new("w");

	for (struct owner *owner = job.owners; owner < job.owners + job.owner_count; owner++)
		require(!ferry_holdings_attach(owner->publication, listing, 1,
					       ferry_report_places(ferry_reader_of(&owner->report)),
					       NULL) ||
			!job.is_sound);
	ferry_route_set_listing(route, listing);
	for (uint32_t tensor = 0; tensor < TENSORS; tensor++)
		fetch(input, route, tensor);
	while (input->left)
		ask_anything(input);
	ferry_route_free(route);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct input input = { data, size };
	struct ferry_listing *listing;

	require(node || !ferry_node_open(NULL, &node, NULL));
	take_job(&input);
	for (uint32_t i = 0; i < job.owner_count; i++)
		publish(&job.owners[i]);
	listing = agree(&input);
	if (listing)
		serve(&input, listing);
	for (uint32_t i = 0; i < job.owner_count; i++) {
		ferry_op_release(job.owners[i].publication);
		ferry_writer_free(&job.owners[i].report);
	}
	return 0;
}
