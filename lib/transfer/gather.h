/* SPDX-License-Identifier: MIT */
/* A GPU's copy in which an end has a layout: one kernel, whatever the number of blocks. */
#ifndef FERRY_TRANSFER_GATHER_H
#define FERRY_TRANSFER_GATHER_H

#include <ferry/kernel.h>

#include "transfer/copy.h"

/* What a copier keeps for one GPU. */
struct ferry_gatherer {
	struct ferry_executor *executor;
	struct ferry_program *program; /* NULL until it is needed */
	struct ferry_kernel *kernel;
	struct ferry_list spare_tables;
};

/* Pinned memory for what a kernel cannot reach: its indices, or an end that is pageable. */
struct ferry_gather_table {
	struct ferry_list link;
	struct ferry_buffer buffer;
	uint64_t idle_since;
};

void ferry_gatherer_init(struct ferry_gatherer *gatherer, struct ferry_executor *executor);
/* Frees the tables that have been idle for too long. */
void ferry_gatherer_sweep(struct ferry_gatherer *gatherer, uint64_t now);
/* None of its kernels is under way. */
void ferry_gatherer_destroy(struct ferry_gatherer *gatherer);

/* Queues the kernel. *@table, which may be NULL, is to be put once that has run. */
enum ferry_code ferry_gather_launch(struct ferry_gatherer *gatherer, struct ferry_stream *stream,
				    const struct ferry_copy *copy,
				    struct ferry_gather_table **table, struct ferry_status *why);

/* Of at least @bytes. */
enum ferry_code ferry_gather_table_get(struct ferry_gatherer *gatherer, size_t bytes,
				       struct ferry_gather_table **found, struct ferry_status *why);
/* Accepts NULL. */
void ferry_gather_table_put(struct ferry_gatherer *gatherer, struct ferry_gather_table *table);

#endif
