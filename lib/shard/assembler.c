// SPDX-License-Identifier: MIT
#include "shard/assembler.h"

#define ROUTES_KEPT 16

struct acquaintance {
	struct ferry_hash_node node;
	struct ferry_list link;
	struct ferry_peer *peer;
};

void ferry_assembler_init(struct ferry_assembler *assembler, const struct ferry_shard_hooks *hooks,
			  struct ferry_node *node, const struct ferry_node_calls *calls,
			  const struct ferry_identity *identity)
{
	*assembler = (struct ferry_assembler){ *hooks, node, calls, identity,
					       PTHREAD_MUTEX_INITIALIZER };
	ferry_list_init(&assembler->routes);
	ferry_list_init(&assembler->acquaintances);
}

void ferry_assembler_destroy(struct ferry_assembler *assembler)
{
	struct acquaintance *acquaintance;
	struct ferry_route *route;

	while ((route = ferry_list_pop(&assembler->routes, struct ferry_route, link)))
		ferry_route_free(route);
	while ((acquaintance =
			ferry_list_pop(&assembler->acquaintances, struct acquaintance, link)))
		free(acquaintance);
	ferry_hash_clear(&assembler->by_incarnation);
}

struct ferry_route *ferry_assembler_take_route(struct ferry_assembler *assembler, const char *name)
{
	struct ferry_route *route;

	pthread_mutex_lock(&assembler->lock);
	ferry_list_for_each(route, &assembler->routes, link)
		if (!strcmp(route->name, name))
			break;
	if (route) {
		ferry_list_remove(&route->link);
		assembler->route_count--;
	}
	pthread_mutex_unlock(&assembler->lock);
	return route ?: ferry_route_new(name);
}

void ferry_assembler_keep_route(struct ferry_assembler *assembler, struct ferry_route *route)
{
	struct ferry_route *oldest = NULL;

	pthread_mutex_lock(&assembler->lock);
	if (assembler->route_count == ROUTES_KEPT)
		oldest = ferry_list_pop(&assembler->routes, struct ferry_route, link);
	else
		assembler->route_count++;
	ferry_list_append(&assembler->routes, &route->link);
	pthread_mutex_unlock(&assembler->lock);
	ferry_route_free(oldest);
}

static struct acquaintance *find(struct ferry_assembler *assembler, uint64_t incarnation)
{
	return ferry_hash_find_number(&assembler->by_incarnation, incarnation, struct acquaintance,
				      node);
}

/* Without the memory for that, the peer goes with its last handle. */
static void remember(struct ferry_assembler *assembler, struct ferry_peer *peer)
{
	uint64_t incarnation = peer->session.identity.incarnation;
	struct acquaintance *acquaintance;

	pthread_mutex_lock(&assembler->lock);
	acquaintance = find(assembler, incarnation) ? NULL : malloc(sizeof(*acquaintance));
	if (acquaintance) {
		assembler->calls->hold(acquaintance->peer = peer);
		ferry_hash_add(&assembler->by_incarnation, &acquaintance->node,
			       ferry_hash_number(incarnation));
		ferry_list_append(&assembler->acquaintances, &acquaintance->link);
	}
	pthread_mutex_unlock(&assembler->lock);
}

static struct ferry_peer *hold_if_connected(struct ferry_assembler *assembler, uint64_t incarnation)
{
	struct acquaintance *acquaintance;
	struct ferry_peer *peer = NULL;

	pthread_mutex_lock(&assembler->lock);
	acquaintance = find(assembler, incarnation);
	if (acquaintance && !assembler->calls->check(acquaintance->peer, NULL))
		assembler->calls->hold(peer = acquaintance->peer);
	pthread_mutex_unlock(&assembler->lock);
	return peer;
}

enum ferry_code ferry_assembler_reach(struct ferry_assembler *assembler,
				      const struct ferry_contact *contact, uint64_t timeout_ns,
				      struct ferry_peer **reached, struct ferry_status *why)
{
	bool is_self = contact->incarnation == assembler->identity->incarnation;
	struct ferry_peer *peer = hold_if_connected(assembler, contact->incarnation);
	enum ferry_code code;

	if (!peer && !is_self && !*contact->address)
		return ferry_fail(why, FERRY_FAILED_PRECONDITION, "it does not listen");
	if (!peer) {
		code = assembler->calls->connect(assembler->node, is_self ? NULL : contact->address,
						 timeout_ns, &peer, why);
		/* The fetch's own deadline has not passed, and it is the node that is missing. */
		if (code == FERRY_DEADLINE_EXCEEDED || code == FERRY_NOT_FOUND)
			code = why->code = FERRY_UNAVAILABLE;
		if (code)
			return code;
		remember(assembler, peer);
	}
	if (peer->session.identity.incarnation == contact->incarnation) {
		*reached = peer;
		return FERRY_OK;
	}
	assembler->calls->close(peer);
	return ferry_fail(why, FERRY_UNAVAILABLE, "another node listens at %s now",
			  contact->address);
}

void ferry_assembler_forget_lost(struct ferry_assembler *assembler, const struct ferry_peer *in_use)
{
	struct ferry_list lost = FERRY_LIST_INIT(lost);
	struct acquaintance *acquaintance, *next;

	pthread_mutex_lock(&assembler->lock);
	ferry_list_for_each_safe(acquaintance, next, &assembler->acquaintances, link) {
		if (acquaintance->peer != in_use &&
		    assembler->calls->check(acquaintance->peer, NULL)) {
			ferry_hash_remove(&assembler->by_incarnation, &acquaintance->node);
			ferry_list_move(&lost, &acquaintance->link);
		}
	}
	pthread_mutex_unlock(&assembler->lock);
	while ((acquaintance = ferry_list_pop(&lost, struct acquaintance, link))) {
		assembler->calls->close(acquaintance->peer);
		free(acquaintance);
	}
}
