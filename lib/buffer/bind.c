// SPDX-License-Identifier: MIT
/* Finding a place for each member that was sent, before anything is written. */
#include <string.h>

#include "base/tensor.h"
#include "buffer/bundle.h"

/* Enough for any kernel's loads, and what cuMemAlloc() gives. */
#define ALIGNMENT 256

#define NOT_PLACED SIZE_MAX

struct ferry_member_binding {
	uint32_t own; /* the destination's member of its name, or FERRY_NO_MEMBER */
	bool is_allocated, stays;
	size_t offset; /* in the block; for the first of some tied members, that of any of them */
	size_t bytes;
};

/* A member of the destination. */
struct place {
	uint32_t sent; /* what it has met, plus 1 */
	/* For the first of some tied ones, what they get their bytes from, plus 1. */
	uint32_t filler;
};

/* What travels of a member. The view has been measured, so its axis is there. */
static struct ferry_tensor picked(struct ferry_bundle_view view, uint32_t index, int64_t *shape)
{
	struct ferry_tensor tensor = view.bundle->members[index].tensor;

	ferry_tensor_pick(&tensor, view.axis, view.blocks, shape, NULL);
	return tensor;
}

static bool has_form_of(struct ferry_bundle_view sent, struct ferry_bundle_view own, uint32_t index)
{
	int64_t sent_shape[FERRY_MAX_RANK], own_shape[FERRY_MAX_RANK];
	struct ferry_tensor a, b;

	if (sent.bundle->facts[index].like_previous && own.bundle->facts[index].like_previous)
		return true;
	a = picked(sent, index, sent_shape);
	b = picked(own, index, own_shape);
	return ferry_tensor_same_form(&a, &b);
}

bool ferry_bundle_fits_in_order(struct ferry_bundle_view sent, struct ferry_bundle_view own)
{
	const struct ferry_bundle *a = sent.bundle, *b = own.bundle;
	bool are_whole = sent.axis == FERRY_NO_AXIS && own.axis == FERRY_NO_AXIS;

	if (are_whole && b->last_fitted == a->id)
		return true;
	if (a->count != b->count || a->has_names != b->has_names || b->has_ties)
		return false;
	for (uint32_t i = 0; i < a->count; i++)
		if ((a->has_names && strcmp(a->members[i].name, b->members[i].name) != 0) ||
		    !has_form_of(sent, own, i))
			return false;
	if (are_whole)
		own.bundle->last_fitted = a->id;
	return true;
}

static enum ferry_code check_kinds(const struct ferry_bundle *sent, const struct ferry_bundle *own,
				   struct ferry_status *why)
{
	if (sent->count && own->count && sent->has_names != own->has_names)
		return ferry_fail(
			why, FERRY_INVALID_ARGUMENT,
			"the members that were sent have %s, and the destination's have %s",
			sent->has_names ? "names" : "no names", own->has_names ? "names" : "none");
	if (!sent->has_names && !own->has_names && sent->count != own->count)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "%u members were sent, and the destination has %u", sent->count,
				  own->count);
	return FERRY_OK;
}

/* A sender alone must not make a receive succeed that has left its destination as it was. */
static bool is_optional(const struct ferry_binding *binding, const struct ferry_bundle *bundle,
			uint32_t index)
{
	const struct ferry_bundle *own = binding->destination.bundle;

	return bundle->members[index].flags & FERRY_MEMBER_OPTIONAL &&
	       (bundle == own || own->options.flags & FERRY_BUNDLE_DIVERTIBLE);
}

/* For a member of one end's view that the other end lacks. */
static enum ferry_code do_without(struct ferry_binding *binding, struct ferry_bundle_view view,
				  uint32_t index, struct ferry_status *why)
{
	char text[FERRY_TENSOR_TEXT_SIZE];
	int64_t shape[FERRY_MAX_RANK];
	struct ferry_tensor tensor;

	if (is_optional(binding, view.bundle, index)) {
		binding->is_diverted = true;
		return FERRY_OK;
	}
	if (binding->terms & FERRY_BIND_PARTLY && view.bundle->has_names)
		return FERRY_OK;
	tensor = picked(view, index, shape);
	ferry_tensor_format(&tensor, text, sizeof(text));
	if (view.bundle == binding->sent.bundle)
		ferry_fail(why, FERRY_INVALID_ARGUMENT,
			   "%s was sent, and the destination has no such member", text);
	else
		ferry_fail(why, FERRY_INVALID_ARGUMENT, "none was sent, and the destination is %s",
			   text);
	return ferry_fail_at_member(view.bundle, index, FERRY_INVALID_ARGUMENT, why);
}

