// SPDX-License-Identifier: MIT
/*
 * The peer of each rank. The job holds every member that connects, whoever dialled, so a rank that
 * is reached first never looks the other up, and a member's last messages outlast its connection.
 */
#include <errno.h>

#include "cluster/job.h"

/* How long one dial goes on before the job looks whether the rank has moved, or has dialled too. */
#define FIRST_TURN_NS NS_PER_S

struct search {
	struct ferry_job *job;
	uint32_t rank;
	bool alive; /* a lost peer will not do */
	uint64_t deadline, turn_ns;
	unsigned int choice; /* which of its addresses is dialled next; 0 is the likeliest */
};

bool ferry_job_place(const struct ferry_job *job, const struct ferry_identity *identity,
		     uint32_t *rank)
{
	if (job->directory->place)
		return job->directory->place(job, identity->name, rank);
	if (identity->job != job->membership.job || identity->rank >= job->size)
		return false;
	*rank = identity->rank;
	return true;
}

static void keep(struct ferry_job *job, uint32_t rank, struct ferry_peer *peer)
{
	static const struct ferry_status replaced = {
		FERRY_UNAVAILABLE, .message = "another process has connected under its rank"
	};
	struct ferry_peer *earlier = job->peers[rank];

	ferry_record_of(peer)->holders++;
	job->peers[rank] = peer;
	if (!rank)
		job->succession.leader = peer->session.identity.incarnation;
	if (!earlier)
		return;
	ferry_peer_lose(ferry_record_of(earlier), &replaced);
	ferry_record_of(earlier)->holders--;
	ferry_session_review(&earlier->session);
}

void ferry_job_meet(struct ferry_membership *membership, struct ferry_peer *peer)
{
	struct ferry_job *job = container_of(membership, struct ferry_job, membership);
	uint32_t rank;

	if (ferry_job_place(job, &peer->session.identity, &rank) && rank != membership->rank)
		keep(job, rank, peer);
}

static struct ferry_peer *kept(const struct search *search)
{
	struct ferry_peer *peer = search->job->peers[search->rank];

	return peer && !(search->alive && peer->session.lost) ? peer : NULL;
}

static bool is_settled(void *argument)
{
	const struct search *search = argument;

	return kept(search) || search->job->node->engine.closing;
}

/* Waits for the rank to be connected. Leaves *@peer NULL if it is not. */
static enum ferry_code await(struct search *search, uint64_t timeout_ns, struct ferry_peer **peer,
			     struct ferry_status *why)
{
	struct ferry_node *node = search->job->node;
	enum ferry_code code = FERRY_OK;

	ferry_engine_lock(&node->engine);
	if (timeout_ns)
		code = ferry_node_pause(search->job->node, is_settled, search, timeout_ns, why);
	*peer = code || node->engine.closing ? NULL : kept(search);
	if (*peer)
		ferry_record_of(*peer)->holders++;
	else if (node->engine.closing)
		code = ferry_fail_closing(&node->engine, why);
	ferry_engine_unlock(&node->engine);
	return code;
}

static enum ferry_code reach_self(struct ferry_job *job, struct ferry_peer **peer,
				  struct ferry_status *why)
{
	enum ferry_code code = ferry_node_connect(job->node, NULL, 0, peer, why);

	if (code)
		return code;
	ferry_engine_lock(&job->node->engine);
	if (job->peers[job->membership.rank] != *peer)
		keep(job, job->membership.rank, *peer);
	ferry_engine_unlock(&job->node->engine);
	return FERRY_OK;
}

static enum ferry_code dial(struct search *search, struct ferry_peer **peer,
			    struct ferry_status *why)
{
	struct ferry_job *job = search->job;
	struct ferry_peer *dialled;
	struct ferry_card card = { 0 };
	struct ferry_dial turn = { card.member.address, .proven_deadline = search->deadline,
				   .awaits_listener = true };
	enum ferry_code code;
	uint32_t rank;
	bool last;

	code = job->directory->describe(job, search->rank, search->deadline, &card, why);
	if (code)
		return code;
	if (!*card.member.address)
		return ferry_fail(why, FERRY_UNAVAILABLE,
				  "it has no address, and has not connected to this node");
	last = ferry_card_choose(&card, job->landmark, search->choice, search->deadline);
	search->choice = last ? 0 : search->choice + 1;
	turn.deadline = MIN(ferry_deadline(search->turn_ns), search->deadline);
	code = ferry_node_dial(job->node, &turn, &dialled, why);
	/* A handshake may need more than a turn when a thousand ranks dial at once. */
	if (last && code == FERRY_DEADLINE_EXCEEDED &&
	    !(why->source == FERRY_SOURCE_SYSTEM && why->native == ECONNREFUSED))
		search->turn_ns = ferry_time_add(search->turn_ns, search->turn_ns);
	if (code)
		return code;
	if (ferry_job_place(job, &dialled->session.identity, &rank) && rank == search->rank) {
		*peer = dialled;
		return FERRY_OK;
	}
	code = ferry_fail(why,
			  job->directory->changes ? FERRY_UNAVAILABLE : FERRY_FAILED_PRECONDITION,
			  "the node at %s is \"%s\", which is not that member of this job",
			  card.member.address, ferry_peer_name(dialled));
	ferry_peer_close(dialled);
	return code;
}

