// SPDX-License-Identifier: MIT
/* An assembly's owners: finding them, keeping the version at each, and planning around those that fail. */
#include <inttypes.h>
#include <stdio.h>

#include "base/cancel.h"
#include "shard/assembly.h"

/* An owner's machine that takes longer to answer is gone. */
#define DIAL_NS (5 * NS_PER_S)
/* The ranks let a new version stand, and withdraw an old one, at almost the same time. */
#define NEXT_VERSION_NS NS_PER_S
/* More than any plan adds, so an owner on another machine is taken only if none here has the shard. */
#define FAR_LOAD (UINT64_C(1) << 62)
/* Breaks ties, differently for each reader. */
#define JITTER 4096

enum ferry_code ferry_assembly_reach(struct ferry_assembly *assembly,
				     const struct ferry_contact *contact, uint64_t timeout_ns,
				     struct ferry_peer **peer, struct ferry_status *why)
{
	if (contact->incarnation != assembly->peer->session.identity.incarnation)
		return ferry_assembler_reach(assembly->assembler, contact, timeout_ns, peer, why);
	*peer = assembly->peer;
	return FERRY_OK;
}

void ferry_assembly_let_go(struct ferry_assembly *assembly, struct ferry_peer *peer)
{
	if (peer != assembly->peer)
		assembly->assembler->calls->close(peer);
}

enum ferry_code ferry_await_reply(struct ferry_op *op, uint64_t deadline,
				  struct ferry_reader *reply, struct ferry_status *why)
{
	struct ferry_result result = { sizeof(result) };
	enum ferry_code code =
		ferry_op_wait_until(op, deadline, why) ?: ferry_op_result(op, &result, why);

	if (!code && result.bundle)
		return ferry_fail(why, FERRY_DATA_LOSS, "its reply is a bundle");
	*reply = (struct ferry_reader){ result.tensor.data, result.bytes };
	return code;
}

/* The fetch's own failure will say what is being fetched, so a query's need not. */
static void drop_title(struct ferry_status *why, const char *peer_name)
{
	char title_end[FERRY_MAX_NAME_LENGTH + 16];
	int length = snprintf(title_end, sizeof(title_end), "\" from %s: ", peer_name);
	const char *found = strstr(why->message, title_end);

	if (found)
		memmove(why->message, found + length, strlen(found + length) + 1);
}

static enum ferry_code post_listing(struct ferry_assembly *assembly, struct ferry_peer *peer,
				    uint32_t flags, const struct ferry_selection *selection,
				    struct ferry_op **op, struct ferry_status *why)
{
	const struct ferry_listing *known = assembly->route->listing;
	const uint64_t request[] = { FERRY_REQUEST_LISTING, known ? known->digest : 0 };
	const struct ferry_question question = { flags | FERRY_QUERY_KEEPS, 0, request,
						 sizeof(request) };

	return ferry_query_post(peer, assembly->route->name, selection, &question, NULL, op, why);
}

static bool is_known(const struct ferry_assembly *assembly, struct ferry_reader reply)
{
	return assembly->route->listing &&
	       ferry_take_word(&reply) == assembly->route->listing->digest;
}

/* The version, and the publication's note, become the fetch's, which no longer waits for one. */
static enum ferry_code take_version(struct ferry_assembly *assembly,
				    const struct ferry_header *answer, struct ferry_status *why)
{
	struct ferry_op *op = ferry_assembly_op(assembly);
	bool has_note;

	ferry_engine_lock(op->engine);
	op->entry.header.version = assembly->version = answer->version;
	has_note = ferry_entry_set_note(&op->entry, answer->note, answer->note_bytes);
	if (ferry_op_state(op) == FERRY_OP_WAITING)
		ferry_op_move(op);
	ferry_engine_unlock(op->engine);
	return has_note ? FERRY_OK : ferry_fail_no_memory(why, "a note");
}

/* Once it has parts, it can go on only with a version that has the same listing. */
static enum ferry_code ask_listing(struct ferry_assembly *assembly,
				   const struct ferry_selection *selection, uint64_t deadline,
				   struct ferry_status *why)
{
	struct ferry_listing *listing = NULL;
	struct ferry_reader reply = { 0 };
	struct ferry_op *op = NULL;
	enum ferry_code code = post_listing(assembly, assembly->peer, 0, selection, &op, why);

