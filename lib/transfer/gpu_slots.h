/* SPDX-License-Identifier: MIT */
/*
 * The slots of the path cuda-staged, for GPU memory that another process cannot map. They are one
 * allocation in the sender's GPU, which the receiver imports like a region and then grants like any
 * staging slots. Each offer names them, and they are allocated when a receiver first asks.
 */
#ifndef FERRY_TRANSFER_GPU_SLOTS_H
#define FERRY_TRANSFER_GPU_SLOTS_H

#include "transfer/transfer.h"

#define FERRY_GPU_SLOT_BYTES (8 * MIB)
#define FERRY_GPU_STAGING_BYTES (FERRY_STAGING_SLOTS * FERRY_GPU_SLOT_BYTES)

/* The key of a window that lies in them, and not in the link's shared buffer. */
#define FERRY_GPU_SLOTS_KEY 1

struct ferry_gpu_slots {
	struct ferry_list link;
	struct ferry_device device;
	uint64_t id; /* that the receiver imports them by */
	char *data; /* NULL until the peer asks */
	unsigned int offers; /* pending sends that have named them */
	bool used; /* since the last sweep */
	uint64_t idle_since, flushes;
};

/* Has an offer name the slots of its source's GPU, or takes the path out of it and gives NULL. */
struct ferry_gpu_slots *ferry_gpu_slots_offer(struct ferry_route *route,
					      const struct ferry_end *source,
					      struct ferry_offer *offer);
/* For a send that has ended. Accepts NULL. */
void ferry_gpu_slots_put(struct ferry_gpu_slots *slots);

/* Where a grant's window lies, or NULL if that is outside the slots. Accepts NULL. */
char *ferry_gpu_slots_window(struct ferry_gpu_slots *slots, const struct ferry_grant *grant);

/* NULL if @id names none. */
struct ferry_gpu_slots *ferry_gpu_slots_find(struct ferry_route *route, uint64_t id);
/* Cheap once they are allocated. */
enum ferry_code ferry_gpu_slots_allocate(struct ferry_gpu_slots *slots, struct ferry_status *why);

/* Frees those that no send names: if they are idle, were flushed, or the route is severed. */
void ferry_gpu_slots_sweep(struct ferry_route *route, uint64_t now);

#endif
