/* SPDX-License-Identifier: MIT */
/* A thread that does what may block, such as the application's callbacks, away from the transfers. */
#ifndef FERRY_RENDEZVOUS_CALLBACKS_H
#define FERRY_RENDEZVOUS_CALLBACKS_H

#include <ferry/status.h>
#include <pthread.h>

#include "base/list.h"

struct ferry_node;

/* Something for the thread to do. */
struct ferry_notice {
	struct ferry_list link;
	/* Called with the node's lock, which it drops around what may block. */
	void (*deliver)(struct ferry_notice *notice);
};

struct ferry_callbacks {
	struct ferry_node *node;
	const char *name;
	pthread_t thread;
	bool started, running, stopping;
	pthread_cond_t wake;
	struct ferry_list notices;
};

void ferry_callbacks_init(struct ferry_callbacks *callbacks, struct ferry_node *node,
			  const char *name);
/* Does nothing if it has started. */
enum ferry_code ferry_callbacks_start(struct ferry_callbacks *callbacks, struct ferry_status *why);
void ferry_callbacks_post(struct ferry_callbacks *callbacks, struct ferry_notice *notice,
			  void (*deliver)(struct ferry_notice *notice));
/* Whether the caller is the thread. Takes the lock itself. */
bool ferry_callbacks_own_thread(struct ferry_callbacks *callbacks);
/* Runs those that are due first. Takes the lock itself. */
void ferry_callbacks_stop(struct ferry_callbacks *callbacks);

#endif
