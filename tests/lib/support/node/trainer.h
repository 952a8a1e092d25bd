/* SPDX-License-Identifier: GPL-2.0-only */
/* A job whose ranks publish shares as "w", and its readers. Failures are left in `last`. */
#ifndef TESTS_SUPPORT_NODE_TRAINER_H
#define TESTS_SUPPORT_NODE_TRAINER_H

#include <pthread.h>

#include "support/node/nodes.h"
#include "support/node/published.h"
#include "support/node/shares.h"

#define MAX_TRAINER_RANKS 6

struct rank {
	struct ferry_job *job;
	struct share share; /* each version gets new memory */
	struct ferry_op_options options;
	uint64_t timeout_ns;

	/* Its last call. */
	uint64_t version;
	pthread_t thread;
	struct ferry_op *op;
	struct ferry_status why;
	enum ferry_code code;
};

struct trainer {
	uint32_t size;
	struct ferry_node_options node;
	struct board *board; /* the store, which forked children share */
	struct rank ranks[MAX_TRAINER_RANKS];
};

/* No rank has joined yet. */
void trainer_init(struct trainer *trainer, uint32_t size, enum ferry_transport transport);
enum ferry_code trainer_join(struct trainer *trainer, uint32_t rank);
/* Those two, with all ranks in this process. */
enum ferry_code trainer_open(struct trainer *trainer, uint32_t size,
			     enum ferry_transport transport);
/* Accepts a zeroed one. */
void trainer_close(struct trainer *trainer);
/* Waits until that rank has joined, in whichever process. */
const char *trainer_address(const struct trainer *trainer, uint32_t rank);

/* Gives the ranks a tensor's parts in turn, so that any beyond @parts are replicas. */
void trainer_shard(struct trainer *trainer, struct piece whole, uint32_t axis, uint32_t parts);

/* These two go around a call of ferry_job_publish(), which is made on a thread of its own. */
void rank_start(struct rank *rank, uint64_t version);
enum ferry_code rank_finish(struct rank *rank);
/* On all ranks. Gives the first failure. */
enum ferry_code trainer_publish(struct trainer *trainer, uint64_t version);
/* Cancels each rank's last publication. */
void trainer_withdraw(struct trainer *trainer);

/* Tensors "a" and "b", whose halves are several chunks each, sharded by rows. */
void trainer_add_model(struct trainer *trainer, uint32_t parts);
/* The same, sharded by columns. */
void share_add_model(struct share *share, uint32_t index, uint32_t parts);

struct reader {
	struct share share;
	uint64_t flags;
	struct ferry_relay *relay;
	struct ferry_node *node;
	struct ferry_peer *peer;
};

/* Opens a node that listens, connects that, and makes the share blank. */
enum ferry_code reader_open(struct reader *reader, const char *name, enum ferry_transport transport,
			    const char *address);
/* Accepts a zeroed one. Its share keeps its memory. */
void reader_close(struct reader *reader);
/* Into its share. Either may be NULL. */
struct ferry_op *reader_fetch(struct reader *reader, const struct ferry_selection *selection,
			      const struct ferry_op_options *options);

/* A fetch asks about its destination all along. This acts on one of those questions, inside the node. */
struct moment {
	atomic_long asked;
	atomic_long at; /* counts from 1 */
	void (*act)(void *context);
	void *context;
};

/* Before the share is made. */
void share_watch(struct share *share, struct moment *moment);

#endif
