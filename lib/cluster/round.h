/* SPDX-License-Identifier: MIT */
/*
 * Rounds, in which each rank reports to rank 0 and gets its verdict. A message counts as sent only once a
 * call has received it, so one that is given up leaves nothing behind for the next.
 */
#ifndef FERRY_CLUSTER_ROUND_H
#define FERRY_CLUSTER_ROUND_H

#include "base/words.h"
#include "cluster/job.h"

/* The rounds of one call, which all ranks make with the same key and version. */
struct ferry_rounds {
	struct ferry_job *job;
	const char *key;
	uint64_t version, deadline;
	uint32_t number; /* of the next */
	bool is_final; /* all ranks act on its verdict, so one whose report has counted waits for that */
};

/* Runs at rank 0, with a report for each rank. */
typedef enum ferry_code ferry_judge_fn(const struct ferry_reader *reports, uint32_t count,
				       struct ferry_writer *verdict, struct ferry_status *why);

/*
 * Gives all ranks the judge's verdict, or the same failure. @own_failure, unless it is NULL, is reported
 * in place of @report. @judge may be NULL. Between entering and leaving the job, and without the lock.
 */
enum ferry_code ferry_round(struct ferry_rounds *rounds, const struct ferry_status *own_failure,
			    struct ferry_reader report, ferry_judge_fn *judge,
			    struct ferry_writer *verdict, struct ferry_status *why);

#endif
