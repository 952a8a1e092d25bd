// SPDX-License-Identifier: MIT
#include "base/handover.h"

#include <string.h>

#include "base/clock.h"
#include "base/macros.h"
#include "base/stream_copy.h"

/* A smaller copy is over too soon to be timed, and is read too soon to go through memory. */
#define MIN_TIMED_BYTES (64 * KIB)
/* One copy in so many takes the slower kind, to see whether it still is. */
#define TRIAL_PERIOD 64

bool ferry_handover_choose(struct ferry_handover *handover)
{
	bool streaming_wins = handover->ns_per_mib[true] < handover->ns_per_mib[false];

	return ++handover->copies % TRIAL_PERIOD ? streaming_wins : !streaming_wins;
}

void ferry_handover_record(struct ferry_handover *handover, bool streamed, uint64_t ns_per_mib)
{
	uint64_t known = handover->ns_per_mib[streamed];

	/* A copy can be slow by accident, such as being preempted, but never fast. */
	handover->ns_per_mib[streamed] =
		known ? MIN(ns_per_mib, known + known / 8 + 1) : ns_per_mib;
}

void ferry_handover_copy(struct ferry_handover *handover, void *to, const void *from, size_t bytes)
{
	uint64_t start;
	bool streamed;

	if (bytes < MIN_TIMED_BYTES) {
		memcpy(to, from, bytes);
		return;
	}
	streamed = ferry_handover_choose(handover);
	start = ferry_now();
	if (streamed)
		ferry_stream_copy(to, from, bytes);
	else
		memcpy(to, from, bytes);
	ferry_handover_record(handover, streamed, (ferry_now() - start) * MIB / bytes);
}
