/* SPDX-License-Identifier: MIT */
/* What the library has done in this process. Any thread may read the counters at any time. */
#ifndef FERRY_COUNTERS_H
#define FERRY_COUNTERS_H

#include <ferry/api.h>

FERRY_BEGIN_DECLS

enum ferry_counter {
	FERRY_COUNTER_SENDS = 0, /* sends that succeeded */
	FERRY_COUNTER_RECEIVES = 1, /* receives that succeeded */
	FERRY_COUNTER_FAILURES = 2, /* operations that completed with an error */
	FERRY_COUNTER_BYTES_SENT = 3,
	FERRY_COUNTER_BYTES_RECEIVED = 4,
	FERRY_COUNTER_COPIES = 5, /* the sum of ferry_result.copies */
	FERRY_COUNTER_PINS = 6, /* ranges pinned through the module */
	FERRY_COUNTER_REGISTRATIONS = 7, /* ranges of tensor memory registered with a NIC */
	FERRY_COUNTER_CACHE_HITS = 8,
	FERRY_COUNTER_CACHE_MISSES = 9,
	FERRY_COUNTER_CACHE_INVALIDATIONS = 10, /* entries dropped because the memory changed */
	FERRY_COUNTER_CACHE_EVICTIONS = 11, /* entries dropped for age or room, or by a flush */
	FERRY_COUNTER_IMPORTS = 12, /* peers' regions mapped into this process */
	FERRY_COUNTER_IMPORTS_CLOSED = 13,
	FERRY_COUNTER_GRANTS = 14, /* destinations named to a sender */
	FERRY_COUNTER_EARLY_GRANTS_USED =
		15, /* receives written without waiting for a round trip */
	FERRY_COUNTER_RDMA_WRITES = 16, /* work requests that carried tensor bytes */
	FERRY_COUNTER_PEERS_CONNECTED = 17,
	FERRY_COUNTER_PEERS_LOST = 18,
	FERRY_COUNTER_RDMA_BATCHES = 19, /* calls that handed a NIC such work requests */
	FERRY_COUNTER_GATHER_KERNELS = 20, /* launched for bundles, strides and lists of blocks */
	FERRY_COUNTER_RUNS_COPIED = 21, /* the merged runs in which the CPU copied those */
	FERRY_COUNTER_LAYOUTS_ASKED = 22, /* pulls that had to ask where their source lies */
	FERRY_COUNTER_BUNDLES_DESCRIBED = 23, /* descriptions of bundles that went to a peer */
	FERRY_COUNTER_PLANS = 24, /* made for fetches of shards */
	FERRY_COUNTER_RELAYS_GIVEN_UP = 25, /* by readers, which went on from another source */
};

/**
 * ferry_counter_read() - A counter's value, or 0 if there is no such counter.
 * @counter: Which one.
 */
FERRY_API uint64_t ferry_counter_read(enum ferry_counter counter);

/**
 * ferry_counter_name() - A counter's name, such as "cache_hits", or NULL past the last one.
 * @counter: Which one.
 */
FERRY_API const char *ferry_counter_name(enum ferry_counter counter);

FERRY_END_DECLS

#endif