static bool is_convertible(const struct ferry_binding *binding, uint32_t own)
{
	return binding->destination.bundle->members[own].flags & FERRY_MEMBER_CONVERTIBLE;
}

static enum ferry_code check_form(struct ferry_binding *binding, uint32_t index, uint32_t own,
				  struct ferry_status *why)
{
	char sent_text[FERRY_TENSOR_TEXT_SIZE], own_text[FERRY_TENSOR_TEXT_SIZE];
	int64_t sent_shape[FERRY_MAX_RANK], own_shape[FERRY_MAX_RANK];
	struct ferry_tensor sent = picked(binding->sent, index, sent_shape), converted = sent;
	struct ferry_tensor wanted = picked(binding->destination, own, own_shape);

	if (ferry_tensor_same_form(&sent, &wanted))
		return FERRY_OK;
	binding->is_diverted = true;
	converted.dtype = wanted.dtype;
	if (!wanted.rank && sent.rank == 1 && sent.shape[0] == 1)
		converted.rank = 0;
	if (is_convertible(binding, own) && ferry_tensor_same_form(&converted, &wanted))
		return FERRY_OK;
	return ferry_fail(why, FERRY_INVALID_ARGUMENT, "%s was sent, and the destination is %s",
			  ferry_tensor_format(&sent, sent_text, sizeof(sent_text)),
			  ferry_tensor_format(&wanted, own_text, sizeof(own_text)));
}

static enum ferry_code check_tie(struct ferry_binding *binding, struct place *places,
				 uint32_t index, uint32_t own, struct ferry_status *why)
{
	uint32_t *filler = &places[binding->destination.bundle->facts[own].tie].filler;
	const struct ferry_member_facts *sent = binding->sent.bundle->facts;

	binding->members[index].stays = *filler;
	*filler = *filler ?: index + 1;
	if (sent[*filler - 1].tie == sent[index].tie)
		return FERRY_OK;
	binding->is_diverted = true;
	if (is_convertible(binding, own))
		return FERRY_OK;
	return ferry_fail(
		why, FERRY_INVALID_ARGUMENT,
		"in the destination it is the same memory as another member, and in what was sent it is not");
}

static enum ferry_code meet(struct ferry_binding *binding, struct place *places, uint32_t index,
			    struct ferry_status *why)
{
	const struct ferry_bundle *sent = binding->sent.bundle,
				  *destination = binding->destination.bundle;
	uint32_t own = sent->has_names ? ferry_bundle_find(destination, sent->members[index].name) :
		       index < destination->count ? index :
						    FERRY_NO_MEMBER;
	enum ferry_code code;

	binding->members[index].own = own;
	if (own == FERRY_NO_MEMBER)
		return do_without(binding, binding->sent, index, why);
	if (places[own].sent)
		code = ferry_fail(why, FERRY_INVALID_ARGUMENT, "it was sent twice");
	else
		code = check_form(binding, index, own, why) ?:
			       check_tie(binding, places, index, own, why);
	places[own].sent = index + 1;
	return ferry_fail_at_member(sent, index, code, why);
}

static enum ferry_code meet_all(struct ferry_binding *binding, struct ferry_status *why)
{
	const struct ferry_bundle *sent = binding->sent.bundle, *own = binding->destination.bundle;
	struct place *places = calloc(own->count + 1, sizeof(*places));
	enum ferry_code code;

	if (!places)
		return ferry_fail_no_memory(why, "matching members");
	code = check_kinds(sent, own, why);
	for (uint32_t i = 0; !code && i < sent->count; i++)
		code = meet(binding, places, i, why);
	for (uint32_t i = 0; !code && i < own->count; i++)
		if (!places[i].sent)
			code = do_without(binding, binding->destination, i, why);
	free(places);
	return code;
}

