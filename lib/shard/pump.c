// SPDX-License-Identifier: MIT
/*
 * Moving an assembly's chunks, a few at a time and in order. One comes either from its owners, or from
 * the upstream together with the owners' checksums. After any failure, all that is under way is ended,
 * and the first chunk that is not in place is asked for again from another source.
 */
#include "base/cancel.h"
#include "shard/assembly.h"
#include "shard/relay.h"

/* Enough to hide a round trip. More would share the link, and make a relay's first chunk late. */
#define CHUNKS_AT_ONCE 4
/* The upstream's beacon is asked for whenever a chunk has taken this long. */
#define BEACON_NS (500 * NS_PER_MS)

/* Whom a failure is due to, if not to an owner. */
#define UPSTREAM UINT32_MAX
#define ITSELF (UINT32_MAX - 1)

struct asked {
	uint32_t owner;
	struct ferry_op *op;
};

/* One chunk that is under way. */
struct flight {
	struct ferry_op *relayed; /* NULL if it comes from the owners */
	struct asked *asked;
	size_t count;
};

struct pump {
	struct ferry_assembly *assembly;
	size_t landed, posted; /* how many chunks */
	struct flight flights[CHUNKS_AT_ONCE];
	uint32_t culprit;
};

static enum ferry_code blame(struct pump *pump, uint32_t culprit, enum ferry_code code)
{
	if (code)
		pump->culprit = culprit;
	return code;
}

static const struct ferry_plan_entry *entries_of(const struct ferry_route *route, size_t chunk,
						 size_t *count)
{
	const struct ferry_plan_entry *all = ferry_plan_entries(route->plan, count);

	*count = route->chunks[chunk + 1].entry - route->chunks[chunk].entry;
	return all + route->chunks[chunk].entry;
}

/* Adds what an entry stands for to a request, to a list of the target's cuts, or to both. */
static enum ferry_code add_entry(const struct ferry_assembly *assembly,
				 const struct ferry_plan_entry *entry, struct ferry_writer *request,
				 struct ferry_cuts *cuts, struct ferry_status *why)
{
	const struct ferry_route *route = assembly->route;
	const struct ferry_part *part =
		&ferry_assembly_target(assembly)->parts[route->part_of[entry->want]];
	const struct ferry_want *slab = &route->slabs[entry->want];
	int64_t offset[FERRY_MAX_RANK], shape[FERRY_MAX_RANK];
	uint32_t rank = slab->sharding->rank;

	ferry_box_intersect(rank, slab->box, slab->sharding->shards[entry->shard].box, offset,
			    shape);
	if (request) {
		ferry_put_word(request, part->tensor);
		ferry_put(request, offset, rank * sizeof(*offset));
		ferry_put(request, shape, rank * sizeof(*shape));
	}
	return cuts ? ferry_cuts_add(cuts, part, (struct ferry_box){ offset, shape }, why) :
		      FERRY_OK;
}

/* The entries have one owner. */
static enum ferry_code ask_owner(struct pump *pump, struct flight *flight,
				 const struct ferry_plan_entry *entries, size_t count,
				 struct ferry_status *why)
{
	struct ferry_assembly *assembly = pump->assembly;
	struct ferry_op_options options = ferry_assembly_options(assembly, NULL);
	struct ferry_cuts cuts = { ferry_assembly_target(assembly)->bundle };
	struct asked *asked = &flight->asked[flight->count++];
	struct ferry_writer request = { 0 };
	enum ferry_code code = FERRY_OK;

	*asked = (struct asked){ entries->owner };
	ferry_put_word(&request, flight->relayed ? FERRY_REQUEST_CHECKSUM : FERRY_REQUEST_CUTS);
	for (size_t i = 0; !code && i < count; i++)
		code = add_entry(assembly, &entries[i], &request, flight->relayed ? NULL : &cuts,
				 why);
	if (!code && !flight->relayed)
		code = ferry_cuts_bundle(&cuts, &options.bundle, why);
	if (!code)
		code = blame(pump, asked->owner,
			     ferry_supplier_ask(assembly, asked->owner, 0, &request,
						flight->relayed ? NULL : &options, &asked->op,
						why));
	ferry_bundle_release(options.bundle);
	ferry_cuts_clear(&cuts);
	ferry_writer_free(&request);
	return code;
}

