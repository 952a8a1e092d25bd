/* SPDX-License-Identifier: MIT */
/*
 * A job: a node, a directory that says who the members are, and the newest peer of each rank. The
 * node's lock covers the peers, and the barrier is its one caller's. The rest is fixed once joined.
 */
#ifndef FERRY_CLUSTER_JOB_H
#define FERRY_CLUSTER_JOB_H

#include <ferry/job.h>
#include <stdatomic.h>

#include "base/cancel.h"
#include "base/clock.h"
#include "cluster/card.h"
#include "cluster/succession.h"
#include "session/connect/address.h"
#include "node/node.h"

/* With this many children to a rank, 1,057 ranks are two steps from the root. */
#define FERRY_BARRIER_FANOUT 32
#define FERRY_LISTINGS_KEPT 16
#define FERRY_ADDRESS_SIZE (FERRY_MAX_ADDRESS_LENGTH + 1)

/* Each source has one. A look waits for the source, until @deadline, but never for a member. */
struct ferry_directory {
	enum ferry_code (*describe)(struct ferry_job *job, uint32_t rank, uint64_t deadline,
				    struct ferry_card *card, struct ferry_status *why);
	enum ferry_code (*find)(struct ferry_job *job, const char *name, uint64_t deadline,
				uint32_t *rank, struct ferry_status *why);
	/* For a directory whose members know each other by name, and not by job and rank. */
	bool (*place)(const struct ferry_job *job, const char *name, uint32_t *rank);
	void (*release)(void *state);
	bool changes; /* what is missing or stale now may be there later */
};

struct ferry_barrier {
	atomic_bool busy;
	unsigned int move; /* the next one */
	struct ferry_op *op; /* that move's, once it is posted */
	struct ferry_peer *parent, *children[FERRY_BARRIER_FANOUT];
	uint32_t lost; /* one more than the first rank that is known to be lost, or 0 */
	struct {
		uint64_t lost, leader;
	} message; /* little-endian */
};

struct ferry_job {
	struct ferry_membership membership;
	uint32_t size;
	enum ferry_job_source source;
	const struct ferry_directory *directory;
	void *state; /* the directory's */
	struct ferry_node *node;
	struct ferry_peer **peers; /* by rank */
	struct ferry_barrier barrier;
	struct ferry_succession succession;
	char landmark[FERRY_HOST_SIZE]; /* a host that all ranks reach, or "" */

	/* For publishing shards. Each name's last listing is kept, by the name's hash. */
	struct ferry_listing *_Atomic listings[FERRY_LISTINGS_KEPT];
	atomic_bool knows_own_address;
	char own_address[FERRY_ADDRESS_SIZE];
};

/* A join that is under way. The environment's settings are filled in, and no string is empty. */
struct ferry_joining {
	struct ferry_job *job;
	struct ferry_job_options options;
	struct ferry_node_options node;
	uint64_t deadline;
};

static inline bool ferry_joining_has_secret(const struct ferry_joining *joining)
{
	return joining->node.secret && *joining->node.secret;
}

/* The sources. Each fills in the job's id, rank, size and directory, and has its node opened. */
enum ferry_code ferry_join_store(struct ferry_joining *joining, struct ferry_status *why);
enum ferry_code ferry_join_list(struct ferry_joining *joining, struct ferry_status *why);
enum ferry_code ferry_join_pmix(struct ferry_joining *joining, struct ferry_status *why);

/* settings.c */

/* @given, or else the variable; NULL in place of an empty one. */
const char *ferry_setting(const char *given, const char *variable);
/* Whether @text is nothing but the digits of a number that fits. */
bool ferry_parse_number(const char *text, uint32_t *number);
/* Whether @name is one such as "rank3", which stands for that rank in any job. */
bool ferry_name_is_rank(const char *name, uint32_t *rank);
/* Whether the member of @rank may have @name. */
enum ferry_code ferry_check_name(const char *name, uint32_t rank, struct ferry_status *why);
/* Reads the options and the environment, and picks the source. */
enum ferry_code ferry_joining_read(struct ferry_joining *joining,
				   const struct ferry_job_options *given, struct ferry_status *why);

/* job.c */

enum ferry_code ferry_job_open_node(struct ferry_joining *joining, struct ferry_status *why);

/* These two go around an application's call that may block, so that closing waits for it. */
enum ferry_code ferry_job_enter(struct ferry_job *job, struct ferry_status *why);
enum ferry_code ferry_job_leave(struct ferry_job *job, enum ferry_code code,
				const struct ferry_status *failure, struct ferry_status *why);

enum ferry_code ferry_job_check_rank(const struct ferry_job *job, uint32_t rank,
				     struct ferry_status *why);
/* Puts such as "rank 3 (decode1)" in front of the message. */
void ferry_job_blame(struct ferry_job *job, uint32_t rank, struct ferry_status *why);

/* A timeout of 0 means not to wait for a member. The source still needs time to answer. */
static inline uint64_t ferry_look_ns(uint64_t deadline)
{
	return MAX(ferry_time_left(deadline), NS_PER_S);
}

static inline uint64_t ferry_next_pause_ns(uint64_t pause_ns)
{
	return MIN(MAX(2 * pause_ns, NS_PER_MS), 250 * NS_PER_MS);
}

/* peers.c */

/* Whether the node of @identity is a member, and which. */
bool ferry_job_place(const struct ferry_job *job, const struct ferry_identity *identity,
		     uint32_t *rank);
void ferry_job_meet(struct ferry_membership *membership, struct ferry_peer *peer);
/* Between entering and leaving, and without the lock. @why is not NULL. */
enum ferry_code ferry_job_reach(struct ferry_job *job, uint32_t rank, bool alive, uint64_t deadline,
				struct ferry_peer **peer, struct ferry_status *why);

#endif
