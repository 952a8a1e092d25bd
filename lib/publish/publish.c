// SPDX-License-Identifier: MIT
/* A publication's life. */
#include <inttypes.h>

#include "base/clock.h"
#include "publish/serve.h"

static struct ferry_publication *publication_of(struct ferry_op *op)
{
	return container_of(op, struct ferry_publication, op);
}

static int compare(const void *wanted, const struct ferry_tree_node *node)
{
	const struct ferry_header *header =
		&container_of(node, struct ferry_publication, in_standing)->op.entry.header;
	const struct ferry_versions *versions = wanted;

	return ferry_compare_keys(versions->name, header, false) ?:
		       ferry_compare_range(versions->oldest, versions->newest, header->version);
}

static struct ferry_publication *find_in(struct ferry_tree *tree,
					 const struct ferry_versions *versions)
{
	struct ferry_tree_node *node = ferry_tree_least(tree, compare, versions);

	return node ? container_of(node, struct ferry_publication, in_standing) : NULL;
}

struct ferry_publication *ferry_publication_find(struct ferry_publisher *publisher,
						 const struct ferry_versions *versions)
{
	return find_in(&publisher->standing, versions);
}

struct ferry_publication *ferry_publication_find_unagreed(struct ferry_publisher *publisher,
							  const struct ferry_versions *versions)
{
	return find_in(&publisher->unagreed, versions);
}

static struct ferry_tree *tree_of(struct ferry_publication *publication)
{
	struct ferry_publisher *publisher = publication->publisher;

	return publication->is_unagreed ? &publisher->unagreed : &publisher->standing;
}

static void list(struct ferry_publication *publication)
{
	const struct ferry_header *header = &publication->op.entry.header;
	const struct ferry_versions own = { header, header->version, header->version };

	/* The rank makes the newest the least. */
	ferry_tree_add(tree_of(publication), &publication->in_standing, ~header->version, compare,
		       &own);
	if (!publication->is_unagreed)
		ferry_serve_waiting(publication);
}

/* The caller has a hold, as has each reader. */
static void stop_if_unused(struct ferry_publication *publication)
{
	struct ferry_status cause;

	if (!publication->withdrawal || publication->op.holds > 1 ||
	    ferry_op_state(&publication->op) != FERRY_OP_WAITING)
		return;
	ferry_cause_tell(publication->withdrawal, &cause);
	ferry_op_stop(&publication->op, &cause);
}

void ferry_publication_unhold(struct ferry_publication *publication)
{
	stop_if_unused(publication);
	/* Even if its lease ran out while the last reader's success was on its way. */
	if (publication->is_satisfied && ferry_op_is_ending(&publication->op))
		ferry_op_finish(&publication->op, NULL);
	ferry_op_unhold(&publication->op);
}

bool ferry_publication_lends(const struct ferry_publication *publication,
			     const struct ferry_area *area)
{
	return publication->is_frozen && area->region && area->region->memfd >= 0;
}

static void visit_lent(const struct ferry_publication *publication,
		       void (*visit)(struct ferry_region *region))
{
	const struct ferry_area *area;

	ferry_data_for_each_area(area, &publication->op.data)
		if (ferry_publication_lends(publication, area))
			visit(area->region);
}

static void start(struct ferry_op *op)
{
	ferry_op_hold(op);
	ferry_serve_readers(publication_of(op));
	ferry_publication_unhold(publication_of(op));
}

static void stop(struct ferry_op *op, const struct ferry_status *cause)
{
	struct ferry_publication *publication = publication_of(op);
	struct ferry_status withdrawn;

	ferry_tree_remove(tree_of(publication), &publication->in_standing);
	ferry_fail(&withdrawn, FERRY_ABORTED, "version %" PRIu64 " was withdrawn: %s",
		   op->entry.header.version, cause->message);
	ferry_stop_readers(publication, &withdrawn);
	/* A loan that has been made keeps it frozen for good, and no other is made from now on. */
	visit_lent(publication, ferry_region_thaw);
	publication->is_frozen = false;
}

static void withdraw(struct ferry_op *op, const struct ferry_status *cause)
{
	struct ferry_publication *publication = publication_of(op);

	if (!(publication->flags & FERRY_OP_FINISH_FETCHES)) {
		ferry_op_stop(op, cause);
	} else if (!publication->withdrawal && !ferry_op_is_ending(op)) {
		publication->withdrawal = ferry_cause_keep(cause);
		op->past_renewal = true;
		ferry_tree_remove(tree_of(publication), &publication->in_standing);
		ferry_op_hold(op);
		ferry_publication_unhold(publication);
	}
}

void ferry_publication_count_reader(struct ferry_publication *publication)
{
	static const struct ferry_status cause = { FERRY_CANCELLED,
						   .message = "all of its readers have finished" };

	if (!publication->readers_left || --publication->readers_left)
		return;
	publication->is_satisfied = true;
	withdraw(&publication->op, &cause);
}

void ferry_publication_end_lease(struct ferry_op *op)
{
	struct ferry_status cause;

	ferry_fail(&cause, FERRY_DEADLINE_EXCEEDED, "its lease of %g s ran out",
		   ferry_seconds(op->timeout_ns));
	withdraw(op, &cause);
}