static enum ferry_code ask_upstream(struct pump *pump, struct flight *flight, size_t chunk,
				    struct ferry_status *why)
{
	const struct ferry_selection awaited = { sizeof(awaited), .flags = FERRY_SELECT_WAIT };
	struct ferry_assembly *assembly = pump->assembly;
	struct ferry_op_options options = ferry_assembly_options(assembly, NULL);
	enum ferry_code code = ferry_chunk_bundle(assembly, chunk, &options.bundle, why);

	if (!code)
		code = blame(pump, UPSTREAM,
			     ferry_fetch(assembly->upstream,
					 ferry_chunk_name(assembly->upstream_id, chunk).text,
					 &awaited, NULL, &options, &flight->relayed, why));
	ferry_bundle_release(options.bundle);
	return code;
}

static int compare_entries(const void *first, const void *second)
{
	const struct ferry_plan_entry *a = first, *b = second;

	if (a->owner != b->owner)
		return a->owner < b->owner ? -1 : 1;
	if (a->want != b->want)
		return a->want < b->want ? -1 : 1;
	return (a->shard > b->shard) - (a->shard < b->shard);
}

static enum ferry_code post_next(struct pump *pump, struct ferry_status *why)
{
	struct ferry_assembly *assembly = pump->assembly;
	size_t chunk = pump->posted++, count, next;
	const struct ferry_plan_entry *entries = entries_of(assembly->route, chunk, &count);
	struct flight *flight = &pump->flights[chunk % CHUNKS_AT_ONCE];
	struct ferry_plan_entry *sorted = malloc((count + 1) * sizeof(*sorted));
	enum ferry_code code = FERRY_OK;

	flight->asked = calloc(MIN(count, assembly->route->listing->owner_count) + 1,
			       sizeof(*flight->asked));
	if (!sorted || !flight->asked) {
		free(sorted);
		return ferry_fail_no_memory(why, "a request");
	}
	qsort(memcpy(sorted, entries, count * sizeof(*sorted)), count, sizeof(*sorted),
	      compare_entries);
	assembly->has_written |= !assembly->staging.bundle;
	if (assembly->upstream)
		code = ask_upstream(pump, flight, chunk, why);
	for (size_t first = 0; !code && first < count; first = next) {
		for (next = first; next < count && sorted[next].owner == sorted[first].owner;)
			next++;
		code = ask_owner(pump, flight, sorted + first, next - first, why);
	}
	free(sorted);
	return code;
}

/* For one that has succeeded. Returns its bytes. */
static size_t count_transfer(struct ferry_assembly *assembly, const struct ferry_op *op)
{
	assembly->bytes_by_path[op->outcome.path] += op->entry.header.bytes;
	assembly->copies = MAX(assembly->copies, op->outcome.copies);
	return op->entry.header.bytes;
}

static enum ferry_code await_owners(struct pump *pump, struct flight *flight,
				    struct ferry_status *why)
{
	for (const struct asked *it = flight->asked; it < flight->asked + flight->count; it++) {
		if (blame(pump, it->owner, ferry_op_wait_until(it->op, FERRY_FOREVER, why)))
			return why->code;
		count_transfer(pump->assembly, it->op);
	}
	return FERRY_OK;
}

static enum ferry_code await_upstream(struct ferry_assembly *assembly, struct ferry_op *op,
				      struct ferry_status *why)
{
	for (;;) {
		enum ferry_code code = ferry_op_wait_until(op, ferry_deadline(BEACON_NS), why);

		if (code != FERRY_DEADLINE_EXCEEDED)
			return code;
		code = ferry_op_is_done(op) ? ferry_op_wait(op, 0, why) :
					      ferry_chain_check_upstream(assembly, why);
		if (code)
			return code;
	}
}

