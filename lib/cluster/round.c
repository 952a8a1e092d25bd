// SPDX-License-Identifier: MIT
#include "cluster/round.h"

#include <inttypes.h>

/* A rank that has just been heard from gets this long for its next move, whatever the deadline. */
#define GRACE_NS (2 * NS_PER_S)

/* Rank 0 gives a final verdict within this time, or else loses the rank that keeps it waiting. */
#define FINAL_VERDICT_NS (60 * NS_PER_S)

#define GONE "it has left the job or died"

/* A message's note. Its tensor is the report, the verdict or a failure's text. */
struct label {
	uint64_t version;
	uint32_t round, code;
};

/* Rank 0's dealings with one rank, or another's with rank 0. */
struct exchange {
	struct ferry_peer *peer;
	struct ferry_op *recv, *send;
	bool has_reported;
};

static enum ferry_code post_send(const struct ferry_rounds *rounds, struct exchange *with,
				 const struct ferry_status *failure, struct ferry_reader body,
				 struct ferry_status *why)
{
	const struct label label = { rounds->version, rounds->number,
				     failure ? failure->code : FERRY_OK };
	const struct ferry_op_options options = { sizeof(options), FERRY_JOB_STEP,
						  .flags = FERRY_OP_CONFIRM, .note = &label,
						  .note_bytes = sizeof(label) };
	const int64_t bytes = failure ? strlen(failure->message) : body.left;
	const struct ferry_tensor tensor = { (void *)(failure ? failure->message : body.at),
					     .dtype = { FERRY_DTYPE_UINT, 8, 1 }, 1, &bytes };

	return ferry_send(with->peer, rounds->key, &tensor, &options, &with->send, why);
}

static const struct ferry_op_options receiving = { sizeof(receiving), FERRY_JOB_STEP };

static enum ferry_code post_recv(const struct ferry_rounds *rounds, uint32_t rank,
				 struct exchange *with, struct ferry_status *why)
{
	enum ferry_code code =
		ferry_job_reach(rounds->job, rank, false, rounds->deadline, &with->peer, why);

	if (code)
		return code;
	code = ferry_recv(with->peer, rounds->key, NULL, &receiving, &with->recv, why);
	if (code == FERRY_UNAVAILABLE)
		ferry_fail(why, code, GONE);
	if (code)
		ferry_job_blame(rounds->job, rank, why);
	return code;
}

/* A receive may meet a message just as its call is given up. It is the next one that counts then. */
static enum ferry_code await_lasting(const struct ferry_rounds *rounds, struct exchange *with,
				     uint64_t deadline, struct ferry_status *why)
{
	for (;;) {
		enum ferry_code code = ferry_op_wait_until(with->recv, deadline, why);
		struct ferry_op *next = NULL;

		if (code != FERRY_CANCELLED || !ferry_op_is_done(with->recv) ||
		    ferry_recv(with->peer, rounds->key, NULL, &receiving, &next, NULL))
			return code;
		ferry_op_release(with->recv);
		with->recv = next;
	}
}

/* Leaves the receive completed and seen, so that releasing it gives nothing back. */
static enum ferry_code await_message(const struct ferry_rounds *rounds, struct exchange *with,
				     uint64_t deadline, struct ferry_result *result,
				     struct ferry_status *why)
{
	enum ferry_code code = await_lasting(rounds, with, deadline, why);

	if (code == FERRY_DEADLINE_EXCEEDED)
		ferry_fail(why, code, "timed out: it has not made this call%s",
			   with->send ? ", or waits for another rank" : "");
	else if (code && code != FERRY_CANCELLED && ferry_peer_check(with->peer, NULL))
		code = ferry_fail(why, FERRY_UNAVAILABLE, GONE);
	ferry_op_cancel(with->recv);
	ferry_op_wait(with->recv, FERRY_FOREVER, NULL);
	return ferry_op_result(with->recv, result, NULL) ? code : FERRY_OK;
}

/* The body lasts as long as the receive. A failure names the rank, unless it is rank 0's verdict. */
static enum ferry_code hear(const struct ferry_rounds *rounds, uint32_t rank, struct exchange *with,
			    uint64_t deadline, struct ferry_reader *body, struct ferry_status *why)
{
	struct ferry_result result = { sizeof(result) };
	enum ferry_code code = await_message(rounds, with, deadline, &result, why);
	struct label label = { 0 };

	with->has_reported = !code;
	if (!code && result.note_bytes == sizeof(label) && !result.bundle)
		memcpy(&label, result.note, sizeof(label));
	*body = (struct ferry_reader){ result.tensor.data, result.bytes };
	if (!code && label.code)
		code = ferry_fail(
			why, label.code > FERRY_UNAUTHENTICATED ? FERRY_UNKNOWN : label.code,
			"%.*s", (int)MIN(body->left, FERRY_STATUS_MESSAGE_SIZE), body->at ?: "");
	else if (!code && label.round != rounds->number)
		code = ferry_fail(why, FERRY_ABORTED,
				  "it has given this call up, and made another");
	else if (!code && label.version != rounds->version && rounds->version)
		code = ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "it publishes version %" PRIu64 ", and rank %u version %" PRIu64,
				  label.version, rounds->job->membership.rank, rounds->version);
	if (code && (rank || !label.code))
		ferry_job_blame(rounds->job, rank, why);
	return code;
}