void ferry_publication_finish(struct ferry_op *op)
{
	struct ferry_publication *publication = publication_of(op);

	ferry_cause_free(publication->withdrawal);
	publication->withdrawal = NULL;
	if (publication->holdings)
		publication->publisher->hooks->forget(
			atomic_exchange(&publication->holdings, NULL));
	if (op->engine->closing)
		ferry_engine_wake_all(op->engine, &op->engine->changed);
}

static const struct ferry_op_kind kind = {
	.verb = "publishing",
	.preposition = "",
	.nobody = "",
	.key_noun = "name",
	.max_key_length = FERRY_MAX_PUBLISHED_NAME_LENGTH,
	.sends = true,
	.is_publication = true,
	.flags = FERRY_OP_NO_LENDING | FERRY_OP_LEND | FERRY_OP_FINISH_FETCHES,
	.start = start,
	.stop = stop,
	.finish = ferry_publication_finish,
	.cancel = withdraw,
	.expire = ferry_publication_end_lease,
};

static enum ferry_code check(const struct ferry_op_options *options, uint64_t version,
			     struct ferry_status *why)
{
	if (!version)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "versions begin at 1");
	if (options->path)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "a publication takes no path");
	if (options->flags & FERRY_OP_LEND && options->flags & FERRY_OP_NO_LENDING)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "it has both FERRY_OP_LEND and FERRY_OP_NO_LENDING");
	return FERRY_OK;
}

static void freeze_if_lent(struct ferry_publication *publication)
{
	const struct ferry_data *data = &publication->op.data;

	publication->is_frozen = publication->flags & FERRY_OP_LEND &&
				 !publication->publisher->force_copy && !data->only.layout &&
				 (!data->store || data->store->picks.axis == FERRY_NO_AXIS);
	visit_lent(publication, ferry_region_freeze);
}

enum ferry_code ferry_publication_begin(struct ferry_publisher *publisher, struct ferry_op *op,
					const struct ferry_request *request,
					struct ferry_status *why)
{
	struct ferry_publication *publication = publication_of(op);
	enum ferry_code code;

	if (publisher->ops->engine->closing)
		return ferry_fail_closing(publisher->ops->engine, why);
	code = ferry_op_begin(op, request, &publisher->pending, why);
	if (code)
		return code;
	publication->publisher = publisher;
	publication->flags = request->options->flags;
	publication->readers_left = request->options->readers;
	publication->is_satisfied = publication->is_sharded = publication->is_unagreed = false;
	publication->token.id = 0;
	ferry_list_init(&publication->readers);
	ferry_list_append(&publisher->all, &op->in_scope);
	return FERRY_OK;
}

static enum ferry_code begin(struct ferry_publisher *publisher, struct ferry_op *op,
			     const struct ferry_request *request, bool is_sharded,
			     struct ferry_status *why)
{
	uint64_t version = op->entry.header.version;
	const struct ferry_versions own = { &op->entry.header, version, version };
	struct ferry_publication *publication = publication_of(op);
	enum ferry_code code;

	if (find_in(&publisher->standing, &own) || find_in(&publisher->unagreed, &own))
		return ferry_fail(why, FERRY_ALREADY_EXISTS, "version %" PRIu64 " stands already",
				  version);
	code = ferry_publication_begin(publisher, op, request, why);
	if (code)
		return code;
	freeze_if_lent(publication);
	publication->is_sharded = publication->is_unagreed = is_sharded;
	list(publication);
	if (ferry_op_take_turn(op, NULL))
		start(op);
	return FERRY_OK;
}

static enum ferry_code post(struct ferry_publisher *publisher, const char *name, uint64_t version,
			    const struct ferry_tensor *tensor,
			    const struct ferry_op_options *options, bool is_sharded,
			    struct ferry_op **handle, struct ferry_status *why)
{
	struct ferry_request request;
	struct ferry_op_options room;
	struct ferry_op *op;
	enum ferry_code code;

	if (unlikely(!publisher))
		return ferry_request_refuse(&kind, name, "node", why);
	request = (struct ferry_request){
		&kind, &publisher->publications, NULL, name, tensor, options, handle
	};
	code = ferry_request_enter(&request, &room, &op, why);
	if (code)
		return code;
	op->entry.header.version = version;
	ferry_engine_unlock(op->engine);
	code = check(request.options, version, why) ?: ferry_data_hold(&op->data, false, why);
	ferry_engine_lock(op->engine);
	return ferry_request_leave(&request, op,
				   code ?: begin(publisher, op, &request, is_sharded, why), why);
}

enum ferry_code ferry_publisher_publish(struct ferry_publisher *publisher, const char *name,
					uint64_t version, const struct ferry_tensor *tensor,
					const struct ferry_op_options *options,
					struct ferry_op **handle, struct ferry_status *why)
{
	return post(publisher, name, version, tensor, options, false, handle, why);
}

enum ferry_code ferry_publisher_publish_shards(struct ferry_publisher *publisher, const char *name,
					       uint64_t version,
					       const struct ferry_op_options *options,
					       struct ferry_op **handle, struct ferry_status *why)
{
	return post(publisher, name, version, NULL, options, true, handle, why);
}

void ferry_publication_agree(struct ferry_op *op)
{
	struct ferry_publication *publication = publication_of(op);

	ferry_engine_lock(op->engine);
	if (!ferry_op_is_ending(op) && !publication->withdrawal) {
		ferry_tree_remove(tree_of(publication), &publication->in_standing);
		publication->is_unagreed = false;
		list(publication);
	}
	ferry_engine_unlock(op->engine);
}
