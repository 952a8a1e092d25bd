// SPDX-License-Identifier: MIT
/* An assembly's life: from the call, or from a fetch that has found shards, to the end of its thread. */
#include "shard/assembly.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/cancel.h"
#include "base/options.h"
#include "session/connect/proof.h"
#include "shard/holdings.h"
#include "shard/relay.h"

/* NULL if there is no memory. */
static struct ferry_assembly *create(void)
{
	struct ferry_assembly *assembly = calloc(1, sizeof(*assembly));

	if (assembly)
		assembly->cancel_fd = -1;
	return assembly;
}

static void destroy(struct ferry_assembly *assembly)
{
	if (assembly->relay)
		ferry_relay_leave(assembly->relay);
	if (assembly->cancel_fd >= 0)
		close(assembly->cancel_fd);
	ferry_writer_free(&assembly->places);
	free(assembly->destination.parts);
	free(assembly);
}

/* What Ferry allocates is nobody's until the fetch has succeeded. */
static bool writes_callers_memory(const struct ferry_assembly *assembly)
{
	const struct ferry_incoming *incoming = &assembly->fetch->incoming;

	return !incoming->allocates && !incoming->reception.allocates_all;
}

static enum ferry_code prepare(struct ferry_assembly *assembly, struct ferry_status *why)
{
	enum ferry_code code = ferry_machine_id(&assembly->machine, why);

	if (!code && getrandom(&assembly->id, sizeof(assembly->id), 0) < 0)
		return ferry_fail_errno(why, errno, "getrandom");
	assembly->id |= 1;
	code = code ?: ferry_suppliers_ask_listing(assembly, why);
	code = code ?: ferry_parts_find(assembly, why);
	code = code  ?:
		       ferry_route_cut(assembly->route, assembly->destination.parts,
				       assembly->part_count, assembly->relay, why);
	if (!code && assembly->is_atomic && writes_callers_memory(assembly))
		code = ferry_staging_make(assembly, why);
	return code ?: ferry_suppliers_open(assembly, why);
}

/* Readers that come from now on get the chunks from the destination. */
static enum ferry_code commit(struct ferry_assembly *assembly, struct ferry_status *why)
{
	enum ferry_code code = ferry_check_cancel(why) ?: ferry_staging_commit(assembly, why);

	if (code)
		return code;
	if (assembly->passes_on)
		ferry_relay_hide_chunks(assembly->relay, assembly->id);
	ferry_staging_free(assembly);
	for (size_t i = 0; i < assembly->route->chunk_count; i++)
		ferry_chain_pass_on(assembly, i);
	return FERRY_OK;
}

static enum ferry_code transfer(struct ferry_assembly *assembly, struct ferry_status *why)
{
	enum ferry_code code;

	assembly->has_begun = true;
	if (assembly->relay)
		ferry_chain_join(assembly);
	code = ferry_pump(assembly, why);
	if (!code && assembly->staging.bundle)
		code = commit(assembly, why);
	/* Each chunk was checked only while it moved. */
	code = code ?: ferry_data_check(&ferry_assembly_op(assembly)->data, why);
	ferry_chain_leave(assembly, code);
	return code;
}

static void tell_success(struct ferry_assembly *assembly)
{
	struct ferry_op *op = ferry_assembly_op(assembly);
	enum ferry_path most = FERRY_PATH_INLINE;
	size_t bytes = 0;

	for (enum ferry_path path = 0; path < FERRY_PATHS; path++)
		most = assembly->bytes_by_path[path] > assembly->bytes_by_path[most] ? path : most;
	for (size_t i = 0; i < assembly->part_count; i++)
		bytes += assembly->destination.bundle->facts[assembly->destination.parts[i].member]
				 .bytes;
	op->entry.header.bytes = bytes;
	op->outcome = (struct ferry_outcome){
		most, assembly->copies + (assembly->is_atomic && writes_callers_memory(assembly))
	};
	op->data.members->by_path[most] = assembly->part_count;
	assembly->fetch->relayed_bytes = assembly->relayed_bytes;
	ferry_op_finish(op, NULL);
}

/* If the fetch was stopped, that is what its thread has failed of. */
static void tell_failure(struct ferry_assembly *assembly, struct ferry_status *failure)
{
	struct ferry_op *op = ferry_assembly_op(assembly);

	if (op->failure)
		ferry_cause_tell(op->failure, failure);
	if (assembly->has_written && writes_callers_memory(assembly))
		ferry_status_append(
			failure,
			"; part of the destination may have been written, which another fetch mends");
	else if (!assembly->fetch->incoming.allocates)
		ferry_status_append(failure, "; nothing was written");
	ferry_op_finish(op, failure);
}

