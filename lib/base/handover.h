/* SPDX-License-Identifier: MIT */
/*
 * Copies into a buffer that another CPU reads next, over and over. Ordinary stores are fastest
 * while the two CPUs share a cache; otherwise stores that bypass it are, by as much as twice. The
 * scheduler or a hypervisor can change that at any time and without a sign, so both kinds are timed.
 */
#ifndef FERRY_BASE_HANDOVER_H
#define FERRY_BASE_HANDOVER_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Starts as zeros. Threads may share one: an update that is lost costs only speed. */
struct ferry_handover {
	_Atomic uint64_t ns_per_mib[2]; /* by whether the stores bypass the cache */
	atomic_uint copies;
};

void ferry_handover_copy(struct ferry_handover *handover, void *to, const void *from, size_t bytes);

/* Its two halves: whether the next copy bypasses the cache, and what one has cost. */
bool ferry_handover_choose(struct ferry_handover *handover);
void ferry_handover_record(struct ferry_handover *handover, bool streamed, uint64_t ns_per_mib);

#endif
