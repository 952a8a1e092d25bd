// SPDX-License-Identifier: MIT
/* An assembly's place among the relays: whom it pulls from, and what it passes on. */
#include <unistd.h>

#include "base/cancel.h"
#include "base/log.h"
#include "session/connect/address.h"
#include "shard/assembly.h"
#include "shard/relay.h"

/* A relay's node that takes longer to answer has stalled, or is gone. */
#define PATIENCE_NS (2 * NS_PER_S)
/* Any number of relays may have gone with their machines, and the owners are there meanwhile. */
#define SEARCH_NS (3 * PATIENCE_NS)
/* All readers of a version may join at once. */
#define JOIN_NS (5 * PATIENCE_NS)

enum ferry_code ferry_chunk_bundle(const struct ferry_assembly *assembly, size_t chunk,
				   struct ferry_bundle **made, struct ferry_status *why)
{
	const struct ferry_target *target = ferry_assembly_target(assembly);
	const struct ferry_route *route = assembly->route;
	struct ferry_cuts cuts = { target->bundle };
	enum ferry_code code = FERRY_OK;

	for (size_t i = route->chunks[chunk].slab; !code && i < route->chunks[chunk + 1].slab; i++)
		code = ferry_cuts_add(&cuts, &target->parts[route->part_of[i]], route->slabs[i].box,
				      why);
	code = code ?: ferry_cuts_bundle(&cuts, made, why);
	ferry_cuts_clear(&cuts);
	return code;
}

static void note(struct ferry_assembly *assembly, const struct ferry_status *why)
{
	assembly->relay_note = assembly->relay_note ?: strdup(why->message);
}

static void stop_passing_on(struct ferry_assembly *assembly, const struct ferry_status *why)
{
	note(assembly, why);
	ferry_relay_give_up(assembly->relay, assembly->id);
	assembly->passes_on = false;
}

/* For a node that listens on every interface: the host by which the owners know it. */
static void find_own_host(const struct ferry_assembly *assembly, char host[FERRY_HOST_SIZE])
{
	const struct ferry_owner *owners = assembly->route->listing->owners;
	const char *seen = assembly->suppliers[0].peer->session.identity.own_host;
	struct ferry_address_parts beside;

	if (*seen)
		stpcpy(host, seen);
	else if (owners && !ferry_address_split(owners[0].contact.address, &beside, NULL) &&
		 *beside.host)
		stpcpy(host, beside.host);
	else
		gethostname(host, FERRY_HOST_SIZE - 1);
}

static enum ferry_code find_own_address(struct ferry_assembly *assembly, struct ferry_status *why)
{
	const char *address = assembly->assembler->calls->address(assembly->assembler->node);
	char *own = assembly->join.contact.address;
	struct ferry_endpoints endpoints;
	struct ferry_address_parts parts;

	if (!address)
		return ferry_fail(why, FERRY_FAILED_PRECONDITION,
				  "its node does not listen, so no reader can dial it");
	if (ferry_address_split(address, &parts, why))
		return why->code;
	if (!strcmp(parts.host, "0.0.0.0") || !strcmp(parts.host, "::")) {
		find_own_host(assembly, parts.host);
		snprintf(own, FERRY_MAX_ADDRESS_LENGTH + 1,
			 strchr(parts.host, ':') ? "[%s]:%u" : "%s:%u", parts.host, parts.port);
		return FERRY_OK;
	}
	snprintf(own, FERRY_MAX_ADDRESS_LENGTH + 1, "%s", address);
	if (ferry_address_resolve(address, false, ferry_deadline(PATIENCE_NS), &endpoints, why) ||
	    !ferry_endpoint_is_local(&endpoints.at[0]))
		return FERRY_OK;
	assembly->join.flags |= FERRY_JOIN_NEAR_ONLY;
	if (*assembly->suppliers[0].peer->session.identity.own_host) {
		ferry_fail(why, FERRY_FAILED_PRECONDITION,
			   "its node listens at %s, which readers on other machines cannot dial",
			   address);
		note(assembly, why);
	}
	return FERRY_OK;
}

static enum ferry_code begin_passing_on(struct ferry_assembly *assembly, struct ferry_status *why)
{
	const struct ferry_incoming *incoming = &assembly->fetch->incoming;

	/* Nothing says how long such memory lasts once the fetch is over. */
	if (incoming->allocates || incoming->op.memory.data || incoming->op.data.intact)
		return ferry_fail(why, FERRY_FAILED_PRECONDITION,
				  "its tensors do not arrive straight in a bundle of the caller's");
	if (find_own_address(assembly, why))
		return why->code;
	return ferry_relay_offer(assembly->relay, assembly->id, assembly->peer->fetches->publisher,
				 FERRY_BEACON, NULL, why);
}

static bool has_near_owners(const struct ferry_assembly *assembly)
{
	for (uint32_t i = 0; i < assembly->route->listing->owner_count; i++)
		if (assembly->route->entries_of[i] &&
		    *assembly->suppliers[i].peer->session.identity.own_host)
			return false;
	return true;
}

/* The reply lasts as long as *@op. */
static enum ferry_code tell_registry(struct ferry_assembly *assembly, enum ferry_shard_request kind,
				     uint32_t flags, const void *body, size_t size,
				     struct ferry_op **op, struct ferry_reader *reply,
				     struct ferry_status *why)
{
	uint64_t deadline = ferry_deadline(kind == FERRY_REQUEST_JOIN ? JOIN_NS : PATIENCE_NS);
	struct ferry_writer request = { 0 };
	enum ferry_code code;

	ferry_put_word(&request, kind);
	ferry_put(&request, body, size);
	code = ferry_supplier_ask(assembly, 0, flags, &request, NULL, op, why);
	ferry_writer_free(&request);
	return code ?: ferry_await_reply(*op, deadline, reply, why);
}

