// SPDX-License-Identifier: MIT
/* The thread that runs the application's callbacks, so that a slow one holds up no transfer. */
#include "rendezvous/node.h"

static void *run_callbacks(void *argument)
{
	struct ferry_node *node = argument;
	struct ferry_callbacks *callbacks = &node->callbacks;
	struct ferry_notice *notice;

	ferry_node_lock(node);
	for (;;) {
		notice = ferry_list_pop(&callbacks->notices, struct ferry_notice, link);
		if (notice)
			notice->deliver(notice);
		else if (callbacks->stopping)
			break;
		else
			pthread_cond_wait(&callbacks->wake, &node->lock);
	}
	ferry_node_unlock(node);
	return NULL;
}

enum ferry_code ferry_callbacks_start(struct ferry_node *node, struct ferry_status *why)
{
	struct ferry_callbacks *callbacks = &node->callbacks;
	enum ferry_code code;

	if (callbacks->started)
		return FERRY_OK;
	code = ferry_thread_start(&callbacks->thread, "ferry-callback", run_callbacks, node, why);
	callbacks->started = !code;
	return code;
}

void ferry_callbacks_post(struct ferry_node *node, struct ferry_notice *notice,
			  void (*deliver)(struct ferry_notice *notice))
{
	notice->deliver = deliver;
	ferry_list_append(&node->callbacks.notices, &notice->link);
	pthread_cond_signal(&node->callbacks.wake);
}

void ferry_callbacks_stop(struct ferry_node *node)
{
	ferry_node_lock(node);
	node->callbacks.stopping = true;
	pthread_cond_signal(&node->callbacks.wake);
	ferry_node_unlock(node);
	if (node->callbacks.started)
		pthread_join(node->callbacks.thread, NULL);
}
