// SPDX-License-Identifier: MIT
/*
 * Aborting and cleaning up steps. A step exists only as the number that its operations carry. A
 * peer's abort fails that step's traffic with that peer alone, so one peer cannot end another's.
 */
#include <inttypes.h>
#include <string.h>

#include "rendezvous/op.h"

struct aborted_step {
	struct ferry_hash_node node;
	struct ferry_list link;
	uint64_t step;
	struct ferry_cause *cause;
	unsigned int repeats; /* further aborts of it that a peer has yet to answer */
};

void ferry_aborts_init(struct ferry_aborts *aborts)
{
	ferry_list_init(&aborts->oldest_first);
}

static struct aborted_step *find(struct ferry_aborts *aborts, uint64_t step)
{
	return ferry_hash_find_number(&aborts->by_step, step, struct aborted_step, node);
}

static void forget(struct ferry_aborts *aborts, struct aborted_step *aborted)
{
	if (!aborted)
		return;
	ferry_hash_remove(&aborts->by_step, &aborted->node);
	ferry_list_remove(&aborted->link);
	ferry_cause_free(aborted->cause);
	free(aborted);
}

void ferry_aborts_clear(struct ferry_aborts *aborts)
{
	while (!ferry_list_empty(&aborts->oldest_first))
		forget(aborts, ferry_list_pop(&aborts->oldest_first, struct aborted_step, link));
	ferry_hash_clear(&aborts->by_step);
}

static enum ferry_code remember(struct ferry_aborts *aborts, uint64_t step,
				const struct ferry_status *cause, struct ferry_status *why)
{
	struct aborted_step *aborted = malloc(sizeof(*aborted));

	if (!aborted)
		return ferry_fail_no_memory(why, "an aborted step");
	if (aborts->by_step.count == FERRY_MAX_ABORTED_STEPS)
		forget(aborts, ferry_list_pop(&aborts->oldest_first, struct aborted_step, link));
	aborted->step = step;
	aborted->repeats = 0;
	aborted->cause = ferry_cause_keep(cause);
	ferry_hash_add(&aborts->by_step, &aborted->node, ferry_hash_number(step));
	ferry_list_append(&aborts->oldest_first, &aborted->link);
	return FERRY_OK;
}

enum ferry_code ferry_step_check_node(struct ferry_node *node, uint64_t step,
				      struct ferry_status *why)
{
	struct aborted_step *aborted = find(&node->aborts, step);

	return aborted ? ferry_cause_tell(aborted->cause, why) : FERRY_OK;
}

enum ferry_code ferry_step_check(struct ferry_peer *peer, uint64_t step, struct ferry_status *why)
{
	struct aborted_step *aborted;

	if (likely(!peer->aborts.by_step.count && !peer->node->aborts.by_step.count))
		return FERRY_OK;
	/* A peer's is kept only if it came first. */
	aborted = find(&peer->aborts, step);
	return aborted ? ferry_cause_tell(aborted->cause, why) :
			 ferry_step_check_node(peer->node, step, why);
}

enum ferry_code ferry_step_check_arrival(struct ferry_peer *peer, uint64_t step,
					 struct ferry_status *why)
{
	struct aborted_step *crossed = find(&peer->unanswered, step);

	return crossed ? ferry_cause_tell(crossed->cause, why) : ferry_step_check(peer, step, why);
}

static bool is_told_of_aborts(const struct ferry_peer *peer)
{
	return !peer->lost && !ferry_peer_is_self(peer);
}

/* Makes ready to tell a peer of an abort. ferry_step_abort_answered() undoes that. */
static enum ferry_code await_answer(struct ferry_peer *peer, uint64_t step,
				    const struct ferry_status *cause, struct ferry_status *why)
{
	struct aborted_step *unanswered = find(&peer->unanswered, step);
	enum ferry_code code = ferry_peer_make_room(peer, NULL, why);

	if (code)
		return code;
	if (!unanswered)
		return remember(&peer->unanswered, step, cause, why);
	unanswered->repeats++;
	return FERRY_OK;
}

void ferry_step_abort_answered(struct ferry_peer *peer, uint64_t step)
{
	struct aborted_step *unanswered = find(&peer->unanswered, step);

	if (unanswered && !unanswered->repeats--)
		forget(&peer->unanswered, unanswered);
}

static void fail_traffic(struct ferry_peer *peer, const uint64_t *step,
			 const struct ferry_status *cause)
{
	ferry_peer_stop_ops(peer, step, cause);
	ferry_arrivals_drop(peer, step, cause);
}

enum ferry_code ferry_step_aborted_by(struct ferry_peer *peer, uint64_t step,
				      const struct ferry_status *cause, struct ferry_status *why)
{
	bool is_news = !ferry_step_check(peer, step, NULL);

	if (is_news && remember(&peer->aborts, step, cause, NULL))
		return ferry_peer_starve(peer, why);
	ferry_peer_send_number(peer, FERRY_MESSAGE_ABORTED, step, NULL);
	if (is_news)
		fail_traffic(peer, &step, cause);
	return FERRY_OK;
}

