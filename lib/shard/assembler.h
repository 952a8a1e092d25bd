/* SPDX-License-Identifier: MIT */
/*
 * What a node keeps from one assembled fetch to the next: routes, and the peers that it has dialled
 * for them. None of it takes or needs the node's lock.
 */
#ifndef FERRY_SHARD_ASSEMBLER_H
#define FERRY_SHARD_ASSEMBLER_H

#include "publish/query.h"
#include "shard/route.h"

/* The node's, which is a layer above. */
struct ferry_node_calls {
	typeof(ferry_node_connect) *connect;
	typeof(ferry_peer_hold) *hold;
	typeof(ferry_peer_check) *check;
	typeof(ferry_peer_close) *close;
	typeof(ferry_node_address) *address;
};

struct ferry_assembler {
	struct ferry_shard_hooks hooks;
	struct ferry_node *node;
	const struct ferry_node_calls *calls;
	const struct ferry_identity *identity;

	pthread_mutex_t lock; /* for the rest */
	struct ferry_list routes; /* that are not in use; the oldest first */
	size_t route_count;
	/* Closing a peer would also end what it asks of this node, so each is held until it is lost. */
	struct ferry_hash by_incarnation;
	struct ferry_list acquaintances;
};

static inline struct ferry_assembler *ferry_assembler_of(const struct ferry_peer *peer)
{
	return container_of(peer->fetches->publisher->hooks, struct ferry_assembler, hooks);
}

/* assembler.c */
void ferry_assembler_init(struct ferry_assembler *assembler, const struct ferry_shard_hooks *hooks,
			  struct ferry_node *node, const struct ferry_node_calls *calls,
			  const struct ferry_identity *identity);
/* Its peers go with the node. */
void ferry_assembler_destroy(struct ferry_assembler *assembler);

/* The name's last route, or a new one; NULL if there is no memory. */
struct ferry_route *ferry_assembler_take_route(struct ferry_assembler *assembler, const char *name);
void ferry_assembler_keep_route(struct ferry_assembler *assembler, struct ferry_route *route);

/* Gives a handle on the node of a contact, which is dialled if it has to be. */
enum ferry_code ferry_assembler_reach(struct ferry_assembler *assembler,
				      const struct ferry_contact *contact, uint64_t timeout_ns,
				      struct ferry_peer **reached, struct ferry_status *why);
void ferry_assembler_forget_lost(struct ferry_assembler *assembler,
				 const struct ferry_peer *in_use);

/* assembly.c */
extern const struct ferry_shard_hooks ferry_shard_hooks;

#endif