static void allocate(struct ferry_binding *binding, uint32_t index)
{
	struct ferry_member_binding *member = &binding->members[index];
	size_t *offset = &binding->members[binding->sent.bundle->facts[index].tie].offset;
	int64_t shape[FERRY_MAX_RANK];
	struct ferry_tensor tensor = picked(binding->sent, index, shape);

	ferry_tensor_bytes(&tensor, &member->bytes, NULL);
	member->is_allocated = true;
	member->stays = *offset != NOT_PLACED;
	if (!member->stays) {
		*offset = binding->block_bytes;
		binding->block_bytes += ALIGN_UP(member->bytes, ALIGNMENT);
	}
	member->offset = *offset;
}

static enum ferry_code place_the_rest(struct ferry_binding *binding, struct ferry_status *why)
{
	bool all_in_place = true;

	binding->allocates_all = true;
	for (uint32_t i = 0; i < binding->sent.bundle->count; i++) {
		struct ferry_member_binding *member = &binding->members[i];
		bool is_unwanted = member->own == FERRY_NO_MEMBER && binding->destination.bundle &&
				   !is_optional(binding, binding->sent.bundle, i);

		if (is_unwanted && binding->terms & FERRY_BIND_SKIPPING)
			member->stays = true;
		else if (member->own == FERRY_NO_MEMBER || binding->is_diverted)
			allocate(binding, i);
		binding->allocates_all &= member->is_allocated;
		all_in_place &= member->own != FERRY_NO_MEMBER && !member->is_allocated;
	}
	if (all_in_place || !binding->destination.bundle ||
	    binding->destination.axis == FERRY_NO_AXIS)
		return FERRY_OK;
	return ferry_fail(why, FERRY_INVALID_ARGUMENT,
			  "a destination that has blocks must take each member as it was sent");
}

static struct ferry_bundle *bound_earlier(const struct ferry_binding *binding)
{
	struct ferry_bundle_view view = binding->destination;
	struct ferry_bundle *own = view.bundle;

	pthread_mutex_lock(&own->lock);
	view.bundle = own->last_bound ? ferry_bundle_get(own->last_bound) : NULL;
	pthread_mutex_unlock(&own->lock);
	if (view.bundle && view.bundle->bound_to == binding->sent.bundle->id &&
	    view.bundle->terms == binding->terms &&
	    !(view.axis != FERRY_NO_AXIS && view.bundle->count > own->count) &&
	    ferry_bundle_fits_in_order(binding->sent, view))
		return view.bundle;
	ferry_bundle_release(view.bundle);
	return NULL;
}

enum ferry_code ferry_binding_plan(struct ferry_binding *binding, struct ferry_status *why)
{
	uint32_t count = binding->sent.bundle->count;
	enum ferry_code code;

	if (binding->destination.bundle && (binding->bound = bound_earlier(binding)))
		return FERRY_OK;
	binding->members = malloc((count + 1) * sizeof(*binding->members));
	if (!binding->members)
		return ferry_fail_no_memory(why, "matching members");
	for (uint32_t i = 0; i < count; i++)
		binding->members[i] =
			(struct ferry_member_binding){ FERRY_NO_MEMBER, .offset = NOT_PLACED };
	code = binding->destination.bundle ? meet_all(binding, why) : FERRY_OK;
	return code ?: place_the_rest(binding, why);
}

static bool is_in_place(const struct ferry_member_binding *member)
{
	return member->own != FERRY_NO_MEMBER && !member->is_allocated;
}

static enum ferry_code new_bound(const struct ferry_binding *binding, char *block,
				 struct ferry_device device, struct ferry_bundle **bound,
				 struct ferry_status *why)
{
	const struct ferry_bundle *sent = binding->sent.bundle, *own = binding->destination.bundle;
	struct ferry_bundle_options options = { 0 };
	/* The weight has room for each member's shape. */
	struct ferry_bundle_member *members =
		malloc(sent->count * sizeof(*members) +
		       (binding->sent.axis != FERRY_NO_AXIS) * sent->weight + 1);
	enum ferry_code code;
	int64_t *shape;

