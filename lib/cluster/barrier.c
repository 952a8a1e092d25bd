// SPDX-License-Identifier: MIT
/*
 * A barrier over the job's own connections, so the same under every source. The ranks form a tree,
 * and each makes these moves: hear from every child, tell the parent, hear from it, tell every
 * child. A message names the leader and a lost rank, if known. A loss ends no barrier early, so
 * that all who remain learn of it and are still in step for the next.
 */
#include <endian.h>

#include "cluster/job.h"

#define KEY "ferry/barrier"

struct move {
	uint32_t rank;
	bool tells;
	struct ferry_peer **peer;
};

/* Returns false after the last one. */
static bool next_move(struct ferry_job *job, struct move *move)
{
	struct ferry_barrier *barrier = &job->barrier;
	uint32_t rank = job->membership.rank, first = rank * FERRY_BARRIER_FANOUT + 1;
	uint32_t children = first < job->size ? MIN(job->size - first, FERRY_BARRIER_FANOUT) : 0;
	uint32_t descent = children + (rank ? 2 : 0), at = barrier->move;

	if (at < children)
		*move = (struct move){ first + at, false, &barrier->children[at] };
	else if (at < descent)
		*move = (struct move){ (rank - 1) / FERRY_BARRIER_FANOUT, at == children,
				       &barrier->parent };
	else if (at < descent + children)
		*move = (struct move){ first + at - descent, true,
				       &barrier->children[at - descent] };
	return at < descent + children;
}

static enum ferry_code meet(struct ferry_job *job, const struct move *move, uint64_t deadline,
			    struct ferry_status *why)
{
	enum ferry_code code = ferry_job_reach(job, move->rank, false, deadline, move->peer, why);

	if (code || (*move->peer)->session.identity.job == job->membership.job)
		return code;
	ferry_peer_close(*move->peer);
	*move->peer = NULL;
	code = ferry_fail(why, FERRY_FAILED_PRECONDITION,
			  "its list of members differs from this rank's");
	ferry_job_blame(job, move->rank, why);
	return code;
}

static enum ferry_code post(struct ferry_job *job, const struct move *move,
			    struct ferry_status *why)
{
	const struct ferry_op_options options = { .size = sizeof(options), .step = FERRY_JOB_STEP };
	struct ferry_barrier *barrier = &job->barrier;
	const int64_t bytes = sizeof(barrier->message);
	const struct ferry_tensor tensor = {
		.data = &barrier->message,
		.dtype = { FERRY_DTYPE_UINT, 8, 1 },
		.rank = 1,
		.shape = &bytes,
	};

	barrier->message.lost = htole64(barrier->lost);
	barrier->message.leader = htole64(job->succession.leader);
	if (move->peer == &barrier->parent)
		job->succession.awaits_release = true;
	return move->tells ? ferry_send(*move->peer, KEY, &tensor, &options, &barrier->op, why) :
			     ferry_recv(*move->peer, KEY, &tensor, &options, &barrier->op, why);
}

static const char *excuse(const struct ferry_job *job, const struct move *move)
{
	if (move->tells)
		return "it has left too many small tensors unreceived";
	if (move->rank * FERRY_BARRIER_FANOUT + 1 < job->size)
		return "it has not arrived, or waits for another rank, which its own error names";
	return "it has not arrived";
}

/* A move that fails is made again by the next call. */
static enum ferry_code make_move(struct ferry_job *job, const struct move *move, uint64_t deadline,
				 struct ferry_status *why)
{
	struct ferry_barrier *barrier = &job->barrier;
	enum ferry_code code = *move->peer ? FERRY_OK : meet(job, move, deadline, why);

	if (code)
		return code;
	if (!barrier->op)
		code = post(job, move, why);
	if (!code)
		code = ferry_op_wait_until(barrier->op, deadline, why);
	if (code == FERRY_CANCELLED && barrier->op && !ferry_op_is_done(barrier->op))
		return code;
	if (code == FERRY_DEADLINE_EXCEEDED) {
		ferry_fail(why, code, "timed out: %s", excuse(job, move));
		ferry_job_blame(job, move->rank, why);
		return code;
	}
	ferry_op_release(barrier->op);
	barrier->op = NULL;
	if (code && (code == FERRY_CANCELLED || !ferry_peer_check(*move->peer, NULL)))
		return code;
	/* A child that goes once it has arrived has done its part. */
	if (code && !barrier->lost && !(move->tells && move->peer != &barrier->parent))
		barrier->lost = move->rank + 1;
	else if (!code && !barrier->lost)
		barrier->lost = MIN(le64toh(barrier->message.lost), (uint64_t)job->size);
	if (!code && move->peer == &barrier->parent && barrier->message.leader)
		job->succession.leader = le64toh(barrier->message.leader);
	barrier->move++;
	return FERRY_OK;
}

static enum ferry_code finish(struct ferry_job *job, struct ferry_status *why)
{
	struct ferry_barrier *barrier = &job->barrier;
	uint32_t lost = barrier->lost;

	ferry_peer_close(barrier->parent);
	barrier->parent = NULL;
	for (size_t i = 0; i < FERRY_BARRIER_FANOUT; i++) {
		ferry_peer_close(barrier->children[i]);
		barrier->children[i] = NULL;
	}
	barrier->move = barrier->lost = 0;
	job->succession.awaits_release = false;
	if (!lost) {
		job->succession.passed_at = ferry_now();
		return FERRY_OK;
	}
	ferry_fail(why, FERRY_UNAVAILABLE, "it has left the job or died");
	ferry_job_blame(job, lost - 1, why);
	return FERRY_UNAVAILABLE;
}

static enum ferry_code pass_barrier(struct ferry_job *job, uint64_t deadline,
				    struct ferry_status *why)
{
	enum ferry_code code = FERRY_OK;
	struct move move;

	while (!code && next_move(job, &move))
		code = make_move(job, &move, deadline, why);
	return code ? code : finish(job, why);
}

enum ferry_code ferry_job_barrier(struct ferry_job *job, uint64_t timeout_ns,
				  struct ferry_status *why)
{
	enum ferry_code code = ferry_job_enter(job, why);
	struct ferry_status failure;

	if (code)
		return code;
	if (atomic_exchange(&job->barrier.busy, true)) {
		code = ferry_fail(&failure, FERRY_FAILED_PRECONDITION, "another thread is in it");
	} else {
		code = pass_barrier(job, ferry_deadline(timeout_ns), &failure);
		job->barrier.busy = false;
	}
	if (code)
		ferry_status_prefix(&failure, "the barrier");
	return ferry_job_leave(job, code, &failure, why);
}
