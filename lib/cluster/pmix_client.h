/* SPDX-License-Identifier: MIT */
/* This process as a client of its launcher's PMIx server, with a deadline on every call. */
#ifndef FERRY_CLUSTER_PMIX_CLIENT_H
#define FERRY_CLUSTER_PMIX_CLIENT_H

#include <ferry/job.h>

#include "cluster/pmix_abi.h"

struct ferry_pmix_answer {
	uint32_t number;
	char text[FERRY_STORE_TEXT_SIZE]; /* cut if it is longer */
};

/* Connects, unless this process has. One thread at a time, and before the calls below. */
enum ferry_code ferry_pmix_start(uint64_t deadline, struct ferry_pmix_proc *self,
				 struct ferry_status *why);

/* Publishes @text, and waits until every rank has published and its text can be got here. */
enum ferry_code ferry_pmix_exchange(const char *key, const char *text, uint64_t deadline,
				    struct ferry_status *why);

/* Whether a rank of this host has yet to publish @key. For another host's, PMIx 5 always says so. */
bool ferry_pmix_lacks(uint32_t rank, const char *key, uint64_t deadline);

enum ferry_code ferry_pmix_get(uint32_t rank, const char *key, uint64_t deadline,
			       struct ferry_pmix_answer *answer, struct ferry_status *why);

#endif
