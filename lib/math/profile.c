// SPDX-License-Identifier: MIT
/* Whether the process is being profiled. */
#include "math/profile.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool running;

static enum ferry_code control(const char *name, void (*work)(struct ferry_call *call),
			       bool running_before, bool running_after, struct ferry_status *why)
{
	struct ferry_call call;
	int32_t gpus;

	ferry_call_begin(&call, name, NULL);
	pthread_mutex_lock(&lock);
	if (running != running_before)
		ferry_call_fail(&call, FERRY_FAILED_PRECONDITION, "the profile has %s",
				running ? "already started" : "not started");
	ferry_backend_load(&call, FERRY_LIBRARY_CUPTI);
	/* The loader explains a missing driver, which CUPTI would not. */
	if (!running)
		ferry_call_step(&call, ferry_device_count, FERRY_PLATFORM_CUDA, &gpus);
	if (work && ferry_call_ok(&call)) {
		work(&call);
		running = running_after && (running || ferry_call_ok(&call));
	}
	pthread_mutex_unlock(&lock);
	return ferry_call_end(&call, why);
}

enum ferry_code ferry_profile_start(struct ferry_status *why)
{
	return control("profile_start", IF_BUILT(CUPTI, ferry_cupti_start), false, true, why);
}

enum ferry_code ferry_profile_flush(struct ferry_status *why)
{
	return control("profile_flush", IF_BUILT(CUPTI, ferry_cupti_flush), true, true, why);
}

enum ferry_code ferry_profile_stop(struct ferry_status *why)
{
	return control("profile_stop", IF_BUILT(CUPTI, ferry_cupti_stop), true, false, why);
}
