// SPDX-License-Identifier: MIT
#include "rendezvous/publish.h"

#include <ferry/publish.h>
#include <inttypes.h>

#include "base/tensor.h"
#include "rendezvous/op.h"

void ferry_shelf_init(struct ferry_shelf *shelf)
{
	ferry_list_init(&shelf->ops);
	ferry_reader_pool_init(&shelf->readers);
}

void ferry_shelf_destroy(struct ferry_shelf *shelf)
{
	ferry_hash_clear(&shelf->standing);
	ferry_hash_clear(&shelf->waiting);
	ferry_pool_clear(&shelf->readers);
}

static bool is_bare(void *shelf)
{
	return !((struct ferry_shelf *)shelf)->pending;
}

void ferry_shelf_withdraw(struct ferry_node *node, const struct ferry_status *cause)
{
	struct ferry_op *op, *next;

	ferry_list_for_each_safe(op, next, &node->shelf.ops, in_peer)
		ferry_op_stop(op, cause);
	ferry_node_wait(node, &(struct ferry_wait){ is_bare, &node->shelf, FERRY_FOREVER });
}

struct ferry_op *ferry_publication_find(struct ferry_node *node, const struct ferry_label *name,
					uint64_t oldest, uint64_t newest)
{
	struct ferry_entry *first = ferry_match_first(&node->shelf.standing, name), *best = NULL;

	for (struct ferry_entry *entry = first; entry; entry = ferry_match_next(first, entry)) {
		if (entry->label.version < oldest || entry->label.version > newest)
			continue;
		best = entry;
		oldest = entry->label.version;
	}
	return best ? container_of(best, struct ferry_op, entry) : NULL;
}

static void complete(struct ferry_op *op)
{
	if (op->froze)
		ferry_region_thaw(op->held);
	op->froze = false;
	ferry_cause_free(op->withdrawal);
	op->withdrawal = NULL;
	ferry_op_complete(op);
}

void ferry_publication_settle(struct ferry_op *op)
{
	struct ferry_status cause;

	if (op->visiting_readers || !ferry_list_empty(&op->readers))
		return;
	if (op->stopped) {
		complete(op);
	} else if (op->withdrawal && !op->gated) {
		ferry_cause_tell(op->withdrawal, &cause);
		ferry_op_stop(op, &cause);
	}
}

/* The publication must outlast the visit, though its last reader may leave meanwhile. */
static void visit_readers(struct ferry_op *op, void (*visit)(struct ferry_op *publication))
{
	op->visiting_readers = true;
	visit(op);
	ferry_readers_reconsider(op->node, &op->entry.label);
	op->visiting_readers = false;
	ferry_publication_settle(op);
}

void ferry_publication_start(struct ferry_op *op)
{
	visit_readers(op, ferry_readers_serve);
}

void ferry_publication_stop(struct ferry_op *op)
{
	ferry_match_remove(&op->node->shelf.standing, &op->entry);
	visit_readers(op, ferry_readers_stop);
}

void ferry_publication_withdraw(struct ferry_op *op, const struct ferry_status *cause)
{
	if (!(op->options.flags & FERRY_OP_FINISH_FETCHES)) {
		ferry_op_stop(op, cause);
	} else if (!op->withdrawal && !op->stopped) {
		op->withdrawal = ferry_cause_keep(cause);
		ferry_match_remove(&op->node->shelf.standing, &op->entry);
		ferry_publication_settle(op);
	}
}

static enum ferry_code check(const struct ferry_request *request, struct ferry_status *why)
{
	if (!request->label.version)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "versions begin at 1");
	if (request->options.path || request->options.blocks)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "a publication takes no path and no blocks");
	if (request->options.flags & FERRY_OP_LEND && request->options.flags & FERRY_OP_NO_LENDING)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "it has both FERRY_OP_LEND and FERRY_OP_NO_LENDING");
	return FERRY_OK;
}

static bool lends(const struct ferry_op *op)
{
	return op->options.flags & FERRY_OP_LEND && op->held && op->held->memfd >= 0 &&
	       !op->entry.label.tensor.strides &&
	       !(op->node->options.flags & FERRY_NODE_FORCE_COPY);
}

static enum ferry_code post(struct ferry_request *request, struct ferry_op **handle,
			    struct ferry_status *why)
{
	const struct ferry_label *label = &request->label;
	struct ferry_node *node = request->node;
	enum ferry_code code;
	struct ferry_op *op;

	if (ferry_publication_find(node, label, label->version, label->version))
		return ferry_fail(why, FERRY_ALREADY_EXISTS, "version %" PRIu64 " stands already",
				  label->version);
	code = ferry_op_begin(request, &op, handle, why);
	if (code)
		return code;
	ferry_list_init(&op->readers);
	op->froze = lends(op);
	if (op->froze)
		ferry_region_freeze(op->held);
	ferry_match_add(&node->shelf.standing, &op->entry);
	if (!ferry_gate_enter(op, request))
		ferry_readers_reconsider(node, label);
	return FERRY_OK;
}

enum ferry_code ferry_publish(struct ferry_node *node, const char *name, uint64_t version,
			      const struct ferry_tensor *tensor,
			      const struct ferry_op_options *options, struct ferry_op **op,
			      struct ferry_status *why)
{
	struct ferry_request request;
	enum ferry_code code;

	ferry_request_init(&request, node, NULL, FERRY_ROLE_PUBLICATION, true);
	code = ferry_request_read(&request, name, tensor, options, op, why);
	request.label.version = version;
	if (!code)
		code = check(&request, why);
	if (!code)
		code = ferry_request_hold_memory(&request, why);
	if (code)
		return ferry_request_fail(&request, code, why);
	ferry_node_lock(node);
	code = post(&request, op, why);
	ferry_node_unlock(node);
	return code ? ferry_request_fail(&request, code, why) : FERRY_OK;
}
