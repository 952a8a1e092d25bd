// SPDX-License-Identifier: MIT
/* A counter's value is the shared count plus what each open tally holds. */
#include "base/counters.h"

#include <pthread.h>

static const char *const names[FERRY_COUNTERS] = {
	[FERRY_COUNTER_SENDS] = "sends",
	[FERRY_COUNTER_RECEIVES] = "receives",
	[FERRY_COUNTER_FAILURES] = "failures",
	[FERRY_COUNTER_BYTES_SENT] = "bytes_sent",
	[FERRY_COUNTER_BYTES_RECEIVED] = "bytes_received",
	[FERRY_COUNTER_COPIES] = "copies",
	[FERRY_COUNTER_PINS] = "pins",
	[FERRY_COUNTER_REGISTRATIONS] = "registrations",
	[FERRY_COUNTER_CACHE_HITS] = "cache_hits",
	[FERRY_COUNTER_CACHE_MISSES] = "cache_misses",
	[FERRY_COUNTER_CACHE_INVALIDATIONS] = "cache_invalidations",
	[FERRY_COUNTER_CACHE_EVICTIONS] = "cache_evictions",
	[FERRY_COUNTER_IMPORTS] = "imports",
	[FERRY_COUNTER_IMPORTS_CLOSED] = "imports_closed",
	[FERRY_COUNTER_GRANTS] = "grants",
	[FERRY_COUNTER_EARLY_GRANTS_USED] = "early_grants_used",
	[FERRY_COUNTER_RDMA_WRITES] = "rdma_writes",
	[FERRY_COUNTER_PEERS_CONNECTED] = "peers_connected",
	[FERRY_COUNTER_PEERS_LOST] = "peers_lost",
	[FERRY_COUNTER_RDMA_BATCHES] = "rdma_batches",
	[FERRY_COUNTER_GATHER_KERNELS] = "gather_kernels",
	[FERRY_COUNTER_RUNS_COPIED] = "runs_copied",
	[FERRY_COUNTER_LAYOUTS_ASKED] = "layouts_asked",
	[FERRY_COUNTER_BUNDLES_DESCRIBED] = "bundles_described",
	[FERRY_COUNTER_PLANS] = "plans",
	[FERRY_COUNTER_RELAYS_GIVEN_UP] = "relays_given_up",
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct ferry_list tallies = FERRY_LIST_INIT(tallies);
static _Atomic uint64_t shared[FERRY_COUNTERS];

static void start_afresh(void)
{
	pthread_mutex_init(&lock, NULL);
	ferry_list_init(&tallies);
	for (int counter = 0; counter < FERRY_COUNTERS; counter++)
		shared[counter] = 0;
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, start_afresh);
}

void ferry_count(enum ferry_counter counter, uint64_t amount)
{
	atomic_fetch_add_explicit(&shared[counter], amount, memory_order_relaxed);
}

void ferry_tally_open(struct ferry_tally *tally)
{
	pthread_mutex_lock(&lock);
	ferry_list_append(&tallies, &tally->link);
	pthread_mutex_unlock(&lock);
}

void ferry_tally_close(struct ferry_tally *tally)
{
	pthread_mutex_lock(&lock);
	ferry_list_remove(&tally->link);
	for (int counter = 0; counter < FERRY_COUNTERS; counter++)
		ferry_count(counter, tally->values[counter]);
	pthread_mutex_unlock(&lock);
}

uint64_t ferry_counter_read(enum ferry_counter counter)
{
	struct ferry_tally *tally;
	uint64_t total;

	if (!ferry_counter_name(counter))
		return 0;
	pthread_mutex_lock(&lock);
	total = shared[counter];
	ferry_list_for_each(tally, &tallies, link)
		total += tally->values[counter];
	pthread_mutex_unlock(&lock);
	return total;
}

const char *ferry_counter_name(enum ferry_counter counter)
{
	return (size_t)counter < ARRAY_SIZE(names) ? names[counter] : NULL;
}