/* That includes a host name that is not found: it may appear only when its container starts. */
static bool may_come_later(enum ferry_code code)
{
	return code == FERRY_NOT_FOUND || code == FERRY_UNAVAILABLE ||
	       code == FERRY_DEADLINE_EXCEEDED;
}

static enum ferry_code keep_dialling(struct search *search, struct ferry_peer **peer,
				     struct ferry_status *why)
{
	struct ferry_status cause = { 0 };
	uint64_t pause_ns = 0;

	do {
		bool likeliest = !search->choice;
		enum ferry_code code = dial(search, peer, why);

		if (code && why->source == FERRY_SOURCE_SYSTEM && why->native == EMFILE)
			ferry_status_append(why,
					    "; each peer takes descriptors, so raise ulimit -n");
		/* Whatever answers at a less likely address may be a stranger. */
		if (!code || code == FERRY_CANCELLED || (likeliest && !may_come_later(code)))
			return code;
		/* A try that the deadline cut short knows less than the one before it. */
		if (!cause.code || (likeliest && ferry_time_left(search->deadline)))
			cause = *why;
		pause_ns = MIN(ferry_next_pause_ns(pause_ns), ferry_time_left(search->deadline));
		code = await(search, pause_ns, peer, why);
		if (code || *peer)
			return code;
	} while (ferry_time_left(search->deadline));

	if (cause.code != FERRY_DEADLINE_EXCEEDED)
		ferry_status_prefix(&cause, "timed out");
	cause.code = FERRY_DEADLINE_EXCEEDED;
	return ferry_fail_with(why, &cause);
}

enum ferry_code ferry_job_reach(struct ferry_job *job, uint32_t rank, bool alive, uint64_t deadline,
				struct ferry_peer **peer, struct ferry_status *why)
{
	struct search search = { job, rank, alive, deadline, FIRST_TURN_NS };
	struct ferry_peer *found;
	enum ferry_code code = await(&search, 0, &found, why);

	if (!code && !found)
		code = rank == job->membership.rank ? reach_self(job, &found, why) :
						      keep_dialling(&search, &found, why);
	if (code)
		ferry_job_blame(job, rank, why);
	else
		*peer = found;
	return code;
}

/* While it is counted, a process that had left this job may return to it. */
static enum ferry_code reach_again(struct ferry_job *job, uint32_t rank, uint64_t deadline,
				   struct ferry_peer **peer, struct ferry_status *why)
{
	enum ferry_code code;

	job->succession.reconnects[rank]++;
	code = ferry_job_reach(job, rank, true, deadline, peer, why);
	job->succession.reconnects[rank]--;
	return code;
}

static enum ferry_code give_peer(struct ferry_job *job, uint32_t rank, bool alive,
				 uint64_t timeout_ns, struct ferry_peer **peer,
				 struct ferry_status *why)
{
	uint64_t deadline = ferry_deadline(timeout_ns);
	struct ferry_status failure;
	enum ferry_code code;

	if (!peer)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT, "the peer's place is NULL");
	code = ferry_job_enter(job, why);
	if (code)
		return code;
	code = ferry_job_check_rank(job, rank, &failure);
	if (!code)
		code = alive ? reach_again(job, rank, deadline, peer, &failure) :
			       ferry_job_reach(job, rank, false, deadline, peer, &failure);
	return ferry_job_leave(job, code, &failure, why);
}

enum ferry_code ferry_job_peer(struct ferry_job *job, uint32_t rank, uint64_t timeout_ns,
			       struct ferry_peer **peer, struct ferry_status *why)
{
	return give_peer(job, rank, false, timeout_ns, peer, why);
}

enum ferry_code ferry_job_reconnect(struct ferry_job *job, uint32_t rank, uint64_t timeout_ns,
				    struct ferry_peer **peer, struct ferry_status *why)
{
	return give_peer(job, rank, true, timeout_ns, peer, why);
}

enum ferry_code ferry_job_rank_of(const struct ferry_job *job, const struct ferry_peer *peer,
				  uint32_t *rank, struct ferry_status *why)
{
	if (!job || !peer || !rank)
		return ferry_fail(why, FERRY_INVALID_ARGUMENT,
				  "the job, the peer or the rank's place is NULL");
	if (!ferry_job_place(job, &peer->session.identity, rank))
		return ferry_fail(why, FERRY_NOT_FOUND,
				  "the peer \"%s\" is not a member of the job",
				  peer->session.identity.name);
	return FERRY_OK;
}
