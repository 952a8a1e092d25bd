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
	struct ferry_tensor first; /* the first slot, whose shape is @length */
	int64_t length;
	/* If a slot's blocks have been reordered, where each of them came from. */
	int64_t *origins;
	size_t block_bytes;
};

/* From ferry_alloc() on the view's device, or from malloc(). A zeroed struct may be freed. */
enum ferry_code slots_alloc(struct slots *slots, struct host_view *view, bool from_malloc,
			    size_t count, size_t bytes, struct ferry_status *why);
void slots_free(struct slots *slots);

/* Word @index of an endless random stream. */
uint64_t random_word(uint64_t stream, uint64_t index);

/* Each seed and slot has data of its own. Poison differs from that data in every bit. */
enum ferry_code slots_fill(struct slots *slots, uint64_t seed, struct ferry_status *why);
enum ferry_code slots_poison(struct slots *slots, uint64_t seed, struct ferry_status *why);
/* From now on, block @to[i] of a slot should hold what block @from[i] was filled with. */
enum ferry_code slots_expect_blocks(struct slots *slots, size_t count, const int64_t *from,
				    const int64_t *to, struct ferry_status *why);
/* Checks the slots that this many operations have reached. */
enum ferry_code slots_check(struct slots *slots, uint64_t seed, uint64_t operations,
			    struct ferry_status *why);

#endif
