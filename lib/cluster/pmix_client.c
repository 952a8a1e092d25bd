// SPDX-License-Identifier: MIT
/*
 * PMIx's calls wait for the server without end, so each runs on a thread that can be left behind.
 * The connection lasts until the process exits: PMIx counts its users, of which MPI may be one, and
 * cannot be relied on to start again once the count has been down to zero.
 */
#include "cluster/pmix_client.h"

#include <ferry/loader.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/status.h"
#include "base/thread.h"
#include "cluster/pmix_socket.h"

#define FINALIZE_NS (5 * NS_PER_S)
#define SHORTAGE_PAUSE_NS (50 * NS_PER_MS)

struct call {
	const char *function;
	int (*make)(struct call *call);
	struct ferry_pmix_proc proc;
	ferry_pmix_key key;
	struct ferry_pmix_answer value;
	int status;
};

/* The caller and the thread share it, and the last to let go frees it. */
struct access {
	struct call call;
	pthread_mutex_t lock;
	pthread_cond_t done;
	unsigned int holders;
};

#define SYMBOL(name)                                         \
	{                                                    \
#name, offsetof(struct ferry_pmix_api, name) \
	}

static const struct ferry_symbol symbols[] = {
	SYMBOL(PMIx_Init),  SYMBOL(PMIx_Finalize), SYMBOL(PMIx_Put),	      SYMBOL(PMIx_Commit),
	SYMBOL(PMIx_Fence), SYMBOL(PMIx_Get),	   SYMBOL(PMIx_Error_string),
};

static struct ferry_pmix_api api;
static struct ferry_pmix_proc own;
static pid_t connected_pid;

static void unlock_and_let_go(struct access *access)
{
	bool last = !--access->holders;

	pthread_cond_signal(&access->done);
	pthread_mutex_unlock(&access->lock);
	if (last)
		free(access);
}

static void *run(void *argument)
{
	struct access *access = argument;

	access->call.status = access->call.make(&access->call);
	pthread_mutex_lock(&access->lock);
	unlock_and_let_go(access);
	return NULL;
}

/* A rank that gave up between two exchanges would be out of step for good, so this waits. */
static enum ferry_code start_errand(const struct call *call, uint64_t deadline,
				    struct access **started, struct ferry_status *why)
{
	const struct timespec pause = ferry_timespec(SHORTAGE_PAUSE_NS);
	enum ferry_code code;

	do {
		struct access *access = malloc(sizeof(*access));
		pthread_t thread;

		if (access)
			*access = (struct access){ *call, PTHREAD_MUTEX_INITIALIZER,
						   PTHREAD_COND_INITIALIZER, 2 };
		code = access ? ferry_thread_start(&thread, "ferry-pmix", run, access, why) :
				ferry_fail_no_memory(why, "a call of PMIx");
		if (!code) {
			pthread_detach(thread);
			*started = access;
			break;
		}
		free(access);
		nanosleep(&pause, NULL);
	} while (ferry_time_left(deadline));
	return code;
}

static enum ferry_code call_until(struct call *call, uint64_t deadline, struct ferry_status *why)
{
	struct access *access = NULL;
	enum ferry_code code = start_errand(call, deadline, &access, why);

	if (code)
		return code;
	pthread_mutex_lock(&access->lock);
	while (access->holders > 1 && ferry_cond_wait_until(&access->done, &access->lock, deadline))
		;
	if (access->holders == 1)
		*call = access->call;
	else
		code = ferry_fail(why, FERRY_DEADLINE_EXCEEDED, "%s timed out", call->function);
	unlock_and_let_go(access);
	if (code || !call->status)
		return code;
	return ferry_fail(
		why, call->status == FERRY_PMIX_ERR_NOT_FOUND ? FERRY_NOT_FOUND : FERRY_UNAVAILABLE,
		"%s: %s (%d)", call->function, api.PMIx_Error_string(call->status), call->status);
}

static int init(struct call *call)
{
	return api.PMIx_Init(&call->proc, NULL, 0);
}

static int finalize(struct call *call)
{
	return api.PMIx_Finalize(NULL, 0);
}

