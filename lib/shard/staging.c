// SPDX-License-Identifier: MIT
/* An atomic assembly's own copy of its parts, which goes into the destination once it is whole. */
#include <ferry/memory.h>

#include "base/tensor.h"
#include "shard/assembly.h"
#include "shard/relay.h"

#define ALIGNMENT 256

static size_t room_for(const struct ferry_target *destination, size_t part)
{
	return ALIGN_UP(destination->bundle->facts[destination->parts[part].member].bytes,
			ALIGNMENT);
}

/* A GPU that serves a model seldom has room for it twice, and the host then takes it. */
static enum ferry_code allocate(struct ferry_assembly *assembly, struct ferry_device *device,
				struct ferry_status *why)
{
	size_t bytes = 0;
	enum ferry_code code;

	for (size_t i = 0; i < assembly->part_count; i++)
		bytes += room_for(&assembly->destination, i);
	*device = assembly->destination.bundle->whole->device;
	code = ferry_alloc(*device, bytes, &assembly->staging_block, why);
	if (code == FERRY_RESOURCE_EXHAUSTED && !ferry_device_is_host(*device)) {
		*device = (struct ferry_device){ FERRY_PLATFORM_HOST };
		code = ferry_alloc(*device, bytes, &assembly->staging_block, why);
	}
	return ferry_while(code, why, "an atomic fetch needs a copy of its destination");
}

enum ferry_code ferry_staging_make(struct ferry_assembly *assembly, struct ferry_status *why)
{
	const struct ferry_target *destination = &assembly->destination;
	struct ferry_bundle_member *members = malloc((assembly->part_count + 1) * sizeof(*members));
	struct ferry_target *staging = &assembly->staging;
	struct ferry_device device = { 0 };
	enum ferry_code code;
	size_t at = 0;

	staging->parts = malloc((assembly->part_count + 1) * sizeof(*staging->parts));
	code = members && staging->parts ? allocate(assembly, &device, why) :
					   ferry_fail_no_memory(why, "the places");
	for (size_t i = 0; !code && i < assembly->part_count; at += room_for(destination, i++)) {
		const struct ferry_part *part = &destination->parts[i];
		const struct ferry_tensor *own = &destination->bundle->members[part->member].tensor;

		staging->parts[i] = (struct ferry_part){ part->tensor, i, part->box };
		members[i] = (struct ferry_bundle_member){ NULL,
							   { (char *)assembly->staging_block + at,
							     device, own->dtype, own->rank,
							     own->shape } };
	}
	code = code  ?:
		       ferry_bundle_create(members, assembly->part_count, NULL, &staging->bundle,
					   why);
	free(members);
	return code;
}

static enum ferry_code view_destination(const struct ferry_assembly *assembly,
					struct ferry_bundle **made, struct ferry_status *why)
{
	const struct ferry_part *parts = assembly->destination.parts;
	struct ferry_cuts cuts = { assembly->destination.bundle };
	enum ferry_code code = FERRY_OK;

	for (size_t i = 0; !code && i < assembly->part_count; i++)
		code = ferry_cuts_add(&cuts, &parts[i], parts[i].box, why);
	code = code ?: ferry_cuts_bundle(&cuts, made, why);
	ferry_cuts_clear(&cuts);
	return code;
}

/* A fetch from the node itself copies between any strides and devices. */
enum ferry_code ferry_staging_commit(struct ferry_assembly *assembly, struct ferry_status *why)
{
	const struct ferry_op_options staged = { sizeof(staged),
						 .bundle = assembly->staging.bundle };
	const struct ferry_chunk_name name =
		ferry_chunk_name(assembly->id, assembly->route->chunk_count);
	const struct ferry_contact own = { assembly->assembler->identity->incarnation };
	struct ferry_op_options options = ferry_assembly_options(assembly, NULL);
	struct ferry_op *publication = NULL, *copy = NULL;
	struct ferry_peer *self = NULL;
	enum ferry_code code = view_destination(assembly, &options.bundle, why);

	options.path = FERRY_PATH_AUTO;
	code = code ?: ferry_assembly_reach(assembly, &own, 0, &self, why);
	code = code  ?:
		       ferry_publisher_publish(assembly->peer->fetches->publisher, name.text, 1,
					       NULL, &staged, &publication, why);
	code = code ?: ferry_fetch(self, name.text, NULL, NULL, &options, &copy, why);
	assembly->has_written = !code;
	code = code ?: ferry_op_wait(copy, FERRY_FOREVER, why);
	ferry_op_release(copy);
	ferry_op_release(publication);
	ferry_bundle_release(options.bundle);
	ferry_assembly_let_go(assembly, self);
	return code;
}

void ferry_staging_free(struct ferry_assembly *assembly)
{
	ferry_bundle_release(assembly->staging.bundle);
	free(assembly->staging.parts);
	ferry_free(assembly->staging_block);
	assembly->staging = (struct ferry_target){ 0 };
	assembly->staging_block = NULL;
}