	assembly->kept = code ? 0 : ferry_query_number(op);
	code = code ?: ferry_await_reply(op, deadline, &reply, why);
	assembly->stamp = ferry_take_word(&reply);
	if (!code && !is_known(assembly, reply))
		code = assembly->destination.parts ? FERRY_ABORTED :
						     ferry_listing_decode(reply, &listing, why);
	if (listing)
		ferry_route_set_listing(assembly->route, listing);
	code = code ?: take_version(assembly, &op->entry.header, why);
	ferry_op_release(op);
	if (code)
		return code;
	assembly->suppliers =
		calloc(assembly->route->listing->owner_count, sizeof(*assembly->suppliers));
	return assembly->suppliers ? FERRY_OK : ferry_fail_no_memory(why, "the owners");
}

enum ferry_code ferry_suppliers_ask_listing(struct ferry_assembly *assembly,
					    struct ferry_status *why)
{
	const struct ferry_wire_fetch *wanted = &assembly->fetch->wanted;
	const struct ferry_selection selection = { sizeof(selection), wanted->version,
						   wanted->flags };
	enum ferry_code code = ask_listing(assembly, &selection, FERRY_FOREVER, why);

	if (code)
		drop_title(why, assembly->peer->session.identity.name);
	return code;
}

void ferry_supplier_fail(struct ferry_assembly *assembly, uint32_t owner,
			 const struct ferry_status *cause)
{
	const struct ferry_owner *owners = assembly->route->listing->owners;
	const char *name =
		owners ? owners[owner].contact.name : assembly->peer->session.identity.name;
	struct ferry_supplier *supplier = &assembly->suppliers[owner];
	struct ferry_status failure = *cause;

	if (supplier->failure)
		return;
	drop_title(&failure, name);
	if (owners)
		ferry_status_prefix(&failure, "rank %u (%s)", owner, name);
	supplier->failure = ferry_cause_keep(&failure);
	if (assembly->route->plan && assembly->route->entries_of[owner])
		assembly->last_failure = supplier->failure;
}

static enum ferry_code plan(struct ferry_assembly *assembly, struct ferry_status *why)
{
	const struct ferry_listing *listing = assembly->route->listing;
	uint64_t *loads = malloc(listing->owner_count * sizeof(*loads));
	enum ferry_code code;

	if (!loads)
		return ferry_fail_no_memory(why, "a plan");
	for (uint32_t i = 0; i < listing->owner_count; i++) {
		bool is_far =
			listing->owners && listing->owners[i].contact.machine != assembly->machine;

		loads[i] = assembly->suppliers[i].failure ?
				   FERRY_OWNER_GONE :
				   is_far * FAR_LOAD +
					   ferry_hash_pair(
						   assembly->assembler->identity->incarnation, i) %
						   JITTER;
	}
	code = ferry_route_plan(assembly->route, loads, why);
	free(loads);
	return code == FERRY_UNAVAILABLE && assembly->last_failure ?
		       ferry_cause_tell(assembly->last_failure, why) :
		       code;
}

/* Owner 0 also knows the relays. */
static bool is_needed(const struct ferry_assembly *assembly, uint32_t owner)
{
	return assembly->route->entries_of[owner] || (!owner && assembly->relay);
}

/* Leaves *@op NULL if it has nothing to ask. */
static enum ferry_code begin_opening(struct ferry_assembly *assembly, uint32_t owner,
				     struct ferry_op **op, struct ferry_status *why)
{
	const struct ferry_selection selection = { sizeof(selection), assembly->version };
	const struct ferry_owner *owners = assembly->route->listing->owners;
	struct ferry_supplier *supplier = &assembly->suppliers[owner];
	enum ferry_code code;

	if (!owners ||
	    owners[owner].contact.incarnation == assembly->peer->session.identity.incarnation) {
		*supplier = (struct ferry_supplier){ assembly->peer, assembly->kept };
		return FERRY_OK;
	}
	if (!is_needed(assembly, owner))
		return FERRY_OK;
	code = ferry_assembly_reach(assembly, &owners[owner].contact, DIAL_NS, &supplier->peer,
				    why);
	code = code  ?:
		       post_listing(assembly, supplier->peer, FERRY_QUERY_AGREED, &selection, op,
				    why);
	if (!code)
		supplier->kept = ferry_query_number(*op);
	return code;
}

static enum ferry_code finish_opening(struct ferry_assembly *assembly, struct ferry_op *op,
				      struct ferry_status *why)
{
	struct ferry_reader reply = { 0 };
	enum ferry_code code = ferry_await_reply(op, FERRY_FOREVER, &reply, why);

	if (!code && (ferry_take_word(&reply) != assembly->stamp || !is_known(assembly, reply)))
		return ferry_fail(why, FERRY_NOT_FOUND,
				  "it has withdrawn version %" PRIu64
				  ", and published another under that number",
				  assembly->version);
	return code;
}

