/* SPDX-License-Identifier: GPL-2.0-only */
/* Lets a test refuse allocations, mappings and threads. tests/lib/build.mk links it with these wrapped. */
#ifndef TESTS_SUPPORT_NODE_SCARCITY_H
#define TESTS_SUPPORT_NODE_SCARCITY_H

#include <errno.h>
#include <pthread.h>
#include <stdbool.h>
#include <sys/mman.h>

/* The test defines it. It sets errno. */
static bool is_refused(const char *call);

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
#define WRAP(type, name, failure, parameters, arguments)                        \
	type __real_##name parameters;                                          \
	type __wrap_##name parameters                                           \
	{                                                                       \
		return is_refused(#name) ? (failure) : __real_##name arguments; \
	}

WRAP(void *, malloc, NULL, (size_t bytes), (bytes))
WRAP(void *, calloc, NULL, (size_t count, size_t bytes), (count, bytes))
WRAP(void *, realloc, NULL, (void *old, size_t bytes), (old, bytes))
WRAP(int, posix_memalign, ENOMEM, (void **at, size_t align, size_t bytes), (at, align, bytes))
WRAP(void *, mmap, MAP_FAILED, (void *at, size_t bytes, int access, int flags, int fd, off_t from),
     (at, bytes, access, flags, fd, from))
WRAP(int, pthread_create, EAGAIN,
     (pthread_t * thread, const pthread_attr_t *how, void *(*run)(void *), void *argument),
     (thread, how, run, argument))
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

#endif
