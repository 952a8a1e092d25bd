// SPDX-License-Identifier: MIT
/*
 * A job under PMIx. Joining is two exchanges among all ranks: first of the secret, without which no
 * node can listen, and then of the cards. A card is read from this host's server when it is needed.
 */
#include <stdio.h>
#include <string.h>

#include "cluster/launched.h"
#include "cluster/pmix_client.h"

/* What a rank publishes in place of a secret. */
#define HAS_OWN "own"
#define HAS_NONE "none"
#define KEY_SIZE 32

/* They differ for each join of a process. */
struct keys {
	char secret[KEY_SIZE], card[KEY_SIZE];
};

static atomic_bool busy;
/* Only for the thread that has set @busy. */
static unsigned int joins;
static bool out_of_step;

static enum ferry_code describe(struct ferry_job *job, uint32_t rank, uint64_t deadline,
				struct ferry_card *card, struct ferry_status *why)
{
	const struct keys *keys = job->state;
	struct ferry_pmix_answer answer;
	enum ferry_code code = ferry_pmix_get(
		rank, keys->card, ferry_deadline(ferry_look_ns(deadline)), &answer, why);

	if (code)
		return code;
	if (!strcmp(answer.text, HAS_NONE))
		return ferry_fail(why, FERRY_ABORTED, "it failed to join; its own error says why");
	return ferry_card_read(answer.text, card, why);
}

/* Names have no index, and the last card may hold the same one again. */
static enum ferry_code find(struct ferry_job *job, const char *name, uint64_t deadline,
			    uint32_t *found, struct ferry_status *why)
{
	struct ferry_card card;
	uint32_t owner = job->size;

	for (uint32_t rank = 0; rank < job->size; rank++) {
		enum ferry_code code = describe(job, rank, deadline, &card, why);

		if (code && code != FERRY_ABORTED)
			return code;
		if (code || strcmp(card.member.name, name) != 0)
			continue;
		if (owner < job->size)
			return ferry_fail(why, FERRY_FAILED_PRECONDITION,
					  "ranks %u and %u are both named \"%s\"", owner, rank,
					  name);
		owner = rank;
	}
	if (owner == job->size)
		return ferry_fail(why, FERRY_NOT_FOUND, "no member is named \"%s\"", name);
	*found = owner;
	return FERRY_OK;
}

static const struct ferry_directory directory = { describe, find, .release = free };

/* Until an exchange is over, a server knows only what the ranks of its own host have published. */
static void name_the_late(const char *key, struct ferry_status *why)
{
	uint64_t deadline = ferry_deadline(ferry_look_ns(0));
	struct ferry_pmix_answer neighbours;
	uint32_t rank, late = 0;
	char *rest;

	ferry_status_append(why, ": not every rank has joined");
	if (ferry_pmix_get(FERRY_PMIX_RANK_WILDCARD, FERRY_PMIX_LOCAL_PEERS, deadline, &neighbours,
			   NULL))
		return;
	for (char *word = strtok_r(neighbours.text, ",", &rest); word;
	     word = strtok_r(NULL, ",", &rest))
		if (ferry_parse_number(word, &rank) && ferry_pmix_lacks(rank, key, deadline))
			ferry_status_append(why, late++ ? ", %u" : "; this host lacks rank %u",
					    rank);
	if (!late && ferry_time_left(deadline))
		ferry_status_append(why, ", though all on this host have");
}

static enum ferry_code exchange(const char *key, const char *text, uint64_t deadline,
				struct ferry_status *why)
{
	enum ferry_code code = ferry_pmix_exchange(key, text, deadline, why);

	if (code == FERRY_DEADLINE_EXCEEDED)
		name_the_late(key, why);
	out_of_step = code;
	return code;
}

static enum ferry_code find_place(struct ferry_joining *joining, struct ferry_pmix_proc *self,
				  uint32_t *size, bool *one_host, struct ferry_status *why)
{
	struct ferry_pmix_answer ranks, neighbours = { 0 };
	enum ferry_code code = ferry_pmix_start(joining->deadline, self, why);

	out_of_step = code == FERRY_DEADLINE_EXCEEDED;
	if (!code)
		code = ferry_pmix_get(FERRY_PMIX_RANK_WILDCARD, FERRY_PMIX_JOB_SIZE,
				      joining->deadline, &ranks, why);
	if (code)
		return code;
	ferry_pmix_get(FERRY_PMIX_RANK_WILDCARD, FERRY_PMIX_LOCAL_SIZE, joining->deadline,
		       &neighbours, NULL);
	*size = ranks.number;
	*one_host = neighbours.number == ranks.number;
	return FERRY_OK;
}

