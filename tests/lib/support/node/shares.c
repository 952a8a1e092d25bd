// SPDX-License-Identifier: GPL-2.0-only
#include "support/node/shares.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/hash.h"

#define MOST_BYTES (4 * MIB)
#define STARTS (64 * KIB)

static uint16_t *noise;

static void make_noise(void)
{
	noise = pattern_new(MOST_BYTES + STARTS * sizeof(*noise), 1);
}

static const uint16_t *values_of(const char *name, uint64_t version)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, make_noise);
	return noise + (version * 257 + (unsigned char)*name) % STARTS;
}

struct piece part_of(struct piece piece, uint32_t axis, uint32_t index, uint32_t count)
{
	int64_t length = piece.shape[axis], step = DIV_ROUND_UP(length, count);
	int64_t start = MIN(step * index, length);

	piece.offset[axis] += start;
	piece.shape[axis] = MIN(step, length - start);
	return piece;
}

static size_t row_length(const struct piece *piece)
{
	return piece->rank ? piece->shape[piece->rank - 1] : 1;
}

static size_t row_count(const struct piece *piece)
{
	size_t count = 1;

	for (uint32_t i = 1; i < piece->rank; i++)
		count *= piece->shape[i - 1];
	return count;
}

static size_t memory_bytes(const struct piece *piece)
{
	return (row_count(piece) * (row_length(piece) + piece->gap) + 1) * sizeof(uint16_t);
}

/* The index in the whole tensor of a row's first element. */
static size_t row_start(const struct piece *piece, size_t row)
{
	size_t start = 0, stride = 1;

	for (uint32_t i = piece->rank; i--; stride *= piece->whole[i]) {
		start += piece->offset[i] * stride;
		if (i + 1 < piece->rank) {
			start += row % piece->shape[i] * stride;
			row /= piece->shape[i];
		}
	}
	return start;
}

/* What its memory should hold. Free it. */
static uint16_t *image_of(const struct piece *piece, uint64_t version)
{
	uint16_t *image = calloc(1, memory_bytes(piece));
	size_t length = row_length(piece);

	if (!image)
		abort();
	for (size_t row = 0; version && length && row < row_count(piece); row++)
		memcpy(image + row * (length + piece->gap),
		       values_of(piece->name, version) + row_start(piece, row),
		       length * sizeof(*image));
	return image;
}

void share_write(const struct share *share, uint64_t version)
{
	for (uint32_t i = 0; i < share->count; i++) {
		const struct ferry_buffer to = { share->data[i], memory_bytes(&share->pieces[i]) };
		uint16_t *image = image_of(&share->pieces[i], version);

		if (share->kind < FERRY_GPU)
			memcpy(to.data, image, to.bytes);
		else if (ferry_copy_to_device(executor(), to, image, to.bytes, PATIENCE_NS, &last))
			abort();
		free(image);
	}
}

bool share_has(const struct share *share, uint64_t version)
{
	bool has = true;

	for (uint32_t i = 0; has && i < share->count; i++) {
		const struct ferry_buffer own = { share->data[i], memory_bytes(&share->pieces[i]) };
		uint16_t *image = image_of(&share->pieces[i], version);
		uint16_t *copy = share->kind < FERRY_GPU ? NULL : image_of(&share->pieces[i], 0);

		if (copy &&
		    ferry_copy_to_host(executor(), copy, own, own.bytes, PATIENCE_NS, &last))
			abort();
		has = !memcmp(image, copy ?: own.data, own.bytes);
		free(image);
		free(copy);
	}
	return has;
}

enum ferry_code share_make(struct share *share, uint64_t version)
{
	struct ferry_bundle_member members[MAX_PIECES];
	int64_t strides[MAX_PIECES][PIECE_MAX_RANK];

	share_release(share);
	for (uint32_t i = 0; i < share->count; i++) {
		const struct piece *piece = &share->pieces[i];
		const struct ferry_dtype dtype = { piece->is_signed ? FERRY_DTYPE_INT :
								      FERRY_DTYPE_UINT,
						   16, 1 };
		int64_t stride = 1;

		share->data[i] = piece->is_tied ? share->data[i - 1] :
						  memory_new(share->kind, memory_bytes(piece)).data;
		if (!share->data[i])
			return last.code;
		for (uint32_t axis = piece->rank; axis--;) {
			strides[i][axis] = stride;
			stride *= piece->shape[axis] + (axis + 1 == piece->rank ? piece->gap : 0);
		}
		members[i] = (struct ferry_bundle_member){
			.tensor = { share->data[i], device_of(share->kind), dtype, piece->rank,
				    piece->shape, piece->gap ? strides[i] : NULL }
		};
		members[i].name = share->has_names ? piece->name : NULL;
		share->places[i] =
			(struct ferry_shard_place){ piece->name, piece->offset, piece->whole };
	}
	share_write(share, version);
	share->options.size = sizeof(share->options);
	return ferry_bundle_create(members, share->count, &share->options, &share->bundle, &last);
}

void share_release(struct share *share)
{
	ferry_bundle_release(share->bundle);
	share->bundle = NULL;
}

size_t share_bytes(const struct share *share)
{
	size_t elements = 0;

	for (const struct piece *it = share->pieces; it < share->pieces + share->count; it++)
		elements += it->is_tied ? 0 : row_count(it) * row_length(it);
	return elements * sizeof(uint16_t);
}

bool whole_has(const struct ferry_bundle_member *member, uint64_t version)
{
	size_t bytes = 0;

	return !ferry_tensor_bytes(&member->tensor, &bytes, &last) &&
	       (!bytes || !memcmp(member->tensor.data, values_of(member->name, version), bytes));
}
