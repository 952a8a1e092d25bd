// SPDX-License-Identifier: MIT
#include "shard/holdings.h"

#include "publish/serve.h"
#include "shard/cuts.h"
#include "shard/registry.h"

/* Every reader of a chain asks for the same, at about the same time. */
#define CHECKSUMS_KEPT 4096

struct checksum {
	uint64_t request, sum;
};

struct ferry_holdings {
	struct ferry_listing *listing;
	uint64_t stamp;
	struct ferry_writer places; /* into which the parts point */
	struct ferry_part *parts; /* by member */
	uint32_t *first, *next; /* a list of each tensor's members, each plus 1 */

	pthread_mutex_t lock; /* for the rest */
	struct ferry_registry registry;
	struct checksum *checksums;
};

void ferry_holdings_free(struct ferry_holdings *holdings)
{
	if (!holdings)
		return;
	ferry_listing_put(holdings->listing);
	ferry_writer_free(&holdings->places);
	ferry_bytes_free(&holdings->registry.readers);
	free(holdings->parts);
	free(holdings->first);
	free(holdings->next);
	free(holdings->checksums);
	free(holdings);
}

/* NULL if there is no memory. */
static struct ferry_holdings *make(struct ferry_listing *listing, uint64_t stamp, uint32_t members)
{
	struct ferry_holdings *holdings = malloc(sizeof(*holdings));

	if (!holdings)
		return NULL;
	*holdings = (struct ferry_holdings){ ferry_listing_get(listing),
					     stamp,
					     .parts = calloc(members + 1, sizeof(*holdings->parts)),
					     .first = calloc(listing->tensors->count + 1,
							     sizeof(uint32_t)),
					     .next = calloc(members + 1, sizeof(uint32_t)),
					     .lock = PTHREAD_MUTEX_INITIALIZER };
	if (holdings->parts && holdings->first && holdings->next)
		return holdings;
	ferry_holdings_free(holdings);
	return NULL;
}

static void add_part(struct ferry_holdings *holdings, struct ferry_part part)
{
	holdings->parts[part.member] = part;
	holdings->next[part.member] = holdings->first[part.tensor];
	holdings->first[part.tensor] = part.member + 1;
}

static enum ferry_code add_places(struct ferry_holdings *holdings, struct ferry_reader places,
				  struct ferry_status *why)
{
	const struct ferry_bundle *tensors = holdings->listing->tensors;
	struct ferry_placed placed;

	ferry_put(&holdings->places, places.at, places.left);
	if (holdings->places.lacks_memory)
		return ferry_fail_no_memory(why, "the places");
	places = ferry_reader_of(&holdings->places);
	ferry_take_word(&places);
	for (uint32_t i = 0; ferry_places_read(&places, &placed); i++) {
		uint32_t tensor = ferry_bundle_find(tensors, placed.name);

		if (tensor == FERRY_NO_MEMBER ||
		    tensors->members[tensor].tensor.rank != placed.whole.rank)
			return ferry_fail(why, FERRY_DATA_LOSS, "the listing lacks \"%.200s\"",
					  placed.name);
		if (!ferry_box_is_empty(placed.whole.rank, placed.box))
			add_part(holdings, (struct ferry_part){ tensor, i, placed.box });
	}
	return FERRY_OK;
}

enum ferry_code ferry_holdings_attach(struct ferry_op *op, struct ferry_listing *listing,
				      uint64_t stamp, struct ferry_reader places,
				      struct ferry_status *why)
{
	struct ferry_reader counted = places;
	struct ferry_holdings *holdings = make(listing, stamp, ferry_take_word(&counted));
	enum ferry_code code = holdings ? add_places(holdings, places, why) :
					  ferry_fail_no_memory(why, "the shards");

	ferry_engine_lock(op->engine);
	if (!code && ferry_op_is_ending(op))
		code = ferry_cause_tell(op->failure, why);
	if (!code)
		container_of(op, struct ferry_publication, op)->holdings = holdings;
	ferry_engine_unlock(op->engine);
	if (code)
		ferry_holdings_free(holdings);
	return code;
}

/* For a bundle that one node has published alone. Few are ever asked, so that waits for the first. */
static enum ferry_code attach_alone(struct ferry_publication *publication, struct ferry_status *why)
{
	const struct ferry_bundle *bundle = publication->op.data.members->view.bundle;
	struct ferry_holdings *holdings = NULL, *none = NULL;
	struct ferry_listing *listing = NULL;
	struct ferry_writer encoded = { 0 };
	enum ferry_code code;

	if (publication->is_sharded)
		return ferry_fail(why, FERRY_NOT_FOUND, "it has no such version yet");
	if (bundle->parent)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "a relay's chunk has no shards");
	ferry_listing_begin(&encoded, bundle);
	ferry_put_word(&encoded, 0);
	code = ferry_listing_end(&encoded, why) ?:
		       ferry_listing_decode(ferry_reader_of(&encoded), &listing, why);
	ferry_writer_free(&encoded);
	if (code)
		return code;
	holdings = make(listing, 0, bundle->count);
	ferry_listing_put(listing);
	if (!holdings)
		return ferry_fail_no_memory(why, "the shards");
	for (uint32_t i = 0; i < bundle->count; i++)
		add_part(holdings,
			 (struct ferry_part){
				 i, i, { ferry_origin, bundle->members[i].tensor.shape } });
	if (!atomic_compare_exchange_strong(&publication->holdings, &none, holdings))
		ferry_holdings_free(holdings);
	return FERRY_OK;
}

