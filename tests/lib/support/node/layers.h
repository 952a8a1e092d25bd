/* SPDX-License-Identifier: GPL-2.0-only */
/* Bundles of pools, each of which is bytes[2][blocks][row] in an allocation of its own. */
#ifndef TESTS_SUPPORT_NODE_LAYERS_H
#define TESTS_SUPPORT_NODE_LAYERS_H

#include "support/node/gpu_memory.h"

#define MAX_LAYERS 8
#define PLANES 2

struct layer {
	enum kind kind;
	size_t row_bytes;
	bool has_gaps; /* it takes the first half of each row in its memory */
	const char *name;
	uint64_t flags;
	struct memory memory;
};

struct layers {
	size_t count, blocks;
	struct layer of[MAX_LAYERS];
	uint64_t flags;
	struct ferry_bundle *bundle;
};

/* For those whose count, blocks and layers are filled in. A source's rows all differ. */
enum ferry_code layers_make(struct layers *layers, bool is_source);
void layers_free(struct layers *layers);

/*
 * Whether a layer's blocks @to hold the blocks @from of a source's layer @source, and all else is as
 * it was. A list that is NULL counts from 0.
 */
bool layer_has(const struct layers *layers, size_t index, size_t source, const int64_t *to,
	       const int64_t *from, size_t count);
/* The same for each layer, from the source's in its position. */
bool layers_have(const struct layers *layers, const int64_t *to, const int64_t *from, size_t count);

static inline bool layers_have_all(const struct layers *layers)
{
	return layers_have(layers, NULL, NULL, layers->blocks);
}

static inline bool layers_are_untouched(const struct layers *layers)
{
	return layers_have(layers, NULL, NULL, 0);
}

/* Whether a host member of a result holds all of a source's layer. */
bool member_has(const struct ferry_bundle_member *member, size_t source);

#endif
