// SPDX-License-Identifier: MIT
/* A request of NIXL's is one read or write for each pair of regions that it goes between. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/macros.h"
#include "base/status.h"
#include "nixl/agent.h"

struct access {
	struct ferry_agent_region local;
	struct ferry_ranges ranges;
};

/* One posting. Its operations' callbacks may outlive the request. */
struct flight {
	atomic_size_t holders;
	pthread_mutex_t lock;
	struct ferry_peer *peer; /* the request's, until it has told or is not to */
	size_t unfinished; /* of the operations, as their callbacks count */
	char *sender, *notice;
	size_t notice_size;
	size_t posted, succeeded;
	struct ferry_op *ops[];
};

struct ferry_agent_request {
	struct ferry_peer *peer; /* a handle, once it has been posted */
	bool writes;
	bool is_stripped, had_succeeded; /* when it lost its memory */
	struct access *accesses;
	size_t access_count;
	struct flight *flight;
	struct ferry_access_range ranges[];
};

static int compare_regions(const void *first, const void *second)
{
	const struct ferry_agent_range *a = first, *b = second;

	if (a->remote.region != b->remote.region)
		return a->remote.region < b->remote.region ? -1 : 1;
	if (a->local.region != b->local.region)
		return a->local.region < b->local.region ? -1 : 1;
	return 0;
}

/* Where the access that begins at @first ends. */
static size_t end_of_access(const struct ferry_agent_range *ranges, size_t first, size_t count)
{
	size_t end = first + 1, limit = MIN(count, first + FERRY_MAX_RANGES);

	while (end < limit && !compare_regions(&ranges[first], &ranges[end]))
		end++;
	return end;
}

static size_t count_accesses(const struct ferry_agent_range *ranges, size_t count)
{
	size_t accesses = 0;

	for (size_t first = 0; first < count; first = end_of_access(ranges, first, count))
		accesses++;
	return accesses;
}

/* Lists mostly come region by region, and sorting one would take longer than its transfer. */
#define RANGES_PER_ACCESS_UNSORTED 16

enum ferry_code ferry_agent_prepare(bool writes, struct ferry_agent_range *ranges, size_t count,
				    struct ferry_agent_request **prepared, struct ferry_status *why)
{
	struct ferry_agent_request *request =
		malloc(sizeof(*request) + count * sizeof(*request->ranges));
	size_t access_count = count_accesses(ranges, count), end;
	struct access *accesses = malloc((access_count + 1) * sizeof(*accesses));

	if (!request || !accesses) {
		free(request);
		free(accesses);
		return ferry_fail_no_memory(why, "a request");
	}
	if (access_count > 1 && count < access_count * RANGES_PER_ACCESS_UNSORTED)
		qsort(ranges, count, sizeof(*ranges), compare_regions);
	*request = (struct ferry_agent_request){ .writes = writes, .accesses = accesses };
	for (size_t first = 0; first < count; first = end) {
		const struct ferry_agent_region *local = ranges[first].local.region,
						*remote = ranges[first].remote.region;

		end = end_of_access(ranges, first, count);
		accesses[request->access_count++] =
			(struct access){ *local,
					 { sizeof(struct ferry_ranges), remote->token,
					   request->ranges + first, end - first } };
		for (size_t i = first; i < end; i++)
			request->ranges[i] = (struct ferry_access_range){
				ranges[i].remote.address - remote->address,
				ranges[i].local.address - local->address, ranges[i].bytes
			};
	}
	*prepared = request;
	return FERRY_OK;
}

static void put_flight(struct flight *flight)
{
	if (--flight->holders)
		return;
	pthread_mutex_destroy(&flight->lock);
	free(flight->sender);
	free(flight->notice);
	free(flight);
}

/* Needs the lock. Whoever sees first that all has arrived sends the notice. */
static enum ferry_code tell(struct flight *flight, struct ferry_status *why)
{
	struct ferry_peer *peer = flight->peer;

	flight->peer = NULL;
	return peer ? ferry_agent_notify(flight->sender, peer, flight->notice, flight->notice_size,
					 why) :
		      FERRY_OK;
}

/* A notice leaves even if its sender never asks how the request is doing. */
static void on_completion(struct ferry_op *op, const struct ferry_status *failure, void *context)
{
	struct flight *flight = context;
	struct ferry_status why;

	pthread_mutex_lock(&flight->lock);
	if (!failure && !--flight->unfinished && tell(flight, &why))
		ferry_agent_complain(flight->sender, &why);
	pthread_mutex_unlock(&flight->lock);
	put_flight(flight);
}

/* A cancelled write may go on landing at its target, so one is let finish. */
static void end_flight(struct ferry_agent_request *request)
{
	struct flight *flight = request->flight;

	if (!flight)
		return;
	pthread_mutex_lock(&flight->lock);
	flight->peer = NULL;
	pthread_mutex_unlock(&flight->lock);
	for (size_t i = flight->succeeded; i < flight->posted; i++)
		if (request->writes)
			ferry_op_wait(flight->ops[i], FERRY_FOREVER, NULL);
		else
			ferry_op_cancel(flight->ops[i]);
	for (size_t i = 0; i < flight->posted; i++)
		ferry_op_release(flight->ops[i]);
	put_flight(flight);
	request->flight = NULL;
}

