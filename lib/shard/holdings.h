/* SPDX-License-Identifier: MIT */
/* What an owner keeps of one version, to answer its readers' requests. None of it needs the node's lock. */
#ifndef FERRY_SHARD_HOLDINGS_H
#define FERRY_SHARD_HOLDINGS_H

#include "publish/query.h"
#include "shard/listing.h"

/*
 * Gives a publication of shards its listing. @stamp is the same on all ranks, and tells it from another
 * that has had its version's number. @places are those of this rank's report.
 */
enum ferry_code ferry_holdings_attach(struct ferry_op *op, struct ferry_listing *listing,
				      uint64_t stamp, struct ferry_reader places,
				      struct ferry_status *why);

/* These two are hooks. */
enum ferry_code ferry_holdings_answer(struct ferry_query *query, struct ferry_status *why);
void ferry_holdings_free(struct ferry_holdings *holdings);

#endif