static enum ferry_code refuse(struct ferry_status *why)
{
	return ferry_fail(why, FERRY_DATA_LOSS,
			  "a request is malformed, or asks for what this owner lacks");
}

static enum ferry_code add_cut(const struct ferry_holdings *holdings, struct ferry_reader *request,
			       struct ferry_cuts *cuts, struct ferry_status *why)
{
	const struct ferry_bundle *tensors = holdings->listing->tensors;
	uint64_t tensor = ferry_take_word(request);
	uint32_t rank = tensor < tensors->count ? tensors->members[tensor].tensor.rank : 0;
	struct ferry_box box;

	box.offset = ferry_take(request, rank * sizeof(int64_t));
	box.shape = ferry_take(request, rank * sizeof(int64_t));
	if (tensor >= tensors->count || request->has_ended || cuts->count == FERRY_MAX_MEMBERS)
		return refuse(why);
	for (uint32_t at = holdings->first[tensor]; at; at = holdings->next[at - 1])
		if (ferry_box_holds(rank, holdings->parts[at - 1].box, box))
			return ferry_cuts_add(cuts, &holdings->parts[at - 1], box, why);
	return refuse(why);
}

static enum ferry_code read_cuts(struct ferry_query *query, struct ferry_cuts *cuts,
				 struct ferry_status *why)
{
	const struct ferry_data *published = &query->publication->op.data;
	enum ferry_code code = ferry_data_check_range(published, 0, 0, why);

	*cuts = (struct ferry_cuts){ published->members->view.bundle };
	while (!code && query->request.left)
		code = add_cut(query->publication->holdings, &query->request, cuts, why);
	if (code)
		ferry_cuts_clear(cuts);
	return code;
}

static enum ferry_code answer_checksum(struct ferry_holdings *holdings, struct ferry_query *query,
				       struct ferry_status *why)
{
	uint64_t hash = ferry_hash_bytes(query->request.at, query->request.left, 0);
	struct checksum checksum = { hash | 1 }, *kept;
	enum ferry_code code;
	struct ferry_cuts cuts;
	bool is_known;

	pthread_mutex_lock(&holdings->lock);
	holdings->checksums = holdings->checksums ?: calloc(CHECKSUMS_KEPT, sizeof(*kept));
	kept = holdings->checksums ? &holdings->checksums[hash % CHECKSUMS_KEPT] : NULL;
	is_known = kept && kept->request == checksum.request;
	checksum.sum = is_known ? kept->sum : 0;
	pthread_mutex_unlock(&holdings->lock);
	if (!kept)
		return ferry_fail_no_memory(why, "checksums");
	if (!is_known) {
		code = read_cuts(query, &cuts, why);
		code = code ?: ferry_cuts_checksum(&cuts, &checksum.sum, why);
		if (code)
			return code;
		pthread_mutex_lock(&holdings->lock);
		*kept = checksum;
		pthread_mutex_unlock(&holdings->lock);
	}
	ferry_put_word(&query->reply, checksum.sum);
	return FERRY_OK;
}

static enum ferry_code answer_reader(struct ferry_holdings *holdings, bool joins,
				     struct ferry_query *query, struct ferry_status *why)
{
	const void *body = ferry_take(&query->request, joins ? sizeof(struct ferry_join) :
							       sizeof(struct ferry_leave));

	if (!body ||
	    (joins && !ferry_contact_is_sound(&((const struct ferry_join *)body)->contact)))
		return refuse(why);
	pthread_mutex_lock(&holdings->lock);
	if (joins)
		ferry_registry_join(&holdings->registry, body, &query->reply);
	else
		ferry_registry_leave(&holdings->registry, body, &query->reply);
	pthread_mutex_unlock(&holdings->lock);
	return FERRY_OK;
}

enum ferry_code ferry_holdings_answer(struct ferry_query *query, struct ferry_status *why)
{
	enum ferry_code code =
		query->publication->holdings ? FERRY_OK : attach_alone(query->publication, why);
	struct ferry_holdings *holdings = query->publication->holdings;
	uint64_t request = ferry_take_word(&query->request);
	struct ferry_cuts cuts;

	if (code)
		return code;
	switch (request) {
	case FERRY_REQUEST_LISTING:
		ferry_put_word(&query->reply, holdings->stamp);
		ferry_put(&query->reply, holdings->listing->encoded.bytes.data,
			  ferry_take_word(&query->request) == holdings->listing->digest ?
				  sizeof(uint64_t) :
				  holdings->listing->encoded.size);
		return FERRY_OK;
	case FERRY_REQUEST_CUTS:
		return read_cuts(query, &cuts, why) ?: ferry_cuts_bundle(&cuts, &query->views, why);
	case FERRY_REQUEST_CHECKSUM:
		return answer_checksum(holdings, query, why);
	case FERRY_REQUEST_JOIN:
	case FERRY_REQUEST_LEAVE:
		return answer_reader(holdings, request == FERRY_REQUEST_JOIN, query, why);
	default:
		return refuse(why);
	}
}