static enum ferry_code begin_flight(struct ferry_agent_request *request, const char *sender,
				    const void *notice, size_t notice_size,
				    struct ferry_status *why)
{
	struct flight *flight = request->flight =
		calloc(1, sizeof(*flight) + request->access_count * sizeof(void *));

	if (!flight)
		return ferry_fail_no_memory(why, "a request");
	flight->holders = 1;
	pthread_mutex_init(&flight->lock, NULL);
	if (!notice)
		return FERRY_OK;
	flight->sender = strdup(sender);
	flight->notice = malloc(notice_size + 1);
	if (!flight->sender || !flight->notice)
		return ferry_fail_no_memory(why, "a notification");
	memcpy(flight->notice, notice, flight->notice_size = notice_size);
	flight->peer = request->peer;
	flight->unfinished = request->access_count;
	return FERRY_OK;
}

static enum ferry_code post_next(struct ferry_agent_request *request, struct ferry_status *why)
{
	struct flight *flight = request->flight;
	const struct access *access = &request->accesses[flight->posted];
	const struct ferry_tensor local = ferry_agent_tensor(&access->local);
	const struct ferry_op_options options = { sizeof(options),
						  .callback = flight->notice ? on_completion : NULL,
						  .context = flight };
	enum ferry_code code;

	flight->holders += !!options.callback;
	code = (request->writes ? ferry_write : ferry_read)(request->peer, &access->ranges, &local,
							    &options, &flight->ops[flight->posted],
							    why);
	if (code)
		flight->holders -= !!options.callback;
	else
		flight->posted++;
	return code;
}

/* An operation fails in many ways when its peer goes, and NIXL has one code for that. */
static enum ferry_code fail(struct ferry_agent_request *request, struct ferry_status *why)
{
	end_flight(request);
	if (ferry_peer_check(request->peer, NULL))
		why->code = FERRY_UNAVAILABLE;
	else if (why->code == FERRY_DEADLINE_EXCEEDED || why->code == FERRY_UNAVAILABLE)
		why->code = FERRY_ABORTED;
	return why->code;
}

static enum ferry_code fail_stripped(struct ferry_status *why)
{
	return ferry_fail(why, FERRY_NOT_FOUND, "the request's memory has been deregistered");
}

enum ferry_code ferry_agent_post(struct ferry_agent_request *request, struct ferry_peer *peer,
				 const char *sender, const void *notice, size_t notice_size,
				 struct ferry_status *why)
{
	enum ferry_code code;

	if (request->is_stripped)
		return fail_stripped(why);
	end_flight(request);
	ferry_peer_hold(peer);
	ferry_peer_close(request->peer);
	request->peer = peer;
	code = begin_flight(request, sender, notice, notice_size, why);
	while (!code && request->flight->posted < request->access_count)
		code = post_next(request, why);
	return code ? fail(request, why) : FERRY_OK;
}

enum ferry_code ferry_agent_check(struct ferry_agent_request *request, struct ferry_status *why)
{
	struct flight *flight = request->flight;
	enum ferry_code code;

	if (request->is_stripped)
		return request->had_succeeded ? FERRY_OK : fail_stripped(why);
	if (!flight)
		return ferry_fail(why, FERRY_FAILED_PRECONDITION, "the request is not posted");
	for (; flight->succeeded < flight->posted; flight->succeeded++) {
		struct ferry_op *op = flight->ops[flight->succeeded];

		/* The shortest wait copies one piece, so a caller that polls does not only take a CPU. */
		if (ferry_op_wait(op, 1, NULL) && !ferry_op_done(op))
			return FERRY_DEADLINE_EXCEEDED;
		if (ferry_op_wait(op, 0, why))
			return fail(request, why);
	}
	pthread_mutex_lock(&flight->lock);
	code = tell(flight, why);
	pthread_mutex_unlock(&flight->lock);
	return code ? fail(request, why) : FERRY_OK;
}

static bool uses(const struct ferry_agent_request *request, const struct ferry_token *token)
{
	for (size_t i = 0; i < request->access_count; i++)
		if (!memcmp(&request->accesses[i].local.token, token, sizeof(*token)))
			return true;
	return false;
}

void ferry_agent_strip(struct ferry_agent_request *request, const struct ferry_agent_region *region)
{
	struct ferry_status why;

	if (request->is_stripped || !uses(request, &region->token))
		return;
	request->had_succeeded = !ferry_agent_check(request, &why);
	request->is_stripped = true;
	end_flight(request);
}

void ferry_agent_release(struct ferry_agent_request *request)
{
	end_flight(request);
	ferry_peer_close(request->peer);
	free(request->accesses);
	free(request);
}
