/* SPDX-License-Identifier: GPL-2.0-only */
/* A store in this process's memory, and a job whose ranks all live in this process. */
#ifndef TESTS_CLUSTER_TABLE_H
#define TESTS_CLUSTER_TABLE_H

#include <pthread.h>

#include "support/node/tensors.h"

#define MAX_RANKS 64
/* For a wait that is meant to time out. */
#define BRIEF_NS (20 * NS_PER_MS)

#define JOB_OPTIONS(...) \
	(&(struct ferry_job_options){ sizeof(struct ferry_job_options), __VA_ARGS__ })

struct table {
	pthread_mutex_t lock;
	struct row *rows;
	struct ferry_store store; /* all of it but the rank */
	_Atomic unsigned int gets;
	bool broken;
	struct ferry_job *jobs[MAX_RANKS];
};

/* Takes every variable that a join reads out of the environment. */
void forget_launchers(void);

void table_open(struct table *table, uint32_t ranks);
/* Closes the jobs too. */
void table_close(struct table *table);
void table_put(struct table *table, const char *key, const char *value);
/* Whether any value has @text in it. */
bool table_holds(struct table *table, const char *text);

/* These leave the cause of a failure in `last`. @given may be NULL. */
enum ferry_code table_join(struct table *table, uint32_t rank,
			   const struct ferry_job_options *given, uint64_t timeout_ns);
enum ferry_code table_join_all(struct table *table);
void table_leave(struct table *table, uint32_t rank);

/* NULL on failure. The handle goes with the job. */
struct ferry_peer *peer_of(struct ferry_job *job, uint32_t rank);
/* Whether a small tensor gets from one member to the other. */
bool can_tell(struct ferry_job *from, struct ferry_job *to);

/* A call that runs on a thread of its own. */
struct aside {
	enum ferry_code (*call)(struct aside *aside);
	struct ferry_job *job;
	uint32_t rank;
	struct ferry_peer *peer;
	pthread_t thread;
	_Atomic bool done;
	enum ferry_code code;
	struct ferry_status why;
};

void aside_start(struct aside *aside, enum ferry_code (*call)(struct aside *aside),
		 struct ferry_job *job, uint32_t rank);
enum ferry_code aside_finish(struct aside *aside);
/* Whether that many of the application's calls are inside the job. */
bool job_has_callers(struct ferry_job *job, unsigned int count);

enum ferry_code call_peer(struct aside *aside);
enum ferry_code call_barrier(struct aside *aside);

#endif
