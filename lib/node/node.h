/* SPDX-License-Identifier: MIT */
/* A node: its engine, what its peers share, and the peers themselves. */
#ifndef FERRY_NODE_NODE_H
#define FERRY_NODE_NODE_H

#include "match/match.h"
#include "node/stats.h"
#include "shard/assembler.h"

/* A node's place in a job, which lib/cluster keeps. */
struct ferry_membership {
	uint64_t job;
	uint32_t rank;
	/* Sees each peer that connects. One that it holds does not wait to be accepted. */
	void (*meet)(struct ferry_membership *membership, struct ferry_peer *peer);
};

struct ferry_node {
	struct ferry_engine engine;
	struct ferry_node_options options; /* with defaults filled in, and without the strings */
	struct ferry_identity identity;
	struct ferry_membership *membership; /* may be NULL */
	struct ferry_connector *connector;
	char *address; /* where it listens, or NULL */
	pthread_mutex_t shutdown_lock;
	struct ferry_list in_process;

	struct ferry_ops ops;
	struct ferry_copier copier;
	struct ferry_matcher matcher;
	struct ferry_publisher publisher;
	struct ferry_assembler assembler;
	struct ferry_list idle_imports;

	struct ferry_list connected, lost; /* every peer is in one of these */
	struct ferry_hash by_incarnation; /* those that are connected */
	struct ferry_hash claims; /* the incarnations that a handshake is under way with */
	struct ferry_list unaccepted, lost_unaccepted;
	size_t lost_unaccepted_count;
	struct ferry_list unconfirmed;

	struct ferry_alarm sweep;
	struct ferry_offload cache_sweep;
	bool sweeps_cache;
	struct ferry_stats_file stats;
};

/* A peer with all that its node keeps of it. */
struct ferry_peer_record {
	struct ferry_peer peer;
	struct ferry_match match;
	struct ferry_fetches fetches;
	struct ferry_node *node;

	/* How many messages have come since this end last waited for one or announced a send. */
	uint64_t streak, streak_announced;

	unsigned int holders; /* the application's handles */
	unsigned int closers; /* calls that wait for its link to be freed */
	bool loss_reported; /* by a flush of the node */
	struct ferry_list in_node, in_unaccepted, in_lost_unaccepted;
	struct ferry_hash_node by_incarnation;
	struct ferry_offload came, went; /* the application's callbacks */
	struct ferry_offload detach;
	struct ferry_link *detaching;
	char note[];
};

static inline struct ferry_peer_record *ferry_record_of(const struct ferry_peer *peer)
{
	return container_of(peer, struct ferry_peer_record, peer);
}

static inline bool ferry_peer_is_self(const struct ferry_peer_record *record)
{
	return record->peer.session.identity.incarnation == record->node->identity.incarnation;
}

/* NULL if that node is not connected. */
static inline struct ferry_peer_record *ferry_node_find_peer(struct ferry_node *node,
							     uint64_t incarnation)
{
	return ferry_hash_find_number(&node->by_incarnation, incarnation, struct ferry_peer_record,
				      by_incarnation);
}

/* node.c. As ferry_node_open(). @membership, which may be NULL, must outlive the node. */
enum ferry_code ferry_node_open_member(const struct ferry_node_options *given,
				       struct ferry_membership *membership,
				       struct ferry_node **opened, struct ferry_status *why);

/* Whether the caller may close it, or the @what that it is part of. Takes the lock itself. */
bool ferry_node_may_close(struct ferry_node *node, const char *what);

/* post.c. As ferry_publisher_publish_shards(). */
enum ferry_code ferry_node_publish_shards(struct ferry_node *node, const char *name,
					  uint64_t version, const struct ferry_op_options *options,
					  struct ferry_op **op, struct ferry_status *why);

/* peers.c */

/* As ferry_node_connect(). */
enum ferry_code ferry_node_dial(struct ferry_node *node, const struct ferry_dial *dial,
				struct ferry_peer **peer, struct ferry_status *why);

/*
 * Drives the node until a new peer or its closing makes it @ready, or the time is up. Fails only if
 * the thread's call is cancelled. Drops the lock meanwhile.
 */
enum ferry_code ferry_node_pause(struct ferry_node *node, bool (*ready)(void *argument),
				 void *argument, uint64_t pause_ns, struct ferry_status *why);
extern const struct ferry_connector_hooks ferry_node_connector_hooks;

/* peer.c */

/* Takes the link over only on success. */
enum ferry_code ferry_peer_start(struct ferry_node *node, struct ferry_link *link,
				 const struct ferry_identity *identity, const char *note,
				 struct ferry_peer_record **started, struct ferry_status *why);
/* Does nothing if it is lost already. */
void ferry_peer_lose(struct ferry_peer_record *record, const struct ferry_status *cause);
/* It no longer waits to be accepted. */
void ferry_peer_dequeue(struct ferry_peer_record *record);
/* Gives up a handle. Drops the lock meanwhile if that was the last, to free the link. */
void ferry_peer_unhold(struct ferry_peer_record *record);
/* Frees one that is lost and quiet, whoever holds it, once the engine has stopped. Takes the lock. */
void ferry_peer_destroy(struct ferry_peer_record *record);

/* Whether nothing of it is pending or under way. */
static inline bool ferry_peer_is_quiet(const struct ferry_peer_record *record)
{
	const struct ferry_peer *peer = &record->peer;

	return !peer->sends && !peer->receives && ferry_transfers_quiet(&peer->transfers);
}

/* leave.c */

/* Cancels its operations and says goodbye. */
void ferry_peer_leave(struct ferry_peer_record *record, const char *reason);
/* These two drop the lock until it is lost and quiet. The caller holds or pins it. */
void ferry_peer_finish_leaving(struct ferry_peer_record *record, uint64_t deadline);
/* Closes it for its last handle. */
void ferry_peer_disconnect(struct ferry_peer_record *record);

/* polling.c */

extern const struct ferry_poller_ops ferry_peer_poller_ops;
/* Steps its transfers and borrows. Returns whether anything moved. */
bool ferry_peer_advance(struct ferry_peer_record *record);
/* Handles all that it has sent so far. */
void ferry_peer_catch_up(struct ferry_peer_record *record);

/* dispatch.c. A failure ends the peer, unless it is ferry_session_starve()'s. */
enum ferry_code ferry_peer_handle(struct ferry_peer_record *record, const void *bytes, size_t size,
				  struct ferry_status *why);

/* sweep.c. Has idle memory looked at from time to time. */
void ferry_node_keep_sweeping(struct ferry_node *node);

/* flush.c. Drops the lock until no completed send can be lost with the process. */
void ferry_node_flush_before_exit(struct ferry_node *node);

/* exit.c. Neither takes or needs the node's lock. */

/* Has the process deliver the node's completed sends if it exits without closing it. */
void ferry_exit_watch(struct ferry_node *node);
/* Returns whether it was the last open node. */
bool ferry_exit_unwatch(struct ferry_node *node);

#endif
