// SPDX-License-Identifier: MIT
/*
 * Publishing shards. The ranks agree in up to three rounds: whether all still have the shards of their last
 * listing; if not, on a new one; and that each can serve its readers. Only then does the version stand.
 */
#include <inttypes.h>
#include <stdio.h>

#include "base/options.h"
#include "cluster/round.h"
#include "session/connect/proof.h"
#include "shard/holdings.h"

struct call {
	struct ferry_rounds rounds;
	char key[32];
	uint64_t name_hash;
	uint64_t stamp; /* rank 0's time in the first round */
	struct ferry_owner owner;
	struct ferry_writer report;
	struct ferry_listing *listing;
	struct ferry_op *publication;
};

static void begin_call(struct call *call, struct ferry_job *job, const char *name, uint64_t version,
		       uint64_t timeout_ns)
{
	*call = (struct call){ { job, call->key, version, ferry_deadline(timeout_ns) },
			       .name_hash = name ? ferry_hash_bytes(name, strlen(name), 0) : 0 };
	snprintf(call->key, sizeof(call->key), "ferry/shards/%016" PRIx64, call->name_hash);
}

/* Names that share a place only cost each other a round. */
static struct ferry_listing *_Atomic *kept_listing(const struct call *call)
{
	return &call->rounds.job->listings[call->name_hash % FERRY_LISTINGS_KEPT];
}

static enum ferry_code describe_self(struct ferry_job *job, uint64_t deadline,
				     struct ferry_contact *contact, struct ferry_status *why)
{
	struct ferry_member member = { sizeof(member) };
	enum ferry_code code = FERRY_OK;

	/* A store may take long to answer, and a rank's address never changes. */
	if (!job->knows_own_address) {
		code = ferry_job_describe(job, job->membership.rank, ferry_time_left(deadline),
					  &member, why);
		ferry_engine_lock(&job->node->engine);
		if (!code && !job->knows_own_address) {
			stpcpy(job->own_address, member.address);
			job->knows_own_address = true;
		}
		ferry_engine_unlock(&job->node->engine);
	}
	if (code)
		return code;
	contact->incarnation = job->node->identity.incarnation;
	stpcpy(contact->name, job->node->identity.name);
	stpcpy(contact->address, job->own_address);
	return ferry_machine_id(&contact->machine, why);
}

/* The lease waits for the agreement. */
static enum ferry_code publish_own(struct call *call, const char *name,
				   const struct ferry_shard_place *places,
				   struct ferry_op_options options, struct ferry_status *why)
{
	struct ferry_job *job = call->rounds.job;
	enum ferry_code code;

	if (options.blocks || options.readers || options.flags & FERRY_OP_LEND)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "shards have no blocks or readers, and are not lent");
	/* Either would hear of an operation even if the call failed. */
	if (options.callback || options.queue)
		return ferry_fail(
			why, FERRY_INVALID_ARGUMENT,
			"shards take no callback or queue: call ferry_queue_add() once they stand");
	options.size = sizeof(options);
	options.timeout_ns = 0;
	code = describe_self(job, call->rounds.deadline, &call->owner.contact, why);
	code = code ?: ferry_report_write(&call->owner, options.bundle, places, &call->report, why);
	return code  ?:
		       ferry_node_publish_shards(job->node, name, call->rounds.version, &options,
						 &call->publication, why);
}

/*
 * Each report is the digest of the rank's last listing if that is still true of it, or else 0. The verdict is
 * their common digest or 0, and the stamp.
 */
static enum ferry_code judge_sameness(const struct ferry_reader *reports, uint32_t count,
				      struct ferry_writer *verdict, struct ferry_status *why)
{
	uint64_t agreed = 0;

	for (uint32_t i = 0; i < count; i++) {
		struct ferry_reader report = reports[i];
		uint64_t digest = ferry_take_word(&report);

		agreed = !i || digest == agreed ? digest : 0;
	}
	ferry_put_word(verdict, agreed);
	ferry_put_word(verdict, ferry_now());
	return FERRY_OK;
}

static bool is_listed(const struct call *call)
{
	const struct ferry_job *job = call->rounds.job;
	const struct ferry_listing *listing = call->listing;

	return listing && listing->owners && listing->owner_count == job->size &&
	       listing->owners[job->membership.rank].digest == call->owner.digest;
}