/* mpirun takes a rank that exits without this for one that has failed. */
static void disconnect(void)
{
	if (connected_pid == getpid())
		call_until(&(struct call){ "PMIx_Finalize", finalize }, ferry_deadline(FINALIZE_NS),
			   NULL);
}

enum ferry_code ferry_pmix_start(uint64_t deadline, struct ferry_pmix_proc *self,
				 struct ferry_status *why)
{
	struct call call = { "PMIx_Init", init };
	enum ferry_code code;

	if (connected_pid && connected_pid != getpid())
		return ferry_fail(why, FERRY_FAILED_PRECONDITION,
				  "PMIx belongs to the process that this one was forked from");
	if (!connected_pid) {
		code = ferry_library_bind(FERRY_LIBRARY_PMIX, symbols, ARRAY_SIZE(symbols), &api,
					  why);
		if (code)
			return code;
		code = call_until(&call, deadline, why);
		if (code) {
			ferry_status_prefix(why, "reaching the launcher that set PMIX_RANK");
			return code;
		}
		own = call.proc;
		connected_pid = getpid();
		atexit(disconnect);
	}
	code = ferry_pmix_adopt_socket(why);
	if (!code)
		*self = own;
	return code;
}

static int publish(struct call *call)
{
	struct ferry_pmix_value value = { FERRY_PMIX_STRING, .string = call->value.text };
	int status = api.PMIx_Put(FERRY_PMIX_GLOBAL, call->key, &value);

	return status ? status : api.PMIx_Commit();
}

/* Without collecting, a server that has a rank's data from MPI may never ask for the newer keys. */
static int fence(struct call *call)
{
	const struct ferry_pmix_info collect = { FERRY_PMIX_COLLECT_DATA,
						 .value = { FERRY_PMIX_BOOL, .flag = true } };

	return api.PMIx_Fence(&call->proc, 1, &collect, 1);
}

static struct call prepare(const char *function, int (*make)(struct call *call), uint32_t rank,
			   const char *key)
{
	struct call call = { function, make, own };

	call.proc.rank = rank;
	snprintf(call.key, sizeof(call.key), "%s", key);
	return call;
}

enum ferry_code ferry_pmix_exchange(const char *key, const char *text, uint64_t deadline,
				    struct ferry_status *why)
{
	struct call call = prepare("PMIx_Put", publish, own.rank, key);
	enum ferry_code code;

	snprintf(call.value.text, sizeof(call.value.text), "%s", text);
	code = call_until(&call, deadline, why);
	call = prepare("PMIx_Fence", fence, FERRY_PMIX_RANK_WILDCARD, "");
	return code ? code : call_until(&call, deadline, why);
}

static int get_with(struct call *call, const struct ferry_pmix_info *directive)
{
	struct ferry_pmix_value *value = NULL;
	int status = api.PMIx_Get(&call->proc, call->key, directive, !!directive, &value);

	if (status || !value)
		return status ? status : FERRY_PMIX_ERR_NOT_FOUND;
	if (value->type == FERRY_PMIX_UINT32)
		call->value.number = value->uint32;
	if (value->type == FERRY_PMIX_STRING && value->string) {
		snprintf(call->value.text, sizeof(call->value.text), "%s", value->string);
		free(value->string);
	}
	free(value);
	return 0;
}

static int get(struct call *call)
{
	return get_with(call, NULL);
}

static int get_at_once(struct call *call)
{
	const struct ferry_pmix_info immediate = { FERRY_PMIX_IMMEDIATE,
						   .value = { FERRY_PMIX_BOOL, .flag = true } };

	return get_with(call, &immediate);
}

bool ferry_pmix_lacks(uint32_t rank, const char *key, uint64_t deadline)
{
	struct call call = prepare("PMIx_Get", get_at_once, rank, key);

	return call_until(&call, deadline, NULL) == FERRY_NOT_FOUND;
}

enum ferry_code ferry_pmix_get(uint32_t rank, const char *key, uint64_t deadline,
			       struct ferry_pmix_answer *answer, struct ferry_status *why)
{
	struct call call = prepare("PMIx_Get", get, rank, key);
	enum ferry_code code = call_until(&call, deadline, why);

	if (code)
		ferry_status_prefix(why, "reading %s", key);
	else
		*answer = call.value;
	return code;
}