enum ferry_code ferry_chain_check_upstream(struct ferry_assembly *assembly,
					   struct ferry_status *why)
{
	struct ferry_op *op = NULL;
	enum ferry_code code = ferry_fetch(
		assembly->upstream, ferry_chunk_name(assembly->upstream_id, FERRY_BEACON).text,
		NULL, NULL, NULL, &op, why);

	code = code ?: ferry_op_wait_until(op, ferry_deadline(PATIENCE_NS), why);
	ferry_op_release(op);
	if (code == FERRY_NOT_FOUND || code == FERRY_DEADLINE_EXCEEDED)
		ferry_fail(why, code,
			   code == FERRY_NOT_FOUND ? "it has stopped passing this version on" :
						     "it has stalled");
	return code;
}

static void drop_upstream(struct ferry_assembly *assembly)
{
	ferry_assembly_let_go(assembly, assembly->upstream);
	assembly->upstream = NULL;
}

/* Fails only if the registry has named a relay that does not serve. */
static enum ferry_code find_upstream(struct ferry_assembly *assembly, struct ferry_status *why)
{
	const struct ferry_upstream *named = NULL;
	enum ferry_code code = FERRY_OK;
	struct ferry_op *op = NULL;
	struct ferry_reader reply;

	if (tell_registry(assembly, FERRY_REQUEST_JOIN, 0, &assembly->join, sizeof(assembly->join),
			  &op, &reply, why))
		note(assembly, why);
	else
		named = ferry_take(&reply, sizeof(*named));
	if (named && ferry_contact_is_sound(&named->contact)) {
		assembly->upstream_id = named->id;
		code = ferry_assembly_reach(assembly, &named->contact, PATIENCE_NS,
					    &assembly->upstream, why);
		code = code ?: ferry_chain_check_upstream(assembly, why);
	}
	ferry_op_release(op);
	return code;
}

void ferry_chain_rejoin(struct ferry_assembly *assembly, const struct ferry_status *complaint)
{
	uint64_t deadline = ferry_deadline(SEARCH_NS);
	struct ferry_status why = *complaint;

	do {
		drop_upstream(assembly);
		if (ferry_check_cancel(NULL))
			return;
		ferry_log(FERRY_LOG_WARNING, "%s gives up a relay of \"%.200s\": %s",
			  assembly->join.contact.name, assembly->route->name, why.message);
		ferry_count(FERRY_COUNTER_RELAYS_GIVEN_UP, 1);
		ferry_status_prefix(&why, "%s gave it up", assembly->join.contact.name);
		snprintf(assembly->join.complaint, FERRY_COMPLAINT_SIZE, "%.*s",
			 FERRY_COMPLAINT_SIZE - 1, why.message);
	} while (ferry_time_left(deadline) && find_upstream(assembly, &why));
}

void ferry_chain_join(struct ferry_assembly *assembly)
{
	const struct ferry_identity *identity = assembly->assembler->identity;
	struct ferry_join *join = &assembly->join;
	struct ferry_status why;

	ferry_relay_take_over(assembly->relay, assembly->id,
			      assembly->fetch->incoming.reception.posted);
	if (assembly->suppliers[0].failure) {
		ferry_cause_tell(assembly->suppliers[0].failure, &why);
		ferry_status_prefix(&why, "the rank that knows the relays is not to be had");
		stop_passing_on(assembly, &why);
		return;
	}
	*join = (struct ferry_join){ assembly->id,
				     assembly->route->signature,
				     has_near_owners(assembly) ? FERRY_JOIN_HAS_NEAR_OWNERS : 0,
				     { identity->incarnation, assembly->machine } };
	stpcpy(join->contact.name, identity->name);
	assembly->passes_on = true;
	if (begin_passing_on(assembly, &why)) {
		stop_passing_on(assembly, &why);
		*join->contact.address = '\0';
	}
	if (find_upstream(assembly, &why))
		ferry_chain_rejoin(assembly, &why);
}

void ferry_chain_pass_on(struct ferry_assembly *assembly, size_t chunk)
{
	/* Staging is freed when the fetch ends, and lasts for as long as a reader still needs it. */
	struct ferry_op_options options = {
		sizeof(options), .flags = assembly->staging.bundle ? FERRY_OP_FINISH_FETCHES : 0
	};
	struct ferry_status why;

	if (!assembly->passes_on)
		return;
	if (ferry_chunk_bundle(assembly, chunk, &options.bundle, &why) ||
	    ferry_relay_offer(assembly->relay, assembly->id, assembly->peer->fetches->publisher,
			      chunk, &options, &why))
		stop_passing_on(assembly, &why);
	ferry_bundle_release(options.bundle);
}

void ferry_chain_leave(struct ferry_assembly *assembly, bool has_failed)
{
	const struct ferry_leave leave = { assembly->join.id, has_failed };
	/* Only what one node has published can have a number of readers. */
	bool counts = !has_failed && !assembly->route->listing->owners;
	struct ferry_reader reply = { 0 };
	struct ferry_op *op = NULL;
	struct ferry_status why;

	drop_upstream(assembly);
	if (has_failed && assembly->relay)
		ferry_relay_give_up(assembly->relay, assembly->id);
	if (!leave.id && !counts)
		return;
	if (!tell_registry(assembly, FERRY_REQUEST_LEAVE, counts ? FERRY_QUERY_COUNTS : 0, &leave,
			   sizeof(leave), &op, &reply, &why) &&
	    reply.left) {
		ferry_fail(&why, FERRY_UNAVAILABLE, "%.*s",
			   (int)MIN(reply.left, FERRY_COMPLAINT_SIZE), reply.at);
		note(assembly, &why);
	}
	ferry_op_release(op);
}
