/* SPDX-License-Identifier: MIT */
/*
 * Publications and their readers. A publication is an operation that is pending for as long as it
 * stands. A reader is one peer's fetch: it waits for a version that suits it, and is then served by
 * an ordinary send, so that it holds up no other. A stopped publication stops those sends, and
 * completes after the last. With FERRY_OP_FINISH_FETCHES, withdrawing only hides it, and it is
 * stopped once its stream and its readers are done with it.
 */
#ifndef FERRY_RENDEZVOUS_PUBLISH_H
#define FERRY_RENDEZVOUS_PUBLISH_H

#include "base/pool.h"
#include "rendezvous/callbacks.h"
#include "rendezvous/wire.h"

struct ferry_op;
struct ferry_peer;
struct ferry_reader;

struct ferry_shelf {
	struct ferry_list ops; /* every pending publication */
	uint32_t pending;
	struct ferry_hash standing, waiting; /* publications and readers, by name */
	struct ferry_pool readers;
	struct ferry_callbacks preparer; /* serves readers whose memory takes long to register */
};

/* publish.c */
void ferry_shelf_init(struct ferry_shelf *shelf);
void ferry_shelf_destroy(struct ferry_shelf *shelf);
/* Withdraws everything, and waits until it has completed. Drops the lock meanwhile. */
void ferry_shelf_withdraw(struct ferry_node *node, const struct ferry_status *cause);

/* The newest that stands and is from @oldest to @newest, or NULL. It may still be gated. */
struct ferry_op *ferry_publication_find(struct ferry_node *node, const struct ferry_label *name,
					uint64_t oldest, uint64_t newest);
/* Its stream has done its work, so its readers can be served. */
void ferry_publication_start(struct ferry_op *op);
void ferry_publication_withdraw(struct ferry_op *op, const struct ferry_status *cause);
void ferry_publication_stop(struct ferry_op *op);
/* Completes one that is withdrawn or stopped, if nothing uses it any more. */
void ferry_publication_settle(struct ferry_op *op);

/* reader.c */
void ferry_reader_pool_init(struct ferry_pool *pool);
enum ferry_code ferry_reader_add(struct ferry_peer *peer, const struct ferry_message *message,
				 struct ferry_status *why);
/* These two drop readers that wait or hold. One that is being served ends with its send. */
void ferry_reader_drop(struct ferry_peer *peer, uint64_t number);
void ferry_readers_drop(struct ferry_peer *peer);
/* What stands under a name has changed, so those that wait for it look again. */
void ferry_readers_reconsider(struct ferry_node *node, const struct ferry_label *name);
/* Serves those that have waited for a publication's stream. */
void ferry_readers_serve(struct ferry_op *publication);
/* Stops the sends of a stopped publication. */
void ferry_readers_stop(struct ferry_op *publication);
/* Whether it is given the pages themselves. Any other borrow gets a copy. */
bool ferry_reader_borrows(const struct ferry_reader *reader);
/* As a reader's send completes. */
void ferry_reader_served(struct ferry_op *send);

#endif
