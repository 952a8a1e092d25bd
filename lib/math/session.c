// SPDX-License-Identifier: MIT
/*
 * Loads each library once, and lends each stream a set of sessions. A set outlives its stream
 * because a handle takes milliseconds to make, and destroying one waits for the whole device.
 */
#include "math/session.h"

#include <stdatomic.h>
#include <stdlib.h>

#define LIBRARIES (FERRY_LIBRARY_CUPTI + 1)

static struct {
	const struct ferry_backend *backend;
	pthread_mutex_t lock;
	atomic_bool bound;
} libraries[LIBRARIES] = {
	[FERRY_LIBRARY_CUBLAS] = { IF_BUILT(CUBLAS, &ferry_cublas_backend),
				   PTHREAD_MUTEX_INITIALIZER },
	[FERRY_LIBRARY_CUDNN] = { IF_BUILT(CUDNN, &ferry_cudnn_backend),
				  PTHREAD_MUTEX_INITIALIZER },
	[FERRY_LIBRARY_CUFFT] = { IF_BUILT(CUFFT, &ferry_cufft_backend),
				  PTHREAD_MUTEX_INITIALIZER },
	[FERRY_LIBRARY_CURAND] = { IF_BUILT(CURAND, &ferry_curand_backend),
				   PTHREAD_MUTEX_INITIALIZER },
	[FERRY_LIBRARY_CUPTI] = { IF_BUILT(CUPTI, &ferry_cupti_backend),
				  PTHREAD_MUTEX_INITIALIZER },
};

struct session_set {
	struct session_set *next_spare;
	struct spares *home;
	struct ferry_math_session sessions[LIBRARIES];
};

/* An executor's sets that no stream has. */
struct spares {
	pthread_mutex_t lock;
	struct session_set *first;
};

void ferry_backend_load(struct ferry_call *call, enum ferry_library library)
{
	if (!ferry_call_ok(call) || libraries[library].bound)
		return;
	if (!libraries[library].backend) {
		ferry_call_fail_from(
			call, FERRY_FAILED_PRECONDITION, FERRY_SOURCE_LOADER, FERRY_LOAD_NOT_BUILT,
			"libferry-math was built without %s; install its headers and build again",
			ferry_library_name(library));
		return;
	}
	pthread_mutex_lock(&libraries[library].lock);
	if (!libraries[library].bound) {
		libraries[library].backend->bind(call);
		libraries[library].bound = ferry_call_ok(call);
	}
	pthread_mutex_unlock(&libraries[library].lock);
}

enum ferry_code ferry_math_load(enum ferry_library library, struct ferry_status *why)
{
	struct ferry_call call;

	ferry_call_begin(&call, "math_load", NULL);
	ferry_require(&call, library >= FERRY_LIBRARY_CUBLAS && library < LIBRARIES,
		      "library number %d is none of libferry-math's", library);
	ferry_backend_load(&call, library);
	return ferry_call_end(&call, why);
}

static void close_session(struct ferry_math_session *session, enum ferry_library library)
{
	if (session->state)
		libraries[library].backend->close(session->state);
	free(session->state);
	session->state = NULL;
}

static enum ferry_code create_spares(void *executor, void **resource, struct ferry_status *why)
{
	struct spares *spares = calloc(1, sizeof(*spares));

	if (!spares)
		return ferry_out_of_memory(why);
	pthread_mutex_init(&spares->lock, NULL);
	*resource = spares;
	return FERRY_OK;
}

/* The executor's streams have gone, so every set is here. */
static void destroy_spares(void *resource)
{
	struct spares *spares = resource;

	while (spares->first) {
		struct session_set *set = spares->first;

		spares->first = set->next_spare;
		for (int library = 0; library < LIBRARIES; library++) {
			close_session(&set->sessions[library], library);
			pthread_mutex_destroy(&set->sessions[library].lock);
		}
		free(set);
	}
	pthread_mutex_destroy(&spares->lock);
	free(spares);
}

static enum ferry_code borrow_set(void *stream, void **resource, struct ferry_status *why)
{
	static const struct ferry_resource_type type = { sizeof(type), create_spares,
							 destroy_spares };
	struct session_set *set;
	struct spares *spares;
	enum ferry_code code = ferry_executor_resource(ferry_stream_executor(stream), &type,
						       (void **)&spares, why);

	if (code)
		return code;
	pthread_mutex_lock(&spares->lock);
	set = spares->first;
	if (set)
		spares->first = set->next_spare;
	pthread_mutex_unlock(&spares->lock);
	if (!set) {
		set = calloc(1, sizeof(*set));
		if (!set)
			return ferry_out_of_memory(why);
		set->home = spares;
		for (int library = 0; library < LIBRARIES; library++)
			pthread_mutex_init(&set->sessions[library].lock, NULL);
	}
	*resource = set;
	return FERRY_OK;
}

static void return_set(void *resource)
{
	struct session_set *set = resource;

	for (int library = 0; library < LIBRARIES; library++)
		set->sessions[library].seeded = false;
	pthread_mutex_lock(&set->home->lock);
	set->next_spare = set->home->first;
	set->home->first = set;
	pthread_mutex_unlock(&set->home->lock);
}

static void open_session(struct ferry_call *call, enum ferry_library library)
{
	const struct ferry_backend *backend = libraries[library].backend;

	ferry_call_refuse_capture(call, "its first call of a library");
	call->session->state = ferry_call_alloc(call, 1, backend->state_bytes);
	if (!call->session->state)
		return;
	backend->open(call);
	if (!ferry_call_ok(call))
		close_session(call->session, library);
	/* Nothing has been queued. */
	call->breaks_stream = false;
}

void ferry_session_lock(struct ferry_call *call, enum ferry_library library)
{
	static const struct ferry_resource_type type = { sizeof(type), borrow_set, return_set };
	const struct ferry_backend *backend = libraries[library].backend;
	struct session_set *set;

	if (!backend->state_bytes ||
	    ferry_stream_resource(call->stream, &type, (void **)&set, &call->status))
		return;
	call->session = &set->sessions[library];
	pthread_mutex_lock(&call->session->lock);
	if (!call->session->state)
		open_session(call, library);
	if (ferry_call_ok(call))
		backend->attach(call);
}

void ferry_session_unlock(struct ferry_call *call)
{
	if (call->session)
		pthread_mutex_unlock(&call->session->lock);
}