static void end_exchange(struct exchange *with)
{
	ferry_op_release(with->send);
	ferry_op_release(with->recv);
	ferry_peer_close(with->peer);
}

static uint64_t with_grace(const struct ferry_rounds *rounds)
{
	return rounds->number ? MAX(rounds->deadline, ferry_deadline(GRACE_NS)) : rounds->deadline;
}

/* Returns until when to wait for the verdict. */
static uint64_t await_turn(const struct ferry_rounds *rounds, const struct exchange *with)
{
	uint64_t deadline = with_grace(rounds);

	if (rounds->is_final && !ferry_op_wait_until(with->send, deadline, NULL))
		return MAX(deadline, ferry_deadline(FINAL_VERDICT_NS));
	return deadline;
}

static enum ferry_code follow(const struct ferry_rounds *rounds,
			      const struct ferry_status *own_failure, struct ferry_reader report,
			      struct ferry_writer *verdict, struct ferry_status *why)
{
	struct exchange with = { 0 };
	struct ferry_reader heard = { 0 };
	enum ferry_code code = post_recv(rounds, 0, &with, why);

	code = code ?: post_send(rounds, &with, own_failure, report, why);
	code = code ?: hear(rounds, 0, &with, await_turn(rounds, &with), &heard, why);
	if (!code)
		ferry_put(verdict, heard.at, heard.left);
	end_exchange(&with);
	return code;
}

/* After a failure the others are still heard, or they would be out of step with the next call. */
static enum ferry_code gather(const struct ferry_rounds *rounds, struct exchange *ranks,
			      struct ferry_reader *reports, enum ferry_code code,
			      struct ferry_status *why)
{
	uint64_t deadline = with_grace(rounds);
	struct ferry_status later;

	for (uint32_t i = 1; i < rounds->job->size; i++) {
		enum ferry_code own = post_recv(rounds, i, &ranks[i], code ? &later : why);

		code = code ?: own;
	}
	for (uint32_t i = 1; i < rounds->job->size; i++) {
		enum ferry_code own = ranks[i].recv ? hear(rounds, i, &ranks[i], deadline,
							   &reports[i], code ? &later : why) :
						      FERRY_OK;

		code = code ?: own;
	}
	return code;
}

/* A rank that does not take its verdict is missed in the next round, or has failed by itself. */
static void scatter(const struct ferry_rounds *rounds, struct exchange *ranks,
		    const struct ferry_status *failure, const struct ferry_writer *verdict)
{
	uint64_t deadline = MAX(failure ? 0 : rounds->deadline, ferry_deadline(GRACE_NS));

	for (uint32_t i = 1; i < rounds->job->size; i++)
		if (ranks[i].has_reported)
			post_send(rounds, &ranks[i], failure, ferry_reader_of(verdict), NULL);
	for (uint32_t i = 1; i < rounds->job->size; i++) {
		if (ranks[i].send)
			ferry_op_wait_until(ranks[i].send, deadline, NULL);
		end_exchange(&ranks[i]);
	}
}

static enum ferry_code lead(const struct ferry_rounds *rounds,
			    const struct ferry_status *own_failure, struct ferry_reader report,
			    ferry_judge_fn *judge, struct ferry_writer *verdict,
			    struct ferry_status *why)
{
	struct ferry_reader *reports = calloc(rounds->job->size, sizeof(*reports));
	struct exchange *ranks = calloc(rounds->job->size, sizeof(*ranks));
	enum ferry_code code = own_failure ? ferry_fail_with(why, own_failure) : FERRY_OK;

	if (code)
		ferry_job_blame(rounds->job, 0, why);
	if (reports && ranks) {
		reports[0] = report;
		code = gather(rounds, ranks, reports, code, why);
		if (!code && judge)
			code = judge(reports, rounds->job->size, verdict, why);
		if (!code && verdict->lacks_memory)
			code = ferry_fail_no_memory(why, "a verdict");
		scatter(rounds, ranks, code ? why : NULL, verdict);
	} else {
		code = ferry_fail_no_memory(why, "the ranks' reports");
	}
	free(reports);
	free(ranks);
	return code;
}

enum ferry_code ferry_round(struct ferry_rounds *rounds, const struct ferry_status *own_failure,
			    struct ferry_reader report, ferry_judge_fn *judge,
			    struct ferry_writer *verdict, struct ferry_status *why)
{
	enum ferry_code code = rounds->job->membership.rank ?
				       follow(rounds, own_failure, report, verdict, why) :
				       lead(rounds, own_failure, report, judge, verdict, why);

	rounds->number++;
	if (own_failure)
		return ferry_fail_with(why, own_failure);
	return code;
}
