// SPDX-License-Identifier: MIT
#include "peer/reception.h"

#include <string.h>

/* Comparing more members than this takes longer than handing them to an offload. */
#define COMPARED_AT_ONCE 8192

void ferry_reception_init(struct ferry_reception *reception, struct ferry_op *op,
			  const struct ferry_op_options *options)
{
	if (options->flags & FERRY_OP_PARTIAL)
		reception->terms = FERRY_BIND_PARTLY | (op->data.fetched ? FERRY_BIND_SKIPPING : 0);
	reception->posted = options->bundle ? ferry_bundle_get(options->bundle) : NULL;
	reception->device = options->device;
	op->has_parts = true;
}

void ferry_reception_destroy(struct ferry_reception *reception, struct ferry_engine *engine)
{
	ferry_bundle_dispose(reception->posted, engine);
	ferry_bundle_dispose(reception->sent.bundle, engine);
	*reception = (struct ferry_reception){ 0 };
}

bool ferry_reception_meet(struct ferry_reception *reception, struct ferry_op *op,
			  const struct ferry_header *sent)
{
	const struct ferry_members *own = op->data.members;

	if (!ferry_entry_set_shape(&op->entry, sent))
		return false;
	op->has_parts = true;
	op->entry.header.description = sent->description;
	op->entry.header.members = reception->sent = sent->members;
	ferry_bundle_get(sent->members.bundle);
	reception->needs_binding = !own || own->view.bundle->count > COMPARED_AT_ONCE ||
				   !ferry_bundle_fits_in_order(sent->members, own->view);
	return true;
}

static enum ferry_code make_data(struct ferry_reception *reception, const struct ferry_op *op,
				 struct ferry_bundle *bound, struct ferry_status *why)
{
	const struct ferry_data *own = &op->data;
	struct ferry_data *data = malloc(sizeof(*data));
	enum ferry_code code;

	if (!data)
		return ferry_fail_no_memory(why, "a destination");
	*data = (struct ferry_data){ .store = own->store,
				     .demand = own->demand,
				     .fetched = own->fetched,
				     .intact = own->intact,
				     .context = own->context };
	code = ferry_data_set_bundle(data, bound, own->store ? &own->store->picks : NULL, why);
	if (code)
		free(data);
	else
		reception->bound = data;
	return code;
}

enum ferry_code ferry_reception_bind(struct ferry_reception *reception, struct ferry_op *op,
				     char *block, struct ferry_status *why)
{
	struct ferry_binding binding = { reception->sent, .terms = reception->terms };
	struct ferry_bundle *bound = NULL;
	enum ferry_code code;

	if (op->data.members)
		binding.destination = op->data.members->view;
	if (op->data.members && ferry_bundle_fits_in_order(binding.sent, binding.destination))
		return FERRY_OK;
	code = ferry_binding_plan(&binding, why);
	if (!code && !block && binding.block_bytes)
		code = ferry_alloc_private(reception->device, binding.block_bytes, &op->memory.data,
					   why);
	code = code  ?:
		       ferry_binding_apply(&binding, block ?: op->memory.data, reception->device,
					   &bound, why);
	code = code ?: make_data(reception, op, bound, why);
	/* What goes into Ferry's own memory alone goes on after its handle is released. */
	if (!code && binding.allocates_all && !block)
		reception->bound->intact = NULL;
	reception->is_diverted = binding.is_diverted;
	reception->allocates_all = binding.allocates_all;
	ferry_bundle_release(bound);
	ferry_binding_destroy(&binding);
	/* What is bound holds the regions that it needs itself. */
	ferry_data_release(&op->data);
	return code;
}

void ferry_reception_adopt(struct ferry_reception *reception, struct ferry_op *op)
{
	struct ferry_data *bound = reception->bound;

	if (!bound)
		return;
	bound->members->watchers = op->data.members ? op->data.members->watchers : 0;
	ferry_members_free(op->data.members, op->engine);
	op->data = *bound;
	free(bound);
	reception->bound = NULL;
}

void *ferry_reception_repack(const struct ferry_reception *reception, const char *bytes)
{
	size_t block_bytes = 0;
	struct ferry_arrangement *packed = ferry_bundle_pack(reception->sent, &block_bytes);
	void *block = NULL;

	if (packed && ferry_try_alloc_private(block_bytes, &block)) {
		ferry_arrangement_move(packed, block);
		for (const struct ferry_data_segment *it = packed->segments;
		     it < packed->segments + packed->count; it++)
			memcpy(it->data, bytes + it->start, it->bytes);
	}
	free(packed);
	return block;
}

size_t ferry_reception_extent_of(const struct ferry_reception *reception, const struct ferry_op *op,
				 uint32_t members)
{
	const struct ferry_bundle *bundle = op->data.members->view.bundle;
	struct ferry_extent all = ferry_data_segments(&op->data);
	uint32_t before = 0;

	if (reception->is_diverted)
		return SIZE_MAX;
	if (bundle != reception->posted && members)
		members = bundle->reach[members - 1];
	while (all.count) {
		uint32_t half = all.count / 2;
		bool is_needed = all.segments[before + half].member < members;

		before += is_needed ? half + 1 : 0;
		all.count = is_needed ? all.count - half - 1 : half;
	}
	return before ? ferry_data_segment_end(&all.segments[before - 1]) : 0;
}

void ferry_reception_amend_result(const struct ferry_reception *reception,
				  const struct ferry_op *op, struct ferry_result *result)
{
	if (!reception->sent.bundle)
		return;
	result->bytes =
		ferry_data_bytes_on(&op->data, false) + ferry_data_bytes_on(&op->data, true);
	result->bundle = op->data.members->view.bundle;
	result->metadata = reception->sent.bundle->options.metadata;
	result->metadata_bytes = reception->sent.bundle->options.metadata_bytes;
	result->flags = reception->is_diverted ? FERRY_RESULT_DIVERTED : 0;
}
