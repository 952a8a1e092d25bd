/* SPDX-License-Identifier: GPL-2.0-only */
/* Two connected nodes: both in this process, or one of them in a child. */
#ifndef TESTS_SUPPORT_NODE_NODES_H
#define TESTS_SUPPORT_NODE_NODES_H

#include <sys/types.h>

#include "support/node/tensors.h"

/* Operations and peers that a test leaves go with the nodes. */
struct nodes {
	struct ferry_node *a, *b; /* named "a" and "b"; both listen */
	struct ferry_peer *to_b, *to_a;
};

/* @options, which may be NULL, serves both. These calls leave the cause of a failure in `last`. */
enum ferry_code nodes_open(struct nodes *nodes, const struct ferry_node_options *options);
enum ferry_code node_open(struct ferry_node **node, const char *name,
			  const struct ferry_node_options *options);
void nodes_close(struct nodes *nodes);

/* Has the two take the paths that they would take between processes. */
void nodes_act_apart(struct nodes *nodes);

/* How many peers a node keeps, lost ones included. */
unsigned int peers_of(struct ferry_node *node);
unsigned int dormant_peers_of(struct ferry_node *node);

/* Keeps a node from doing anything for that long. */
void hold_node_for(struct ferry_node *node, uint64_t ns);

/* Returns once each has handled what the other sent before. */
bool nodes_sync(struct nodes *nodes);

#define NODE_OPTIONS(...) \
	(&(struct ferry_node_options){ sizeof(struct ferry_node_options), __VA_ARGS__ })

/* A stand-in counts. */
bool machine_has_rdma(void);

/* How many of this process's mappings have @text in their name. */
unsigned int mappings_named(const char *text);

/* A child process whose node, named "child", is connected to one here, named "parent". */
struct remote {
	pid_t pid;
	struct ferry_node *node;
	struct ferry_peer *peer;
};

/* Forks first, so call it before this process has threads or has used CUDA. @run: 0 is success. */
enum ferry_code remote_start(struct remote *remote, const struct ferry_node_options *options,
			     int (*run)(struct ferry_peer *parent, void *argument), void *argument);
/* Waits for the child, and returns what @run did or -1. */
int remote_finish(struct remote *remote);
/* Kills the child if it still runs, and closes the node. Accepts a zeroed struct. */
void remote_end(struct remote *remote);

/* An empty tensor as a signal. */
bool signal_peer(struct ferry_peer *peer, const char *key);
bool await_signal(struct ferry_peer *peer, const char *key);

/* For a child's function: reports a check that fails, and returns from it. */
#define CHILD_CHECK(condition)                                               \
	do {                                                                 \
		if (!(condition))                                            \
			return child_failed(__FILE__, __LINE__, #condition); \
	} while (0)

int child_failed(const char *file, int line, const char *condition);

#endif
