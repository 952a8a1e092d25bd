/* SPDX-License-Identifier: MIT */
/*
 * The slots that staged transfers pass through, one set for each direction of a route, so that a
 * slow peer holds up no other. On one machine the sender's slots are the receiver's.
 */
#ifndef FERRY_TRANSFER_STAGING_H
#define FERRY_TRANSFER_STAGING_H

#include "transfer/transfer.h"

#define FERRY_NO_SLOT (-1)

/* A part of a pushed transfer on its way through a slot, or straight through the link. */
struct ferry_piece {
	struct ferry_list link;
	size_t offset, bytes; /* in the tensor */
	int slot;
	enum {
		FERRY_PIECE_COPYING, /* into the slot at the sender, out of it at the receiver */
		FERRY_PIECE_WRITING,
		FERRY_PIECE_WRITTEN, /* the sender has said so, or is about to */
	} state;
	struct ferry_copy copy;
	union {
		struct {
			struct ferry_served *served;
			struct ferry_write write;
		};
		struct ferry_window window;
	};
};

/* Makes the slots ready, for copies to or from @device too. Cheap once they are. */
enum ferry_code ferry_staging_prepare(struct ferry_route *route, struct ferry_staging *staging,
				      struct ferry_device device, struct ferry_status *why);

/* Frees the slots if none is busy. */
void ferry_staging_release(struct ferry_route *route, struct ferry_staging *staging);

static inline bool ferry_staging_has_slot(const struct ferry_staging *staging)
{
	return staging->busy != (1u << FERRY_STAGING_SLOTS) - 1;
}

static inline char *ferry_staging_slot(const struct ferry_staging *staging, int slot)
{
	return staging->data + slot * staging->slot_bytes;
}

/* With @staging, the piece takes a slot of it, which must be free. NULL if there is no memory. */
struct ferry_piece *ferry_piece_new(struct ferry_route *route, struct ferry_staging *staging,
				    struct ferry_list *pieces, size_t offset, size_t bytes);
void ferry_piece_free(struct ferry_route *route, struct ferry_staging *staging,
		      struct ferry_piece *piece);

#endif
