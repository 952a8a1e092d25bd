// SPDX-License-Identifier: MIT
/* What the application can ask about the members of a bundle that it receives. */
#include "base/clock.h"
#include "peer/incoming.h"

struct awaited {
	struct ferry_op *op;
	uint32_t members;
};

static bool have_landed(void *argument)
{
	const struct awaited *awaited = argument;
	struct ferry_op *op = awaited->op;
	struct ferry_incoming *incoming = container_of(op, struct ferry_incoming, op);

	if (ferry_op_state(op) != FERRY_OP_MOVING || !incoming->inbound ||
	    !incoming->reception.sent.bundle)
		return ferry_op_is_done(op);
	return ferry_inbound_landed(incoming->inbound) >=
	       ferry_reception_extent_of(&incoming->reception, op, awaited->members);
}

static enum ferry_code check_count(const struct ferry_op *op, size_t count,
				   struct ferry_status *why)
{
	const struct ferry_incoming *incoming = container_of(op, const struct ferry_incoming, op);
	size_t members = incoming->reception.posted ? incoming->reception.posted->count : 1;

	if (incoming->allocates)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "a receive without a destination has no parts to wait for");
	if (count > members)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "%zu members are waited for, and the destination has %zu", count,
				  members);
	return FERRY_OK;
}

enum ferry_code ferry_op_wait_parts(struct ferry_op *op, size_t count, uint64_t timeout_ns,
				    struct ferry_status *why)
{
	struct awaited awaited = { op, count };
	struct ferry_wait wait = { have_landed, &awaited, NULL, timeout_ns };
	enum ferry_code code;
	bool has_landed;

	if (!op || op->kind->sends)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "only a receive or a fetch has parts to wait for");
	code = check_count(op, count, why) ?: ferry_engine_check_process(op->engine, why);
	if (code || !count)
		return code;
	if (!container_of(op, struct ferry_incoming, op)->reception.posted)
		return ferry_op_wait(op, timeout_ns, why);
	ferry_engine_enter(op->engine);
	wait.waiters = &op->waiters;
	wait.poller = op->session ? &op->session->poller : NULL;
	wait.on_gpu = !ferry_data_on_host(&op->data);
	op->data.members->watchers++;
	has_landed = ferry_engine_wait(op->engine, &wait);
	op->data.members->watchers--;
	if (!has_landed || op->failure || op->claim == FERRY_OP_GIVEN_BACK)
		return ferry_op_end_wait(op, timeout_ns, why);
	/* Its success is not seen here, so the caller can still give it up. */
	ferry_op_note_pending(op);
	ferry_engine_leave(op->engine);
	return FERRY_OK;
}

size_t ferry_op_members_by_path(const struct ferry_op *op, enum ferry_path path)
{
	const struct ferry_incoming *incoming = container_of(op, const struct ferry_incoming, op);

	if (!ferry_op_is_done(op) || op->failure || op->kind->sends ||
	    !(incoming->reception.sent.bundle || op->is_composite) ||
	    (unsigned int)path >= FERRY_PATHS)
		return 0;
	if (!op->is_composite &&
	    (incoming->copies_locally || op->outcome.path == FERRY_PATH_INLINE))
		return path == op->outcome.path ? op->data.members->arrangement->count : 0;
	return op->data.members->by_path[path];
}
