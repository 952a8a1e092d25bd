// SPDX-License-Identifier: GPL-2.0-only
#include "support/node/layers.h"

#include <stdlib.h>

static unsigned int seed_of(size_t layer, size_t plane, size_t block)
{
	return 1 + layer + MAX_LAYERS * (plane + PLANES * block);
}

static size_t stride_of(const struct layer *layer)
{
	return layer->row_bytes << layer->has_gaps;
}

static char *row_of(const struct layers *layers, size_t index, size_t plane, size_t block)
{
	return layers->of[index].memory.data +
	       (plane * layers->blocks + block) * stride_of(&layers->of[index]);
}

static bool make_layer(struct layers *layers, size_t index, bool is_source)
{
	struct layer *layer = &layers->of[index];
	size_t bytes = PLANES * layers->blocks * stride_of(layer);
	bool made;

	layer->memory = memory_new(layer->kind, MAX(bytes, 1));
	made = layer->memory.data && (!bytes || fill(layer->kind, layer->memory.data, bytes, 0));
	for (size_t row = 0; is_source && bytes && row < PLANES * layers->blocks; row++)
		made = made && fill(layer->kind, row_of(layers, index, row % PLANES, row / PLANES),
				    layer->row_bytes, seed_of(index, row % PLANES, row / PLANES));
	return made;
}

enum ferry_code layers_make(struct layers *layers, bool is_source)
{
	int64_t shapes[MAX_LAYERS][3], strides[MAX_LAYERS][3];
	struct ferry_bundle_member members[MAX_LAYERS];

	for (size_t i = 0; i < layers->count; i++) {
		const struct layer *layer = &layers->of[i];

		if (!make_layer(layers, i, is_source))
			return FERRY_UNKNOWN;
		memcpy(shapes[i], (int64_t[]){ PLANES, layers->blocks, layer->row_bytes },
		       sizeof(*shapes));
		memcpy(strides[i],
		       (int64_t[]){ layers->blocks * stride_of(layer), stride_of(layer), 1 },
		       sizeof(*strides));
		members[i] = (struct ferry_bundle_member){
			layer->name,
			{ layer->memory.data,
			  device_of(layer->kind),
			  { FERRY_DTYPE_UINT, 8, 1 },
			  3,
			  shapes[i],
			  strides[i] },
			layer->flags,
		};
	}
	return ferry_bundle_create(
		members, layers->count,
		&(struct ferry_bundle_options){ sizeof(struct ferry_bundle_options),
						.flags = layers->flags },
		&layers->bundle, &last);
}

void layers_free(struct layers *layers)
{
	ferry_bundle_release(layers->bundle);
	for (struct layer *layer = layers->of; layer < layers->of + layers->count; layer++) {
		if (layer->kind == FERRY_HOST || layer->kind == FERRY_GPU)
			ferry_free(layer->memory.data);
		else if (layer->kind != MALLOC)
			memory_free(layer->memory);
	}
}

/* The position in a list that names a block, or @count. */
static size_t position_of(const int64_t *list, size_t count, size_t block)
{
	size_t at = 0;

	while (at < count && (list ? (size_t)list[at] : at) != block)
		at++;
	return at;
}

bool layer_has(const struct layers *layers, size_t index, size_t source, const int64_t *to,
	       const int64_t *from, size_t count)
{
	const struct layer *layer = &layers->of[index];

	for (size_t row = 0; layer->row_bytes && row < PLANES * layers->blocks; row++) {
		size_t plane = row % PLANES, at = position_of(to, count, row / PLANES);
		unsigned int seed =
			at == count ? 0 : seed_of(source, plane, from ? (size_t)from[at] : at);
		char *data = row_of(layers, index, plane, row / PLANES);

		if (!holds(layer->kind, data, layer->row_bytes, seed) ||
		    (layer->has_gaps &&
		     !holds(layer->kind, data + layer->row_bytes, layer->row_bytes, 0)))
			return false;
	}
	return true;
}

bool layers_have(const struct layers *layers, const int64_t *to, const int64_t *from, size_t count)
{
	for (size_t i = 0; i < layers->count; i++)
		if (!layer_has(layers, i, i, to, from, count))
			return false;
	return true;
}

bool member_has(const struct ferry_bundle_member *member, size_t source)
{
	const int64_t *shape = member->tensor.shape;
	const struct layers one = { 1,
				    shape[1],
				    { { MALLOC, shape[2], .memory.data = member->tensor.data } } };

	return !member->tensor.strides && layer_has(&one, 0, source, NULL, NULL, shape[1]);
}
