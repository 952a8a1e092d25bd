/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Shares: the boxes of some uint16 tensors that one rank or reader holds. A tensor's values follow from the
 * version and from the first letter of its name, so names that begin alike can be tied. Version 0 is blank.
 */
#ifndef TESTS_SUPPORT_NODE_SHARES_H
#define TESTS_SUPPORT_NODE_SHARES_H

#include "support/node/gpu_memory.h"

#define MAX_PIECES 16
#define PIECE_MAX_RANK 3

struct piece {
	const char *name;
	uint32_t rank;
	int64_t whole[PIECE_MAX_RANK], offset[PIECE_MAX_RANK], shape[PIECE_MAX_RANK];
	uint32_t gap; /* unused elements after each row */
	bool is_tied; /* it has the memory of the piece before it */
	bool is_signed; /* which the others are not */
};

struct share {
	uint32_t count;
	struct piece pieces[MAX_PIECES];
	enum kind kind;
	bool has_names; /* in its bundle, which then needs no places */
	struct ferry_bundle_options options;

	/* Made from the above, into which they point. The memory lasts as long as the process. */
	char *data[MAX_PIECES];
	struct ferry_shard_place places[MAX_PIECES];
	struct ferry_bundle *bundle;
};

/* All of a tensor, of at most 4 MiB. */
#define WHOLE(name, ...)                                                       \
	((struct piece){ name,                                                 \
			 sizeof((int64_t[]){ __VA_ARGS__ }) / sizeof(int64_t), \
			 { __VA_ARGS__ },                                      \
			 { 0 },                                                \
			 { __VA_ARGS__ } })

/* One of @count parts, cut as by torch.chunk(): the last ones are smaller or empty. */
struct piece part_of(struct piece piece, uint32_t axis, uint32_t index, uint32_t count);

static inline struct piece *share_add(struct share *share, struct piece piece)
{
	share->pieces[share->count] = piece;
	return &share->pieces[share->count++];
}

/* Gives it new memory and a new bundle, in place of any that it has. A failure is left in `last`. */
enum ferry_code share_make(struct share *share, uint64_t version);
void share_release(struct share *share);
void share_write(const struct share *share, uint64_t version);
/* Its gaps have to be blank. */
bool share_has(const struct share *share, uint64_t version);
/* Tied pieces count once. */
size_t share_bytes(const struct share *share);

/* Whether a dense host tensor is all of that version of the tensor with a name. */
bool whole_has(const struct ferry_bundle_member *member, uint64_t version);

#endif
