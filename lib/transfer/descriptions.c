// SPDX-License-Identifier: MIT
#include "transfer/descriptions.h"

#include <string.h>

#include "transfer/path.h"

/* What a peer has to keep. It has room for the largest. */
#define MAX_WEIGHT ((size_t)FERRY_MAX_DESCRIPTION_BYTES + 64 * MIB)
/* About the memory that the least bundle takes. */
#define LEAST_WEIGHT KIB

struct description {
	/* One that was told, by its bundle and role; otherwise by its id. */
	struct ferry_hash_node node;
	struct ferry_list link;
	uint64_t id;
	size_t weight;
	/* One that was told has only a reference, and one that was heard is a user. */
	struct ferry_bundle *bundle;
	bool has_areas;
	struct ferry_remote_area areas[];
};

void ferry_descriptions_init(struct ferry_descriptions *descriptions, struct ferry_session *session)
{
	descriptions->session = session;
	ferry_list_init(&descriptions->told.all);
	ferry_list_init(&descriptions->heard.all);
}

static struct description *find(struct ferry_description_table *table, uint64_t number)
{
	return ferry_hash_find_number(&table->by_number, number, struct description, node);
}

static struct description *oldest(struct ferry_description_table *table)
{
	return ferry_list_first(&table->all, struct description, link);
}

static void add(struct ferry_description_table *table, struct description *it, uint64_t number)
{
	it->weight = LEAST_WEIGHT + it->bundle->weight;
	table->weight += it->weight;
	ferry_hash_add(&table->by_number, &it->node, ferry_hash_number(number));
	ferry_list_append(&table->all, &it->link);
}

static void take_out(struct ferry_description_table *table, struct description *it)
{
	table->weight -= it->weight;
	ferry_hash_remove(&table->by_number, &it->node);
	ferry_list_remove(&it->link);
	if (!table->weight)
		ferry_hash_clear(&table->by_number);
	free(it);
}

static void retract(struct ferry_descriptions *descriptions, struct description *it)
{
	ferry_session_send_number(descriptions->session, FERRY_MESSAGE_UNBUNDLE, it->id, NULL);
	ferry_bundle_forget(it->bundle);
	take_out(&descriptions->told, it);
}

static void forget(struct ferry_descriptions *descriptions, struct description *it)
{
	ferry_bundle_dispose(it->bundle, descriptions->session->engine);
	take_out(&descriptions->heard, it);
}

void ferry_descriptions_sweep(struct ferry_descriptions *descriptions)
{
	bool is_lost = descriptions->session->lost;
	struct description *it, *next;

	ferry_list_for_each_safe(it, next, &descriptions->told.all, link)
		if (is_lost || !it->bundle->users)
			retract(descriptions, it);
	while (is_lost && (it = oldest(&descriptions->heard)))
		forget(descriptions, it);
}

/* A program that makes a bundle for each operation ends them faster than a sweep comes. */
static void make_room(struct ferry_descriptions *descriptions, size_t weight)
{
	struct ferry_description_table *told = &descriptions->told;
	struct description *it;

	for (int i = 0; i < 2 && (it = oldest(told)); i++) {
		if (it->bundle->users)
			ferry_list_move(&told->all, &it->link);
		else
			retract(descriptions, it);
	}
	while (told->weight + weight > MAX_WEIGHT && (it = oldest(told)))
		retract(descriptions, it);
}

static struct ferry_remote_area name_area(struct ferry_link *link, const struct ferry_area *area,
					  bool destination)
{
	struct ferry_remote_area named = { 0 };

	if (destination && area->registration)
		link->ops->remote_keys(link, area->registration, named.keys);
	else if (!destination && area->region)
		named = (struct ferry_remote_area){ area->region->id,
						    (uintptr_t)area->region->base };
	return named;
}

static bool is_current(const struct description *it, struct ferry_link *link,
		       const struct ferry_data *data, bool destination)
{
	for (uint32_t i = 0; it->has_areas && i < it->bundle->area_count; i++) {
		struct ferry_remote_area now =
			name_area(link, &data->members->areas[i], destination);

		if (memcmp(&now, &it->areas[i], sizeof(now)) != 0)
			return false;
	}
	return it->has_areas;
}

static enum ferry_code tell(struct ferry_descriptions *descriptions, struct description *it,
			    struct ferry_status *why)
{
	struct ferry_session *session = descriptions->session;
	struct ferry_writer encoded = { 0 };
	enum ferry_code code;

