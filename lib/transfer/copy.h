/* SPDX-License-Identifier: MIT */
/*
 * One copy that the node does not wait for. A small one is made at once; a large one goes to the
 * copy threads, and one that touches a GPU to a stream. Under the node's lock.
 */
#ifndef FERRY_TRANSFER_COPY_H
#define FERRY_TRANSFER_COPY_H

#include <ferry/tensor.h>

#include "base/handover.h"
#include "base/workers.h"
#include "transport/loop.h"

struct ferry_event;
struct ferry_executor;
struct ferry_layout;
struct ferry_runs;
struct ferry_shm_link;

struct ferry_copier {
	struct ferry_loop *loop;
	unsigned int threads;
	unsigned int paired_threads; /* leaves half of the CPUs to the peer */
	struct ferry_handover handover;
	struct ferry_list gpus;
	unsigned int gpu_copies; /* under way */
};

/* The caller fills in the first group, and zeroes the rest. */
struct ferry_copy {
	char *to;
	const char *from;
	size_t bytes;
	bool to_gpu, from_gpu;
	struct ferry_device gpu; /* whose stream it takes, if either end is a GPU */
	const struct ferry_shm_link *reader; /* set if @from is an address of this link's peer */
	/* An end with a layout is given by its lowest byte, and copied from byte @offset of the tensor. */
	const struct ferry_layout *to_layout, *from_layout;
	size_t offset;
	bool from_pageable; /* and to a GPU */
	bool paired; /* to or from a slot of a peer on this machine, which copies at the same time */
	bool for_peer; /* which reads @to next */
	size_t whole_bytes; /* of the destination, if this fills only a part */

	struct ferry_copier *copier;
	bool on_threads;
	struct ferry_work job;
	size_t piece_bytes;
	atomic_int read_error;
	struct ferry_gpu_mark *mark;
};

void ferry_copier_init(struct ferry_copier *copier, struct ferry_loop *loop, unsigned int threads);
/* Frees what has been idle for too long. */
void ferry_copier_sweep(struct ferry_copier *copier, uint64_t now);
void ferry_copier_destroy(struct ferry_copier *copier);

enum ferry_code ferry_copy_start(struct ferry_copier *copier, struct ferry_copy *copy,
				 struct ferry_status *why);

/*
 * Returns true once the copy has let go of both ends, with its outcome in *@code. A copy that
 * never started, or that has ended, is done.
 */
bool ferry_copy_done(struct ferry_copy *copy, enum ferry_code *code, struct ferry_status *why);

/* The event behind a GPU copy that is under way, or NULL. */
struct ferry_event *ferry_copy_event(const struct ferry_copy *copy);

/* Skips what has not begun. The copy must still be polled until it is done. */
void ferry_copy_cancel(struct ferry_copy *copy);

/* Makes a copy within this process's host memory, and blocks. It needs no copier and no lock. */
void ferry_copy_on_host(struct ferry_copy *copy);

/* read_runs.c. Copies all that is left from a peer's address space. Returns 0 or an errno. */
int ferry_runs_read(struct ferry_runs *runs, char *to, const struct ferry_shm_link *shm,
		    uint64_t from);

#endif