	if (!members)
		return ferry_fail_no_memory(why, "matching members");
	shape = (int64_t *)(members + sent->count);
	for (uint32_t i = 0; i < sent->count; i++) {
		const struct ferry_member_binding *member = &binding->members[i];
		struct ferry_tensor *tensor = &members[i].tensor;

		members[i] = (struct ferry_bundle_member){ sent->members[i].name };
		if (own && is_in_place(member)) {
			*tensor = own->members[member->own].tensor;
			continue;
		}
		*tensor = picked(binding->sent, i, shape);
		shape += tensor->shape == shape ? tensor->rank : 0;
		tensor->data = member->bytes ? block + member->offset : NULL;
		tensor->device = device;
		tensor->strides = NULL;
	}
	if (own)
		options = own->options;
	options.metadata_bytes = 0;
	code = ferry_bundle_new(members, sent->count, &options, bound, why);
	free(members);
	return code;
}

static enum ferry_code measure_reach(const struct ferry_binding *binding,
				     struct ferry_bundle *bound, struct ferry_status *why)
{
	uint32_t count = binding->destination.bundle->count;

	bound->reach = calloc(count + 1, sizeof(*bound->reach));
	if (!bound->reach)
		return ferry_fail_no_memory(why, "matching members");
	for (uint32_t i = 0; i < bound->count; i++)
		if (is_in_place(&binding->members[i]))
			bound->reach[binding->members[i].own] = i + 1;
	for (uint32_t i = 1; i < count; i++)
		bound->reach[i] = MAX(bound->reach[i], bound->reach[i - 1]);
	return FERRY_OK;
}

/* The next operation between these two bundles then registers and describes nothing. */
static void remember(const struct ferry_binding *binding, struct ferry_bundle *bound)
{
	struct ferry_bundle *own = binding->destination.bundle, *older;

	bound->bound_to = binding->sent.bundle->id;
	bound->terms = binding->terms;
	pthread_mutex_lock(&own->lock);
	older = own->last_bound;
	own->last_bound = ferry_bundle_get(bound);
	pthread_mutex_unlock(&own->lock);
	ferry_bundle_release(older);
}

enum ferry_code ferry_binding_apply(struct ferry_binding *binding, char *block,
				    struct ferry_device device, struct ferry_bundle **made,
				    struct ferry_status *why)
{
	bool has_place = binding->destination.bundle && !binding->is_diverted;
	struct ferry_bundle *bound = binding->bound;
	enum ferry_code code = FERRY_OK;

	if (!bound) {
		code = new_bound(binding, block, device, &bound, why);
		if (code)
			return code;
		binding->bound = bound;
		for (uint32_t i = 0; i < bound->count; i++) {
			const struct ferry_member_binding *member = &binding->members[i];

			bound->facts[i].stays = member->stays;
			bound->facts[i].origin =
				is_in_place(member) ? member->own : FERRY_NO_MEMBER;
		}
		code = ferry_bundle_locate(bound, why);
		if (!code && has_place)
			code = measure_reach(binding, bound, why);
		if (!code && has_place && !binding->block_bytes)
			remember(binding, bound);
	}
	if (!code)
		*made = ferry_bundle_get(bound);
	return code;
}

void ferry_binding_destroy(struct ferry_binding *binding)
{
	ferry_bundle_release(binding->bound);
	free(binding->members);
}

struct ferry_arrangement *ferry_bundle_pack(struct ferry_bundle_view sent, size_t *block_bytes)
{
	struct ferry_arrangement *packed =
		malloc(sizeof(*packed) + sent.bundle->count * sizeof(*packed->segments));
	struct ferry_binding binding = { sent };

	if (!packed || ferry_binding_plan(&binding, NULL)) {
		free(packed);
		return NULL;
	}
	*packed = (struct ferry_arrangement){ 0 };
	for (uint32_t i = 0; i < sent.bundle->count; i++) {
		const struct ferry_member_binding *member = &binding.members[i];

		if (member->bytes)
			packed->segments[packed->count++] =
				(struct ferry_data_segment){ (char *)member->offset, member->bytes,
							     packed->bytes, .member = i };
		packed->bytes += member->bytes;
	}
	*block_bytes = binding.block_bytes;
	free(binding.members);
	return packed;
}
