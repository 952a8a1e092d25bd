// SPDX-License-Identifier: MIT
#include "rendezvous/callbacks.h"

#include "rendezvous/node.h"

void ferry_callbacks_init(struct ferry_callbacks *callbacks, struct ferry_node *node,
			  const char *name)
{
	callbacks->node = node;
	callbacks->name = name;
	pthread_cond_init(&callbacks->wake, NULL);
	ferry_list_init(&callbacks->notices);
}

static void *run_callbacks(void *argument)
{
	struct ferry_callbacks *callbacks = argument;
	struct ferry_node *node = callbacks->node;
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
	/* From now on another thread may be given this one's id. */
	callbacks->running = false;
	ferry_node_unlock(node);
	return NULL;
}

enum ferry_code ferry_callbacks_start(struct ferry_callbacks *callbacks, struct ferry_status *why)
{
	enum ferry_code code;

	if (callbacks->started)
		return FERRY_OK;
	code = ferry_thread_start(&callbacks->thread, callbacks->name, run_callbacks, callbacks,
				  why);
	callbacks->started = callbacks->running = !code;
	return code;
}

void ferry_callbacks_post(struct ferry_callbacks *callbacks, struct ferry_notice *notice,
			  void (*deliver)(struct ferry_notice *notice))
{
	notice->deliver = deliver;
	ferry_list_append(&callbacks->notices, &notice->link);
	pthread_cond_signal(&callbacks->wake);
}

bool ferry_callbacks_own_thread(struct ferry_callbacks *callbacks)
{
	bool own;

	ferry_node_lock(callbacks->node);
	own = callbacks->running && pthread_equal(pthread_self(), callbacks->thread);
	ferry_node_unlock(callbacks->node);
	return own;
}

void ferry_callbacks_stop(struct ferry_callbacks *callbacks)
{
	ferry_node_lock(callbacks->node);
	callbacks->stopping = true;
	pthread_cond_signal(&callbacks->wake);
	ferry_node_unlock(callbacks->node);
	if (callbacks->started)
		pthread_join(callbacks->thread, NULL);
}