static enum ferry_code agree_on_sameness(struct call *call, const struct ferry_status *own_failure,
					 bool *is_same, struct ferry_status *why)
{
	const uint64_t digest = is_listed(call) ? call->listing->digest : 0;
	struct ferry_writer verdict = { 0 };
	enum ferry_code code =
		ferry_round(&call->rounds, own_failure,
			    (struct ferry_reader){ (const char *)&digest, sizeof(digest) },
			    judge_sameness, &verdict, why);
	struct ferry_reader agreed = ferry_reader_of(&verdict);

	if (!code && verdict.lacks_memory)
		code = ferry_fail_no_memory(why, "a verdict");
	*is_same = ferry_take_word(&agreed);
	call->stamp = ferry_take_word(&agreed);
	ferry_writer_free(&verdict);
	return code;
}

static enum ferry_code take_listing(struct call *call, const struct ferry_writer *verdict,
				    struct ferry_status *why)
{
	ferry_listing_put(call->listing);
	call->listing = NULL;
	if (verdict->lacks_memory)
		return ferry_fail_no_memory(why, "a listing");
	return ferry_listing_decode(ferry_reader_of(verdict), &call->listing, why);
}

static enum ferry_code attach(struct call *call, struct ferry_status *why)
{
	if (!is_listed(call))
		return ferry_fail(
			why, FERRY_ABORTED,
			"the others have agreed on the shards of a call that it had given up");
	return ferry_holdings_attach(call->publication, call->listing, call->stamp,
				     ferry_report_places(ferry_reader_of(&call->report)), why);
}

static enum ferry_code agree(struct call *call, const struct ferry_status *own_failure,
			     struct ferry_status *why)
{
	struct ferry_writer verdict = { 0 };
	enum ferry_code code, own = FERRY_OK;
	struct ferry_status failure;
	bool is_same = false;

	code = agree_on_sameness(call, own_failure, &is_same, why);
	if (!code && !is_same) {
		code = ferry_round(&call->rounds, NULL, ferry_reader_of(&call->report),
				   ferry_reports_merge, &verdict, why);
		own = code ? FERRY_OK : take_listing(call, &verdict, &failure);
		ferry_writer_free(&verdict);
	}
	if (code)
		return code;
	own = own ?: attach(call, &failure);
	call->rounds.is_final = true;
	code = ferry_round(&call->rounds, own ? &failure : NULL, (struct ferry_reader){ 0 }, NULL,
			   &verdict, why);
	ferry_writer_free(&verdict);
	return code;
}

enum ferry_code ferry_job_publish(struct ferry_job *job, const char *name, uint64_t version,
				  const struct ferry_shard_place *places,
				  const struct ferry_op_options *given, uint64_t timeout_ns,
				  struct ferry_op **op, struct ferry_status *why)
{
	enum ferry_code code = ferry_job_enter(job, why);
	struct ferry_status own_failure, failure;
	struct ferry_op_options options;
	struct call call;

	if (code)
		return code;
	begin_call(&call, job, name, version, timeout_ns);
	call.listing = atomic_exchange(kept_listing(&call), NULL);
	code = op ? ferry_options_read(&options, sizeof(options), given, "ferry_op_options",
				       &own_failure) :
		    ferry_fail(&own_failure, FERRY_INVALID_ARGUMENT,
			       "the operation's place is NULL");
	code = code ?: publish_own(&call, name, places, options, &own_failure);
	code = agree(&call, code ? &own_failure : NULL, &failure);
	ferry_listing_put(atomic_exchange(kept_listing(&call), call.listing));
	ferry_writer_free(&call.report);
	if (code || !op) {
		ferry_op_release(call.publication);
		ferry_status_prefix(&failure, "publishing version %" PRIu64 " of \"%.200s\"",
				    version, name ?: "");
	} else {
		ferry_op_renew(call.publication, options.timeout_ns, NULL);
		ferry_publication_agree(*op = call.publication);
	}
	return ferry_job_leave(job, code, &failure, why);
}

void ferry_job_decline(struct ferry_job *job, const char *name, const struct ferry_status *cause,
		       uint64_t timeout_ns)
{
	static const struct ferry_status no_cause = { FERRY_ABORTED, .message = "it declines" };
	struct ferry_status failure;
	struct call call;
	bool is_same;

	if (ferry_job_enter(job, NULL))
		return;
	begin_call(&call, job, name, 0, timeout_ns);
	agree_on_sameness(&call, cause && cause->code ? cause : &no_cause, &is_same, &failure);
	ferry_job_leave(job, FERRY_OK, NULL, NULL);
}
