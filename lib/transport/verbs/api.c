// SPDX-License-Identifier: MIT
#include "transport/verbs/api.h"

#include <ferry/loader.h>
#include <pthread.h>

#include "base/macros.h"

#define SYMBOL(name) { #name, offsetof(struct ferry_verbs_api, name) },

static const struct ferry_symbol ibverbs_symbols[] = { FERRY_IBVERBS_FUNCTIONS(SYMBOL) };
static const struct ferry_symbol nl_symbols[] = { FERRY_NL_FUNCTIONS(SYMBOL) };

struct ferry_verbs_api ferry_rdma;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool loaded;

static void reset_lock(void)
{
	pthread_mutex_init(&lock, NULL);
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, reset_lock);
}

enum ferry_code ferry_verbs_load(struct ferry_status *why)
{
	enum ferry_code code = FERRY_OK;

	pthread_mutex_lock(&lock);
	if (!loaded) {
		code = ferry_library_bind(FERRY_LIBRARY_IBVERBS, ibverbs_symbols,
					  ARRAY_SIZE(ibverbs_symbols), &ferry_rdma, why);
		if (!code)
			code = ferry_library_bind(FERRY_LIBRARY_NL, nl_symbols,
						  ARRAY_SIZE(nl_symbols), &ferry_rdma, why);
		loaded = !code;
	}
	pthread_mutex_unlock(&lock);
	return code;
}
