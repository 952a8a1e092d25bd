/* SPDX-License-Identifier: MIT */
/*
 * A node. One lock covers it with its peers, their links and their operations, and whatever takes a
 * node, a peer or an operation here and in peer.h and op.h needs that lock unless it says otherwise.
 * Pinning, registering and large copies are done without it.
 */
#ifndef FERRY_RENDEZVOUS_NODE_H
#define FERRY_RENDEZVOUS_NODE_H

#include <ferry/op.h>
#include <pthread.h>

#include "base/alarm.h"
#include "base/counters.h"
#include "base/pool.h"
#include "base/status.h"
#include "base/thread.h"
#include "rendezvous/any.h"
#include "rendezvous/board.h"
#include "rendezvous/connect/connector.h"
#include "rendezvous/gate.h"
#include "rendezvous/publish.h"
#include "rendezvous/step.h"

/* Who is asleep in the loop. Other threads that wait sleep on a condition. */
enum ferry_sleeper {
	FERRY_SLEEPER_NONE,
	FERRY_SLEEPER_WAITER,
	FERRY_SLEEPER_BACKGROUND,
};

struct ferry_progress {
	pthread_t thread;
	bool started, stopping;
	pthread_cond_t changed; /* for waiters that are not the sleeper */
	pthread_cond_t resume; /* for the background thread */
	enum ferry_sleeper sleeper;
	unsigned int waiters, followers;
	unsigned int visits; /* by the application's threads */
	bool parked; /* the background thread waits for the last waiter to leave */
};

/* A node's place in a job, which lib/cluster keeps. */
struct ferry_membership {
	uint64_t job;
	uint32_t rank;
	/* Sees each peer that connects. One that it holds does not wait to be accepted. */
	void (*meet)(struct ferry_membership *membership, struct ferry_peer *peer);
};

struct ferry_node {
	pthread_mutex_t lock;
	unsigned int fork_generation;
	struct ferry_node_options options; /* with defaults filled in, and without the strings */
	struct ferry_identity identity;
	struct ferry_membership *membership; /* may be NULL */
	struct ferry_connector *connector;
	char *address; /* where it listens, or NULL */
	pthread_mutex_t shutdown_lock;
	bool closing, shut_down;
	unsigned int blocked_calls; /* of the application's, which closing wakes and waits for */

	struct ferry_loop loop;
	struct ferry_alarms alarms;
	struct ferry_alarm sweep;
	struct ferry_progress progress;
	struct ferry_callbacks callbacks;

	struct ferry_list peers;
	/* Lost peers that are kept only for what they sent. Out of @peers, they cost a pass nothing. */
	struct ferry_list dormant;
	struct ferry_list unaccepted;
	struct ferry_list claims;
	unsigned int epoll_links;
	bool has_lost_peers; /* that it may be time to free */

	struct ferry_list in_process;
	uint64_t arrived; /* announcements, from all peers */
	struct ferry_pool ops, arrivals;
	/* A handle that was given up without the lock. Only a holder of the lock takes it out. */
	_Atomic(struct ferry_op *) released;
	struct ferry_gates gates;
	struct ferry_any any;
	struct ferry_shelf shelf;
	struct ferry_list queues;
	struct ferry_aborts aborts;
	struct ferry_tally tally;
	struct ferry_board board;
};

static inline bool ferry_node_inherited(const struct ferry_node *node)
{
	return unlikely(node->fork_generation != ferry_fork_generation);
}

/* Needs no lock, which a forked child could never take. */
static inline enum ferry_code ferry_node_check_process(const struct ferry_node *node,
						       struct ferry_status *why)
{
	if (ferry_node_inherited(node))
		return ferry_fail(
			why, FERRY_FAILED_PRECONDITION,
			"the node %s belongs to the process that this one was forked from",
			node->identity.name);
	return FERRY_OK;
}

static inline void ferry_node_lock(struct ferry_node *node)
{
	pthread_mutex_lock(&node->lock);
}

static inline void ferry_node_unlock(struct ferry_node *node)
{
	pthread_mutex_unlock(&node->lock);
}

/* progress.c */

struct ferry_wait {
	bool (*ready)(void *argument);
	void *argument;
	uint64_t timeout_ns;
	bool on_gpu;
	struct ferry_peer *peer; /* whose next message is likely to end the wait; may be NULL */
};

/* Drives the node until it is ready or the time is up, and says which. Drops the lock meanwhile. */
bool ferry_node_wait(struct ferry_node *node, const struct ferry_wait *wait);

/* Something has happened that a thread may be waiting for. */
static inline void ferry_node_changed(struct ferry_node *node)
{
	if (node->progress.followers)
		pthread_cond_broadcast(&node->progress.changed);
	if (node->progress.sleeper == FERRY_SLEEPER_WAITER)
		ferry_loop_kick(&node->loop);
}

/* These take and drop the lock around an application's call that may block. */
static inline void ferry_node_enter(struct ferry_node *node)
{
	ferry_node_lock(node);
	node->blocked_calls++;
}

static inline void ferry_node_leave(struct ferry_node *node)
{
	node->blocked_calls--;
	if (unlikely(node->closing))
		ferry_node_changed(node);
	ferry_node_unlock(node);
}

static inline enum ferry_code ferry_fail_closing(struct ferry_node *node, struct ferry_status *why)
{
	return ferry_fail(why, FERRY_CANCELLED, "the node %s is closing", node->identity.name);
}

/* There is work that the sleeper did not know of when it fell asleep. */
static inline void ferry_node_rouse(struct ferry_node *node)
{
	if (node->progress.sleeper)
		ferry_loop_kick(&node->loop);
}

void ferry_node_set_alarm(struct ferry_node *node, struct ferry_alarm *alarm, uint64_t timeout_ns,
			  void (*ring)(struct ferry_alarm *alarm));

/* These two take the lock themselves. */
enum ferry_code ferry_progress_start(struct ferry_node *node, struct ferry_status *why);
void ferry_progress_stop(struct ferry_node *node);

/* roster.c */
extern const struct ferry_connector_hooks ferry_roster_hooks;
/* Has the background thread call ferry_roster_reap(). */
void ferry_roster_wants_reaping(struct ferry_node *node);
/* These two put one dormant peer, or all, back among the others until the next reaping. */
void ferry_peer_wake(struct ferry_peer *peer);
void ferry_roster_wake_all(struct ferry_node *node);
void ferry_peer_unpin(struct ferry_peer *peer);
/* Frees the peers that are lost and unused. Drops the lock meanwhile. */
void ferry_roster_reap(struct ferry_node *node);
/* The same for one that is lost and quiet, whoever holds it. */
void ferry_roster_remove(struct ferry_peer *peer);

/* exit.c. Neither takes or needs the node's lock. */
/* Has the process deliver the node's completed sends if it exits without closing it. */
void ferry_exit_watch(struct ferry_node *node);
/* Returns whether it was the last open node. */
bool ferry_exit_unwatch(struct ferry_node *node);

/* node.c */
/* As ferry_node_open(). @membership, which may be NULL, must outlive the node. */
enum ferry_code ferry_node_open_member(const struct ferry_node_options *given,
				       struct ferry_membership *membership,
				       struct ferry_node **opened, struct ferry_status *why);
/* Has idle memory looked at from time to time. */
void ferry_node_keep_sweeping(struct ferry_node *node);

#endif
