/* SPDX-License-Identifier: MIT */
/* Monotonic time in nanoseconds. A deadline is a time on this clock; FERRY_FOREVER never comes. */
#ifndef FERRY_BASE_CLOCK_H
#define FERRY_BASE_CLOCK_H

#include <ferry/api.h>
#include <pthread.h>
#include <time.h>

#define NS_PER_US UINT64_C(1000)
#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)

/* Alone in clock.c, so that a test can link a clock of its own in its place. */
uint64_t ferry_now(void);

static inline uint64_t ferry_time_add(uint64_t time, uint64_t span_ns)
{
	return span_ns > FERRY_FOREVER - time ? FERRY_FOREVER : time + span_ns;
}

static inline uint64_t ferry_deadline(uint64_t timeout_ns)
{
	return ferry_time_add(ferry_now(), timeout_ns);
}

static inline uint64_t ferry_time_left(uint64_t deadline)
{
	uint64_t now = ferry_now();

	return deadline > now ? deadline - now : 0;
}

static inline struct timespec ferry_timespec(uint64_t ns)
{
	return (struct timespec){ .tv_sec = ns / NS_PER_S, .tv_nsec = ns % NS_PER_S };
}

static inline double ferry_seconds(uint64_t ns)
{
	return (double)ns / NS_PER_S;
}

/* Waits on a default-initialised condition. Returns false if the deadline passed. */
static inline bool ferry_cond_wait_until(pthread_cond_t *cond, pthread_mutex_t *lock,
					 uint64_t deadline)
{
	struct timespec until = ferry_timespec(deadline);

	return !pthread_cond_clockwait(cond, lock, CLOCK_MONOTONIC, &until);
}

#endif
