/* SPDX-License-Identifier: GPL-2.0-only */
/* What a process holds, as the kernel and the library tell it; and changing what it may do. */
#ifndef TESTS_SUPPORT_MEMORY_PROCESS_H
#define TESTS_SUPPORT_MEMORY_PROCESS_H

#include <sys/mman.h>
#include <unistd.h>

#include "support/node/nodes.h"

#define PAGE ((size_t)getpagesize())
#define READ_WRITE (PROT_READ | PROT_WRITE)
/* One that owns nothing else. */
#define UNPRIVILEGED_UID 61003

#define NEEDS(condition, reason)                          \
	do {                                              \
		if (!(condition))                         \
			SKIP(return, "needs %s", reason); \
	} while (0)
#define NEEDS_MODULE() NEEDS(module_is_loaded(), "module: to pin memory")
#define NEEDS_ROOT() NEEDS(!geteuid(), "root: to change user, limits and mounts")
#define NEEDS_TRANSPORT(transport)                                                     \
	do {                                                                           \
		bool verbs_ = (transport) == FERRY_TRANSPORT_VERBS;                    \
		NEEDS(!verbs_ || FERRY_WITH_VERBS, "verbs-build: built with VERBS=0"); \
		NEEDS(!verbs_ || machine_has_rdma(), "rdma: there is no RDMA device"); \
	} while (0)

/* For a constructor: loads the RDMA providers once, where each forked test would take seconds to. */
void preload_verbs(void);

/* Asks the system, not the library. */
bool module_is_loaded(void);

/* What the module lists for this process. */
struct holdings {
	size_t count, bytes, shares;
	struct ferry_held_region last;
};

struct holdings holdings(void);
struct ferry_memory_info query(const void *address);
size_t open_descriptors(void);
bool is_mapped(const void *address);

/* How far a counter has moved since counters_mark(). */
#define COUNTED(name) counted(FERRY_COUNTER_##name)
void counters_mark(void);
uint64_t counted(enum ferry_counter counter);

#define CONFIGURE_CACHE(...)                                                                      \
	ferry_cache_configure(                                                                    \
		&(struct ferry_cache_options){ sizeof(struct ferry_cache_options), __VA_ARGS__ }, \
		&last)

/* New private pages that hold a pattern. */
char *map_pattern(size_t bytes, unsigned int seed);
/* A private mapping of a file, which the module refuses, that holds a pattern. */
char *map_private_file(size_t bytes, unsigned int seed);

/* Each lasts for this process and its children, and returns whether it worked. */
bool set_limit(int resource, size_t value);
bool become_unprivileged(size_t memlock_bytes);
/* These two come before any thread. The second covers the device with /dev/null. */
bool become_root_of_user_namespace(void);
bool hide_module(void);

/* Runs @run in a forked child, and returns its result or -1. */
int in_child(int (*run)(void *argument), void *argument);

/* Sends from one node to the other, and gives the send's result: all zeros unless both succeed. */
struct ferry_result move_tensor(struct nodes *nodes, const struct ferry_tensor *from,
				const struct ferry_tensor *into, enum ferry_path demand);

#endif
