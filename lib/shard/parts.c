// SPDX-License-Identifier: MIT
/* Which part of which listed tensor each member of an assembly's destination is. */
#include "base/tensor.h"
#include "shard/assembly.h"

/* Whole tensors meet the listing as they would a bundle that was sent, so they may be diverted or allocated. */
static enum ferry_code meet_wholes(struct ferry_assembly *assembly, struct ferry_status *why)
{
	struct ferry_bundle *tensors = assembly->route->listing->tensors;
	struct ferry_incoming *incoming = &assembly->fetch->incoming;
	const int64_t bytes = tensors->whole->bytes;
	const struct ferry_header sent = {
		.tensor = { .dtype = { FERRY_DTYPE_UINT, 8, 1 }, 1, &bytes },
		.bytes = bytes,
		.description = assembly->route->listing->digest,
		.members = { tensors, FERRY_NO_AXIS },
	};
	struct ferry_op *op = &incoming->op;
	enum ferry_code code;

	ferry_engine_lock(op->engine);
	code = ferry_incoming_fit(incoming, &sent, why);
	ferry_engine_unlock(op->engine);
	if (code || !incoming->reception.needs_binding)
		return code;
	code = ferry_reception_bind(&incoming->reception, op, op->data.only.data, why);
	if (!code && incoming->reception.bound)
		code = ferry_data_hold(incoming->reception.bound, true, why);
	ferry_engine_lock(op->engine);
	ferry_reception_adopt(&incoming->reception, op);
	ferry_engine_unlock(op->engine);
	return code;
}

static void add_wholes(struct ferry_assembly *assembly)
{
	const struct ferry_bundle *own = assembly->destination.bundle;

	for (uint32_t i = 0; i < own->count; i++)
		if (own->facts[i].bytes && !own->facts[i].stays)
			assembly->destination.parts[assembly->part_count++] = (struct ferry_part){
				i, i, { ferry_origin, own->members[i].tensor.shape }
			};
}

static enum ferry_code check_fit(const struct ferry_placed *placed,
				 const struct ferry_tensor *whole, struct ferry_status *why)
{
	char sent[FERRY_TENSOR_TEXT_SIZE], own[FERRY_TENSOR_TEXT_SIZE];
	struct ferry_tensor claimed = placed->whole;

	if (!claimed.shape)
		claimed.shape = claimed.rank == whole->rank ? whole->shape : placed->box.shape;
	ferry_tensor_format(whole, sent, sizeof(sent));
	if (!ferry_tensor_same_form(whole, &claimed))
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "%s was published, and the destination is a part of %s", sent,
				  ferry_tensor_format(&claimed, own, sizeof(own)));
	if (ferry_box_is_empty(whole->rank, placed->box) ||
	    ferry_box_holds(whole->rank, (struct ferry_box){ ferry_origin, whole->shape },
			    placed->box))
		return FERRY_OK;
	ferry_fail(why, FERRY_INVALID_ARGUMENT, "%s was published, which has no ", sent);
	ferry_status_append_box(why, whole->rank, placed->box);
	return FERRY_INVALID_ARGUMENT;
}

static enum ferry_code note_unpublished(struct ferry_fetch *fetch, uint32_t member,
					struct ferry_status *why)
{
	if (!ferry_bytes_fit(&fetch->unpublished, (fetch->unpublished_count + 1) * sizeof(member)))
		return ferry_fail_no_memory(why, "the places");
	((uint32_t *)fetch->unpublished.data)[fetch->unpublished_count++] = member;
	return FERRY_OK;
}

/* @part_of is that of each of the destination's first tied members, plus 1. */
static enum ferry_code add_placed(struct ferry_assembly *assembly,
				  const struct ferry_placed *placed, uint32_t member, bool *is_met,
				  uint32_t *part_of, struct ferry_status *why)
{
	const struct ferry_bundle *tensors = assembly->route->listing->tensors;
	uint32_t tensor = ferry_bundle_find(tensors, placed->name), *part = &part_of[placed->tie];
	enum ferry_code code;

	if (tensor == FERRY_NO_MEMBER &&
	    assembly->fetch->incoming.reception.terms & FERRY_BIND_PARTLY)
		return note_unpublished(assembly->fetch, member, why);
	if (tensor == FERRY_NO_MEMBER)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "the destination has it, and none was published");
	code = check_fit(placed, &tensors->members[tensor].tensor, why);
	is_met[tensor] = true;
	if (code || ferry_box_is_empty(placed->whole.rank, placed->box))
		return code;
	/* Tied members get the last one's values, as from PyTorch's load_state_dict(). */
	*part = *part ?: ++assembly->part_count;
	assembly->destination.parts[*part - 1] = (struct ferry_part){ tensor, member, placed->box };
	return FERRY_OK;
}

static enum ferry_code check_all_met(const struct ferry_bundle *tensors, const bool *is_met,
				     struct ferry_status *why)
{
	for (uint32_t i = 0; i < tensors->count; i++)
		if (!is_met[i] && !(tensors->members[i].flags & FERRY_MEMBER_OPTIONAL))
			return ferry_fail_at_member(
				tensors, i,
				ferry_fail(
					why, FERRY_INVALID_ARGUMENT,
					"it was published, and the destination has no part of it"),
				why);
	return FERRY_OK;
}

static int compare_parts(const void *first, const void *second, void *tensors)
{
	const struct ferry_part *a = first, *b = second;

	if (a->tensor != b->tensor)
		return a->tensor < b->tensor ? -1 : 1;
	return ferry_box_compare(((struct ferry_bundle *)tensors)->members[a->tensor].tensor.rank,
				 a->box, b->box);
}

static enum ferry_code add_places(struct ferry_assembly *assembly, struct ferry_status *why)
{
	struct ferry_bundle *tensors = assembly->route->listing->tensors;
	struct ferry_reader places = ferry_reader_of(&assembly->places);
	uint32_t count = ferry_take_word(&places), *part_of = calloc(count + 1, sizeof(*part_of));
	bool *is_met = calloc(tensors->count + 1, sizeof(*is_met));
	enum ferry_code code =
		is_met && part_of ? FERRY_OK : ferry_fail_no_memory(why, "the places");
	struct ferry_placed placed;

	for (uint32_t i = 0; !code && ferry_places_read(&places, &placed); i++)
		code = ferry_while(add_placed(assembly, &placed, i, is_met, part_of, why), why,
				   "member \"%.200s\"", placed.name);
	if (!code && !(assembly->fetch->incoming.reception.terms & FERRY_BIND_PARTLY))
		code = check_all_met(tensors, is_met, why);
	free(is_met);
	free(part_of);
	qsort_r(assembly->destination.parts, assembly->part_count, sizeof(struct ferry_part),
		compare_parts, tensors);
	return code;
}

enum ferry_code ferry_parts_find(struct ferry_assembly *assembly, struct ferry_status *why)
{
	struct ferry_target *destination = &assembly->destination;
	enum ferry_code code = assembly->places.size ? FERRY_OK : meet_wholes(assembly, why);

	if (code)
		return code;
	destination->bundle = ferry_assembly_op(assembly)->data.members->view.bundle;
	destination->parts = malloc((destination->bundle->count + 1) * sizeof(*destination->parts));
	if (!destination->parts)
		return ferry_fail_no_memory(why, "the places");
	if (assembly->places.size)
		return add_places(assembly, why);
	add_wholes(assembly);
	return FERRY_OK;
}