/* Stops dialling at the first that fails, since the next plan may not need the rest. */
static enum ferry_code open_planned(struct ferry_assembly *assembly, struct ferry_status *why)
{
	uint32_t count = assembly->route->listing->owner_count;
	struct ferry_op **ops = calloc(count, sizeof(void *));

	if (!ops)
		return ferry_fail_no_memory(why, "the owners");
	for (uint32_t i = 0; i < count; i++) {
		if (assembly->suppliers[i].kept || assembly->suppliers[i].failure ||
		    !begin_opening(assembly, i, &ops[i], why))
			continue;
		ferry_supplier_fail(assembly, i, why);
		break;
	}
	for (uint32_t i = 0; i < count; i++) {
		if (ops[i] && finish_opening(assembly, ops[i], why))
			ferry_supplier_fail(assembly, i, why);
		ferry_op_release(ops[i]);
	}
	free(ops);
	return ferry_check_cancel(why);
}

/* Whether the plan needs an owner that has failed, and whether one is still to be opened. */
static void survey(const struct ferry_assembly *assembly, bool *is_spoiled, bool *is_open)
{
	*is_spoiled = !assembly->route->plan;
	*is_open = !*is_spoiled;
	for (uint32_t i = 0; !*is_spoiled && i < assembly->route->listing->owner_count; i++) {
		const struct ferry_supplier *supplier = &assembly->suppliers[i];
		bool is_alone = !assembly->route->listing->owners;

		*is_spoiled = supplier->failure && assembly->route->entries_of[i];
		*is_open &= supplier->kept || supplier->failure ||
			    !(is_alone || is_needed(assembly, i));
	}
}

static enum ferry_code open_all(struct ferry_assembly *assembly, struct ferry_status *why)
{
	enum ferry_code code = FERRY_OK;
	bool is_spoiled, is_open;

	while (!code) {
		survey(assembly, &is_spoiled, &is_open);
		if (!is_spoiled && is_open)
			break;
		code = is_spoiled ? plan(assembly, why) : open_planned(assembly, why);
	}
	return code;
}

enum ferry_code ferry_suppliers_open(struct ferry_assembly *assembly, struct ferry_status *why)
{
	enum ferry_code code;

	/* Only opening finds a version missing, and one that has been kept stays. */
	while ((code = open_all(assembly, why)) == FERRY_NOT_FOUND && !assembly->has_begun &&
	       !ferry_fetch_is_exact(&assembly->fetch->wanted) && assembly->version < UINT64_MAX) {
		const struct ferry_selection next = { sizeof(next), assembly->version + 1,
						      FERRY_SELECT_OR_NEWER | FERRY_SELECT_WAIT };
		struct ferry_status ignored;

		ferry_suppliers_close(assembly);
		if (ask_listing(assembly, &next, ferry_deadline(NEXT_VERSION_NS), &ignored))
			break;
	}
	return code;
}

enum ferry_code ferry_supplier_ask(struct ferry_assembly *assembly, uint32_t owner, uint32_t flags,
				   const struct ferry_writer *request,
				   const struct ferry_op_options *options, struct ferry_op **op,
				   struct ferry_status *why)
{
	const struct ferry_supplier *supplier = &assembly->suppliers[owner];
	const struct ferry_selection selection = { sizeof(selection), assembly->version };
	const struct ferry_question question = { flags, supplier->kept, request->bytes.data,
						 request->size };

	if (supplier->failure)
		return ferry_cause_tell(supplier->failure, why);
	if (request->lacks_memory)
		return ferry_fail_no_memory(why, "a request");
	return ferry_query_post(supplier->peer, assembly->route->name, &selection, &question,
				options, op, why);
}

void ferry_suppliers_close(struct ferry_assembly *assembly)
{
	struct ferry_supplier *suppliers = assembly->suppliers;

	for (uint32_t i = 0; suppliers && i < assembly->route->listing->owner_count; i++) {
		/* The owner may be back for the next version. */
		if (suppliers[i].failure)
			ferry_route_forget_plan(assembly->route);
		ferry_cause_free(suppliers[i].failure);
		if (suppliers[i].kept && suppliers[i].peer != assembly->peer)
			ferry_query_let_go(suppliers[i].peer, suppliers[i].kept);
		ferry_assembly_let_go(assembly, suppliers[i].peer);
	}
	if (assembly->kept)
		ferry_query_let_go(assembly->peer, assembly->kept);
	free(suppliers);
	assembly->suppliers = NULL;
	assembly->last_failure = NULL;
	assembly->kept = 0;
}
