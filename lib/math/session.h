/* SPDX-License-Identifier: MIT */
/*
 * The libraries, and what each keeps for a stream. Handles are not shared between streams, so calls
 * on different streams take no common lock.
 */
#ifndef FERRY_MATH_SESSION_H
#define FERRY_MATH_SESSION_H

#include <pthread.h>

#include "math/call.h"

/* One library's state on one stream. When the stream goes, the executor keeps it for the next. */
struct ferry_math_session {
	pthread_mutex_t lock;
	void *state;
	bool seeded; /* since this stream has had it */
};

struct ferry_backend {
	/* Fills the library's table of functions. It runs until it has succeeded once. */
	void (*bind)(struct ferry_call *call);
	/* The rest are for a library that has state, which starts as @state_bytes zeros. */
	size_t state_bytes;
	void (*open)(struct ferry_call *call);
	/* Points the state at the call's stream. */
	void (*attach)(struct ferry_call *call);
	/* Also undoes an open that failed halfway. */
	void (*close)(void *state);
};

extern const struct ferry_backend ferry_cublas_backend, ferry_cudnn_backend, ferry_cufft_backend,
	ferry_curand_backend, ferry_cupti_backend;

/* IF_BUILT(CUDNN, name) is NULL if that library's directory is left out of the build. */
#define IF_BUILT(library, name) IF_BUILT_IS(FERRY_WITH_##library, name)
#define IF_BUILT_IS(built, name) IF_BUILT_PASTE(built, name)
#define IF_BUILT_PASTE(built, name) IF_BUILT_##built(name)
#define IF_BUILT_0(name) NULL
#define IF_BUILT_1(name) name

void ferry_backend_load(struct ferry_call *call, enum ferry_library library);

/* Sets the call's session, which is opened if need be. Unlock it even after a failure. */
void ferry_session_lock(struct ferry_call *call, enum ferry_library library);
void ferry_session_unlock(struct ferry_call *call);

#endif