	ferry_bundle_encode(it->bundle, it->has_areas ? it->areas : NULL, &encoded);
	code = encoded.lacks_memory ? ferry_fail_no_memory(why, "describing a bundle") :
				      ferry_session_make_room(session, encoded.size, why);
	if (!code) {
		make_room(descriptions, LEAST_WEIGHT + it->bundle->weight);
		ferry_session_send_parcel(session, encoded.bytes.data, encoded.size);
		ferry_session_send_number(session, FERRY_MESSAGE_BUNDLE, it->id, NULL);
		ferry_count(FERRY_COUNTER_BUNDLES_DESCRIBED, 1);
	}
	ferry_writer_free(&encoded);
	return code;
}

enum ferry_code ferry_describe(struct ferry_descriptions *descriptions,
			       const struct ferry_data *data, bool destination, uint64_t *id,
			       struct ferry_status *why)
{
	struct ferry_bundle *bundle = data->members->view.bundle;
	struct ferry_link *link = descriptions->session->link;
	bool has_areas = destination || ferry_data_paths(data) & FERRY_PULLED_PATHS;
	uint32_t area_count = has_areas ? bundle->area_count : 0;
	uint64_t number = 2 * bundle->id + destination;
	struct description *it = find(&descriptions->told, number);
	enum ferry_code code;

	if (it && (!has_areas || is_current(it, link, data, destination))) {
		ferry_list_move(&descriptions->told.all, &it->link);
		*id = it->id;
		return FERRY_OK;
	}
	if (it)
		retract(descriptions, it);
	it = malloc(sizeof(*it) + area_count * sizeof(*it->areas));
	if (!it)
		return ferry_fail_no_memory(why, "describing a bundle");
	*it = (struct description){ .id = ++descriptions->last_id,
				    .bundle = bundle,
				    .has_areas = has_areas };
	for (uint32_t i = 0; i < area_count; i++)
		it->areas[i] = name_area(link, &data->members->areas[i], destination);
	code = tell(descriptions, it, why);
	if (code) {
		free(it);
		return code;
	}
	bundle->references++;
	add(&descriptions->told, it, number);
	*id = it->id;
	return FERRY_OK;
}

static enum ferry_code refuse(const struct ferry_status *reason, struct ferry_status *why)
{
	return ferry_fail(why, FERRY_DATA_LOSS, "it broke the protocol with a bundle: %s",
			  reason->message);
}

static enum ferry_code hear(struct ferry_descriptions *descriptions, uint64_t id,
			    struct ferry_status *why)
{
	struct ferry_session *session = descriptions->session;
	struct ferry_parcel *parcel = &session->parcel;
	struct ferry_status reason;
	struct description *it;
	enum ferry_code code;

	if (find(&descriptions->heard, id))
		return ferry_fail_protocol(why, "it describes two bundles under one id");
	it = calloc(1, sizeof(*it));
	code = it ? ferry_bundle_decode(parcel->buffer.data, parcel->size, &it->bundle, &reason) :
		    FERRY_RESOURCE_EXHAUSTED;
	if (code) {
		free(it);
		return code == FERRY_RESOURCE_EXHAUSTED ? ferry_session_starve(session, why) :
							  refuse(&reason, why);
	}
	ferry_session_drop_parcel(session);
	add(&descriptions->heard, it, id);
	if (descriptions->heard.weight > MAX_WEIGHT)
		return ferry_fail_protocol(why, "it describes more bundles than it may");
	return FERRY_OK;
}

enum ferry_code ferry_descriptions_handle(struct ferry_descriptions *descriptions,
					  const struct ferry_message *message,
					  struct ferry_status *why)
{
	uint64_t id = message->body->number;
	struct description *it;

	if (message->type == FERRY_MESSAGE_BUNDLE)
		return hear(descriptions, id, why);
	it = find(&descriptions->heard, id);
	if (!it)
		return ferry_fail_protocol(why, "it ends a bundle that it has not described");
	forget(descriptions, it);
	return FERRY_OK;
}

enum ferry_code ferry_description_find(struct ferry_descriptions *descriptions, uint64_t id,
				       struct ferry_bundle_view *view, size_t bytes,
				       struct ferry_status *why)
{
	struct description *it = find(&descriptions->heard, id);
	struct ferry_status reason;
	size_t described = 0;

	if (!it || view->blocks > FERRY_MAX_BLOCKS)
		return ferry_fail_protocol(
			why, "it names a bundle that it has not described, or too many blocks");
	view->bundle = it->bundle;
	if (ferry_bundle_measure(*view, &described, &reason))
		return refuse(&reason, why);
	return described == bytes ?
		       FERRY_OK :
		       ferry_fail_protocol(
			       why, "a bundle's members do not have the size that it states");
}