/* The node may be freed as soon as its lock has been dropped. */
static void finish(struct ferry_assembly *assembly, struct ferry_status *failure)
{
	struct ferry_fetch *fetch = assembly->fetch;
	struct ferry_op *op = &fetch->incoming.op;
	struct ferry_engine *engine = op->engine;

	ferry_engine_lock(engine);
	fetch->assembly = NULL;
	fetch->relay_note = assembly->relay_note;
	if (failure)
		tell_failure(assembly, failure);
	else
		tell_success(assembly);
	destroy(assembly);
	ferry_op_unhold(op);
	ferry_engine_unlock(engine);
}

static void *run(void *argument)
{
	struct ferry_assembly *assembly = argument;
	struct ferry_status why;
	enum ferry_code code;

	ferry_set_cancel_fd(assembly->cancel_fd);
	ferry_assembler_forget_lost(assembly->assembler, assembly->peer);
	assembly->route = ferry_assembler_take_route(assembly->assembler,
						     ferry_assembly_op(assembly)->entry.header.key);
	if (assembly->route) {
		code = prepare(assembly, &why) ?: transfer(assembly, &why);
		ferry_staging_free(assembly);
		ferry_suppliers_close(assembly);
		ferry_assembler_keep_route(assembly->assembler, assembly->route);
	} else {
		code = ferry_fail_no_memory(&why, "a plan");
	}
	finish(assembly, code ? &why : NULL);
	return NULL;
}

static enum ferry_code start_thread(struct ferry_fetch *fetch, struct ferry_status *why)
{
	struct ferry_assembly *assembly = fetch->assembly = fetch->assembly ?: create();
	enum ferry_code code;
	pthread_t thread;

	if (!assembly)
		return ferry_fail_no_memory(why, "a fetch");
	assembly->fetch = fetch;
	assembly->peer = fetch->incoming.peer;
	assembly->assembler = ferry_assembler_of(assembly->peer);
	assembly->cancel_fd = eventfd(0, EFD_CLOEXEC);
	if (assembly->cancel_fd < 0)
		return ferry_fail_errno(why, errno, "eventfd");
	code = ferry_thread_start(&thread, "ferry-assemble", run, assembly, why);
	if (!code)
		pthread_detach(thread);
	return code;
}

static void assemble(struct ferry_fetch *fetch)
{
	struct ferry_op *op = &fetch->incoming.op;
	struct ferry_status why;

	if (start_thread(fetch, &why)) {
		ferry_op_stop(op, &why);
		return;
	}
	op->is_composite = true;
	ferry_op_hold(op);
}

static void stop(struct ferry_assembly *assembly)
{
	if (assembly->cancel_fd >= 0)
		eventfd_write(assembly->cancel_fd, 1);
}

const struct ferry_shard_hooks ferry_shard_hooks = { ferry_holdings_answer, ferry_holdings_free,
						     assemble, stop, destroy };

static enum ferry_code read_call(struct ferry_assembly *assembly,
				 const struct ferry_shard_options *given,
				 const struct ferry_op_options *given_options,
				 struct ferry_status *why)
{
	struct ferry_shard_options shards;
	struct ferry_op_options options;
	enum ferry_code code =
		ferry_options_read(&shards, sizeof(shards), given, "ferry_shard_options", why);

	code = code  ?:
		       ferry_options_read(&options, sizeof(options), given_options,
					  "ferry_op_options", why);
	if (code)
		return code;
	if (shards.flags & ~(uint64_t)FERRY_SHARDS_ATOMIC)
		return ferry_fail(why, FERRY_UNIMPLEMENTED, "unknown flags %#" PRIx64,
				  shards.flags);
	assembly->is_atomic = shards.flags & FERRY_SHARDS_ATOMIC;
	assembly->relay = shards.relay;
	if (shards.relay)
		ferry_relay_enter(shards.relay);
	return shards.places ? ferry_places_write(options.bundle, shards.places, false,
						  &assembly->places, why) :
			       FERRY_OK;
}

enum ferry_code ferry_fetch_shards(struct ferry_peer *peer, const char *name,
				   const struct ferry_selection *selection,
				   const struct ferry_shard_options *shards,
				   const struct ferry_op_options *options, struct ferry_op **op,
				   struct ferry_status *why)
{
	struct ferry_assembly *assembly;
	enum ferry_code code;

	if (!peer)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "fetching shards: the peer is NULL");
	assembly = create();
	if (!assembly)
		return ferry_fail_no_memory(why, "a fetch");
	code = read_call(assembly, shards, options, why);
	if (!code)
		return ferry_fetch_assembled(peer, name, selection, assembly, options, op, why);
	destroy(assembly);
	return ferry_while(code, why, "fetching shards");
}
