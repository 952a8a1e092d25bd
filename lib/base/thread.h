/* SPDX-License-Identifier: MIT */
/* The library's own threads, and telling a forked child from its parent. */
#ifndef FERRY_BASE_THREAD_H
#define FERRY_BASE_THREAD_H

#include <ferry/status.h>
#include <pthread.h>

/* Starts a joinable thread that takes none of the application's signals. @name: 15 bytes at most. */
enum ferry_code ferry_thread_start(pthread_t *thread, const char *name, void *(*run)(void *),
				   void *argument, struct ferry_status *why);

/* How many CPUs the calling thread may run on. */
unsigned int ferry_cpu_count(void);

/* Differs in a forked child from what it was in the parent. Read it, never write it. */
extern unsigned int ferry_fork_generation;

#endif