/* A secret of the user's own is never published. */
static enum ferry_code offer_secret(const struct ferry_joining *joining, const char *key,
				    uint32_t rank, struct ferry_status *why)
{
	char offer[FERRY_SECRET_TEXT_SIZE] = HAS_NONE;
	enum ferry_code code = FERRY_OK;

	if (ferry_joining_has_secret(joining))
		strcpy(offer, HAS_OWN);
	else if (!rank)
		code = ferry_secret_make(offer, why);
	if (!code)
		code = exchange(key, offer, joining->deadline, why);
	explicit_bzero(offer, sizeof(offer));
	return code;
}

static enum ferry_code open_node(const struct ferry_joining *joining, const char *secret_key,
				 bool one_host, char card[FERRY_STORE_TEXT_SIZE],
				 struct ferry_status *why)
{
	bool has_own = ferry_joining_has_secret(joining);
	struct ferry_joining settled = *joining;
	struct ferry_pmix_answer secret;
	enum ferry_code code = ferry_pmix_get(0, secret_key, joining->deadline, &secret, why);

	if (code)
		return code;
	if (has_own != !strcmp(secret.text, HAS_OWN))
		code = ferry_fail(
			why, FERRY_FAILED_PRECONDITION,
			"FERRY_SECRET is set for %s; set it for none, or for all as with mpirun -x FERRY_SECRET",
			has_own ? "this rank and not for rank 0" : "rank 0 and not for this rank");
	if (!has_own)
		settled.node.secret = secret.text;
	if (!code)
		code = ferry_launched_open(&settled, one_host, card, why);
	explicit_bzero(&secret, sizeof(secret));
	return code;
}

static enum ferry_code join(struct ferry_joining *joining, struct keys *keys,
			    struct ferry_status *why)
{
	char tag[FERRY_STORE_TEXT_SIZE], card[FERRY_STORE_TEXT_SIZE];
	bool one_host = false;
	struct ferry_pmix_proc self;
	enum ferry_code code;
	uint32_t size = 0;

	if (out_of_step)
		return ferry_fail(why, FERRY_FAILED_PRECONDITION,
				  "an earlier join through PMIx was cut short");
	code = find_place(joining, &self, &size, &one_host, why);
	if (code)
		return code;
	snprintf(keys->secret, KEY_SIZE, "ferry.%u.secret", joins);
	snprintf(keys->card, KEY_SIZE, "ferry.%u.card", joins);
	snprintf(tag, sizeof(tag), "%.255s/%u", self.nspace, joins++);
	code = offer_secret(joining, keys->secret, self.rank, why);
	if (code) {
		ferry_status_prefix(why, "joining as rank %u of %u", self.rank, size);
		return code;
	}
	code = ferry_launched_place(joining, tag, self.rank, size, why);
	if (!code)
		code = open_node(joining, keys->secret, one_host, card, why);
	if (!code)
		return exchange(keys->card, card, joining->deadline, why);
	/* The others must not be left waiting for this rank. */
	exchange(keys->card, HAS_NONE, joining->deadline, NULL);
	return code;
}

enum ferry_code ferry_join_pmix(struct ferry_joining *joining, struct ferry_status *why)
{
	struct ferry_job *job = joining->job;
	enum ferry_code code;

	/* Outside a launcher, PMIx_Init() would look for any server on this host. */
	if (!ferry_setting(NULL, "PMIX_RANK") || !ferry_setting(NULL, "PMIX_NAMESPACE"))
		return ferry_fail(
			why, FERRY_FAILED_PRECONDITION,
			"PMIX_RANK or PMIX_NAMESPACE is not set; start the job with mpirun or srun --mpi=pmix");
	job->state = calloc(1, sizeof(struct keys));
	if (!job->state)
		return ferry_fail_no_memory(why, "a job");
	job->directory = &directory;
	if (atomic_exchange(&busy, true))
		return ferry_fail(why, FERRY_FAILED_PRECONDITION,
				  "another thread is joining through PMIx");
	code = join(joining, job->state, why);
	busy = false;
	return code;
}
