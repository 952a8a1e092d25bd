// SPDX-License-Identifier: MIT
/* Joining and closing a job, and looking its members up. */
#include "cluster/job.h"

#include <string.h>

#include "base/log.h"
#include "base/options.h"

enum ferry_code ferry_job_open_node(struct ferry_joining *joining, struct ferry_status *why)
{
	struct ferry_job *job = joining->job;
	enum ferry_code code;

	job->peers = calloc(job->size, sizeof(struct ferry_peer *));
	if (!job->peers)
		return ferry_fail_no_memory(why, "a job's peers");
	job->membership.meet = ferry_job_meet;
	code = ferry_succession_init(job, why);
	if (!code)
		code = ferry_node_open_member(&joining->node, &job->membership, &job->node, why);
	if (!code)
		ferry_succession_start(job);
	return code;
}

static enum ferry_code join_source(struct ferry_joining *joining, struct ferry_status *why)
{
	joining->job->source = joining->options.source;
	switch (joining->options.source) {
	case FERRY_JOB_STORE:
		return ferry_join_store(joining, why);
	case FERRY_JOB_PMIX:
		return ferry_join_pmix(joining, why);
	default:
		return ferry_join_list(joining, why);
	}
}

enum ferry_code ferry_job_join(const struct ferry_job_options *options, uint64_t timeout_ns,
			       struct ferry_job **joined, struct ferry_status *why)
{
	struct ferry_joining joining = { .deadline = ferry_deadline(timeout_ns) };
	struct ferry_status failure;
	struct ferry_job *job;
	enum ferry_code code;

	if (!joined)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the job's place is NULL");
	code = ferry_joining_read(&joining, options, why);
	if (code)
		return code;
	job = joining.job = calloc(1, sizeof(*job));
	if (!job)
		return ferry_fail_no_memory(why, "a job");
	if (join_source(&joining, &failure)) {
		/* That code would tell the program to go on alone. */
		if (failure.code == FERRY_NOT_FOUND)
			failure.code = FERRY_FAILED_PRECONDITION;
		if (job->size)
			ferry_status_prefix(&failure, "joining as rank %u of %u",
					    job->membership.rank, job->size);
		ferry_job_close(job);
		return ferry_fail_with(why, &failure);
	}
	ferry_log(FERRY_LOG_INFO, "%s is rank %u of %u (%s), and listens at %s",
		  ferry_node_name(job->node), job->membership.rank, job->size,
		  ferry_job_source_name(job->source),
		  ferry_node_address(job->node) ? ferry_node_address(job->node) : "no address");
	*joined = job;
	return FERRY_OK;
}

static bool may_close(const struct ferry_job *job)
{
	return job && (!job->node || ferry_node_may_close(job->node, "job"));
}

void ferry_job_shutdown(struct ferry_job *job)
{
	if (!may_close(job))
		return;
	ferry_node_shutdown(job->node);
	ferry_succession_leave(job);
}

void ferry_job_close(struct ferry_job *job)
{
	if (!may_close(job))
		return;
	ferry_job_shutdown(job);
	ferry_node_close(job->node);
	if (job->directory)
		job->directory->release(job->state);
	for (size_t i = 0; i < FERRY_LISTINGS_KEPT; i++)
		ferry_listing_put(job->listings[i]);
	free(job->succession.reconnects);
	free(job->peers);
	free(job);
}

enum ferry_code ferry_job_enter(struct ferry_job *job, struct ferry_status *why)
{
	enum ferry_code code = job ? ferry_engine_check_process(&job->node->engine, why) :
				     ferry_fail(why, FERRY_INVALID_ARGUMENT, "the job is NULL");

	if (code)
		return code;
	ferry_engine_enter(&job->node->engine);
	if (job->node->engine.closing) {
		code = ferry_fail_closing(&job->node->engine, why);
		ferry_engine_leave(&job->node->engine);
		return code;
	}
	ferry_engine_unlock(&job->node->engine);
	return FERRY_OK;
}

enum ferry_code ferry_job_leave(struct ferry_job *job, enum ferry_code code,
				const struct ferry_status *failure, struct ferry_status *why)
{
	struct ferry_node *node = job->node;

	ferry_engine_lock(&node->engine);
	ferry_engine_leave(&node->engine);
	return code ? ferry_fail_with(why, failure) : FERRY_OK;
}

