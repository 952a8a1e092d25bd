/* SPDX-License-Identifier: MIT */
/*
 * Block tables that are on a GPU. The operation's stream copies one to pinned memory, where it is
 * checked like any other list once the stream has got there.
 */
#ifndef FERRY_OP_BLOCK_TABLE_H
#define FERRY_OP_BLOCK_TABLE_H

#include "buffer/layout.h"
#include "engine/engine.h"

struct ferry_block_table;
struct ferry_stream;

/* A node's spare ones. */
struct ferry_block_tables {
	struct ferry_engine *engine;
	struct ferry_list spare;
	struct ferry_list abandoned; /* their copies may still be queued */
};

void ferry_block_tables_init(struct ferry_block_tables *tables, struct ferry_engine *engine);
/* Frees those that have been idle for too long. Returns whether any remain. */
bool ferry_block_tables_sweep(struct ferry_block_tables *tables, uint64_t now);
/* Needs no lock. */
void ferry_block_tables_destroy(struct ferry_block_tables *tables);

/* Queues the copy. Takes the lock itself. On a failure too, there may be a *@table. */
enum ferry_code ferry_block_table_queue(struct ferry_block_tables *tables,
					const struct ferry_blocks *blocks,
					struct ferry_stream *stream,
					struct ferry_block_table **made, struct ferry_status *why);
/* Gives a store its indices, once the stream has done the copy. Needs no lock. */
enum ferry_code ferry_block_table_read(struct ferry_block_table *table,
				       struct ferry_layout_store *store, bool distinct,
				       struct ferry_status *why);
/* Accepts NULL. */
void ferry_block_table_put(struct ferry_block_tables *tables, struct ferry_block_table *table);

#endif
