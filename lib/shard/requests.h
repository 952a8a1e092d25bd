/* SPDX-License-Identifier: MIT */
/* What a reader asks of an owner. Each query's request begins with one of these, as a word. */
#ifndef FERRY_SHARD_REQUESTS_H
#define FERRY_SHARD_REQUESTS_H

#include "shard/listing.h"

enum ferry_shard_request {
	/*
	 * The digest of a listing that the reader has, or 0. Gives the version's stamp, and then the listing, or
	 * only its digest if that is the same.
	 */
	FERRY_REQUEST_LISTING = 1,
	/* Cuts, each a tensor's index, an offset and a shape. Gives a bundle with a member for each. */
	FERRY_REQUEST_CUTS = 2,
	/* The same. Gives the sum of their checksums. */
	FERRY_REQUEST_CHECKSUM = 3,
	/* These two go to owner 0. A ferry_join, which gives a ferry_upstream or, for the owners, nothing. */
	FERRY_REQUEST_JOIN = 4,
	/* A ferry_leave. Gives the text with which another reader has given this one up, or nothing. */
	FERRY_REQUEST_LEAVE = 5,
};

#define FERRY_COMPLAINT_SIZE 256

/* Only readers on its own machine can reach it. */
#define FERRY_JOIN_NEAR_ONLY 0x1u
/* All of its owners are on its own machine, so no relay elsewhere is any better. */
#define FERRY_JOIN_HAS_NEAR_OWNERS 0x2u

struct ferry_join {
	uint64_t id; /* of this fetch; random */
	uint64_t signature; /* the same for readers that want the same bytes */
	uint64_t flags;
	struct ferry_contact contact;
	/* When it joins again: what was wrong with its upstream. */
	char complaint[FERRY_COMPLAINT_SIZE];
};

struct ferry_upstream {
	uint64_t id;
	struct ferry_contact contact;
};

struct ferry_leave {
	uint64_t id; /* 0 if it has not joined */
	uint64_t has_failed;
};

/* A cut's checksum depends on where it lies, and not on who gives it. */
static inline uint64_t ferry_cut_seed(uint32_t tensor, uint32_t rank, struct ferry_box box)
{
	return ferry_hash_bytes(box.offset, rank * sizeof(int64_t), tensor);
}

#endif
