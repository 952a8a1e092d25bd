/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Another process that sends and checks patterns on request, under the key "data", in memory from
 * ferry_alloc(). This process's counters then tell of this end alone.
 */
#ifndef TESTS_SUPPORT_MEMORY_PARTNER_H
#define TESTS_SUPPORT_MEMORY_PARTNER_H

#include "support/memory/process.h"

#define PARTNER_MAX_BYTES (4 * MIB)

/* As remote_start(). End it with remote_end(). */
enum ferry_code partner_start(struct remote *partner, enum ferry_transport transport);

/* Each returns whether the partner has done it. It receives @bytes, and compares them. */
bool partner_receives(struct remote *partner, size_t bytes, unsigned int seed);
bool partner_sends(struct remote *partner, size_t bytes, unsigned int seed);
bool partner_sets_idle_timeout(struct remote *partner, uint64_t timeout_ns);

/* Has it receive the patterns 1 to @times, with no other message until the verdict is fetched. */
bool partner_expects(struct remote *partner, size_t bytes, unsigned int times);
bool partner_is_content(struct remote *partner);

/* How many regions of this process it has mapped. */
uint64_t partner_imports(struct remote *partner);

/* One transfer. The result is all zeros unless it succeeds and the pattern has arrived. */
struct ferry_result give(struct remote *partner, void *data, size_t bytes, unsigned int seed);
struct ferry_result take(struct remote *partner, void *data, size_t bytes, unsigned int seed);

#endif