static enum ferry_code checksum_chunk(const struct ferry_assembly *assembly, size_t chunk,
				      uint64_t *sum, struct ferry_status *why)
{
	struct ferry_cuts cuts = { ferry_assembly_target(assembly)->bundle };
	size_t count;
	const struct ferry_plan_entry *entries = entries_of(assembly->route, chunk, &count);
	enum ferry_code code = FERRY_OK;

	for (size_t i = 0; !code && i < count; i++)
		code = add_entry(assembly, &entries[i], NULL, &cuts, why);
	code = code ?: ferry_cuts_checksum(&cuts, sum, why);
	ferry_cuts_clear(&cuts);
	return code;
}

static enum ferry_code await_and_verify(struct pump *pump, struct flight *flight,
					struct ferry_status *why)
{
	enum ferry_code code =
		blame(pump, UPSTREAM, await_upstream(pump->assembly, flight->relayed, why));
	uint64_t difference = 0;

	code = code ?: checksum_chunk(pump->assembly, pump->landed, &difference, why);
	for (const struct asked *it = flight->asked; !code && it < flight->asked + flight->count;
	     it++) {
		struct ferry_reader reply = { 0 };

		code = blame(pump, it->owner,
			     ferry_await_reply(it->op, FERRY_FOREVER, &reply, why));
		difference -= ferry_take_word(&reply);
	}
	if (!code && difference)
		return blame(pump, UPSTREAM,
			     ferry_fail(why, FERRY_DATA_LOSS, "its weights are not the owners'"));
	if (!code)
		pump->assembly->relayed_bytes += count_transfer(pump->assembly, flight->relayed);
	return code;
}

static void visit_ops(const struct flight *flight, void (*visit)(struct ferry_op *op))
{
	if (flight->relayed)
		visit(flight->relayed);
	for (size_t i = 0; i < flight->count; i++)
		if (flight->asked[i].op)
			visit(flight->asked[i].op);
}

static void end_flight(struct flight *flight)
{
	visit_ops(flight, ferry_op_release);
	free(flight->asked);
	*flight = (struct flight){ 0 };
}

static enum ferry_code land_next(struct pump *pump, struct ferry_status *why)
{
	struct flight *flight = &pump->flights[pump->landed % CHUNKS_AT_ONCE];
	enum ferry_code code =
		(flight->relayed ? await_and_verify : await_owners)(pump, flight, why);

	if (code)
		return code;
	end_flight(flight);
	ferry_chain_pass_on(pump->assembly, pump->landed++);
	return FERRY_OK;
}

/* Nothing writes the target once this returns. It fails with @why unless there is another source. */
static enum ferry_code recover(struct pump *pump, struct ferry_status *why)
{
	struct ferry_assembly *assembly = pump->assembly;

	for (size_t i = 0; i < CHUNKS_AT_ONCE; i++)
		visit_ops(&pump->flights[i], ferry_op_cancel);
	for (size_t i = 0; i < CHUNKS_AT_ONCE; i++)
		end_flight(&pump->flights[i]);
	pump->posted = pump->landed;
	if (pump->culprit == ITSELF || ferry_check_cancel(why) ||
	    ferry_data_check(&ferry_assembly_op(assembly)->data, why))
		return why->code;
	if (pump->culprit == UPSTREAM) {
		ferry_chain_rejoin(assembly, why);
		return ferry_check_cancel(why);
	}
	ferry_supplier_fail(assembly, pump->culprit, why);
	return ferry_suppliers_open(assembly, why);
}

enum ferry_code ferry_pump(struct ferry_assembly *assembly, struct ferry_status *why)
{
	size_t count = assembly->route->chunk_count;
	struct pump pump = { assembly };
	enum ferry_code code = FERRY_OK;

	while (!code && pump.landed < count) {
		bool has_room = pump.posted < MIN(count, pump.landed + CHUNKS_AT_ONCE);

		pump.culprit = ITSELF;
		if (ferry_check_cancel(why) || (has_room ? post_next : land_next)(&pump, why))
			code = recover(&pump, why);
	}
	return code;
}
