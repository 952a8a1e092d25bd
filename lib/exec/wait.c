// SPDX-License-Identifier: MIT
/*
 * How a thread waits for a device. CUDA's own waits take no timeout, and their scheduling is a flag
 * of the primary context, which is shared. So every wait is a poll, paced here.
 */
#include <sched.h>

#include "base/clock.h"
#include "exec/executor.h"

/* A waiter that sleeps wakes late by at most this share of what it has already waited. */
#define LATENESS 128
#define LONGEST_SLEEP_NS NS_PER_MS
#define YIELDS_PER_SPIN 20

struct ferry_pacer ferry_pacer_start(const struct ferry_executor *executor, uint64_t timeout_ns)
{
	uint64_t now = ferry_now();

	return (struct ferry_pacer){ executor, now, ferry_time_add(now, timeout_ns) };
}

static enum ferry_schedule schedule_after(const struct ferry_executor *executor, uint64_t waited_ns)
{
	if (executor->options.schedule != FERRY_SCHEDULE_AUTO)
		return executor->options.schedule;
	if (waited_ns < executor->ops.spin_ns)
		return FERRY_SCHEDULE_SPIN;
	if (waited_ns < executor->ops.spin_ns * YIELDS_PER_SPIN)
		return FERRY_SCHEDULE_YIELD;
	return FERRY_SCHEDULE_SLEEP;
}

bool ferry_pacer_pause(const struct ferry_pacer *pacer)
{
	uint64_t now = ferry_now(), waited_ns = now - pacer->start;
	struct timespec nap;

	if (now >= pacer->deadline)
		return false;
	switch (schedule_after(pacer->executor, waited_ns)) {
	case FERRY_SCHEDULE_SPIN:
		cpu_relax();
		break;
	case FERRY_SCHEDULE_YIELD:
		sched_yield();
		break;
	default:
		nap = ferry_timespec(MIN(waited_ns / LATENESS, LONGEST_SLEEP_NS) + NS_PER_US);
		nanosleep(&nap, NULL);
	}
	return true;
}

enum ferry_code ferry_pacer_expired(const struct ferry_pacer *pacer, struct ferry_status *why)
{
	return ferry_fail(why, FERRY_DEADLINE_EXCEEDED, "%s has not finished after %.3f s",
			  pacer->executor->name, ferry_seconds(pacer->deadline - pacer->start));
}

enum ferry_code ferry_await_event(struct ferry_executor *executor, void *event, uint64_t timeout_ns,
				  struct ferry_status *why)
{
	struct ferry_pacer pacer = ferry_pacer_start(executor, timeout_ns);

	do {
		bool reached;
		enum ferry_code code =
			executor->ops.stream->event_poll(executor, event, &reached, why);

		if (code || reached)
			return code;
	} while (ferry_pacer_pause(&pacer));
	return ferry_pacer_expired(&pacer, why);
}
