// SPDX-License-Identifier: MIT
#include "base/thread.h"

#include <sched.h>
#include <signal.h>
#include <unistd.h>

#include "base/macros.h"
#include "base/status.h"

unsigned int ferry_fork_generation;

static void count_fork(void)
{
	ferry_fork_generation++;
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, count_fork);
}

enum ferry_code ferry_thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
				   void *argument, struct ferry_status *why)
{
	static const int faults[] = { SIGSEGV, SIGBUS, SIGFPE, SIGILL };
	sigset_t blocked, previous;
	int error;

	/* A blocked fault would kill the process without running its crash handler. */
	sigfillset(&blocked);
	for (size_t i = 0; i < ARRAY_SIZE(faults); i++)
		sigdelset(&blocked, faults[i]);

	pthread_sigmask(SIG_SETMASK, &blocked, &previous);
	error = pthread_create(thread, NULL, run, argument);
	pthread_sigmask(SIG_SETMASK, &previous, NULL);
	if (error)
		return ferry_fail_errno(why, error, "starting the thread %s", name);
	pthread_setname_np(*thread, name);
	return FERRY_OK;
}

unsigned int ferry_cpu_count(void)
{
	cpu_set_t allowed;

	if (!sched_getaffinity(0, sizeof(allowed), &allowed))
		return CPU_COUNT(&allowed);
	return MAX(sysconf(_SC_NPROCESSORS_ONLN), 1);
}
