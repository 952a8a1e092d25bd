/* SPDX-License-Identifier: MIT */
/* The receiver's end of a transfer, for the files that share it. It moves one section after another. */
#ifndef FERRY_TRANSFER_INBOUND_H
#define FERRY_TRANSFER_INBOUND_H

#include "transfer/mapping/source.h"
#include "transfer/path.h"

/* How many of a peer's inbounds of one class of sizes run at once. The others wait their turn. */
#define FERRY_MAX_RUNNING 32
#define FERRY_MAX_FURTHER_WINDOWS 24

_Static_assert(FERRY_SIZE_CLASSES *FERRY_MAX_RUNNING + FERRY_MAX_EARLY_GRANTS +
			       FERRY_MAX_FURTHER_WINDOWS + FERRY_BOUNCE_BUFFERS <=
		       FERRY_MAX_WINDOWS,
	       "a link has too few windows");

enum ferry_inbound_state {
	FERRY_INBOUND_NEW,
	FERRY_INBOUND_QUEUED,
	FERRY_INBOUND_BEGINNING,
	FERRY_INBOUND_CHOOSING, /* the path of its section */
	FERRY_INBOUND_LANDED, /* all of its section has */
	/* A pull. */
	FERRY_INBOUND_LOCATING,
	FERRY_INBOUND_DESCRIBING, /* the sender is asked for its layout */
	FERRY_INBOUND_REACHING, /* an offload lets this GPU's kernels read another's memory */
	FERRY_INBOUND_IMPORTING,
	FERRY_INBOUND_COPYING,
	FERRY_INBOUND_COMMITTING,
	FERRY_INBOUND_WITHDRAWN, /* the commit has failed, and the sender's reason is on its way */
	/* A push. */
	FERRY_INBOUND_IMPORTING_BOUNCES,
	FERRY_INBOUND_WINDOWS,
	FERRY_INBOUND_STAGING,
};

struct ferry_inbound {
	struct ferry_list link;
	struct ferry_hash_node by_send;
	struct ferry_transfers *transfers;
	struct ferry_size_class *size_class;
	ferry_inbound_done_fn *done;
	void *owner; /* NULL once it has let go of the destination */
	const struct ferry_data *destination;
	struct ferry_offer offer;
	struct ferry_remote source;
	bool is_local;
	enum ferry_inbound_state state;

	struct ferry_section section;
	size_t to_reach, from_reach; /* how far each end stays on its device */
	size_t next; /* the first byte that is not being copied and was not granted */
	struct ferry_outcome taking, outcome; /* for this section, and for the whole */
	size_t lead; /* of the outcome's path over the others, in bytes */

	struct ferry_list *waiters;
	bool told_queued;
	size_t told_landed;

	struct ferry_cause *failure; /* once it is stopped */
	bool sender_done; /* it has withdrawn, and writes no more */
	struct ferry_grace grace;

	/* A pull. */
	struct ferry_mapped_source mapped;
	struct ferry_copy copy;
	bool has_pulled, holds_commit_word, awaits_check, offloading;
	int32_t source_gpu;
	struct ferry_offload offload;
	struct ferry_cause *unreachable;

	/* A push. Its pieces are in the order of their bytes. */
	struct ferry_list pieces, turn;
	unsigned int windows; /* those of its pieces that are in the destination itself */
	bool has_scattered;
	struct ferry_import *gpu_bounce;
	uint64_t description;
};

static inline bool ferry_inbound_is_pushed(const struct ferry_inbound *inbound)
{
	return inbound->state >= FERRY_INBOUND_IMPORTING_BOUNCES;
}

/* The GPU that makes its section's copies, if either end is on one. */
static inline struct ferry_device ferry_inbound_gpu(const struct ferry_inbound *inbound)
{
	if (ferry_section_to_gpu(&inbound->section))
		return inbound->section.to;
	return (struct ferry_device){ FERRY_PLATFORM_CUDA, inbound->destination->pinned_by };
}

static inline enum ferry_poll_result ferry_inbound_enter(struct ferry_inbound *inbound,
							 enum ferry_inbound_state state)
{
	inbound->state = state;
	return FERRY_POLL_MOVED;
}

/* inbound.c */
void ferry_inbounds_advance(struct ferry_transfers *transfers);

/* section.c */
enum ferry_poll_result ferry_section_step(struct ferry_inbound *inbound, struct ferry_status *why);

/* pull.c */
enum ferry_poll_result ferry_pull_begin(struct ferry_inbound *inbound);
enum ferry_poll_result ferry_pull_step(struct ferry_inbound *inbound, struct ferry_status *why);
/* For one that has pulled any section, once all have landed. */
enum ferry_poll_result ferry_pull_end(struct ferry_inbound *inbound);
/* Returns true once a stopped pull has let go of everything. */
bool ferry_pull_drain(struct ferry_inbound *inbound);

/* push.c */
enum ferry_poll_result ferry_push_begin(struct ferry_inbound *inbound, struct ferry_status *why);
enum ferry_poll_result ferry_push_step(struct ferry_inbound *inbound, struct ferry_status *why);
/* Returns false if that is not the start of something that was granted. */
bool ferry_push_written(struct ferry_inbound *inbound, uint64_t offset);
/* A copy of its section's last bytes, if all that is left is queued on a GPU; or NULL. */
const struct ferry_copy *ferry_push_last_copy(const struct ferry_inbound *inbound);
/* Frees what a stopped push can. Returns true once nothing can write its destination. */
bool ferry_push_drain(struct ferry_inbound *inbound);
/* Closes a window that was opened early, and that the sender will not write. */
void ferry_push_close(struct ferry_inbound *inbound);

/* For a path that has failed to begin. Fails with @why as it stands if there is no other. */
static inline enum ferry_poll_result ferry_inbound_try_next_path(struct ferry_inbound *inbound,
								 struct ferry_status *why)
{
	enum ferry_path failed = inbound->taking.path, next;

	inbound->offer.paths[inbound->section.from_gpu] &= ~FERRY_PATH_BIT(failed);
	if (!ferry_path_choose(inbound->transfers, &inbound->offer, inbound->destination,
			       &inbound->section, &next, NULL))
		return ferry_inbound_enter(inbound, FERRY_INBOUND_CHOOSING);
	why->code = FERRY_FAILED_PRECONDITION;
	ferry_status_prefix(why, "the path %s is not available", ferry_path_name(failed));
	return FERRY_POLL_FAILED;
}

#endif
