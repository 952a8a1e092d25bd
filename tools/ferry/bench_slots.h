/* SPDX-License-Identifier: MIT */
/* A benchmark's buffers, one for each operation in flight, and the random data in them. */
#ifndef FERRY_TOOL_BENCH_SLOTS_H
#define FERRY_TOOL_BENCH_SLOTS_H

#include "host_view.h"

struct slots {
	struct host_view *view;
	bool from_malloc;
	char *data;
	size_t count, bytes, stride;
};

/* From ferry_alloc() on the view's device, or from malloc(). A zeroed struct may be freed. */
enum ferry_code slots_alloc(struct slots *slots, struct host_view *view, bool from_malloc,
			    size_t count, size_t bytes, struct ferry_status *why);
void slots_free(struct slots *slots);

/* Each seed and slot has data of its own. Poison differs from that data in every bit. */
enum ferry_code slots_fill(struct slots *slots, uint64_t seed, struct ferry_status *why);
enum ferry_code slots_poison(struct slots *slots, uint64_t seed, struct ferry_status *why);
/* Checks the slots that this many operations have reached. */
enum ferry_code slots_check(struct slots *slots, uint64_t seed, uint64_t operations,
			    struct ferry_status *why);

#endif