void ferry_steps_introduce(struct ferry_peer *peer)
{
	struct aborted_step *aborted;
	struct ferry_status cause;

	if (!is_told_of_aborts(peer))
		return;
	ferry_list_for_each(aborted, &peer->node->aborts.oldest_first, link) {
		ferry_cause_tell(aborted->cause, &cause);
		await_answer(peer, aborted->step, &cause, &peer->link->failure);
		ferry_peer_send_number(peer, FERRY_MESSAGE_ABORT, aborted->step, &cause);
	}
}

/* Takes all the memory that an abort needs, or none. */
static enum ferry_code prepare_abort(struct ferry_node *node, uint64_t step,
				     const struct ferry_status *cause, struct ferry_status *why)
{
	struct ferry_peer *peer, *failed;

	ferry_list_for_each(failed, &node->peers, in_node)
		if (is_told_of_aborts(failed) && await_answer(failed, step, cause, why))
			break;
	if (!failed && !remember(&node->aborts, step, cause, why))
		return FERRY_OK;
	ferry_list_for_each(peer, &node->peers, in_node) {
		if (peer == failed)
			break;
		if (is_told_of_aborts(peer))
			ferry_step_abort_answered(peer, step);
	}
	return FERRY_RESOURCE_EXHAUSTED;
}

static enum ferry_code abort_locked(struct ferry_node *node, uint64_t step,
				    const struct ferry_status *cause, struct ferry_status *why)
{
	enum ferry_code code = prepare_abort(node, step, cause, why);
	struct ferry_peer *peer;

	if (code)
		return code;
	ferry_any_stop_all(node, &step, cause);
	ferry_roster_wake_all(node);
	ferry_list_for_each(peer, &node->peers, in_node) {
		/* First, so that the peer's operations fail with this cause and not as withdrawn. */
		if (is_told_of_aborts(peer))
			ferry_peer_send_number(peer, FERRY_MESSAGE_ABORT, step, cause);
		fail_traffic(peer, &step, cause);
		ferry_peer_settle(peer);
	}
	return FERRY_OK;
}

enum ferry_code ferry_step_abort(struct ferry_node *node, uint64_t step,
				 const struct ferry_status *cause, struct ferry_status *why)
{
	struct ferry_status told;
	enum ferry_code code;

	if (!node || !cause || cause->code == FERRY_OK ||
	    (unsigned int)cause->code > FERRY_UNAUTHENTICATED)
		return ferry_fail(
			why, FERRY_INVALID_ARGUMENT,
			"aborting a step takes a node, and a cause with a known code that is not FERRY_OK");
	code = ferry_node_check_process(node, why);
	if (code)
		return code;
	ferry_fail_from(&told, cause->code, cause->source, cause->native,
			"%s aborted step %" PRIu64 ": %.*s", node->identity.name, step,
			(int)strnlen(cause->message, sizeof(cause->message)), cause->message);
	ferry_node_lock(node);
	if (!find(&node->aborts, step))
		code = abort_locked(node, step, &told, why);
	ferry_node_unlock(node);
	return code;
}

static void forget_steps(struct ferry_aborts *aborts, const uint64_t *step)
{
	if (step)
		forget(aborts, find(aborts, *step));
	else
		ferry_aborts_clear(aborts);
}

/* Loops over the steps that a clean-up covers, among those that have a list. */
#define for_each_cleaned_step(each, by_step, step)    \
	ferry_for_each_step_list(list, by_step, step) \
		if ((each) = ferry_step_of_list(list), (step) || (each) != FERRY_JOB_STEP)

static void clean_up(struct ferry_node *node, const uint64_t *step)
{
	struct ferry_status cause;
	struct ferry_peer *peer;
	uint64_t each;

	if (!node || ferry_node_inherited(node))
		return;
	ferry_fail(&cause, FERRY_ABORTED, "%s cleaned up its step", node->identity.name);
	ferry_node_lock(node);
	for_each_cleaned_step(each, &node->any.ops, step)
		ferry_any_stop_all(node, &each, &cause);
	ferry_roster_wake_all(node);
	ferry_list_for_each(peer, &node->peers, in_node) {
		/* A node's sends to itself must not surface after their step is gone. */
		while (ferry_peer_is_self(peer) && ferry_peer_poll(peer, NULL))
			;
		for_each_cleaned_step(each, &peer->ops, step)
			ferry_peer_stop_ops(peer, &each, &cause);
		for_each_cleaned_step(each, &peer->receiving.held, step)
			ferry_arrivals_drop(peer, &each, &cause);
		forget_steps(&peer->aborts, step);
		ferry_peer_settle(peer);
	}
	forget_steps(&node->aborts, step);
	ferry_node_unlock(node);
}

void ferry_step_cleanup(struct ferry_node *node, uint64_t step)
{
	clean_up(node, &step);
}

void ferry_step_cleanup_all(struct ferry_node *node)
{
	clean_up(node, NULL);
}
