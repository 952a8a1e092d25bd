/* SPDX-License-Identifier: MIT */
#ifndef FERRY_BASE_COUNTERS_H
#define FERRY_BASE_COUNTERS_H

#include <ferry/counters.h>
#include <stdatomic.h>

#include "base/list.h"

#define FERRY_COUNTERS (FERRY_COUNTER_RELAYS_GIVEN_UP + 1)

/* Counters that have one writer at a time, so that a hot path pays for no locked instruction. */
struct ferry_tally {
	struct ferry_list link;
	_Atomic uint64_t values[FERRY_COUNTERS];
};

void ferry_tally_open(struct ferry_tally *tally);
/* Its counts stay in the process's totals. */
void ferry_tally_close(struct ferry_tally *tally);

static inline void ferry_tally_add(struct ferry_tally *tally, enum ferry_counter counter,
				   uint64_t amount)
{
	_Atomic uint64_t *value = &tally->values[counter];

	atomic_store_explicit(value, atomic_load_explicit(value, memory_order_relaxed) + amount,
			      memory_order_relaxed);
}

/* For any thread. */
void ferry_count(enum ferry_counter counter, uint64_t amount);

#endif