void ferry_job_blame(struct ferry_job *job, uint32_t rank, struct ferry_status *why)
{
	struct ferry_card card;
	uint32_t named;

	/* Only a list gives a name at no cost. */
	if (job->directory->place && !job->directory->describe(job, rank, 0, &card, NULL) &&
	    !ferry_name_is_rank(card.member.name, &named))
		ferry_status_prefix(why, "rank %u (%s)", rank, card.member.name);
	else
		ferry_status_prefix(why, "rank %u", rank);
}

static bool is_closing(void *node)
{
	return ((struct ferry_node *)node)->engine.closing;
}

/* After a look that gave @why: pauses and says to look again, or leaves the final word in @why. */
static bool look_again(struct ferry_job *job, uint64_t deadline, uint64_t *pause_ns,
		       struct ferry_status *why)
{
	enum ferry_code code;

	if (why->code != FERRY_NOT_FOUND || !job->directory->changes)
		return false;
	*pause_ns = MIN(ferry_next_pause_ns(*pause_ns), ferry_time_left(deadline));
	ferry_engine_lock(&job->node->engine);
	code = ferry_node_pause(job->node, is_closing, job->node, *pause_ns, why);
	if (job->node->engine.closing)
		code = ferry_fail_closing(&job->node->engine, why);
	ferry_engine_unlock(&job->node->engine);
	if (!code && !ferry_time_left(deadline)) {
		ferry_status_prefix(why, "timed out");
		why->code = FERRY_DEADLINE_EXCEEDED;
	}
	return why->code == FERRY_NOT_FOUND;
}

enum ferry_code ferry_job_find(struct ferry_job *job, const char *name, uint64_t timeout_ns,
			       uint32_t *rank, struct ferry_status *why)
{
	uint64_t deadline = ferry_deadline(timeout_ns), pause_ns = 0;
	struct ferry_status failure;
	enum ferry_code code;
	uint32_t found = 0;

	if (!name || !rank)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "the name or the rank's place is NULL");
	if (strnlen(name, FERRY_MAX_NAME_LENGTH + 1) > FERRY_MAX_NAME_LENGTH)
		return ferry_check_name(name, 0, why);
	code = ferry_job_enter(job, why);
	if (code)
		return code;
	if (!ferry_name_is_rank(name, &found))
		do
			code = job->directory->find(job, name, deadline, &found, &failure);
		while (code && look_again(job, deadline, &pause_ns, &failure));
	if (!code && found >= job->size)
		code = ferry_fail(&failure, FERRY_NOT_FOUND,
				  "\"%s\" stands for rank %u, and the job has ranks 0 to %u", name,
				  found, job->size - 1);
	if (!code)
		*rank = found;
	return ferry_job_leave(job, code, &failure, why);
}

enum ferry_code ferry_job_check_rank(const struct ferry_job *job, uint32_t rank,
				     struct ferry_status *why)
{
	if (rank >= job->size)
		return ferry_fail(why, FERRY_OUT_OF_RANGE,
				  "there is no rank %u: the job has ranks 0 to %u", rank,
				  job->size - 1);
	return FERRY_OK;
}

enum ferry_code ferry_job_describe(struct ferry_job *job, uint32_t rank, uint64_t timeout_ns,
				   struct ferry_member *member, struct ferry_status *why)
{
	uint64_t deadline = ferry_deadline(timeout_ns), pause_ns = 0;
	struct ferry_card card = { .member.size = sizeof(card.member) };
	enum ferry_code code = ferry_job_enter(job, why);
	struct ferry_status failure;

	if (code)
		return code;
	code = ferry_job_check_rank(job, rank, &failure);
	if (code)
		return ferry_job_leave(job, code, &failure, why);
	do
		code = job->directory->describe(job, rank, deadline, &card, &failure);
	while (code && look_again(job, deadline, &pause_ns, &failure));
	if (code) {
		ferry_job_blame(job, rank, &failure);
		return ferry_job_leave(job, code, &failure, why);
	}
	ferry_card_choose(&card, job->landmark, 0, deadline);
	code = ferry_options_write(member, &card.member, sizeof(card.member), "ferry_member",
				   &failure);
	return ferry_job_leave(job, code, &failure, why);
}

struct ferry_node *ferry_job_node(const struct ferry_job *job)
{
	return job->node;
}

uint32_t ferry_job_rank(const struct ferry_job *job)
{
	return job->membership.rank;
}

uint32_t ferry_job_size(const struct ferry_job *job)
{
	return job->size;
}

enum ferry_job_source ferry_job_source(const struct ferry_job *job)
{
	return job->source;
}
